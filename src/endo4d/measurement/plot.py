"""A measurement over time, as an image."""

from contextlib import AbstractContextManager, ExitStack
from functools import partial
from io import StringIO
from pathlib import Path
from typing import Any

import numpy as np
from jaxtyping import Float
from matplotlib import rcParams
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from endo4d.files import atomically
from endo4d.imaging.lettering import list_families
from endo4d.measurement.evidence import EVIDENCE, NOW
from endo4d.measurement.quantities import Measurement
from endo4d.measurement.summary import list_main_columns
from endo4d.overrides import ignoring_warnings, setting

_MOST_LINES = 10
_STYLES = dict(zip(EVIDENCE.tolist(), ["solid", "dashed", "dotted"], strict=True))
_PANELS = {"strain": ["strain_max", "strain_min"], "region": ["strain_mean", "strain_peak", "strain_rate", "area"]}
_TITLES = {
    "length": "Length of the line",
    "distance": "Straight distance",
    "geodesic": "Distance along the surface",
    "area": "Area",
    "displacement": "Displacement since frame {:g}",
    "velocity": "Speed",
    "region": "Larger principal strain since frame {:g}, and area",
    "strain": "Principal surface strains since frame {:g}",
}


def write_plot(found: Measurement, path: Path) -> None:
    """A PNG of the first few items, dashed or dotted where they are filled in."""
    with _styled({"font.family": list_families("".join(found.names[:_MOST_LINES]))}), atomically(path) as written:
        _figure(found).savefig(written, format="png", dpi=110)


def small_plot(found: Measurement, most: int, width: float = 3) -> str:
    """An `<svg>` element for a narrow panel: the main columns of the first `most` items, by frame."""
    names, columns = [name[:18] for name in found.names[:most]], list_main_columns(found)
    with _styled(
        {"svg.fonttype": "none", "font.size": 8, "font.family": [*list_families("".join(names)), "sans-serif"]}
    ):
        figure = Figure((width, 0.75 + 1.3 * len(columns) + 0.09 * len(names)), layout="constrained")
        _draw_panels(figure, found, columns, found.frames, len(names))[-1].set_xlabel("frame")
        _add_legend(figure, names, "outside lower center", 2)
        figure.savefig(text := StringIO(), format="svg")
    return "<svg" + text.getvalue().partition("<svg")[2]


def _styled(style: dict[Any, Any]) -> AbstractContextManager[object]:
    """Change these settings meanwhile. Matplotlib's `rc_context` would leave them changed when two threads plot."""
    stack = ExitStack()
    # Names are drawn as typed, and a letter that the font lacks is no reason for a warning.
    style = {"text.parse_math": False, **style}
    for key, value in style.items():
        stack.enter_context(
            setting(("matplotlib", key), partial(rcParams.get, key), partial(rcParams.__setitem__, key), value)
        )
    stack.enter_context(ignoring_warnings(r"matplotlib|endo4d\.measurement\.plot"))
    return stack


def _figure(found: Measurement) -> Figure:
    columns = _PANELS.get(found.what) or list(found.columns)[:1]
    figure = Figure((9, 2 + 2.5 * len(columns)), layout="constrained")
    times, names = found.frames if found.seconds is None else found.seconds, found.names[:_MOST_LINES]
    panels = _draw_panels(figure, found, columns, times, len(names))
    panels[-1].set_xlabel("frame" if found.seconds is None else "seconds")
    title = _TITLES[found.what].format(found.reference)
    if len(names) < len(found.names):
        title += f": the first {len(names)} of {len(found.names)}"
    if found.errors:
        title += "; bands are 90% intervals"
    if found.depth_is_prior:
        title += "\nUnvalidated: the depth is a guess"
    panels[0].set_title(title)
    _add_legend(figure, [name[:40] for name in names], "outside right upper", 1)
    return figure


def _draw_panels(
    figure: Figure, found: Measurement, columns: list[str], times: Float[np.ndarray, " frame"], items: int
) -> list[Axes]:
    panels = figure.subplots(len(columns), sharex=True, squeeze=False)[:, 0]
    for panel, column in zip(panels, columns, strict=True):
        unit = found.units[column].replace("ratio", "%").replace("^2", "²")
        factor = 100 if unit == "%" else 1
        for index in range(items):
            values, evidence = factor * found.columns[column][:, index], found.evidence[:, index]
            if found.errors:
                error = factor * found.errors[column][:, index]
                panel.fill_between(times, values - error, values + error, color=f"C{index}", alpha=0.2, linewidth=0)
            for kind, style in _STYLES.items():
                mine = evidence == kind
                if style != "solid":  # a step to or from filled-in tissue is filled in too
                    mine = np.convolve(mine, [1, 1, 1])[1:-1] > 0
                marker, shown = "." if style == "solid" else "", np.where(mine, values, np.nan)
                panel.plot(
                    times, shown, f"C{index}", ls=style, marker=marker, markersize=3, gid=f"{column}-{index}-{style}"
                )
        if found.errors and (limits := _find_limits(found, column, items)):
            panel.set_ylim(factor * limits[0], factor * limits[1])
        panel.set_ylabel(f"{column.replace('_', ', ')} ({unit})", wrap=True)
        panel.grid(alpha=0.3)
    return list(panels)


def _find_limits(found: Measurement, column: str, items: int) -> tuple[float, float] | None:
    """Return a range that holds every value, and the bands where they are seen. A lost point's would flatten it."""
    assert found.errors
    values, errors = found.columns[column][:, :items], found.errors[column][:, :items]
    if not (is_known := np.isfinite(values + errors)).any():
        return None
    is_seen = is_known & (found.evidence[:, :items] == EVIDENCE[NOW])
    widest = np.percentile(errors[is_seen], 90) if is_seen.any() else np.median(errors[is_known])
    values, errors = values[is_known], errors[is_known].clip(max=widest)
    low, high = (values - errors).min(), (values + errors).max()
    return (low - 0.05 * (high - low), high + 0.05 * (high - low)) if high > low else None


def _add_legend(figure: Figure, names: list[str], place: str, columns: int) -> None:
    handles = [Line2D([], [], color=f"C{index}") for index in range(len(names))]
    handles += [Line2D([], [], color="0.3", linestyle=style) for style in _STYLES.values()]  # type: ignore[arg-type]
    figure.legend(handles, [*names, *_STYLES], loc=place, ncols=columns)  # type: ignore[call-overload]
