"""Matplotlib plots of a measurement over time: a PNG for `measure`, and an SVG for the viewer and notebooks."""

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

from endo4d.files import write_atomically
from endo4d.imaging.lettering import list_font_families
from endo4d.measurement.evidence import EVIDENCE, SEEN_NOW
from endo4d.measurement.options import MEASUREMENT
from endo4d.measurement.quantities import Measurement
from endo4d.measurement.summary import list_main_columns
from endo4d.overrides import ignore_warnings, override_setting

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


def write_plot(measurement: Measurement, path: Path) -> None:
    """Write a PNG of the first few items, dashed or dotted where the tissue is not seen."""
    with (
        _override_style(
            {"font.family": list_font_families("".join(measurement.names[: MEASUREMENT.max_listed_items]))}
        ),
        write_atomically(path) as written,
    ):
        _build_figure(measurement).savefig(written, format="png", dpi=110)


def draw_svg_plot(measurement: Measurement, max_items: int, width: float = 3) -> str:
    """Return an `<svg>` element for a narrow panel, with the main columns of the first `max_items` items by frame."""
    names, columns = [name[:18] for name in measurement.names[:max_items]], list_main_columns(measurement)
    with _override_style(
        {"svg.fonttype": "none", "font.size": 8, "font.family": [*list_font_families("".join(names)), "sans-serif"]}
    ):
        figure = Figure((width, 0.75 + 1.3 * len(columns) + 0.09 * len(names)), layout="constrained")
        _draw_panels(figure, measurement, columns, measurement.frames, len(names))[-1].set_xlabel("frame")
        _add_legend(figure, names, "outside lower center", 2)
        figure.savefig(text := StringIO(), format="svg")
    return "<svg" + text.getvalue().partition("<svg")[2]


def _override_style(style: dict[Any, Any]) -> AbstractContextManager[object]:
    """Override Matplotlib settings within a context. Its own `rc_context` leaves them changed when two threads plot."""
    stack = ExitStack()
    # Names are drawn as typed, and a letter that the font lacks is no reason for a warning.
    style = {"text.parse_math": False, **style}
    for key, value in style.items():
        stack.enter_context(
            override_setting(("matplotlib", key), partial(rcParams.get, key), partial(rcParams.__setitem__, key), value)
        )
    stack.enter_context(ignore_warnings(r"matplotlib|endo4d\.measurement\.plot"))
    return stack


def _build_figure(measurement: Measurement) -> Figure:
    columns = _PANELS.get(measurement.what) or list(measurement.columns)[:1]
    figure = Figure((9, 2 + 2.5 * len(columns)), layout="constrained")
    times, names = (
        measurement.frames if measurement.seconds is None else measurement.seconds,
        measurement.names[: MEASUREMENT.max_listed_items],
    )
    panels = _draw_panels(figure, measurement, columns, times, len(names))
    panels[-1].set_xlabel("frame" if measurement.seconds is None else "seconds")
    title = _TITLES[measurement.what].format(measurement.reference)
    if len(names) < len(measurement.names):
        title += f": the first {len(names)} of {len(measurement.names)}"
    if measurement.errors:
        title += "; bands are 90% intervals"
    if measurement.depth_is_prior:
        title += "\nUnvalidated: the depth is a guess"
    panels[0].set_title(title)
    _add_legend(figure, [name[:40] for name in names], "outside right upper", 1)
    return figure


def _draw_panels(
    figure: Figure, measurement: Measurement, columns: list[str], times: Float[np.ndarray, " frame"], item_count: int
) -> list[Axes]:
    panels = figure.subplots(len(columns), sharex=True, squeeze=False)[:, 0]
    for panel, column in zip(panels, columns, strict=True):
        unit = measurement.units[column].replace("ratio", "%").replace("^2", "²")
        factor = 100 if unit == "%" else 1
        for index in range(item_count):
            values, evidence = factor * measurement.columns[column][:, index], measurement.evidence[:, index]
            if measurement.errors:
                error = factor * measurement.errors[column][:, index]
                panel.fill_between(times, values - error, values + error, color=f"C{index}", alpha=0.2, linewidth=0)
            for kind, style in _STYLES.items():
                selected = evidence == kind
                if style != "solid":  # a step to or from filled-in tissue is filled in too
                    selected = np.convolve(selected, [1, 1, 1])[1:-1] > 0
                marker, shown = "." if style == "solid" else "", np.where(selected, values, np.nan)
                panel.plot(
                    times, shown, f"C{index}", ls=style, marker=marker, markersize=3, gid=f"{column}-{index}-{style}"
                )
        if measurement.errors and (limits := _find_limits(measurement, column, item_count)):
            panel.set_ylim(factor * limits[0], factor * limits[1])
        panel.set_ylabel(f"{column.replace('_', ', ')} ({unit})", wrap=True)
        panel.grid(alpha=0.3)
    return list(panels)


def _find_limits(measurement: Measurement, column: str, item_count: int) -> tuple[float, float] | None:
    """Return a y range for all values and most seen ones' error bands. A lost point's band would flatten the plot."""
    assert measurement.errors
    values, errors = measurement.columns[column][:, :item_count], measurement.errors[column][:, :item_count]
    if not (is_known := np.isfinite(values + errors)).any():
        return None
    is_seen = is_known & (measurement.evidence[:, :item_count] == EVIDENCE[SEEN_NOW])
    widest = np.percentile(errors[is_seen], 90) if is_seen.any() else np.median(errors[is_known])
    values, errors = values[is_known], errors[is_known].clip(max=widest)
    low, high = (values - errors).min(), (values + errors).max()
    return (low - 0.05 * (high - low), high + 0.05 * (high - low)) if high > low else None


def _add_legend(figure: Figure, names: list[str], location: str, columns: int) -> None:
    handles = [Line2D([], [], color=f"C{index}") for index in range(len(names))]
    handles += [Line2D([], [], color="0.3", linestyle=style) for style in _STYLES.values()]  # type: ignore[arg-type]
    figure.legend(handles, [*names, *_STYLES], loc=location, ncols=columns)  # type: ignore[call-overload]
