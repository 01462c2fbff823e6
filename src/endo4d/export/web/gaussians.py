"""A window's Gaussians for the page: at rest, bound to their nodes, and tinted by their curves."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import torch
from jaxtyping import Float, Float32, Int
from scipy.sparse import csr_array

from endo4d.backends import gaussians as spec
from endo4d.backends.cpu.backend import CPU
from endo4d.backends.replay import fed
from endo4d.export.web.coding import Coded, PageSeries, coded_bits, coded_integers
from endo4d.export.web.nodes import PageNodes
from endo4d.geometry.camera import Camera
from endo4d.geometry.harmonics import DEGREE_0
from endo4d.model.light import MOST_GAIN, Light
from endo4d.model.motion import in_neighbourly_order
from endo4d.model.scene import Scene
from endo4d.model.side_look import GONE_DEGREES, KEPT_DEGREES, SideLook

_WEIGHT_STEPS = 128
_PLACE_STEP = 0.12  # pixels; it does not coarsen, since a click's depth rests on it
_FORM = np.r_[spec.OPACITY, spec.LOG_SCALE, spec.ROTATION]
_ROUGH = 0.15, 0.6, 2.4  # pixels of depth per logit; past each, opacity is kept three times as finely
_SPLAT_PIXELS = 10
_NOISE = (spec.OPACITY, 0.3), (spec.COLOR, 0.02), (spec.LOG_SCALE, 0.1), (spec.ROTATION, 0.05)
_MOST_STEPS = 4.0  # times that noise: what hardly shows in the sampled views may show in others
_FIRST_STEP = 0.02  # of colour


@dataclass(frozen=True, eq=False)
class Trial:
    """A view in which the page's image is checked."""

    slot: int
    """An index into the times."""
    camera: Camera


class PageGaussians:
    def __init__(self, scene: Scene, nodes: PageNodes, times: list[float], trials: list[Trial], pixel: float) -> None:
        """`times` are the model's, and `pixel` is a pixel's length on near tissue."""
        self._scene, self._nodes, self._times, self._trials = scene, nodes, times, trials
        fineness = (3 ** np.digitize(self._roughness() / pixel, _ROUGH)).astype(np.float32)
        self.order = _by_cell(scene.rows[:, spec.MEAN].numpy(), nodes.corners, fineness)
        """The page's Gaussians, as indices into the scene's."""
        self._levels = np.rint(nodes.weights[self.order] * _WEIGHT_STEPS).astype(np.int32)
        self._levels[:, :1] = _WEIGHT_STEPS - self._levels[:, 1:].sum(1, keepdims=True)
        self._corners = _filled_down(np.where(self._levels != 0, nodes.corners[self.order], -1))
        count, taps = self._corners.shape
        entries = self._levels.ravel() / np.float32(_WEIGHT_STEPS), self._corners.ravel(), np.arange(count + 1) * taps
        self.blend = csr_array(entries, (count, nodes.changes.shape[1]), copy=True)  # SciPy sorts them in place
        """From the page's nodes to its Gaussians."""
        self._encode(pixel, fineness[self.order])

    @torch.enable_grad()
    def _roughness(self) -> Float32[np.ndarray, " gaussian"]:
        """How far the drawn depth moves with each one's opacity logit.

        Where Gaussians lie far apart in depth, a slight change of their weights moves the surface, and a click on it.
        """
        scene, found = self._scene, torch.zeros(len(self._scene))
        for trial in self._trials[::2]:
            rows = scene.rows_at(self._times[trial.slot]).requires_grad_()
            depth = CPU.render(rows, scene.harmonics, trial.camera, coverage_floor=scene.coverage_floor)
            slopes = torch.autograd.grad(depth[spec.DEPTH].sum(), rows)[0][:, spec.OPACITY]
            found = found.maximum(slopes.abs() / _SPLAT_PIXELS)
        return found.numpy()

    def _encode(self, pixel: float, fineness: Float32[np.ndarray, " gaussian"]) -> None:
        scene, nodes, times, steps = self._scene, self._nodes, self._times, self._steps()
        rest = np.nan_to_num(scene.rows.numpy()[self.order, : spec.USED_COLUMNS])
        self._curves: list[PageSeries] = []
        if scene.curves:
            knots = scene.curves.knots.numpy()[:, self.order]
            curves = np.tensordot(scene.curves.timeline.matrix(times), knots, 1)
            moved = spec.OPACITY if scene.light else slice(spec.APPEARANCE)  # a light scales the colour at rest alone
            rest[:, moved] += curves.mean(0)[:, moved]
            curves[..., moved] -= curves.mean(0)[:, moved]
            # An error at rest shows in every frame, and one of a curve in one.
            opacity, color = np.split(steps[: spec.APPEARANCE] * len(times) ** 0.5, [1])
            self._curves = [PageSeries(curves[..., :1], opacity, fineness), PageSeries(curves[..., spec.COLOR], color)]
        self._shape_columns = np.setdiff1d(np.flatnonzero(nodes.changes.any((0, 1))), np.r_[spec.MEAN])
        sharing = (len(times) * nodes.changes.shape[1] / len(rest)) ** 0.5
        self._shapes = PageSeries(nodes.changes[..., self._shape_columns], steps[self._shape_columns] * min(sharing, 1))
        # A Gaussian lies at the blend of its nodes, so this is nearly nothing.
        beside = rest[:, spec.MEAN] - nodes.origin - self.blend @ nodes.places.decoded([0])[0]
        self._beside = PageSeries(beside[None], _PLACE_STEP * pixel)
        self._colors = PageSeries(rest[None, :, spec.COLOR], steps[spec.COLOR])
        self._forms = PageSeries(rest[None, :, _FORM], steps[_FORM], fineness**0.5)
        self._harmonics = PageSeries(
            scene.harmonics.numpy()[self.order].reshape(1, len(rest), -1), _FIRST_STEP / DEGREE_0
        )

    def _steps(self) -> Float32[np.ndarray, " column"]:
        """For each column, the step that harms the images as much as `_FIRST_STEP` of colour does."""
        random, harm = np.random.default_rng(0), np.ones(spec.USED_COLUMNS, np.float32)
        most = np.ones(spec.USED_COLUMNS, np.float32)
        for columns, size in _NOISE:
            errors = []
            for trial, (rows, wanted) in zip(self._trials[:2], self._wanted, strict=False):
                noisy = rows.copy()
                noisy[:, columns] += random.normal(0, size, noisy[:, columns].shape)
                errors.append(np.mean((self._drawn(noisy, self._true_harmonics, trial) - wanted) ** 2))
            harm[columns], most[columns] = (
                np.mean(errors) / size**2 / np.size(harm[columns]) + 1e-12,
                _MOST_STEPS * size,
            )
        return np.minimum(_FIRST_STEP * np.sqrt(harm[spec.COLOR.start] / harm), most)

    def worst_psnr(self, coarseness: float) -> float:
        """Of the page's images against the run's, over the trials."""
        harmonics = torch.tensor(self._harmonics.decoded([0], coarseness)).reshape(self._scene.harmonics.shape)
        errors = [
            np.mean((self._drawn(rows, harmonics, trial) - wanted) ** 2)
            for rows, trial, (_, wanted) in zip(self._rows(coarseness), self._trials, self._wanted, strict=True)
        ]
        return float(-10 * np.log10(max(*errors, 1e-10)))

    def _rows(self, coarseness: float) -> Float32[np.ndarray, "trial gaussian 16"]:
        """As `player/model.js` puts them together."""
        scene, nodes, slots = self._scene, self._nodes, [trial.slot for trial in self._trials]
        rows = np.zeros((len(slots), len(scene), spec.COLUMNS), np.float32)
        rows[..., spec.COLOR] = colors = self._colors.decoded([0], coarseness)[0]
        rows[..., _FORM] = self._forms.decoded([0], coarseness)
        rows[..., spec.MEAN] = nodes.origin + self._beside.decoded([0])
        if self._curves:
            rows[..., : spec.APPEARANCE] += np.concatenate(
                [part.decoded(slots, coarseness) for part in self._curves], 2
            )
        places, shapes = (
            nodes.places.decoded([0]) + nodes.motion.decoded(slots),
            self._shapes.decoded(slots, coarseness),
        )
        for k, (trial, now) in enumerate(zip(self._trials, rows, strict=True)):
            now[:, spec.MEAN] += self.blend @ places[k]
            now[:, self._shape_columns] += self.blend @ shapes[k]
            feed = fed(scene.view_inputs(self._times[trial.slot], trial.camera), CPU.device)
            if scene.light:
                now[:, spec.COLOR] += (
                    colors * (scene.light.gains(torch.from_numpy(now), feed["light"]).numpy() - 1)[:, None]
                )
            for name in scene.side_looks.keys() & feed.keys():
                reordered = replace(
                    look := scene.side_looks[name], gaussians=torch.from_numpy(self._find_changed(look))
                )
                reordered.apply(torch.from_numpy(now), feed[name])
        return rows

    def coded(self, coarseness: float) -> Coded:
        scene = self._scene
        return {
            "coverageFloor": scene.coverage_floor,
            "taps": self._corners.shape[1],
            "corners": coded_integers(np.diff(self._corners.T, prepend=0)),
            "weights": coded_integers(self._levels[:, 1:].T),
            "weightSteps": _WEIGHT_STEPS,
            "beside": self._beside.coded(),
            "colors": self._colors.coded(coarseness),
            "forms": self._forms.coded(coarseness),
            "harmonics": self._harmonics.coded(coarseness),
            "shapeColumns": self._shape_columns.tolist(),
            "shapes": self._shapes.coded(coarseness),
            "curves": [part.coded(coarseness) for part in self._curves],
            "light": scene.light and self._coded_light(scene.light),
            "sideLooks": {name: self._coded_look(look) for name, look in scene.side_looks.items()},
        }

    def _coded_light(self, light: Light) -> Coded:
        states = [light.state_at(time).tolist() for time in self._times]
        return {"states": states, "falloff": light.falloff, "beam": light.beam, "mostGain": MOST_GAIN}

    def _coded_look(self, look: SideLook) -> Coded:
        order = (changed := self._find_changed(look)).argsort()
        return {
            "gaussians": coded_integers(np.diff(changed[order], prepend=0)),
            "matte": PageSeries(look.matte.numpy()[None, order], _FIRST_STEP).coded(),
            "lit": coded_bits(np.stack([look.lit_at(time)[order] for time in self._times])),
            "sights": [look.sight_at(time).tolist() for time in self._times],
            "degrees": [KEPT_DEGREES, GONE_DEGREES],
        }

    def _find_changed(self, look: SideLook) -> Int[np.ndarray, " changed"]:
        """Return a look's Gaussians, as indices into the page's."""
        return self.order.argsort()[look.gaussians.numpy()]

    @cached_property
    def _true_harmonics(self) -> spec.Harmonics:
        return self._scene.harmonics[self.order]

    @cached_property
    def _wanted(self) -> list[tuple[Float32[np.ndarray, "gaussian 16"], Float32[np.ndarray, "row col 3"]]]:
        """For each trial, the run's rows and its image."""
        rows = [
            self._scene.rows_at(self._times[trial.slot], trial.camera).numpy()[self.order] for trial in self._trials
        ]
        return [
            (now, self._drawn(now, self._true_harmonics, trial)) for now, trial in zip(rows, self._trials, strict=True)
        ]

    def _drawn(self, rows: np.ndarray, harmonics: spec.Harmonics, trial: Trial) -> Float32[np.ndarray, "row col 3"]:
        floor = self._scene.coverage_floor
        return CPU.draw(torch.tensor(rows), harmonics, trial.camera, coverage_floor=floor) / np.float32(255)


def _by_cell(means: Float[np.ndarray, "n 3"], corners: Int[np.ndarray, "n tap"], fineness: np.ndarray) -> np.ndarray:
    """Neighbours that share their first four nodes follow each other, so that those are written once."""
    rank = in_neighbourly_order(means).argsort()
    cell = np.unique(corners[:, :4], axis=0, return_inverse=True)[1].ravel() if corners.size else rank
    return np.lexsort([rank, cell, (np.bincount(cell, rank) / np.bincount(cell))[cell], fineness])


def _filled_down(corners: Int[np.ndarray, "gaussian tap"]) -> Int[np.ndarray, "gaussian tap"]:
    """Each -1 becomes the value above it, which costs nothing to write."""
    last = np.maximum.accumulate(np.where(corners >= 0, np.arange(len(corners))[:, None], 0))
    return np.take_along_axis(corners, last, 0).clip(0)
