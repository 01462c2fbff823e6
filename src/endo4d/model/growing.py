"""The live model: Gaussians that are spawned wherever the view has none, and moved by tracked nodes.

Nothing is trained. A Gaussian takes the colour of the pixel that it projects to, and keeps it while it is out of sight.
Gaussians are spawned on a fine grid over the image, and nodes on a coarser grid of cells. The live pipeline advances
the model once a frame, and reseeds it for each new window. A frame's `relief` is its depth map on a coarse grid.
"""

from dataclasses import dataclass

import cv2
import numpy as np
from jaxtyping import Bool, Float, Float32, Int, Int32, UInt8
from scipy.ndimage import distance_transform_edt

from endo4d.backends.cpu.painting import BEHIND_A_TOOL, DETACHED, IN_SIGHT, classify_and_paint
from endo4d.estimate.live.bindings import PerPoint
from endo4d.estimate.live.estimator import FrameEstimates
from endo4d.estimate.live.points import LivePoints
from endo4d.estimate.tracks.depth_edges import Relief
from endo4d.geometry.camera import Camera
from endo4d.imaging.inpainting import inpaint_smoothly
from endo4d.imaging.legends import RgbImage
from endo4d.imaging.points import is_on_mask, rescale_pixels, sample_bilinear, sample_nearest
from endo4d.imaging.sampling import downsample
from endo4d.model.motion import build_blend_matrix
from endo4d.model.options import MODEL

_PER_CELL = MODEL.growing.gaussians_per_cell_side
_NEVER_SEEN = -1


@dataclass(eq=False)
class LiveGaussians(PerPoint):
    """The Gaussians of the live model. They are isotropic, and each is bound to four nodes."""

    means: Float32[np.ndarray, "n 3"]
    """The canonical centres: where the Gaussians would be if no node had moved."""
    sizes: Float32[np.ndarray, " n"]
    """The standard deviations, in the world's unit."""
    corners: Int32[np.ndarray, "n 4"]
    """The indices of each Gaussian's nodes. The first is its own, with the largest weight."""
    weights: Float32[np.ndarray, "n 4"]
    colors: UInt8[np.ndarray, "n 3"]
    alive: Bool[np.ndarray, " n"]
    """False for Gaussians that have been dropped, and are no longer drawn."""
    last_seen: Int[np.ndarray, " n"]
    """The count of the last frame that showed each Gaussian, or `_NEVER_SEEN`."""

    @classmethod
    def empty(cls) -> "LiveGaussians":
        """Return a set without any Gaussians."""
        kinds = ((3,), "f4"), ((), "f4"), ((4,), "i4"), ((4,), "f4"), ((3,), "u1"), ((), "?"), ((), "i8")
        return cls(*(np.empty((0, *shape), kind) for shape, kind in kinds))


@dataclass(frozen=True, eq=False)
class ModelState:
    """The live model in one frame. Until the next reseeding, later states only append nodes and Gaussians."""

    offsets: Float32[np.ndarray, "node 3"]
    """The nodes' displacements from their canonical positions."""
    deviations: Float32[np.ndarray, "2 node"]
    """The nodes' standard deviations across the ray and along it, in the world's unit."""
    parents: Int[np.ndarray, " new"]
    """For each node that is new in this frame, an older one that lay near it."""
    places: Float32[np.ndarray, "node 3"]
    """The nodes' canonical positions."""
    gaussians: LiveGaussians

    def means(self) -> Float32[np.ndarray, "gaussian 3"]:
        """Return the Gaussians' centres in this frame."""
        return self.gaussians.means + _blend_offsets(self.gaussians.corners, self.gaussians.weights, self.offsets)


class GrowingModel:
    """The live model, which must be given each tracked frame in order."""

    def __init__(self, followed: FrameEstimates) -> None:
        size = followed.nodes.size
        spacing = max((size[0] * size[1] / MODEL.growing.gaussians_per_view) ** 0.5, 1)
        self._cell_counts = max(round(size[0] / spacing / _PER_CELL), 1), max(round(size[1] / spacing / _PER_CELL), 1)
        self._fine_size = self._cell_counts[0] * _PER_CELL, self._cell_counts[1] * _PER_CELL
        self._nodes = LivePoints(followed.nodes, followed.camera, np.empty((0, 2), np.float32))
        self._canonical_nodes, self._gaussians = np.empty((0, 3), np.float32), LiveGaussians.empty()
        self._count = 0

    @property
    def is_crowded(self) -> bool:
        """Whether so many Gaussians have built up that the model should be reseeded."""
        return len(self._gaussians.means) > (MODEL.growing.kept_views + 2) * self._fine_size[0] * self._fine_size[1]

    def advance(self, followed: FrameEstimates) -> ModelState:
        """Move the nodes to a new frame, update the Gaussians from it, and return the model's state."""
        self._count += 1
        if len(self._nodes):
            self._nodes.advance(followed.nodes, followed.camera, self._count)
        return self._update_from_frame(followed)

    def reseed(self, followed: FrameEstimates) -> ModelState:
        """Reseed the model in the frame that it has just seen, whose positions become the canonical ones.

        Gaussians in sight are replaced by an even grid. Of the rest, the most recently seen are kept.
        """
        old = self._gaussians
        means = old.means + _blend_offsets(old.corners, old.weights, self._nodes.placed.world - self._canonical_nodes)
        kept = np.flatnonzero(old.alive & (old.last_seen != _NEVER_SEEN) & (old.last_seen < self._count))
        max_kept = round(MODEL.growing.kept_views * self._fine_size[0] * self._fine_size[1])
        kept = np.sort(kept[np.argsort(-old.last_seen[kept], kind="stable")[:max_kept]])
        self._gaussians = gaussians = old.taken(kept)
        nodes, own = np.unique(gaussians.corners[:, 0], return_inverse=True)
        renumbered = np.full(len(self._nodes), -1, np.int32)
        renumbered[nodes] = range(len(nodes))
        corners = renumbered[gaussians.corners]
        gaussians.means, gaussians.corners = means[kept], np.where(corners < 0, own[:, None].astype(np.int32), corners)
        self._nodes.keep(nodes)
        self._canonical_nodes = self._nodes.placed.world.copy()
        return self._update_from_frame(followed)

    def _update_from_frame(self, followed: FrameEstimates) -> ModelState:
        """Recolour the visible Gaussians, drop those that have left the surface, and spawn new ones in the holes."""
        options = MODEL.growing
        now, nodes, old = followed.nodes, self._nodes, self._gaussians
        camera, relief, color = followed.camera, now.relief, followed.color
        color = cv2.addWeighted(color, 1 + options.sharpening, cv2.blur(color, (3, 3)), -options.sharpening, 0)
        is_near = old.alive & ~nodes.placed.left_behind.take(old.corners[:, 0])
        slack = is_near * np.float32(options.max_drift_cells * _PER_CELL / options.size_over_spacing) * old.sizes
        too_near = (
            camera.fx
            * self._fine_size[0]
            / camera.width
            / (options.max_size_ratio * options.max_drift_cells * _PER_CELL)
        )
        near_factor, far_factor = np.exp(
            np.array([-options.floating_depth_steps, options.hidden_depth_steps], np.float32) * np.float32(relief.step)
        )
        bounds = cv2.merge([relief.depth * relief.known * near_factor, relief.depth * far_factor])
        binding, colors = (
            (old.means, old.corners, old.weights, slack, too_near, nodes.placed.world - self._canonical_nodes),
            old.colors.copy(),
        )
        kinds, projected = classify_and_paint(
            *binding, _make_projection(camera), bounds, now.tissue.view(np.uint8), color, colors
        )
        alive, last_seen = old.alive & (kinds != DETACHED), np.where(kinds == IN_SIGHT, self._count, old.last_seen)
        self._gaussians = LiveGaussians(old.means, old.sizes, old.corners, old.weights, colors, alive, last_seen)
        parents = self._spawn(followed, color, projected.compress((kinds == IN_SIGHT) | (kinds == BEHIND_A_TOOL), 0))
        placed = self._nodes.placed
        deviations = np.abs(placed.depth) * np.stack([self._nodes.across() / followed.camera.fx, placed.along])
        return ModelState(
            placed.world - self._canonical_nodes, deviations, parents, self._canonical_nodes, self._gaussians
        )

    def _spawn(
        self, followed: FrameEstimates, color: RgbImage, occupied: Float32[np.ndarray, "n 2"]
    ) -> Int[np.ndarray, " new"]:
        """Spawn Gaussians and nodes in the holes of the fine grid, and return `ModelState.parents`.

        `occupied` holds the existing Gaussians' positions as fractions of the image. The grid has a margin of one cell.
        """
        options = MODEL.growing
        now, camera, nodes, (across, down) = followed.nodes, followed.camera, self._nodes, self._cell_counts
        grid = np.zeros(((down + 2) * _PER_CELL, (across + 2) * _PER_CELL), np.uint8)
        holes = cv2.dilate(_mark_grid(grid, occupied, self._fine_size, _PER_CELL, 1), None) == 0  # type: ignore[call-overload]
        view = np.pad(downsample(followed.aperture.view(np.uint8), *self._fine_size) > 0, _PER_CELL)
        if np.count_nonzero(holes & view) <= options.urgent_hole_samples * (
            self._count % options.spawn_interval_frames != 2
        ):
            return np.empty(0, int)
        # A hole in the view is filled up to its rim, and so is the margin beside it, which will come into view next.
        kernel = np.ones((2 * _PER_CELL + 1,) * 2, np.uint8)
        wanted = (cv2.dilate((holes & view).view(np.uint8), kernel) > 0) & (cv2.dilate(holes.view(np.uint8), None) > 0)  # type: ignore[call-overload]
        rows, columns = wanted.nonzero()
        cell_rows, cell_columns = rows // _PER_CELL, columns // _PER_CELL
        cells = np.unique(cell_rows * (across + 2) + cell_columns)

        count, offsets = len(nodes), nodes.placed.world - self._canonical_nodes
        front = np.flatnonzero(~nodes.bindings.covered & ~nodes.placed.left_behind)
        fractions = (nodes.bindings.pixels[front] + 0.5) / now.size
        cell_nodes = _mark_grid(np.full((down + 2, across + 2), -1), fractions, self._cell_counts, 1, front)
        parents = _fill_from_nearest(cell_nodes).ravel()[cells]
        centres = np.column_stack(np.divmod(cells, across + 2)[::-1]) - 1
        nodes.add(
            now, camera, rescale_pixels(centres, self._cell_counts, now.size), at_once=len(cells) > across * down / 4
        )
        inherited = np.concatenate([offsets, np.zeros((1, 3), np.float32)])[parents]
        self._canonical_nodes = np.concatenate([self._canonical_nodes, nodes.placed.world[count:] - inherited])
        cell_nodes.ravel()[cells] = count + np.arange(len(cells))

        pixels = rescale_pixels(np.column_stack([columns, rows]) - _PER_CELL, self._fine_size, now.size)
        depth = now.relief.depth_at(now.on_grid(pixels))
        corners, weights = _bind_to_nodes(cell_nodes, rows, columns, depth, nodes.placed.depth, now.relief.step)
        # Prefer the nodes' depth: the Gaussian's own would keep one frame's noise for good.
        blended = (weights * nodes.placed.depth[corners]).sum(1)
        depth = np.where(now.relief.joins(blended, depth), blended, depth)
        means = camera.unproject(pixels, depth) - _blend_offsets(
            corners, weights, nodes.placed.world - self._canonical_nodes
        )
        sizes = options.size_over_spacing * depth * np.float32(now.size[0] / self._fine_size[0] / camera.fx)
        sizes *= sample_bilinear(_compute_slope_widening(now.relief, camera.fx / 2), now.on_grid(pixels))
        seen, colors = is_on_mask(now.tissue, pixels), sample_bilinear(color, pixels)
        if (hidden := ~sample_nearest(now.tissue, pixels)).any():
            known = downsample(now.tissue.astype(np.float32), *self._cell_counts) > 0.99
            around = inpaint_smoothly(downsample(color, *self._cell_counts).astype(np.float32), known)
            colors[hidden] = sample_bilinear(around, rescale_pixels(pixels[hidden], now.size, self._cell_counts)).clip(
                0, 255
            )
        alive, last_seen = np.ones(len(seen), bool), np.where(seen, self._count, _NEVER_SEEN)
        self._gaussians = self._gaussians.joined(
            LiveGaussians(means.astype(np.float32), sizes, corners, weights, colors, alive, last_seen)
        )
        return parents


def _compute_slope_widening(relief: Relief, focal: float) -> Float32[np.ndarray, "row col"]:
    """Return the factor by which to widen Gaussians on a slope, where they lie further apart and would show holes."""
    log_depth = cv2.blur(relief.logs, (3, 3))
    by_x, by_y = (cv2.Sobel(log_depth, cv2.CV_32F, dx, 1 - dx, scale=focal / 8) for dx in (1, 0))
    return np.minimum(1 + by_x * by_x + by_y * by_y, MODEL.growing.max_stretch**2) ** 0.25


def _bind_to_nodes(
    cell_nodes: Int[np.ndarray, "row col"],
    rows: np.ndarray,
    columns: np.ndarray,
    depth: Float32[np.ndarray, " n"],
    node_depth: Float32[np.ndarray, " node"],
    step: float,
) -> tuple[Int32[np.ndarray, "n 4"], Float32[np.ndarray, "n 4"]]:
    """Return each Gaussian's four nearest cells' nodes, and bilinear weights that leave out nodes on other layers."""
    (row, down), (column, across) = (np.divmod(each, _PER_CELL) for each in (rows, columns))
    down, across = ((each - (_PER_CELL - 1) / 2) / _PER_CELL for each in (down, across))
    padded, other_row, other_column = np.pad(cell_nodes, 1, "edge"), row + np.sign(down), column + np.sign(across)
    corners = np.column_stack(
        [padded[r.astype(int) + 1, c.astype(int) + 1] for r in (row, other_row) for c in (column, other_column)]
    )
    corners = np.where(corners < 0, corners[:, :1], corners).astype(np.int32)
    weights = np.column_stack([r * c for r in (1 - abs(down), abs(down)) for c in (1 - abs(across), abs(across))])
    is_other_layer = np.abs(np.log(node_depth[corners] / depth[:, None])) > step
    weights = (weights + 1e-6) * np.where(is_other_layer, 1e-9, 1)
    corners[:, 0] = corners[np.arange(len(corners)), weights.argmax(1)]
    return corners, (weights / weights.sum(1, keepdims=True)).astype(np.float32)


def _blend_offsets(corners: np.ndarray, weights: np.ndarray, offsets: Float32[np.ndarray, "node 3"]) -> np.ndarray:
    return build_blend_matrix(corners, weights, len(offsets)) @ offsets


def _make_projection(camera: Camera) -> Float[np.ndarray, "3 4"]:
    """Return the matrix that projects world points to fractions of the image's width and height."""
    lens = np.array([[camera.fx, 0, camera.cx + 0.5], [0, camera.fy, camera.cy + 0.5], [0, 0, 1]])
    return lens / [[camera.width], [camera.height], [1]] @ np.linalg.inv(camera.world_from_camera)[:3]


def _mark_grid(
    grid: np.ndarray, fractions: np.ndarray, size: tuple[int, int], margin: int, marks: "np.ndarray | int"
) -> np.ndarray:
    """Return a copy of the grid with `marks` written at these fractions of the image.

    The image covers `size` samples of the grid, inside a margin.
    """
    padded = np.pad(grid, 1)
    x, y = (
        (each * side + (margin + 1)).clip(0, side + 2 * margin + 1).astype(np.intp)
        for each, side in zip(fractions.T, size, strict=True)
    )
    padded.ravel()[y * padded.shape[1] + x] = marks
    return padded[1:-1, 1:-1].copy()


def _fill_from_nearest(grid: Int[np.ndarray, "row col"]) -> Int[np.ndarray, "row col"]:
    """Fill the grid's negative entries with the nearest entry that is not negative."""
    if (empty := grid < 0).all():
        return grid
    return grid[tuple(distance_transform_edt(empty, return_distances=False, return_indices=True))]
