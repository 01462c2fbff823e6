"""The live model: Gaussians that are sown wherever the view has none, and moved by a table of tracked nodes.

Nothing is trained. A Gaussian takes the colour of the pixel that it lies on, and keeps it while it is out of sight.
"""

from dataclasses import dataclass

import cv2
import numpy as np
from jaxtyping import Bool, Float, Float32, Int, Int32, UInt8
from scipy.ndimage import distance_transform_edt

from endo4d.backends.cpu.painting import ADRIFT, BEHIND_A_TOOL, IN_SIGHT, painted
from endo4d.estimate.live.attachments import PerPoint
from endo4d.estimate.live.follower import Followed
from endo4d.estimate.live.points import LivePoints
from endo4d.estimate.tracks.depth_edges import Relief
from endo4d.geometry.camera import Camera
from endo4d.imaging.legends import RgbImage
from endo4d.imaging.sampling import fill, lands_on, nearest, reduced, rescaled, sample
from endo4d.model.motion import blend_matrix

_GAUSSIANS, _PER_CELL = 28_000, 3  # of one view; along each side of a node's cell
_SIZE, _SHARPEN = 0.47, 0.5  # a standard deviation, against their spacing; the detail that makes up for their blur
_KEPT_VIEWS = 2.0  # of Gaussians out of sight; those seen longest ago go first
_STEEPEST = 2.0  # a slope; a steeper one is the edge of a layer
_PARTED = 1.5  # cells: a Gaussian that is drawn this much further from its node hangs between two layers
_SWOLLEN = 2.2  # times the size that it would be sown with now: it has come so near that it would blur the rest
_FLOATING, _BURIED = 2.0, 1.5  # steps in depth: before the measured surface, and behind it
_SOW_EVERY, _URGENT = 4, 16  # frames; holes that do not wait for that
_NEVER = -1


@dataclass(eq=False)
class Sown(PerPoint):
    means: Float32[np.ndarray, "n 3"]
    """Canonical: where they would be if no node had moved."""
    sizes: Float32[np.ndarray, " n"]
    corners: Int32[np.ndarray, "n 4"]
    """Nodes, of which the first is its own."""
    weights: Float32[np.ndarray, "n 4"]
    colors: UInt8[np.ndarray, "n 3"]
    alive: Bool[np.ndarray, " n"]
    seen_in: Int[np.ndarray, " n"]
    """The last frame that showed it."""

    @classmethod
    def none(cls) -> "Sown":
        kinds = ((3,), "f4"), ((), "f4"), ((4,), "i4"), ((4,), "f4"), ((3,), "u1"), ((), "?"), ((), "i8")
        return cls(*(np.empty((0, *shape), kind) for shape, kind in kinds))


@dataclass(frozen=True, eq=False)
class ModelState:
    """The model in one frame. Later ones of the same sowing may have more nodes and Gaussians, which come last."""

    offsets: Float32[np.ndarray, "node 3"]
    """From their canonical places."""
    deviations: Float32[np.ndarray, "2 node"]
    """Standard ones, across the ray and along it, in the world's unit."""
    parents: Int[np.ndarray, " new"]
    """For each node that is new in this frame, an older one that lay near it."""
    places: Float32[np.ndarray, "node 3"]
    gaussians: Sown

    def means(self) -> Float32[np.ndarray, "gaussian 3"]:
        return self.gaussians.means + _blended(self.gaussians.corners, self.gaussians.weights, self.offsets)


class GrowingModel:
    def __init__(self, followed: Followed) -> None:
        size = followed.nodes.size
        spacing = max((size[0] * size[1] / _GAUSSIANS) ** 0.5, 1)
        self._cells = max(round(size[0] / spacing / _PER_CELL), 1), max(round(size[1] / spacing / _PER_CELL), 1)
        self._fine = self._cells[0] * _PER_CELL, self._cells[1] * _PER_CELL
        self._nodes = LivePoints(followed.nodes, followed.camera, np.empty((0, 2), np.float32))
        self._places, self._gaussians = np.empty((0, 3), np.float32), Sown.none()
        self._count = 0

    @property
    def is_crowded(self) -> bool:
        return len(self._gaussians.means) > (_KEPT_VIEWS + 2) * self._fine[0] * self._fine[1]

    def advance(self, followed: Followed) -> ModelState:
        self._count += 1
        if len(self._nodes):
            self._nodes.advance(followed.nodes, followed.camera, self._count)
        return self._looked_at(followed)

    def sow_anew(self, followed: Followed) -> ModelState:
        """In the frame that it has just seen. What is in sight is replaced by an even grid, and the rest is kept."""
        old = self._gaussians
        means = old.means + _blended(old.corners, old.weights, self._nodes.placed.world - self._places)
        kept = np.flatnonzero(old.alive & (old.seen_in != _NEVER) & (old.seen_in < self._count))
        most = round(_KEPT_VIEWS * self._fine[0] * self._fine[1])
        kept = np.sort(kept[np.argsort(-old.seen_in[kept], kind="stable")[:most]])
        self._gaussians = gaussians = old.taken(kept)
        nodes, own = np.unique(gaussians.corners[:, 0], return_inverse=True)
        renumbered = np.full(len(self._nodes), -1, np.int32)
        renumbered[nodes] = range(len(nodes))
        corners = renumbered[gaussians.corners]
        gaussians.means, gaussians.corners = means[kept], np.where(corners < 0, own[:, None].astype(np.int32), corners)
        self._nodes.keep(nodes)
        self._places = self._nodes.placed.world.copy()
        return self._looked_at(followed)

    def _looked_at(self, followed: Followed) -> ModelState:
        now, nodes, old = followed.nodes, self._nodes, self._gaussians
        camera, relief, color = followed.camera, now.relief, followed.color
        color = cv2.addWeighted(color, 1 + _SHARPEN, cv2.blur(color, (3, 3)), -_SHARPEN, 0)
        is_near = old.alive & ~nodes.placed.left_behind.take(old.corners[:, 0])
        slack = is_near * np.float32(_PARTED * _PER_CELL / _SIZE) * old.sizes
        too_near = camera.fx * self._fine[0] / camera.width / (_SWOLLEN * _PARTED * _PER_CELL)
        nearest_free, furthest_shown = np.exp(np.array([-_FLOATING, _BURIED], np.float32) * np.float32(relief.step))
        bounds = cv2.merge([relief.depth * relief.known * nearest_free, relief.depth * furthest_shown])
        bound, colors = (
            (old.means, old.corners, old.weights, slack, too_near, nodes.placed.world - self._places),
            old.colors.copy(),
        )
        kinds, places = painted(*bound, _projection(camera), bounds, now.tissue.view(np.uint8), color, colors)
        alive, seen_in = old.alive & (kinds != ADRIFT), np.where(kinds == IN_SIGHT, self._count, old.seen_in)
        self._gaussians = Sown(old.means, old.sizes, old.corners, old.weights, colors, alive, seen_in)
        parents = self._sow(followed, color, places.compress((kinds == IN_SIGHT) | (kinds == BEHIND_A_TOOL), 0))
        placed = self._nodes.placed
        deviations = np.abs(placed.depth) * np.stack([self._nodes.across() / followed.camera.fx, placed.along])
        return ModelState(placed.world - self._places, deviations, parents, self._places, self._gaussians)

    def _sow(self, followed: Followed, color: RgbImage, taken: Float32[np.ndarray, "n 2"]) -> Int[np.ndarray, " new"]:
        """On a fine grid with a margin of one cell, wherever it has a hole. Returns `ModelState.parents`."""
        now, camera, nodes, (across, down) = followed.nodes, followed.camera, self._nodes, self._cells
        grid = np.zeros(((down + 2) * _PER_CELL, (across + 2) * _PER_CELL), np.uint8)
        holes = cv2.dilate(_marked(grid, taken, self._fine, _PER_CELL, 1), None) == 0  # type: ignore[call-overload]
        view = np.pad(reduced(followed.aperture.view(np.uint8), *self._fine) > 0, _PER_CELL)
        if np.count_nonzero(holes & view) <= _URGENT * (self._count % _SOW_EVERY != 2):
            return np.empty(0, int)
        # A hole in the view is filled up to its rim, and so is the margin beside it, which will come into view next.
        reach = np.ones((2 * _PER_CELL + 1,) * 2, np.uint8)
        wanted = (cv2.dilate((holes & view).view(np.uint8), reach) > 0) & (cv2.dilate(holes.view(np.uint8), None) > 0)  # type: ignore[call-overload]
        rows, columns = wanted.nonzero()
        cell_rows, cell_columns = rows // _PER_CELL, columns // _PER_CELL
        cells = np.unique(cell_rows * (across + 2) + cell_columns)

        count, offsets = len(nodes), nodes.placed.world - self._places
        front = np.flatnonzero(~nodes.ties.covered & ~nodes.placed.left_behind)
        shares = (nodes.ties.pixels[front] + 0.5) / now.size
        in_cell = _marked(np.full((down + 2, across + 2), -1), shares, self._cells, 1, front)
        parents = _nearest_marked(in_cell).ravel()[cells]
        centres = np.column_stack(np.divmod(cells, across + 2)[::-1]) - 1
        nodes.add(now, camera, rescaled(centres, self._cells, now.size), at_once=len(cells) > across * down / 4)
        inherited = np.concatenate([offsets, np.zeros((1, 3), np.float32)])[parents]
        self._places = np.concatenate([self._places, nodes.placed.world[count:] - inherited])
        in_cell.ravel()[cells] = count + np.arange(len(cells))

        pixels = rescaled(np.column_stack([columns, rows]) - _PER_CELL, self._fine, now.size)
        depth = now.relief.depth_at(now.on_grid(pixels))
        corners, weights = _bound(in_cell, rows, columns, depth, nodes.placed.depth, now.relief.step)
        # By its nodes' depth: its own would hold one frame's noise for good.
        blended = (weights * nodes.placed.depth[corners]).sum(1)
        depth = np.where(now.relief.joins(blended, depth), blended, depth)
        means = camera.unproject(pixels, depth) - _blended(corners, weights, nodes.placed.world - self._places)
        sizes = _SIZE * depth * np.float32(now.size[0] / self._fine[0] / camera.fx)
        sizes *= sample(_widening(now.relief, camera.fx / 2), now.on_grid(pixels))
        seen, colors = lands_on(now.tissue, pixels), sample(color, pixels)
        if (hidden := ~nearest(now.tissue, pixels)).any():
            known = reduced(now.tissue.astype(np.float32), *self._cells) > 0.99
            around = fill(reduced(color, *self._cells).astype(np.float32), known)
            colors[hidden] = sample(around, rescaled(pixels[hidden], now.size, self._cells)).clip(0, 255)
        alive, seen_in = np.ones(len(seen), bool), np.where(seen, self._count, _NEVER)
        self._gaussians = self._gaussians.joined(
            Sown(means.astype(np.float32), sizes, corners, weights, colors, alive, seen_in)
        )
        return parents


def _widening(relief: Relief, focal: float) -> Float32[np.ndarray, "row col"]:
    """On a slope Gaussians lie further apart, and from the side they would show holes."""
    logs = cv2.blur(relief.logs, (3, 3))
    by_x, by_y = (cv2.Sobel(logs, cv2.CV_32F, dx, 1 - dx, scale=focal / 8) for dx in (1, 0))
    return np.minimum(1 + by_x * by_x + by_y * by_y, _STEEPEST**2) ** 0.25


def _bound(
    in_cell: Int[np.ndarray, "row col"],
    rows: np.ndarray,
    columns: np.ndarray,
    depth: Float32[np.ndarray, " n"],
    node_depth: Float32[np.ndarray, " node"],
    step: float,
) -> tuple[Int32[np.ndarray, "n 4"], Float32[np.ndarray, "n 4"]]:
    """Bilinear among the nodes of the four nearest cells, as far as they lie on the Gaussian's own layer."""
    (row, down), (column, across) = (np.divmod(each, _PER_CELL) for each in (rows, columns))
    down, across = ((each - (_PER_CELL - 1) / 2) / _PER_CELL for each in (down, across))
    padded, other_row, other_column = np.pad(in_cell, 1, "edge"), row + np.sign(down), column + np.sign(across)
    corners = np.column_stack(
        [padded[r.astype(int) + 1, c.astype(int) + 1] for r in (row, other_row) for c in (column, other_column)]
    )
    corners = np.where(corners < 0, corners[:, :1], corners).astype(np.int32)
    weights = np.column_stack([r * c for r in (1 - abs(down), abs(down)) for c in (1 - abs(across), abs(across))])
    apart = np.abs(np.log(node_depth[corners] / depth[:, None])) > step
    weights = (weights + 1e-6) * np.where(apart, 1e-9, 1)
    corners[:, 0] = corners[np.arange(len(corners)), weights.argmax(1)]
    return corners, (weights / weights.sum(1, keepdims=True)).astype(np.float32)


def _blended(corners: np.ndarray, weights: np.ndarray, offsets: Float32[np.ndarray, "node 3"]) -> np.ndarray:
    return blend_matrix(corners, weights, len(offsets)) @ offsets


def _projection(camera: Camera) -> Float[np.ndarray, "3 4"]:
    """From the world to shares of the image."""
    lens = np.array([[camera.fx, 0, camera.cx + 0.5], [0, camera.fy, camera.cy + 0.5], [0, 0, 1]])
    return lens / [[camera.width], [camera.height], [1]] @ np.linalg.inv(camera.world_from_camera)[:3]


def _marked(
    grid: np.ndarray, shares: np.ndarray, size: tuple[int, int], margin: int, marks: "np.ndarray | int"
) -> np.ndarray:
    """At these shares of the image, which takes up `size` samples of the grid, inside a margin."""
    padded = np.pad(grid, 1)
    x, y = (
        (each * side + (margin + 1)).clip(0, side + 2 * margin + 1).astype(np.intp)
        for each, side in zip(shares.T, size, strict=True)
    )
    padded.ravel()[y * padded.shape[1] + x] = marks
    return padded[1:-1, 1:-1].copy()


def _nearest_marked(grid: Int[np.ndarray, "row col"]) -> Int[np.ndarray, "row col"]:
    if (empty := grid < 0).all():
        return grid
    return grid[tuple(distance_transform_edt(empty, return_distances=False, return_indices=True))]
