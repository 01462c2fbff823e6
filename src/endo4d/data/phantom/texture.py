"""The phantom tissue's colour and fine relief, painted once on a tile that repeats in material coordinates."""

import math
from dataclasses import dataclass
from functools import lru_cache

import cv2
import numpy as np
from jaxtyping import Float, Float32

TEXELS = 1024
"""The side of the square tile."""
TEXEL_MM = 0.125

Plane = Float32[np.ndarray, "v u"]


@dataclass(frozen=True, eq=False)
class Texture:
    """One tile of the tissue's appearance."""

    albedo: Float32[np.ndarray, "v u 3"]
    """The colour, in sRGB from 0 to 255."""
    slope: Float32[np.ndarray, "v u 2"]
    """The slope of relief that is too fine to count as geometry. Like a bump map, it only affects shading."""

    def sample(self, material: Float32[np.ndarray, "row col 2"]) -> tuple[np.ndarray, np.ndarray]:
        """Return the albedo and the slope at these material coordinates, interpolated bilinearly."""
        texels = material / TEXEL_MM + TEXELS // 2
        return (
            cv2.remap(self.albedo, texels, None, cv2.INTER_LINEAR, borderMode=cv2.BORDER_WRAP),
            cv2.remap(self.slope, texels, None, cv2.INTER_LINEAR, borderMode=cv2.BORDER_WRAP),
        )


@lru_cache(maxsize=2)
def make_band_limited_texture(seed: int, pixel_mm: float) -> Texture:
    """Return the seed's texture without the detail that pixels of this size would alias.

    Every image size thus shows the same tissue.
    """
    sharp, sigma_mm = _paint(seed), 0.7 * max(pixel_mm, TEXEL_MM)
    return Texture(_blur(sharp.albedo, sigma_mm), _blur(sharp.slope, sigma_mm))


@lru_cache(maxsize=2)
def _paint(seed: int) -> Texture:
    """Paint the tile at full resolution, with mottling, fat and three sizes of vessel."""
    random = np.random.default_rng(seed)
    patches, flush, mottle, lobules, grain = (_make_noise(random, size_mm) for size_mm in (6, 2.5, 0.7, 0.9, 0.2))
    veins = _blur(_draw_vessels(random, trees=9, width_mm=1.1), 0.35)
    arteries = _blur(_draw_vessels(random, trees=25, width_mm=0.6), 0.1)
    capillaries = _draw_vessels(random, trees=196, width_mm=0.3)
    fat = _smoothstep(patches + 0.15 * flush + 0.12 * np.abs(lobules), 0.85, 1.4)
    septa = np.exp(-7 * lobules**2)

    albedo: np.ndarray = np.full((TEXELS, TEXELS, 3), (222, 138, 130), np.float32)
    for color, opacity in [
        ((180, 74, 76), _smoothstep(0.45 * flush + 0.16 * mottle - 0.7 * patches, -1.1, 1.7)),
        ((240, 192, 180), 0.35 * _smoothstep(mottle - 0.6 * flush, 0.3, 2.6)),
        ((108, 52, 92), 0.6 * veins),
        ((238, 190, 116), 0.9 * fat),
        ((208, 122, 74), 0.42 * fat * septa),
        ((172, 44, 50), capillaries * (0.45 - 0.2 * fat)),
        ((146, 26, 38), arteries * (0.78 - 0.3 * fat)),
    ]:
        albedo = cv2.blendLinear(albedo, cv2.merge([np.full_like(fat, c) for c in color]), 1 - opacity, opacity)
    # Blood absorbs green and blue, so those channels vary most.
    speckle = 0.04 * grain + 0.02 * mottle
    albedo *= cv2.merge([1 + 0.6 * speckle, 1 + 1.3 * speckle, 1 + 1.2 * speckle])

    height_mm = 0.1 * flush + 0.05 * mottle + 0.007 * grain + 0.14 * veins + 0.05 * arteries
    height_mm += fat * (0.25 - 0.07 * septa)
    slope = [(np.roll(height_mm, 1, axis) - np.roll(height_mm, -1, axis)) / (2 * TEXEL_MM) for axis in (1, 0)]
    return Texture(albedo, cv2.merge(slope))


def _make_noise(random: np.random.Generator, size_mm: float) -> Plane:
    """Return periodic noise of unit variance, like white noise blurred by a Gaussian of `size_mm`."""
    across, down = np.fft.rfftfreq(TEXELS, TEXEL_MM), np.fft.fftfreq(TEXELS, TEXEL_MM)
    across_gain, down_gain = (np.exp(-0.5 * (math.tau * size_mm * f) ** 2) for f in (across, down))
    gain = np.outer(np.where(down_gain > 1e-6, down_gain, 0), across_gain[across_gain > 1e-6]).astype(np.float32)
    spectrum = gain * random.standard_normal((*gain.shape, 2), np.float32).view(np.complex64)[..., 0]
    field = np.fft.irfft2(spectrum, (TEXELS, TEXELS))
    return (field - field.mean()) / field.std()


def _draw_vessels(random: np.random.Generator, *, trees: int, width_mm: float) -> Plane:
    """Return the coverage, from 0 to 1, of meandering trees of vessels that thin at each fork."""
    canvas = np.zeros((TEXELS, TEXELS), np.uint8)
    # One tree to each cell of a grid, so that no part is left bare.
    cells = math.isqrt(trees)
    starts = (np.stack(np.divmod(np.arange(trees), cells), axis=-1) + random.random((trees, 2))) * TEXELS / cells
    headings = random.uniform(0, math.tau, trees)
    width, steps = width_mm / TEXEL_MM, 14
    roots = starts.astype(int) % TEXELS
    while width > 0.9:
        meander = np.cumsum(random.normal(0, 0.22, (len(starts), steps)), axis=1)
        angles = headings[:, None] + meander
        strides = np.stack([np.cos(angles), np.sin(angles)], axis=-1)
        strides *= random.uniform(0.5, 1.3, (len(starts), 1, 1)) * (1.8 + 1.5 * width)
        paths = np.concatenate([starts[:, None], strides], axis=1).cumsum(axis=1)
        _draw_wrapped(canvas, paths, width)
        fork = random.choice([-1, 1], len(starts)) * random.uniform(0.5, 1.1, len(starts))
        starts = np.concatenate([paths[:, -1], paths[:, steps * 2 // 3]])
        headings = np.concatenate([angles[:, -1] - 0.25 * fork, angles[:, steps * 2 // 3] + fork])
        width *= 0.62
    # A trunk rises from below the surface; it does not begin with a stump.
    buried = np.zeros((TEXELS, TEXELS), np.float32)
    buried[roots[:, 1], roots[:, 0]] = 1
    fade_mm = 2.5 * width_mm
    buried = _blur(buried, fade_mm) * (math.tau * (fade_mm / TEXEL_MM) ** 2)
    return canvas * np.maximum(1 - buried, 0) / 255


def _draw_wrapped(canvas: np.ndarray, paths: Float[np.ndarray, "path point 2"], width: float) -> None:
    """Draw anti-aliased polylines that wrap round the tile's edges."""
    fraction_bits = 4
    paths = paths - paths[:, :1] // TEXELS * TEXELS
    layer = np.zeros_like(canvas)
    for offset in np.ndindex(3, 3):
        moved = paths + (np.array(offset) - 1) * TEXELS
        on_canvas = ((moved > -width) & (moved < TEXELS + width)).all(axis=2).any(axis=1)
        lines = list((moved[on_canvas] * 2**fraction_bits).astype(np.int32))
        cv2.polylines(layer, lines, False, (min(255, 110 + 40 * width),), round(width), cv2.LINE_AA, fraction_bits)
    np.maximum(canvas, layer, out=canvas)


def _blur(image: Float32[np.ndarray, "v u *channel"], sigma_mm: float) -> Float32[np.ndarray, "v u *channel"]:
    sigma = sigma_mm / TEXEL_MM
    radius = math.ceil(3 * sigma)
    padded = cv2.copyMakeBorder(image, radius, radius, radius, radius, cv2.BORDER_WRAP)
    return cv2.GaussianBlur(padded, (2 * radius + 1, 2 * radius + 1), sigma)[radius:-radius, radius:-radius].copy()


def _smoothstep(value: Plane, low: float, high: float) -> Plane:
    fraction = np.clip((value - low) / (high - low), 0, 1)
    return fraction * fraction * (3 - 2 * fraction)
