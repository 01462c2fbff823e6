"""The live model: Gaussians that are sown wherever the view has none, and moved by a table of tracked nodes.

Nothing is trained. A Gaussian takes the colour of the pixel that it lies on, and keeps it while it is out of sight.
"""

from dataclasses import dataclass

import cv2
import numpy as np
from jaxtyping import Bool, Float32, Int, Int32, UInt8
from scipy.ndimage import distance_transform_edt
from scipy.sparse import csr_array

from endo4d.estimate.live.attachments import PerPoint, Pixels
from endo4d.estimate.live.follower import Followed
from endo4d.estimate.live.points import LivePoints
from endo4d.estimate.tracks.depth_edges import Relief
from endo4d.geometry.camera import Camera
from endo4d.imaging.legends import RgbImage
from endo4d.imaging.sampling import fill, lands_on, nearest, rescaled, resize, sample

_GAUSSIANS, _PER_CELL = 24_000, 3  # of one view; along each side of a node's cell
_SIZE, _SHARPEN = 0.52, 0.7  # a standard deviation, against their spacing; the detail that makes up for their blur
_KEPT_VIEWS = 2.0  # of Gaussians out of sight; those seen longest ago go first
_STEEPEST = 3.0  # a slope; a steeper one is the edge of a layer
_PARTED = 1.5  # cells: a Gaussian that is drawn this much further from its node hangs between two layers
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
class Instant:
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
    def __init__(self, followed: Followed, size: tuple[int, int]) -> None:
        """`size` is that of the colour images."""
        spacing = max((size[0] * size[1] / _GAUSSIANS) ** 0.5, 1)
        self._cells = max(round(size[0] / spacing / _PER_CELL), 1), max(round(size[1] / spacing / _PER_CELL), 1)
        self._fine, self._spacing = (self._cells[0] * _PER_CELL, self._cells[1] * _PER_CELL), spacing
        self._nodes = LivePoints(followed.nodes, followed.camera, np.empty((0, 2), np.float32))
        self._places, self._gaussians = np.empty((0, 3), np.float32), Sown.none()
        self._count = 0

    @property
    def is_crowded(self) -> bool:
        return len(self._gaussians.means) > (_KEPT_VIEWS + 2) * self._fine[0] * self._fine[1]

    def advance(self, followed: Followed, color: RgbImage) -> Instant:
        self._count += 1
        if len(self._nodes):
            self._nodes.advance(followed.nodes, followed.camera, self._count)
        return self._looked_at(followed, color)

    def sow_anew(self, followed: Followed, color: RgbImage) -> Instant:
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
        return self._looked_at(followed, color)

    def _looked_at(self, followed: Followed, color: RgbImage) -> Instant:
        now, nodes, old = followed.nodes, self._nodes, self._gaussians
        smooth = cv2.GaussianBlur(color, (0, 0), self._spacing / 4)
        color = cv2.addWeighted(
            smooth, 1 + _SHARPEN, cv2.blur(smooth, (2 * round(self._spacing) + 1,) * 2), -_SHARPEN, 0
        )
        own = old.corners[:, 0]
        near = np.flatnonzero(old.alive & ~(nodes.placed.left_behind | nodes.ties.covered).take(own))
        corners, weights = old.corners.take(near, 0), old.weights.take(near, 0)
        offsets = nodes.placed.world - self._places
        moves = _blended(corners, weights, offsets)
        pixels, depth = _projected(followed.camera, old.means.take(near, 0) + moves)
        strays = moves - offsets.take(corners[:, 0], 0)
        parted = np.einsum("ni,ni->n", strays, strays) > (_PARTED * _PER_CELL / _SIZE * old.sizes.take(near)) ** 2
        in_front = (
            ~parted
            & (depth > 0)
            & (depth < np.exp(2 * now.relief.step) * nearest(now.relief.depth, now.on_grid(pixels)))
        )
        seen = in_front & lands_on(now.tissue, pixels)
        colors, alive, seen_in = old.colors.copy(), old.alive.copy(), old.seen_in.copy()
        shown = sample(color, rescaled(pixels.compress(seen, 0), now.size, color.shape[1::-1]))
        colors.view("V3")[near[seen]], seen_in[near[seen]], alive[near[parted]] = shown.view("V3"), self._count, False
        self._gaussians = Sown(old.means, old.sizes, old.corners, old.weights, colors, alive, seen_in)
        parents = self._sow(followed, color, pixels.compress(in_front, 0))
        placed = self._nodes.placed
        deviations = np.abs(placed.depth) * np.stack([self._nodes.across() / followed.camera.fx, placed.along])
        return Instant(placed.world - self._places, deviations, parents, self._places, self._gaussians)

    def _sow(self, followed: Followed, color: RgbImage, taken: Pixels) -> Int[np.ndarray, " new"]:
        """On a fine grid with a margin of one cell, wherever it has a hole. Returns `Instant.parents`."""
        now, camera, nodes, (across, down) = followed.nodes, followed.camera, self._nodes, self._cells
        occupied = _marked(
            rescaled(taken, now.size, self._fine) + _PER_CELL, (across + 2) * _PER_CELL, (down + 2) * _PER_CELL, 1, 0
        )
        holes = cv2.dilate(occupied.astype(np.uint8), np.ones((3, 3), np.uint8)) == 0
        view = np.pad(resize(followed.aperture.astype(np.float32), *self._fine) > 0, _PER_CELL)
        if not (holes & view).any():
            return np.empty(0, int)
        # A hole in the view is filled up to its rim, and so is the margin beside it, which will come into view next.
        reach = np.ones((2 * _PER_CELL + 1,) * 2, np.uint8)
        wanted = (cv2.dilate((holes & view).view(np.uint8), reach) > 0) & (cv2.dilate(holes.view(np.uint8), None) > 0)  # type: ignore[call-overload]
        rows, columns = wanted.nonzero()
        cell_rows, cell_columns = rows // _PER_CELL, columns // _PER_CELL
        cells = np.unique(cell_rows * (across + 2) + cell_columns)

        count, offsets = len(nodes), nodes.placed.world - self._places
        front = np.flatnonzero(~nodes.ties.covered & ~nodes.placed.left_behind)
        in_cell = _marked(
            rescaled(nodes.ties.pixels[front], now.size, self._cells) + 1, across + 2, down + 2, front, -1
        )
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
        seen, colors = lands_on(now.tissue, pixels), sample(color, rescaled(pixels, now.size, color.shape[1::-1]))
        if (hidden := ~nearest(now.tissue, pixels)).any():
            known = resize(now.tissue.astype(np.float32), *self._cells) > 0.99
            around = fill(resize(color, *self._cells).astype(np.float32), known)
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
    starts = np.arange(0, corners.size + 1, 4, dtype=np.int32)
    return csr_array((weights.ravel(), corners.ravel(), starts), (len(corners), len(offsets))) @ offsets


def _projected(camera: Camera, points: Float32[np.ndarray, "n 3"]) -> tuple[Pixels, Float32[np.ndarray, " n"]]:
    """`Camera.project` in single precision, which is several times as quick."""
    matrix = np.array([[camera.fx, 0, camera.cx], [0, camera.fy, camera.cy], [0, 0, 1]]) @ camera.rotation.T
    local = matrix.astype(np.float32) @ points.T - (matrix @ camera.position).astype(np.float32)[:, None]
    return (local[:2] / np.maximum(local[2], 1e-9)).T, local[2]


def _marked(
    places: Pixels, width: int, height: int, marks: "np.ndarray | int", empty: int
) -> Int[np.ndarray, "row col"]:
    grid = np.full((height + 2, width + 2), empty)
    x, y = (
        np.rint(each).clip(-1, most).astype(np.intp) + 1 for each, most in zip(places.T, (width, height), strict=True)
    )
    grid.ravel()[y * (width + 2) + x] = marks
    return grid[1:-1, 1:-1].copy()


def _nearest_marked(grid: Int[np.ndarray, "row col"]) -> Int[np.ndarray, "row col"]:
    if (empty := grid < 0).all():
        return grid
    return grid[tuple(distance_transform_edt(empty, return_distances=False, return_indices=True))]
