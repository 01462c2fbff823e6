"""Limits monocular tracks under a moving camera to the deformation that wide-baseline matching has shown.

On faint tissue a track slides along folds and with the shading, which would read as strain. `lifting.py` calls this
when shape from parallax has measured the deformation.
"""

import numpy as np
from jaxtyping import Bool, Float32

from endo4d.data.clip import DecodedClip
from endo4d.estimate.tracks.neighbours import Neighbours
from endo4d.estimate.tracks.options import TRACKING
from endo4d.estimate.tracks.paths import PerTrack
from endo4d.imaging.points import rescale_pixels, sample_bilinear


def limit_deformation(
    points: Float32[np.ndarray, "frame track 3"], seen: Bool[np.ndarray, "frame track"], clip: DecodedClip
) -> tuple[PerTrack, PerTrack]:
    """Shrink each track's motion about its mean position, in place, and remove the part along its ray.

    What is kept is at most a multiple of `clip.deformation`, the flow that a rigid scene leaves unexplained. Return the
    standard deviations that this leaves, across the ray and along it, in the points' unit.
    """
    options = TRACKING.monocular
    assert clip.deformation is not None
    size, grid = (clip.lens.width, clip.lens.height), clip.deformation.shape[:0:-1]
    weights = (seen + np.float32(1e-6)) / (seen.sum(0) + np.float32(1e-6 * len(seen)))
    rest = np.einsum("ft,fti->ti", weights, points).astype(np.float32)
    squares = np.zeros((len(rest), 2), np.float32)
    for index, now in enumerate(points):
        camera = clip.camera(index)
        (pixels, depth), rays = camera.project(now), now - camera.position
        rays /= np.linalg.norm(rays, axis=1, keepdims=True) + 1e-20
        now -= rest
        now -= rays * np.einsum("ti,ti->t", now, rays)[:, None]  # one eye sees no motion along its ray
        measured = (
            sample_bilinear(clip.deformation[index], rescale_pixels(pixels, size, grid)) * max(size) * depth / camera.fx
        )
        squares += weights[index, :, None] * np.column_stack([(now * now).sum(1), measured**2])
    moved, measured = Neighbours(rest).blurred(np.sqrt(squares), options.deformation_iterations).T
    kept_fraction = np.minimum(options.max_deformation_ratio * measured / (moved + 1e-20), 1)
    across = options.suppressed_std_fraction * np.linalg.norm(points, axis=2) * (1 - kept_fraction)
    points *= kept_fraction[:, None]
    points += rest
    return across, np.broadcast_to(options.along_ray_std_factor * measured, across.shape)
