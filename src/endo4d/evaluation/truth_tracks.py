"""Read true tracks from a user's table, and score a run's tracks against them, for `eval` and `bench`."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
from jaxtyping import Bool, Float, Int

from endo4d.data.pixel_table import is_in_world, read_pixel_table
from endo4d.data.table import Row, make_point_limit_check
from endo4d.errors import Endo4dError
from endo4d.estimate.tracks.states import STATES
from endo4d.evaluation.options import EVALUATION
from endo4d.geometry.nearest import build_tree
from endo4d.measurement.points import COLUMN_ALIASES, MAX_POINTS, MAX_SAMPLES, Points
from endo4d.measurement.tracking import TrackedPoints
from endo4d.runs.fitted import FittedRun


@dataclass(frozen=True, eq=False)
class TrueTracks:
    """Labelled tracks over a run's frames. Coordinates are NaN where the file gives none."""

    starts: Points
    """Each point in the frame where it is first visible, which is where a tracker is started."""
    pixels: Float[np.ndarray, "frame point 2"]
    """The labels, in the source's pixels before any undistortion or rectification."""
    positions: Float[np.ndarray, "frame point 3"]
    """The labels in the world, in mm."""
    visible: Bool[np.ndarray, "frame point"]
    hidden: Bool[np.ndarray, "frame point"]
    """Whether the point is labelled as hidden, as opposed to merely not listed."""
    is_start: Bool[np.ndarray, "frame point"]
    """Whether this is the point's frame in `starts`."""
    unseen: Bool[np.ndarray, "frame point"]
    """Whether the point is labelled as hidden or as outside the image."""
    ends: Float[np.ndarray, "end 2"] | None = None
    """STIR's labels of the last frame, which do not say which point each belongs to."""

    @classmethod
    def read(cls, path: Path, over: FittedRun | Int[np.ndarray, " frame"], notes: list[str]) -> "TrueTracks":
        """Read a table for a run, or for a list of frames. A table without pixels needs a run with a scale."""
        run, frames = (None, over) if isinstance(over, np.ndarray) else (over, over.frames)
        limit = make_point_limit_check(min(MAX_POINTS, MAX_SAMPLES // len(frames)))
        rows = read_pixel_table(
            path, ["point", "frame", "x", "y"], ["visible", "state"], COLUMN_ALIASES, limit, or_world=True
        )
        names = {name: index for index, name in enumerate(dict.fromkeys(row.text("point") for row in rows))}
        frame_indices = {frame: index for index, frame in enumerate(frames.tolist())}
        values = np.full((len(frame_indices), len(names), 5), np.nan)
        listed, visible, outside = np.zeros((3, len(frame_indices), len(names)), bool)
        for row in rows:
            if (frame := row.integer("frame")) not in frame_indices:
                notes.append(f"{path} has frames that the run lacks; they are left out")
                continue
            at = frame_indices[frame], names[row.text("point")]
            if listed[at]:
                raise row.error(f"point {row.text('point')} is in frame {frame} twice", "keep one row")
            listed[at], visible[at], outside[at] = True, is_visible(row), row.text("state").lower() == "outside"
            values[at] = read_coordinates(row)
        pixels, positions = values[..., :2], values[..., 2:]
        if is_in_world(rows[0]):
            if not (run and run.has_scale):
                raise Endo4dError(path, "is in 3D alone, but the scale is unknown", "add pixels x, y beside X, Y, Z")
            for frame, index in frame_indices.items():
                camera = run.camera(frame)
                pinhole, depth = camera.project(positions[index])
                pixels[index] = run.to_stored(pinhole)
                outside[index] |= np.isfinite(depth) & ~camera.contains(pixels[index], depth)
            visible &= ~outside
        return cls.from_arrays(path, list(names), frames, values, listed, visible, outside, notes)

    @classmethod
    def from_arrays(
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
        """Keep the points that are ever visible, and start each where it first is. `values` are x, y, X, Y, Z."""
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

    def matched_to(self, predicted: Float[np.ndarray, "frame point 2"]) -> "TrueTracks":
        """Return the truth with each point's last label set to the end nearest its prediction, as STIR scores."""
        if self.ends is None or not len(self.ends):
            return self
        pixels, visible = self.pixels.copy(), self.visible.copy()
        pixels[-1], visible[-1] = self.ends[build_tree(self.ends).query(predicted[-1])[1]], True
        return replace(self, pixels=pixels, visible=visible)

    def score_pixels(self, pixels: Float[np.ndarray, "frame point 2"]) -> dict[str, float | None]:
        """Return the pixel errors of a prediction: on visible labels other than the starts, and on hidden ones."""
        errors, scored = np.linalg.norm(pixels - self.pixels, axis=2), self.visible & ~self.is_start
        was_hidden = (self.hidden & (self.is_start.cumsum(0) > 0)).cumsum(0) > 0
        return {
            "mean_px": _average_known(errors[scored]),
            "p95_px": float(np.percentile(errors[scored], 95)) if scored.any() else None,
            "after_occlusion_px": _average_known(errors[scored & was_hidden]),
            "hidden_px": _average_known(errors[self.hidden]),
        }

    def score_tap_vid(
        self, errors: Float[np.ndarray, "frame point"], seen: Bool[np.ndarray, "frame point"]
    ) -> tuple[float | None, float | None]:
        """Return TAP-Vid's position accuracy and Average Jaccard. `seen` is the tracker's predicted visibility."""
        scored = self.visible & ~self.is_start & np.isfinite(errors)
        if not scored.any():
            return None, None
        near = np.less.outer(errors, EVALUATION.truth.accuracy_thresholds) & scored[..., None]
        claimed = (seen & (scored | self.unseen))[..., None]
        jaccards = (near & claimed).sum((0, 1)) / (scored.sum() + (claimed & ~near).sum((0, 1)))
        return float(near[scored].mean()), float(jaccards.mean())


def score_true_tracks(run: FittedRun, path: Path, notes: list[str]) -> dict[str, Any]:
    """Track the table's points, and return the scores under `eval`'s key `tracks`."""
    truth = TrueTracks.read(path, run, notes)
    tracked, scored = TrackedPoints(run, truth.starts), truth.visible & ~truth.is_start
    predicted = tracked.tracks(errors=tracked.uncertainty.is_known)
    if not scored.any():
        raise Endo4dError(path, "has no point that is visible in two frames", "give each point's whole track")
    errors = np.linalg.norm(predicted.positions - truth.positions, axis=2)
    if not run.has_scale and np.isfinite(errors).any():
        notes.append("the run's scale is unknown, so 3D track errors are left out")
        errors[:] = np.nan
    seen = predicted.state == "seen"
    accuracy_px, jaccard_px = truth.score_tap_vid(np.linalg.norm(predicted.pixels - truth.pixels, axis=2), seen)
    accuracy_mm, jaccard_mm = truth.score_tap_vid(errors, seen)
    return truth.score_pixels(predicted.pixels) | {
        "accuracy_px": accuracy_px,
        "accuracy_mm": accuracy_mm,
        "average_jaccard_px": jaccard_px,
        "average_jaccard_mm": jaccard_mm,
        "inside_errors_px": _measure_coverage(predicted.pixels - truth.pixels, predicted.pixel_errors, scored),
        "inside_errors_mm": _measure_coverage(
            predicted.positions - truth.positions, predicted.position_errors, scored & np.isfinite(errors)
        ),
        "points": len(predicted.names),
        "standing_still_px": truth.score_pixels(truth.starts.pixels[None])["mean_px"],
        "seen_mm": _average_known(errors[scored]),
        "hidden_mm": _average_known(errors[truth.hidden]),
    }


def _measure_coverage(
    residuals: np.ndarray, half_widths: np.ndarray | None, scored: Bool[np.ndarray, "frame point"]
) -> float | None:
    """Return the fraction of the scored coordinates whose truth lies within the error bars."""
    return None if half_widths is None or not scored.any() else float((np.abs(residuals) <= half_widths)[scored].mean())


def is_visible(row: Row) -> bool:
    """Return whether a row's `visible` and `state` columns call the point seen. A row without them is visible."""
    if (state := row.text("state").lower() or "seen") not in STATES:
        raise row.error(f"state is {state!r}", f"write {', '.join(dict.fromkeys(STATES))} or nothing")
    return row.flag("visible") and state == "seen"


def read_coordinates(row: Row) -> list[float]:
    """Return a row's x, y, X, Y, Z, with NaN where absent.

    In a table with a z but only one x and y, all three are world coordinates.
    """
    has_pixels_and_world, has_z = {"X", "Y", "z"} <= row.cells.keys(), "z" in row.cells
    values = []
    for columns in ("xy", "XYz") if has_pixels_and_world else ("  ", "xyz") if has_z else ("xy", "   "):
        empty = all(row.text(column).lower() in ("", "nan", "na") for column in columns)
        values += [np.nan if empty else row.number(column) for column in columns]
    return values


def _average_known(errors: Float[np.ndarray, " n"]) -> float | None:
    return float(np.nanmean(errors)) if np.isfinite(errors).any() else None
