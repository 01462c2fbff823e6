"""Compresses a window's Gaussians for the page: their state at rest, their nodes and their appearance curves.

Quantisation steps are balanced by their effect on test views. `contents.py` then scales them by one factor, the
coarseness. A row holds one Gaussian's parameters, its corners are the nodes that move it, and taps is their number.
"""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import torch
from jaxtyping import Float, Float32, Int
from scipy.sparse import csr_array

from endo4d.backends import gaussians as spec
from endo4d.backends.cpu.backend import CPU
from endo4d.backends.replay import upload_inputs
from endo4d.export.web.coding import Coded, PageSeries, encode_bits, encode_integers
from endo4d.export.web.nodes import PageNodes
from endo4d.export.web.options import WEB_PAGE
from endo4d.geometry.camera import Camera
from endo4d.geometry.harmonics import DEGREE_0
from endo4d.model.light import Light
from endo4d.model.motion import order_by_locality
from endo4d.model.options import MODEL
from endo4d.model.scene import Scene
from endo4d.model.side_appearance import SideAppearance

_OPACITY_AND_SHAPE = np.r_[spec.OPACITY, spec.LOG_SCALE, spec.ROTATION]
_PROBE_NOISE = (
    (spec.OPACITY, WEB_PAGE.quantisation.opacity_probe_std),
    (spec.COLOR, WEB_PAGE.quantisation.color_probe_std),
    (spec.LOG_SCALE, WEB_PAGE.quantisation.log_scale_probe_std),
    (spec.ROTATION, WEB_PAGE.quantisation.rotation_probe_std),
)


@dataclass(frozen=True, eq=False)
class PageTestView:
    """A test view, in which the page's image is compared with the run's."""

    slot: int
    """The view's index among the times at which the window is stored."""
    camera: Camera


class PageGaussians:
    """One window's Gaussians, ordered and transformed for compression, which can be coded at any coarseness."""

    def __init__(
        self, scene: Scene, nodes: PageNodes, times: list[float], test_views: list[PageTestView], pixel: float
    ) -> None:
        """`times` are the model's, and `pixel` is a pixel's length on near tissue."""
        options = WEB_PAGE.quantisation
        self._scene, self._nodes, self._times, self._test_views = scene, nodes, times, test_views
        fineness = (
            3 ** np.digitize(self._measure_depth_sensitivity() / pixel, options.depth_sensitivity_bins_px)
        ).astype(np.float32)
        self.order = _order_by_cell(scene.rows[:, spec.MEAN].numpy(), nodes.corners, fineness)
        """The page's Gaussians, as indices into the scene's."""
        self._weight_levels = np.rint(nodes.weights[self.order] * options.weight_levels).astype(np.int32)
        self._weight_levels[:, :1] = options.weight_levels - self._weight_levels[:, 1:].sum(1, keepdims=True)
        self._corners = _fill_down(np.where(self._weight_levels != 0, nodes.corners[self.order], -1))
        count, taps = self._corners.shape
        entries = (
            self._weight_levels.ravel() / np.float32(options.weight_levels),
            self._corners.ravel(),
            np.arange(count + 1) * taps,
        )
        self.blend = csr_array(entries, (count, nodes.changes.shape[1]), copy=True)  # SciPy sorts them in place
        """The sparse matrix that interpolates values from the page's nodes to its Gaussians."""
        self._build_series(pixel, fineness[self.order])

    @torch.enable_grad()
    def _measure_depth_sensitivity(self) -> Float32[np.ndarray, " gaussian"]:
        """Return how far the rendered depth moves with each Gaussian's opacity logit.

        Where Gaussians lie far apart in depth, a slight change of their weights moves the surface, and a click on it.
        """
        scene, sensitivity = self._scene, torch.zeros(len(self._scene))
        for view in self._test_views[::2]:
            rows = scene.rows_at(self._times[view.slot]).requires_grad_()
            depth = CPU.render(rows, scene.harmonics, view.camera, coverage_floor=scene.coverage_floor)
            gradient = torch.autograd.grad(depth[spec.DEPTH].sum(), rows)[0][:, spec.OPACITY]
            sensitivity = sensitivity.maximum(gradient.abs() / WEB_PAGE.quantisation.splat_area_px)
        return sensitivity.numpy()

    def _build_series(self, pixel: float, fineness: Float32[np.ndarray, " gaussian"]) -> None:
        """Transform each property for lossy coding. `fineness` divides each Gaussian's quantisation step of opacity."""
        scene, nodes, times, steps = self._scene, self._nodes, self._times, self._balance_steps()
        rest = np.nan_to_num(scene.rows.numpy()[self.order, : spec.USED_COLUMNS])
        self._curves: list[PageSeries] = []
        if scene.curves:
            knots = scene.curves.knots.numpy()[:, self.order]
            curves = np.tensordot(scene.curves.timeline.matrix(times), knots, 1)
            # Move each curve's mean into the state at rest. A light scales the colour at rest, so then leave colour.
            centred_columns = spec.OPACITY if scene.light else slice(spec.APPEARANCE)
            rest[:, centred_columns] += curves.mean(0)[:, centred_columns]
            curves[..., centred_columns] -= curves.mean(0)[:, centred_columns]
            # An error at rest shows in every frame, but a curve's in only one, so curves take larger steps.
            opacity, color = np.split(steps[: spec.APPEARANCE] * len(times) ** 0.5, [1])
            self._curves = [PageSeries(curves[..., :1], opacity, fineness), PageSeries(curves[..., spec.COLOR], color)]
        self._changing_columns = np.setdiff1d(np.flatnonzero(nodes.changes.any((0, 1))), np.r_[spec.MEAN])
        sharing = (len(times) * nodes.changes.shape[1] / len(rest)) ** 0.5
        self._node_changes = PageSeries(
            nodes.changes[..., self._changing_columns], steps[self._changing_columns] * min(sharing, 1)
        )
        # A Gaussian lies near the blend of its nodes, so its offset from that is small and cheap to code.
        offsets = rest[:, spec.MEAN] - nodes.origin - self.blend @ nodes.positions.decoded([0])[0]
        self._offsets = PageSeries(offsets[None], WEB_PAGE.quantisation.gaussian_position_step_px * pixel)
        self._colors = PageSeries(rest[None, :, spec.COLOR], steps[spec.COLOR])
        self._opacity_and_shape = PageSeries(
            rest[None, :, _OPACITY_AND_SHAPE], steps[_OPACITY_AND_SHAPE], fineness**0.5
        )
        self._harmonics = PageSeries(
            scene.harmonics.numpy()[self.order].reshape(1, len(rest), -1), WEB_PAGE.quantisation.color_step / DEGREE_0
        )

    def _balance_steps(self) -> Float32[np.ndarray, " column"]:
        """Return, for each column, the quantisation step that harms the images as much as the step of colour does."""
        rng, harm = np.random.default_rng(0), np.ones(spec.USED_COLUMNS, np.float32)
        max_steps = np.ones(spec.USED_COLUMNS, np.float32)
        for columns, std in _PROBE_NOISE:
            errors = []
            for view, (rows, target) in zip(self._test_views[:2], self._targets, strict=False):
                noisy = rows.copy()
                noisy[:, columns] += rng.normal(0, std, noisy[:, columns].shape)
                errors.append(np.mean((self._render(noisy, self._true_harmonics, view) - target) ** 2))
            harm[columns], max_steps[columns] = (
                np.mean(errors) / std**2 / np.size(harm[columns]) + 1e-12,
                WEB_PAGE.quantisation.max_step_stds * std,
            )
        return np.minimum(WEB_PAGE.quantisation.color_step * np.sqrt(harm[spec.COLOR.start] / harm), max_steps)

    def measure_worst_psnr(self, coarseness: float) -> float:
        """Return the lowest PSNR of the page's image against the run's, over the test views."""
        harmonics = torch.tensor(self._harmonics.decoded([0], coarseness)).reshape(self._scene.harmonics.shape)
        errors = [
            np.mean((self._render(rows, harmonics, view) - target) ** 2)
            for rows, view, (_, target) in zip(
                self._decode_rows(coarseness), self._test_views, self._targets, strict=True
            )
        ]
        return float(-10 * np.log10(max(*errors, 1e-10)))

    def _decode_rows(self, coarseness: float) -> Float32[np.ndarray, "view gaussian 16"]:
        """Return the decoded Gaussians in each test view, as `player/model.js` puts them together."""
        scene, nodes, slots = self._scene, self._nodes, [view.slot for view in self._test_views]
        rows = np.zeros((len(slots), len(scene), spec.COLUMNS), np.float32)
        rows[..., spec.COLOR] = colors = self._colors.decoded([0], coarseness)[0]
        rows[..., _OPACITY_AND_SHAPE] = self._opacity_and_shape.decoded([0], coarseness)
        rows[..., spec.MEAN] = nodes.origin + self._offsets.decoded([0])
        if self._curves:
            rows[..., : spec.APPEARANCE] += np.concatenate(
                [part.decoded(slots, coarseness) for part in self._curves], 2
            )
        positions, shapes = (
            nodes.positions.decoded([0]) + nodes.motion.decoded(slots),
            self._node_changes.decoded(slots, coarseness),
        )
        for k, (view, now) in enumerate(zip(self._test_views, rows, strict=True)):
            now[:, spec.MEAN] += self.blend @ positions[k]
            now[:, self._changing_columns] += self.blend @ shapes[k]
            feed = upload_inputs(scene.view_inputs(self._times[view.slot], view.camera), CPU.device)
            if scene.light:
                now[:, spec.COLOR] += (
                    colors * (scene.light.gains(torch.from_numpy(now), feed["light"]).numpy() - 1)[:, None]
                )
            for name in scene.side_appearances.keys() & feed.keys():
                reordered = replace(
                    appearance := scene.side_appearances[name],
                    gaussians=torch.from_numpy(self._find_changed(appearance)),
                )
                reordered.apply(torch.from_numpy(now), feed[name])
        return rows

    def encode(self, coarseness: float) -> Coded:
        """Return the Gaussians' data for the page, at this coarseness."""
        scene = self._scene
        return {
            "coverageFloor": scene.coverage_floor,
            "taps": self._corners.shape[1],
            "corners": encode_integers(np.diff(self._corners.T, prepend=0)),
            "weights": encode_integers(self._weight_levels[:, 1:].T),
            "weightSteps": WEB_PAGE.quantisation.weight_levels,
            "beside": self._offsets.encode(),
            "colors": self._colors.encode(coarseness),
            "forms": self._opacity_and_shape.encode(coarseness),
            "harmonics": self._harmonics.encode(coarseness),
            "shapeColumns": self._changing_columns.tolist(),
            "shapes": self._node_changes.encode(coarseness),
            "curves": [part.encode(coarseness) for part in self._curves],
            "light": scene.light and self._encode_light(scene.light),
            "sideLooks": {
                name: self._encode_side_appearance(appearance) for name, appearance in scene.side_appearances.items()
            },
        }

    def _encode_light(self, light: Light) -> Coded:
        states = [light.state_at(time).tolist() for time in self._times]
        return {"states": states, "falloff": light.falloff, "beam": light.beam, "mostGain": MODEL.max_light_log_gain}

    def _encode_side_appearance(self, appearance: SideAppearance) -> Coded:
        order = (changed := self._find_changed(appearance)).argsort()
        return {
            "gaussians": encode_integers(np.diff(changed[order], prepend=0)),
            "matte": PageSeries(appearance.matte.numpy()[None, order], WEB_PAGE.quantisation.color_step).encode(),
            "lit": encode_bits(np.stack([appearance.lit_at(time)[order] for time in self._times])),
            "sights": [appearance.sight_at(time).tolist() for time in self._times],
            "degrees": [MODEL.side_fade_start_deg, MODEL.side_fade_end_deg],
        }

    def _find_changed(self, appearance: SideAppearance) -> Int[np.ndarray, " changed"]:
        """Return the Gaussians that look different from the side, as indices into the page's."""
        return self.order.argsort()[appearance.gaussians.numpy()]

    @cached_property
    def _true_harmonics(self) -> spec.Harmonics:
        """The run's own harmonics, in the page's order."""
        return self._scene.harmonics[self.order]

    @cached_property
    def _targets(self) -> list[tuple[Float32[np.ndarray, "gaussian 16"], Float32[np.ndarray, "row col 3"]]]:
        """The run's own rows and image in each test view."""
        rows = [
            self._scene.rows_at(self._times[view.slot], view.camera).numpy()[self.order] for view in self._test_views
        ]
        return [
            (now, self._render(now, self._true_harmonics, view))
            for now, view in zip(rows, self._test_views, strict=True)
        ]

    def _render(
        self, rows: np.ndarray, harmonics: spec.Harmonics, view: PageTestView
    ) -> Float32[np.ndarray, "row col 3"]:
        floor = self._scene.coverage_floor
        return CPU.draw(torch.tensor(rows), harmonics, view.camera, coverage_floor=floor) / np.float32(255)


def _order_by_cell(
    means: Float[np.ndarray, "n 3"], corners: Int[np.ndarray, "n tap"], fineness: np.ndarray
) -> np.ndarray:
    """Return an order in which Gaussians that share their first four nodes are adjacent, so those code cheaply."""
    rank = order_by_locality(means).argsort()
    cell = np.unique(corners[:, :4], axis=0, return_inverse=True)[1].ravel() if corners.size else rank
    return np.lexsort([rank, cell, (np.bincount(cell, rank) / np.bincount(cell))[cell], fineness])


def _fill_down(corners: Int[np.ndarray, "gaussian tap"]) -> Int[np.ndarray, "gaussian tap"]:
    """Replace each -1 by the value above it, which costs nothing to code as a difference."""
    last = np.maximum.accumulate(np.where(corners >= 0, np.arange(len(corners))[:, None], 0))
    return np.take_along_axis(corners, last, 0).clip(0)
