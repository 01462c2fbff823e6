"""Describe a tab's measurements in one frame, as the lines of text of its side panel."""

from collections import Counter

import numpy as np

from endo4d.estimate.tracks.states import STATES
from endo4d.measurement.evidence import EVIDENCE, NEVER_SEEN
from endo4d.measurement.quantities import Measurement
from endo4d.measurement.summary import describe_evidence, format_figure, list_main_columns
from endo4d.measurement.tracking import TrackedPoints
from endo4d.viewer.options import VIEWER

_CONTROLS_FOR_FLAGS = {"see --reference": "choose another Reference", "see --errors": "see the plot's band"}


def format_readings(tracked: TrackedPoints, measurements: list[Measurement], frame: float) -> list[str]:
    """Return the measured values and the points' states, in the whole frame nearest to `frame`."""
    index, names = tracked.run.nearest(frame), tracked.points.names
    if tracked.run.gap_at(frame):
        return [f"Frame {tracked.run.frames[index]} is not fitted, so nothing is measured in it."]
    is_never_seen = tracked.evidence[index] == NEVER_SEEN
    kinds = np.where(is_never_seen, EVIDENCE[NEVER_SEEN], STATES[tracked.states[index]]).tolist()
    states = [f"{name}: {kind}" for name, kind in zip(names, kinds, strict=True)]
    if len(states) > VIEWER.drawing.max_listed_items:
        states = [f"{count} of the points: {kind}" for kind, count in Counter(kinds).most_common()]
    lines = [
        _format_item(each, index, item)
        for each in measurements
        for item in range(min(len(each.names), VIEWER.drawing.max_listed_items))
    ]
    if more := sum(len(each.names) for each in measurements) - len(lines):
        lines.append(f"and {more:,} more in the CSV files")
    return [*lines, f"In frame {tracked.run.frames[index]}, " + "; ".join(states)]


def adapt_warnings(warnings: list[str]) -> list[str]:
    """Return the warnings without repeats, and naming the page's controls in place of command-line flags."""
    for flag, control in _CONTROLS_FOR_FLAGS.items():
        warnings = [warning.replace(flag, control) for warning in warnings]
    return list(dict.fromkeys(warnings))


def _format_item(measurement: Measurement, index: int, item: int) -> str:
    if np.isnan(measurement.values[index, item]):
        return f"{measurement.names[item]}: nothing is measured in another shot"
    figure, evidence = (
        format_figure(measurement, list_main_columns(measurement)[0], index, item),
        describe_evidence(measurement, index, item),
    )
    since = f"since frame {measurement.reference:g}, {format_figure(measurement, 'change', index, item, sign=True)}"
    if measurement.what == "region":
        since += f" and a mean strain of {format_figure(measurement, 'strain_mean', index, item)}"
    return f"{measurement.names[item]}: {figure}{evidence}" + f"; {since}" * bool(
        measurement.frames[index] != measurement.reference
    )
