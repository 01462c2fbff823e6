"""The field's own losses, in the call that moves the Gaussians: each call costs a gradient as big as the planes."""

from collections.abc import Callable

import numpy as np
import torch
from jaxtyping import Float
from torch import Tensor

from endo4d.backends.replay import Feed
from endo4d.train.config import Config
from endo4d.train.losses.field_term import FieldTerm
from endo4d.train.losses.guidance import GuidanceTerm
from endo4d.train.losses.shell import ShellTerm
from endo4d.train.losses.velocity import VelocityTerm
from endo4d.train.state import State

FIELD_TERMS: list[Callable[[State, Config], FieldTerm]] = [
    VelocityTerm,
    GuidanceTerm,
    ShellTerm,
]


def draw_samples(
    state: State, config: Config, time: float, all_times: Float[np.ndarray, " frame"], random: np.random.Generator
) -> dict[str, np.ndarray]:
    """The host's part: where and when the field is asked, in the order of `evaluate_field`."""
    assert state.scene.field
    arrays, times = dict[str, np.ndarray](), [time]
    for term in _terms(state, config):
        own_arrays, own_times = term.draw(time, all_times, random)
        arrays |= own_arrays
        times += own_times
    return arrays | {"time_weights": state.scene.field.shape.timeline.matrix(times)}


def evaluate_field(state: State, config: Config, feed: Feed) -> tuple[Float[Tensor, "node 16"], Float[Tensor, ""]]:
    """The field at the nodes, and its losses."""
    assert state.scene.field
    asked = [(term, term.points(feed)) for term in _terms(state, config)]
    points = [state.scene.binding.nodes, *(part for _, parts in asked for part in parts)]
    instant = torch.cat([part.new_full((len(part),), k, dtype=torch.int64) for k, part in enumerate(points)])
    changes = state.scene.field.blended(torch.cat(points), feed["time_weights"], instant)
    answers = iter(changes.split([len(part) for part in points]))
    at_nodes, loss = next(answers), changes.new_zeros(())
    for term, parts in asked:
        loss = loss + term.loss(feed, parts, [next(answers) for _ in parts])
    return at_nodes, loss


def _terms(state: State, config: Config) -> list[FieldTerm]:
    return [term for make in FIELD_TERMS if (term := make(state, config)).is_on]
