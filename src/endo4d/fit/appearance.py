"""Starting the colour curves from the frames, and bridging the times when a Gaussian is hidden."""

from collections.abc import Iterator

import numpy as np
import torch
from jaxtyping import Bool, Float
from torch import Tensor

from endo4d.clips.clip import Clip
from endo4d.prepare.pixels import lands_on, sample, shrink_mask
from endo4d.render.interface import COLOR, centres
from endo4d.scene.deform import APPEARANCE
from endo4d.scene.scene import Curves, Scene
from endo4d.scene.timeline import Timeline

_REACH_PIXELS = 4  # a Gaussian centred this far inside a tool still shows beside it
_STIFFNESS = 0.02  # keeps knots between frames from ringing


def _pixels(scene: Scene, clip: Clip) -> Iterator[Float[np.ndarray, "gaussian 2"]]:
    """Per frame, where each Gaussian's centre falls; NaN behind the camera."""
    for index, time in enumerate(clip.frames):
        yield centres(scene.rows_at(float(time)), clip.camera(index))


@torch.no_grad()
def start_curves(scene: Scene, clip: Clip, timeline: Timeline) -> Curves:
    """Fit each Gaussian's curve to the colours along its path. Its mean colour goes to its row."""
    colors, seen = torch.empty(len(clip), len(scene), 3), np.empty((len(clip), len(scene)), bool)
    for index, pixels in enumerate(_pixels(scene, clip)):
        seen[index] = lands_on(shrink_mask(clip.tissue[index], 1), pixels)
        colors[index] = torch.from_numpy(sample(clip.color[index].astype(np.float32), pixels)) / 255
    bridge(colors, seen)
    never = torch.from_numpy(~seen.any(0))
    colors[:, never] = scene.rows[never, COLOR]
    scene.rows[:, COLOR] = colors.mean(0)
    colors -= scene.rows[:, COLOR]

    basis, steps = timeline.matrix(clip.frames).astype(np.float64), np.diff(np.eye(timeline.knots), axis=0)
    knots_from_frames = torch.tensor(np.linalg.solve(basis.T @ basis + _STIFFNESS * steps.T @ steps, basis.T)).float()
    knots = torch.zeros(timeline.knots, len(scene), APPEARANCE)
    knots[..., COLOR] = torch.tensordot(knots_from_frames, colors, 1)
    return Curves(timeline, knots)


@torch.no_grad()
def bridge_hidden_knots(scene: Scene, clip: Clip) -> None:
    """Knots that the pictures barely constrained give way to a blend of those before and after."""
    assert scene.curves
    deep_in_tools = (shrink_mask(~tissue, _REACH_PIXELS) for tissue in clip.tissue)
    seen = torch.from_numpy(~np.stack(list(map(lands_on, deep_in_tools, _pixels(scene, clip))))).float()
    basis = torch.from_numpy(scene.curves.timeline.matrix(clip.frames))
    bridge(scene.curves.knots, ((basis.T @ seen) >= 0.1 * basis.sum(0)[:, None]).numpy())


def bridge(values: Float[Tensor, "time n channel"], known: Bool[np.ndarray, "time n"]) -> None:
    """In place, linearly between the nearest known times; the ends hold. What is never known stays as it is."""
    count, gaps = len(known), np.flatnonzero(known.any(0) & ~known.all(0))
    known, times = known[:, gaps], np.arange(count, dtype=np.int32)[:, None]
    last = np.maximum.accumulate(np.where(known, times, -1))
    following = np.minimum.accumulate(np.where(known, times, count)[::-1])[::-1]
    array = values.numpy()
    for time in range(count):
        hidden = ~known[time]
        before, after, which = last[time, hidden], following[time, hidden], gaps[hidden]
        before, after = np.where(before < 0, after, before), np.where(after == count, before, after)
        share = ((time - before) / np.maximum(after - before, 1))[:, None].astype(np.float32)
        array[time, which] = array[before, which] + share * (array[after, which] - array[before, which])
