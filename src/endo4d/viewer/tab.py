"""One browser tab's websocket, the pictures that are sent over it, and the base class of its sessions."""

import json
import logging
from abc import ABC, abstractmethod
from base64 import b64encode
from collections.abc import Callable
from contextlib import suppress
from dataclasses import asdict, dataclass, field
from threading import Event, RLock, Thread
from time import monotonic
from typing import Any

import cv2
import numpy as np
from websockets.exceptions import ConnectionClosed
from websockets.sync.server import ServerConnection

from endo4d.errors import Endo4dError
from endo4d.imaging.legends import GREY, Legend, RgbImage, apply_colormap
from endo4d.viewer.messages import MESSAGES, Command, Gesture, Pane, PanePosition, Receipt, ViewState
from endo4d.viewer.options import VIEWER

_PALETTE = apply_colormap(np.linspace(0, 1, 17)[None], 0, 1)[0].tolist()


@dataclass(frozen=True)
class Marker:
    """A point that the page draws over a pane. `client/viewer.js` receives its fields by name."""

    name: str
    place: PanePosition
    color: tuple[int, int, int]
    is_seen: bool = True
    kind: str = "point"
    """A "point" can be dragged, a "click" corrects the tool masks, and a "fixed" marker ignores the pointer."""
    is_named: bool = True
    """Whether the name is drawn beside the marker."""


@dataclass(frozen=True, eq=False)
class PaneImage:
    """One pane of a picture, with its caption and markers."""

    image: RgbImage
    label: str
    markers: list[Marker]


@dataclass(frozen=True, eq=False)
class Picture:
    """Everything that a tab shows for one frame."""

    frame: float
    panes: dict[Pane, PaneImage]
    legend: Legend | None = None
    alert: str = ""
    """The reason why nothing is shown, if that is so."""
    warnings: list[str] = field(default_factory=list)


class Tab:
    """The connection to one browser tab. It outlives its sessions, as when a live run becomes a fitted one."""

    def __init__(self, connection: ServerConnection) -> None:
        self._connection, self._lock = connection, RLock()
        self.key = connection.request.path.partition("?")[2][:40] if connection.request else ""
        """An identifier that stays the same when the page is reloaded."""
        self.view: ViewState | None = None
        """The newest view that the page has asked for."""
        self.session: TabSession | None = None
        self._sent: dict[str, object] = {}
        self._origins: dict[int, Any] = {}
        self._last_sent = self._last_acknowledged = 0

    def listen(self) -> None:
        """Handle the page's messages until it closes. An invalid message raises pydantic's `ValidationError`."""
        with suppress(ConnectionClosed):
            for message in map(MESSAGES.validate_json, self._connection):
                if isinstance(message, ViewState):
                    self.view = message
                elif isinstance(message, Receipt):
                    self._last_acknowledged = message.picture
                else:
                    self._dispatch(message)

    def start_session(self, make_session: "Callable[[Tab], TabSession] | None") -> None:
        """Stop the current session, and start the one that `make_session` returns, if given."""
        with self._lock:
            if self.session:
                self.session.stop()
            self._sent.clear()
            self._origins.clear()
            self.session = make_session and make_session(self)

    def end(self, message: str) -> None:
        """Send a last message and the newest state to the page, and close the connection."""
        with self._lock:
            self.send(ended=message)
            session, self.session, self._last_acknowledged = self.session, None, self._last_sent
            if session and session.stop():
                session.finish()
        self._connection.close()

    def send(self, **parts: object) -> None:
        """Send each part to the handler of that name in `client/viewer.js`."""
        with suppress(ConnectionClosed):
            self._connection.send(json.dumps(parts))

    def update(self, **parts: object) -> None:
        """Send only the parts that have changed since they were last sent."""
        if changed := {name: part for name, part in parts.items() if self._sent.get(name, self) != part}:
            self._sent.update(changed)
            self.send(**changed)

    @property
    def is_ready_for_picture(self) -> bool:
        """Whether the page has caught up enough to be sent another picture."""
        return self._last_sent - self._last_acknowledged < VIEWER.server.max_unacknowledged_pictures

    def show(self, picture: Picture, view: ViewState, origin: object) -> None:
        """Send a picture. A gesture on it is handled with `origin`, the state that it was drawn from, however old."""
        self._last_sent += 1
        self._origins[self._last_sent] = origin
        self._origins.pop(self._last_sent - VIEWER.server.remembered_pictures, None)
        panes = {
            name: {"image": _encode_jpeg(pane.image), "label": pane.label, "markers": list(map(asdict, pane.markers))}
            for name, pane in picture.panes.items()
        }
        about = {"number": self._last_sent, "frame": picture.frame, "alert": picture.alert, "view": view.model_dump()}
        self.send(picture=about | {"panes": panes, "legend": picture.legend and _serialise_legend(picture.legend)})

    def _dispatch(self, message: Gesture | Command) -> None:
        with self._lock:
            try:
                if self.session and isinstance(message, Command):
                    self.session.run_command(message)
                elif self.session and isinstance(message, Gesture):
                    if not (origin := self._origins.get(message.picture)):
                        raise Endo4dError("That picture", "is no longer at hand", "try again")
                    self.session.apply(message, origin)
            except (Endo4dError, OSError) as error:
                self.send(refusal=str(error))


class TabSession(ABC):
    """Keeps a tab up to date. Each of its steps repeats on its own thread, so slow work holds up nothing else."""

    def __init__(self, tab: Tab, steps: list[Callable[[], float]]) -> None:
        """A step returns the seconds to wait before it runs again."""
        self._tab, self._steps, self._stopped = tab, steps, Event()
        self._threads = [Thread(target=self._repeat, args=[step], daemon=True) for step in steps]
        for thread in self._threads:
            thread.start()

    def stop(self) -> bool:
        """Stop the steps, and return whether they ended in time. Long work is not waited for, in case of Ctrl-C."""
        self._stopped.set()
        deadline = monotonic() + VIEWER.server.stop_timeout_s
        for thread in self._threads:
            thread.join(max(deadline - monotonic(), 0))
        return not any(thread.is_alive() for thread in self._threads)

    def finish(self) -> None:
        """Bring the page up to date once more, after `stop`. Steps run twice, as one may need a later one's work."""
        (thread := Thread(target=lambda: list(map(self._run_step, self._steps * 2)), daemon=True)).start()
        thread.join(VIEWER.server.final_update_timeout_s)

    @abstractmethod
    def apply(self, gesture: Gesture, origin: Any) -> None:
        """Carry out a gesture on the picture that was drawn from `origin`."""

    @abstractmethod
    def run_command(self, command: Command) -> None:
        """Carry out what a button asks."""

    def _repeat(self, step: Callable[[], float]) -> None:
        while not self._stopped.wait(self._run_step(step)):
            pass

    def _run_step(self, step: Callable[[], float]) -> float:
        """Run a step, and return its delay. An error is reported to the page, which would otherwise wait for ever."""
        try:
            return step()
        except Exception as error:
            if not self._stopped.is_set():
                logging.getLogger("endo4d").exception("The viewer failed")
                self._tab.send(refusal=f"The viewer failed ({error!r}), and will try again.")
            return VIEWER.server.retry_delay_s


def _encode_jpeg(image: RgbImage) -> str:
    jpeg = cv2.imencode(".jpg", cv2.cvtColor(image, cv2.COLOR_RGB2BGR), [cv2.IMWRITE_JPEG_QUALITY, 90])[1]
    return b64encode(jpeg.tobytes()).decode()


def _serialise_legend(legend: Legend) -> dict[str, object]:
    colors = {**legend.colors, **({legend.grey: GREY} if legend.grey else {})}
    return asdict(legend) | {"colors": colors, "palette": _PALETTE}
