"""The constants of `interface` and `layout` as Triton wants them, so that its cache notices a change."""

from math import e, log, log2, sqrt

from triton.language import constexpr

from endo4d.backends import gaussians as spec
from endo4d.backends import splat_layout as at

TILE = constexpr(8)
"""Pixels. One warp draws a tile, so it waits for no other, and small splats waste few of its pixels."""

ROW, USED, OPACITY = map(constexpr, (spec.COLUMNS, spec.USED_COLUMNS, spec.OPACITY))
COLOR, MEAN, SCALE, ROTATION = (constexpr(s.start) for s in (spec.COLOR, spec.MEAN, spec.LOG_SCALE, spec.ROTATION))
X, Y, SLOPE, KU, KV, PEAK, RED, Z = map(constexpr, (at.X, at.Y, at.SLOPE, at.KU, at.KV, at.PEAK, at.RED, at.Z))
REACH, WIDEST_AT, U_TO_PIXELS = map(constexpr, (at.REACH, at.WIDEST_AT, at.U_TO_PIXELS))
FIRST_COLUMN, FIRST_ROW, COLUMN_COUNT = map(constexpr, range(at.U_TO_PIXELS + 1, spec.COLUMNS))
"""A splat's box of tiles, in its spare columns."""
SUM, D_RED, ABS_X = map(constexpr, (at.SUM, at.D_RED, at.ABS_X))
POSITION, LENS, SIZE, LIMITS = map(constexpr, (spec.VIEW_POSITION, spec.VIEW_LENS, spec.VIEW_SIZE, spec.VIEW_LIMITS))

BLUR, NEAR, MIN_COVERAGE, OPAQUE = map(constexpr, (spec.BLUR, spec.NEAR, spec.MIN_COVERAGE, at.OPAQUE))
LOG2_MIN_ALPHA, LOG2_MAX_ALPHA = constexpr(at.LOG2_MIN_ALPHA), constexpr(at.LOG2_MAX_ALPHA)
LN2, WHITEN = constexpr(log(2)), constexpr(sqrt(log2(e) / 2))
