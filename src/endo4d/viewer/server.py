"""Serving a run to browsers."""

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
from endo4d.data.source import Named
from endo4d.errors import Endo4dError
from endo4d.export.drawn_meshes import DrawnMeshes
from endo4d.export.tools import DrawnTools
from endo4d.model.scene import Scene
from endo4d.runs.companions import TRACKS
from endo4d.runs.fitted import FittedRun
from endo4d.runs.record import MODEL, RECORD, WINDOWS
from endo4d.runs.replacing import REPLACEMENT, newest
from endo4d.viewer.access import Listener
from endo4d.viewer.live import LiveStage
from endo4d.viewer.live_session import LiveSession
from endo4d.viewer.marks import Marks, read_earlier_clicks
from endo4d.viewer.session import Session
from endo4d.viewer.source_frames import SourceFrames
from endo4d.viewer.stage import Stage
from endo4d.viewer.tab import Tab

LOOPBACK, PORT = "127.0.0.1", 8080
_LIVE_SECONDS, _LOOK_SECONDS = 1.5, 2.0


class ViewerServer:
    """Serves from a background thread, until `close`."""

    def __init__(self, host: str = LOOPBACK, port: int = PORT) -> None:
        self._stage: Stage | None = None
        self._live: LiveStage | None = None
        self._live_folder: Path | None = None
        self._tabs: set[Tab] = set()
        self._marks: dict[str, Marks] = {}
        self._picks: dict[str, list[str]] = {}
        """Both are by a tab's key, so that reloading it, or a phone's sleep, loses no point."""
        self._updated = 0.0
        self._followed: tuple[Path, Named | None, Backend] | None = None
        self._on_disk: object = None
        self._closed, self._changing = Event(), RLock()
        self._listener = Listener(host, port, self._serve)
        self.url, self.is_local = self._listener.url, self._listener.is_local
        Thread(target=self._keep_looking, daemon=True).start()

    def show(
        self,
        run: FittedRun,
        source: Named | None = None,
        *,
        is_fitting: bool = False,
        tools: DrawnTools | None = None,
        meshes: DrawnMeshes | None = None,
    ) -> list[str]:
        """Returns what the user should know. A fit in this process has just read the source, so it is not checked."""
        with self._changing:
            if self._followed and (run.finished or self._followed[0] != run.folder):
                self._followed = None
            before = self._stage
            is_new = before is None or before.run.folder != run.folder
            frames = SourceFrames(run, source, check=not is_fitting) if is_new or not before else before.source
            self._stage = Stage(
                run, frames, _status(run, "" if run.finished else "The fit is unfinished."), tools, meshes
            )
            if before is None:
                list(map(self._begin, self._tabs))
        return frames.notes[:] if is_new else []

    def go_live(self, folder: Path, groups: dict[str, str]) -> LiveStage:
        """From now on, show what the stage is handed, until a run is shown.

        `folder` is where that is being saved, and `groups` has those of the points that were given, by name.
        """
        with self._changing:
            if self._stage:
                raise Endo4dError("viewer", "already shows a run", "give a new Viewer")
            self._live, self._live_folder = LiveStage(groups), folder
            list(map(self._begin, self._tabs))
            return self._live

    def follow(self, folder: Path, source: Named | None, backend: Backend = CPU) -> None:
        """From now on, show each window of the run in `folder` as it is finished, by whatever process."""
        with self._changing:
            self._followed, self._on_disk = (folder, source, backend), None

    def _keep_looking(self) -> None:
        while not self._closed.wait(_LOOK_SECONDS):
            self._look()

    def _look(self) -> None:
        with self._changing, suppress(Endo4dError, OSError):  # a new fit may be replacing it
            if followed := self._followed:
                folder, (source, backend) = newest(followed[0]), followed[1:]
                finished = len([*folder.glob(MODEL), *folder.glob(f"{WINDOWS}/*/{MODEL}")])
                if finished and (on_disk := (folder, finished, (folder / RECORD).stat().st_mtime_ns)) != self._on_disk:
                    self.show(FittedRun(folder, backend), source)
                    self._followed, self._on_disk = followed, on_disk  # closing loops may still move its windows

    def watch(self, run_folder: Path, source: Named, folder: Path, scene: Scene, step: int, steps: int) -> None:
        """Called after each step of a fit in this process. It costs nothing while nobody looks."""
        # While an old run is being replaced, the new one is in a folder of its own inside it.
        fitted = run_folder / REPLACEMENT if folder.is_relative_to(run_folder / REPLACEMENT) else run_folder
        with self._changing:
            if self._stage is None or self._stage.run.folder != fitted:
                self.show(FittedRun(fitted), source, is_fitting=True)
            if not self._followed:  # nothing calls this once the fit has ended
                self.follow(run_folder, source)
            if self._stage and self._tabs and monotonic() - self._updated > _LIVE_SECONDS:
                known = any(window.folder == folder for window in self._stage.run.windows)
                run = (self._stage.run if known else FittedRun(fitted)).showing(folder, scene.snapshot())
                doing = "Fitting" if folder == fitted else f"Fitting window {folder.name}"
                self._stage = Stage(run, self._stage.source, _status(run, f"{doing}: step {step} of {steps}."))
                self._updated = monotonic()

    def close(self) -> None:
        """Open tabs are left with the newest state, and with word that it has ended."""
        if self._closed.is_set():
            return
        self._closed.set()
        self._listener.close()
        if self._tabs:
            self._look()
        words, folder = "The viewer has closed.", self._stage.run.folder if self._stage else self._live_folder
        if folder and (self._stage or (folder / TRACKS).exists()):
            words += f" To open it again: endo4d view {shlex.quote(str(folder))}"
            words += "" if self._stage else f" (Load points then takes {TRACKS} from that folder.)"
        for tab in list(self._tabs):
            tab.end(words)

    def _serve(self, connection: ServerConnection) -> None:
        with self._changing:
            self._tabs.add(tab := Tab(connection))
            self._begin(tab)
        try:
            with suppress(ValidationError):
                tab.listen()
        finally:
            with self._changing:
                self._tabs.discard(tab)
            tab.begin(None)

    def _begin(self, tab: Tab) -> None:
        """Give a tab the session for what is shown now. The points of a live run carry over to the saved one."""
        picks = self._picks.setdefault(tab.key, [])
        if self._stage:
            run = self._stage.run
            is_same = self._live_folder and self._live_folder.resolve() == run.folder.resolve()
            if tab.key not in self._marks:
                rows = self._live.list_marks(picks) if self._live and is_same else []
                self._marks[tab.key] = Marks(rows, read_earlier_clicks(run))
            tab.begin(partial(Session, stage=self._current, marks=self._marks[tab.key]))
        elif self._live:
            tab.begin(partial(LiveSession, stage=self._live, picks=picks))

    def _current(self) -> Stage:
        assert self._stage
        return self._stage


def _status(run: FittedRun, progress: str) -> str:
    return f"{run.folder.resolve().name}. Lengths are {run.unit_words}. {progress}".strip()
