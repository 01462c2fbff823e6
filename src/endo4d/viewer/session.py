"""One browser tab on a run: what its gestures and buttons do, and the steps that keep it up to date."""

from base64 import b64decode
from collections.abc import Callable
from time import monotonic

import numpy as np

from endo4d.errors import Endo4dError
from endo4d.evaluation.limits import Use
from endo4d.export.video import seconds_of
from endo4d.viewer.marks import Marks, format_clicks, format_points, guess_measure
from endo4d.viewer.measure_panel import MeasurePanel
from endo4d.viewer.messages import Command, Gesture, Measure, ViewState
from endo4d.viewer.picking import pick_pixel, pick_stroke, pick_tissue
from endo4d.viewer.readings import in_page_words
from endo4d.viewer.stage import Stage
from endo4d.viewer.tab import Tab, TabSession
from endo4d.viewer.trails import Trails

_MOST_FPS, _IDLE_SECONDS, _PANEL_SECONDS = 45, 0.01, 0.05


class Session(TabSession):
    def __init__(self, tab: Tab, stage: Callable[[], Stage], marks: Marks) -> None:
        """`stage` gives the newest model."""
        self._newest, self._marks, self._panel = stage, marks, MeasurePanel()
        self._saved: object = None
        self._described: Stage | None = None
        self._drawn: object = None
        self._frame: float | None = None
        self._warnings: list[str] = []
        super().__init__(tab, [self._update_panel, self._follow, self._draw, self._measure])

    def apply(self, gesture: Gesture, origin: tuple[Stage, ViewState]) -> None:
        (stage, view), marks, kind = origin, self._marks, gesture.type
        if kind == "point":
            frame, pixel = pick_tissue(stage, view, gesture)
            marks.add(frame, pixel[None], (self._tab.view or view).what)
        elif kind == "move":
            marks.move(gesture.name, *pick_pixel(stage, view, gesture))
        elif kind in ("tool", "tissue"):
            marks.add_click(*pick_pixel(stage, view, gesture), is_tool=kind == "tool")
        else:
            what: Measure = "region" if kind == "region" else "length"
            marks.add(*pick_stroke(stage, view, gesture), what, is_whole=True)

    def obey(self, command: Command) -> None:
        marks = self._marks
        match command.type:
            case "undo":
                marks.undo()
            case "clear":
                marks.clear()
            case "group":
                marks.start_group()
            case "remove":
                marks.remove(command.name)
            case "remove click":
                marks.remove_click(command.name)
            case "load":
                marks.load(command.name, b64decode(command.content), self._newest().run)
                self._tab.send(what=guess_measure(marks.now.rows))
            case "download":
                for file in self._panel.list_files():
                    self._tab.send(download=file)

    def _view_on(self, stage: Stage) -> ViewState | None:
        """Return what the page asks for, within the run's frames."""
        if not (view := self._tab.view):
            return None
        first, last = stage.run.record.frames[0], stage.run.record.frames[-1]
        reference = None if view.reference is None else float(np.clip(view.reference, first, last))
        return view.model_copy(update={"frame": float(np.clip(view.frame, first, last)), "reference": reference})

    def _draw(self) -> float:
        """Draw the newest state alone, so that a slow image drops frames and none is queued."""
        stage, started, asked = self._newest(), monotonic(), self._tab.view
        view, tracked, clicks = self._view_on(stage), self._panel.tracked, self._marks.now.clicks
        if not (view and asked and self._tab.takes_picture) or self._drawn == (
            wanted := (stage, asked, tracked, clicks)
        ):
            return _IDLE_SECONDS
        self._drawn = wanted
        try:
            picture = stage.picture(view, Trails(tracked, clicks, view.what))
        except (Endo4dError, OSError) as error:  # such as a window's file that is gone
            picture = stage.blank_picture(view, f"Frame {view.frame:g} cannot be drawn: {error}")
        self._frame, self._warnings = view.frame, picture.warnings
        self._tab.show(picture, asked, (stage, view))
        return max(started + 1 / _MOST_FPS - monotonic(), 0)

    def _follow(self) -> float:
        self._panel.follow(self._newest(), self._marks.now.rows)
        return _IDLE_SECONDS

    def _measure(self) -> float:
        (stage := self._newest()).judge()
        if view := self._view_on(stage):
            self._panel.measure(view)
        return _PANEL_SECONDS

    def _update_panel(self) -> float:
        stage, marks, tab = self._newest(), self._marks.now, self._tab
        run, verdict = stage.run, stage.verdict
        if stage is not self._described:
            self._described, frames = stage, run.frames.tolist()
            gaps = [[gap.start, gap.stop, f"Not fitted: {gap}"] for gap in run.record.gaps]
            tab.update(run={"frames": frames, "seconds": seconds_of(run, frames).round(5).tolist(), "gaps": gaps})
        trusts = [f"Trust it for {use}? {verdict.trust(use).words.capitalize()}." for use in Use] if verdict else []
        tab.update(
            kind="run",
            about=[stage.status, " ".join(trusts)],
            offers={
                "source": stage.source.is_readable,
                "mending": stage.source.takes_tool_points,
                "tools": bool(stage.tools),
                "meshes": bool(stage.meshes),
            },
            has={"rows": bool(marks.rows), "clicks": bool(marks.clicks), "history": self._marks.can_undo},
        )
        if marks is not self._saved:  # the page holds the files, so that they can be saved after the viewer has ended
            self._saved = marks
            tab.update(files={"points.csv": format_points(marks.rows), "tool-points.csv": format_clicks(marks.clicks)})
        asked = tab.view
        if (view := self._view_on(stage)) and asked:
            frame = float(np.clip(view.frame if self._frame is None else self._frame, *run.frames[[0, -1]]))
            notes = stage.source.notes + self._warnings
            if asked.reference != view.reference:
                notes.append(f"The run has no frame {asked.reference:g}, so the reference is the nearest that it has.")
            parts = self._panel.describe(view, frame, marks.rows)
            tab.update(notes=in_page_words(notes), shotStart=run.stretch_start(frame), **parts)
        return _PANEL_SECONDS
