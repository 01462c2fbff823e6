"""Read and write a window's model: a safetensors file of named arrays, with its layout as JSON in the metadata.

Nothing here imports PyTorch, so measuring need not wait for it. `saved.py` turns the arrays into a `Scene`.
"""

import json
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np
from jaxtyping import Float32, Int32
from pydantic import TypeAdapter
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save_file

from endo4d.backends.gaussians import APPEARANCE, COLOR, COLUMNS, OPACITY, RowArray
from endo4d.errors import Endo4dError
from endo4d.files import write_atomically
from endo4d.geometry.similarity import Similarity
from endo4d.geometry.timeline import KeyTimes, Timeline
from endo4d.model.motion import Deviations, MotionTable, build_blend_matrix
from endo4d.model.splats import MovingSplats, transform_rows
from endo4d.runs.compact import Arrays, decode_array
from endo4d.runs.damage import report_damage
from endo4d.runs.upgrades.arrays import upgrade_arrays

_INVISIBLE_LOGIT = -24.0  # added to an opacity logit, it makes the Gaussian invisible


def write_arrays(path: Path, arrays: Arrays, metadata: dict[str, str]) -> None:
    """Write a model file atomically: beside its path first, and then renamed."""
    with write_atomically(path) as partial:
        partial.touch()
        usual_mode = partial.stat().st_mode
        try:
            save_file({name: np.asarray(each, order="C") for name, each in arrays.items()}, partial, metadata)
        except SafetensorError as error:
            raise Endo4dError(path, f"cannot be written ({error})", "check the free space, then --resume") from error
        partial.chmod(usual_mode)  # safetensors leaves it readable by its owner alone


def encode_motion(table: MotionTable, step: float | None = None) -> tuple[Arrays, dict[str, str]]:
    """Return the arrays and the metadata that hold a table of motion. With a `step`, offsets are multiples of it."""
    arrays, deviations = {"motion.places": table.places, "motion.offsets": table.offsets}, table.deviations
    if step:
        arrays["motion.steps"] = np.rint(np.nan_to_num(arrays.pop("motion.offsets") / step).clip(-1e8, 1e8)).astype(int)
    if deviations:
        arrays |= {"motion.gauged": deviations.nodes, "motion.deviations": deviations.values}
    return arrays, {
        "motion": json.dumps(
            asdict(table.timeline) | {"taps": table.taps, "step": step, "pixel": deviations and deviations.pixel}
        )
    }


def count_gaussians(path: Path) -> int:
    """Return the number of Gaussians in a model file, from its header alone."""
    with safe_open(path, "np") as file:
        return int(file.get_slice("harmonics").get_shape()[0])


def holds_deviations(path: Path) -> bool:
    """Return whether a model file has standard deviations of its motion, from its header alone."""
    with report_damage(path), safe_open(path, "np") as file:
        return any(name.startswith("motion.deviations") for name in file.offset_keys())


class StoredModel:
    """A model file's arrays, held in memory as they are stored, and decoded on demand."""

    def __init__(self, path: Path) -> None:
        self.path = path
        with report_damage(path), safe_open(path, "np") as file:
            stored = {name: file.get_tensor(name) for name in file.offset_keys()}
            self.stored, self.metadata = upgrade_arrays(stored, file.metadata() or {}, path.parent)
            self.shape: dict[str, Any] = json.loads(self.metadata["scene"])
            self.extent = float(self.shape["extent"])

    @property
    def has_field(self) -> bool:
        """Whether the model holds a deformation field."""
        return bool(self.shape["field"])

    def get(self, name: str, *shape: int | None, channels: slice = np.s_[:]) -> np.ndarray | None:
        """Return a decoded array, or None if the model lacks it.

        Kernels trust shapes, so any other `shape` is refused. None in it stands for any length.
        """
        values = decode_array(self.stored, name, channels)
        if values is not None and [want or have for want, have in zip(shape, values.shape, strict=True)] != [
            *values.shape
        ]:
            raise ValueError(f"its {name} have the shape {values.shape}")
        return values

    def floats(self, name: str, *shape: int | None, channels: slice = np.s_[:]) -> Float32[np.ndarray, "..."]:
        """Return an array that the model must have, as contiguous float32."""
        if (values := self.get(name, *shape, channels=channels)) is None:
            raise ValueError(f"it has no {name}")
        return np.ascontiguousarray(values, np.float32)

    def rows(self) -> RowArray:
        """Return the canonical Gaussians, one row of parameters each."""
        return self.floats("rows", None, COLUMNS)

    def motion(self) -> MotionTable | None:
        """Return the table of motion; None for a field that no tracks guided, and for any field before format 8."""
        if "motion" not in self.metadata:
            return None if self.has_field else MotionTable.still()
        with report_damage(self.path):
            about, positions = json.loads(self.metadata["motion"]), self.floats("motion.places", None, 3)
            timeline, deviations = KeyTimes(tuple(map(float, about["times"])), float(about["cubic_share"])), None
            if (std_nodes := self.get("motion.gauged", None)) is not None:
                values = self.floats("motion.deviations", timeline.knots, len(positions[std_nodes]), 3)
                deviations = Deviations(std_nodes, values, float(about["pixel"]))
            name, step = ("motion.steps", about["step"]) if about["step"] else ("motion.offsets", 1)
            offsets = self.floats(name, timeline.knots, len(positions), 3) * np.float32(step)
            return MotionTable(timeline, positions, offsets, deviations, int(about["taps"]))

    def taps(self, count: int, nodes: int) -> tuple[Int32[np.ndarray, "n tap"], Float32[np.ndarray, "n tap"]] | None:
        """Return the nodes that each Gaussian follows and their weights; None unless the table moves the Gaussians."""
        if (corners := self.get("skin.corners", count, None)) is None:
            return None
        if not 0 <= corners.min(initial=0) <= corners.max(initial=0) < nodes:
            raise ValueError("its Gaussians do not fit its nodes")
        return np.ascontiguousarray(corners, np.int32), self.floats("skin.weights", *corners.shape)

    def curves(self, count: int, *, colored: bool) -> tuple[Timeline, Float32[np.ndarray, "knot n column"]] | None:
        """Return the timeline and the knots of the opacity curves and, if `colored`, of the colour curves.

        In place of opacity curves, a live model stores the first frame and the length of each Gaussian's life.
        """
        if not self.shape["curves"]:
            return None
        timeline, columns = TypeAdapter(Timeline).validate_python(self.shape["curves"]), APPEARANCE if colored else 1
        knots = np.empty((timeline.knots, count, columns), np.float32)
        if (lives := self.get("lives", 2, count)) is not None:
            age = np.arange(timeline.knots)[:, None] - lives[0]
            knots[..., OPACITY] = _INVISIBLE_LOGIT * ((age < 0) | (age >= lives[1]))
        elif (fading := self.get("fading", timeline.knots, count, 1)) is not None:
            knots[..., :1] = fading
        else:
            return timeline, self.floats("curves", timeline.knots, count, columns, channels=np.s_[:columns])
        if colored:
            knots[..., COLOR] = self.floats("colors", timeline.knots, count, 3)
        return timeline, knots

    def splats(self, table: MotionTable, placement: Similarity) -> MovingSplats:
        """Return the moving Gaussians, without colour curves, of a model that has no field.

        `table` is the model's own, with the `placement` already applied.
        """
        with report_damage(self.path):
            rows, nodes = self.rows(), len(table.places)
            corners, weights = self.taps(len(rows), nodes) or (np.empty((len(rows), 0), kind) for kind in ("i4", "f4"))
            curves = self.curves(len(rows), colored=False)
            fading = curves and (curves[0], curves[1][..., 0])
            return MovingSplats(
                transform_rows(rows, placement), table, build_blend_matrix(corners, weights, nodes), fading
            )
