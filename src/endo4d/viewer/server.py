"""The viewer's server, behind `endo4d.Viewer`. It holds the run on show, and gives each browser tab a session."""

import shlex
from contextlib import suppress
from functools import partial
from pathlib import Path
from threading import Event, RLock, Thread
from time import monotonic

from pydantic import ValidationError
from websockets.sync.server import ServerConnection

from endo4d.backends.cpu.backend import CPU
from endo4d.backends.interface import Backend
from endo4d.data.source import SourceSpec
from endo4d.errors import Endo4dError
from endo4d.export.drawn_meshes import DrawnMeshes
from endo4d.export.tools import DrawnTools
from endo4d.model.scene import Scene
from endo4d.runs.companions import TRACKS
from endo4d.runs.fitted import FittedRun
from endo4d.runs.record import MODEL, RECORD, WINDOWS
from endo4d.runs.replacing import REPLACEMENT, find_newest_run
from endo4d.viewer.access import Listener
from endo4d.viewer.live import LiveDisplay
from endo4d.viewer.live_session import LiveSession
from endo4d.viewer.marks import Marks, read_earlier_clicks
from endo4d.viewer.options import VIEWER
from endo4d.viewer.run_display import RunDisplay
from endo4d.viewer.session import Session
from endo4d.viewer.source_frames import SourceFrames
from endo4d.viewer.tab import Tab

LOOPBACK, DEFAULT_PORT = "127.0.0.1", 8080


class ViewerServer:
    """Serves a fitted run, a fit in progress or a live run from a background thread, until `close`."""

    def __init__(self, host: str = LOOPBACK, port: int = DEFAULT_PORT) -> None:
        self._display: RunDisplay | None = None
        self._live: LiveDisplay | None = None
        self._live_folder: Path | None = None
        self._tabs: set[Tab] = set()
        self._marks: dict[str, Marks] = {}
        self._picks: dict[str, list[str]] = {}
        """The marks and picks are stored by a tab's key, so that a reload, or a phone's sleep, loses no point."""
        self._updated = 0.0
        self._followed: tuple[Path, SourceSpec | None, Backend] | None = None
        self._on_disk: object = None
        self._closed, self._lock = Event(), RLock()
        self._listener = Listener(host, port, self._serve)
        self.url, self.is_local = self._listener.url, self._listener.is_local
        Thread(target=self._poll_disk, daemon=True).start()

    def show(
        self,
        run: FittedRun,
        source: SourceSpec | None = None,
        *,
        is_fitting: bool = False,
        tools: DrawnTools | None = None,
        meshes: DrawnMeshes | None = None,
    ) -> list[str]:
        """Show a run, and return notes for the user.

        With `is_fitting`, the source was just read, and is not checked.
        """
        with self._lock:
            if self._followed and (run.finished or self._followed[0] != run.folder):
                self._followed = None
            before = self._display
            is_new = before is None or before.run.folder != run.folder
            frames = SourceFrames(run, source, check=not is_fitting) if is_new or not before else before.source
            self._display = RunDisplay(
                run, frames, _format_status(run, "" if run.finished else "The fit is unfinished."), tools, meshes
            )
            if before is None:
                list(map(self._start_session, self._tabs))
        return frames.notes[:] if is_new else []

    def go_live(self, folder: Path, groups: dict[str, str]) -> LiveDisplay:
        """Show a live run until a fitted one is shown, and return the display that the live loop should update.

        `folder` is where the run is being saved, and `groups` maps the name of each given point to its group.
        """
        with self._lock:
            if self._display:
                raise Endo4dError("viewer", "already shows a run", "give a new Viewer")
            self._live, self._live_folder = LiveDisplay(groups), folder
            list(map(self._start_session, self._tabs))
            return self._live

    def follow(self, folder: Path, source: SourceSpec | None, backend: Backend = CPU) -> None:
        """From now on, show each window of the run in `folder` as soon as any process finishes it."""
        with self._lock:
            self._followed, self._on_disk = (folder, source, backend), None

    def _poll_disk(self) -> None:
        while not self._closed.wait(VIEWER.server.disk_poll_s):
            self._reload_if_changed()

    def _reload_if_changed(self) -> None:
        """Reload the followed run if it has changed on disk."""
        with self._lock, suppress(Endo4dError, OSError):  # a new fit may be replacing it
            if followed := self._followed:
                folder, (source, backend) = find_newest_run(followed[0]), followed[1:]
                finished = len([*folder.glob(MODEL), *folder.glob(f"{WINDOWS}/*/{MODEL}")])
                if finished and (on_disk := (folder, finished, (folder / RECORD).stat().st_mtime_ns)) != self._on_disk:
                    self.show(FittedRun(folder, backend), source)
                    self._followed, self._on_disk = followed, on_disk  # closing loops may still move its windows

    def watch(self, run_folder: Path, source: SourceSpec, folder: Path, scene: Scene, step: int, steps: int) -> None:
        """Show the window being fitted in `folder`. It is called after each step, and is free while no tab is open."""
        # While an old run is being replaced, the new one is in a folder of its own inside it.
        fitted = run_folder / REPLACEMENT if folder.is_relative_to(run_folder / REPLACEMENT) else run_folder
        with self._lock:
            if self._display is None or self._display.run.folder != fitted:
                self.show(FittedRun(fitted), source, is_fitting=True)
            if not self._followed:  # nothing calls this once the fit has ended
                self.follow(run_folder, source)
            if self._display and self._tabs and monotonic() - self._updated > VIEWER.server.fit_refresh_s:
                known = any(window.folder == folder for window in self._display.run.windows)
                run = (self._display.run if known else FittedRun(fitted)).showing(folder, scene.snapshot())
                doing = "Fitting" if folder == fitted else f"Fitting window {folder.name}"
                self._display = RunDisplay(
                    run, self._display.source, _format_status(run, f"{doing}: step {step} of {steps}.")
                )
                self._updated = monotonic()

    def close(self) -> None:
        """Stop serving. Open tabs keep the newest state, with a message that the viewer has closed."""
        if self._closed.is_set():
            return
        self._closed.set()
        if self._tabs:
            self._reload_if_changed()
        words, folder = "The viewer has closed.", self._display.run.folder if self._display else self._live_folder
        if folder and (self._display or (folder / TRACKS).exists()):
            words += f" To open it again: endo4d view {shlex.quote(str(folder))}"
            words += "" if self._display else f" (Load points then takes {TRACKS} from that folder.)"
        for tab in list(self._tabs):
            tab.end(words)
        self._listener.close()

    def _serve(self, connection: ServerConnection) -> None:
        with self._lock:
            self._tabs.add(tab := Tab(connection))
            self._start_session(tab)
        try:
            with suppress(ValidationError):
                tab.listen()
        finally:
            with self._lock:
                self._tabs.discard(tab)
            tab.start_session(None)

    def _start_session(self, tab: Tab) -> None:
        """Give a tab the session for what is shown now. The points of a live run carry over to the saved one."""
        picks = self._picks.setdefault(tab.key, [])
        if self._display:
            run = self._display.run
            is_same = self._live_folder and self._live_folder.resolve() == run.folder.resolve()
            if tab.key not in self._marks:
                rows = self._live.list_marks(picks) if self._live and is_same else []
                self._marks[tab.key] = Marks(rows, read_earlier_clicks(run))
            tab.start_session(partial(Session, display=self._get_display, marks=self._marks[tab.key]))
        elif self._live:
            tab.start_session(partial(LiveSession, display=self._live, picks=picks))

    def _get_display(self) -> RunDisplay:
        assert self._display
        return self._display


def _format_status(run: FittedRun, progress: str) -> str:
    return f"{run.folder.resolve().name}. Lengths are {run.unit_words}. {progress}".strip()
