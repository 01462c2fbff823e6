"""Corrects the hidden spans of 3D tracks by low-rank matrix completion. `lifting.py` calls it.

Inpainting gives hidden tissue the smooth motion of its surroundings, and misses how this very piece moves. But tissue
moves in a few modes over time, such as a breath and a beat, and a track's share in each shows while it is seen.
"""

import numpy as np
from jaxtyping import Bool, Float, Float32

from endo4d.estimate.tracks.options import TRACKING
from endo4d.geometry.camera import Camera
from endo4d.imaging.blurring import average_points
from endo4d.imaging.gaps import interpolate_gaps
from endo4d.imaging.inpainting import inpaint_smoothly
from endo4d.imaging.points import sample_bilinear
from endo4d.imaging.sampling import limit_size

Paths = Float32[np.ndarray, "frame track 3"]
Flags = Bool[np.ndarray, "frame track"]


def complete_by_modes(points: Paths, seen: Flags, wanted: Flags, cameras: list[Camera]) -> None:
    """Replace the `wanted` points in place, where the track is `seen` both before and after. They come inpainted."""
    options = TRACKING.modes
    wanted = wanted & ~seen & np.logical_or.accumulate(seen) & np.logical_or.accumulate(seen[::-1])[::-1]
    is_well_seen = seen.mean(0) > options.min_seen_fraction
    if len(points) < 2 * options.count or not wanted.any() or is_well_seen.sum() < len(points):
        return
    means, grid = points.mean(0), limit_size((cameras[0].height, cameras[0].width), options.grid_side)
    pixels = [camera.resized(*grid).project(now)[0] for camera, now in zip(cameras, points, strict=True)]
    inpainted = points - means
    for _ in range(options.iterations):
        modelled = _fit_modes(inpainted, seen, (points - means)[:, is_well_seen])
        residuals = inpainted - modelled
        # What the modes leave out is inpainted in space, and what that leaves out is interpolated in time.
        for index in np.flatnonzero(seen.any(1)):
            shared = _smooth_residuals(residuals[index], seen[index], pixels[index], grid)
            modelled[index] += shared
            residuals[index] -= shared
        interpolate_gaps(residuals, seen, wanted)
        np.copyto(points, means + modelled + residuals, where=wanted[..., None])


def _fit_modes(motion: Paths, seen: Flags, examples: Float32[np.ndarray, "frame example 3"]) -> Paths:
    """Return each track's ridge regression on a constant and on the principal components in time of `examples`."""
    options = TRACKING.modes
    flat = examples.reshape(len(examples), -1).astype(float)
    powers, modes = (each[..., ::-1] for each in np.linalg.eigh(flat @ flat.T))
    basis = np.column_stack([np.full(len(modes), len(modes) ** -0.5), modes[:, : options.count]])
    ridge = options.noise_factor * powers[options.count :].mean().clip(0) / powers[: options.count].clip(1e-30)
    weights = np.where(seen, 1, options.inpainted_weight)
    gram = np.tensordot(weights, basis[:, :, None] * basis[:, None], (0, 0)) + np.diag([0, *ridge])
    shares = np.linalg.solve(gram, np.tensordot(weights[..., None] * motion, basis, (0, 0)).mT)
    return np.tensordot(basis, shares, (1, 1)).astype(np.float32)


def _smooth_residuals(
    residuals: Float32[np.ndarray, "track 3"],
    seen: Bool[np.ndarray, " track"],
    pixels: Float[np.ndarray, "track 2"],
    grid: tuple[int, int],
) -> Float32[np.ndarray, "track 3"]:
    """Return, at each track, the local mean of the seen tracks' residuals in one frame."""
    mean, weight = average_points(residuals, seen, pixels, grid, 0.7)
    known = weight > TRACKING.modes.min_density_fraction * weight.sum() / max(np.count_nonzero(weight), 1)
    return sample_bilinear(inpaint_smoothly(mean, known), pixels)
