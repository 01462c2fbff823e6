"""A model's arrays, made small for saving, and whole again."""

from collections.abc import Callable, Mapping

import numpy as np
from jaxtyping import Float, Float32, Int, UInt8
from numpy.typing import ArrayLike

from endo4d.backends import gaussians as spec
from endo4d.model.motion import WEIGHT_STEPS
from endo4d.runs.series import Series, SparseSeries, byte_planes, from_byte_planes

Arrays = dict[str, np.ndarray]

MOST_VALUES = 2**32
_MOST_STEPS = 2**20  # past this, float32 would blur a step
# Each was set to cost the images about 0.01 dB. That of lengths is a share of a small Gaussian's size.
_ROW_STEPS = (spec.OPACITY, 0.1), (spec.COLOR, 0.002), (spec.LOG_SCALE, 0.03), (spec.ROTATION, 0.015)
_LENGTH_STEP, _MATTE_STEP = 0.06, 0.004
_SERIES, _UNROUNDED, _PLANES, _SHAPE = ".levels", ".unrounded", ".planes", ".shape"
_LEAST_OCTAVE = -8  # of a deviation, in pixels
_STEPS_PER_OCTAVE = np.array([4, 4, 16], np.float32)  # drift is read as a difference of two times, so it is finer
_LEAST_DRIFT = 0.05  # pixels; less is stored as none


def compact_arrays(arrays: Arrays, color_step: float, opacity_step: float, coarseness: float = 1.0) -> Arrays:
    """Return the arrays rounded and coded. `coarseness` multiplies the steps of the rows and of lengths.

    A field's MLP stays float32, since its rounding would show as motion.
    """
    arrays, steps = dict(arrays), np.empty(spec.USED_COLUMNS)
    for columns, step in _ROW_STEPS:
        steps[columns] = coarseness * step
    rows = arrays["rows"] = arrays["rows"][:, : spec.USED_COLUMNS]
    steps[spec.MEAN] = length = coarseness * _LENGTH_STEP * np.exp(np.percentile(rows[:, spec.LOG_SCALE].max(1), 10))
    if "curves" in arrays:  # apart, since measuring needs no colour, and would wait for it
        arrays["fading"], arrays["colors"] = np.split(arrays.pop("curves"), [spec.COLOR.start], 2)
    series: dict[str, ArrayLike] = {"rows": steps, "fading": opacity_step, "colors": color_step}
    series |= {"motion.places": length, "motion.offsets": length, "highlights.matte": _MATTE_STEP, "shreds.matte": 1.0}
    for name in series.keys() & arrays.keys():
        values = arrays.pop(name)
        arrays |= _packed(name, values if values.ndim == 3 else values[None], series[name])
    for name in _WHOLE_NUMBERS.keys() & arrays.keys():
        numbers = _WHOLE_NUMBERS[name][0](arrays.pop(name))
        arrays |= {name + _PLANES: _planes(np.diff(numbers, prepend=0), True), name + _SHAPE: np.array(numbers.shape)}
    for look in [name.removesuffix(".lit") for name in arrays if name.endswith(".lit")]:
        arrays[f"{look}.lit_planes"] = _planes(arrays.pop(f"{look}.lit"), False)
        arrays[f"{look}.gaussian_planes"] = _planes(np.diff(arrays.pop(f"{look}.gaussians"), prepend=0), True)
    halved = arrays.keys() & {"harmonics", "space_planes", "time_planes"}
    return arrays | {name: arrays[name].astype(np.float16) for name in halved}


def whole_array(stored: Mapping[str, np.ndarray], name: str, channels: slice = np.s_[:]) -> np.ndarray | None:
    """Return one array as it was before `compact_arrays`, or None if there is none. `channels` index its last axis."""
    if name in stored:
        return stored[name][..., channels]
    if name + _PLANES in stored:
        if not 0 <= (count := np.prod(shape := stored[name + _SHAPE], dtype=float)) <= MOST_VALUES:
            raise ValueError(f"its {name} are too many")
        changes = from_byte_planes(stored[name + _PLANES], int(count), True).reshape(shape)
        return _WHOLE_NUMBERS[name][1](changes.cumsum(-1, np.int32))
    look, _, part = name.partition(".")
    if part in ("lit", "gaussians") and f"{look}.lit_planes" in stored:
        count, frames = int(stored[f"{look}.matte.items"]), len(stored[f"{look}.times"])
        if part == "gaussians":
            return from_byte_planes(stored[f"{look}.gaussian_planes"], count, True).cumsum()
        return from_byte_planes(stored[f"{look}.lit_planes"], frames * -(-count // 8), False).reshape(frames, -1)
    if (
        (values := _unpacked(stored, name, channels)) is None
        or name in ("curves", "fading", "colors")
        or "offsets" in name
    ):
        return values
    return np.pad(values[0], [(0, 0), (0, spec.COLUMNS - spec.USED_COLUMNS)]) if name == "rows" else values[0]


def _octave_steps(deviations: Float32[np.ndarray, "key few 3"]) -> Int[np.ndarray, "3 few key"]:
    steps = np.rint(
        (np.log2(np.nan_to_num(deviations, nan=1e9).clip(2.0**_LEAST_OCTAVE, 1e9)) - _LEAST_OCTAVE) * _STEPS_PER_OCTAVE
    )
    steps[..., 2] *= deviations[..., 2] > _LEAST_DRIFT
    return steps.T.astype(np.int32)


def _deviations(steps: Int[np.ndarray, "3 few key"]) -> Float32[np.ndarray, "key few 3"]:
    return np.exp2(steps.T.astype(np.float32) / _STEPS_PER_OCTAVE + _LEAST_OCTAVE) * (steps.T > 0)


def _weights(steps: Int[np.ndarray, "tap-1 gaussian"]) -> Float32[np.ndarray, "gaussian tap"]:
    return np.vstack([steps, WEIGHT_STEPS - steps.sum(0)]).T.astype(np.float32) / WEIGHT_STEPS


def _summed_in_time(changes: Int[np.ndarray, "3 key node"]) -> Int[np.ndarray, "key node 3"]:
    return changes.transpose(1, 2, 0).cumsum(0)


_WHOLE_NUMBERS: dict[str, tuple[Callable[..., np.ndarray], Callable[..., np.ndarray]]] = {
    "skin.corners": (np.transpose, np.transpose),
    "skin.weights": (lambda weights: np.rint(weights.T[:-1] * WEIGHT_STEPS).astype(np.int32), _weights),
    "motion.steps": (lambda steps: np.diff(steps, axis=0, prepend=0).transpose(2, 0, 1), _summed_in_time),
    "motion.gauged": (np.asarray, np.asarray),
    "motion.deviations": (_octave_steps, _deviations),
    "lives": (lambda lives: lives.astype(np.int32), np.asarray),
}
"""For each of these arrays: how it becomes whole numbers that change little along their last axis, and the reverse."""


def _planes(values: np.ndarray, signed: bool) -> UInt8[np.ndarray, " byte"]:
    return np.frombuffer(b"".join(byte_planes(values.ravel(), signed)), np.uint8)


def _packed(name: str, values: Float[np.ndarray, "time item channel"], steps: ArrayLike) -> Arrays:
    """Values that are not finite, or so many steps from 0 that a level could overflow, are kept as they are."""
    largest = np.max([np.abs(at_time / np.asarray(steps, np.float32)).max(initial=0) for at_time in values])
    if not largest < min(_MOST_STEPS, 2**31 / max(values.size, 1) ** 0.5):
        return {name + _UNROUNDED: values, f"{name}.items": np.array(values.shape[1])}
    sparse = Series(values, steps).sparse()
    parts = {
        "items": np.array(sparse.items),
        "unmix": sparse.unmix,
        "basis": sparse.basis.astype(np.int16),
        "counts": sparse.counts,
        "skips": _planes(sparse.skips, False),
        "levels": _planes(sparse.levels, True),
    }
    return {f"{name}.{part}": array for part, array in parts.items()}


def _unpacked(
    stored: Mapping[str, np.ndarray], name: str, channels: slice
) -> Float32[np.ndarray, "time item channel"] | None:
    if name + _UNROUNDED in stored:
        return stored[name + _UNROUNDED][..., channels].astype(np.float32)
    if name + _SERIES not in stored:
        return None
    items, unmix, basis, counts, skips, levels = (stored[f"{name}.{part}"] for part in SparseSeries._fields)
    if not 0 <= counts.sum() <= max(basis.shape) * int(items) * len(unmix) <= MOST_VALUES:
        raise ValueError(f"its {name} are too many")
    skips, levels = from_byte_planes(skips, counts.sum(), False), from_byte_planes(levels, counts.sum(), True)
    return SparseSeries(int(items), unmix[:, channels], basis, counts, skips, levels).values()
