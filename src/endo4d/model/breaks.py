"""Motion where tissue breaks: layers that slide, lift and cover each other, and incisions.

The field is smooth, and cannot do that. There, a Gaussian follows the nearest few tracks of its own side instead.
"""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import torch
from jaxtyping import Float, Float32, Int
from scipy.spatial import KDTree
from torch import Tensor

from endo4d.backends.binding import Binding
from endo4d.backends.gaussians import COLUMNS, MEAN
from endo4d.backends.replay import constant

_ASKED, _TAPS = 8, 4
_COURSE_FRAMES = 8
_PARTED = 0.7  # of their distance: nodes whose motions differ by more lie on two sides of a break
_LEVELLING = 0.05  # of the spacing squared; it keeps a blend of nodes that lie in a row from running away
_REACH = 12.0  # spacings; further from every node, the field takes over


@dataclass(frozen=True, eq=False)
class Breaks:
    """A table of displacements, with a row for each of the field's key times."""

    places: Float[Tensor, "place 3"]
    """In canonical space. The first are the nodes; the rest mark tissue that the field moves alone."""
    offsets: Float[Tensor, "key node 3"]
    shares: Float[Tensor, " node"]
    """From 0 to 1: how far each takes over from the field."""

    @staticmethod
    def rules() -> dict[str, float]:
        """The numbers of `_blend`, for the web page's `carrier.js`."""
        return {"asked": _ASKED, "taps": _TAPS, "parted": _PARTED, "levelling": _LEVELLING, "reach": _REACH}

    def tensors(self) -> dict[str, Tensor]:
        return {f"breaks.{name}": getattr(self, name) for name in ("places", "offsets", "shares")}

    def to(self, device: torch.device) -> "Breaks":
        """Only the table moves: points are bound on the host."""
        return replace(self, offsets=self.offsets.to(device))

    def applied(self, changes: Float[Tensor, "n 16"], weights: Float[Tensor, " key"]) -> Float[Tensor, "n 16"]:
        """The field's `changes` at a `joined` binding's nodes, with the table's motion at its own."""
        kept = constant(tuple(float(column not in range(COLUMNS)[MEAN]) for column in range(COLUMNS)), changes.device)
        moved = torch.nn.functional.pad(torch.tensordot(weights, self.offsets, 1), (MEAN.start, COLUMNS - MEAN.stop))
        others, own = changes.split([len(changes) - len(moved), len(moved)])
        return torch.cat([others, torch.addcmul(moved, own, kept)])

    def joined(self, lattice: Binding, points: Float[Tensor, "point 3"]) -> Binding:
        """The points' binding to the field's lattice and to these nodes, which come last."""
        blend = self._blend(np.nan_to_num(points.detach().cpu().numpy()))
        corners, weights = (torch.from_numpy(each).to(points.device) for each in blend)
        return Binding(
            torch.cat([lattice.nodes, self.places[: len(self.shares)].to(points.device)]),
            torch.cat([lattice.corners, corners + len(lattice.nodes)], 1),
            torch.cat([lattice.weights * (1 - weights.sum(1, keepdim=True)), weights], 1),
        )

    def _blend(
        self, points: Float32[np.ndarray, "point 3"]
    ) -> tuple[Int[np.ndarray, "point tap"], Float32[np.ndarray, "point tap"]]:
        """Moving least squares, which carries a turn or a stretch exactly. The weights add up to a point's share."""
        corners, weights = np.zeros((len(points), _TAPS), np.int32), np.zeros((len(points), _TAPS), np.float32)
        everywhere, nodes, spacing, courses = self.index
        gap, first = everywhere.query(points, distance_upper_bound=_REACH * spacing, workers=-1)
        mine = np.flatnonzero(first < nodes.n)
        distance, near = nodes.query(points[mine], list(range(1, min(_ASKED, nodes.n) + 1)), workers=-1)
        places, first = self.places.numpy(), first[mine, None]
        apart = np.linalg.norm(places[near] - places[first], axis=2) + spacing / 2
        parted = np.linalg.norm(courses[near] - courses[first], axis=2) / (_PARTED * apart)
        near_share = np.exp(-(distance**2 - distance[:, :1] ** 2) / (spacing + distance[:, :1]) ** 2 - parted**4)
        best = np.argsort(-near_share, axis=1)[:, :_TAPS]
        near, near_share = (np.take_along_axis(each, best, 1) for each in (near, near_share.astype(np.float32)))
        near_share /= near_share.sum(1, keepdims=True)
        centre = np.einsum("nk,nki->ni", near_share, places[near])
        arms, lever = (places[near] - centre[:, None]) / spacing, (points[mine] - centre) / spacing
        lever /= np.maximum(np.linalg.norm(lever, axis=1, keepdims=True) / 1.5, 1)
        moments = (arms * near_share[..., None]).mT @ arms + np.float32(_LEVELLING) * np.eye(3, dtype=np.float32)
        slopes = arms @ np.linalg.solve(moments, lever[..., None])
        share = (near_share * self.shares.numpy()[near]).sum(1) * (3 - 3 * gap[mine] / (_REACH * spacing)).clip(0, 1)
        corners[mine, : best.shape[1]] = near
        weights[mine, : best.shape[1]] = near_share * (1 + slopes[..., 0]) * share[:, None]
        return corners, weights

    @cached_property
    def index(self) -> tuple[KDTree, KDTree, float, Float32[np.ndarray, "node course"]]:
        """Trees of all places and of the nodes, their spacing, and each node's motion as one short vector."""
        places, keys = self.places.numpy(), np.linspace(0, len(self.offsets) - 1, _COURSE_FRAMES).round().astype(int)
        everywhere = KDTree(places)
        spacing = float(np.median(everywhere.query(places[::8], [3])[0]))
        courses = self.offsets.cpu().numpy()[keys].swapaxes(0, 1).reshape(len(self.shares), -1) / _COURSE_FRAMES**0.5
        return everywhere, KDTree(places[: len(self.shares)]), spacing, courses
