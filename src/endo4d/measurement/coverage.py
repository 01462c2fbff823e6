"""The surface that a moving camera never saw: behind a fold or a tool, edge-on, or on the far side of a tube.

Each frame's depth map bridges what it cannot see. A bridge is a hole if no other frame shows its place, and none
looks through it.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from jaxtyping import Bool, Float, Float32, UInt8
from scipy.spatial import ConvexHull, QhullError

from endo4d.geometry.camera import Camera
from endo4d.imaging.robust import median
from endo4d.imaging.sampling import lands_on, sample
from endo4d.runs.fitted import FittedRun
from endo4d.runs.sight import Sight, sight_of

Points = Float32[np.ndarray, "n 3"]

EDGE_ON_DEGREES = 75
_EDGE_ON_IF_SMOOTHED = 63  # parallax smooths the step at a fold; set on the tube phantom and C3VD
_CHUNK, _WIDEST_GAP, _NARROWEST_GAP = 2.0, 0.33, 6  # median depths; of a slice's perimeter; patches
_FRAMES, _PER_WINDOW = 60, 12
_PATCH = 0.03  # of the median depth
_SAME_SURFACE = 0.06  # of the depth
_MOST_PER_PIXEL = 40


@dataclass(frozen=True, eq=False)
class Coverage:
    """Patches of one size, in the run's world."""

    places: Points
    normals: Points
    colors: UInt8[np.ndarray, "n 3"]
    is_seen: Bool[np.ndarray, " n"]
    size: float
    axes: Float[np.ndarray, "3 3"]
    """Of the middle frame's camera."""

    @property
    def never_seen_share(self) -> float:
        return float(1 - self.is_seen.mean()) if len(self.is_seen) else 1.0


def run_coverage(run: FittedRun, frames: Float[np.ndarray, " frame"]) -> tuple[Coverage, Float[np.ndarray, " used"]]:
    """Of the longest shot among these frames, since shots share no world; and that shot's frames that trained."""
    frames = frames[np.isin(frames, run.record.trained)] if np.isin(frames, run.record.trained).any() else frames
    stretches = np.array([run.window_at(frame).stretch for frame in frames])
    frames = frames[stretches == np.bincount(stretches).argmax()]
    count = max(_FRAMES, _PER_WINDOW * (run.window_index(frames[-1]) - run.window_index(frames[0]) + 1))
    chosen = frames[np.unique(np.linspace(0, len(frames) - 1, count).round().astype(int))]
    edge_on = _EDGE_ON_IF_SMOOTHED if run.record.depth_is_prior else EDGE_ON_DEGREES
    return coverage_of([sight_of(run, frame) for frame in chosen], edge_on), frames


def coverage_of(sights: list[Sight], edge_on: float = EDGE_ON_DEGREES) -> Coverage:
    """Tissue that deforms by more than a few hundredths of its distance counts as other tissue."""
    size = _PATCH * median(np.concatenate([[1e-9], *(each.depth[each.depth > 0][::9] for each in sights)]))
    shown, random = [each.shown(edge_on) for each in sights], np.random.default_rng(0)
    parts = [_patches(each, mask, size, random) for each, mask in zip(sights, shown, strict=True)]
    parts = [_one_each(size, *map(np.concatenate, zip(*parts, strict=True)))]
    parts += _missing_walls(parts[0][0], [each.camera for each in sights], size)
    places, normals, colors, is_seen = _one_each(size, *map(np.concatenate, zip(*parts, strict=True)))
    open_, stands = np.flatnonzero(~is_seen), np.ones(len(places), bool)
    for sight, mask in zip(sights, shown, strict=True):
        pixels, depth = sight.camera.project(places[open_])
        behind = depth / np.maximum(sample(sight.depth, pixels), 1e-9) - 1
        settled = lands_on(mask, pixels) & (depth > 0) & (behind < _SAME_SURFACE)
        stands[open_[settled]], open_ = False, open_[~settled]
    axes = sights[len(sights) // 2].camera.rotation
    return Coverage(places[stands], normals[stands], colors[stands], is_seen[stands], size, axes)


def _patches(
    sight: Sight, shown: Bool[np.ndarray, "row col"], size: float, random: np.random.Generator
) -> tuple[np.ndarray, ...]:
    points, across, down, normals = (each.reshape(-1, 3) for each in sight.spans())
    areas = np.linalg.norm(normals, axis=1)
    counts = np.minimum(3 * areas / size**2 + random.random(len(areas)), _MOST_PER_PIXEL).astype(int)
    which = np.repeat(np.arange(len(areas)), counts)
    x, y = random.random((2, len(which), 1), np.float32) - 0.5
    places = points[which] + x * across[which] + y * down[which]
    return _one_each(
        size, places, normals[which] / areas[which, None], sight.color.reshape(-1, 3)[which], shown.ravel()[which]
    )


def _missing_walls(places: Points, cameras: list[Camera], size: float) -> Iterator[tuple[np.ndarray, ...]]:
    """Where the surface goes most of the way round the camera's axis, it is a tube, and the rest is a hole."""
    reach, first = _CHUNK * size / _PATCH, 0
    while first < len(cameras):
        eye = cameras[first].position
        stop = next(
            (k for k in range(first, len(cameras)) if np.linalg.norm(cameras[k].position - eye) > reach), len(cameras)
        )
        axes, eye = cameras[(first + stop) // 2].rotation, cameras[(first + stop) // 2].position
        local, first = (places - eye) @ axes, stop
        local = local[(np.abs(local) < reach).all(1)]
        slices = np.floor(local[:, 2] / size)
        for level in np.unique(slices):
            for flat, inward in _gaps(local[slices == level, :2], size):
                count = len(flat)
                found = np.column_stack([flat, np.full(count, (level + 0.5) * size)]) @ axes.T + eye
                yield found, inward @ axes.T[:2], np.zeros((count, 3), np.uint8), np.zeros(count, bool)


def _gaps(section: Float[np.ndarray, "n 2"], size: float) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Arcs over the long edges of its hull that no patch lies near, with their normals."""
    try:
        hull = ConvexHull(section)
    except QhullError:  # too few, or on a line
        return
    starts = section[hull.vertices]  # anticlockwise
    lengths = np.linalg.norm((ends := np.roll(starts, -1, 0)) - starts, axis=1)
    if lengths.max() > _WIDEST_GAP * lengths.sum() or (hull.equations[:, 2] > 0).any():
        return
    centre = np.linalg.lstsq(np.column_stack([2 * section, np.ones(len(section))]), (section**2).sum(1))[0][:2]
    for start, end, length in zip(starts, ends, lengths, strict=True):
        if length > _NARROWEST_GAP * size and np.linalg.norm(section - (start + end) / 2, axis=1).min() > 0.35 * length:
            first, last = complex(*start - centre), complex(*end - centre)
            turn = np.log(abs(last / first)) + 1j * min(np.angle(last / first) % (2 * np.pi), np.pi)
            arc = first * np.exp(turn * np.linspace(0, 1, round(3 * length / size)))
            around = np.column_stack([arc.real, arc.imag])
            yield centre + around, -around / np.abs(arc)[:, None]


def _one_each(size: float, places: Points, *parts: np.ndarray) -> tuple[np.ndarray, ...]:
    """One sample from each cube of this size: one that was seen if there is any, as the last of `parts` says."""
    order = np.argsort(~parts[-1], kind="stable")
    cubes = np.floor(places[order] / size).astype(np.int64) @ (1, 1 << 21, 1 << 42)
    return tuple(each[order[np.unique(cubes, return_index=True)[1]]] for each in (places, *parts))
