"""What every kind of browser tab has: a camera, a thread that draws for it, and lines of text."""

from abc import ABC, abstractmethod
from html import escape
from importlib.resources import files
from threading import Event, Lock, Thread

import numpy as np
import viser
from scipy.spatial.transform import Rotation
from viser._messages import RunJavascriptMessage

from endo4d.imaging.legends import RgbImage

HOME = {"position": (0.0, 0.0, 0.0), "look_at": (0.0, 0.0, 1.0), "up": (0.0, -1.0, 0.0)}
"""The browser's world is the endoscope's own axes, with the tissue one unit ahead."""
DRAWING = Lock()
"""Tabs take turns, rather than fight for the cores."""


class Tab(ABC):
    def __init__(self, client: viser.ClientHandle) -> None:
        self._client, self._closed = client, Event()
        script = files(__package__).joinpath("screen.js").read_text("utf-8")
        client._websock_connection.queue_message(RunJavascriptMessage(script))
        self._add_controls()
        self._thread = Thread(target=self._keep_drawing, daemon=True)
        self._thread.start()

    def close(self) -> None:
        self._closed.set()
        self._thread.join()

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

    def _show(self, image: RgbImage) -> None:
        self._client.scene.set_background_image(image, "jpeg", jpeg_quality=90)
        self._client.flush()

    @staticmethod
    def _say(handle: viser.GuiHtmlHandle, lines: list[str]) -> None:
        content = f'<div style="padding: 0 .75em .5em; font-size: .8em">{"<br>".join(map(escape, lines))}</div>'
        if handle.content != content:
            handle.content = content
