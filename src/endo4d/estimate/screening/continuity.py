"""How a recording's usable frames follow one another: across gaps, or not at all."""

from collections.abc import Callable, Iterator
from functools import cache
from itertools import pairwise

import numpy as np
from jaxtyping import Bool, Float, Shaped
from scipy.ndimage import find_objects, label, median_filter

from endo4d.estimate.screening.looks import UNLIKE, motion_of_features, step_between, thumbnail
from endo4d.imaging.broad import share_shapes, to_broad
from endo4d.imaging.legends import RgbImage

Flags = Bool[np.ndarray, " frame"]
Faults = Shaped[np.ndarray, " frame"]
"""Why each frame cannot be used; empty if it can."""

_FOLLOWED = 0.7  # the correlation of the usual step, without which shot changes cannot be told
_LEAST_STRETCH, _LEAST_CLEARING, _EDGE, _NEARBY = 4, 12, 3, 7  # frames


class Steps:
    """From each usable frame to the next, whichever frames are usable."""

    def __init__(
        self,
        colors: Callable[[list[int]], Iterator[RgbImage]],
        likeness: Float[np.ndarray, " frame"],
        motions: Float[np.ndarray, "frame 3 3"],
    ) -> None:
        """`likeness` and `motions` are of each frame against the one before."""
        self._likeness, self._motions = likeness, motions
        self._across = cache(lambda *pair: step_between(*map(thumbnail, colors(list(pair)))))
        self._share_shapes = cache(
            lambda *pair: share_shapes(*(to_broad(thumbnail(each)) for each in colors(list(pair))))
        )
        self._share_features = cache(lambda *pair: motion_of_features(*colors(list(pair))) is not None)

    def _step(self, before: int, after: int) -> tuple[float, Float[np.ndarray, "3 3"]]:
        return (self._likeness[after], self._motions[after]) if after == before + 1 else self._across(before, after)

    def follows(self, before: int, after: int) -> bool:
        pair = before, after
        return self._step(*pair)[0] >= UNLIKE or self._share_shapes(*pair) or self._share_features(*pair)

    def motions(self, usable: Flags) -> Float[np.ndarray, "frame 3 3"]:
        motions = self._motions.copy()
        for before, after in pairwise(np.flatnonzero(usable).tolist()):
            motions[after] = self._step(before, after)[1]
        return motions

    def shot_changes(self, usable: Flags) -> Flags:
        """Find the cuts. None can be told where the steps are hard to follow anyway, as when the camera whips round."""
        pairs, changes = list(pairwise(np.flatnonzero(usable).tolist())), np.zeros(len(usable), bool)
        correlations = np.array([self._step(*pair)[0] for pair in pairs])
        if pairs and np.median(correlations) > _FOLLOWED:
            for (before, after), nearby in zip(pairs, median_filter(correlations, _NEARBY, mode="mirror"), strict=True):
                # The steps beside a gap are half spoilt, whether or not the same view comes back.
                changes[after] = (nearby > UNLIKE or after > before + 1) and not self.follows(before, after)
        return changes & (np.bincount(changes.cumsum(), usable).max() >= _LEAST_STRETCH)

    def unless_bridged(self, shot_changes: Flags, kept: Flags) -> Flags:
        """Without those after a former gap whose frames, now `kept`, lead from one side to the other."""
        changes = shot_changes.copy()
        for (run,) in find_objects(label(kept)[0]):
            if run.start and run.stop < len(kept) and changes[run.stop]:
                changes[run.stop] = not all(self.follows(place - 1, place) for place in range(run.start, run.stop + 1))
        return changes

    def with_edges(self, faults: Faults, shot_changes: Flags) -> Faults:
        """A gap takes the half-spoilt frames beside it, if they alone hide that the same view comes back."""
        faults = faults.copy()
        for (gap,) in find_objects(label(faults != "")[0]):
            before, after = gap.start - 1 - _EDGE, gap.stop + _EDGE
            if before < 0 or after >= len(faults) or not shot_changes[before + 1 : after + 1].any():
                continue
            if faults[before] == faults[after] == "" and self.follows(before, after):
                faults[before + 1 : gap.start], faults[gap.stop : after] = faults[gap.start], faults[gap.stop - 1]
        return faults


def without_clearings(faults: Faults) -> Faults:
    """Smoke that thins for a moment is one gap. Two brief flashes keep the frames between them."""
    joined = faults.copy()
    for (one,), (other,) in pairwise(find_objects(label(faults != "")[0])):
        between = other.start - one.stop
        if between < _LEAST_CLEARING and 2 * between <= other.stop - one.start:
            joined[one.stop : other.start] = faults[one.stop - 1]
    return joined if (joined == "").any() else faults


def too_brief(usable: Flags, shot_changes: Flags) -> Flags:
    """The frames of stretches that are too short to fit."""
    stretch = shot_changes.cumsum()
    return usable & shot_changes.any() & (np.bincount(stretch, usable)[stretch] < _LEAST_STRETCH)
