"""Measure a shaft's width with calibrated stereo.

The left eye fixes the cylinder up to its size. The right size is the one at which the two eyes' images of its surface
correlate best. `Instruments` uses it in place of a given width, or to check the calibration against one.
"""

from collections.abc import Iterable

import cv2
import numpy as np
from jaxtyping import Float

from endo4d.geometry.camera import Camera
from endo4d.imaging.legends import RgbImage
from endo4d.imaging.points import sample_bilinear
from endo4d.measurement.tools.choices import MAX_WIDTH_MM, MIN_WIDTH_MM
from endo4d.measurement.tools.cylinders import Tool
from endo4d.measurement.tools.options import INSTRUMENTS


def measure_width(
    tool: Tool, stereo_pairs: Iterable[tuple[int, RgbImage, RgbImage]], lens: Camera, baseline: float
) -> tuple[float, float] | None:
    """Return the width and its standard deviation, in the baseline's unit; None if under two frames give a match.

    Each of `stereo_pairs` is an index into the tool's frames, with the rectified images at the size of `lens`.
    """
    options = INSTRUMENTS.stereo
    widths, log_widths = np.geomspace(MIN_WIDTH_MM, MAX_WIDTH_MM, options.trial_widths), []
    for index, left, right in stereo_pairs:
        pixels, depths = lens.project(_sample_surface(tool, index))
        if not (inside := lens.contains(pixels, depths)).any():
            continue
        pixels, depths = pixels[inside], depths[inside]
        shifted = pixels - np.outer(1 / widths, lens.fx * baseline / depths)[..., None] * (1, 0)
        shared = lens.contains(shifted, np.ones(1))[..., None]
        one = _sample_detail(left, pixels) * shared
        other = _sample_detail(right, shifted.reshape(-1, 2)).reshape(one.shape) * shared
        powers = np.einsum("wnc,wnc->w", one, one) * np.einsum("wnc,wnc->w", other, other)
        correlations = np.einsum("wnc,wnc->w", one, other) / np.sqrt(powers + 1e-9) * (shared.mean((1, 2)) > 0.5)
        if 0 < (best := int(correlations.argmax())) < len(widths) - 1 and correlations[best] > options.min_correlation:
            before, peak, after = correlations[best - 1 : best + 2]
            offset = (after - before) / (2 * (2 * peak - before - after) + 1e-12)
            log_widths.append(np.log(widths[best]) + offset * np.log(widths[1] / widths[0]))
    if len(log_widths) < 2:
        return None
    scatter = 1.48 * np.median(np.abs(log_widths - (log_median := np.median(log_widths))))  # MAD as a std
    return float(np.exp(log_median)), float(
        np.exp(log_median) * np.hypot(scatter / len(log_widths) ** 0.5, options.min_std_fraction)
    )


def _sample_surface(tool: Tool, index: int) -> Float[np.ndarray, "n 3"]:
    """Return a grid on the side of the shaft that faces the camera, for a width of 1."""
    middle, axis, outline = tool.middles[index], tool.axes[index], tool.outlines[index]
    sideways = np.cross(axis, middle) / np.linalg.norm(np.cross(axis, middle))
    half = outline.length / outline.widths.mean() / 2 / np.linalg.norm(axis[:2])
    along, across = (
        each.reshape(-1, 1)
        for each in np.mgrid[
            -1:1:24j, -INSTRUMENTS.stereo.sample_extent_radii : INSTRUMENTS.stereo.sample_extent_radii : 40j
        ]
    )
    bulge = np.sqrt((1 - across**2).clip(0)) * np.cross(sideways, axis)
    return middle + half * along * axis + (across * sideways - bulge) / 2


def _sample_detail(image: RgbImage, pixels: Float[np.ndarray, "n 2"]) -> Float[np.ndarray, "n 3"]:
    """Sample the band-passed image (difference of Gaussians), compressed by tanh so that highlights do not dominate."""
    sigma = max(image.shape) / 400
    top = max(int(pixels[:, 1].min() - 12 * sigma), 0)  # only these rows are filtered
    values = image[top : int(pixels[:, 1].max() + 12 * sigma) + 1].astype(np.float32)
    detail = cv2.GaussianBlur(values, (0, 0), sigma) - cv2.GaussianBlur(values, (0, 0), 3 * sigma)
    return sample_bilinear(np.tanh(detail / 6), pixels - (0, top))
