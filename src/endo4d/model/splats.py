"""A scene's Gaussians through time, in NumPy and without their colour, and helpers for arrays of Gaussians.

Measuring needs no more than this, and so does not load PyTorch. Each Gaussian is a row of 16 floats.
"""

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
from endo4d.model.options import MODEL


@dataclass(frozen=True, eq=False)
class MovingSplats:
    """Gaussians that a table of motion moves, and that may fade in and out."""

    rest: RowArray
    """The canonical Gaussians."""
    table: MotionTable
    blend: csr_array
    """The sparse matrix that interpolates from the table's nodes to the Gaussians."""
    fading: tuple[Timeline, Float32[np.ndarray, "knot gaussian"]] | None
    """The timeline and knots of the splines that are added to the opacity logits, if any."""

    def rows_at(self, time: float) -> RowArray:
        """Return the Gaussians with their positions and opacities at this time."""
        rows = self.rest.copy()
        rows[:, MEAN] += self.blend @ self.table.offsets_at(time)
        if self.fading:
            first, weights = self.fading[0].find_active_knots(time)
            rows[:, OPACITY] += weights @ self.fading[1][first : first + len(weights)]
        return rows


def make_isotropic_rows(means: Float[np.ndarray, "n 3"], sizes: Float[np.ndarray, " n"]) -> RowArray:
    """Return a live model's Gaussians, without colour. They are isotropic, since nothing rotates them."""
    rows = np.zeros((len(means), COLUMNS), np.float32)
    rows[:, OPACITY], rows[:, ROTATION.start] = MODEL.growing.opacity_logit, 1
    rows[:, MEAN], rows[:, LOG_SCALE] = means, np.log(sizes)[:, None]
    return rows


def describe_live_scene(
    times: list[float], node_positions: Float[np.ndarray, "node 3"], sizes: Float[np.ndarray, " n"]
) -> str:
    """Return the JSON that describes a live model's scene, whose curves have a knot in each frame."""
    curves = asdict(Timeline(tuple(times), len(times), 1)) if len(times) > 1 else None
    extent = float(np.linalg.norm(np.ptp(node_positions, axis=0)) / 2 + sizes.max())
    return json.dumps(
        {"extent": extent, "coverage_floor": MODEL.growing.coverage_floor, "field": None, "curves": curves}
    )


def transform_rows(rows: RowArray, transform: Similarity) -> RowArray:
    """Return the same Gaussians in another frame of reference."""
    if transform.is_identity:
        return rows
    transformed = rows @ make_row_rotation(transform).T.astype(np.float32)
    transformed[:, MEAN] = transform.transform_points(rows[:, MEAN])
    transformed[:, LOG_SCALE] += np.log(transform.scale)
    return transformed


def make_row_rotation(transform: Similarity) -> Float[np.ndarray, "16 16"]:
    """Return the matrix that applies the transform's rotation to a Gaussian's row, or to a change of one."""
    w, x, y, z = Rotation.from_matrix(transform.rotation).as_quat(scalar_first=True)
    matrix = np.eye(COLUMNS)
    matrix[MEAN, MEAN] = transform.rotation
    matrix[ROTATION, ROTATION] = [[w, -x, -y, -z], [x, w, -z, y], [y, z, w, -x], [z, -y, x, w]]
    return matrix
