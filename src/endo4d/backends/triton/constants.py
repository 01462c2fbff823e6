"""The constants of `gaussians` and `splat_layout` as Triton's `constexpr`, so that its cache notices a change."""

from math import e, log, log2, sqrt

from triton.language import constexpr

from endo4d.backends import gaussians as spec
from endo4d.backends import splat_layout as layout

TILE = constexpr(8)
"""A tile's side in pixels. One warp draws a tile, so it waits for no other, and small splats waste few of its
pixels."""

ROW_LENGTH, USED_COLUMNS, OPACITY = map(constexpr, (spec.COLUMNS, spec.USED_COLUMNS, spec.OPACITY))
COLOR, MEAN, SCALE, ROTATION = (constexpr(s.start) for s in (spec.COLOR, spec.MEAN, spec.LOG_SCALE, spec.ROTATION))
X, Y, SHEAR, KU, KV, PEAK, RED, Z = map(
    constexpr, (layout.X, layout.Y, layout.SHEAR, layout.KU, layout.KV, layout.PEAK, layout.RED, layout.Z)
)
RADIUS_SQ, RIGHTMOST_DY, U_TO_PIXELS = map(constexpr, (layout.RADIUS_SQ, layout.RIGHTMOST_DY, layout.U_TO_PIXELS))
FIRST_COLUMN, FIRST_ROW, COLUMN_COUNT = map(constexpr, range(layout.U_TO_PIXELS + 1, spec.COLUMNS))
"""Where a splat's row holds its bounding box in tiles. These columns are spare on the CPU."""
SUM, D_RED, ABS_X = map(constexpr, (layout.SUM, layout.D_RED, layout.ABS_X))
VIEW_POSITION, VIEW_LENS, VIEW_SIZE, VIEW_LIMITS = map(
    constexpr, (spec.VIEW_POSITION, spec.VIEW_LENS, spec.VIEW_SIZE, spec.VIEW_LIMITS)
)

BLUR, NEAR, MIN_COVERAGE, MIN_TRANSMITTANCE = map(
    constexpr, (spec.BLUR, spec.NEAR, spec.MIN_COVERAGE, layout.MIN_TRANSMITTANCE)
)
LOG2_MIN_ALPHA, LOG2_MAX_ALPHA = constexpr(layout.LOG2_MIN_ALPHA), constexpr(layout.LOG2_MAX_ALPHA)
LN2, WHITEN = constexpr(log(2)), constexpr(sqrt(log2(e) / 2))
