"""A shaft's width from two calibrated eyes.

The left eye fixes the cylinder up to its size. The size is the one at which the right eye shows the same pixels.
"""

from collections.abc import Iterable
from dataclasses import dataclass

import cv2
import numpy as np
from jaxtyping import Float

from endo4d.geometry.camera import Camera
from endo4d.imaging.legends import RgbImage
from endo4d.imaging.sampling import sample
from endo4d.measurement.tools.choices import LEAST_WIDTH_MM, MOST_WIDTH_MM
from endo4d.measurement.tools.cylinders import Tool


@dataclass(frozen=True)
class StereoWidthOptions:
    frames: int = 10
    """The width is measured in this many of a tool's frames."""
    trials: int = 200
    """Widths are tried in steps of 1.5%."""
    rim: float = 1.15
    """In radii. The samples reach past the shaft's edges, which are all that a plain shaft shows."""
    min_correlation: float = 0.5
    """A frame in which the eyes agree less at any width is left out."""
    least_std: float = 0.03
    """As a share. Highlights lie elsewhere in each eye, and shift the match alike in every frame."""


STEREO_WIDTH = StereoWidthOptions()


def measure_width(
    tool: Tool, eyes: Iterable[tuple[int, RgbImage, RgbImage]], lens: Camera, baseline: float
) -> tuple[float, float] | None:
    """Return the width and its standard deviation, in the baseline's unit; None if the eyes never agree on one.

    `eyes` are indices into the tool's frames, each with the rectified pair at the size of `lens`.
    """
    widths, logs = np.geomspace(LEAST_WIDTH_MM, MOST_WIDTH_MM, STEREO_WIDTH.trials), []
    for index, left, right in eyes:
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
        if (
            0 < (best := int(correlations.argmax())) < len(widths) - 1
            and correlations[best] > STEREO_WIDTH.min_correlation
        ):
            before, peak, after = correlations[best - 1 : best + 2]
            shift = (after - before) / (2 * (2 * peak - before - after) + 1e-12)
            logs.append(np.log(widths[best]) + shift * np.log(widths[1] / widths[0]))
    if len(logs) < 2:
        return None
    scatter = 1.48 * np.median(np.abs(logs - (middle := np.median(logs))))
    return float(np.exp(middle)), float(np.exp(middle) * np.hypot(scatter / len(logs) ** 0.5, STEREO_WIDTH.least_std))


def _sample_surface(tool: Tool, index: int) -> Float[np.ndarray, "n 3"]:
    """Return a grid on the side of the shaft that faces the camera, for a width of 1."""
    middle, axis, outline = tool.middles[index], tool.axes[index], tool.outlines[index]
    sideways = np.cross(axis, middle) / np.linalg.norm(np.cross(axis, middle))
    half = outline.length / outline.widths.mean() / 2 / np.linalg.norm(axis[:2])
    along, across = (each.reshape(-1, 1) for each in np.mgrid[-1:1:24j, -STEREO_WIDTH.rim : STEREO_WIDTH.rim : 40j])
    bulge = np.sqrt((1 - across**2).clip(0)) * np.cross(sideways, axis)
    return middle + half * along * axis + (across * sideways - bulge) / 2


def _sample_detail(image: RgbImage, pixels: Float[np.ndarray, "n 2"]) -> Float[np.ndarray, "n 3"]:
    """Return the image's edges and marks there, with a levelled contrast, so that highlights do not outweigh them."""
    sigma = max(image.shape) / 400
    top = max(int(pixels[:, 1].min() - 12 * sigma), 0)  # only these rows are filtered
    values = image[top : int(pixels[:, 1].max() + 12 * sigma) + 1].astype(np.float32)
    detail = cv2.GaussianBlur(values, (0, 0), sigma) - cv2.GaussianBlur(values, (0, 0), 3 * sigma)
    return sample(np.tanh(detail / 6), pixels - (0, top))
