"""Survey a recording in one pass over thumbnails: which training frames can be used, and where shots change.

The pipeline plans its windows from the result. A fault is the reason why a frame cannot be used. Frames are judged
against the recording's own good ones, so footage that is dark or grey throughout is kept whole.
"""

import hashlib
from collections.abc import Iterable
from dataclasses import dataclass, field

import numpy as np
from jaxtyping import Bool, Float, Int, Shaped
from scipy.ndimage import find_objects, label

from endo4d.data.clip import is_held_out
from endo4d.data.images import DAMAGED
from endo4d.data.options import in_ranges, range_text
from endo4d.data.recording import Recording
from endo4d.errors import Endo4dError
from endo4d.estimate.screening.appearance import (
    BLOOD,
    CONTACT,
    COVERED,
    NO_TISSUE,
    SMOKE,
    FrameAppearance,
    Thumbnail,
    classify_faults,
    compare_thumbnails,
    make_thumbnail,
    measure_appearance,
)
from endo4d.estimate.screening.continuity import (
    Faults,
    FrameFlags,
    FrameTransitions,
    find_short_shots,
    merge_close_gaps,
)
from endo4d.estimate.screening.lights import KnownLights, compute_chromaticity
from endo4d.progress import StageProgress

MASKED, BRIEF, SKIPPED = "fully masked", "too brief or blurred to follow", "left out by --skip"
OVERRIDABLE_FAULTS = BLOOD, BRIEF, CONTACT, COVERED, DAMAGED, NO_TISSUE, SMOKE
"""The faults that `--keep` overrules."""


@dataclass(frozen=True, eq=False)
class Survey:
    """The result of screening a recording. Its arrays have an entry for each frame that is not held out."""

    indices: Int[np.ndarray, " frame"]
    """The index of each frame among the recording's frames."""
    faults: Shaped[np.ndarray, " frame"]
    """The reason why each frame cannot be used, or an empty string if it can."""
    shot_changes: Bool[np.ndarray, " frame"]
    """Whether each frame shows another view than the previous usable frame."""
    motions: Float[np.ndarray, "frame 3 3"]
    """The image's 2D motion since the previous usable frame, in coordinates from -1 to 1."""
    digest: str
    """A SHA-256 hash of the frames' positions and thumbnails."""
    overruled: Shaped[np.ndarray, " frame"] | None = None
    """The fault of each frame that only `--keep` made usable; empty for the rest."""
    skipped: Int[np.ndarray, " skipped"] = field(default_factory=lambda: np.empty(0, int))
    """The indices of the recording's frames that `--skip` names, held out or not."""


def survey(
    recording: Recording, done: StageProgress, *, screen: bool, by_masks: bool, is_short: bool = False
) -> Survey:
    """Find the fault of each training frame, if any, and the shot changes.

    `screen` judges frames by their appearance, and `by_masks` leaves out fully masked frames. A clip that `is_short` is
    decoded whole, so that its fit can use the frames too.
    """
    kept, skipped = _resolve_keep_and_skip(recording)
    indices = np.flatnonzero(~is_held_out(recording.frames, recording.options.holdout))
    appearances, correlations, motions = (
        np.empty((len(indices), len(FrameAppearance._fields))),
        np.ones(len(indices)),
        np.tile(np.eye(3), (len(indices), 1, 1)),
    )
    chromas = np.empty((len(indices), 3))
    digest, before = hashlib.sha256(recording.frames.astype(np.int64).data), None
    thumbnails: Iterable[Thumbnail] = map(make_thumbnail, recording.scan(indices))
    if is_short:
        all_thumbnails = recording.decode_ahead(make_thumbnail)
        thumbnails = [all_thumbnails[index] for index in indices]
    for position, now in enumerate(thumbnails):
        digest.update(now.tobytes())
        if before is not None:
            correlations[position], motions[position] = compare_thumbnails(before, now)
        appearances[position], chromas[position], before = measure_appearance(now), compute_chromaticity(now), now
        done(position + 1, len(indices))
    transitions = FrameTransitions(lambda positions: recording.colors(indices[positions]), correlations, motions)
    image_faults, is_left_out = np.full(len(indices), "", object), skipped[indices]
    source_faults = _collect_source_faults(recording, indices, kept, is_left_out)
    if screen:
        judged = ~is_left_out & (source_faults == "")
        image_faults[judged] = classify_faults(appearances[judged])
        image_faults[
            _find_relit_frames(recording, indices, np.where(judged, image_faults, SKIPPED), appearances, chromas)
        ] = ""
    fixed_faults = np.full(len(indices), "", object)  # unlike `image_faults`, `--keep` does not overrule these
    if by_masks:
        fixed_faults[~recording.contents(digest.hexdigest()).has_tissue[indices]] = MASKED
    if ((image_faults != "") | (fixed_faults != "") | (source_faults != ""))[~is_left_out].all():
        image_faults[:] = fixed_faults[:] = ""
    fixed_faults = np.where(source_faults == "", fixed_faults, source_faults)
    fixed_faults[is_left_out] = SKIPPED
    seeks_changes = screen and not recording.poses_link_shots

    def find_shot_changes() -> FrameFlags:
        return transitions.find_shot_changes((image_faults == "") & (fixed_faults == "") & seeks_changes)

    image_faults = merge_close_gaps(image_faults)
    image_faults = transitions.widen_gaps(image_faults, find_shot_changes())
    image_faults[find_short_shots((image_faults == "") & (fixed_faults == ""), find_shot_changes())] = BRIEF
    overruled = np.where(kept[indices] & (fixed_faults == ""), image_faults, "")
    faults = np.where(fixed_faults == "", np.where(kept[indices], "", image_faults), fixed_faults)
    changes = transitions.drop_bridged_changes(find_shot_changes(), overruled != "")
    return Survey(
        indices,
        faults,
        changes,
        transitions.compute_motions(faults == ""),
        digest.hexdigest(),
        overruled,
        np.flatnonzero(skipped),
    )


def _collect_source_faults(
    recording: Recording, indices: Int[np.ndarray, " frame"], kept: FrameFlags, skipped: FrameFlags
) -> Faults:
    """Collect what the reader found wrong with the frames, which must have been read. `--keep` overrules damage."""
    faults = np.array([recording.fault_at(frame) for frame in recording.frames[indices].tolist()], object)
    faults[kept[indices] & (faults == DAMAGED)] = ""
    if (faults != "")[~skipped].all():
        remedy = "choose other --frames, or copy it again; --keep fits damaged frames all the same"
        raise Endo4dError(recording.name, f"no frame can be used ({faults[~skipped][0]})", remedy)
    return faults


def _find_relit_frames(
    recording: Recording,
    indices: Int[np.ndarray, " frame"],
    faults: Faults,
    appearances: Float[np.ndarray, "frame look"],
    chromas: Float[np.ndarray, "frame 3"],
) -> FrameFlags:
    """Find the frames that seem to show no tissue, but only show it under another light."""
    lights, lacks_tissue = KnownLights(), faults == NO_TISSUE
    is_white = (faults == "") & (appearances[:, FrameAppearance._fields.index("red")] > lights.options.min_red_fraction)
    # Under the other light, some frames may be just red enough to pass. Any of them can be the one at the switch.
    positions = np.flatnonzero((faults == "") | lacks_tissue)
    for (run,) in find_objects(label(~is_white[positions])[0]):
        if not len(without_tissue := positions[run][lacks_tissue[positions[run]]]):
            continue
        edges = [(positions[run.start - 1], each) for each in (without_tissue[0], positions[run.start]) if run.start]
        edges += [
            (positions[run.stop], each)
            for each in (without_tissue[-1], positions[run.stop - 1])
            if run.stop < len(positions)
        ]
        for white, other in dict.fromkeys(edges):
            if not lights.explains(chromas[other]):
                pair = [make_thumbnail(color) for color in recording.colors(indices[sorted((white, other))])]
                lights.learn(*(pair if white < other else pair[::-1]))
    lacks_tissue[lacks_tissue] = [lights.explains(chroma) for chroma in chromas[lacks_tissue]]
    return lacks_tissue


def _resolve_keep_and_skip(recording: Recording) -> tuple[FrameFlags, FrameFlags]:
    """Return the masks of frames to keep and to skip. Where a prepared clip's ranges and flags meet, skipping wins."""
    frames, options = recording.frames, recording.options
    for flag, spans in ("--keep", options.keep), ("--skip", options.skip):
        for span in spans:
            if not in_ranges(frames, [span]).any():
                remedy = f"give frames within {frames[0]}:{frames[-1] + 1}"
                raise Endo4dError(flag, f"{range_text(span)} names no frame that is read", remedy)
    skipped = in_ranges(frames, recording.skip)
    if (skipped | is_held_out(frames, options.holdout)).all():
        raise Endo4dError("--skip", "leaves no frame to train on", "skip fewer frames")
    return in_ranges(frames, recording.keep), skipped
