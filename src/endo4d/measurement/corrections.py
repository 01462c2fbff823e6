"""Track corrections: a point that the user picked again in later frames gets a track through every pick.

`TrackedPoints` applies them when a point file has several rows for one point.
"""

from collections.abc import Callable

import numpy as np
from jaxtyping import Bool, Float, Int
from numpy.typing import ArrayLike

from endo4d.errors import Endo4dError
from endo4d.estimate.tracks.path_uncertainty import PathUncertainty, PointPaths
from endo4d.measurement.material import Material
from endo4d.measurement.options import MEASUREMENT
from endo4d.measurement.points import Points
from endo4d.measurement.visible_surface import VisibleSurface
from endo4d.runs.fitted import FittedRun


class CorrectedMaterial(Material):
    """Tissue points whose paths blend, in each frame, the paths of the picks before and after that frame."""

    def __init__(
        self, run: FittedRun, picks: Material, pick_indices: Float[np.ndarray, "frame point"], first: Material
    ) -> None:
        """`pick_indices` index `picks`, and a fraction blends two neighbours. `first` holds each point's first pick."""
        self._run, self.picks, self._pick_indices, self._first, self.picked_in = (
            run,
            picks,
            pick_indices,
            first,
            first.picked_in,
        )

    def at(self, frames: ArrayLike) -> PointPaths:
        """Return the points' blended world positions at these frames."""
        return self._blend(self.picks.at(frames), frames)

    def lost(self, frames: ArrayLike) -> Bool[np.ndarray, "time point"]:
        """Return where a frame lies in another shot than the point's first pick."""
        return self._first.lost(frames)

    def blend_stds(self, stds: PathUncertainty, frames: ArrayLike) -> PathUncertainty:
        """Blend the picks' standard deviations, and widen them between two picks to cover their disagreement."""
        before, after, fraction = self._get_adjacent_picks(self.picks.at(frames), frames)
        disagreement = np.linalg.norm(after - before, axis=2) * np.sqrt(fraction * (1 - fraction))[..., 0]
        across, along, guessed, rays, pixel = (self._blend(part, frames) for part in vars(stds).values())
        return PathUncertainty(np.hypot(across, disagreement), along, guessed, rays, pixel)

    def _blend(self, values: np.ndarray, frames: ArrayLike) -> np.ndarray:
        before, after, fraction = self._get_adjacent_picks(values, frames)
        return before + fraction * (after - before)

    def _get_adjacent_picks(self, values: np.ndarray, frames: ArrayLike) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return `values` for each point's picks before and after each frame, and the later pick's weight."""
        pick_indices = np.column_stack(
            [np.interp(np.asarray(frames, float), self._run.frames, each) for each in self._pick_indices.T]
        )
        times, fraction = (
            np.arange(len(pick_indices))[:, None],
            (pick_indices % 1).reshape(*pick_indices.shape, *[1] * (values.ndim - 2)),
        )
        return (
            values[times, np.floor(pick_indices).astype(int)],
            values[times, np.ceil(pick_indices).astype(int)],
            fraction,
        )


def apply_corrections(
    run: FittedRun,
    points: Points,
    material: Material,
    visible_in: Callable[[float], VisibleSurface],
    compute_stds: Callable[[Material], Float[np.ndarray, "frame pick"]] | None,
) -> tuple[Material, Bool[np.ndarray, " point"]]:
    """Return `material` with the points' later rows applied, and a mask of the points that this changes.

    A track moves from one pick to the next where the picks' standard deviations grow, since that is where it slipped.
    """
    rows, frames, count = points.later_rows, run.frames, len(points.names)
    assert rows
    parts, paths, is_lost = [material], material.at(frames), material.lost(frames)
    owners, last_confirmed = list(range(count)), frames.searchsorted(points.frames).tolist()
    spans = [(index, index) for index in last_confirmed]
    for frame in np.unique(rows.frames):
        index, in_frame = int(frames.searchsorted(frame)), rows.frames == frame
        which, pixels = rows.points[in_frame], rows.pixels[in_frame]
        if is_lost[index, which].any():
            cause = (
                f"point {points.names[which[is_lost[index, which].argmax()]]} is also in frame {frame}, in another shot"
            )
            raise Endo4dError(points.subject, cause, "give it another name there, since no position carries across")
        errors_px = np.linalg.norm(run.to_stored(run.camera(frame).project(paths[index, which])[0]) - pixels, axis=1)
        moved = ~(
            errors_px
            <= np.where(
                rows.seen[in_frame],
                MEASUREMENT.corrections.seen_tolerance_px,
                MEASUREMENT.corrections.hidden_tolerance_px,
            )
        )
        if moved.any():
            parts.append(visible_in(frame).material(run.to_pinhole(pixels[moved])))
            paths[index:, which[moved]] = parts[-1].at(frames[index:])
            owners += which[moved].tolist()
            spans += [(last_confirmed[point], index) for point in which[moved]]
        for point in which:
            last_confirmed[point] = index
    is_corrected = np.bincount(owners) > 1
    if not is_corrected.any():
        return material, is_corrected
    order = np.argsort(owners, kind="stable")
    picks = Material.joined(parts, order)
    growth = np.abs(np.diff(compute_stds(picks), axis=0)) if compute_stds else np.zeros((len(frames) - 1, len(order)))
    pick_indices = _schedule_picks(np.array(owners)[order], np.array(spans)[order], growth)
    return CorrectedMaterial(run, picks, pick_indices, material), is_corrected


def _schedule_picks(
    owners: Int[np.ndarray, " pick"], spans: Int[np.ndarray, "pick 2"], growth: Float[np.ndarray, "step pick"]
) -> Float[np.ndarray, "frame point"]:
    """Return each point's fractional pick index in each frame.

    A pick takes over during its span, which runs from the last frame that confirmed the previous pick to its own frame.
    The change is fastest where `growth`, the change of standard deviation, is largest.
    """
    pick_indices = np.tile(owners.searchsorted(np.arange(owners[-1] + 1)).astype(float), (len(growth) + 1, 1))
    for pick in np.flatnonzero(owners[1:] == owners[:-1]) + 1:
        (start, stop), point = spans[pick], owners[pick]
        steps = growth[start:stop, pick - 1 : pick + 1].sum(1) ** 2
        total = np.cumsum(steps + 0.1 * steps.mean() + 1e-30)
        pick_indices[start + 1 : stop + 1, point], pick_indices[stop:, point] = pick - 1 + total / total[-1], pick
    return pick_indices
