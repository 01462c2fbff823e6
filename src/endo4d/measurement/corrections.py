"""Points that a user has picked again in other frames. The track passes through every pick."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from jaxtyping import Bool, Float, Int
from numpy.typing import ArrayLike

from endo4d.errors import Endo4dError
from endo4d.estimate.tracks.spread import Paths, Spread
from endo4d.measurement.material import Material
from endo4d.measurement.points import Points
from endo4d.measurement.visible_surface import VisibleSurface
from endo4d.runs.fitted import FittedRun


@dataclass(frozen=True)
class CorrectionOptions:
    seen_tolerance_px: float = 0.1
    """A row this near the track only confirms it, so a file of tracks can be given back as it is."""
    hidden_tolerance_px: float = 1.0
    """The same for a row that is not `seen`. Picking it again would tie the point to whatever covers it."""


CORRECTIONS = CorrectionOptions()


class CorrectedMaterial(Material):
    """Each point is a blend of its picks, from the one before a frame to the one after it."""

    def __init__(
        self, run: FittedRun, picks: Material, places: Float[np.ndarray, "frame point"], first: Material
    ) -> None:
        """`places` are indices into `picks`, and fractions between neighbours. `first` has each point's first pick."""
        self._run, self.picks, self._places, self._first, self.picked_in = run, picks, places, first, first.picked_in

    def at(self, frames: ArrayLike) -> Paths:
        return self._blend(self.picks.at(frames), frames)

    def lost(self, frames: ArrayLike) -> Bool[np.ndarray, "time point"]:
        return self._first.lost(frames)

    def blend_spread(self, spread: Spread, frames: ArrayLike) -> Spread:
        """Return the points' spread from their picks'. Between two picks it covers how far those lie apart."""
        before, after, share = self._ends(self.picks.at(frames), frames)
        apart = np.linalg.norm(after - before, axis=2) * np.sqrt(share * (1 - share))[..., 0]
        across, along, guessed, rays, pixel = (self._blend(part, frames) for part in vars(spread).values())
        return Spread(np.hypot(across, apart), along, guessed, rays, pixel)

    def _blend(self, values: np.ndarray, frames: ArrayLike) -> np.ndarray:
        before, after, share = self._ends(values, frames)
        return before + share * (after - before)

    def _ends(self, values: np.ndarray, frames: ArrayLike) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return each point's `values` by its picks on either side of `frames`, and the share of the later one."""
        places = np.column_stack(
            [np.interp(np.asarray(frames, float), self._run.frames, each) for each in self._places.T]
        )
        times, share = np.arange(len(places))[:, None], (places % 1).reshape(*places.shape, *[1] * (values.ndim - 2))
        return values[times, np.floor(places).astype(int)], values[times, np.ceil(places).astype(int)], share


def correct(
    run: FittedRun,
    points: Points,
    material: Material,
    visible_in: Callable[[float], VisibleSurface],
    deviations: Callable[[Material], Float[np.ndarray, "frame pick"]] | None,
) -> tuple[Material, Bool[np.ndarray, " point"]]:
    """Return `material` with the points' later rows applied, and which points that changes.

    A track moves from one pick to the next where their `deviations` grow, since that is where it slipped.
    """
    rows, frames, count = points.later_rows, run.frames, len(points.names)
    assert rows
    parts, paths, is_lost = [material], material.at(frames), material.lost(frames)
    owners, held = list(range(count)), frames.searchsorted(points.frames).tolist()
    spans = [(index, index) for index in held]
    for frame in np.unique(rows.frames):
        index, here = int(frames.searchsorted(frame)), rows.frames == frame
        which, pixels = rows.points[here], rows.pixels[here]
        if is_lost[index, which].any():
            cause = (
                f"point {points.names[which[is_lost[index, which].argmax()]]} is also in frame {frame}, in another shot"
            )
            raise Endo4dError(points.subject, cause, "give it another name there, since no position carries across")
        apart = np.linalg.norm(run.to_stored(run.camera(frame).project(paths[index, which])[0]) - pixels, axis=1)
        moved = ~(apart <= np.where(rows.seen[here], CORRECTIONS.seen_tolerance_px, CORRECTIONS.hidden_tolerance_px))
        if moved.any():
            parts.append(visible_in(frame).material(run.to_pinhole(pixels[moved])))
            paths[index:, which[moved]] = parts[-1].at(frames[index:])
            owners += which[moved].tolist()
            spans += [(held[point], index) for point in which[moved]]
        for point in which:
            held[point] = index
    is_corrected = np.bincount(owners) > 1
    if not is_corrected.any():
        return material, is_corrected
    order = np.argsort(owners, kind="stable")
    picks = Material.joined(parts, order)
    growth = np.abs(np.diff(deviations(picks), axis=0)) if deviations else np.zeros((len(frames) - 1, len(order)))
    places = _place_picks(np.array(owners)[order], np.array(spans)[order], growth)
    return CorrectedMaterial(run, picks, places, material), is_corrected


def _place_picks(
    owners: Int[np.ndarray, " pick"], spans: Int[np.ndarray, "pick 2"], growth: Float[np.ndarray, "step pick"]
) -> Float[np.ndarray, "frame point"]:
    """Each pick takes over within its span, from the last frame that confirmed the one before to its own."""
    places = np.tile(owners.searchsorted(np.arange(owners[-1] + 1)).astype(float), (len(growth) + 1, 1))
    for pick in np.flatnonzero(owners[1:] == owners[:-1]) + 1:
        (start, stop), point = spans[pick], owners[pick]
        steps = growth[start:stop, pick - 1 : pick + 1].sum(1) ** 2
        total = np.cumsum(steps + 0.1 * steps.mean() + 1e-30)
        places[start + 1 : stop + 1, point], places[stop:, point] = pick - 1 + total / total[-1], pick
    return places
