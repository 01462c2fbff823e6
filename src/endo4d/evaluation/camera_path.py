"""Score a run's camera path against true poses, for `endo4d bench`."""

from pathlib import Path

import numpy as np
from jaxtyping import Float
from scipy.spatial.transform import Rotation

from endo4d.data.text import read_number_rows
from endo4d.errors import Endo4dError
from endo4d.runs.fitted import FittedRun

_Positions = Float[np.ndarray, "frame 3"]
_FORMAT_REMEDY = "give a line for each frame: `frame x y z qx qy qz qw`, or the 12 or 16 numbers of world from camera"


def compute_path_error(estimated: _Positions, truth: _Positions, *, rescaled: bool = False) -> float:
    """Return the RMS distance between camera positions after aligning the paths (TUM's absolute trajectory error).

    The alignment is rigid or, if `rescaled`, a similarity.
    """
    centred, true_centred = estimated - estimated.mean(0), truth - truth.mean(0)
    if np.ptp(estimated, axis=0).any() and np.ptp(truth, axis=0).any():
        centred = Rotation.align_vectors(true_centred, centred)[0].apply(centred)
        centred *= (centred * true_centred).sum() / (centred * centred).sum() if rescaled else 1
    return float(np.sqrt(((centred - true_centred) ** 2).sum(1).mean()))


def score_path(run: FittedRun, path: Path) -> dict[str, float]:
    """Return the path's error in the truth's unit, and as a baseline the error of a camera that stands still."""
    true_positions = read_positions(path)
    frames = [frame for frame in run.frames.tolist() if frame in true_positions and not run.gap_at(frame)]
    if len(frames) < 3:
        raise Endo4dError(path, "has a pose for fewer than three fitted frames", _FORMAT_REMEDY)
    estimated, truth = np.array([run.camera(k).position for k in frames]), np.array([true_positions[k] for k in frames])
    return {
        "path_error": compute_path_error(estimated, truth, rescaled=not run.has_scale),
        "still_path_error": compute_path_error(0 * estimated, truth),
    }


def read_positions(path: Path) -> dict[int, Float[np.ndarray, "3"]]:
    """Return the camera's position by frame. A 4x4 matrix may be listed by rows or, as C3VD does, by columns."""
    rows = read_number_rows(path)
    if (widths := set(map(len, rows))) not in ({8}, {12}, {16}):
        raise Endo4dError(path, f"has lines of {' and '.join(map(str, sorted(widths))) or 0} numbers", _FORMAT_REMEDY)
    table = np.array(rows)
    if widths == {8}:
        if (table[:, 0] % 1).any() or len(set(table[:, 0])) < len(table):
            raise Endo4dError(path, "does not start each line with a frame of its own", _FORMAT_REMEDY)
        return dict(zip(table[:, 0].astype(int).tolist(), table[:, 1:4], strict=True))
    by_columns = widths == {16} and not table[:, 3:12:4].any()
    return dict(enumerate(table[:, 12:15] if by_columns else table[:, 3:12:4]))
