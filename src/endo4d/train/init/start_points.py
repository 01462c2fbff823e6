"""The published method's initialisation: isotropic Gaussians at unprojected pixels, or at sparse COLMAP points.

`start.py` uses these unless the settings ask for discs. The pixel size and the Hilbert order serve both kinds.
"""

from dataclasses import dataclass, fields

import numpy as np
from jaxtyping import Bool, Float, Int

from endo4d.backends import gaussians as spec
from endo4d.data.clip import DecodedClip
from endo4d.errors import Endo4dError
from endo4d.geometry.nearest import build_tree
from endo4d.imaging.points import is_on_mask, sample_bilinear
from endo4d.train.config import StartConfig


@dataclass(eq=False)
class StartPoints:
    """Coloured points in the world, with colours from 0 to 1."""

    positions: Float[np.ndarray, "n 3"]
    colors: Float[np.ndarray, "n 3"]
    frames: Int[np.ndarray, " n"]
    """The index in the clip of the frame that each point came from."""

    def take(self, chosen: Int[np.ndarray, " m"]) -> "StartPoints":
        return StartPoints(*(getattr(self, part.name)[chosen] for part in fields(self)))

    @classmethod
    def concatenate(cls, parts: "list[StartPoints]") -> "StartPoints":
        return cls(*(np.concatenate([getattr(each, part.name) for each in parts]) for part in fields(cls)))


def measure_pixel_size(clip: DecodedClip) -> float:
    """Return the length of a pixel at the tissue's median depth."""
    depth = np.stack([clip.depth_at(index)[::8, ::8].copy() for index in range(len(clip))])
    known = depth[clip.tissue[:, ::8, ::8] & (depth > 0)]
    return float(np.median(known if len(known) else clip.distances)) / clip.lens.fx


def find_usable_pixels(clip: DecodedClip) -> Bool[np.ndarray, "frame row col"]:
    """Return the tissue that has depth."""
    return np.stack([tissue & (clip.depth_at(index) > 0) for index, tissue in enumerate(clip.tissue)])


def sample_holistic_points(clip: DecodedClip, count: int, random: np.random.Generator) -> StartPoints:
    """Return about `count` points, sampled uniformly from all frames' tissue pixels that have depth."""
    usable = find_usable_pixels(clip)
    per_frame = usable.sum((1, 2))
    parts = []
    for index, frame_count in enumerate(np.ceil(per_frame * min(count / per_frame.sum(), 1)).astype(int)):
        rows, columns = np.divmod(
            random.choice(np.flatnonzero(usable[index]), frame_count, replace=False), clip.lens.width
        )
        positions = clip.camera(index).unproject(np.stack([columns, rows], 1), clip.depth_at(index)[rows, columns])
        colors = clip.color[index, rows, columns] / 255
        parts.append(StartPoints(positions, colors, np.full(frame_count, index)))
    return StartPoints.concatenate(parts)


def color_sparse_points(clip: DecodedClip) -> StartPoints:
    """Return the clip's sparse points, each coloured by the nearest camera that sees it on tissue."""
    positions = np.empty((0, 3)) if clip.points is None else clip.points
    colors, frames, nearest = np.zeros_like(positions), np.zeros(len(positions), int), np.full(len(positions), np.inf)
    for index in range(len(clip)):
        pixels, depth = clip.camera(index).project(positions)
        better = is_on_mask(clip.tissue[index], pixels) & (depth > 0) & (depth < nearest)
        colors[better], frames[better] = sample_bilinear(clip.color[index], pixels[better]) / 255, index
        nearest[better] = depth[better]
    if not (seen := np.flatnonzero(np.isfinite(nearest))).size:
        raise Endo4dError("start.method", "is sparse, but the source has no points on tissue", "give a COLMAP model")
    return StartPoints(positions, colors, frames).take(seen)


def argsort_hilbert(positions: Float[np.ndarray, "n 2"]) -> Int[np.ndarray, " n"]:
    """Return the indices that sort 2D points along a Hilbert curve over their bounding square."""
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


def make_isotropic_gaussians(points: StartPoints, config: StartConfig, min_spacing: float) -> spec.RowArray:
    """Return round Gaussians, sized by the mean distance to their three nearest neighbours."""
    distances = build_tree(points.positions).query(points.positions, k=[2, 3, 4])[0]
    spacing = np.maximum(np.where(np.isfinite(distances), distances, 0).mean(1), min_spacing)
    rows = np.zeros((len(spacing), spec.COLUMNS), np.float32)
    rows[:, spec.OPACITY], rows[:, spec.ROTATION.start] = np.log(config.opacity / (1 - config.opacity)), 1
    rows[:, spec.COLOR], rows[:, spec.MEAN] = points.colors, points.positions
    rows[:, spec.LOG_SCALE] = np.log(config.size * spacing[:, None])
    return rows
