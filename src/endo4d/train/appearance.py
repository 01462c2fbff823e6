"""Starting the colour curves from the frames, and bridging the times when a Gaussian is hidden."""

from collections.abc import Iterator

import numpy as np
import torch
from jaxtyping import Bool, Float
from torch import Tensor

from endo4d.backends.gaussians import APPEARANCE, COLOR, centres
from endo4d.data.clip import DecodedClip
from endo4d.geometry.timeline import Timeline
from endo4d.imaging.sampling import lands_on, sample, shrink_mask
from endo4d.model.scene import Curves, Scene

_REACH_PIXELS = 4  # a Gaussian centred this far inside a tool still shows beside it
_HALO = 0.04  # of the frame's longer side
_STIFFNESS = 0.02  # keeps knots between frames from ringing


def _pixels(scene: Scene, clip: DecodedClip) -> Iterator[Float[np.ndarray, "gaussian 2"]]:
    """Per frame, where each Gaussian's centre falls; NaN behind the camera."""
    for index, time in enumerate(clip.times):
        yield centres(scene.rows_at(float(time)), clip.camera(index))


@torch.no_grad()
def start_curves(scene: Scene, clip: DecodedClip, timeline: Timeline) -> Curves:
    """Fit each Gaussian's curve to the colours along its path. Its mean colour goes to its row."""
    colors, seen = torch.empty(len(clip), len(scene), 3), np.empty((len(clip), len(scene)), bool)
    gains = torch.ones(len(clip), len(scene) if scene.light else 1, 1)
    for index, time in enumerate(clip.times.tolist()):
        pixels = centres(rows := scene.rows_at(time), clip.camera(index))
        seen[index] = lands_on(shrink_mask(clip.tissue[index], 1), pixels)
        colors[index] = torch.from_numpy(sample(clip.color[index].astype(np.float32), pixels)) / 255
        if scene.light:
            gains[index, :, 0] = scene.light.gains(rows, torch.from_numpy(scene.light.state_at(time)))
    bridge(colors.div_(gains), seen, ~seen)
    never = torch.from_numpy(~seen.any(0))
    colors[:, never] = scene.rows[never, COLOR]
    scene.rows[:, COLOR] = colors.mean(0)
    colors.sub_(scene.rows[:, COLOR]).mul_(gains)

    basis, steps = timeline.matrix(clip.times).astype(np.float64), np.diff(np.eye(timeline.knots), axis=0)
    knots_from_frames = torch.tensor(np.linalg.solve(basis.T @ basis + _STIFFNESS * steps.T @ steps, basis.T)).float()
    knots = torch.zeros(timeline.knots, len(scene), APPEARANCE)
    knots[..., COLOR] = torch.tensordot(knots_from_frames, colors, 1)
    return Curves(timeline, knots)


@torch.no_grad()
def bridge_hidden_knots(scene: Scene, clip: DecodedClip) -> None:
    """Knots of times under a tool give way to a blend of those before and after.

    Where it can, the blend is of times well clear of tools, whose blur and shadow reach past any mask.
    """
    assert scene.curves
    showing, clean = np.empty((2, len(clip), len(scene)), bool)
    for index, (tissue, pixels) in enumerate(zip(clip.tissue, _pixels(scene, clip), strict=True)):
        showing[index] = ~lands_on(shrink_mask(~tissue, _REACH_PIXELS), pixels)
        clean[index] = lands_on(shrink_mask(tissue, _HALO * max(tissue.shape)), pixels)
    basis = torch.from_numpy(scene.curves.timeline.matrix(clip.times))
    showing, clean = (((basis / basis.sum(0)).T @ torch.from_numpy(each).float()).numpy() for each in (showing, clean))
    hidden, sources = showing < 0.1, clean > 0.9
    bridge(scene.curves.knots, np.where(sources.any(0), sources, ~hidden), hidden)


def bridge(
    values: Float[Tensor, "time n channel"], known: Bool[np.ndarray, "time n"], wanted: Bool[np.ndarray, "time n"]
) -> None:
    """Set the `wanted` values, in place, linearly between the nearest known ones; past those the ends hold."""
    count, gaps = len(known), np.flatnonzero(known.any(0) & wanted.any(0))
    known, times = known[:, gaps], np.arange(count, dtype=np.int32)[:, None]
    last = np.maximum.accumulate(np.where(known, times, -1))
    following = np.minimum.accumulate(np.where(known, times, count)[::-1])[::-1]
    array = values.numpy()
    for time in range(count):
        hidden = wanted[time, gaps]
        before, after, which = last[time, hidden], following[time, hidden], gaps[hidden]
        before, after = np.where(before < 0, after, before), np.where(after == count, before, after)
        share = ((time - before) / np.maximum(after - before, 1))[:, None].astype(np.float32)
        array[time, which] = array[before, which] + share * (array[after, which] - array[before, which])
