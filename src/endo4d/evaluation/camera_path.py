"""A camera's path against the truth."""

from pathlib import Path

import numpy as np
from jaxtyping import Float
from scipy.spatial.transform import Rotation

from endo4d.data.text import number_rows
from endo4d.errors import Endo4dError
from endo4d.runs.fitted import FittedRun

_Positions = Float[np.ndarray, "frame 3"]
_FORMS = "give a line for each frame: `frame x y z qx qy qz qw`, or the 12 or 16 numbers of world from camera"


def path_error(found: _Positions, truth: _Positions, *, rescaled: bool = False) -> float:
    """Return the RMS distance between camera positions, once the paths are laid on each other (TUM's ATE)."""
    ours, theirs = found - found.mean(0), truth - truth.mean(0)
    if np.ptp(found, axis=0).any() and np.ptp(truth, axis=0).any():
        ours = Rotation.align_vectors(theirs, ours)[0].apply(ours)
        ours *= (ours * theirs).sum() / (ours * ours).sum() if rescaled else 1
    return float(np.sqrt(((ours - theirs) ** 2).sum(1).mean()))


def score_path(run: FittedRun, path: Path) -> dict[str, float]:
    """Return the error in the truth's unit, beside that of a camera that stands still, which is the path's spread."""
    listed = read_positions(path)
    frames = [frame for frame in run.frames.tolist() if frame in listed and not run.gap_at(frame)]
    if len(frames) < 3:
        raise Endo4dError(path, "has a pose for fewer than three fitted frames", _FORMS)
    ours, truth = np.array([run.camera(k).position for k in frames]), np.array([listed[k] for k in frames])
    return {
        "path_error": path_error(ours, truth, rescaled=not run.has_scale),
        "still_path_error": path_error(0 * ours, truth),
    }


def read_positions(path: Path) -> dict[int, Float[np.ndarray, "3"]]:
    """Return the camera's position by frame. A 4x4 matrix may be listed by rows or, as C3VD does, by columns."""
    rows = number_rows(path)
    if (widths := set(map(len, rows))) not in ({8}, {12}, {16}):
        raise Endo4dError(path, f"has lines of {' and '.join(map(str, sorted(widths))) or 0} numbers", _FORMS)
    table = np.array(rows)
    if widths == {8}:
        if (table[:, 0] % 1).any() or len(set(table[:, 0])) < len(table):
            raise Endo4dError(path, "does not start each line with a frame of its own", _FORMS)
        return dict(zip(table[:, 0].astype(int).tolist(), table[:, 1:4], strict=True))
    by_columns = widths == {16} and not table[:, 3:12:4].any()
    return dict(enumerate(table[:, 12:15] if by_columns else table[:, 3:12:4]))
