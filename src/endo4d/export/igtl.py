"""`live --send`: sends each frame's camera, points and depth over OpenIGTLink, as 3D Slicer reads them.

pyigtl is used only to pack the messages, since its own client gives up on a write after 10 ms, in the middle of a
message, and queues for a slow receiver.
"""

import json
import socket
from collections.abc import Iterator
from threading import Condition, Thread
from time import time
from typing import Any
from urllib.parse import urlsplit

import numpy as np

from endo4d.errors import Endo4dError
from endo4d.export.options import EXPORT
from endo4d.pipeline.live.answer import LiveFrame

PORT = 18944
_GROUPS = {"seen": "seen", "hidden": "Unselected", "lost": "Unselected", "outside": "Unselected"}
_COLORS = {
    "seen": (0, 255, 0, 255),
    "hidden": (255, 160, 0, 255),
    "lost": (255, 160, 0, 255),
    "outside": (255, 160, 0, 0),
}
"""3D Slicer draws a list in two colours: that of the first point in the group "Unselected" for all of that group, and
that of the first other point for the rest. It leaves out a point whose alpha is 0."""
_MAX_NAME_BYTES = 63


class IgtlSender:
    """Sends the newest result whenever the receiver is ready, and connects again if the receiver goes away."""

    def __init__(self, url: str, *, depth: bool) -> None:
        try:
            parts = urlsplit(url)
            host, port = parts.hostname, parts.port
        except ValueError:
            host = None
        if not host or parts.scheme != "igtl" or parts.path.strip("/") or parts.username:
            raise Endo4dError(
                "--send", f"{url!r} is not an address", f"give igtl://HOST:PORT, such as igtl://localhost:{PORT}"
            )
        try:
            import pyigtl
        except ImportError:
            raise Endo4dError("--send", "needs pyigtl", "pip install 'endo4d[igtl]'") from None
        self._igtl, self._address, self._with_depth = pyigtl, (host, PORT if port is None else port), depth
        try:
            self._socket: socket.socket | None = self._connect()
        except (OSError, UnicodeError) as error:
            remedy = (
                "start the receiver first, as a server; in 3D Slicer, an active OpenIGTLinkIF connector of type Server"
            )
            raise Endo4dError(
                "--send", f"{url} does not answer ({getattr(error, 'strerror', None) or error})", remedy
            ) from None
        self._changed, self._closed = Condition(), False
        self._newest: tuple[LiveFrame, float] | None = None
        self.unsent = 0
        self._thread = Thread(target=self._keep_sending, daemon=True)
        self._thread.start()

    def send(self, answer: LiveFrame) -> None:
        """Queue a result without waiting. One that was still queued is dropped, and counted in `unsent`."""
        with self._changed:
            self.unsent += self._newest is not None
            self._newest = answer, time()
            self._changed.notify()

    def close(self) -> None:
        """Wait for the last result to be sent, and close the connection."""
        with self._changed:
            self._closed = True
            self._changed.notify()
        self._thread.join(EXPORT.igtl_connect_timeout_s + EXPORT.igtl_write_timeout_s)
        if self._socket:
            self._socket.close()

    def _connect(self) -> socket.socket:
        connection = socket.create_connection(self._address, EXPORT.igtl_connect_timeout_s)
        connection.settimeout(EXPORT.igtl_write_timeout_s)
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        return connection

    def _keep_sending(self) -> None:
        while True:
            with self._changed:
                self._changed.wait_for(lambda: self._newest or self._closed)
                newest, self._newest = self._newest, None
            if newest is None:
                return
            try:
                self._socket = self._socket or self._connect()
                self._socket.sendall(b"".join(message.pack() for message in self._make_messages(*newest)))
            except OSError:
                if self._socket:
                    self._socket.close()
                with self._changed:
                    self._socket, self.unsent = None, self.unsent + 1

    def _make_messages(self, answer: LiveFrame, stamp: float) -> Iterator[Any]:
        igtl, camera, states = self._igtl, answer.camera, answer.state.tolist()
        status = {"frame": answer.frame, "unit": answer.unit, "fault": answer.fault}
        yield igtl.StringMessage(json.dumps(status), stamp, "endo4d_status")
        yield igtl.TransformMessage(camera.world_from_camera, stamp, "endo4d_camera")
        if answer.names:
            names = [name.encode()[:_MAX_NAME_BYTES].decode(errors="ignore") for name in answer.names]
            colors, sizes = [_COLORS[state] for state in states], (2 * answer.position_errors.max(1)).tolist()
            groups = [_GROUPS[state] for state in states]
            yield igtl.PointMessage(answer.positions, names, colors, sizes, groups, states, stamp, "endo4d_points")
        if self._with_depth:
            depth = np.ascontiguousarray(
                answer.depth[None, :: EXPORT.igtl_depth_stride_px, :: EXPORT.igtl_depth_stride_px]
            )
            yield igtl.ImageMessage(
                depth,
                np.diag([EXPORT.igtl_depth_stride_px, EXPORT.igtl_depth_stride_px, 1, 1]),
                "ras",
                stamp,
                "endo4d_depth",
            )
