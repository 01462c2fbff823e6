"""A run's tracks against a user's own."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
from jaxtyping import Bool, Float, Int

from endo4d.data.pixel_table import is_in_world, read_pixel_table
from endo4d.data.table import Row, points_at_most
from endo4d.errors import Endo4dError
from endo4d.estimate.tracks.states import STATES
from endo4d.geometry.nearest import build_tree
from endo4d.measurement.points import ALIASES, MAX_POINTS, MAX_SAMPLES, Points
from endo4d.measurement.tracking import TrackedPoints
from endo4d.runs.fitted import FittedRun

_THRESHOLDS = 2, 4, 8, 16, 32


@dataclass(frozen=True, eq=False)
class TrueTracks:
    """Over the run's frames; NaN where the file gives nothing."""

    starts: Points
    """Each point where it is first visible."""
    pixels: Float[np.ndarray, "frame point 2"]
    positions: Float[np.ndarray, "frame point 3"]
    visible: Bool[np.ndarray, "frame point"]
    hidden: Bool[np.ndarray, "frame point"]
    """Said to be hidden, as against merely not listed."""
    is_start: Bool[np.ndarray, "frame point"]
    unseen: Bool[np.ndarray, "frame point"]
    """Said to be hidden or outside."""
    ends: Float[np.ndarray, "end 2"] | None = None
    """STIR's labels of the last frame, which do not say whose end each is."""

    @classmethod
    def read(cls, path: Path, over: FittedRun | Int[np.ndarray, " frame"], notes: list[str]) -> "TrueTracks":
        """Read a table `over` a run's frames, or over these frames if it has pixels."""
        run, frames = (None, over) if isinstance(over, np.ndarray) else (over, over.frames)
        limit = points_at_most(min(MAX_POINTS, MAX_SAMPLES // len(frames)))
        rows = read_pixel_table(path, ["point", "frame", "x", "y"], ["visible", "state"], ALIASES, limit, or_world=True)
        names = {name: index for index, name in enumerate(dict.fromkeys(row.text("point") for row in rows))}
        places = {frame: index for index, frame in enumerate(frames.tolist())}
        values = np.full((len(places), len(names), 5), np.nan)
        listed, visible, outside = np.zeros((3, len(places), len(names)), bool)
        for row in rows:
            if (frame := row.whole("frame")) not in places:
                notes.append(f"{path} has frames that the run lacks; they are left out")
                continue
            at = places[frame], names[row.text("point")]
            if listed[at]:
                raise row.error(f"point {row.text('point')} is in frame {frame} twice", "keep one row")
            listed[at], visible[at], outside[at] = True, is_visible(row), row.text("state").lower() == "outside"
            values[at] = coordinates_in(row)
        pixels, positions = values[..., :2], values[..., 2:]
        if is_in_world(rows[0]):
            if not (run and run.has_scale):
                raise Endo4dError(path, "is in 3D alone, but the scale is unknown", "add pixels x, y beside X, Y, Z")
            for frame, index in places.items():
                camera = run.camera(frame)
                pinhole, depth = camera.project(positions[index])
                pixels[index] = run.to_stored(pinhole)
                outside[index] |= np.isfinite(depth) & ~camera.contains(pixels[index], depth)
            visible &= ~outside
        return cls.of(path, list(names), frames, values, listed, visible, outside, notes)

    @classmethod
    def of(
        cls,
        path: Path,
        names: list[str],
        frames: Int[np.ndarray, " frame"],
        values: Float[np.ndarray, "frame point 5"],
        listed: Bool[np.ndarray, "frame point"],
        visible: Bool[np.ndarray, "frame point"],
        outside: Bool[np.ndarray, "frame point"],
        notes: list[str],
        ends: Float[np.ndarray, "end 2"] | None = None,
    ) -> "TrueTracks":
        """Keep the points that are ever visible, and start each there. `values` are x, y, X, Y, Z."""
        pixels, positions, unseen = values[..., :2], values[..., 2:], listed & ~visible
        hidden, visible = listed & ~visible & ~outside, visible & np.isfinite(pixels[..., 0])
        if not (usable := visible.any(0)).any():
            raise Endo4dError(path, "has no visible point in the run's frames", "check its frame and visible columns")
        if not usable.all():
            notes.append(f"{(~usable).sum()} points of {path} are never visible; they are left out")
        first, kept = visible.argmax(0)[usable], np.flatnonzero(usable)
        starts = Points(path, np.array(names)[kept].tolist(), frames[first], pixels[first, kept], [""] * len(kept))
        is_start = np.arange(len(frames))[:, None] == first
        return cls(
            starts,
            pixels[:, kept],
            positions[:, kept],
            visible[:, kept],
            hidden[:, kept],
            is_start,
            unseen[:, kept],
            ends,
        )

    def matched_to(self, found: Float[np.ndarray, "frame point 2"]) -> "TrueTracks":
        """Return the truth with each point's last label the nearest of `ends` to where it is found, as STIR scores."""
        if self.ends is None or not len(self.ends):
            return self
        pixels, visible = self.pixels.copy(), self.visible.copy()
        pixels[-1], visible[-1] = self.ends[build_tree(self.ends).query(found[-1])[1]], True
        return replace(self, pixels=pixels, visible=visible)

    def pixel_scores(self, pixels: Float[np.ndarray, "frame point 2"]) -> dict[str, float | None]:
        """On visible rows, but for the one that each point starts from."""
        errors, scored = np.linalg.norm(pixels - self.pixels, axis=2), self.visible & ~self.is_start
        was_hidden = (self.hidden & (self.is_start.cumsum(0) > 0)).cumsum(0) > 0
        return {
            "mean_px": _mean(errors[scored]),
            "p95_px": float(np.percentile(errors[scored], 95)) if scored.any() else None,
            "after_occlusion_px": _mean(errors[scored & was_hidden]),
            "hidden_px": _mean(errors[self.hidden]),
        }

    def field_scores(
        self, errors: Float[np.ndarray, "frame point"], seen: Bool[np.ndarray, "frame point"]
    ) -> tuple[float | None, float | None]:
        """Accuracy and Average Jaccard, each a mean over the `_THRESHOLDS`. `seen` is what the tracker says."""
        scored = self.visible & ~self.is_start & np.isfinite(errors)
        if not scored.any():
            return None, None
        near = np.less.outer(errors, _THRESHOLDS) & scored[..., None]
        claimed = (seen & (scored | self.unseen))[..., None]
        jaccards = (near & claimed).sum((0, 1)) / (scored.sum() + (claimed & ~near).sum((0, 1)))
        return float(near[scored].mean()), float(jaccards.mean())


def track_scores(run: FittedRun, path: Path, notes: list[str]) -> dict[str, Any]:
    """`eval`'s `tracks`, which docs/commands.md lists."""
    truth = TrueTracks.read(path, run, notes)
    tracked, scored = TrackedPoints(run, truth.starts), truth.visible & ~truth.is_start
    ours = tracked.tracks(errors=tracked.uncertainty.is_known)
    if not scored.any():
        raise Endo4dError(path, "has no point that is visible in two frames", "give each point's whole track")
    errors = np.linalg.norm(ours.positions - truth.positions, axis=2)
    if not run.has_scale and np.isfinite(errors).any():
        notes.append("the run's scale is unknown, so 3D track errors are left out")
        errors[:] = np.nan
    seen = ours.state == "seen"
    accuracy_px, jaccard_px = truth.field_scores(np.linalg.norm(ours.pixels - truth.pixels, axis=2), seen)
    accuracy_mm, jaccard_mm = truth.field_scores(errors, seen)
    return truth.pixel_scores(ours.pixels) | {
        "accuracy_px": accuracy_px,
        "accuracy_mm": accuracy_mm,
        "average_jaccard_px": jaccard_px,
        "average_jaccard_mm": jaccard_mm,
        "inside_errors_px": _inside(ours.pixels - truth.pixels, ours.pixel_errors, scored),
        "inside_errors_mm": _inside(
            ours.positions - truth.positions, ours.position_errors, scored & np.isfinite(errors)
        ),
        "points": len(ours.names),
        "standing_still_px": truth.pixel_scores(truth.starts.pixels[None])["mean_px"],
        "seen_mm": _mean(errors[scored]),
        "hidden_mm": _mean(errors[truth.hidden]),
    }


def _inside(misses: np.ndarray, bars: np.ndarray | None, scored: Bool[np.ndarray, "frame point"]) -> float | None:
    """The share of true coordinates that lie within their error bars."""
    return None if bars is None or not scored.any() else float((np.abs(misses) <= bars)[scored].mean())


def is_visible(row: Row) -> bool:
    """Return what a row's `visible` and `state` columns say. Without them, it is."""
    if (state := row.text("state").lower() or "seen") not in STATES:
        raise row.error(f"state is {state!r}", f"write {', '.join(dict.fromkeys(STATES))} or nothing")
    return row.flag("visible") and state == "seen"


def coordinates_in(row: Row) -> list[float]:
    """Return x, y, X, Y, Z. With a z and no second x and y, all three are in the world."""
    both, solid = {"X", "Y", "z"} <= row.cells.keys(), "z" in row.cells
    values = []
    for columns in ("xy", "XYz") if both else ("  ", "xyz") if solid else ("xy", "   "):
        empty = all(row.text(column).lower() in ("", "nan", "na") for column in columns)
        values += [np.nan if empty else row.number(column) for column in columns]
    return values


def _mean(errors: Float[np.ndarray, " n"]) -> float | None:
    return float(np.nanmean(errors)) if np.isfinite(errors).any() else None
