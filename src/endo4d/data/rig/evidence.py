"""Scores one reading of a stereo calibration (such as swapped or cropped) on matches between the eyes.

The tests are whether rows line up, whether depths are plausible, whether nearer tissue is brighter, and whether tissue
keeps its size as it moves. `check.py` compares the scores.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from jaxtyping import Float
from numpy.lib.stride_tricks import sliding_window_view

from endo4d.data.optics import Pinhole
from endo4d.data.rig.matching import StereoPixels, StereoSample, TrackedSample
from endo4d.data.rig.options import RigCheckOptions
from endo4d.imaging.robust import fit_robust_linear

PerPatch = Float[np.ndarray, " patch"]


@dataclass(frozen=True, eq=False)
class RectifiedMatches:
    """A grid of stereo matches after rectifying, in normalised image coordinates; NaN where there is no match."""

    rays: Float[np.ndarray, "row col 2"]
    """The points in the first eye."""
    disparity: Float[np.ndarray, "row col"]
    """The horizontal disparity, which is the baseline over the depth, and negative beyond infinity."""
    row_error: Float[np.ndarray, "row col"]
    """The vertical disparity, which is 0 under a correct calibration."""

    @classmethod
    def from_pixels(cls, view: Pinhole, pixels: StereoPixels) -> "RectifiedMatches":
        """Rectify matches in stored pixels with the camera `view`."""
        camera = view.camera
        if view.eyes:
            first, second = (eye.rays(seen) for eye, seen in zip(view.eyes, pixels, strict=True))
        else:
            first, second = (pixels - (camera.cx, camera.cy)) / (camera.fx, camera.fy)
        horizontal, vertical = np.moveaxis(first - second, -1, 0)
        return cls(first, horizontal * np.sign(view.baseline or 1), vertical)


@dataclass(frozen=True, eq=False)
class SizeChanges:
    """How patches of tissue change from one sampled frame to a later one."""

    magnification: PerPatch
    """The natural logarithm of the factor by which the patch grows in the image."""
    approach: PerPatch
    """The logarithm of its depth before over its depth after. Tissue that keeps its size is magnified by just this."""
    shear: PerPatch
    """Half the logarithm of the ratio of the patch's two principal stretches."""
    row_change: PerPatch
    """The change of the vertical disparity over the horizontal disparity, which shows how noisy `approach` is."""
    vertical_speed: PerPatch
    """How far the patch moves down the image per frame, in normalised image coordinates."""

    @classmethod
    def from_matches(cls, before: RectifiedMatches, after: RectifiedMatches, frames: int, side: int) -> "SizeChanges":
        """Fit an affine map to each patch of `side` by `side` grid points, between matches that are `frames` apart."""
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
        log_major, log_minor = np.log(np.linalg.svd(jacobians, compute_uv=False).clip(1e-6)).T
        return cls(
            (log_major + log_minor) / 2,
            means[:, 4],
            (log_major - log_minor) / 2,
            means[:, 5],
            (means[:, 3] - means[:, 1]) / frames,
        )

    def measure_uniform_growth(self, options: RigCheckOptions) -> float:
        """Return the logarithm of the factor by which all the tissue in view grows alike, or 0 if it does not."""
        if len(strain := self.magnification - self.approach) < 4:
            return 0.0
        growth, magnification = float(np.median(strain)), abs(np.median(self.magnification))
        # A time offset between the eyes changes only the disparity, so the image must be magnified too.
        if magnification < max(options.limits.max_growth_fraction, abs(growth) / 3):
            return 0.0
        unevenness = np.median(np.hypot(strain - growth, self.shear))
        is_uniform = unevenness < options.limits.max_unevenness_fraction * abs(growth)
        return growth if abs(growth) > options.limits.max_growth_fraction and is_uniform else 0.0


class RigEvidence:
    """A clip's stereo matches, rectified under one reading of its calibration, and the tests on them."""

    def __init__(
        self, view: Pinhole, samples: list[StereoSample], tracked: list[TrackedSample], options: RigCheckOptions
    ) -> None:
        self._view, self._options, self.tracked = view, options, tracked
        self._rectified = {sample: RectifiedMatches.from_pixels(view, sample.pixels) for sample in samples}

    @cached_property
    def changes(self) -> list[SizeChanges]:
        """The patches' changes of size, for each of `tracked`."""
        return [
            SizeChanges.from_matches(
                self._rectified[track.start],
                RectifiedMatches.from_pixels(self._view, track.pixels),
                track.frame - track.start.frame,
                self._options.likelihood.patch_side_points,
            )
            for track in self.tracked
        ]

    @cached_property
    def disparity(self) -> float:
        """The median disparity, as the baseline over the depth."""
        return float(np.median([np.nanmedian(each.disparity) for each in self._rectified.values()]))

    @property
    def disparity_px(self) -> float:
        """The median disparity in pixels, signed as the first eye's x minus the second's."""
        return self.disparity * self._view.camera.fx * np.sign(self._view.baseline or 1)

    def find_contradiction(self) -> str | None:
        """Describe the first block of samples that is impossible under this reading, or return None."""
        options, samples = self._options, list(self._rectified)
        count = -(-len(samples) // options.limits.block_samples)
        for indices in np.array_split(np.arange(len(samples)), count):
            block = samples[indices[0] : indices[-1] + 1]
            disparities = np.stack([self._rectified[sample].disparity for sample in block])
            disparities = disparities[np.isfinite(disparities)]
            where = f"in frames {block[0].frame} to {block[-1].frame}, " if count > 1 else ""
            if (behind := np.mean(disparities <= 0)) > options.limits.max_beyond_infinity_fraction:
                return f"{where}{behind:.0%} of the tissue would lie beyond infinity"
            error = np.median(np.abs(self._median_row_errors(block)[1]))
            limit = min(
                options.limits.max_row_error_fraction * np.median(disparities), options.limits.max_row_error_rad
            )
            if error > limit and error > limit + options.limits.max_lead_frames * self._measure_vertical_speed(block):
                return f"{where}the eyes' rows lie {error * self._view.camera.fy:.1f} px apart after rectifying"
        return None

    def compute_cost(self, counted: list[bool]) -> float:
        """Return the matches' negative log likelihood. `counted` says which of `tracked` take part."""
        return self._score_rows() + self._score_depth() + self._score_brightness() + self._score_sizes(counted)

    def _score_rows(self) -> float:
        """Score the vertical disparity, as a robustly fitted plane and the residuals from it.

        Ageing translates and rotates an eye as a whole. A wrong lens model also bends its rows, which is far more
        telling.
        """
        options, (rays, errors) = self._options, self._median_row_errors(list(self._rectified))
        design = np.column_stack([np.ones(len(rays)), rays])
        plane = design @ fit_robust_linear(design, errors, options.likelihood.row_noise_rad)[0]
        offset = np.median(np.abs(plane)) / options.likelihood.row_offset_std_rad
        residuals = np.abs(errors - plane) / options.likelihood.row_noise_rad
        return 3 * float(np.log1p(offset**2) + np.log1p(np.percentile(residuals, 75) ** 2))

    def _score_depth(self) -> float:
        """Score the median depth, in baselines, under a log-normal prior."""
        likelihood = self._options.likelihood
        return float(np.log(self.disparity * likelihood.typical_depth_baselines) / likelihood.log_depth_std) ** 2 / 2

    def _score_brightness(self) -> float:
        """Score how brightness correlates with disparity.

        The lamp is at the lens, so nearer tissue is brighter. Swapped eyes turn the relief inside out.
        """
        correlations = []
        for sample, rectified in self._rectified.items():
            known = np.isfinite(rectified.disparity)
            light, nearness = (each[known] - each[known].mean() for each in (sample.brightness, rectified.disparity))
            # A relief within the noise of matching has no sign.
            relief = nearness.var() + (10 * self._options.likelihood.row_noise_rad) ** 2 / 4
            correlations.append(np.mean(light * nearness) / np.sqrt(light.var() * relief + 1e-12))
        return -self._options.likelihood.brightness_weight * float(np.mean(correlations)) / 2

    def _score_sizes(self, counted: list[bool]) -> float:
        """Score whether what comes nearer looks larger by just as much, whether the scope or the tissue moves.

        Tissue that shears may change its area by as much again, so it counts for less.
        """
        costs = []
        for changes in (each for each, counts in zip(self.changes, counted, strict=True) if counts and len(each.shear)):
            # Noise in disparity must cost nothing, or the reading with the largest disparity would always win.
            # Rows show some of the noise. Tissue that looks unchanged shows the rest, such as a time offset's.
            unchanged = np.hypot(changes.magnification, changes.shear) < self._options.likelihood.strain_std
            noise = changes.row_change**2 + np.mean(changes.row_change**2)
            noise += np.mean(changes.approach[unchanged] ** 2) if unchanged.any() else 0
            strain = (np.abs(changes.magnification - changes.approach) - 1.5 * np.sqrt(noise)).clip(0)
            costs.append(
                2 * np.log1p(strain**2 / (changes.shear**2 + noise + self._options.likelihood.strain_std**2) / 3)
            )
        if not costs:
            return 0.0
        pooled = np.concatenate(costs)
        return float(pooled.mean()) * min(self._options.likelihood.max_independent_patches, len(pooled) / 4)

    def _median_row_errors(
        self, samples: list[StereoSample]
    ) -> tuple[Float[np.ndarray, "n 2"], Float[np.ndarray, " n"]]:
        """Return grid points and their median vertical disparity over time, in which a time offset mostly cancels."""
        errors = np.stack([self._rectified[sample].row_error for sample in samples])
        known = np.isfinite(errors).any(0)
        return self._rectified[samples[0]].rays[known], np.nanmedian(errors[:, known], 0)

    def _measure_vertical_speed(self, samples: list[StereoSample]) -> float:
        """Return the median vertical image motion per frame, of the tissue that was tracked from these samples."""
        speeds = [
            each.vertical_speed
            for each, track in zip(self.changes, self.tracked, strict=True)
            if track.start in samples
        ]
        return float(np.median(np.abs(pooled))) if len(pooled := np.concatenate([[], *speeds])) else 0.0
