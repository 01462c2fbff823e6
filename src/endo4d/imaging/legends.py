"""Draw labels, false colour, hatching and legends on the images that users see."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import cv2
import numpy as np
from jaxtyping import Bool, Float, UInt8

RgbImage = UInt8[np.ndarray, "row col 3"]

GREY = 110, 110, 110
_BAR_HEIGHT_PX, _TEXT_HEIGHT_PX = 10, 18
_FONT = cv2.FONT_HERSHEY_SIMPLEX, 0.42


@dataclass(frozen=True)
class Legend:
    """What an image's colours mean, for `add_legend` to draw or a page to set as text."""

    title: str = ""
    """The caption of the colour bar."""
    span: tuple[float, float] | None = None
    """The values at the two ends of the colour bar, for an image from `apply_colormap`."""
    colors: Mapping[str, Sequence[int]] = field(default_factory=dict)
    """The RGB colour of each named category, for an image without a colour bar."""
    grey: str = ""
    """What `GREY` stands for, if it is used."""
    is_hatched: bool = False
    """Whether the image may have stripes from `add_hatching`."""


def add_label(image: RgbImage, label: str) -> RgbImage:
    """Return a copy of the image with the label in its top left corner."""
    image, width = image.copy(), cv2.getTextSize(label, *_FONT, 1)[0][0]
    image[:_TEXT_HEIGHT_PX, : width + 8] //= 3
    return _draw_text(image, label, 4, _TEXT_HEIGHT_PX - 5)


def apply_colormap(values: Float[np.ndarray, "row col"], low: float, high: float) -> RgbImage:
    """Return the values as an image in the viridis colour map, which runs from `low` to `high`."""
    fractions = np.nan_to_num((values - low) / max(high - low, 1e-30)).clip(0, 1)
    return cv2.applyColorMap(np.rint(255 * fractions).astype(np.uint8), cv2.COLORMAP_VIRIDIS)[..., ::-1].copy()


def add_hatching(image: RgbImage, where: Bool[np.ndarray, "row col"]) -> RgbImage:
    """Return the image with stripes in `where`, which are light on dark colours and dark on light ones."""
    stripes, image = where & (np.add.outer(*map(np.arange, where.shape)) % 8 == 0), image.copy()
    image[stripes] = np.where(image[stripes].mean(1, keepdims=True) < 128, 190, 30)
    return image


def add_legend(image: RgbImage, legend: Legend) -> RgbImage:
    """Return the image with the legend's colour bar, or else its colour key, below it."""
    image = add_label(image, f"grey: {legend.grey}") if legend.grey else image
    return add_color_bar(image, *legend.span, legend.title) if legend.span else add_color_key(image, legend.colors)


def add_color_bar(image: RgbImage, low: float, high: float, title: str) -> RgbImage:
    """Return the image with the colour bar of `apply_colormap` below it."""
    width, last = image.shape[1], f"{high:.3g}"
    text = _draw_text(np.zeros((_TEXT_HEIGHT_PX, width, 3), np.uint8), f"{low:.3g}", 2, _TEXT_HEIGHT_PX - 5)
    for words, alignment in (title, 0.5), (last, 1):
        _draw_text(
            text, words, round(alignment * (width - 2 - cv2.getTextSize(words, *_FONT, 1)[0][0])), _TEXT_HEIGHT_PX - 5
        )
    return np.vstack([image, apply_colormap(np.tile(np.linspace(0, 1, width), (_BAR_HEIGHT_PX, 1)), 0, 1), text])


def add_color_key(image: RgbImage, colors: Mapping[str, Sequence[int]]) -> RgbImage:
    """Return the image with a swatch and a name for each colour below it."""
    key, x = np.zeros((_BAR_HEIGHT_PX + _TEXT_HEIGHT_PX, image.shape[1], 3), np.uint8), 4
    for name, color in colors.items():
        key[9:19, x : x + 10] = color
        _draw_text(key, name, x + 14, 18)
        x += 24 + cv2.getTextSize(name, *_FONT, 1)[0][0]
    return np.vstack([image, key])


def _draw_text(image: RgbImage, text: str, x: int, y: int) -> RgbImage:
    return cv2.putText(image, text, (x, y), *_FONT, (255, 255, 255), 1, cv2.LINE_AA)
