"""Following tissue points in 3D, by the model's motion alone."""

import numpy as np
from jaxtyping import Float
from scipy.spatial import KDTree

from endo4d.geometry.camera import Camera
from endo4d.prepare.pixels import fill, sample
from endo4d.render.interface import COVERAGE, DEPTH, MEAN
from endo4d.scene.scene import Scene

_NEIGHBOURS = 8
_REFINEMENTS = 4


def track_pixels(
    scene: Scene, camera: Camera, time: float, pixels: Float[np.ndarray, "point 2"], times: Float[np.ndarray, " time"]
) -> Float[np.ndarray, "time point 3"]:
    """World paths of the tissue that `camera` shows at these (x, y) at `time`. They pass through those pixels."""
    picture = scene.render(time, camera).numpy()
    surface = camera.unproject(pixels, sample(fill(picture[DEPTH], picture[COVERAGE] > 0), pixels))

    # The field maps canonical space to each instant. Invert it, starting from the nearest Gaussians.
    canonical_means = scene.rows.detach()[:, MEAN].numpy()
    means = scene.carry(canonical_means, [time])[0]
    nearest = KDTree(means).query(surface, k=list(range(1, min(_NEIGHBOURS, len(means)) + 1)))[1]
    canonical = surface - np.median((means - canonical_means)[nearest], axis=1)
    miss = surface - scene.carry(canonical, [time])[0]
    for _ in range(_REFINEMENTS):
        tried = canonical + miss
        tried_miss = surface - scene.carry(tried, [time])[0]
        better = np.linalg.norm(tried_miss, axis=1) < np.linalg.norm(miss, axis=1)  # it can diverge at a fold
        canonical[better], miss[better] = tried[better], tried_miss[better]
    return scene.carry(canonical, times) + miss
