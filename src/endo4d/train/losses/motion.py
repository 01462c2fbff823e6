"""Evaluate the deformation field once per training step, both to move the Gaussians and for all its own losses.

One call serves them all, because each call costs a gradient as large as the field's planes.
"""

from collections.abc import Callable

import numpy as np
import torch
from jaxtyping import Float
from torch import Tensor

from endo4d.backends.replay import DeviceInputs
from endo4d.train.config import Config
from endo4d.train.losses.field_term import FieldTerm
from endo4d.train.losses.guidance import GuidanceTerm
from endo4d.train.losses.shell import ShellTerm
from endo4d.train.losses.velocity import VelocityTerm
from endo4d.train.state import State

FIELD_TERMS: list[Callable[[State, Config], FieldTerm]] = [VelocityTerm, GuidanceTerm, ShellTerm]


def sample_field_inputs(
    state: State, config: Config, time: float, all_times: Float[np.ndarray, " frame"], random: np.random.Generator
) -> dict[str, np.ndarray]:
    """Choose, on the host, the points and times for all losses on the field, in the order `evaluate_field` expects."""
    assert state.scene.field
    arrays, times = dict[str, np.ndarray](), [time]
    for term in _active_terms(state, config):
        term_arrays, term_times = term.sample(time, all_times, random)
        arrays |= term_arrays
        times += term_times
    return arrays | {"time_weights": state.scene.field.shape.timeline.matrix(times)}


def evaluate_field(
    state: State, config: Config, feed: DeviceInputs
) -> tuple[Float[Tensor, "node 16"], Float[Tensor, ""]]:
    """Return the field's output at the nodes that move the Gaussians, and the sum of the losses on the field.

    `feed` holds the arrays of `sample_field_inputs`, on the device.
    """
    assert state.scene.field
    queries = [(term, term.points(feed)) for term in _active_terms(state, config)]
    points = [state.scene.binding.nodes, *(part for _, parts in queries for part in parts)]
    time_index = torch.cat([part.new_full((len(part),), k, dtype=torch.int64) for k, part in enumerate(points)])
    changes = state.scene.field.blended(torch.cat(points), feed["time_weights"], time_index)
    outputs = iter(changes.split([len(part) for part in points]))
    at_nodes, loss = next(outputs), changes.new_zeros(())
    for term, parts in queries:
        loss = loss + term.loss(feed, parts, [next(outputs) for _ in parts])
    return at_nodes, loss


def _active_terms(state: State, config: Config) -> list[FieldTerm]:
    return [term for make in FIELD_TERMS if (term := make(state, config)).is_on]
