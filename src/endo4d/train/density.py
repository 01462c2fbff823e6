"""Adaptive density control: absgrad statistics, then split, clone and prune."""

from math import log

import numpy as np
import torch
from jaxtyping import Bool, Float, Int
from torch import Tensor

from endo4d.backends.gaussians import LOG_SCALE, MEAN, OPACITY, ROTATION, PackedCamera, Rows
from endo4d.backends.rows import centre_pixels
from endo4d.geometry.quaternions import rotation_matrices
from endo4d.model.scene import Scene
from endo4d.train.config import DensityConfig
from endo4d.train.optimiser import Optimiser

SPLIT_SHRINK = 1.6

Statistics = Float[Tensor, "2 gaussian"]
"""The sum of absgrad, and the number of steps that added to it."""


def observed(
    absgrad: Float[Tensor, " gaussian"], rows: Rows, view: PackedCamera, clear: Bool[Tensor, "row col"]
) -> Statistics:
    """Of one step, for the Gaussians that were drawn and are centred on a `clear` pixel."""
    index, _, inside = centre_pixels(rows, view, clear.shape)
    counted = inside & (absgrad > 0) & clear.view(-1)[index]
    return torch.stack([absgrad * counted, counted])


@torch.no_grad()
def adapt(
    scene: Scene,
    optimiser: Optimiser,
    statistics: Statistics,
    config: DensityConfig,
    most: int,
    random: np.random.Generator,
) -> None:
    """One round, which ends with at most `most` Gaussians unless there already were more."""
    size = scene.rows[:, LOG_SCALE].amax(1).exp() / scene.extent
    strongest = scene.rows[:, OPACITY] + (scene.curves.knots[..., OPACITY].amax(0) if scene.curves else 0)
    kept = (strongest.sigmoid() >= config.prune_opacity) & (size <= config.prune_size)
    if kept.sum() < len(kept) / 2:  # in a tiny or sparse scene the size rule would take everything
        kept = strongest.sigmoid() >= min(config.prune_opacity, float(strongest.sigmoid().max()))
    need = statistics[0] / statistics[1].clamp(min=1) * kept
    growth = max(min(most - int(kept.sum()), int((need > config.absgrad).sum())), 0)
    grown = torch.zeros_like(kept)
    grown[need.topk(growth).indices] = True

    copies = kept.long() + grown.long()
    split = grown & (size > config.split_size)
    first_child = (copies.cumsum(0) - copies)[split]
    parents = scene.rows[split]
    draws = torch.from_numpy(random.standard_normal((len(parents), 3), np.float32)).to(parents.device)
    draws *= parents[:, LOG_SCALE].exp()
    shift = (rotation_matrices(parents[:, ROTATION]) @ draws[..., None])[..., 0]

    select(scene, optimiser, torch.repeat_interleave(copies))
    for child, side in (first_child, 1), (first_child + 1, -1):
        scene.rows[child, MEAN] += side * shift
        scene.rows[child, LOG_SCALE] -= log(SPLIT_SHRINK)


def select(scene: Scene, optimiser: Optimiser, sources: Int[Tensor, " gaussian"]) -> None:
    """Make Gaussian i a copy of `sources[i]`, optimiser state included."""
    scene.rows, scene.harmonics = scene.rows.detach()[sources], scene.harmonics.detach()[sources]
    if scene.curves:
        scene.curves.knots = scene.curves.knots.index_select(1, sources)
    scene.skin = scene.skin and scene.skin.select(sources)
    for name in optimiser.moments.keys() & {"rows", "harmonics"}:
        optimiser.moments[name] = optimiser.moments[name].index_select(1, sources)
    scene.rebind()
