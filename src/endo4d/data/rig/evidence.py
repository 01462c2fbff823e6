"""What matches between the eyes say of one reading of a rig: its rows, its depths, and how sizes hold in motion."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from jaxtyping import Float
from numpy.lib.stride_tricks import sliding_window_view

from endo4d.data.optics import Pinhole
from endo4d.data.rig.matching import Moment, Motion, StereoPixels
from endo4d.data.rig.options import RigCheckOptions
from endo4d.imaging.robust import robust_fit

PerPatch = Float[np.ndarray, " patch"]


@dataclass(frozen=True, eq=False)
class Triangulated:
    """A grid of matches, rectified. All are tangents of angles, and NaN where there is no match."""

    rays: Float[np.ndarray, "row col 2"]
    """Of the first eye."""
    disparity: Float[np.ndarray, "row col"]
    """The baseline over the depth, so it is negative beyond infinity."""
    row_error: Float[np.ndarray, "row col"]

    @classmethod
    def of(cls, view: Pinhole, pixels: StereoPixels) -> "Triangulated":
        camera = view.camera
        if view.eyes:
            first, second = (eye.rays(seen) for eye, seen in zip(view.eyes, pixels, strict=True))
        else:
            first, second = (pixels - (camera.cx, camera.cy)) / (camera.fx, camera.fy)
        across, down = np.moveaxis(first - second, -1, 0)
        return cls(first, across * np.sign(view.baseline or 1), down)


@dataclass(frozen=True, eq=False)
class SizeChanges:
    """How patches of tissue change from one moment to a later one. All but `rise` are natural logarithms of ratios."""

    magnification: PerPatch
    """Of the patch in the image."""
    approach: PerPatch
    """Of its depth before over its depth after. Tissue that keeps its size is magnified by just this."""
    shear: PerPatch
    row_change: PerPatch
    """The change of the row error as a share of the disparity, which shows how noisy `approach` is."""
    rise: PerPatch
    """How far it moves down the image in a frame, as a tangent."""

    @classmethod
    def of(cls, before: Triangulated, after: Triangulated, frames: int, side: int) -> "SizeChanges":
        with np.errstate(invalid="ignore", divide="ignore"):
            approach = np.log(np.where(before.disparity > 0, after.disparity / before.disparity, np.nan))
            row_change = (after.row_error - before.row_error) / before.disparity
        grid = np.dstack([before.rays, after.rays, approach, row_change])
        side = min(side, *grid.shape[:2])
        step = max(side // 2, 1)
        patches = sliding_window_view(grid, (side, side), (0, 1))[::step, ::step].reshape(-1, 6, side * side)
        known = np.isfinite(patches).all(1, keepdims=True)
        enough = known.mean((1, 2)) > 0.7
        patches, known = np.where(known, patches, 0)[enough], known[enough]
        means = patches.sum(2) / known.sum(2)
        start, end = np.split((patches - means[..., None])[:, :4] * known, 2, axis=1)
        jacobians = end @ start.mT @ np.linalg.pinv(start @ start.mT)
        most, least = np.log(np.linalg.svd(jacobians, compute_uv=False).clip(1e-6)).T
        return cls(
            (most + least) / 2, means[:, 4], (most - least) / 2, means[:, 5], (means[:, 3] - means[:, 1]) / frames
        )

    def even_growth(self, options: RigCheckOptions) -> float:
        """Return the logarithm of the factor by which all the tissue in view grows alike, or 0 if it does not."""
        if len(strain := self.magnification - self.approach) < 4:
            return 0.0
        growth, magnification = float(np.median(strain)), abs(np.median(self.magnification))
        if magnification < max(options.max_growth, abs(growth) / 3):  # an eye's lead changes the disparity alone
            return 0.0
        unevenness = np.median(np.hypot(strain - growth, self.shear))
        return growth if abs(growth) > options.max_growth and unevenness < options.max_unevenness * abs(growth) else 0.0


class Evidence:
    """The matches of a clip, under one reading of its rig."""

    def __init__(self, view: Pinhole, moments: list[Moment], motions: list[Motion], options: RigCheckOptions) -> None:
        self._view, self._options, self.motions = view, options, motions
        self._moments = {moment: Triangulated.of(view, moment.pixels) for moment in moments}

    @cached_property
    def changes(self) -> list[SizeChanges]:
        """For each of the motions."""
        return [
            SizeChanges.of(
                self._moments[motion.start],
                Triangulated.of(self._view, motion.pixels),
                motion.frame - motion.start.frame,
                self._options.patch_points,
            )
            for motion in self.motions
        ]

    @cached_property
    def disparity(self) -> float:
        """The median, as the baseline over the depth."""
        return float(np.median([np.nanmedian(each.disparity) for each in self._moments.values()]))

    @property
    def stored_disparity(self) -> float:
        """The same in pixels, with the sign of the first eye's x less the second's."""
        return self.disparity * self._view.camera.fx * np.sign(self._view.baseline or 1)

    def find_contradiction(self) -> str | None:
        """Return what the first block of moments that cannot be so shows, in words."""
        options, moments = self._options, list(self._moments)
        count = -(-len(moments) // options.block_moments)
        for indices in np.array_split(np.arange(len(moments)), count):
            block = moments[indices[0] : indices[-1] + 1]
            disparities = np.stack([self._moments[moment].disparity for moment in block])
            disparities = disparities[np.isfinite(disparities)]
            where = f"in frames {block[0].frame} to {block[-1].frame}, " if count > 1 else ""
            if (behind := np.mean(disparities <= 0)) > options.max_behind:
                return f"{where}{behind:.0%} of the tissue would lie beyond infinity"
            error = np.median(np.abs(self._row_errors(block)[1]))
            limit = min(options.max_row_share * np.median(disparities), options.max_row_error)
            if error > limit and error > limit + options.max_lead_frames * self._rise(block):
                return f"{where}the eyes' rows lie {error * self._view.camera.fy:.1f} px apart after rectifying"
        return None

    def cost(self, counted: list[bool]) -> float:
        """Return how unlikely the matches are, as a negative logarithm. Only the `counted` motions take part."""
        return self._cost_of_rows() + self._cost_of_depth() + self._cost_of_light() + self._cost_of_sizes(counted)

    def _cost_of_rows(self) -> float:
        """Age shifts and turns an eye as a whole. A wrong lens bends its rows too, which is far more telling."""
        options, (rays, errors) = self._options, self._row_errors(list(self._moments))
        terms = np.column_stack([np.ones(len(rays)), rays])
        plane = terms @ robust_fit(terms, errors, options.row_noise)[0]
        shifted, bent = np.median(np.abs(plane)) / options.row_offset_std, np.abs(errors - plane) / options.row_noise
        return 3 * float(np.log1p(shifted**2) + np.log1p(np.percentile(bent, 75) ** 2))

    def _cost_of_depth(self) -> float:
        return (
            float(np.log(self.disparity * self._options.usual_depth_baselines) / self._options.log_depth_std) ** 2 / 2
        )

    def _cost_of_light(self) -> float:
        """The lamp is at the lens, so nearer tissue is brighter. Swapped eyes turn the relief inside out."""
        correlations = []
        for moment, found in self._moments.items():
            known = np.isfinite(found.disparity)
            light, nearness = (each[known] - each[known].mean() for each in (moment.brightness, found.disparity))
            # A relief within the noise of matching has no sign.
            relief = nearness.var() + (10 * self._options.row_noise) ** 2 / 4
            correlations.append(np.mean(light * nearness) / np.sqrt(light.var() * relief + 1e-12))
        return -self._options.light_weight * float(np.mean(correlations)) / 2

    def _cost_of_sizes(self, counted: list[bool]) -> float:
        """What comes nearer looks larger by just as much, whether the scope or the tissue moves.

        Tissue that shears may change its area by as much again, so it counts for less.
        """
        costs = []
        for changes in (each for each, counts in zip(self.changes, counted, strict=True) if counts and len(each.shear)):
            # Noise in disparity must cost nothing, or the reading with the largest disparity would always win.
            # Rows show some of it. Tissue that looks unchanged shows the rest, such as that from an eye's lead.
            unchanged = np.hypot(changes.magnification, changes.shear) < self._options.strain_std
            noise = changes.row_change**2 + np.mean(changes.row_change**2)
            noise += np.mean(changes.approach[unchanged] ** 2) if unchanged.any() else 0
            strain = (np.abs(changes.magnification - changes.approach) - 1.5 * np.sqrt(noise)).clip(0)
            costs.append(2 * np.log1p(strain**2 / (changes.shear**2 + noise + self._options.strain_std**2) / 3))
        if not costs:
            return 0.0
        pooled = np.concatenate(costs)
        return float(pooled.mean()) * min(self._options.independent_patches, len(pooled) / 4)

    def _row_errors(self, moments: list[Moment]) -> tuple[Float[np.ndarray, "n 2"], Float[np.ndarray, " n"]]:
        """Return grid points, and their median error over time, in which an eye's lead mostly cancels."""
        errors = np.stack([self._moments[moment].row_error for moment in moments])
        known = np.isfinite(errors).any(0)
        return self._moments[moments[0]].rays[known], np.nanmedian(errors[:, known], 0)

    def _rise(self, moments: list[Moment]) -> float:
        rises = [each.rise for each, motion in zip(self.changes, self.motions, strict=True) if motion.start in moments]
        return float(np.median(np.abs(pooled))) if len(pooled := np.concatenate([[], *rises])) else 0.0
