"""`fit --start-from`: reuses a live run's tool masks and depth in place of the slowest estimates of a fit."""

from collections.abc import Mapping
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import numpy as np

from endo4d.data.clip import is_held_out
from endo4d.data.options import ReadOptions
from endo4d.data.pixels import resize_depth, resize_tissue
from endo4d.data.recording import Recording
from endo4d.data.source import hash_image
from endo4d.errors import Endo4dError, NothingToFit
from endo4d.estimate.masks.stage import has_tool_flags
from endo4d.estimate.stages import PreparedInputs
from endo4d.estimate.supplied import SuppliedStages
from endo4d.imaging.sampling import resize
from endo4d.runs.fitted import FittedRun
from endo4d.runs.record import Record

_MUST_AGREE = "calibration", "focal", "stereo", "depth_scale", "rig"
"""The read options that decide lengths, and so cannot differ from the live run's."""
_NOT_INHERITED = "skips_other_sizes", "rig_check", "tools", "tool_model", "depth_model", "poses"


def inherit_read_options(live: Path, out: Path, reading: Mapping[str, Any]) -> ReadOptions:
    """Return the live run's read options, updated by the user's `reading`. Refuse any change that alters lengths."""
    if not (record := Record.read(live)).is_live:
        raise Endo4dError(live, "was not made by `endo4d live`", "drop --start-from; to go on with a fit, use --resume")
    if out.resolve() == live.resolve():
        raise Endo4dError(out, "is the run to start from, which would be lost", "choose another --out")
    before, given = asdict(record.read_options), asdict(ReadOptions(**reading).resolved())
    for name in _MUST_AGREE:
        if name in reading and given[name] != before[name]:
            flag = "--" + name.replace("_", "-")
            raise Endo4dError(flag, f"was {before[name] or 'not given'} for {live}", "drop the flag, or --start-from")
    kept = {name: value for name, value in before.items() if name not in _NOT_INHERITED}
    return ReadOptions(**kept | dict(reading))


def check_against_live(live: Path, recording: Recording) -> None:
    """Refuse other footage than the live run's, frames that it lacks, and held-out frames that it has seen."""
    run = FittedRun(live)
    (first, last), frames = run.frames[[0, -1]], recording.frames
    if frames[0] < first or frames[-1] > last:
        raise Endo4dError(live, f"has only frames {first} to {last}", f"give --frames within {first}:{last + 1}")
    if is_held_out(np.array(run.record.trained), holdout := recording.options.holdout).any():
        remedy = f"run `endo4d live` with --holdout {holdout} too, or drop the flag"
        raise Endo4dError(live, "has seen frames that --holdout would keep from the fit", remedy)
    window = run.windows[0]
    from_first_frame = Recording(
        recording.source, replace(recording.options, frames=(window.frames[0], window.frames[0] + 1 + len(frames)))
    )
    if hash_image(resize(next(from_first_frame.colors([0])), *run.record.working_size)) != window.record.source_sha256:
        raise Endo4dError(recording.name, f"is not the footage that {live} was made of", f"give {run.record.source}")


def reuse_live_estimates(
    screened: PreparedInputs, live: Path, options: ReadOptions, supplied: SuppliedStages
) -> PreparedInputs:
    """Return the screened clip with the live run's masks and depth.

    Each is taken only if the source and the caller give none. Tool flags overrule the masks, and a right eye or
    `--depth-model` overrules depth that the live run only guessed.
    """
    run, clip = FittedRun(live), screened.training
    size = clip.lens.width, clip.lens.height
    takes_masks = not (clip.has_masks or has_tool_flags(options) or supplied.masks)
    has_shape = not run.record.depth_is_prior or (clip.right is None and not options.depth_model)
    takes_depth = clip.depth is None and has_shape and not supplied.depth
    if not (takes_masks or takes_depth):
        return replace(
            screened, training=clip.with_notes(start=f"only the flags of {live.name}: the source has the rest")
        )
    if not (was_seen := np.isin(clip.frames, run.record.trained)).any():
        raise NothingToFit(live, "could use none of these frames", "drop --start-from")
    clip = clip.select(was_seen)
    if takes_masks:
        masks = [resize_tissue(run.window_at(frame).masks.tissue(frame), size) for frame in clip.frames]
        clip = replace(clip, tissue=clip.tissue & np.stack(masks), has_masks=True)
        clip = replace(clip, provenance=replace(clip.provenance, tools_are_rough=run.record.provenance.tools_are_rough))
        clip = clip.with_notes(masks=f"the live run's: {run.record.about['masks']}")
    if takes_depth:
        depth = np.stack([resize_depth(run.render(frame).depth, *size) for frame in clip.frames]) * clip.tissue
        clip = replace(clip, depth=depth, depth_is_prior=run.record.depth_is_prior, unit=run.record.unit)
        clip = clip.with_notes(depth=f"the live model's: {run.record.about['depth']}")
    return replace(screened, training=clip.with_notes(start=f"from the live run {live.name}"))
