"""Where the started field cannot follow the tracks round a break, they take over from it."""

import numpy as np
import torch
from jaxtyping import Bool
from scipy.spatial import KDTree

from endo4d.estimate.tracks.neighbours import Neighbours
from endo4d.model.breaks import Breaks
from endo4d.model.scene import Scene
from endo4d.train.guide import Guide

_FOLLOWS = 0.75  # pixels from the tracks; at twice this the table takes over
_OVER_USUAL = 4.0  # times the median miss: less is the tracks' noise, which the field does well to ignore
_ALONG_RAY = 0.3  # depth errs more, and counts this much
_REACH = 0.35  # of the extent: how far from a break the field can be led astray
_JUDGED_FRAMES, _MARGIN_ROUNDS = 24, 3


def find_breaks(
    scene: Scene, guide: Guide, at_break: Bool[np.ndarray, " track"], strays: Bool[np.ndarray, " track"], pixel: float
) -> Breaks | None:
    """`pixel` is the length of one at the tissue."""
    assert scene.field
    if not (at_break & ~strays).any():
        return None
    places, offsets, times = guide.canonical.numpy()[~strays], guide.offsets.numpy()[:, ~strays], guide.times.numpy()
    frames = np.unique(np.linspace(0, len(times) - 1, _JUDGED_FRAMES).round().astype(int))
    wanted = places + offsets[frames]
    misses, rays = (scene.carry(places, times[frames]) - wanted) / pixel, wanted - guide.eyes.numpy()[frames, None]
    rays /= np.linalg.norm(rays, axis=2, keepdims=True) + 1e-30
    squares = (misses**2).sum(2) - (1 - _ALONG_RAY**2) * (misses * rays).sum(2) ** 2
    to_break = KDTree(places[at_break[~strays]]).query(places)[0]
    miss = np.sqrt(squares.mean(0).clip(0))
    unsure = 0 if guide.deviations is None else guide.deviations.numpy()[:, ~strays, 0].mean(0) / pixel
    failing = miss / np.maximum(max(_FOLLOWS, _OVER_USUAL * np.median(miss)), unsure) - 1
    failing = failing.clip(0, 1) * (to_break < _REACH * scene.extent)
    neighbours = Neighbours(places)
    shares = (4 * neighbours.blurred(failing[:, None], _MARGIN_ROUNDS)[:, 0] - 0.5).clip(0, 1)
    if not (is_node := neighbours.blurred(shares[:, None], 1)[:, 0] > 0).any():
        return None
    keys = times.searchsorted(np.array(scene.field.shape.timeline.times, np.float32))
    order = np.argsort(~is_node, kind="stable")
    return Breaks(*(torch.tensor(each).float() for each in (places[order], offsets[keys][:, is_node], shares[is_node])))
