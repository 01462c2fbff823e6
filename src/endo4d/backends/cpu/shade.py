"""View-dependent colour, one Gaussian at a time with its 15 harmonics in the lanes."""

import numpy as np
from jaxtyping import Float32

from endo4d.backends import gaussians as spec
from endo4d.backends.cpu.simd.compiling import inline, kernel
from endo4d.backends.cpu.simd.functions import get, put
from endo4d.backends.cpu.simd.launch import share
from endo4d.backends.cpu.simd.memory import item, load_some, store_some
from endo4d.backends.cpu.simd.vector import LANES, Vec, spread, total, totals
from endo4d.geometry.harmonics import LINEAR_FORMS as _FORMS

_COLOR, _MEAN = spec.COLOR.start, spec.MEAN.start


@inline
def _direction(rows: np.ndarray, i: int, eye: np.ndarray) -> tuple:
    x, y, z = rows[i, _MEAN] - eye[0], rows[i, _MEAN + 1] - eye[1], rows[i, _MEAN + 2] - eye[2]
    near = np.float32(1) / np.sqrt(x * x + y * y + z * z)
    if not 0 < near < np.inf:  # at the eye or not finite, so never drawn
        return np.float32(0), np.float32(0), np.float32(0), np.float32(0)
    return x * near, y * near, z * near, near


@inline
def _form(k: int, x: float, y: float, z: float) -> Vec:
    return get(_FORMS, 4 * k) * x + get(_FORMS, 4 * k + 1) * y + get(_FORMS, 4 * k + 2) * z + get(_FORMS, 4 * k + 3)


@kernel
def shade(
    part: int,
    parts: int,
    rows: Float32[np.ndarray, "n 16"],
    harmonics: Float32[np.ndarray, "n 3 harmonic"],
    eye: Float32[np.ndarray, "3"],
    shaded: Float32[np.ndarray, "n 16"],
) -> None:
    """The rows, with their colour as seen from `eye`."""
    count = harmonics.shape[2]
    for i in range(*share(part, parts, len(rows), 1)):
        x, y, z, _ = _direction(rows, i, eye)
        basis = _form(0, x, y, z) * _form(1, x, y, z) * _form(2, x, y, z)
        red = basis * load_some(harmonics, 3 * i * count, count)
        green = basis * load_some(harmonics, (3 * i + 1) * count, count)
        blue = basis * load_some(harmonics, (3 * i + 2) * count, count)
        put(shaded, i, get(rows, i) + totals((spread(0.0), red, green, blue)))  # lanes 1 to 3 are the colour


@kernel
def shade_backward(
    part: int,
    parts: int,
    rows: Float32[np.ndarray, "n 16"],
    harmonics: Float32[np.ndarray, "n 3 harmonic"],
    eye: Float32[np.ndarray, "3"],
    gradient: Float32[np.ndarray, "n 16"],
    d_harmonics: Float32[np.ndarray, "n 3 harmonic"],
) -> None:
    """Turn the shaded rows' `gradient` into the rows' own, in place, and fill `d_harmonics`."""
    count = harmonics.shape[2]
    for i in range(*share(part, parts, len(rows), 1)):
        x, y, z, near = _direction(rows, i, eye)
        a, b, c = _form(0, x, y, z), _form(1, x, y, z), _form(2, x, y, z)
        d_basis = spread(0.0)
        for channel in range(3):
            upstream = item(gradient, i * LANES + _COLOR + channel)
            store_some(d_harmonics, (3 * i + channel) * count, count, a * b * c * upstream)
            if upstream != 0:  # 0 * NaN would reach a Gaussian that was left out
                d_basis += load_some(harmonics, (3 * i + channel) * count, count) * upstream
        d_a, d_b, d_c = d_basis * b * c, d_basis * a * c, d_basis * a * b
        d_x = total(d_a * get(_FORMS, 0) + d_b * get(_FORMS, 4) + d_c * get(_FORMS, 8))
        d_y = total(d_a * get(_FORMS, 1) + d_b * get(_FORMS, 5) + d_c * get(_FORMS, 9))
        d_z = total(d_a * get(_FORMS, 2) + d_b * get(_FORMS, 6) + d_c * get(_FORMS, 10))
        along = d_x * x + d_y * y + d_z * z
        gradient[i, _MEAN] += (d_x - along * x) * near
        gradient[i, _MEAN + 1] += (d_y - along * y) * near
        gradient[i, _MEAN + 2] += (d_z - along * z) * near
