"""Read a benchmark clip's true tracks, from a table or as STIR and VL-SurgPT issue them."""

from pathlib import Path

import cv2
import numpy as np
from jaxtyping import Float, Int
from pydantic import FiniteFloat, NonNegativeInt

from endo4d.data.numbering import find_child
from endo4d.data.pixels import read_binary_mask
from endo4d.data.text import read_json, validate_content
from endo4d.errors import Endo4dError
from endo4d.evaluation.truth_tracks import TrueTracks
from endo4d.runs.fitted import FittedRun

_Frames = Int[np.ndarray, " frame"]
_SurgPtLabels = dict[NonNegativeInt, list[tuple[FiniteFloat | None, FiniteFloat | None] | None]]


def read_labels(path: Path, frames: _Frames, last: int, run: FittedRun | None, notes: list[str]) -> TrueTracks:
    """Read a clip's true tracks in any of the three forms. `last` is the position of the whole source's last frame."""
    if path.is_dir():
        return _read_stir(path, frames, last)
    return (
        _read_surgpt(path, frames, notes)
        if path.suffix.lower() == ".json"
        else TrueTracks.read(path, run or frames, notes)
    )


def _read_surgpt(path: Path, frames: _Frames, notes: list[str]) -> TrueTracks:
    """Read labels.json, in which each labelled frame lists every point in the same order, with null where hidden."""
    remedy = "give each frame a list of [x, y] or null, as VL-SurgPT's labels do"
    labels = validate_content(_SurgPtLabels, read_json(path), path, remedy)
    count = max(map(len, labels.values()), default=0)
    values, listed = np.full((len(frames), count, 5), np.nan), np.zeros((len(frames), count), bool)
    for frame, points in labels.items():
        if frame not in frames:
            notes.append(f"{path} has frames that the run lacks; they are left out")
            continue
        index = frames.searchsorted(frame)
        listed[index, : len(points)] = True
        values[index, : len(points), :2] = np.array([point or (None, None) for point in points], float).reshape(-1, 2)
    visible = np.isfinite(values[..., :2]).all(2)
    return TrueTracks.from_arrays(path, list(map(str, range(count))), frames, values, listed, visible, ~listed, notes)


def _read_stir(folder: Path, frames: _Frames, last: int) -> TrueTracks:
    """Read the spots of dye that are outlined in the first frame and the last. Their correspondence is not known."""
    if frames[0] != 0 or frames[-1] != last:
        raise Endo4dError(folder, "labels the first frame and the last, which --frames leaves out", "drop the flag")
    starts, end = (
        _find_spots(find_child(folder, "icgstartseg.png") or folder / "icgstartseg.png"),
        find_child(folder, "icgendseg.png"),
    )
    values, listed = np.full((len(frames), len(starts), 5), np.nan), np.zeros((len(frames), len(starts)), bool)
    values[0, :, :2], listed[0] = starts, True
    names = list(map(str, range(len(starts))))
    return TrueTracks.from_arrays(
        folder, names, frames, values, listed, listed, ~listed, [], _find_spots(end) if end else None
    )


def _find_spots(path: Path) -> Float[np.ndarray, "spot 2"]:
    """Return the middle of each outline's box, in the whole pixels and the order that STIR's own loader gives."""
    outlines = cv2.findContours(read_binary_mask(path).astype(np.uint8), cv2.RETR_TREE, cv2.CHAIN_APPROX_SIMPLE)[0]
    boxes = np.array([cv2.boundingRect(outline) for outline in outlines]).reshape(-1, 4)
    return (boxes[:, :2] + boxes[:, 2:] // 2).astype(float)
