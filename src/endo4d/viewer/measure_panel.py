"""Track and measure a tab's points for its side panel. `Session` runs this on other threads than its drawing."""

from collections.abc import Iterator
from dataclasses import dataclass, field

from endo4d.errors import Endo4dError
from endo4d.export.csv_files import format_measurement, format_tracks
from endo4d.measurement.plot import draw_svg_plot
from endo4d.measurement.quantities import Measurement, measure_tracked
from endo4d.measurement.tracking import TrackedPoints
from endo4d.viewer.marks import Mark, choose_measures, to_points
from endo4d.viewer.messages import ViewState
from endo4d.viewer.options import VIEWER
from endo4d.viewer.readings import adapt_warnings, format_readings
from endo4d.viewer.run_display import RunDisplay

_HINTS = {
    "distance": "Click the tissue to see its trail, and a second point for their distance.",
    "length": "Click two or more points along the line.",
    "region": "Click three or more corners, in order round the region.",
}


@dataclass(frozen=True, eq=False)
class _TrackingResult:
    """The points that were last tracked, with the model that they were tracked in, or the error that it raised."""

    display: RunDisplay | None = None
    rows: tuple[Mark, ...] = ()
    tracked: TrackedPoints | None = None
    error: str = ""


@dataclass(frozen=True, eq=False)
class _MeasuringResult:
    """The last measurements, with the request that they answer."""

    asked: object = None
    measurements: list[Measurement] = field(default_factory=list)
    """One measurement for each kind of group. That of the newest group comes first, and is plotted."""
    warnings: list[str] = field(default_factory=list)
    plot: str = ""


class MeasurePanel:
    """A tab's latest tracks and measurements. `follow` and `measure` may run on two threads, and swap results whole."""

    def __init__(self) -> None:
        self._tracking, self._measured = _TrackingResult(), _MeasuringResult()

    @property
    def tracked(self) -> TrackedPoints | None:
        """The points that were last tracked, if any."""
        return self._tracking.tracked

    def follow(self, display: RunDisplay, rows: tuple[Mark, ...]) -> None:
        """Track the points through the displayed run, unless that is already done."""
        if (self._tracking.display, self._tracking.rows) != (display, rows):
            try:
                tracked = TrackedPoints(display.run, to_points(rows), display.maps.visibility) if rows else None
                self._tracking = _TrackingResult(display, rows, tracked)
            except (Endo4dError, OSError) as error:
                self._tracking = _TrackingResult(display, rows, None, str(error))

    def measure(self, view: ViewState) -> None:
        """Measure the points that were last tracked, unless that is already done. It can take seconds."""
        tracking = self._tracking
        if self._measured.asked == (asked := (tracking, view.what, view.reference)):
            return
        if not (tracked := tracking.tracked):
            self._measured = _MeasuringResult(asked, warnings=[tracking.error] * bool(tracking.error))
            return
        kinds, measurements, warnings = choose_measures(tracked.points, view.what), [], []
        for kind in dict.fromkeys(reversed(kinds.values())):
            groups = [name for name in kinds if kinds[name] == kind]
            try:
                measurements.append(
                    measure_tracked(tracked, kind, view.reference, errors=tracked.uncertainty.is_known, groups=groups)
                )
                warnings += measurements[-1].warnings
            except (Endo4dError, OSError) as error:
                warnings.append(str(error))
        plot = draw_svg_plot(measurements[0], VIEWER.drawing.max_listed_items) if measurements else ""
        self._measured = _MeasuringResult(asked, measurements, warnings if kinds else tracked.warnings(), plot)

    def describe(self, view: ViewState, frame: float, rows: tuple[Mark, ...]) -> dict[str, object]:
        """Return the panel's content for this frame, without figures that belong to earlier points or settings."""
        tracking, measured = self._tracking, self._measured
        is_tracked = tracking.rows == rows
        is_ready = is_tracked and measured.asked == (tracking, view.what, view.reference)
        measured, verdict = measured if is_ready else _MeasuringResult(), tracking.display and tracking.display.verdict
        lines = (
            format_readings(tracking.tracked, measured.measurements, frame) if tracking.tracked and is_tracked else []
        )
        if rows and not is_ready:
            lines.append("Measuring…" if is_tracked else "Following the points…")
        elif not measured.measurements:
            has_groups = tracking.tracked and is_tracked and choose_measures(tracking.tracked.points, view.what)
            lines.append("Nothing can be measured; the reason is below." if has_groups else _HINTS[view.what])
        return {
            "reading": lines,
            "caveat": verdict.caveat if measured.measurements and verdict else "",
            "warnings": adapt_warnings(measured.warnings),
            "plot": measured.plot,
            "hasBars": any(each.errors for each in measured.measurements),
            "hasNumbers": bool(is_ready and tracking.tracked),
        }

    def list_files(self) -> Iterator[tuple[str, str]]:
        """Yield the names and texts of the files that `track` and `measure` would write."""
        if tracked := self.tracked:
            yield f"tracks-{tracked.run.unit}.csv", "".join(format_tracks(tracked.tracks(tracked.uncertainty.is_known)))
        for measurement in self._measured.measurements:
            yield f"{measurement.what}.csv", "".join(format_measurement(measurement))
