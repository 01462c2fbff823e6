"""Maths on 16 lanes, and moving rows in and out of them."""

import numpy as np

from endo4d.backends.cpu.simd.compiling import inline
from endo4d.backends.cpu.simd.memory import load, store, transpose
from endo4d.backends.cpu.simd.vector import LANES, Vec, add_exponent, exponent, maximum, minimum, spread

LN2, LOG2E = 0.6931471805599453, 1.4426950408889634
_ROUND = 1.5 * 2.0**23  # adding this leaves the nearest whole number in the low bits


@inline
def clamp(x: Vec, low: Vec, high: Vec) -> Vec:
    """NaN gives `low`."""
    return minimum(maximum(x, low), high)


@inline
def exp2(x: Vec) -> Vec:
    """2**x to 3e-6 for |x| < 126; anything outside."""
    shifted = x + _ROUND
    f = x - (shifted - _ROUND)
    return add_exponent((((f * 0.00958285 + 0.05590642) * f + 0.24024099) * f + 0.69312419) * f + 1.0, shifted)


@inline
def exp(x: Vec) -> Vec:
    """Clamped so that it stays a finite, normal float."""
    return exp2(clamp(x * LOG2E, -100.0, 100.0))


@inline
def log2(x: Vec) -> Vec:
    """For finite x > 0."""
    whole = exponent(x * 1.41421356)
    mantissa = add_exponent(x, _ROUND - whole)
    s = (mantissa - 1.0) / (mantissa + 1.0)
    s2 = s * s
    return whole + s * (((s2 * (1 / 7) + 0.2) * s2 + 1 / 3) * s2 + 1.0) * (2 * LOG2E)


@inline
def read_columns(square: np.ndarray, rows: np.ndarray, first: int) -> None:
    """Put column c of rows first..first+15 into vector c of `square`. Rows past the end count as zero."""
    for row in range(LANES):
        store(square, row * LANES, load(rows, (first + row) * LANES) if first + row < len(rows) else spread(0.0))
    transpose(square)


@inline
def write_columns(rows: np.ndarray, first: int, square: np.ndarray) -> None:
    """The reverse of `read_columns`; it spoils `square`."""
    transpose(square)
    for row in range(min(LANES, len(rows) - first)):
        store(rows, (first + row) * LANES, load(square, row * LANES))


@inline
def get(square: np.ndarray, column: int) -> Vec:
    """One column of sixteen transposed rows."""
    return load(square, column * LANES)


@inline
def put(square: np.ndarray, column: int, value: Vec) -> None:
    """The inverse of `get`."""
    store(square, column * LANES, value)


@inline
def add_to(array: np.ndarray, index: int, value: Vec) -> None:
    """Add to the 16 floats from `index` on."""
    store(array, index, load(array, index) + value)
