"""Finding the light from how the same tissue's brightness changes as the camera moves."""

import numpy as np
from jaxtyping import Float

from endo4d.data.clip import DecodedClip
from endo4d.imaging.sampling import lands_on, sample, shrink_mask
from endo4d.model.light import Light
from endo4d.model.motion import Carry

_POINTS, _ROUNDS = 2000, 30
_DARKEST, _BRIGHTEST = 12, 235  # grey levels that still follow the light
_MOST_FALLOFF, _MOST_BEAM = 1.2, 6.0
_DOUBT = 1e-4  # of an observation; where the camera hardly moves, it keeps both powers near 0


def find_light(canonical: Float[np.ndarray, "gaussian 3"], carry: Carry, clip: DecodedClip) -> Light | None:
    """By least squares on log brightness = the point's own + exposure - falloff log distance + beam log cosine."""
    some, found = canonical[:: -(-len(canonical) // _POINTS)], []
    for index, points in enumerate(carry(some, clip.times)):
        camera = clip.camera(index)
        (pixels, depth), distance = camera.project(points), np.linalg.norm(points - camera.position, axis=1)
        color = sample(clip.color[index], pixels)
        seen = lands_on(shrink_mask(clip.tissue[index], 2), pixels) & (depth > 0)
        seen &= (color.mean(1) > _DARKEST) & (color.max(1) < _BRIGHTEST)
        point = np.flatnonzero(seen)
        logs = np.log([color[seen].mean(1), 1 / distance[seen], depth[seen] / distance[seen]])
        found.append((np.full(len(point), index), point, logs))
    frame, point, logs = (np.concatenate(parts, -1) for parts in zip(*found, strict=True))
    if len(frame) < 10 * len(clip):
        return None

    def means(values: np.ndarray, by: np.ndarray, count: int) -> np.ndarray:
        return np.stack([np.bincount(by, each, count) for each in values]) / np.bincount(by, None, count).clip(1)

    rest, per_frame = logs.copy(), np.zeros((3, len(clip)))
    for _ in range(_ROUNDS):  # takes away what goes with the point alone, and with the frame alone
        rest -= means(rest, point, len(some))[:, point]
        per_frame += (step := means(rest, frame, len(clip)))
        rest -= step[:, frame]
    weighted = rest[1:] / (1 + (rest[0] / 0.2) ** 2)
    powers = np.linalg.solve(weighted @ rest[1:].T + _DOUBT * len(frame) * np.eye(2), weighted @ rest[0])
    powers = powers.clip(0, (_MOST_FALLOFF, _MOST_BEAM))
    lit = np.unique(frame)
    exposures = np.interp(range(len(clip)), lit, (per_frame[0] - powers @ per_frame[1:])[lit])
    exposures -= np.mean(exposures[frame] + powers @ logs[1:])  # so that the usual gain is 1
    places, axes = (tuple(map(tuple, clip.world_from_camera[:, :3, column].tolist())) for column in (3, 2))
    return Light(tuple(clip.times.tolist()), places, axes, tuple(exposures.tolist()), *powers.tolist())
