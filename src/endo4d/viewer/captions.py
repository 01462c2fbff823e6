"""The words over a picture, as HTML, so that they wrap and keep their size in any window."""

from html import escape

import numpy as np

from endo4d.imaging.legends import GREY, Legend, colored
from endo4d.viewer.stage import Picture

_STOPS = ", ".join("rgb({} {} {})".format(*color) for color in colored(np.linspace(0, 1, 17)[None], 0, 1)[0])


def captions(picture: Picture, frame: float) -> str:
    """For page.css."""
    parts = [f'<b class="frame">frame {frame:.10g}</b>']
    if picture.alert:
        parts.append(f'<b class="alert">{escape(picture.alert)}</b>')
    if picture.legend:
        parts += _legend(picture.legend)
    if picture.source_frame is not None:
        parts.append(f'<span class="source">source, frame {picture.source_frame}</span>')
    return "".join(parts)


def _legend(legend: Legend) -> list[str]:
    parts = []
    if legend.span:
        bar = f'<i class="bar" style="background: linear-gradient(90deg, {_STOPS})"></i>'
        low, high = legend.span
        parts += [f"<span>{escape(legend.title)}</span>", f'<span class="scale">{low:.3g} {bar} {high:.3g}</span>']
    colors = {**legend.colors, **({legend.grey: GREY} if legend.grey else {})}
    for name, (red, green, blue) in colors.items():
        parts.append(f'<span><i style="background: rgb({red} {green} {blue})"></i> {escape(name)}</span>')
    if legend.is_hatched:
        parts.append('<span><i class="hatching"></i> hatched: filled in</span>')
    return parts
