"""Find surface that a moving camera never saw: behind a fold or a tool, edge-on, or on the far side of a tube.

Each frame's depth map interpolates across what it cannot see. Such surface is a hole if no other frame shows it, and
none looks through it. The coverage export draws the result.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from jaxtyping import Bool, Float, Float32, UInt8
from scipy.spatial import ConvexHull, QhullError

from endo4d.geometry.camera import Camera
from endo4d.imaging.points import is_on_mask, sample_bilinear
from endo4d.imaging.robust import median
from endo4d.measurement.options import MEASUREMENT
from endo4d.runs.fitted import FittedRun
from endo4d.runs.thumbnail import ViewThumbnail, render_view_thumbnail
from endo4d.shared_options import SHARED

Positions = Float32[np.ndarray, "n 3"]


@dataclass(frozen=True, eq=False)
class Coverage:
    """The surface as patches of one size in the run's world, each marked as seen or never seen."""

    positions: Positions
    normals: Positions
    colors: UInt8[np.ndarray, "n 3"]
    is_seen: Bool[np.ndarray, " n"]
    size: float
    """The side of a patch, in the run's unit."""
    axes: Float[np.ndarray, "3 3"]
    """The rotation of the middle frame's camera."""

    @property
    def never_seen_fraction(self) -> float:
        """The fraction of the patches that no frame shows."""
        return float(1 - self.is_seen.mean()) if len(self.is_seen) else 1.0


def measure_run_coverage(
    run: FittedRun, frames: Float[np.ndarray, " frame"]
) -> tuple[Coverage, Float[np.ndarray, " used"]]:
    """Return the coverage of the longest shot among `frames`, and that shot's training frames. Shots share no world."""
    options = MEASUREMENT.coverage
    frames = frames[np.isin(frames, run.record.trained)] if np.isin(frames, run.record.trained).any() else frames
    shots = np.array([run.window_at(frame).shot for frame in frames])
    frames = frames[shots == np.bincount(shots).argmax()]
    count = max(
        options.min_frames, options.frames_per_window * (run.window_index(frames[-1]) - run.window_index(frames[0]) + 1)
    )
    chosen = frames[np.unique(np.linspace(0, len(frames) - 1, count).round().astype(int))]
    max_view_angle_deg = (
        options.max_view_angle_with_prior_deg if run.record.depth_is_prior else options.max_view_angle_deg
    )
    return compute_coverage([render_view_thumbnail(run, frame) for frame in chosen], max_view_angle_deg), frames


def compute_coverage(
    views: list[ViewThumbnail], max_view_angle_deg: float = MEASUREMENT.coverage.max_view_angle_deg
) -> Coverage:
    """Fuse depth maps into patches, and keep each unseen patch that no view shows or looks through.

    Tissue that deforms by more than a few percent of its distance counts as other tissue.
    """
    size = MEASUREMENT.coverage.patch_size_fraction * median(
        np.concatenate([[1e-9], *(each.depth[each.depth > 0][::9] for each in views)])
    )
    shown, rng = [each.find_facing_tissue(max_view_angle_deg) for each in views], np.random.default_rng(0)
    parts = [_sample_patches(each, mask, size, rng) for each, mask in zip(views, shown, strict=True)]
    parts = [_voxel_downsample(size, *map(np.concatenate, zip(*parts, strict=True)))]
    parts += _find_missing_walls(parts[0][0], [each.camera for each in views], size)
    positions, normals, colors, is_seen = _voxel_downsample(size, *map(np.concatenate, zip(*parts, strict=True)))
    unresolved, kept = np.flatnonzero(~is_seen), np.ones(len(positions), bool)
    for view, mask in zip(views, shown, strict=True):
        pixels, depth = view.camera.project(positions[unresolved])
        behind = depth / np.maximum(sample_bilinear(view.depth, pixels), 1e-9) - 1
        resolved = is_on_mask(mask, pixels) & (depth > 0) & (behind < SHARED.same_surface_fraction)
        kept[unresolved[resolved]], unresolved = False, unresolved[~resolved]
    axes = views[len(views) // 2].camera.rotation
    return Coverage(positions[kept], normals[kept], colors[kept], is_seen[kept], size, axes)


def _sample_patches(
    view: ViewThumbnail, shown: Bool[np.ndarray, "row col"], size: float, rng: np.random.Generator
) -> tuple[np.ndarray, ...]:
    """Sample a view's surface evenly by area, and return the patches' positions, normals, colours and seen flags."""
    points, across, down, normals = (each.reshape(-1, 3) for each in view.compute_surface())
    areas = np.linalg.norm(normals, axis=1)
    counts = np.minimum(
        3 * areas / size**2 + rng.random(len(areas)), MEASUREMENT.coverage.max_samples_per_pixel
    ).astype(int)
    which = np.repeat(np.arange(len(areas)), counts)
    x, y = rng.random((2, len(which), 1), np.float32) - 0.5
    positions = points[which] + x * across[which] + y * down[which]
    return _voxel_downsample(
        size, positions, normals[which] / areas[which, None], view.color.reshape(-1, 3)[which], shown.ravel()[which]
    )


def _find_missing_walls(positions: Positions, cameras: list[Camera], size: float) -> Iterator[tuple[np.ndarray, ...]]:
    """Yield unseen patches that close the surface wherever it forms most of a tube round the camera's axis."""
    radius, first = MEASUREMENT.coverage.tube_segment_depths * size / MEASUREMENT.coverage.patch_size_fraction, 0
    while first < len(cameras):
        camera_position = cameras[first].position
        stop = next(
            (k for k in range(first, len(cameras)) if np.linalg.norm(cameras[k].position - camera_position) > radius),
            len(cameras),
        )
        axes, camera_position = cameras[(first + stop) // 2].rotation, cameras[(first + stop) // 2].position
        local, first = (positions - camera_position) @ axes, stop
        local = local[(np.abs(local) < radius).all(1)]
        slices = np.floor(local[:, 2] / size)
        for level in np.unique(slices):
            for flat, inward in _find_gap_arcs(local[slices == level, :2], size):
                count = len(flat)
                found = np.column_stack([flat, np.full(count, (level + 0.5) * size)]) @ axes.T + camera_position
                yield found, inward @ axes.T[:2], np.zeros((count, 3), np.uint8), np.zeros(count, bool)


def _find_gap_arcs(section: Float[np.ndarray, "n 2"], size: float) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Yield an arc, with inward normals, over each long edge of a section's convex hull with no patch nearby."""
    try:
        hull = ConvexHull(section)
    except QhullError:  # too few, or on a line
        return
    starts = section[hull.vertices]  # anticlockwise
    lengths = np.linalg.norm((ends := np.roll(starts, -1, 0)) - starts, axis=1)
    # A tube has no wide gap, and encloses the camera's axis, which is the section's origin.
    if lengths.max() > MEASUREMENT.coverage.max_gap_fraction * lengths.sum() or (hull.equations[:, 2] > 0).any():
        return
    centre = np.linalg.lstsq(np.column_stack([2 * section, np.ones(len(section))]), (section**2).sum(1))[0][:2]
    for start, end, length in zip(starts, ends, lengths, strict=True):
        if (
            length > MEASUREMENT.coverage.min_gap_patches * size
            and np.linalg.norm(section - (start + end) / 2, axis=1).min() > 0.35 * length
        ):
            first, last = complex(*start - centre), complex(*end - centre)
            log_ratio = np.log(abs(last / first)) + 1j * min(np.angle(last / first) % (2 * np.pi), np.pi)
            arc = first * np.exp(log_ratio * np.linspace(0, 1, round(3 * length / size)))
            around = np.column_stack([arc.real, arc.imag])
            yield centre + around, -around / np.abs(arc)[:, None]


def _voxel_downsample(size: float, positions: Positions, *parts: np.ndarray) -> tuple[np.ndarray, ...]:
    """Keep one sample in each voxel of this size, preferring a seen one. The last of `parts` holds the seen flags."""
    order = np.argsort(~parts[-1], kind="stable")
    voxels = np.floor(positions[order] / size).astype(np.int64) @ (1, 1 << 21, 1 << 42)
    return tuple(each[order[np.unique(voxels, return_index=True)[1]]] for each in (positions, *parts))
