"""Reproduce the motion of runs before format 8 as a table of motion, for `runs/saved.py`.

Those runs stored three things: a deformation field; a table that replaced it at breaks (tears, and the edges of sliding
layers); and, in anchoring.npz, corrections that only measurements used.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np
import torch
from jaxtyping import Float, Float32
from scipy.sparse import csr_array

from endo4d.backends.binding import Binding
from endo4d.backends.gaussians import MEAN
from endo4d.geometry.nearest import build_tree
from endo4d.geometry.similarity import Similarity
from endo4d.geometry.timeline import KeyTimes
from endo4d.model.field import Field
from endo4d.model.motion import NODES_PER_GAUSSIAN, Deviations, MotionFunction, MotionTable, PointBinding, Points, Times
from endo4d.model.scene import Scene
from endo4d.model.skin import Skin
from endo4d.runs.compact import Arrays
from endo4d.runs.stored import StoredModel
from endo4d.runs.upgrades.arrays import read_anchoring
from endo4d.train.baking import compute_deviations, sample_field, weigh_nearest

_BREAK_RADIUS_SPACINGS = 12.0
"""Further than this from every node of the breaks, those formats used the field alone."""
_CORRECTION_SIGMA_SPACINGS = 0.45
"""The standard deviation of the Gaussian with which those formats blended their corrections."""
_STEPS_PER_PIXEL = 16
"""Corrections are stored as integers, in these fractions of a pixel."""
_INVERSION_ITERATIONS = 4
"""The fixed-point iterations with which those formats inverted the field."""


class _FieldWithBreaks:
    """A field blended with the table that replaced it at breaks.

    The first of the stored positions are that table's nodes. The rest mark tissue that the field moved alone.
    """

    def __init__(self, deformation: Field, model: StoredModel) -> None:
        self._field, timeline = deformation, deformation.shape.timeline
        self._table_weights, positions = model.floats("breaks.shares", None), model.floats("breaks.places", None, 3)
        offsets = model.floats("breaks.offsets", timeline.knots, len(self._table_weights), 3)
        self._table, self._tree = (
            MotionTable(timeline, positions[: len(self._table_weights)], offsets),
            build_tree(positions),
        )
        vars(self._table)["spacing"] = float(np.median(self._tree.query(positions[::8], [3])[0]))

    @torch.no_grad()
    def skin(self, points: Points, timeline: KeyTimes) -> Skin:
        """Return a binding of the points to the field's lattice and the breaks' nodes, which reproduces the blend."""
        table, lattice = self._table, self._field.bind(torch.tensor(points, dtype=torch.float32))
        distance, nearest = self._tree.query(np.nan_to_num(points))
        _, corners, weights, _ = table.bind(points, taps=NODES_PER_GAUSSIAN)
        table_weight = (weights * self._table_weights[corners]).sum(1).clip(0, 1) * (
            3 - 3 * distance / (_BREAK_RADIUS_SPACINGS * table.spacing)
        ).clip(0, 1)
        table_weight = torch.tensor(table_weight * (nearest < len(self._table_weights)), dtype=torch.float32)[:, None]
        binding = Binding(
            torch.cat([lattice.nodes, torch.tensor(table.places)]),
            torch.cat([lattice.corners, torch.from_numpy(corners) + len(lattice.nodes)], 1),
            torch.cat([lattice.weights * (1 - table_weight), torch.from_numpy(weights) * table_weight], 1),
        )
        changes = torch.stack([self._field(binding.nodes, [time]) for time in timeline.times])
        changes[:, len(lattice.nodes) :, MEAN] = torch.tensor(np.stack([table.offsets_at(t) for t in timeline.times]))
        return Skin(timeline, changes, binding)

    def carry(self, points: Points, times: Times) -> Float32[np.ndarray, "time n 3"]:
        skin = self.skin(points, KeyTimes(tuple(times)))
        return np.stack([points + skin.binding.matrix @ now for now in skin.changes[..., MEAN].numpy()], dtype="f4")


@dataclass(frozen=True, eq=False, kw_only=True)
class _ExactTable(MotionTable):
    """A table whose nodes only sample the old motion, for the web page.

    Measured points follow the old motion itself, so that no earlier measurement changes.
    """

    of_field: MotionFunction
    anchoring: Arrays
    placement: Similarity = field(default_factory=Similarity)

    def transform(self, by: Similarity) -> MotionTable:
        return replace(super().transform(by), placement=by)  # type: ignore[call-arg]

    def carry(self, canonical: Points, times: Times, blend: csr_array | None = None) -> Float32[np.ndarray, "time n 3"]:
        local = self.placement.inverse().transform_points(canonical)
        paths = self.of_field(local, times) + _interpolate_corrections(self.anchoring, local, times)
        return self.placement.transform_points(paths).astype(np.float32)

    def bind(self, places: Points, time: float | None = None, taps: int | None = None) -> PointBinding:
        """Bind points, by inverting the field with fixed-point iteration from the nodes' guess.

        At a fold an iteration can do harm, so it is kept only where it lowers the residual.
        """
        ties = super().bind(places, time, taps)
        if time is None:
            return ties
        target, canonical = (self.placement.inverse().transform_points(each) for each in (places, ties.canonical))
        residual = target - self.of_field(canonical, [time])[0]
        for _ in range(_INVERSION_ITERATIONS):
            next_residual = target - self.of_field(canonical + residual, [time])[0]
            better = np.linalg.norm(next_residual, axis=1, keepdims=True) < np.linalg.norm(
                residual, axis=1, keepdims=True
            )
            canonical, residual = canonical + better * residual, np.where(better, next_residual, residual)
        return ties._replace(canonical=self.placement.transform_points(canonical))


def convert_breaks(scene: Scene, model: StoredModel) -> Scene:
    """Return the scene with its field and its breaks, if it has any, replaced by one binding to moving nodes."""
    if "breaks.shares" not in model.stored or not scene.field:
        return scene
    motion, rows, timeline = _FieldWithBreaks(scene.field, model), scene.rows.numpy(), scene.field.shape.timeline
    if "progress" not in model.metadata:
        return replace(scene, field=None, skin=motion.skin(rows[:, MEAN], timeline))
    table = sample_field(motion.carry, timeline, rows)  # a stopped fit goes on from what its model can store
    return replace(scene, field=None, motion=table, skin=Skin.over(table, rows[:, MEAN]))


def read_anchored_table(scene: Scene, model: StoredModel, times: Sequence[float]) -> MotionTable:
    """Return the table, at these `times`, of a model that has an anchoring.npz beside it."""
    assert scene.field
    stored = read_anchoring(model.path.parent)
    of_field = _FieldWithBreaks(scene.field, model).carry if "breaks.shares" in model.stored else scene.field.carry
    timeline = KeyTimes(tuple(sorted(set(times))), scene.field.shape.timeline.cubic_share)
    evidence = stored["deviations"]
    positions = np.concatenate(
        [stored["places"][: evidence.shape[1]], sample_field(of_field, KeyTimes((0,)), scene.rows.numpy()).places]
    )
    offsets = (
        of_field(positions, timeline.times) + _interpolate_corrections(stored, positions, timeline.times) - positions
    )
    evidence = np.dstack([evidence, stored.get("drifts", np.zeros(evidence.shape[:2], np.float32))])
    values = np.tensordot(KeyTimes(tuple(stored["times"])).matrix(timeline.times), compute_deviations(evidence), 1)
    deviations = Deviations(np.arange(evidence.shape[1]), values, float(stored["pixel"]))
    return _ExactTable(timeline, positions, offsets, deviations, of_field=of_field, anchoring=stored)


def _interpolate_corrections(stored: Arrays, points: Points, times: Times) -> Float[np.ndarray, "time n 3"]:
    """Return the stored corrections at these points and times. They fade to 0 away from tracked tissue."""
    blend = weigh_nearest(stored["places"], points, _CORRECTION_SIGMA_SPACINGS * float(stored["spacing"]))
    scales = (float(stored["pixel"]) / _STEPS_PER_PIXEL / (blend.sum(1)[:, None] + 1e-4)).astype(np.float32)
    to_keys = csr_array(KeyTimes(tuple(stored["times"])).matrix(times))
    at_times = to_keys @ stored["corrections"].reshape(to_keys.shape[1], -1)
    return np.stack([blend @ now.reshape(3, -1).T * scales for now in at_times])
