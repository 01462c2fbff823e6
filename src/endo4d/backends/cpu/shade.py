"""View-dependent colour for the CPU renderer, one Gaussian at a time with its 15 spherical harmonics in the lanes."""

import numpy as np
from jaxtyping import Float32

from endo4d.backends import gaussians as spec
from endo4d.backends.cpu.simd.functions import get, put
from endo4d.backends.cpu.simd.launch import split_range
from endo4d.backends.cpu.simd.memory import item, load_partial, store_partial
from endo4d.backends.cpu.simd.vector import LANES, Vec, broadcast, sum_each_vector, sum_lanes
from endo4d.compiling import inline, kernel
from endo4d.geometry.harmonics import LINEAR_FORMS as _FORMS

_COLOR, _MEAN = spec.COLOR.start, spec.MEAN.start


@inline
def _compute_direction(rows: np.ndarray, i: int, camera_position: np.ndarray) -> tuple:
    """Return the unit direction from the camera to a Gaussian, and the inverse of their distance."""
    x, y, z = (
        rows[i, _MEAN] - camera_position[0],
        rows[i, _MEAN + 1] - camera_position[1],
        rows[i, _MEAN + 2] - camera_position[2],
    )
    inverse_distance = np.float32(1) / np.sqrt(x * x + y * y + z * z)
    if not 0 < inverse_distance < np.inf:  # at the camera or not finite, so never drawn
        return np.float32(0), np.float32(0), np.float32(0), np.float32(0)
    return x * inverse_distance, y * inverse_distance, z * inverse_distance, inverse_distance


@inline
def _evaluate_form(k: int, x: float, y: float, z: float) -> Vec:
    """Return factor `k` of every harmonic. Each harmonic is a product of three linear forms in (x, y, z, 1)."""
    return get(_FORMS, 4 * k) * x + get(_FORMS, 4 * k + 1) * y + get(_FORMS, 4 * k + 2) * z + get(_FORMS, 4 * k + 3)


@kernel
def shade(
    part: int,
    parts: int,
    rows: Float32[np.ndarray, "n 16"],
    harmonics: Float32[np.ndarray, "n 3 harmonic"],
    camera_position: Float32[np.ndarray, "3"],
    shaded: Float32[np.ndarray, "n 16"],
) -> None:
    """Copy `rows` to `shaded`, with their colour as seen from `camera_position`."""
    count = harmonics.shape[2]
    for i in range(*split_range(part, parts, len(rows), 1)):
        x, y, z, _ = _compute_direction(rows, i, camera_position)
        basis = _evaluate_form(0, x, y, z) * _evaluate_form(1, x, y, z) * _evaluate_form(2, x, y, z)
        red = basis * load_partial(harmonics, 3 * i * count, count)
        green = basis * load_partial(harmonics, (3 * i + 1) * count, count)
        blue = basis * load_partial(harmonics, (3 * i + 2) * count, count)
        # Lanes 1 to 3 of a row are its colour.
        put(shaded, i, get(rows, i) + sum_each_vector((broadcast(0.0), red, green, blue)))


@kernel
def shade_backward(
    part: int,
    parts: int,
    rows: Float32[np.ndarray, "n 16"],
    harmonics: Float32[np.ndarray, "n 3 harmonic"],
    camera_position: Float32[np.ndarray, "3"],
    gradient: Float32[np.ndarray, "n 16"],
    d_harmonics: Float32[np.ndarray, "n 3 harmonic"],
) -> None:
    """Turn the shaded rows' `gradient` into the rows' own, in place, and fill `d_harmonics`."""
    count = harmonics.shape[2]
    for i in range(*split_range(part, parts, len(rows), 1)):
        x, y, z, inverse_distance = _compute_direction(rows, i, camera_position)
        a, b, c = _evaluate_form(0, x, y, z), _evaluate_form(1, x, y, z), _evaluate_form(2, x, y, z)
        d_basis = broadcast(0.0)
        for channel in range(3):
            upstream = item(gradient, i * LANES + _COLOR + channel)
            store_partial(d_harmonics, (3 * i + channel) * count, count, a * b * c * upstream)
            if upstream != 0:  # 0 * NaN would reach a Gaussian that was left out
                d_basis += load_partial(harmonics, (3 * i + channel) * count, count) * upstream
        d_a, d_b, d_c = d_basis * b * c, d_basis * a * c, d_basis * a * b
        d_x = sum_lanes(d_a * get(_FORMS, 0) + d_b * get(_FORMS, 4) + d_c * get(_FORMS, 8))
        d_y = sum_lanes(d_a * get(_FORMS, 1) + d_b * get(_FORMS, 5) + d_c * get(_FORMS, 9))
        d_z = sum_lanes(d_a * get(_FORMS, 2) + d_b * get(_FORMS, 6) + d_c * get(_FORMS, 10))
        radial = d_x * x + d_y * y + d_z * z
        gradient[i, _MEAN] += (d_x - radial * x) * inverse_distance
        gradient[i, _MEAN + 1] += (d_y - radial * y) * inverse_distance
        gradient[i, _MEAN + 2] += (d_z - radial * z) * inverse_distance
