"""The field's own losses, in the call that moves the Gaussians: each call costs a gradient as big as the planes."""

import numpy as np
import torch
from jaxtyping import Float
from torch import Tensor

from endo4d.backends import gaussians as spec
from endo4d.backends.replay import Feed, constant
from endo4d.train.config import Config
from endo4d.train.losses.tissue_priors import prior_loss
from endo4d.train.state import State

_SAMPLES = 1024  # of tracks or Gaussians
_STENCILS = 128
_PRIOR_UNIT = 1e-4  # the priors' weights are in pixels of track error; this is a pixel's worth in the loss


def draw_samples(
    state: State, config: Config, time: float, all_times: Float[np.ndarray, " frame"], random: np.random.Generator
) -> dict[str, np.ndarray]:
    """The host's part: where and when the field is asked, in the order of `evaluate_field`."""
    assert state.scene.field
    arrays, times = {}, [time]
    if config.loss.smoothness:
        arrays["gaussians"] = np.sort(random.integers(len(state.scene), size=_SAMPLES))
        now = random.uniform(all_times[0] - 1, all_times[-1])  # also where no frame was trained on
        times += [now, now + 1]
    if state.guide and config.flow.weight:
        when = int(random.integers(len(all_times)))
        arrays |= {"when": np.full(_SAMPLES, when), "tracks": state.guide.draw(_SAMPLES, random)}
        times.append(float(all_times[when]))
    if state.shell:
        arrays["shell"], arrays["turns"] = state.shell.draw(_STENCILS, random)
        times.append(time)
    return arrays | {"time_weights": state.scene.field.shape.timeline.matrix(times)}


def evaluate_field(state: State, config: Config, feed: Feed) -> tuple[Float[Tensor, "node 16"], Float[Tensor, ""]]:
    """The field at the nodes, and its losses."""
    scene, guide, shell = state.scene, state.guide, state.shell
    assert scene.field
    queries = {"nodes": scene.binding.nodes}
    if config.loss.smoothness:
        queries |= dict.fromkeys(["now", "next"], scene.rows.detach()[feed["gaussians"], spec.MEAN])
    if guide and config.flow.weight:
        queries["tracks"] = guide.canonical[feed["tracks"]]
    if shell:
        rest = shell.stencils(feed["shell"], feed["turns"])
        queries["shell"] = rest.flatten(0, 1)
    points = list(queries.values())
    instant = torch.cat([part.new_full((len(part),), k, dtype=torch.int64) for k, part in enumerate(points)])
    changes = scene.field.blended(torch.cat(points), feed["time_weights"], instant)
    answers, loss = dict(zip(queries, changes.split([*map(len, points)]), strict=True)), changes.new_zeros(())
    if config.loss.smoothness:
        lengths = range(spec.COLUMNS)[spec.MEAN]
        units = constant(tuple(scene.extent if k in lengths else 1.0 for k in range(spec.COLUMNS)), changes.device)
        loss = loss + config.loss.smoothness * ((answers["next"] - answers["now"]) / units).square().sum(1).mean()
    if guide and config.flow.weight:
        loss = loss + config.flow.weight * guide.error(answers["tracks"], feed["when"], feed["tracks"])
    if shell:
        loss = loss + _PRIOR_UNIT * prior_loss(rest, answers["shell"][:, spec.MEAN].view(-1, 7, 3), config.priors)
    return answers["nodes"], loss
