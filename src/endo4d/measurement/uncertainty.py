"""How far a piece of tissue may be from where the model puts it, from the evidence that its fit recorded.

A track's error bar follows directly. For anything computed from several, the tissue is disturbed a few dozen times by
noise of that size, which is smooth as real errors are, and the figure is computed again.
"""

from collections.abc import Callable, Iterator
from functools import cached_property, lru_cache

import numpy as np
import torch
from jaxtyping import Bool, Float
from numpy.typing import ArrayLike
from scipy.spatial import KDTree

from endo4d.backends.binding import Binding
from endo4d.backends.threads import one_torch_thread
from endo4d.errors import Endo4dError
from endo4d.estimate.poses.shared_motion import SHARED_MOTION
from endo4d.estimate.tracks.drift import DRIFT
from endo4d.estimate.tracks.spread import Paths, Spread, with_other_focal
from endo4d.estimate.tracks.states import INTERVAL, most_error
from endo4d.measurement.camera_doubt import CameraDoubt
from endo4d.measurement.corrections import CorrectedMaterial
from endo4d.measurement.material import Material
from endo4d.runs.fitted import FittedRun
from endo4d.runs.window import Window

Columns = dict[str, np.ndarray]

UNCHECKED = (
    "the run's motion was not held to anchored tracks, so it may drift unnoticed; "
    "fit it anew with --preset default or fast"
)

# Shares of the evidence that make a standard deviation. They were set on the clips of docs/results.md.
_TRACKER_ACROSS, _ROUGHNESS = 0.25, 0.88
_TRACKER_ALONG, _MISFIT, _LEAST_ALONG = 0.32, 0.6, 0.11
_AT_A_SEAM = 0.4  # of two windows' variances there; they see one frame, so much of their noise cancels
_AT_A_LIVE_SEAM = 0.02  # one tracker runs through it
_BEYOND_SHARE, _BEYOND_PIXELS = 0.1, 0.04  # of the distance from any tracked tissue, past this share of the image
_IN_A_GAP, _ANOTHER_SHOT = 0.25, 0.7  # of the distance from the camera; the second spans a whole view
_BETWEEN_SHARE = 0.12  # of the change of velocity across a frame that did not train
_LENGTHS, _SHARES = (0.035, 0.12), (0.45, 0.55)  # over which errors are alike, in image sides; each one's variance
_GUESS_LENGTH, _LASTING_FRAMES = 0.5, 2.0
_WAVES = 16


class Uncertainty:
    def __init__(self, run: FittedRun) -> None:
        self._run, self._places = run, lru_cache(8)(self._find_places)
        self._bindings = lru_cache(2)(_bound_places)
        self.is_known = all(window.is_anchored for window in run.windows)
        self._at_a_seam = _AT_A_LIVE_SEAM if run.record.is_live else _AT_A_SEAM
        self._to_source = run.record.lens.width / run.record.working_size[0]

    def require(self) -> None:
        """Refuse error bars for a run without the evidence."""
        if not self.is_known:
            cause = "has no error bars: " + (
                "its motion was not held to anchored tracks" if self._run.finished else "it is unfinished"
            )
            remedy = "fit it anew with --preset default or fast" if self._run.finished else "finish it with --resume"
            raise Endo4dError(self._run.folder, cause, remedy)

    def spread(self, material: Material, frames: ArrayLike, paths: Paths) -> Spread:
        """`paths` are the material's at `frames`."""
        run, frames = self._run, np.asarray(frames, float)
        if isinstance(material, CorrectedMaterial):
            return material.blend_spread(self.spread(material.picks, frames, material.picks.at(frames)), frames)
        now = self._gather(material, frames, paths)
        picked, then = material.picked_in, np.zeros(now.shape[1:])
        for frame in np.unique(picked):
            then[picked == frame] = self._local(material.at([frame])[0][picked == frame], frame)
        # Drift gathers with time, so only what lies between the two frames counts.
        variances, drift, since = (now + then)[..., :2], (now - then)[..., 2], np.subtract.outer(frames, picked)
        for index, seam in enumerate(run.seams):
            if (crosses := np.subtract.outer(frames >= seam.frame, 1 * (picked >= seam.frame))).any():
                points = material.at([seam.frame])[0]
                before, after = (self._local(points, seam.frame, run.windows[index + side]) for side in (0, 1))
                variances += self._at_a_seam * np.abs(crosses)[..., None] * (before + after)[..., :2]
                drift += crosses * (before - after)[..., 2]
        cameras = [run.camera(frame) for frame in frames]
        rays = np.stack([points - camera.position for points, camera in zip(paths, cameras, strict=True)])
        distance = np.linalg.norm(rays, axis=-1) + 1e-30
        depth = np.stack([np.abs(ray @ camera.rotation[:, 2]) for ray, camera in zip(rays, cameras, strict=True)])
        pixel, side = (depth + 1e-30) / cameras[0].fx, max(cameras[0].width, cameras[0].height)
        drift = np.minimum(np.abs(drift) * self._to_source**2, (DRIFT.max_deviation * side) ** 2) * pixel**2
        across, along = np.sqrt(variances[..., 0] * (1 - np.exp(-np.abs(since))) + drift), np.sqrt(variances[..., 1])
        in_gap = np.reshape([run.gap_at(frame) is not None for frame in frames], (-1, *[1] * picked.ndim))
        least = distance * (since != 0) * np.where(material.lost(frames), _ANOTHER_SHOT, _IN_A_GAP * in_gap)
        across, along = np.maximum(across, least), np.maximum(along, least)
        by_frame = np.reshape([run.window_at(frame).record.depth_error for frame in frames], (-1, *[1] * picked.ndim))
        guessed = distance * by_frame
        return Spread(across, along, guessed, rays / distance[..., None], pixel)

    def variances(
        self, material: Material, frames: Float[np.ndarray, " time"], paths: Paths
    ) -> Float[np.ndarray, "time *n 2"]:
        """Across and along the ray: what each frame adds to a `spread`, wherever the material was picked."""
        now, side = self._gather(material, frames, paths), max(self._run.record.working_size)
        pixels = [self._places(self._run.window_at(frame), float(frame))[2] for frame in frames]
        drift = np.minimum(now[..., 2], (DRIFT.max_deviation * side) ** 2)
        now[..., 0] += (drift.T * np.square(pixels)).T
        return now[..., :2]

    def _gather(
        self, material: Material, frames: Float[np.ndarray, " time"], paths: Paths
    ) -> Float[np.ndarray, "time *n 3"]:
        now = np.stack([self._local(points, frame) for points, frame in zip(paths, frames, strict=True)])
        now[..., :2] += self._between(material, frames)[..., None]
        return now

    def rules(self) -> dict[str, object]:
        """The numbers that turn `variances` into the error of a distance, for the web page's player."""
        lens = self._run.record.lens
        return {
            "interval": INTERVAL,
            "atASeam": self._at_a_seam,
            "beyondShare": _BEYOND_SHARE,
            "beyondPixels": _BEYOND_PIXELS * max(self._run.record.working_size),
            "lengths": _LENGTHS,
            "shares": _SHARES,
            "focalStd": self._run.record.focal_std,
            "guessLength": _GUESS_LENGTH,
            "lostPixels": most_error(max(lens.width, lens.height)),
        }

    def is_lost(self, spread: Spread) -> Bool[np.ndarray, "time *n"]:
        """Where the evidence says too little of a point's place in the image."""
        lens = self._run.record.lens
        return INTERVAL * spread.across / spread.pixel > most_error(max(lens.width, lens.height))

    def position_errors(self, spread: Spread, frames: ArrayLike, paths: Paths) -> Paths:
        """Return the half-widths of the 90% intervals of X, Y and Z, widened to cover each other reading of motion."""
        frames = np.asarray(frames, float)
        variances = (self._with_other_focal(frames, paths) - paths) ** 2
        variances += self._camera_doubt.variances(frames).reshape(-1, *[1] * (paths.ndim - 1))
        apart = np.max([np.abs(other - paths) for other in self._camera_doubt.other_paths(frames, paths)], 0)
        return np.sqrt(spread.position_errors() ** 2 + INTERVAL**2 * variances) + SHARED_MOTION.reading_margin * apart

    def errors(
        self,
        material: Material,
        frames: ArrayLike,
        paths: Paths,
        compute: Callable[[Paths], Columns],
        draws: int = 32,
        *,
        in_world: bool = False,
        ruler: Material | None = None,
    ) -> Columns:
        """Return the half-width of the 90% interval of each column that `compute` makes of the paths.

        Columns that are `in_world` change when all the tissue moves alike. A `ruler` is two points whose distance is
        known in the frame where the first was picked: an error that it shares cancels, and its own scales all else.
        """
        frames, values, count = np.asarray(frames, float), compute(paths), paths[0].size // 3
        spread, every = self.spread(material, frames, paths).flattened(), paths.reshape(len(frames), -1, 3)
        if ruler:
            ends, when = ruler.at(frames), np.abs(frames - ruler.picked_in[0]).argmin()
            spread, every = spread.beside(self.spread(ruler, frames, ends)), np.concatenate([every, ends], 1)

        def changes(moved: Paths) -> Columns:
            if ruler:
                lengths = np.linalg.norm([each[when, -1] - each[when, -2] for each in (every, moved)], axis=1)
                moved = moved * (lengths[0] / lengths[1])
            columns = compute(moved[:, :count].reshape(paths.shape))
            return {name: np.abs(np.nan_to_num(column - values[name])) for name, column in columns.items()}

        variances = {name: change**2 for name, change in changes(self._with_other_focal(frames, every)).items()}
        random = np.random.default_rng(1)
        for disturbed in self._disturbed(spread, frames, every, draws):
            drift = self._camera_doubt.draw_drift(frames, random)[:, None] if in_world else 0
            for name, change in changes(disturbed + drift).items():
                variances[name] += change**2 / draws
        errors = {name: INTERVAL * np.sqrt(variance) for name, variance in variances.items()}
        if in_world:
            one, other = map(changes, self._camera_doubt.other_paths(frames, every))
            for name in errors:
                errors[name] += SHARED_MOTION.reading_margin * np.maximum(one[name], other[name])
        return {name: np.where(np.isnan(values[name]), np.nan, errors[name]) for name in values}

    @cached_property
    def _camera_doubt(self) -> CameraDoubt:
        return CameraDoubt.of(self._run)

    def _with_other_focal(self, frames: Float[np.ndarray, " time"], paths: Paths) -> Paths:
        """Return the paths as they would be with a focal length that is one standard deviation away."""
        if not any(std := self._run.record.focal_std):
            return paths
        return np.stack([with_other_focal(self._run.camera(k), now, std) for k, now in zip(frames, paths, strict=True)])

    def _disturbed(self, spread: Spread, frames: np.ndarray, paths: Paths, draws: int) -> Iterator[Paths]:
        """The noise is a sum of waves in space, whose amplitudes wander in time."""
        random, lens = np.random.default_rng(0), self._run.record.lens
        side = float(np.median(spread.pixel[0])) * max(lens.width, lens.height)
        places = paths[0].reshape(-1, 3) / side
        waves = np.hstack(
            [share**0.5 * _waves(places, length, random) for length, share in zip(_LENGTHS, _SHARES, strict=True)]
        )
        long_waves = _waves(places, _GUESS_LENGTH, random)
        moments = _waves(frames[:, None], _LASTING_FRAMES, random)
        for _ in range(draws):
            amplitudes = random.standard_normal((4, moments.shape[1], waves.shape[1]), np.float32)
            *sideways, deeper = (moments @ amplitudes @ waves.T).reshape(4, *paths.shape[:-1])
            lasting, guess = (
                (each @ random.standard_normal(each.shape[1], np.float32)).reshape(paths.shape[1:-1])
                for each in (waves, long_waves)
            )
            shift = np.stack(sideways, -1) * spread.across[..., None]
            along = spread.along * (deeper + lasting) / 2**0.5 + spread.guessed * guess
            yield paths + shift + spread.rays * (along - np.einsum("...i,...i", shift, spread.rays))[..., None]

    def _local(
        self, points: Float[np.ndarray, "*n 3"], frame: float, window: Window | None = None
    ) -> Float[np.ndarray, "*n 3"]:
        """Return one frame's variances across and along the ray, and that of drift, which is in working pixels."""
        window = window or self._run.window_at(frame)
        tree, variances, pixel = self._places(window, float(frame))
        distance, nearest = tree.query(np.nan_to_num(points))
        beyond = _BEYOND_SHARE * (distance - _BEYOND_PIXELS * max(window.record.working_size) * pixel).clip(0)
        return variances[nearest] + beyond[..., None] ** 2 * (1, 1, 0)

    def _find_places(self, window: Window, frame: float) -> tuple[KDTree, Float[np.ndarray, "place 3"], float]:
        anchoring, time = window.anchoring, window.model_time(frame)
        canonical, found = anchoring.deviations_at(time)
        pixel = float(anchoring.pixel) * window.placement.scale
        across, along, roughness, misfit = found.T
        variances = [
            (_TRACKER_ACROSS * across) ** 2 + _ROUGHNESS**2 * across * roughness,
            (_TRACKER_ALONG * along) ** 2 + (_MISFIT * misfit) ** 2 + _LEAST_ALONG**2,
        ]
        if window.record.is_live:  # it stores the standard deviations themselves
            variances = [across**2, along**2]
        binding = self._bindings(window) if window.sketch.field else None
        places = window.sketch.carry(window.placement.of_points(canonical), [time], binding)[0]
        drift = np.broadcast_to(anchoring.drifts_at(time), len(places)) ** 2
        return KDTree(places, balanced_tree=False), np.column_stack([np.stack(variances, 1) * pixel**2, drift]), pixel

    def _between(self, material: Material, frames: np.ndarray) -> Float[np.ndarray, "time *n"]:
        """The variance of interpolating a time that did not train."""
        run, variances = self._run, np.zeros((len(frames), *material.picked_in.shape))
        trained = np.array(run.record.trained)
        for index in np.flatnonzero(~np.isin(frames, trained)):
            around = trained.take(trained.searchsorted(frames[index]) + np.arange(-2, 2), mode="clip")
            first, before, after, last = material.at(around)
            nearest = min(float(np.abs(around - frames[index]).min()), 3)
            variances[index] = (_BETWEEN_SHARE * nearest) ** 2 * ((last - after - before + first) ** 2).sum(-1)
        return variances


@one_torch_thread()
def _bound_places(window: Window) -> Binding:
    """A fitted window keeps its deviations at the same places in every frame."""
    canonical = window.placement.of_points(window.anchoring.deviations_at(0)[0])
    return window.sketch.bound(torch.tensor(canonical, dtype=torch.float32))


def _waves(
    places: Float[np.ndarray, "n axis"], length: float, random: np.random.Generator
) -> Float[np.ndarray, "n wave"]:
    """Times standard normal amplitudes, they give noise of variance 1 that is alike over about `length`."""
    phases = (places @ random.standard_normal((places.shape[1], _WAVES)) / length).astype(np.float32)
    return np.hstack([np.cos(phases), np.sin(phases)]) / np.float32(_WAVES**0.5)
