"""Draw users' names, in any script, on plots and overlays. OpenCV's and Matplotlib's own fonts lack Chinese."""

from functools import cache, lru_cache
from importlib.resources import files
from itertools import chain, groupby

import numpy as np
from jaxtyping import Float32
from matplotlib import font_manager
from PIL import Image, ImageDraw, ImageFont

from endo4d.imaging.legends import RgbImage

_EAST_ASIAN_FONT = str(files(__package__) / "fonts" / "DroidSansFallback.ttf")


@cache
def find_font(letter: str) -> str:
    """Return the path of a font that has this letter: Matplotlib's, ours, or else any on the machine."""
    default, installed = font_manager.findfont("DejaVu Sans"), font_manager.fontManager.ttflist
    others = (font.fname for font in installed if font.style == "normal" and "Last Resort" not in font.name)
    fonts = chain([default, _EAST_ASIAN_FONT], others)
    return next((path for path in fonts if font_manager.get_font(path).get_char_index(ord(letter))), default)


def list_font_families(text: str) -> list[str]:
    """Return the font families that Matplotlib needs for this text, and make them known to it."""
    return [_register_font(path) for path in dict.fromkeys(map(find_font, "a" + text))]


def write_name(image: RgbImage, name: str, corner: tuple[int, int], size: int, color: tuple[int, int, int]) -> None:
    """Write a name with a dark rim, in place. Its bottom left is at `corner`, unless that would cut it off."""
    rim, ink = _render_text(name, size)[:, : image.shape[0], : image.shape[1], None]
    left = int(np.clip(corner[0], 0, image.shape[1] - rim.shape[1]))
    top = int(np.clip(corner[1] - len(rim), 0, len(image) - len(rim)))
    patch = image[top : top + len(rim), left : left + rim.shape[1]]
    patch[:] = patch * (1 - 0.7 * rim) * (1 - ink) + ink * color


@cache
def _register_font(path: str) -> str:
    """Make a font file known to Matplotlib, and return its family's name."""
    font_manager.fontManager.addfont(path)
    return font_manager.get_font(path).family_name


@lru_cache(256)
def _render_text(name: str, size: int) -> Float32[np.ndarray, "2 row col"]:
    """Return the opacity of the rim and of the letters."""
    parts = [(ImageFont.truetype(path, size), "".join(letters)) for path, letters in groupby(name, find_font)]
    starts = np.cumsum([1, *(font.getlength(text) for font, text in parts)])
    layers = [Image.new("L", (int(starts[-1]) + 2, round(1.35 * size))) for _ in range(2)]
    for layer, stroke in zip(layers, (1, 0), strict=True):
        for (font, text), start in zip(parts, starts, strict=False):
            ImageDraw.Draw(layer).text((start, size), text, 255, font, "ls", stroke_width=stroke)
    return np.array(layers, np.float32) / 255
