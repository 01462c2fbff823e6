"""Following and measuring a tab's points, away from the thread that draws for it."""

from collections.abc import Iterator
from dataclasses import dataclass, field

from endo4d.errors import Endo4dError
from endo4d.export.sheets import measurement_lines, track_lines
from endo4d.measurement.plot import small_plot
from endo4d.measurement.quantities import Measurement, measure_tracked
from endo4d.measurement.tracking import TrackedPoints
from endo4d.viewer.marks import LEAST_POINTS, Mark, to_points
from endo4d.viewer.messages import Measure, ViewState
from endo4d.viewer.readings import LISTED, in_page_words, reading
from endo4d.viewer.stage import Stage

_HINTS = {
    "distance": "Click the tissue to see its trail, and a second point for their distance.",
    "length": "Click two or more points along the line.",
    "region": "Click three or more corners, in order round the region.",
}


@dataclass(frozen=True, eq=False)
class _Followed:
    stage: Stage | None = None
    rows: tuple[Mark, ...] = ()
    tracked: TrackedPoints | None = None
    fault: str = ""


@dataclass(frozen=True, eq=False)
class _Measured:
    asked: object = None
    found: Measurement | None = None
    warnings: list[str] = field(default_factory=list)
    plot: str = ""


class MeasurePanel:
    """`follow` and `measure` may run on two threads. Each replaces its result whole."""

    def __init__(self) -> None:
        self._followed, self._measured = _Followed(), _Measured()

    @property
    def tracked(self) -> TrackedPoints | None:
        return self._followed.tracked

    def follow(self, stage: Stage, rows: tuple[Mark, ...]) -> None:
        """Track the points through the stage's model, unless that is done."""
        if (self._followed.stage, self._followed.rows) != (stage, rows):
            try:
                self._followed = _Followed(stage, rows, _track(stage, rows) if rows else None)
            except (Endo4dError, OSError) as error:
                self._followed = _Followed(stage, rows, None, str(error))

    def measure(self, view: ViewState) -> None:
        """Measure the points that were last followed, unless that is done. It can take seconds."""
        followed = self._followed
        if self._measured.asked == (asked := (followed, view.what, view.reference)):
            return
        try:
            found = _measure_whole_groups(followed, view.what, view.reference)
            warnings = found.warnings if found else followed.tracked.warnings() if followed.tracked else []
            self._measured = _Measured(asked, found, warnings, small_plot(found, LISTED) if found else "")
        except (Endo4dError, OSError) as error:
            self._measured = _Measured(asked, None, [str(error)])

    def describe(self, view: ViewState, frame: float, rows: tuple[Mark, ...]) -> dict[str, object]:
        """Return the page's parts for this frame. Figures for earlier points or settings are left out."""
        followed, measured = self._followed, self._measured
        is_ready = followed.rows == rows and measured.asked == (followed, view.what, view.reference)
        found, plot, warnings = (measured.found, measured.plot, measured.warnings) if is_ready else (None, "", [])
        lines = reading(followed.tracked, found, frame) if followed.tracked else []
        if not found:
            lines.append("Measuring…" if rows and not is_ready else _HINTS[view.what])
        verdict = followed.stage and followed.stage.verdict
        return {
            "reading": lines,
            "caveat": verdict.caveat if found and verdict else "",
            "warnings": in_page_words([followed.fault] if followed.fault else warnings),
            "plot": plot,
            "hasBars": bool(found and found.errors),
            "hasNumbers": bool(is_ready and followed.tracked),
        }

    def list_files(self) -> Iterator[tuple[str, str]]:
        """Yield the names and texts of the files that `track` and `measure` would write."""
        if tracked := self.tracked:
            yield f"tracks-{tracked.run.unit}.csv", "".join(track_lines(tracked.tracks(tracked.uncertainty.is_known)))
        if found := self._measured.found:
            yield f"{found.what}.csv", "".join(measurement_lines(found))


def _track(stage: Stage, rows: tuple[Mark, ...]) -> TrackedPoints:
    return TrackedPoints(stage.run, to_points(rows), stage.maps.visibility)


def _measure_whole_groups(followed: _Followed, what: Measure, reference: float | None) -> Measurement | None:
    """A group that is still being clicked is left out."""
    if not ((tracked := followed.tracked) and followed.stage):
        return None
    groups = tracked.points.grouped()
    if not (rows := tuple(row for row in followed.rows if len(groups[row.group]) >= LEAST_POINTS[what])):
        return None
    tracked = tracked if rows == followed.rows else _track(followed.stage, rows)
    return measure_tracked(tracked, what, reference, errors=tracked.uncertainty.is_known)
