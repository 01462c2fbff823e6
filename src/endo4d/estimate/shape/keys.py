"""Key frames: those between which the view has moved enough to show parallax."""

from dataclasses import dataclass

import numpy as np

from endo4d.data.clip import DecodedClip
from endo4d.estimate.flow.protocol import SHARED_SIDE, FlowEstimator
from endo4d.estimate.shape.links import CELL
from endo4d.imaging.optical_flow import Flow
from endo4d.imaging.robust import percentile
from endo4d.imaging.sampling import fill, resize, size_within, warp

COARSE, FINE = 160, 320
"""The longer sides of the two sizes at which frames are matched."""
_NEAREST, _APART, _FURTHEST = 0.003, 0.035, 0.08  # of the longer side, which most of the tissue moves less than
_FEWEST_KEYS, _MOST_KEYS = 7, 36


def look_size(clip: DecodedClip, side: int) -> tuple[int, int]:
    """Within `side`, in whole cells."""
    width, height = size_within(clip.tissue.shape[1:], side)
    return CELL * max(round(width / CELL), 3), CELL * max(round(height / CELL), 3)


@dataclass(frozen=True, eq=False)
class KeyFrames:
    indices: list[int]
    """The first and the last frame are among them."""
    chained: list[Flow]
    """For each frame, the flow that has added up since the key before, on the nodes of the coarse look.

    It is only a start: it drifts, and falls short on faint tissue.
    """


def key_frames(clip: DecodedClip, flow: FlowEstimator) -> KeyFrames:
    """Closer together if there would be few, since two views can hardly tell a camera from deformation."""
    steps, size = _steps(clip, flow), look_size(clip, COARSE)
    apart = _APART * max(size)
    while len((keys := _spaced(steps, apart)).indices) > _MOST_KEYS and apart < _FURTHEST * max(size):
        apart *= 1.3
    while len(keys.indices) < min(_FEWEST_KEYS, len(clip)) and apart > _NEAREST * max(size):
        keys = _spaced(steps, apart := apart / 1.5)
    return keys


def furthest_shift(clip: DecodedClip, flow: FlowEstimator) -> float:
    """How far nearly all the first frame's tissue ever gets from its place, as a share of the longer side."""
    if len(clip) < 2:
        return 0.0
    shifts = (percentile(np.linalg.norm(each, axis=2), 20) for each in _spaced(_steps(clip, flow), np.inf).chained)
    return max(shifts) / max(look_size(clip, COARSE))


def _steps(clip: DecodedClip, flow: FlowEstimator) -> list[Flow]:
    shared, size = size_within(clip.tissue.shape[1:], SHARED_SIDE), look_size(clip, COARSE)
    grid, steps = (size[0] // CELL, size[1] // CELL), []
    for index in range(1, len(clip)):
        tissue = resize((clip.tissue[index - 1] & clip.tissue[index]).astype(np.float32), *grid) > 0.99
        step = fill(resize(flow.between(clip, index - 1, index, shared), *grid), tissue)
        steps.append(step * np.divide(size, shared, dtype=np.float32))
    return steps


def _spaced(steps: list[Flow], apart: float) -> KeyFrames:
    indices, chained = [0], [np.zeros_like(steps[0])]
    for index, step in enumerate(steps, 1):
        so_far = chained[0] if indices[-1] == index - 1 else chained[-1]
        chained.append(so_far + warp(step, so_far / CELL))
        if index == len(steps) or percentile(np.linalg.norm(chained[-1], axis=2), 70) > apart:
            indices.append(index)
    return KeyFrames(indices, chained)


def inverted(flow: Flow) -> Flow:
    """On nodes, for a smooth flow."""
    back = -flow
    for _ in range(4):
        back = -warp(flow, back / CELL)
    return back
