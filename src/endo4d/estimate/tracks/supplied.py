"""Attaches the caller's own 2D tracks to a clip, from a function, an array or a CSV file."""

from dataclasses import replace
from pathlib import Path

import numpy as np
from jaxtyping import Float32

from endo4d.data.clip import DecodedClip, is_held_out
from endo4d.data.pixel_table import read_pixel_table
from endo4d.data.table import make_point_limit_check
from endo4d.errors import Endo4dError
from endo4d.estimate.context import Context
from endo4d.estimate.supplied import make_frame, to_checked_array
from endo4d.imaging.points import is_on_mask

_MAX_TRACKS, _MAX_VALUES = 300_000, 100_000_000
_COLUMN_SYNONYMS = dict.fromkeys(["name", "id", "track", "point_id", "point id"], "point")
_HELD_OUT_WARNING = (
    "the given tracks have points in held-out frames; those are dropped, "
    "but if the tracker saw these frames, scores may be a little too good"
)


def attach_supplied_tracks(clip: DecodedClip, context: Context) -> DecodedClip:
    """Return the clip, which holds training frames only, with the caller's tracks if there are any."""
    supplied = context.supplied
    if supplied.tracker is not None:
        found = supplied.tracker([make_frame(clip, index) for index in range(len(clip))])
        tracks = to_checked_array("tracker", found, (len(clip), "tracks", 2)).astype(np.float32)
        return _attach_tracks(clip, tracks, "tracker", "from the caller's function")
    if supplied.tracks is None:
        return clip
    if isinstance(supplied.tracks, str | Path):
        all_frames = _read_track_table(Path(supplied.tracks), int(clip.frames[-1]) + 1)
    else:
        all_frames = to_checked_array("tracks", supplied.tracks, ("frames", "tracks", 2))
    if len(all_frames) <= clip.frames[-1]:
        cause = f"has {len(all_frames)} frames, and the source's frame {clip.frames[-1]} is fitted"
        raise Endo4dError("tracks", cause, "give a row for every frame of the source from 0, with NaN where unknown")
    if np.isfinite(all_frames[is_held_out(np.arange(len(all_frames)), context.options.holdout)]).any():
        clip = clip.with_notes(_HELD_OUT_WARNING)
    return _attach_tracks(clip, clip.from_stored(all_frames[clip.frames]), "tracks", "ready-made, from the caller")


def _attach_tracks(
    clip: DecodedClip, tracks: Float32[np.ndarray, "frame track 2"], keyword: str, about: str
) -> DecodedClip:
    """Store the tracks in the clip, without the points that lie on a tool or outside the image."""
    on_tissue = np.stack([is_on_mask(tissue, pixels) for tissue, pixels in zip(clip.tissue, tracks, strict=True)])
    has_shared_track = (on_tissue[1:] & on_tissue[:-1]).any(1)
    if len(has_shared_track) and not has_shared_track.any() and not clip.is_part:
        cause = "has no point on tissue in two neighbouring training frames"
        raise Endo4dError(keyword, cause, "give pixels as (x, y), with (0, 0) at the top left")
    if not has_shared_track.all():
        clip = clip.with_notes("between some frames no given track is seen, so optical flow stands in there")
    tracks = np.where(on_tissue[..., None], tracks, np.float32(np.nan))[:, on_tissue.any(0)]
    return replace(clip, tracks=tracks).with_notes(tracks=about)


def _read_track_table(path: Path, frames: int) -> Float32[np.ndarray, "frame track 2"]:
    """Read the first `frames` frames of a table such as `endo4d track` writes. Unseen points are NaN."""
    limit = make_point_limit_check(min(_MAX_TRACKS, _MAX_VALUES // frames))
    rows = read_pixel_table(path, ["point", "frame", "x", "y"], ["visible", "state"], _COLUMN_SYNONYMS, limit)
    names = {name: index for index, name in enumerate(dict.fromkeys(row.text("point") for row in rows))}
    tracks, listed = np.full((frames, len(names), 2), np.nan, np.float32), set()
    for row in rows:
        at = row.integer("frame"), names[row.text("point")]
        if at in listed:
            raise row.error(f"point {row.text('point')} is in frame {at[0]} twice", "keep one row")
        listed.add(at)
        is_blank = all(row.text(column).lower() in ("", "nan", "na") for column in "xy")
        if 0 <= at[0] < frames and not is_blank and row.flag("visible") and row.text("state").lower() in ("", "seen"):
            tracks[at] = row.number("x"), row.number("y")
    return tracks
