"""A scene's tensors, made small for saving, and whole again."""

import zlib

import numpy as np
import torch
from jaxtyping import Float
from numpy.typing import ArrayLike
from torch import Tensor

from endo4d.backends import gaussians as spec
from endo4d.backends.gaussians import APPEARANCE
from endo4d.backends.shapes import require
from endo4d.model.scene import Scene
from endo4d.runs.series import Series, SparseSeries, byte_planes, from_byte_planes

_MOST_VALUES = 2**32
_MOST_STEPS = 2**20  # past this, float32 would blur a step
_NOT_MEANS = [column for column in range(spec.USED_COLUMNS) if column not in range(spec.COLUMNS)[spec.MEAN]]
# Each was set to cost the images about 0.01 dB. That of lengths is a share of a small Gaussian's size.
_ROW_STEPS = (spec.OPACITY, 0.1), (spec.COLOR, 0.002), (spec.LOG_SCALE, 0.03), (spec.ROTATION, 0.015)
_LENGTH_STEP, _MATTE_STEP = 0.06, 0.004
_SERIES, _UNROUNDED = ".levels", ".unrounded"


def compact_tensors(scene: Scene, color_step: float, opacity_step: float) -> dict[str, Tensor]:
    """The field's MLP stays float32, since its rounding would show as motion. The rest is halved, or a `Series`."""
    tensors = {name: tensor.detach() for name, tensor in scene.tensors().items()}
    rows, steps = tensors.pop("rows")[:, : spec.USED_COLUMNS], np.empty(spec.USED_COLUMNS)
    for columns, step in _ROW_STEPS:
        steps[columns] = step
    steps[spec.MEAN] = length = _LENGTH_STEP * np.exp(np.percentile(rows[:, spec.LOG_SCALE].amax(1), 10))
    tensors |= _packed("rows", rows[None], steps)
    if scene.curves:
        tensors |= _packed("curves", tensors.pop("curves"), [opacity_step, *[color_step] * 3])
    if scene.breaks:
        tensors |= _packed("breaks.offsets", tensors.pop("breaks.offsets"), length)
    if scene.highlights:
        tensors |= _packed("highlights.matte", tensors.pop("highlights.matte")[None], _MATTE_STEP)
        lit, gaussians = tensors.pop("highlights.lit").numpy(), tensors.pop("highlights.gaussians").numpy()
        tensors["highlights.lit_planes"] = _planes(lit.ravel(), False)
        tensors["highlights.gaussian_planes"] = _planes(np.diff(gaussians, prepend=0), True)
    return tensors | {
        name: tensors[name].half() for name in tensors.keys() & {"harmonics", "space_planes", "time_planes"}
    }


def whole_tensors(stored: dict[str, Tensor], knots: int) -> dict[str, Tensor]:
    """The reverse, for every format version. With no `knots`, the curves are left out."""
    names = [name.rpartition(".")[0] for name in stored if name.endswith((_SERIES, _UNROUNDED))]
    tensors = stored | {name: _unpacked(stored, name) for name in names if knots or name != "curves"}
    if "rows" in names:
        tensors["rows"] = torch.nn.functional.pad(tensors["rows"][0], (0, spec.COLUMNS - spec.USED_COLUMNS))
    if "highlights.matte" in names:
        matte, frames = tensors["highlights.matte"][0], len(stored["highlights.times"])
        lit = from_byte_planes(stored["highlights.lit_planes"].numpy(), frames * -(-len(matte) // 8), False)
        gaussians = from_byte_planes(stored["highlights.gaussian_planes"].numpy(), len(matte), True).cumsum()
        found = {"matte": matte, "lit": torch.tensor(lit).view(frames, -1), "gaussians": torch.tensor(gaussians)}
        tensors |= {f"highlights.{name}": tensor for name, tensor in found.items()}
    if "means" in stored:  # before version 6
        rows = tensors["rows"] = torch.zeros(len(stored["means"]), spec.COLUMNS)
        rows[:, spec.MEAN], rows[:, _NOT_MEANS] = stored["means"], stored["other_columns"].float()
        tensors |= {"curves": _stepped_curves(stored, knots)} if knots else {}
    return tensors


def _planes(values: np.ndarray, signed: bool) -> Tensor:
    return torch.tensor(np.frombuffer(b"".join(byte_planes(values, signed)), np.uint8))


def _packed(name: str, values: Float[Tensor, "time item channel"], steps: ArrayLike) -> dict[str, Tensor]:
    """Values that are not finite, or so many steps from 0 that a level could overflow, are kept as they are."""
    largest = np.max([np.abs(at_time.numpy() / np.asarray(steps, np.float32)).max(initial=0) for at_time in values])
    if not largest < min(_MOST_STEPS, 2**31 / max(values.numel(), 1) ** 0.5):
        return {name + _UNROUNDED: values.clone()}
    sparse = Series(values.numpy(), steps).sparse()
    parts = {
        "items": torch.tensor(sparse.items),
        "unmix": torch.tensor(sparse.unmix),
        "basis": torch.tensor(sparse.basis).short(),
        "counts": torch.tensor(sparse.counts),
        "skips": _planes(sparse.skips, False),
        "levels": _planes(sparse.levels, True),
    }
    return {f"{name}.{part}": tensor for part, tensor in parts.items()}


def _unpacked(stored: dict[str, Tensor], name: str) -> Float[Tensor, "time item channel"]:
    if name + _UNROUNDED in stored:
        return stored[name + _UNROUNDED].float()
    items, unmix, basis, counts, skips, levels = (stored[f"{name}.{part}"].numpy() for part in SparseSeries._fields)
    if not 0 <= counts.sum() <= max(basis.shape) * int(items) * len(unmix) <= _MOST_VALUES:
        raise ValueError(f"its {name} are too many")
    skips, levels = from_byte_planes(skips, counts.sum(), False), from_byte_planes(levels, counts.sum(), True)
    return torch.from_numpy(SparseSeries(int(items), unmix, basis, counts, skips, levels).values())


def _stepped_curves(tensors: dict[str, Tensor], knots: int) -> Float[Tensor, "knot n 4"]:
    """Whole numbers of steps, as differences in time and from green."""
    changing = tensors["curve_changes"]
    shape = 2, knots, APPEARANCE, int(changing.sum())
    if knots * APPEARANCE * len(changing) > _MOST_VALUES:
        raise ValueError("too many knots")
    inflated = zlib.decompressobj().decompress(tensors["curve_levels"].numpy().tobytes(), int(np.prod(shape)) + 1)
    curves, running = torch.zeros(knots, len(changing), APPEARANCE), np.zeros(shape[2:], np.int16)
    where, steps = changing.nonzero()[:, 0], require(tensors["curve_steps"], APPEARANCE).numpy()[:, None]
    # A knot at a time, which stays in the cache.
    for curve, low, high in zip(curves, *np.frombuffer(inflated, np.uint8).reshape(shape), strict=True):
        zigzag = high.astype(np.uint16) << 8 | low
        levels = (zigzag >> 1 ^ -(zigzag & 1)).view(np.int16)
        levels[1::2] += levels[2]
        running += levels
        # As one 16-byte number per Gaussian, which NumPy scatters quickly.
        curve.numpy().view(np.complex128)[where.numpy(), 0] = np.stack(list(running * steps), 1).view(np.complex128)[
            :, 0
        ]
    return curves
