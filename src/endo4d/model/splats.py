"""The shape of a scene's Gaussians through time, without their colour. Measuring needs no more, and so no PyTorch."""

import json
from dataclasses import asdict, dataclass

import numpy as np
from jaxtyping import Float, Float32
from scipy.sparse import csr_array
from scipy.spatial.transform import Rotation

from endo4d.backends.gaussians import COLUMNS, LOG_SCALE, MEAN, OPACITY, ROTATION, RowArray
from endo4d.geometry.similarity import Similarity
from endo4d.geometry.timeline import Timeline
from endo4d.model.motion import MotionTable

LIVE_COVERAGE_FLOOR = 0.005
_LIVE_OPACITY_LOGIT = 2.2


@dataclass(frozen=True, eq=False)
class MovingSplats:
    rest: RowArray
    table: MotionTable
    blend: csr_array
    """From the table's nodes to the Gaussians."""
    fading: tuple[Timeline, Float32[np.ndarray, "knot gaussian"]] | None
    """The curves of their opacity logits."""

    def rows_at(self, time: float) -> RowArray:
        rows = self.rest.copy()
        rows[:, MEAN] += self.blend @ self.table.offsets_at(time)
        if self.fading:
            first, weights = self.fading[0].live(time)
            rows[:, OPACITY] += weights @ self.fading[1][first : first + len(weights)]
        return rows


def round_rows(means: Float[np.ndarray, "n 3"], sizes: Float[np.ndarray, " n"]) -> RowArray:
    """Return a live model's Gaussians, without colour. They are round, since nothing turns them."""
    rows = np.zeros((len(means), COLUMNS), np.float32)
    rows[:, OPACITY], rows[:, ROTATION.start] = _LIVE_OPACITY_LOGIT, 1
    rows[:, MEAN], rows[:, LOG_SCALE] = means, np.log(sizes)[:, None]
    return rows


def live_shape(times: list[float], places: Float[np.ndarray, "node 3"], sizes: Float[np.ndarray, " n"]) -> str:
    """Return the JSON that describes a live model's scene, whose curves have a knot in each frame."""
    curves = asdict(Timeline(tuple(times), len(times), 1)) if len(times) > 1 else None
    extent = float(np.linalg.norm(np.ptp(places, axis=0)) / 2 + sizes.max())
    return json.dumps({"extent": extent, "coverage_floor": LIVE_COVERAGE_FLOOR, "field": None, "curves": curves})


def place_rows(rows: RowArray, by: Similarity) -> RowArray:
    """Return the same Gaussians in another frame of reference."""
    if by.changes_nothing:
        return rows
    placed = rows @ turn_of_rows(by).T.astype(np.float32)
    placed[:, MEAN] = by.of_points(rows[:, MEAN])
    placed[:, LOG_SCALE] += np.log(by.scale)
    return placed


def turn_of_rows(by: Similarity) -> Float[np.ndarray, "16 16"]:
    """Return the matrix that turns a row, or a change to one."""
    w, x, y, z = Rotation.from_matrix(by.rotation).as_quat(scalar_first=True)
    turn = np.eye(COLUMNS)
    turn[MEAN, MEAN] = by.rotation
    turn[ROTATION, ROTATION] = [[w, -x, -y, -z], [x, w, -z, y], [y, z, w, -x], [z, -y, x, w]]
    return turn
