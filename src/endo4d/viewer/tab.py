"""One browser tab's websocket, and the session that draws for it."""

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
from endo4d.imaging.legends import GREY, Legend, RgbImage, colored
from endo4d.viewer.messages import MESSAGES, Command, Gesture, Pane, Receipt, Shares, ViewState

_KEPT_PICTURES = 32  # a click on an older one is refused
_MOST_UNSHOWN = 2  # pictures; over a slow link, more would queue up and lag
_STOPPING_SECONDS, _FINISHING_SECONDS, _RETRY_SECONDS = 3.0, 10.0, 5.0
_PALETTE = colored(np.linspace(0, 1, 17)[None], 0, 1)[0].tolist()


@dataclass(frozen=True)
class Marker:
    """A point that the page draws over a pane."""

    name: str
    place: Shares
    color: tuple[int, int, int]
    is_seen: bool = True
    kind: str = "point"
    """A "point" can be dragged, a "click" mends the masks, and what is "fixed" takes no pointer."""
    is_named: bool = True


@dataclass(frozen=True, eq=False)
class PaneImage:
    image: RgbImage
    label: str
    markers: list[Marker]


@dataclass(frozen=True, eq=False)
class Picture:
    frame: float
    panes: dict[Pane, PaneImage]
    legend: Legend | None = None
    alert: str = ""
    """Why the layer shows nothing."""
    warnings: list[str] = field(default_factory=list)


class Tab:
    def __init__(self, connection: ServerConnection) -> None:
        self._connection, self._lock = connection, RLock()
        self.key = connection.request.path.partition("?")[2][:40] if connection.request else ""
        """It stays the same when the page is reloaded."""
        self.view: ViewState | None = None
        """The newest that the page has asked for."""
        self.session: TabSession | None = None
        self._sent: dict[str, object] = {}
        self._origins: dict[int, Any] = {}
        self._count = self._shown = 0

    def listen(self) -> None:
        """Pass on what the page sends, until it closes or sends what no page of ours does."""
        with suppress(ConnectionClosed):
            for message in map(MESSAGES.validate_json, self._connection):
                if isinstance(message, ViewState):
                    self.view = message
                elif isinstance(message, Receipt):
                    self._shown = message.picture
                else:
                    self._act(message)

    def begin(self, make: "Callable[[Tab], TabSession] | None") -> None:
        """End the present session, and start the one that `make` gives, if any."""
        with self._lock:
            if self.session:
                self.session.stop()
            self._sent.clear()
            self._origins.clear()
            self.session = make and make(self)

    def end(self, words: str) -> None:
        """Leave the newest state in the page under these last words, and close."""
        with self._lock:
            self.send(ended=words)
            session, self.session, self._shown = self.session, None, self._count
            if session and session.stop():
                session.finish()
        self._connection.close()

    def send(self, **parts: object) -> None:
        """Send each part to the handler of that name in `client/viewer.js`."""
        with suppress(ConnectionClosed):
            self._connection.send(json.dumps(parts))

    def update(self, **parts: object) -> None:
        """Send those parts that have changed."""
        if changed := {name: part for name, part in parts.items() if self._sent.get(name, self) != part}:
            self._sent.update(changed)
            self.send(**changed)

    @property
    def takes_picture(self) -> bool:
        return self._count - self._shown < _MOST_UNSHOWN

    def show(self, picture: Picture, view: ViewState, origin: object) -> None:
        """Send a picture. A gesture on it comes back with `origin`, however far the tissue has moved since."""
        self._count += 1
        self._origins[self._count] = origin
        self._origins.pop(self._count - _KEPT_PICTURES, None)
        panes = {
            name: {"image": _encode(pane.image), "label": pane.label, "markers": list(map(asdict, pane.markers))}
            for name, pane in picture.panes.items()
        }
        about = {"number": self._count, "frame": picture.frame, "alert": picture.alert, "view": view.model_dump()}
        self.send(picture=about | {"panes": panes, "legend": picture.legend and _describe(picture.legend)})

    def _act(self, message: Gesture | Command) -> None:
        with self._lock:
            try:
                if self.session and isinstance(message, Command):
                    self.session.obey(message)
                elif self.session and isinstance(message, Gesture):
                    if not (origin := self._origins.get(message.picture)):
                        raise Endo4dError("That picture", "is no longer at hand", "try again")
                    self.session.apply(message, origin)
            except (Endo4dError, OSError) as error:
                self.send(refusal=str(error))


class TabSession(ABC):
    """What a tab shows. Each of its steps repeats on a thread of its own, so slow work holds up nothing else."""

    def __init__(self, tab: Tab, steps: list[Callable[[], float]]) -> None:
        """A step returns the seconds to wait before it runs again."""
        self._tab, self._steps, self._stopped = tab, steps, Event()
        self._threads = [Thread(target=self._repeat, args=[step], daemon=True) for step in steps]
        for thread in self._threads:
            thread.start()

    def stop(self) -> bool:
        """Return whether its work has ended. Long work is not waited for, since the user may have pressed Ctrl-C."""
        self._stopped.set()
        deadline = monotonic() + _STOPPING_SECONDS
        for thread in self._threads:
            thread.join(max(deadline - monotonic(), 0))
        return not any(thread.is_alive() for thread in self._threads)

    def finish(self) -> None:
        """Bring the page up to date once more, after `stop`. Steps run twice, as one may need a later one's work."""
        (thread := Thread(target=lambda: list(map(self._take, self._steps * 2)), daemon=True)).start()
        thread.join(_FINISHING_SECONDS)

    @abstractmethod
    def apply(self, gesture: Gesture, origin: Any) -> None:
        """Carry out a gesture on the picture that was drawn from `origin`."""

    @abstractmethod
    def obey(self, command: Command) -> None:
        """Carry out what a button asks."""

    def _repeat(self, step: Callable[[], float]) -> None:
        while not self._stopped.wait(self._take(step)):
            pass

    def _take(self, step: Callable[[], float]) -> float:
        """Run a step. A fault is told to the page, which would otherwise wait for ever."""
        try:
            return step()
        except Exception as error:
            if not self._stopped.is_set():
                logging.getLogger("endo4d").exception("The viewer failed")
                self._tab.send(refusal=f"The viewer failed ({error!r}), and will try again.")
            return _RETRY_SECONDS


def _encode(image: RgbImage) -> str:
    jpeg = cv2.imencode(".jpg", cv2.cvtColor(image, cv2.COLOR_RGB2BGR), [cv2.IMWRITE_JPEG_QUALITY, 90])[1]
    return b64encode(jpeg.tobytes()).decode()


def _describe(legend: Legend) -> dict[str, object]:
    colors = {**legend.colors, **({legend.grey: GREY} if legend.grey else {})}
    return asdict(legend) | {"colors": colors, "palette": _PALETTE}
