"""Following and measuring a tab's points, away from the thread that draws for it."""

from collections.abc import Iterator
from dataclasses import dataclass, field

from endo4d.errors import Endo4dError
from endo4d.export.sheets import measurement_lines, track_lines
from endo4d.measurement.plot import small_plot
from endo4d.measurement.quantities import Measurement, measure_tracked
from endo4d.measurement.tracking import TrackedPoints
from endo4d.viewer.marks import Mark, choose_measures, to_points
from endo4d.viewer.messages import ViewState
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
    found: list[Measurement] = field(default_factory=list)
    """One for each kind of group. That of the newest group is first, and is plotted."""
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
                tracked = TrackedPoints(stage.run, to_points(rows), stage.maps.visibility) if rows else None
                self._followed = _Followed(stage, rows, tracked)
            except (Endo4dError, OSError) as error:
                self._followed = _Followed(stage, rows, None, str(error))

    def measure(self, view: ViewState) -> None:
        """Measure the points that were last followed, unless that is done. It can take seconds."""
        followed = self._followed
        if self._measured.asked == (asked := (followed, view.what, view.reference)):
            return
        if not (tracked := followed.tracked):
            self._measured = _Measured(asked, warnings=[followed.fault] * bool(followed.fault))
            return
        kinds, found, warnings = choose_measures(tracked.points, view.what), [], []
        for kind in dict.fromkeys(reversed(kinds.values())):
            groups = [name for name in kinds if kinds[name] == kind]
            try:
                found.append(
                    measure_tracked(tracked, kind, view.reference, errors=tracked.uncertainty.is_known, groups=groups)
                )
                warnings += found[-1].warnings
            except (Endo4dError, OSError) as error:
                warnings.append(str(error))
        plot = small_plot(found[0], LISTED) if found else ""
        self._measured = _Measured(asked, found, warnings if kinds else tracked.warnings(), plot)

    def describe(self, view: ViewState, frame: float, rows: tuple[Mark, ...]) -> dict[str, object]:
        """Return the page's parts for this frame. Figures for earlier points or settings are left out."""
        followed, measured = self._followed, self._measured
        is_followed = followed.rows == rows
        is_ready = is_followed and measured.asked == (followed, view.what, view.reference)
        measured, verdict = measured if is_ready else _Measured(), followed.stage and followed.stage.verdict
        lines = reading(followed.tracked, measured.found, frame) if followed.tracked and is_followed else []
        if rows and not is_ready:
            lines.append("Measuring…" if is_followed else "Following the points…")
        elif not measured.found:
            has_groups = followed.tracked and is_followed and choose_measures(followed.tracked.points, view.what)
            lines.append("Nothing can be measured; the reason is below." if has_groups else _HINTS[view.what])
        return {
            "reading": lines,
            "caveat": verdict.caveat if measured.found and verdict else "",
            "warnings": in_page_words(measured.warnings),
            "plot": measured.plot,
            "hasBars": any(found.errors for found in measured.found),
            "hasNumbers": bool(is_ready and followed.tracked),
        }

    def list_files(self) -> Iterator[tuple[str, str]]:
        """Yield the names and texts of the files that `track` and `measure` would write."""
        if tracked := self.tracked:
            yield f"tracks-{tracked.run.unit}.csv", "".join(track_lines(tracked.tracks(tracked.uncertainty.is_known)))
        for found in self._measured.found:
            yield f"{found.what}.csv", "".join(measurement_lines(found))
