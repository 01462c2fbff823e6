"""Labels, false colour and colour bars on images."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import cv2
import numpy as np
from jaxtyping import Bool, Float, UInt8

RgbImage = UInt8[np.ndarray, "row col 3"]

GREY = 110, 110, 110
_BAR, _TEXT = 10, 18  # pixels high
_FONT = cv2.FONT_HERSHEY_SIMPLEX, 0.42


@dataclass(frozen=True)
class Legend:
    """What an image's colours mean, for `with_legend` to draw or a page to set as text."""

    title: str = ""
    span: tuple[float, float] | None = None
    """Of `colored`."""
    colors: Mapping[str, Sequence[int]] = field(default_factory=dict)
    grey: str = ""
    """What `GREY` stands for, if it is used."""
    is_hatched: bool = False


def labelled(image: RgbImage, label: str) -> RgbImage:
    """A copy, with the label in its top left corner."""
    image, width = image.copy(), cv2.getTextSize(label, *_FONT, 1)[0][0]
    image[:_TEXT, : width + 8] //= 3
    return _write(image, label, 4, _TEXT - 5)


def colored(values: Float[np.ndarray, "row col"], low: float, high: float) -> RgbImage:
    """In viridis, from `low` to `high`."""
    shares = np.nan_to_num((values - low) / max(high - low, 1e-30)).clip(0, 1)
    return cv2.applyColorMap(np.rint(255 * shares).astype(np.uint8), cv2.COLORMAP_VIRIDIS)[..., ::-1].copy()


def hatched(image: RgbImage, where: Bool[np.ndarray, "row col"]) -> RgbImage:
    """Return the image with stripes in `where`, which are light on dark colours and dark on light ones."""
    stripes, image = where & (np.add.outer(*map(np.arange, where.shape)) % 8 == 0), image.copy()
    image[stripes] = np.where(image[stripes].mean(1, keepdims=True) < 128, 190, 30)
    return image


def with_legend(image: RgbImage, legend: Legend) -> RgbImage:
    """Its bar or its key, below the image."""
    image = labelled(image, f"grey: {legend.grey}") if legend.grey else image
    return with_color_bar(image, *legend.span, legend.title) if legend.span else with_key(image, legend.colors)


def with_color_bar(image: RgbImage, low: float, high: float, title: str) -> RgbImage:
    """The bar of `colored`, below the image."""
    width, last = image.shape[1], f"{high:.3g}"
    text = _write(np.zeros((_TEXT, width, 3), np.uint8), f"{low:.3g}", 2, _TEXT - 5)
    for words, share in (title, 0.5), (last, 1):
        _write(text, words, round(share * (width - 2 - cv2.getTextSize(words, *_FONT, 1)[0][0])), _TEXT - 5)
    return np.vstack([image, colored(np.tile(np.linspace(0, 1, width), (_BAR, 1)), 0, 1), text])


def with_key(image: RgbImage, colors: Mapping[str, Sequence[int]]) -> RgbImage:
    """A swatch and a name for each colour, below the image."""
    key, x = np.zeros((_BAR + _TEXT, image.shape[1], 3), np.uint8), 4
    for name, color in colors.items():
        key[9:19, x : x + 10] = color
        _write(key, name, x + 14, 18)
        x += 24 + cv2.getTextSize(name, *_FONT, 1)[0][0]
    return np.vstack([image, key])


def _write(image: RgbImage, text: str, x: int, y: int) -> RgbImage:
    return cv2.putText(image, text, (x, y), *_FONT, (255, 255, 255), 1, cv2.LINE_AA)
