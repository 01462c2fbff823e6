"""`endo4d prepare`: a source as a clip folder."""

from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

from endo4d.data.clip import DecodedClip
from endo4d.data.layouts import prepared as layout
from endo4d.data.recording import open_source
from endo4d.data.source import Named
from endo4d.errors import Endo4dError
from endo4d.estimate.context import Context
from endo4d.estimate.poses.observations import follow_points
from endo4d.estimate.stages import check_estimators, prepared, screened_for
from endo4d.files import PARTIAL
from endo4d.imaging.sampling import rescaled
from endo4d.progress import Progress, Warn, stage


def prepare_folder(source: Named, out: Path, context: Context, progress: Progress, warn: Warn) -> DecodedClip:
    """A clip is never replaced, since its owner may have corrected it."""
    _check_free(out)
    options = context.options
    check_estimators(options, context.supplied)
    opened = open_source(source, options)
    inputs = prepared(str(source), screened_for(str(source), opened, context), context, progress)
    if context.supplied.flow is not None and inputs.training.tracks is None:
        inputs = replace(inputs, training=_with_tracks_of_flow(inputs.training, context, progress))
    read, clip = inputs.whole, inputs.completed()
    for message in clip.warnings:
        warn(message)
    given = {"masks": read.has_masks, "poses": read.has_poses, "depth": read.has_measured_depth or bool(read.baseline)}
    given["tracks"] = clip.tracks is None
    out.mkdir(parents=True, exist_ok=True)
    with TemporaryDirectory(PARTIAL, ".", out) as scratch:
        layout.write(
            clip,
            opened.colors(range(len(clip))),
            Path(scratch),
            holdout=options.holdout,
            estimated=[part for part, there in given.items() if not there],
            done=lambda done: progress("Writing the clip", done, len(clip), None),
        )
        _check_free(out)
        for path in sorted(Path(scratch).iterdir(), key=lambda path: path.name == layout.RECORD):
            path.rename(out / path.name)
    return clip


def _with_tracks_of_flow(clip: DecodedClip, context: Context, progress: Progress) -> DecodedClip:
    """The caller's flow would be too large to keep, so the fit gets points that it has carried."""
    found = follow_points(clip, context.flow, stage(progress, "Following the tissue"))
    tracks = rescaled(found.pixels, (found.lens.width, found.lens.height), (clip.lens.width, clip.lens.height))
    return replace(clip, tracks=tracks).noting(tracks="chained from the caller's flow")


def _check_free(out: Path) -> None:
    if out.exists() and (not out.is_dir() or any(not path.name.startswith(".") for path in out.iterdir())):
        raise Endo4dError(out, "already exists, and is not an empty folder", "give --out a new folder")
