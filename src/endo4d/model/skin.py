"""Linear blend skinning: Gaussians that are moved by the nodes of a table of motion, as bones move a skin.

A `Scene` uses this in place of a deformation field, once the field has been baked into a table.
"""

from dataclasses import dataclass, replace

import numpy as np
import torch
from jaxtyping import Float, Float32, Int, Int32
from torch import Tensor

from endo4d.backends.binding import Binding
from endo4d.backends.cpu.deform import blend_keys
from endo4d.backends.gaussians import COLUMNS, MEAN
from endo4d.geometry.timeline import KeyTimes
from endo4d.model.motion import NODES_PER_GAUSSIAN, MotionTable


@dataclass(frozen=True, eq=False)
class Skin:
    """The nodes' motion as tensors, and each Gaussian's binding to those nodes."""

    timeline: KeyTimes
    changes: Float[Tensor, "key node column"]
    """Each node's change at each key time: of the mean alone (3 columns), or of a Gaussian's whole row."""
    binding: Binding
    """Each Gaussian's nodes and weights. It keeps those that it started with, and passes them on when it splits."""

    @classmethod
    def of(
        cls,
        table: MotionTable,
        corners: Int32[np.ndarray, "gaussian tap"],
        weights: Float32[np.ndarray, "gaussian tap"],
    ) -> "Skin":
        """Build a skin from a table, and from each Gaussian's node indices and weights."""
        binding = Binding(*(torch.tensor(np.ascontiguousarray(each)) for each in (table.places, corners, weights)))
        return cls(table.timeline, torch.from_numpy(np.ascontiguousarray(table.offsets)), binding)

    @classmethod
    def over(cls, table: MotionTable, means: Float[np.ndarray, "gaussian 3"]) -> "Skin":
        """Build a skin by binding Gaussians at these canonical positions to the table's nearest nodes."""
        return cls.of(table, *table.bind(means, taps=NODES_PER_GAUSSIAN).as_stored())

    def changes_at(self, weights: Float[Tensor, " key"]) -> Float[Tensor, "node 16"]:
        """Return each node's change of a whole row, at the time that these weights of the key times describe."""
        columns = np.s_[:] if self.changes.shape[2] == COLUMNS else MEAN
        if not weights.is_cpu:  # finding the active key times would make the host wait
            there = self.changes.new_zeros(self.changes.shape[1], COLUMNS)
            there[:, columns] = torch.tensordot(weights, self.changes, 1)
            return there
        first = range(COLUMNS)[columns].start
        return torch.from_numpy(blend_keys(self.changes.numpy(), weights.numpy(), first))

    def select(self, sources: Int[Tensor, " gaussian"]) -> "Skin":
        """Return the skin in which Gaussian i is bound as `sources[i]` was."""
        binding = self.binding
        return replace(self, binding=Binding(binding.nodes, binding.corners[sources], binding.weights[sources]))

    def to(self, device: torch.device) -> "Skin":
        """Return the skin on this device."""
        binding = Binding(
            *(each.to(device) for each in (self.binding.nodes, self.binding.corners, self.binding.weights))
        )
        return Skin(self.timeline, self.changes.to(device), binding)
