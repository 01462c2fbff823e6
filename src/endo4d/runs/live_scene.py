"""The scene of a window that `live_window.py` wrote."""

import zlib

import numpy as np
import torch
from torch import Tensor

from endo4d.backends import gaussians as spec
from endo4d.backends.shapes import require
from endo4d.geometry.timeline import KeyTimes, Timeline
from endo4d.model.breaks import Breaks
from endo4d.model.scene import Curves, Scene
from endo4d.model.table import COVERAGE_FLOOR, MotionTable, round_rows
from endo4d.runs.live_window import COLOR_BITS

_GONE = -24.0  # takes an opacity's logit to nothing
_MOST_FRAMES = 255


def live_scene(tensors: dict[str, Tensor], times: list[float], *, curves: bool) -> Scene:
    """Without `curves`, it has no colour."""
    means, sizes, places = (tensors[f"live.{name}"] for name in ("means", "sizes", "places"))
    count, corners, weights = len(means), tensors["live.corners"].int(), tensors["live.weights"].float()
    if not (0 <= corners.min() <= corners.max() < len(places) and 0 < len(times) <= _MOST_FRAMES):
        raise ValueError("its Gaussians do not fit its nodes or its frames")
    offsets = torch.zeros(len(times), len(places), 3)
    offsets[:, tensors["live.moving"]] = tensors["live.offsets"].float()
    nodes = Breaks(require(places, len(places), 3), offsets, torch.ones(len(places)))
    weights = require(weights / weights.sum(1, keepdim=True), count, 4)
    table = MotionTable(KeyTimes(tuple(times)), nodes, require(corners, count, 4, dtype=torch.int32), weights)
    extent = float((places.amax(0) - places.amin(0)).norm() / 2 + sizes.max())
    rows = round_rows(means, sizes)
    scene = Scene(rows, torch.empty(count, 3, 0), None, None, extent, COVERAGE_FLOOR, table=table)
    if curves:
        knots = _appearance(tensors, len(times), count)
        rows[:, spec.COLOR] = knots[0, :, spec.COLOR]
        knots[..., spec.COLOR] -= rows[:, spec.COLOR]
        scene.curves = Curves(Timeline(tuple(times), len(times), 1), knots) if len(times) > 1 else None
    return scene


def _appearance(tensors: dict[str, Tensor], frames: int, count: int) -> Tensor:
    """For each frame and Gaussian: what is added to its opacity, and its colour."""
    inflated = zlib.decompressobj().decompress(tensors["live.colors"].numpy().tobytes(), frames * count * 3 + 1)
    changes = np.frombuffer(inflated, np.uint8).reshape(frames, count, 3).copy()
    for channel in 0, 2:
        changes[..., channel] += changes[..., 1]
    levels = torch.from_numpy(changes.cumsum(0, np.uint8))
    (first, length), frame = tensors["live.lives"].long(), torch.arange(frames)[:, None]
    levels = torch.where((frame < first)[..., None], levels[first, torch.arange(count)], levels)
    knots = torch.empty(frames, count, spec.APPEARANCE)
    knots[..., spec.OPACITY] = _GONE * ((frame < first) | (frame >= first + length))
    knots[..., spec.COLOR] = ((levels << COLOR_BITS) + ((1 << COLOR_BITS) - 1) / 2) / 255
    return knots
