"""What every kind of browser tab has: a camera, a thread that draws for it, and lines of text."""

import json
from abc import ABC, abstractmethod
from html import escape
from importlib.resources import files
from threading import Event, Lock, Thread
from time import monotonic, sleep

import numpy as np
import viser
from scipy.spatial.transform import Rotation
from viser._messages import RunJavascriptMessage

from endo4d.imaging.legends import RgbImage

HOME = {"position": (0.0, 0.0, 0.0), "look_at": (0.0, 0.0, 1.0), "up": (0.0, -1.0, 0.0)}
"""The browser's world is the endoscope's own axes, with the tissue one unit ahead."""
DRAWING = Lock()
"""Tabs take turns, rather than fight for the cores."""
_SENDING_SECONDS = 3.0


class Tab(ABC):
    def __init__(self, client: viser.ClientHandle) -> None:
        self._client, self._closed = client, Event()
        self._run_script(_asset("screen.js"))
        self._run_script(f"endo4d.style({json.dumps(_asset('page.css'))})")
        self._add_controls()
        self._thread = Thread(target=self._keep_drawing, daemon=True)
        self._thread.start()

    def close(self) -> None:
        self._closed.set()
        self._thread.join()

    def end(self, words: str) -> None:
        """Leave the newest state in the page, under these last words."""
        Tab.close(self)
        self._refresh()
        self._run_script(f"endo4d.end({json.dumps(words)})")
        self._client.flush()
        # viser drops whatever is unsent when it stops.
        unsent, limit = self._client._websock_connection.get_message_buffer(), monotonic() + _SENDING_SECONDS
        while unsent.message_from_id and not unsent.done and monotonic() < limit:
            sleep(0.02)
        sleep(0.2)  # the last ones have left the buffer, but are still being written

    @abstractmethod
    def _refresh(self) -> None:
        """Bring the page up to date."""

    @abstractmethod
    def _add_controls(self) -> None: ...

    @abstractmethod
    def _keep_drawing(self) -> None: ...

    def _go_home(self) -> None:
        camera = self._client.camera
        with self._client.atomic():
            camera.position, camera.look_at, camera.up_direction = map(np.array, HOME.values())

    def _canvas_and_pose(self) -> tuple[tuple[int, int], tuple[float, ...]]:
        camera, pose = self._client.camera, np.eye(4)
        pose[:3, :3], pose[:3, 3] = Rotation.from_quat(camera.wxyz, scalar_first=True).as_matrix(), camera.position
        return (max(camera.image_width, 16), max(camera.image_height, 16)), tuple(pose.round(5).flat)

    def _show(self, image: RgbImage, captions: str = "") -> None:
        """`captions` is HTML, which appears over the picture in the same instant."""
        with self._client.atomic():
            self._run_script(f"endo4d.captions = {json.dumps(captions)}")
            self._client.scene.set_background_image(image, "jpeg", jpeg_quality=90)
        self._client.flush()

    def _run_script(self, script: str) -> None:
        self._client._websock_connection.queue_message(RunJavascriptMessage(script))


def say(handle: viser.GuiHtmlHandle, lines: list[str], kind: str = "") -> None:
    """Lines of plain text. `kind` is a class of page.css."""
    paragraphs = "".join(f"<p>{escape(line)}</p>" for line in lines)
    set_html(handle, f'<div class="endo4d-text {kind}">{paragraphs}</div>' if lines else "")


def set_html(handle: viser.GuiHtmlHandle, content: str) -> None:
    """Nothing is sent unless it has changed."""
    if handle.content != content:
        handle.content = content


def _asset(name: str) -> str:
    return files(__package__).joinpath(name).read_text("utf-8")
