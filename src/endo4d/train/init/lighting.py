"""Fit a model of the endoscope's light to how the brightness of the same tissue changes as the camera moves.

`start.py` calls this before the colour curves are initialised, so that they need not explain the lighting.
"""

import numpy as np
from jaxtyping import Float

from endo4d.data.clip import DecodedClip
from endo4d.imaging.points import is_on_mask, sample_bilinear
from endo4d.imaging.sampling import shrink_mask
from endo4d.model.light import Light
from endo4d.model.motion import MotionFunction
from endo4d.shared_options import SHARED
from endo4d.train.init.options import SCENE_INIT


def fit_light(canonical: Float[np.ndarray, "gaussian 3"], carry: MotionFunction, clip: DecodedClip) -> Light | None:
    """Return the light, or None if too little tissue is seen. `carry` moves canonical points to given times.

    It is a weighted least-squares fit of: log brightness = albedo + exposure - falloff * log distance + beam * log
    cosine off the optical axis.
    """
    options = SCENE_INIT.light
    sampled, observations = canonical[:: -(-len(canonical) // options.max_points)], []
    for index, points in enumerate(carry(sampled, clip.times)):
        camera = clip.camera(index)
        (pixels, depth), distance = camera.project(points), np.linalg.norm(points - camera.position, axis=1)
        color = sample_bilinear(clip.color[index], pixels)
        seen = is_on_mask(shrink_mask(clip.tissue[index], 2), pixels) & (depth > 0)
        seen &= (color.mean(1) > SHARED.dark_levels) & (color.max(1) < SHARED.clipped_levels)
        point = np.flatnonzero(seen)
        logs = np.log([color[seen].mean(1), 1 / distance[seen], depth[seen] / distance[seen]])
        observations.append((np.full(len(point), index), point, logs))
    frame, point, logs = (np.concatenate(parts, -1) for parts in zip(*observations, strict=True))
    if len(frame) < 10 * len(clip):
        return None

    def group_means(values: np.ndarray, groups: np.ndarray, count: int) -> np.ndarray:
        sums = np.stack([np.bincount(groups, each, count) for each in values])
        return sums / np.bincount(groups, None, count).clip(1)

    residuals, per_frame = logs.copy(), np.zeros((3, len(clip)))
    # Alternate demeaning removes each point's albedo and each frame's exposure (two-way fixed effects).
    for _ in range(options.demeaning_iterations):
        residuals -= group_means(residuals, point, len(sampled))[:, point]
        per_frame += (step := group_means(residuals, frame, len(clip)))
        residuals -= step[:, frame]
    weighted = residuals[1:] / (1 + (residuals[0] / 0.2) ** 2)
    exponents = np.linalg.solve(
        weighted @ residuals[1:].T + options.ridge_weight * len(frame) * np.eye(2), weighted @ residuals[0]
    )
    exponents = exponents.clip(0, (options.max_falloff_exponent, options.max_beam_exponent))
    observed_frames = np.unique(frame)
    exposures = np.interp(
        range(len(clip)), observed_frames, (per_frame[0] - exponents @ per_frame[1:])[observed_frames]
    )
    exposures -= np.mean(exposures[frame] + exponents @ logs[1:])  # so that the mean log gain is 0
    positions, axes = (tuple(map(tuple, clip.world_from_camera[:, :3, column].tolist())) for column in (3, 2))
    return Light(tuple(clip.times.tolist()), positions, axes, tuple(exposures.tolist()), *exponents.tolist())
