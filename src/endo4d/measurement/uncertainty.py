"""Error bars for tracks and measurements, from the standard deviations that the fit stored for its nodes.

A track's error bar follows directly. For a figure that is computed from several points, errors are propagated by Monte
Carlo: the paths are perturbed a few dozen times by smooth noise of that size, and the figure is computed again.

A `Material` is a set of points bound to the nodes in the frames where they were picked. Anchored tracks are matched
against keyframes. `run.ruler` is a scale from a tool's width, which is surest where the tool touches the tissue.
"""

from collections.abc import Callable, Iterator
from functools import cached_property, reduce
from itertools import repeat

import numpy as np
from jaxtyping import Bool, Float
from numpy.typing import ArrayLike

from endo4d.errors import Endo4dError
from endo4d.estimate.poses.options import POSES
from endo4d.estimate.tracks.options import TRACKING
from endo4d.estimate.tracks.path_uncertainty import PathUncertainty, PointPaths, perturb_by_focal_error
from endo4d.estimate.tracks.states import STDS_PER_INTERVAL, max_error_px
from endo4d.geometry.timeline import pick_evenly
from endo4d.measurement.camera_uncertainty import CameraUncertainty
from endo4d.measurement.corrections import CorrectedMaterial
from endo4d.measurement.material import Material, TableBinding
from endo4d.measurement.options import MEASUREMENT
from endo4d.measurement.solid.subsurface import SubsurfaceMaterial
from endo4d.model.motion import build_blend_matrix
from endo4d.runs.fitted import FittedRun
from endo4d.runs.options import RUNS
from endo4d.runs.window import Window

Columns = dict[str, np.ndarray]

UNANCHORED_WARNING = (
    "the run's motion was not held to anchored tracks, so it may drift unnoticed; "
    "fit it anew with --preset default or fast"
)


class Uncertainty:
    """The error model of a run. It gives standard deviations across the endoscope's ray, and along it."""

    def __init__(self, run: FittedRun) -> None:
        self._run = run
        self.is_known = all(window.is_anchored for window in run.windows)
        """Whether the run stored standard deviations, which only a fit to anchored tracks does."""
        self._seam_variance_fraction = (
            MEASUREMENT.uncertainty.live_seam_variance_fraction
            if run.record.is_live
            else MEASUREMENT.uncertainty.seam_variance_fraction
        )
        self._to_source = run.record.lens.width / run.record.working_size[0]

    def require_known(self) -> None:
        """Raise an error if the run cannot give error bars."""
        if not self.is_known:
            cause = "has no error bars: " + (
                "its motion was not held to anchored tracks" if self._run.finished else "it is unfinished"
            )
            remedy = "fit it anew with --preset default or fast" if self._run.finished else "finish it with --resume"
            raise Endo4dError(self._run.folder, cause, remedy)

    def compute_stds(self, material: Material, frames: ArrayLike, paths: PointPaths) -> PathUncertainty:
        """Return the standard deviations of a material's `paths`, which are its positions at `frames`."""
        options = MEASUREMENT.uncertainty
        run, frames = self._run, np.asarray(frames, float)
        if isinstance(material, SubsurfaceMaterial):
            return material.replace_stds(
                self.compute_stds(material.surface, frames, material.surface.at(frames)), frames
            )
        if isinstance(material, CorrectedMaterial):
            return material.blend_stds(self.compute_stds(material.picks, frames, material.picks.at(frames)), frames)
        now = self._gather_variances(material, frames)
        picked, at_pick = material.picked_in, np.zeros(now.shape[1:])
        for frame in np.unique(picked):
            at_pick[picked == frame] = material.gather(_read_node_variances, [frame])[0][picked == frame]
        # Drift accumulates with time, so only the drift between the pick and each frame counts.
        variances, drift, since = (now + at_pick)[..., :2], (now - at_pick)[..., 2], np.subtract.outer(frames, picked)
        for index, seam in enumerate(run.seams):
            if (crosses := np.subtract.outer(frames >= seam.frame, 1 * (picked >= seam.frame))).any():
                before, after = (
                    material.gather(_read_node_variances, [seam.frame], index + side)[0] for side in (0, 1)
                )
                variances += self._seam_variance_fraction * np.abs(crosses)[..., None] * (before + after)[..., :2]
                drift += crosses * (before - after)[..., 2]
        cameras = [run.camera(frame) for frame in frames]
        rays = np.stack([points - camera.position for points, camera in zip(paths, cameras, strict=True)])
        distance = np.linalg.norm(rays, axis=-1) + 1e-30
        depth = np.stack([np.abs(ray @ camera.rotation[:, 2]) for ray, camera in zip(rays, cameras, strict=True)])
        pixel_size, side = (depth + 1e-30) / cameras[0].fx, max(cameras[0].width, cameras[0].height)
        drift = (
            np.minimum(np.abs(drift) * self._to_source**2, (TRACKING.drift.max_std_fraction * side) ** 2)
            * pixel_size**2
        )
        across, along = np.sqrt(variances[..., 0] * (1 - np.exp(-np.abs(since))) + drift), np.sqrt(variances[..., 1])
        in_gap = np.reshape([run.gap_at(frame) is not None for frame in frames], (-1, *[1] * picked.ndim))
        min_std = (
            distance
            * (since != 0)
            * np.where(material.lost(frames), options.other_shot_std_fraction, options.gap_std_fraction * in_gap)
        )
        across, along = np.maximum(across, min_std), np.maximum(along, min_std)
        prior_std = distance * self._compute_prior_stds(frames, paths)
        if run.ruler and run.ruler.contacts and run.record.depth_is_prior:
            moved = reduce(
                np.minimum,
                (
                    ((paths - at_contact) ** 2).sum(-1)
                    for at_contact in material.at(pick_evenly(np.array(run.ruler.frames), options.max_contact_frames))
                ),
            )
            prior_std = np.sqrt(prior_std**2 + RUNS.ruler.unseen_motion**2 * moved)
        return PathUncertainty(across, along, prior_std, rays / distance[..., None], pixel_size)

    def _compute_prior_stds(
        self, frames: Float[np.ndarray, " time"], paths: PointPaths
    ) -> Float[np.ndarray, "time *n"]:
        """Return the relative standard deviation of depth that a monocular prior, or a scale from tools, adds."""
        run = self._run
        if run.ruler:
            windows = np.array([run.window_index(frame) for frame in frames])
            return run.ruler.stds(paths.mean(0).reshape(-1, 3), windows).reshape(paths.shape[:-1])
        return np.reshape([run.window_at(frame).record.depth_error for frame in frames], (-1, *[1] * (paths.ndim - 2)))

    def _sample_prior_errors(
        self, frames: Float[np.ndarray, " time"], paths: PointPaths, side: float, rng: np.random.Generator
    ) -> Iterator[Float[np.ndarray, "time n"]]:
        """Yield random fields of that depth error, with unit variance. `side` is the view's width in the run's unit."""
        if not (ruler := self._run.ruler):
            features = _sample_fourier_features(
                paths[0] / side, MEASUREMENT.uncertainty.prior_correlation_length_fraction, rng
            )
            return (features @ rng.standard_normal(features.shape[1], np.float32) for _ in repeat(None))
        windows = np.array([self._run.window_index(frame) for frame in frames])
        spatial, per_window = ruler.basis.of_places(paths.mean(0)), ruler.basis.of_windows(windows)
        stds, draws = (
            ruler.stds(paths.mean(0), windows),
            (rng.standard_normal(len(ruler.covariance_root)) for _ in repeat(None)),
        )
        return (
            (spatial @ weights + (per_window @ weights)[:, None]) / stds
            for weights in map(ruler.covariance_root.dot, draws)
        )

    def variances(self, material: Material, frames: Float[np.ndarray, " time"]) -> Float[np.ndarray, "time *n 2"]:
        """Return each frame's own variances across and along the ray, which do not depend on the frame of the pick."""
        now, side = self._gather_variances(material, frames), max(self._run.record.working_size)
        pixel_sizes = [_get_pixel_size(self._run.window_at(frame)) for frame in frames]
        drift = np.minimum(now[..., 2], (TRACKING.drift.max_std_fraction * side) ** 2)
        now[..., 0] += (drift.T * np.square(pixel_sizes)).T
        return now[..., :2]

    def _gather_variances(
        self, material: Material, frames: Float[np.ndarray, " time"]
    ) -> Float[np.ndarray, "time *n 3"]:
        now = material.gather(_read_node_variances, frames)
        now[..., :2] += self._compute_interpolation_variances(material, frames)[..., None]
        return now

    def rules(self) -> dict[str, object]:
        """Return the constants with which the web page's player turns `variances` into the error of a distance."""
        options = MEASUREMENT.uncertainty
        lens = self._run.record.lens
        return {
            "interval": STDS_PER_INTERVAL,
            "atASeam": self._seam_variance_fraction,
            "beyondShare": options.extrapolation_std_fraction,
            "beyondPixels": options.extrapolation_margin_fraction * max(self._run.record.working_size),
            "lengths": options.correlation_length_fractions,
            "shares": options.variance_fractions,
            "focalStd": self._run.record.focal_std,
            "guessLength": options.prior_correlation_length_fraction,
            "lostPixels": max_error_px(max(lens.width, lens.height)),
        }

    def is_lost(self, stds: PathUncertainty) -> Bool[np.ndarray, "time *n"]:
        """Return where a point's 90% interval in the image is too wide for it to count as tracked."""
        lens = self._run.record.lens
        return STDS_PER_INTERVAL * stds.across / stds.pixel > max_error_px(max(lens.width, lens.height))

    def position_errors(self, stds: PathUncertainty, frames: ArrayLike, paths: PointPaths) -> PointPaths:
        """Return the half-widths of the 90% intervals of X, Y and Z, including the camera's own uncertainty.

        Motion that all tissue shares may be the camera's or its own, so the distance to the alternative paths is added.
        """
        frames = np.asarray(frames, float)
        variances = (self._perturb_focal_length(frames, paths) - paths) ** 2
        variances += self._camera_uncertainty.variances(frames).reshape(-1, *[1] * (paths.ndim - 1))
        ambiguity = np.max(
            [np.abs(other - paths) for other in self._camera_uncertainty.alternative_paths(frames, paths)], 0
        )
        return (
            np.sqrt(stds.position_errors() ** 2 + STDS_PER_INTERVAL**2 * variances)
            + POSES.shared_motion.reading_margin * ambiguity
        )

    def errors(
        self,
        material: Material,
        frames: ArrayLike,
        paths: PointPaths,
        compute: Callable[[PointPaths], Columns],
        draws: int = 32,
        *,
        in_world: bool = False,
        ruler: Material | None = None,
    ) -> Columns:
        """Return the half-width of the 90% interval of each column that `compute` makes of the paths, by Monte Carlo.

        Set `in_world` for columns that change when all tissue moves rigidly. A `ruler` is two points whose distance is
        known in the frame where the first was picked: an error that it shares cancels, and its own error scales the
        rest.
        """
        frames, values, count = np.asarray(frames, float), compute(paths), paths[0].size // 3
        stds, all_paths = self.compute_stds(material, frames, paths).flattened(), paths.reshape(len(frames), -1, 3)
        if ruler:
            ends, ruler_frame = ruler.at(frames), np.abs(frames - ruler.picked_in[0]).argmin()
            stds, all_paths = stds.beside(self.compute_stds(ruler, frames, ends)), np.concatenate([all_paths, ends], 1)

        def compute_changes(moved: PointPaths) -> Columns:
            if ruler:
                lengths = np.linalg.norm(
                    [each[ruler_frame, -1] - each[ruler_frame, -2] for each in (all_paths, moved)], axis=1
                )
                moved = moved * (lengths[0] / lengths[1])
            columns = compute(moved[:, :count].reshape(paths.shape))
            return {name: np.abs(np.nan_to_num(column - values[name])) for name, column in columns.items()}

        variances = {
            name: change**2 for name, change in compute_changes(self._perturb_focal_length(frames, all_paths)).items()
        }
        rng = np.random.default_rng(1)
        for perturbed in self._sample_perturbed_paths(stds, frames, all_paths, draws):
            drift = self._camera_uncertainty.sample_drift(frames, rng)[:, None] if in_world else 0
            for name, change in compute_changes(perturbed + drift).items():
                variances[name] += change**2 / draws
        errors = {name: STDS_PER_INTERVAL * np.sqrt(variance) for name, variance in variances.items()}
        if in_world:
            one, other = map(compute_changes, self._camera_uncertainty.alternative_paths(frames, all_paths))
            for name in errors:
                errors[name] += POSES.shared_motion.reading_margin * np.maximum(one[name], other[name])
        return {name: np.where(np.isnan(values[name]), np.nan, errors[name]) for name in values}

    @cached_property
    def _camera_uncertainty(self) -> CameraUncertainty:
        return CameraUncertainty.from_run(self._run)

    def _perturb_focal_length(self, frames: Float[np.ndarray, " time"], paths: PointPaths) -> PointPaths:
        """Return the paths as they would be with a focal length that is one standard deviation away."""
        if not any(std := self._run.record.focal_std):
            return paths
        return np.stack(
            [perturb_by_focal_error(self._run.camera(k), now, std) for k, now in zip(frames, paths, strict=True)]
        )

    def _sample_perturbed_paths(
        self, stds: PathUncertainty, frames: np.ndarray, paths: PointPaths, draws: int
    ) -> Iterator[PointPaths]:
        """Yield the paths plus Gaussian noise that is smooth in space and time, made from random Fourier features."""
        options = MEASUREMENT.uncertainty
        rng, lens = np.random.default_rng(0), self._run.record.lens
        side = float(np.median(stds.pixel[0])) * max(lens.width, lens.height)
        positions = paths[0].reshape(-1, 3) / side
        features = np.hstack(
            [
                fraction**0.5 * _sample_fourier_features(positions, length, rng)
                for length, fraction in zip(
                    options.correlation_length_fractions, options.variance_fractions, strict=True
                )
            ]
        )
        prior_errors = self._sample_prior_errors(frames, paths, side, rng)
        time_features = _sample_fourier_features(frames[:, None], options.correlation_time_frames, rng)
        for _ in range(draws):
            amplitudes = rng.standard_normal((4, time_features.shape[1], features.shape[1]), np.float32)
            *sideways, deeper = (time_features @ amplitudes @ features.T).reshape(4, *paths.shape[:-1])
            constant = features @ rng.standard_normal(features.shape[1], np.float32)
            offset = np.stack(sideways, -1) * stds.across[..., None]
            along = stds.along * (deeper + constant) / 2**0.5 + stds.guessed * next(prior_errors)
            yield paths + offset + stds.rays * (along - np.einsum("...i,...i", offset, stds.rays))[..., None]

    def _compute_interpolation_variances(self, material: Material, frames: np.ndarray) -> Float[np.ndarray, "time *n"]:
        """Return the variance that interpolation adds at frames that did not train, from the local acceleration."""
        run, variances = self._run, np.zeros((len(frames), *material.picked_in.shape))
        trained = np.array(run.record.trained)
        for index in np.flatnonzero(~np.isin(frames, trained)):
            around = trained.take(trained.searchsorted(frames[index]) + np.arange(-2, 2), mode="clip")
            first, before, after, last = material.at(around)
            nearest = min(float(np.abs(around - frames[index]).min()), 3)
            variances[index] = (MEASUREMENT.uncertainty.interpolation_std_fraction * nearest) ** 2 * (
                (last - after - before + first) ** 2
            ).sum(-1)
        return variances


def _read_node_variances(
    binding: TableBinding, window: Window, frames: Float[np.ndarray, " time"]
) -> Float[np.ndarray, "time n 3"]:
    """Return the variances across and along the ray, in the run's unit, and of drift, in pixels of the working size.

    A point follows a blend of nodes whose errors go together, so its standard deviations are a blend of theirs.
    """
    table, pixel_size, ties = window.motion, _get_pixel_size(window), binding.ties
    distance, shares = np.hypot(table.gauges[0][ties.corners[:, 0]], ties.gaps), np.abs(ties.weights)
    assert table.deviations
    lenders, shares = table.gauges[1][ties.corners], shares / shares.sum(1, keepdims=True)
    extrapolation_std = MEASUREMENT.uncertainty.extrapolation_std_fraction * (
        distance - MEASUREMENT.uncertainty.extrapolation_margin_fraction * max(window.record.working_size) * pixel_size
    ).clip(0)
    blend = build_blend_matrix(lenders, shares, len(table.deviations.nodes))
    stds = np.stack([blend @ table.deviations_at(window.model_time(frame)) for frame in frames])
    return (stds * (pixel_size, pixel_size, 1)) ** 2 + extrapolation_std[:, None] ** 2 * (1, 1, 0)


def _get_pixel_size(window: Window) -> float:
    assert window.motion.deviations
    return window.motion.deviations.pixel


def _sample_fourier_features(
    positions: Float[np.ndarray, "n axis"], length: float, rng: np.random.Generator
) -> Float[np.ndarray, "n wave"]:
    """Return random Fourier features. With standard normal weights, they give unit noise correlated over `length`."""
    phases = (
        positions @ rng.standard_normal((positions.shape[1], MEASUREMENT.uncertainty.fourier_frequencies)) / length
    ).astype(np.float32)
    return np.hstack([np.cos(phases), np.sin(phases)]) / np.float32(MEASUREMENT.uncertainty.fourier_frequencies**0.5)
