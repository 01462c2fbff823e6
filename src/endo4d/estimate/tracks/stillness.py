"""Monocular tracks under a moving camera: the tissue deforms no more than matching over long baselines has shown.

On faint tissue a track slides along folds and with the shading, and that would read as strain.
"""

import numpy as np
from jaxtyping import Bool, Float32

from endo4d.data.clip import DecodedClip
from endo4d.estimate.tracks.neighbours import Neighbours
from endo4d.estimate.tracks.paths import PerTrack
from endo4d.imaging.sampling import rescaled, sample

_ALLOWED = 2.0  # times what the links show: at an edge they see one direction, and each sees a part of the clip
_ROUNDS = 12  # of blending with neighbours
_OVERRULED = 0.5  # of the motion that was taken for the tracker's error, since it may have been real
_UNSEEN = 3.0  # times the motion across the ray: what may pass unseen along it, or be taken for parallax


def calm(
    points: Float32[np.ndarray, "frame track 3"], seen: Bool[np.ndarray, "frame track"], clip: DecodedClip
) -> tuple[PerTrack, PerTrack]:
    """In place. Returns the standard deviations that this leaves, across the ray and along it."""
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
        shown = sample(clip.deformation[index], rescaled(pixels, size, grid)) * max(size) * depth / camera.fx
        squares += weights[index, :, None] * np.column_stack([(now * now).sum(1), shown**2])
    moved, shown = Neighbours(rest).blurred(np.sqrt(squares), _ROUNDS).T
    kept = np.minimum(_ALLOWED * shown / (moved + 1e-20), 1)
    across = _OVERRULED * np.linalg.norm(points, axis=2) * (1 - kept)
    points *= kept[:, None]
    points += rest
    return across, np.broadcast_to(_UNSEEN * shown, across.shape)
