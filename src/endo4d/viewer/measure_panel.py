"""The controls for points, regions and their numbers."""

from collections import deque
from collections.abc import Callable, Iterable
from time import monotonic
from typing import get_args

import viser

from endo4d.errors import Endo4dError
from endo4d.export.plot import small_plot
from endo4d.export.sheets import measurement_lines, track_lines
from endo4d.measurement.quantities import Measurement
from endo4d.measurement.tracking import TrackedPoints
from endo4d.viewer.marks import Marks, Measure, are_regions, measured
from endo4d.viewer.readings import LISTED, PLOTTED, in_page_words, reading
from endo4d.viewer.stage import Stage, ViewState
from endo4d.viewer.tab import say, set_html
from endo4d.viewer.trails import Trails

_NEXT_CORNER_SECONDS = 1.5
_HINTS = {
    "distance": "Click the tissue to see its trail, and a second point for their distance.",
    "region": "Click three or more corners, in order round the region.",
}


class MeasurePanel:
    """The page's events only queue their work. The tab's thread does it, in order, through these methods."""

    def __init__(self, client: viser.ClientHandle) -> None:
        self._client, self._marks = client, Marks()
        self._asked: deque[Callable[[Stage], object]] = deque()
        self._tracked: TrackedPoints | None = None
        self._found: Measurement | None = None
        self._tracked_for: object = None
        self._measured_for: object = None
        self._reference: float | None = None
        self._clicked_at = 0.0
        gui, marks = client.gui, self._marks
        edits = {"Undo": marks.undo, "New group": marks.start_group, "Clear": marks.clear}
        self._what = gui.add_dropdown("Measure", get_args(Measure))
        gui.add_button_group("Points", list(edits)).on_click(
            lambda event: self._asked.append(lambda _, edit=edits[event.target.value]: edit())  # type: ignore[misc]
        )
        self._refusal, self._reading, self._caveats, self._plot = (gui.add_html("") for _ in range(4))
        self._upload = gui.add_upload_button("Load points")
        self._upload.on_upload(lambda _: self._asked.append(self._load))
        self._save, self._download = (gui.add_button(name, disabled=True) for name in ("Save points", "Download CSV"))
        self._save.on_click(lambda _: self._asked.append(lambda _: self._send("points.csv", [marks.file()])))
        self._download.on_click(lambda _: self._asked.append(self._send_numbers))

    def click(self, view_state: ViewState, at: tuple[float, float]) -> None:
        """On the picture that was drawn for `view_state`."""

        def add(stage: Stage) -> None:
            if pick := stage.pick(view_state, at):
                self._marks.add(*pick, self._what.value)

        self._asked.append(add)
        self._clicked_at = monotonic()

    def trails(self, stage: Stage) -> Trails | None:
        """Do what was asked, and follow the points through the stage's model."""
        try:
            while self._asked:
                say(self._refusal, [])
                self._asked.popleft()(stage)
            self._track(stage)
        except Endo4dError as error:
            say(self._refusal, [str(error)], "warning")
        return Trails(self._tracked, self._what.value == "region") if self._tracked else None

    def measure(self, reference: float | None) -> None:
        """It can take seconds, so it comes after the picture, and waits while more clicks are likely."""
        self._reference = reference
        is_drawing = self._what.value == "region" and monotonic() - self._clicked_at < _NEXT_CORNER_SECONDS
        if not (self._asked or is_drawing):
            self._measure()

    def read_out(self, frame: float) -> None:
        lines = reading(self._tracked, self._found, frame) if self._tracked else []
        say(self._reading, lines if self._found else [*lines, _HINTS[self._what.value]])

    def _track(self, stage: Stage) -> None:
        rows = self._marks.rows
        if self._tracked_for != (stage, rows):
            self._tracked_for, self._tracked, self._found = (stage, rows), None, None
            self._save.disabled = self._download.disabled = not rows
            if rows:
                self._tracked = TrackedPoints(stage.run, self._marks.points(), stage.maps.visibility)

    def _measure(self) -> None:
        tracked, what = self._tracked, self._what.value
        if self._measured_for == (wanted := (tracked, what, self._reference)):
            return
        self._measured_for, self._found, warnings = wanted, None, []
        if tracked:
            say(self._reading, ["Measuring…"])
            try:
                self._found = measured(tracked, what, self._reference)
            except Endo4dError as error:
                warnings = [str(error)]
            warnings += self._found.warnings if self._found else tracked.warnings()
        plot = ""
        if found := self._found:
            band = '<div class="endo4d-text">± and the band are 90% intervals.</div>' if found.errors else ""
            plot = f'<div class="endo4d-plot">{small_plot(found, PLOTTED[what], LISTED)}</div>{band}'
        set_html(self._plot, plot)
        say(self._caveats, in_page_words(warnings), "warning")

    def _load(self, stage: Stage) -> None:
        self._marks.load(self._upload.value.name, self._upload.value.content, stage.run)
        self._what.value = "region" if are_regions(self._marks.points()) else "distance"  # type: ignore[misc]

    def _send_numbers(self, stage: Stage) -> None:
        self._track(stage)
        self._measure()
        if tracked := self._tracked:
            self._send(f"tracks-{tracked.run.unit}.csv", track_lines(tracked.tracks(tracked.uncertainty.is_known)))
        if found := self._found:
            self._send(f"{found.what}.csv", measurement_lines(found))

    def _send(self, name: str, lines: Iterable[str]) -> None:
        self._client.send_file_download(name, "".join(lines).encode(), save_immediately=True)
