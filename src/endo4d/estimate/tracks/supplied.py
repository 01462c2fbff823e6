"""2D tracks from the caller: a function's, an array, or a CSV file."""

from dataclasses import replace
from pathlib import Path

import numpy as np
from jaxtyping import Float32

from endo4d.data.clip import DecodedClip, is_held_out
from endo4d.data.pixel_table import read_pixel_table
from endo4d.data.table import points_at_most
from endo4d.errors import Endo4dError
from endo4d.estimate.context import Context
from endo4d.estimate.supplied import checked_array, frame_of
from endo4d.imaging.sampling import lands_on

_MOST_TRACKS, _MOST_VALUES = 300_000, 100_000_000
_ALIASES = dict.fromkeys(["name", "id", "track", "point_id", "point id"], "point")
_SEEN_HELD_OUT = (
    "the given tracks have points in held-out frames; those are dropped, "
    "but if the tracker saw these frames, scores may be a little too good"
)


def with_supplied_tracks(clip: DecodedClip, context: Context) -> DecodedClip:
    """`clip` holds training frames only."""
    supplied = context.supplied
    if supplied.tracker is not None:
        found = supplied.tracker([frame_of(clip, index) for index in range(len(clip))])
        tracks = checked_array("tracker", found, (len(clip), "tracks", 2)).astype(np.float32)
        return _with(clip, tracks, "tracker", "from the caller's function")
    if supplied.tracks is None:
        return clip
    if isinstance(supplied.tracks, str | Path):
        every = _read(Path(supplied.tracks), int(clip.frames[-1]) + 1)
    else:
        every = checked_array("tracks", supplied.tracks, ("frames", "tracks", 2))
    if len(every) <= clip.frames[-1]:
        cause = f"has {len(every)} frames, and the source's frame {clip.frames[-1]} is fitted"
        raise Endo4dError("tracks", cause, "give a row for every frame of the source from 0, with NaN where unknown")
    if np.isfinite(every[is_held_out(np.arange(len(every)), context.options.holdout)]).any():
        clip = clip.noting(_SEEN_HELD_OUT)
    return _with(clip, clip.from_stored(every[clip.frames]), "tracks", "ready-made, from the caller")


def _with(clip: DecodedClip, tracks: Float32[np.ndarray, "frame track 2"], keyword: str, about: str) -> DecodedClip:
    """A point on a tool or off the image says nothing of the tissue."""
    on_tissue = np.stack([lands_on(tissue, pixels) for tissue, pixels in zip(clip.tissue, tracks, strict=True)])
    followed = (on_tissue[1:] & on_tissue[:-1]).any(1)
    if len(followed) and not followed.any() and not clip.is_part:
        cause = "has no point on tissue in two neighbouring training frames"
        raise Endo4dError(keyword, cause, "give pixels as (x, y), with (0, 0) at the top left")
    if not followed.all():
        clip = clip.noting("between some frames no given track is seen, so optical flow stands in there")
    tracks = np.where(on_tissue[..., None], tracks, np.float32(np.nan))[:, on_tissue.any(0)]
    return replace(clip, tracks=tracks).noting(tracks=about)


def _read(path: Path, frames: int) -> Float32[np.ndarray, "frame track 2"]:
    """The first `frames`, from a table such as `endo4d track` writes."""
    limit = points_at_most(min(_MOST_TRACKS, _MOST_VALUES // frames))
    rows = read_pixel_table(path, ["point", "frame", "x", "y"], ["visible", "state"], _ALIASES, limit)
    names = {name: index for index, name in enumerate(dict.fromkeys(row.text("point") for row in rows))}
    tracks, listed = np.full((frames, len(names), 2), np.nan, np.float32), set()
    for row in rows:
        at = row.whole("frame"), names[row.text("point")]
        if at in listed:
            raise row.error(f"point {row.text('point')} is in frame {at[0]} twice", "keep one row")
        listed.add(at)
        is_blank = all(row.text(column).lower() in ("", "nan", "na") for column in "xy")
        if 0 <= at[0] < frames and not is_blank and row.flag("visible") and row.text("state").lower() in ("", "seen"):
            tracks[at] = row.number("x"), row.number("y")
    return tracks
