"""Adaptive density control: gather absgrad statistics, then split, clone and prune Gaussians.

Absgrad is the sum over pixels of a Gaussian's absolute screen-space gradient. The trainer calls both parts.
"""

from math import log

import numpy as np
import torch
from jaxtyping import Bool, Float, Int
from torch import Tensor

from endo4d.backends.gaussians import LOG_SCALE, MEAN, OPACITY, ROTATION, PackedCamera, Rows
from endo4d.backends.rows import find_centre_pixels
from endo4d.geometry.quaternions import to_rotation_matrices
from endo4d.model.scene import Scene
from endo4d.train.config import DensityConfig
from endo4d.train.optimiser import Optimiser
from endo4d.train.options import TRAINING

Statistics = Float[Tensor, "2 gaussian"]
"""For each Gaussian: the sum of its absgrad, and the number of steps that added to the sum."""


def gather_statistics(
    absgrad: Float[Tensor, " gaussian"], rows: Rows, view: PackedCamera, clear: Bool[Tensor, "row col"]
) -> Statistics:
    """Return one step's statistics. Only Gaussians that were drawn and are centred on a `clear` pixel count."""
    index, _, inside = find_centre_pixels(rows, view, clear.shape)
    counted = inside & (absgrad > 0) & clear.view(-1)[index]
    return torch.stack([absgrad * counted, counted])


@torch.no_grad()
def adapt_density(
    scene: Scene,
    optimiser: Optimiser,
    statistics: Statistics,
    config: DensityConfig,
    max_count: int,
    random: np.random.Generator,
) -> None:
    """Split, clone and prune once, in place. At most `max_count` Gaussians remain, unless more survive pruning."""
    size = scene.rows[:, LOG_SCALE].amax(1).exp() / scene.extent
    peak_opacity = scene.rows[:, OPACITY] + (scene.curves.knots[..., OPACITY].amax(0) if scene.curves else 0)
    kept = (peak_opacity.sigmoid() >= config.prune_opacity) & (size <= config.prune_size)
    if kept.sum() < len(kept) / 2:  # in a tiny or sparse scene the size rule would take everything
        kept = peak_opacity.sigmoid() >= min(config.prune_opacity, float(peak_opacity.sigmoid().max()))
    mean_absgrad = statistics[0] / statistics[1].clamp(min=1) * kept
    growth = max(min(max_count - int(kept.sum()), int((mean_absgrad > config.absgrad).sum())), 0)
    grown = torch.zeros_like(kept)
    grown[mean_absgrad.topk(growth).indices] = True

    copies = kept.long() + grown.long()
    split = grown & (size > config.split_size)
    first_child = (copies.cumsum(0) - copies)[split]
    parents = scene.rows[split]
    samples = torch.from_numpy(random.standard_normal((len(parents), 3), np.float32)).to(parents.device)
    samples *= parents[:, LOG_SCALE].exp()
    offset = (to_rotation_matrices(parents[:, ROTATION]) @ samples[..., None])[..., 0]

    select_gaussians(scene, optimiser, torch.repeat_interleave(copies))
    for child, sign in (first_child, 1), (first_child + 1, -1):
        scene.rows[child, MEAN] += sign * offset
        scene.rows[child, LOG_SCALE] -= log(TRAINING.split_shrink_factor)


def select_gaussians(scene: Scene, optimiser: Optimiser, sources: Int[Tensor, " gaussian"]) -> None:
    """Make Gaussian i a copy of `sources[i]`, optimiser state included."""
    scene.rows, scene.harmonics = scene.rows.detach()[sources], scene.harmonics.detach()[sources]
    if scene.curves:
        scene.curves.knots = scene.curves.knots.index_select(1, sources)
    scene.skin = scene.skin and scene.skin.select(sources)
    for name in optimiser.moments.keys() & {"rows", "harmonics"}:
        optimiser.moments[name] = optimiser.moments[name].index_select(1, sources)
    scene.rebind()
