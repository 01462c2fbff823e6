"""Quantise and compress a model's named arrays for saving, and decode them again.

Floats go through the lossy transform coder of `series.py`, and integers are delta-coded. One array may become several,
whose names have suffixes. Fits and live runs encode before they write, and `StoredModel` decodes on demand.
"""

from collections.abc import Callable, Mapping

import numpy as np
from jaxtyping import Float, Float32, Int, UInt8
from numpy.typing import ArrayLike

from endo4d.backends import gaussians as spec
from endo4d.model.motion import WEIGHT_STEPS
from endo4d.runs.options import RUNS
from endo4d.runs.series import Series, SparseSeries, from_byte_planes, to_byte_planes

Arrays = dict[str, np.ndarray]

MAX_VALUES = 2**32
"""A file that claims to decode to a larger array is refused as damaged."""
_MAX_STEPS = 2**20  # further from 0, float32 cannot resolve a step
_ROW_STEPS = (
    (spec.OPACITY, RUNS.quantisation.opacity_step),
    (spec.COLOR, RUNS.quantisation.color_step),
    (spec.LOG_SCALE, RUNS.quantisation.log_scale_step),
    (spec.ROTATION, RUNS.quantisation.rotation_step),
)
_SERIES, _UNROUNDED, _PLANES, _SHAPE = ".levels", ".unrounded", ".planes", ".shape"
_MIN_OCTAVE = -8  # log2 of the smallest standard deviation that is stored, in pixels
_STEPS_PER_OCTAVE = np.array([4, 4, 16], np.float32)  # drift is read as a difference of two times, so it is finer


def compact_arrays(arrays: Arrays, color_step: float, opacity_step: float, coarseness: float = 1.0) -> Arrays:
    """Return the arrays quantised and coded. `coarseness` multiplies the steps of the Gaussians' rows and of lengths.

    A field's MLP stays float32, since its rounding would show as motion.
    """
    arrays, steps = dict(arrays), np.empty(spec.USED_COLUMNS)
    for columns, step in _ROW_STEPS:
        steps[columns] = coarseness * step
    rows = arrays["rows"] = arrays["rows"][:, : spec.USED_COLUMNS]
    steps[spec.MEAN] = length = (
        coarseness * RUNS.quantisation.length_step_fraction * np.exp(np.percentile(rows[:, spec.LOG_SCALE].max(1), 10))
    )
    if "curves" in arrays:  # stored apart, so that measuring need not wait for colour to be decoded
        arrays["fading"], arrays["colors"] = np.split(arrays.pop("curves"), [spec.COLOR.start], 2)
    series: dict[str, ArrayLike] = {"rows": steps, "fading": opacity_step, "colors": color_step}
    series |= {
        "motion.places": length,
        "motion.offsets": length,
        "highlights.matte": RUNS.quantisation.diffuse_color_step,
        "shreds.matte": 1.0,
    }
    for name in series.keys() & arrays.keys():
        values = arrays.pop(name)
        arrays |= _encode_series(name, values if values.ndim == 3 else values[None], series[name])
    for name in _INTEGER_CODECS.keys() & arrays.keys():
        numbers = _INTEGER_CODECS[name][0](arrays.pop(name))
        arrays |= {name + _PLANES: _deflate(np.diff(numbers, prepend=0), True), name + _SHAPE: np.array(numbers.shape)}
    for prefix in [name.removesuffix(".lit") for name in arrays if name.endswith(".lit")]:
        arrays[f"{prefix}.lit_planes"] = _deflate(arrays.pop(f"{prefix}.lit"), False)
        arrays[f"{prefix}.gaussian_planes"] = _deflate(np.diff(arrays.pop(f"{prefix}.gaussians"), prepend=0), True)
    half_precision = arrays.keys() & {"harmonics", "space_planes", "time_planes"}
    return arrays | {name: arrays[name].astype(np.float16) for name in half_precision}


def decode_array(stored: Mapping[str, np.ndarray], name: str, channels: slice = np.s_[:]) -> np.ndarray | None:
    """Return one array as it was before `compact_arrays`, or None if there is none. `channels` index its last axis."""
    if name in stored:
        return stored[name][..., channels]
    if name + _PLANES in stored:
        if not 0 <= (count := np.prod(shape := stored[name + _SHAPE], dtype=float)) <= MAX_VALUES:
            raise ValueError(f"its {name} are too many")
        changes = from_byte_planes(stored[name + _PLANES], int(count), True).reshape(shape)
        return _INTEGER_CODECS[name][1](changes.cumsum(-1, np.int32))
    prefix, _, part = name.partition(".")
    if part in ("lit", "gaussians") and f"{prefix}.lit_planes" in stored:
        count, frames = int(stored[f"{prefix}.matte.items"]), len(stored[f"{prefix}.times"])
        if part == "gaussians":
            return from_byte_planes(stored[f"{prefix}.gaussian_planes"], count, True).cumsum()
        return from_byte_planes(stored[f"{prefix}.lit_planes"], frames * -(-count // 8), False).reshape(frames, -1)
    if (
        (values := _decode_series(stored, name, channels)) is None
        or name in ("curves", "fading", "colors")
        or "offsets" in name
    ):
        return values
    return np.pad(values[0], [(0, 0), (0, spec.COLUMNS - spec.USED_COLUMNS)]) if name == "rows" else values[0]


def _encode_deviations(deviations: Float32[np.ndarray, "key node 3"]) -> Int[np.ndarray, "3 node key"]:
    """Quantise standard deviations logarithmically. Level 0 stands for none."""
    steps = np.rint(
        (np.log2(np.nan_to_num(deviations, nan=1e9).clip(2.0**_MIN_OCTAVE, 1e9)) - _MIN_OCTAVE) * _STEPS_PER_OCTAVE
    )
    steps[..., 2] *= deviations[..., 2] > RUNS.quantisation.min_drift_px
    return steps.T.astype(np.int32)


def _decode_deviations(steps: Int[np.ndarray, "3 node key"]) -> Float32[np.ndarray, "key node 3"]:
    return np.exp2(steps.T.astype(np.float32) / _STEPS_PER_OCTAVE + _MIN_OCTAVE) * (steps.T > 0)


def _decode_weights(steps: Int[np.ndarray, "tap-1 gaussian"]) -> Float32[np.ndarray, "gaussian tap"]:
    """Restore the binding weights. The last is not stored, since they sum to 1."""
    return np.vstack([steps, WEIGHT_STEPS - steps.sum(0)]).T.astype(np.float32) / WEIGHT_STEPS


def _decode_offsets(changes: Int[np.ndarray, "3 key node"]) -> Int[np.ndarray, "key node 3"]:
    return changes.transpose(1, 2, 0).cumsum(0)


_INTEGER_CODECS: dict[str, tuple[Callable[..., np.ndarray], Callable[..., np.ndarray]]] = {
    "skin.corners": (np.transpose, np.transpose),
    "skin.weights": (lambda weights: np.rint(weights.T[:-1] * WEIGHT_STEPS).astype(np.int32), _decode_weights),
    "motion.steps": (lambda steps: np.diff(steps, axis=0, prepend=0).transpose(2, 0, 1), _decode_offsets),
    "motion.gauged": (np.asarray, np.asarray),
    "motion.deviations": (_encode_deviations, _decode_deviations),
    "lives": (lambda lives: lives.astype(np.int32), np.asarray),
}
"""For each array: a function to integers that change little along their last axis, and its inverse."""


def _deflate(values: np.ndarray, signed: bool) -> UInt8[np.ndarray, " byte"]:
    return np.frombuffer(b"".join(to_byte_planes(values.ravel(), signed)), np.uint8)


def _encode_series(name: str, values: Float[np.ndarray, "time item channel"], steps: ArrayLike) -> Arrays:
    """Return the arrays that code one series. It is kept uncoded if it is not finite, or if a level could overflow."""
    largest = np.max([np.abs(at_time / np.asarray(steps, np.float32)).max(initial=0) for at_time in values])
    if not largest < min(_MAX_STEPS, 2**31 / max(values.size, 1) ** 0.5):
        return {name + _UNROUNDED: values, f"{name}.items": np.array(values.shape[1])}
    sparse = Series(values, steps).sparse()
    parts = {
        "items": np.array(sparse.items),
        "unmix": sparse.unmix,
        "basis": sparse.basis.astype(np.int16),
        "counts": sparse.counts,
        "skips": _deflate(sparse.skips, False),
        "levels": _deflate(sparse.levels, True),
    }
    return {f"{name}.{part}": array for part, array in parts.items()}


def _decode_series(
    stored: Mapping[str, np.ndarray], name: str, channels: slice
) -> Float32[np.ndarray, "time item channel"] | None:
    if name + _UNROUNDED in stored:
        return stored[name + _UNROUNDED][..., channels].astype(np.float32)
    if name + _SERIES not in stored:
        return None
    items, unmix, basis, counts, skips, levels = (stored[f"{name}.{part}"] for part in SparseSeries._fields)
    if not 0 <= counts.sum() <= max(basis.shape) * int(items) * len(unmix) <= MAX_VALUES:
        raise ValueError(f"its {name} are too many")
    skips, levels = from_byte_planes(skips, counts.sum(), False), from_byte_planes(levels, counts.sum(), True)
    return SparseSeries(int(items), unmix[:, channels], basis, counts, skips, levels).values()
