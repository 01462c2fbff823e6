"""Decide whether each usable frame continues the previous one's view, even across a gap, or starts a new shot.

A gap is a run of unusable frames. `survey.py` calls this once it has judged each frame by itself.
"""

from collections.abc import Callable, Iterator
from functools import cache
from itertools import pairwise

import numpy as np
from jaxtyping import Bool, Float, Shaped
from scipy.ndimage import find_objects, label, median_filter

from endo4d.estimate.screening.appearance import compare_thumbnails, estimate_feature_motion, make_thumbnail
from endo4d.estimate.screening.options import SCREENING
from endo4d.imaging.broad import has_same_broad_shapes, to_broad
from endo4d.imaging.legends import RgbImage

FrameFlags = Bool[np.ndarray, " frame"]
Faults = Shaped[np.ndarray, " frame"]
"""The reason why each frame cannot be used, or an empty string if it can."""


class FrameTransitions:
    """Comparisons between each usable frame and the next, for any choice of usable frames. Results are cached."""

    def __init__(
        self,
        colors: Callable[[list[int]], Iterator[RgbImage]],
        correlations: Float[np.ndarray, " frame"],
        motions: Float[np.ndarray, "frame 3 3"],
    ) -> None:
        """`colors` decodes frames by index. `correlations` and `motions` compare each frame with the one before."""
        self._correlations, self._motions = correlations, motions
        self._compare_across_gap = cache(lambda *pair: compare_thumbnails(*map(make_thumbnail, colors(list(pair)))))
        self._have_common_shapes = cache(
            lambda *pair: has_same_broad_shapes(*(to_broad(make_thumbnail(each)) for each in colors(list(pair))))
        )
        self._have_common_features = cache(lambda *pair: estimate_feature_motion(*colors(list(pair))) is not None)

    def _compare(self, before: int, after: int) -> tuple[float, Float[np.ndarray, "3 3"]]:
        return (
            (self._correlations[after], self._motions[after])
            if after == before + 1
            else self._compare_across_gap(before, after)
        )

    def is_continuous(self, before: int, after: int) -> bool:
        """Return whether two frames show the same view, by their fine texture, broad shapes or SIFT features."""
        pair = before, after
        return (
            self._compare(*pair)[0] >= SCREENING.appearance.min_step_correlation
            or self._have_common_shapes(*pair)
            or self._have_common_features(*pair)
        )

    def compute_motions(self, usable: FrameFlags) -> Float[np.ndarray, "frame 3 3"]:
        """Return each usable frame's 2D motion since the previous usable frame."""
        motions = self._motions.copy()
        for before, after in pairwise(np.flatnonzero(usable).tolist()):
            motions[after] = self._compare(before, after)[1]
        return motions

    def find_shot_changes(self, usable: FrameFlags) -> FrameFlags:
        """Flag each usable frame that starts a new shot.

        None is flagged where frames are hard to follow anyway, as when the camera whips round.
        """
        options = SCREENING.continuity
        pairs, changes = list(pairwise(np.flatnonzero(usable).tolist())), np.zeros(len(usable), bool)
        correlations = np.array([self._compare(*pair)[0] for pair in pairs])
        if pairs and np.median(correlations) > options.min_median_correlation:
            for (before, after), nearby in zip(
                pairs, median_filter(correlations, options.median_window_frames, mode="mirror"), strict=True
            ):
                # The steps beside a gap are half spoilt, whether or not the same view comes back.
                changes[after] = (
                    nearby > SCREENING.appearance.min_step_correlation or after > before + 1
                ) and not self.is_continuous(before, after)
        return changes & (np.bincount(changes.cumsum(), usable).max() >= options.min_shot_frames)

    def drop_bridged_changes(self, shot_changes: FrameFlags, kept: FrameFlags) -> FrameFlags:
        """Drop each shot change after a former gap whose frames, now `kept`, lead from one side to the other."""
        changes = shot_changes.copy()
        for (run,) in find_objects(label(kept)[0]):
            if run.start and run.stop < len(kept) and changes[run.stop]:
                changes[run.stop] = not all(
                    self.is_continuous(index - 1, index) for index in range(run.start, run.stop + 1)
                )
        return changes

    def widen_gaps(self, faults: Faults, shot_changes: FrameFlags) -> Faults:
        """Extend a gap over the half-spoilt frames beside it, if they alone hide that the same view comes back."""
        faults = faults.copy()
        for (gap,) in find_objects(label(faults != "")[0]):
            before, after = (
                gap.start - 1 - SCREENING.continuity.gap_edge_frames,
                gap.stop + SCREENING.continuity.gap_edge_frames,
            )
            if before < 0 or after >= len(faults) or not shot_changes[before + 1 : after + 1].any():
                continue
            if faults[before] == faults[after] == "" and self.is_continuous(before, after):
                faults[before + 1 : gap.start], faults[gap.stop : after] = faults[gap.start], faults[gap.stop - 1]
        return faults


def merge_close_gaps(faults: Faults) -> Faults:
    """Merge gaps that only a brief clearing separates.

    Smoke that thins for a moment becomes one gap, but two brief flashes keep the frames between them.
    """
    joined = faults.copy()
    for (one,), (other,) in pairwise(find_objects(label(faults != "")[0])):
        between = other.start - one.stop
        if between < SCREENING.continuity.min_clearing_frames and 2 * between <= other.stop - one.start:
            joined[one.stop : other.start] = faults[one.stop - 1]
    return joined if (joined == "").any() else faults


def find_short_shots(usable: FrameFlags, shot_changes: FrameFlags) -> FrameFlags:
    """Flag the usable frames of shots that are too short to fit."""
    shot = shot_changes.cumsum()
    return usable & shot_changes.any() & (np.bincount(shot, usable)[shot] < SCREENING.continuity.min_shot_frames)
