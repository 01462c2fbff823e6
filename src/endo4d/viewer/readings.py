"""A tab's measurements, in words."""

from collections import Counter

import numpy as np

from endo4d.estimate.tracks.states import STATES
from endo4d.measurement.evidence import EVIDENCE, NEVER
from endo4d.measurement.quantities import Measurement
from endo4d.measurement.summary import describe_evidence, format_figure, list_main_columns
from endo4d.measurement.tracking import TrackedPoints

LISTED = 6  # points or items
_IN_THE_PAGE = {"see --reference": "choose another Reference", "see --errors": "see the plot's band"}


def reading(tracked: TrackedPoints, found: list[Measurement], frame: float) -> list[str]:
    """In the whole frame nearest to this one."""
    index, names = tracked.run.nearest(frame), tracked.points.names
    if tracked.run.gap_at(frame):
        return [f"Frame {tracked.run.frames[index]} is not fitted, so nothing is measured in it."]
    is_never_seen = tracked.evidence[index] == NEVER
    kinds = np.where(is_never_seen, EVIDENCE[NEVER], STATES[tracked.states[index]]).tolist()
    states = [f"{name}: {kind}" for name, kind in zip(names, kinds, strict=True)]
    if len(states) > LISTED:
        states = [f"{count} of the points: {kind}" for kind, count in Counter(kinds).most_common()]
    lines = [_item(each, index, item) for each in found for item in range(min(len(each.names), LISTED))]
    if more := sum(len(each.names) for each in found) - len(lines):
        lines.append(f"and {more:,} more in the CSV files")
    return [*lines, f"In frame {tracked.run.frames[index]}, " + "; ".join(states)]


def in_page_words(warnings: list[str]) -> list[str]:
    """Without repeats, and pointing to the page's controls in the place of flags."""
    for flag, control in _IN_THE_PAGE.items():
        warnings = [warning.replace(flag, control) for warning in warnings]
    return list(dict.fromkeys(warnings))


def _item(found: Measurement, index: int, item: int) -> str:
    if np.isnan(found.values[index, item]):
        return f"{found.names[item]}: nothing is measured in another shot"
    figure, evidence = (
        format_figure(found, list_main_columns(found)[0], index, item),
        describe_evidence(found, index, item),
    )
    since = f"since frame {found.reference:g}, {format_figure(found, 'change', index, item, sign=True)}"
    if found.what == "region":
        since += f" and a mean strain of {format_figure(found, 'strain_mean', index, item)}"
    return f"{found.names[item]}: {figure}{evidence}" + f"; {since}" * bool(found.frames[index] != found.reference)
