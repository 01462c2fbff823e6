"""Where Gaussians start: pixels of the training frames, lifted by their depth."""

from collections.abc import Iterable
from dataclasses import dataclass, fields

import cv2
import numpy as np
import torch
from jaxtyping import Float, Float32, Int
from scipy.spatial.transform import Rotation

from endo4d.backends import gaussians as spec
from endo4d.backends.threads import side_by_side
from endo4d.data.clip import DecodedClip
from endo4d.errors import Endo4dError
from endo4d.estimate.tracks.protocol import TissueTracks
from endo4d.estimate.tracks.surfaces import Surfaces
from endo4d.geometry.nearest import build_tree
from endo4d.imaging.sampling import fill, grow_mask, lands_on, resize, sample, shrink_mask, splat
from endo4d.train.config import StartConfig

_HIDDEN_DENSITY = 0.5  # under a tool, against plain tissue: enough to leave no hole
_RIM_DENSITY = 4.0  # no loss shapes the edge of the view, and large discs would scallop it
_BORDER_DENSITY = 1.0  # tissue that only just enters the image has few frames to take its points from
_MOST_FRAMES = 24  # that `textured_points` draws from, unless the camera moves
_MOST_STRETCH = 1.6
_RAREST = 8.0
_THICKNESS = 0.25


@dataclass(eq=False)
class StartPoints:
    positions: Float[np.ndarray, "n 3"]
    colors: Float[np.ndarray, "n 3"]
    frames: Int[np.ndarray, " n"]
    """Index in the clip of the frame that each came from."""
    along: Float[np.ndarray, "n 3"]
    """The direction in the surface in which the image changes least."""
    across: Float[np.ndarray, "n 3"]
    stretch: Float[np.ndarray, "n 3"]
    """Relative sizes along, across and out of the surface."""

    def take(self, chosen: Int[np.ndarray, " m"]) -> "StartPoints":
        return StartPoints(*(getattr(self, part.name)[chosen] for part in fields(self)))

    @classmethod
    def joined(cls, parts: "list[StartPoints]") -> "StartPoints":
        return cls(*(np.concatenate([getattr(each, part.name) for each in parts]) for part in fields(cls)))


def pixel_length(clip: DecodedClip) -> float:
    """Return the length of a pixel at the tissue's median depth."""
    assert clip.depth is not None
    known = [
        depth[tissue & (depth > 0)]
        for depth, tissue in zip(clip.depth[:, ::3, ::3], clip.tissue[:, ::3, ::3], strict=True)
    ]
    return float(np.median(found) if len(found := np.concatenate(known)) else np.median(clip.distances)) / clip.lens.fx


def holistic_points(clip: DecodedClip, count: int, random: np.random.Generator) -> StartPoints:
    """An even draw from the union of all frames' tissue pixels that have depth."""
    assert clip.depth is not None
    usable = clip.tissue & (clip.depth > 0)
    per_frame = usable.sum((1, 2))
    parts = []
    for index, drawn in enumerate(np.ceil(per_frame * min(count / per_frame.sum(), 1)).astype(int)):
        rows, columns = np.divmod(random.choice(np.flatnonzero(usable[index]), drawn, replace=False), clip.lens.width)
        positions = clip.camera(index).unproject(np.stack([columns, rows], 1), clip.depth[index, rows, columns])
        axes = np.tile(np.eye(3)[:2, None], (1, drawn, 1))
        colors = clip.color[index, rows, columns] / 255
        parts.append(StartPoints(positions, colors, np.full(drawn, index), axes[0], axes[1], np.ones((drawn, 3))))
    return StartPoints.joined(parts)


def sparse_points(clip: DecodedClip) -> StartPoints:
    """The clip's sparse points, each coloured by the nearest training frame that has it on tissue."""
    positions = np.empty((0, 3)) if clip.points is None else clip.points
    colors, frames, nearest = np.zeros_like(positions), np.zeros(len(positions), int), np.full(len(positions), np.inf)
    for index in range(len(clip)):
        pixels, depth = clip.camera(index).project(positions)
        better = lands_on(clip.tissue[index], pixels) & (depth > 0) & (depth < nearest)
        colors[better], frames[better] = sample(clip.color[index], pixels[better]) / 255, index
        nearest[better] = depth[better]
    if not (seen := np.flatnonzero(np.isfinite(nearest))).size:
        raise Endo4dError("start.method", "is sparse, but the source has no points on tissue", "give a COLMAP model")
    axes = np.tile(np.eye(3)[:2, None], (1, len(positions), 1))
    return StartPoints(positions, colors, frames, axes[0], axes[1], np.ones_like(positions)).take(seen)


def textured_points(
    clip: DecodedClip,
    surfaces: Surfaces,
    count: int,
    bias: float,
    random: np.random.Generator,
    rarities: Float32[np.ndarray, "frame row col"] | None = None,
) -> StartPoints:
    """Discs that lie in the surface, more of them on texture, and a few behind tools with filled-in colour."""
    still = (clip.world_from_camera == clip.world_from_camera[0]).all()
    indices = clip.spread(_MOST_FRAMES if still else 4 * _MOST_FRAMES)
    rarities = np.ones_like(surfaces.depth) if rarities is None else rarities
    counts = count * rarities[indices].sum((1, 2)) / rarities[indices].sum() + 1

    def draw(job: tuple[int, float, np.random.Generator]) -> StartPoints:
        return _discs(clip, surfaces, job[0], int(job[1]), bias, job[2], rarities[job[0]])

    return StartPoints.joined(list(side_by_side(draw, zip(indices, counts, random.spawn(len(indices)), strict=True))))


def rarity_maps(surfaces: Surfaces, tracks: TissueTracks) -> Float32[np.ndarray, "frame row col"] | None:
    """Tissue that a layer covers most of the time must get its start points from the few frames that show it."""
    if tracks.breaks is None:
        return None
    reliefs = [surfaces.relief(index) for index in range(len(surfaces.cameras))]
    projected = [camera.project(points) for camera, points in zip(surfaces.cameras, tracks.points, strict=True)]
    hidden = np.stack([relief.hides(*at) for relief, at in zip(reliefs, projected, strict=True)]) & ~tracks.seen
    rarity, maps = 1 / np.maximum(1 - hidden.mean(0), 1 / _RAREST) - 1, []
    for relief, (pixels, _), seen in zip(reliefs, projected, tracks.seen, strict=True):
        total, weight = splat(rarity[:, None], seen.astype(float), pixels, relief.depth.shape[::-1])
        maps.append(1 + relief.cuts.spread(total / (weight[..., None] + 1e-9), weight, 2)[..., 0])
    return np.stack(maps)


def _discs(
    clip: DecodedClip,
    surfaces: Surfaces,
    index: int,
    count: int,
    bias: float,
    random: np.random.Generator,
    rarity: Float32[np.ndarray, "row col"],
) -> StartPoints:
    lens, grid = clip.camera(index), surfaces.cameras[index]
    half = lens.resized(max(lens.width // 2, 1), max(lens.height // 2, 1))
    tissue = resize(clip.tissue[index].astype(np.float32), half.width, half.height) > 0.99
    color = fill(resize(clip.color[index], half.width, half.height).astype(np.float32) / 255, tissue)
    grey = cv2.cvtColor(color, cv2.COLOR_RGB2GRAY)
    dx, dy = cv2.Sobel(grey, cv2.CV_32F, 1, 0), cv2.Sobel(grey, cv2.CV_32F, 0, 1)
    structure = cv2.GaussianBlur(np.stack([dx * dx, dy * dy, dx * dy], 2), (0, 0), 1.2)
    texture = np.sqrt(cv2.GaussianBlur(np.abs(cv2.Laplacian(grey, cv2.CV_32F)), (0, 0), 1.5) + 1e-9) ** 1.5
    density = np.where(tissue, 1 - bias + bias * texture / texture[tissue | ~tissue.any()].mean(), _HIDDEN_DENSITY)
    relief = surfaces.relief(index)
    # On an edge in depth, the grid is too coarse to say which layer a pixel is on.
    density *= resize(rarity, half.width, half.height) * (
        resize(relief.edges.astype(np.float32), half.width, half.height) < 0.9
    )
    at_border = np.pad(np.zeros_like(tissue[1:-1, 1:-1]), 1, constant_values=True)[: half.height, : half.width]
    density = np.where(at_border, density.clip(np.where(tissue, _BORDER_DENSITY, _RIM_DENSITY)), density)
    if clip.aperture is not None:
        view = resize(clip.aperture.astype(np.float32), half.width, half.height) > 0
        density = np.where(shrink_mask(view, 1), density, density.clip(_RIM_DENSITY)) * grow_mask(view, 1)
    cumulative = density.cumsum(dtype=np.float64)
    rows, columns = np.divmod(cumulative.searchsorted(np.sort(random.random(count)) * cumulative[-1]), half.width)
    pixels = np.stack([columns, rows], 1) + random.uniform(-0.5, 0.5, (count, 2))

    xx, yy, xy = structure[rows, columns].T
    steepest = np.arctan2(2 * xy, xx - yy) / 2
    stretch = _MOST_STRETCH ** (np.hypot(xx - yy, 2 * xy) / (xx + yy + 1e-4) / 2)
    on_grid = (pixels + 0.5) * (grid.width / half.width, grid.height / half.height) - 0.5

    depth = relief.depth_at(on_grid)

    def tangent(angle: np.ndarray) -> np.ndarray:
        step = np.stack([np.cos(angle), np.sin(angle)], 1)
        ends = [(at, relief.depth_at(at)) for at in (on_grid + step, on_grid - step)]
        ahead, behind = (grid.unproject(at, np.where(relief.joins(there, depth), there, depth)) for at, there in ends)
        return ahead - behind

    return StartPoints(
        positions=grid.unproject(on_grid, depth),
        colors=sample(color, pixels),
        frames=np.full(count, index),
        along=tangent(steepest + np.pi / 2),
        across=tangent(steepest),
        stretch=np.stack([stretch, 1 / stretch, np.full(count, _THICKNESS)], 1),
    )


def curve_order(positions: Float[np.ndarray, "n 2"]) -> Int[np.ndarray, " n"]:
    """The order of points along a Hilbert curve over their bounding square."""
    low, bits = positions.min(0), 14
    x, y = ((positions - low) / max(np.ptp(positions), 1e-30) * ((1 << bits) - 1)).astype(np.int32).T
    distance = np.zeros(len(positions), np.int32)
    for bit in range(bits - 1, -1, -1):
        right, up = x >> bit & 1, y >> bit & 1
        distance = distance << 2 | (3 * right) ^ up
        flip = -(right & ~up & 1)
        swap = (x ^ y) & (up - 1)
        x, y = x ^ flip ^ swap, y ^ flip ^ swap
    return distance.argsort(kind="stable")


def gaussians_at(
    points: StartPoints, config: StartConfig, least_size: float, moved: Iterable[Float[np.ndarray, "n 3"]] = ()
) -> spec.Rows:
    """Size them by the distance to their neighbours. Where they part when they have `moved`, they start larger."""
    own, *others = side_by_side(_spacing, [points.positions, *moved])
    spacing = np.maximum(np.minimum(np.max([own, *others], 0), 2 * own), least_size)
    along = points.along / np.linalg.norm(points.along, axis=1, keepdims=True)
    normal = np.cross(along, points.across)
    normal /= np.linalg.norm(normal, axis=1, keepdims=True)
    axes = Rotation.from_matrix(np.stack([along, np.cross(normal, along), normal], 2))
    rows = np.zeros((len(spacing), spec.COLUMNS), np.float32)
    rows[:, spec.OPACITY] = np.log(config.opacity / (1 - config.opacity))
    rows[:, spec.COLOR], rows[:, spec.MEAN] = points.colors, points.positions
    rows[:, spec.LOG_SCALE] = np.log(config.size * spacing[:, None] * points.stretch)
    rows[:, spec.ROTATION] = axes.as_quat(scalar_first=True)
    return torch.tensor(rows)


def _spacing(positions: Float[np.ndarray, "n 3"]) -> Float[np.ndarray, " n"]:
    """Return each point's mean distance to its three nearest neighbours."""
    distances = build_tree(positions).query(positions, k=[2, 3, 4])[0]
    return np.where(np.isfinite(distances), distances, 0).mean(1)
