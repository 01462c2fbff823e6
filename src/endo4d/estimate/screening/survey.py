"""One pass over a recording's training frames, as thumbnails: which can be used, and how each follows the last.

Frames are judged against the recording's own good ones, so footage that is dark or grey throughout is kept whole.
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
from endo4d.estimate.screening.continuity import Faults, Flags, Steps, too_brief, without_clearings
from endo4d.estimate.screening.lights import Lights, chroma_of
from endo4d.estimate.screening.looks import (
    BLOOD,
    CONTACT,
    COVERED,
    NO_TISSUE,
    SMOKE,
    FrameLook,
    Thumbnail,
    faults_of,
    look_of,
    step_between,
    thumbnail,
)
from endo4d.progress import Done

MASKED, BRIEF, SKIPPED = "fully masked", "too brief or blurred to follow", "left out by --skip"
BY_LOOKS = BLOOD, BRIEF, CONTACT, COVERED, DAMAGED, NO_TISSUE, SMOKE
"""The faults that `--keep` overrules."""


@dataclass(frozen=True, eq=False)
class Survey:
    """Of the frames that are not held out."""

    indices: Int[np.ndarray, " frame"]
    """Into the recording's frames."""
    faults: Shaped[np.ndarray, " frame"]
    """Why each cannot be used; empty if it can."""
    shot_changes: Bool[np.ndarray, " frame"]
    """Whether it shows something else than the last usable frame."""
    motions: Float[np.ndarray, "frame 3 3"]
    """Of the image since that frame, on a square from -1 to 1."""
    digest: str
    overruled: Shaped[np.ndarray, " frame"] | None = None
    """The fault of each frame that only `--keep` made usable; empty for the rest."""
    skipped: Int[np.ndarray, " skipped"] = field(default_factory=lambda: np.empty(0, int))
    """Those of `--skip` among the recording's frames, held out or not."""


def survey(recording: Recording, done: Done, *, screen: bool, by_masks: bool, is_short: bool = False) -> Survey:
    """`by_masks` leaves out fully masked frames. A clip that `is_short` is decoded whole, for its fit to use too."""
    kept, skipped = _chosen(recording)
    indices = np.flatnonzero(~is_held_out(recording.frames, recording.options.holdout))
    looks, likeness, motions = (
        np.empty((len(indices), len(FrameLook._fields))),
        np.ones(len(indices)),
        np.tile(np.eye(3), (len(indices), 1, 1)),
    )
    chromas = np.empty((len(indices), 3))
    digest, before = hashlib.sha256(recording.frames.astype(np.int64).data), None
    thumbnails: Iterable[Thumbnail] = map(thumbnail, recording.colors(indices))
    if is_short:
        every = recording.decode_ahead(thumbnail)
        thumbnails = [every[index] for index in indices]
    for place, now in enumerate(thumbnails):
        digest.update(now.tobytes())
        if before is not None:
            likeness[place], motions[place] = step_between(before, now)
        looks[place], chromas[place], before = look_of(now), chroma_of(now), now
        done(place + 1, len(indices))
    steps = Steps(lambda places: recording.colors(indices[places]), likeness, motions)
    seen, is_left_out = np.full(len(indices), "", object), skipped[indices]
    of_source = _source_faults(recording, indices, kept, is_left_out)
    if screen:
        judged = ~is_left_out & (of_source == "")
        seen[judged] = faults_of(looks[judged])
        seen[_relit(recording, indices, np.where(judged, seen, SKIPPED), looks, chromas)] = ""
    ruled_out = np.full(len(indices), "", object)
    if by_masks:
        ruled_out[~recording.contents(digest.hexdigest()).has_tissue[indices]] = MASKED
    if ((seen != "") | (ruled_out != "") | (of_source != ""))[~is_left_out].all():
        seen[:] = ruled_out[:] = ""
    ruled_out = np.where(of_source == "", ruled_out, of_source)
    ruled_out[is_left_out] = SKIPPED
    seeks_changes = screen and not recording.poses_tie_views

    def shot_changes() -> Flags:
        return steps.shot_changes((seen == "") & (ruled_out == "") & seeks_changes)

    seen = without_clearings(seen)
    seen = steps.with_edges(seen, shot_changes())
    seen[too_brief((seen == "") & (ruled_out == ""), shot_changes())] = BRIEF
    overruled = np.where(kept[indices] & (ruled_out == ""), seen, "")
    faults = np.where(ruled_out == "", np.where(kept[indices], "", seen), ruled_out)
    changes = steps.unless_bridged(shot_changes(), overruled != "")
    return Survey(
        indices, faults, changes, steps.motions(faults == ""), digest.hexdigest(), overruled, np.flatnonzero(skipped)
    )


def _source_faults(recording: Recording, indices: Int[np.ndarray, " frame"], kept: Flags, skipped: Flags) -> Faults:
    """Collect what the reader found wrong with the frames, which must have been read. `--keep` overrules damage."""
    faults = np.array([recording.fault_at(frame) for frame in recording.frames[indices].tolist()], object)
    faults[kept[indices] & (faults == DAMAGED)] = ""
    if (faults != "")[~skipped].all():
        remedy = "choose other --frames, or copy it again; --keep fits damaged frames all the same"
        raise Endo4dError(recording.name, f"no frame can be used ({faults[~skipped][0]})", remedy)
    return faults


def _relit(
    recording: Recording,
    indices: Int[np.ndarray, " frame"],
    faults: Faults,
    looks: Float[np.ndarray, "frame look"],
    chromas: Float[np.ndarray, "frame 3"],
) -> Flags:
    """Find the frames that seem to show no tissue, but only show it under another light."""
    lights, is_foreign = Lights(), faults == NO_TISSUE
    is_white = (faults == "") & (looks[:, FrameLook._fields.index("red")] > lights.options.min_red_share)
    # Under the other light, some frames may be just red enough to pass. Any of them can be the one at the switch.
    places = np.flatnonzero((faults == "") | is_foreign)
    for (run,) in find_objects(label(~is_white[places])[0]):
        if not len(foreign := places[run][is_foreign[places[run]]]):
            continue
        edges = [(places[run.start - 1], each) for each in (foreign[0], places[run.start]) if run.start]
        edges += [(places[run.stop], each) for each in (foreign[-1], places[run.stop - 1]) if run.stop < len(places)]
        for white, other in dict.fromkeys(edges):
            if not lights.explains(chromas[other]):
                pair = [thumbnail(color) for color in recording.colors(indices[sorted((white, other))])]
                lights.learn(*(pair if white < other else pair[::-1]))
    is_foreign[is_foreign] = [lights.explains(chroma) for chroma in chromas[is_foreign]]
    return is_foreign


def _chosen(recording: Recording) -> tuple[Flags, Flags]:
    """The frames to keep and to skip. Where a prepared clip's ranges and the flags meet, skipping wins."""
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
