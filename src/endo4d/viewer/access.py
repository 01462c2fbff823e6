"""The viewer's socket: it serves the page, accepts websockets, and decides who may connect."""

import logging
import re
import socket
from collections.abc import Callable
from errno import EADDRINUSE
from http import HTTPStatus
from importlib.resources import files
from ipaddress import ip_address
from secrets import compare_digest, token_urlsafe
from threading import Thread

from websockets.http11 import Request, Response
from websockets.sync.server import ServerConnection, serve

from endo4d.errors import Endo4dError
from endo4d.export.web.page import read_assets
from endo4d.viewer.options import VIEWER

MAX_UPLOAD_MB = 50
_LOCAL_ORIGINS = re.compile(r"https?://(127(\.\d+){3}|localhost|\[::1\])(:\d+)?")
_CONTENT_SECURITY_POLICY = (
    "default-src 'none'; script-src 'unsafe-inline'; style-src 'unsafe-inline'; img-src data:; "
    "connect-src 'self' ws: wss:"  # some browsers do not count a page's own websocket as 'self'
)


class Listener:
    """Serves the page from a background thread, and calls `handle` with each tab's websocket on its own thread.

    On loopback it accepts only local origins, since otherwise any site open in the browser could ask for the footage.
    On any other address it answers only requests whose path starts with a random token.
    """

    def __init__(self, host: str, port: int, handle: Callable[[ServerConnection], None]) -> None:
        listening = _bind(host, port)
        address, port = listening.getsockname()[:2]
        self.is_local = ip_address(address).is_loopback
        self._token = "" if self.is_local else token_urlsafe(24)
        self.url = f"http://{f'[{host}]' if ':' in host else host}:{port}" + (self._token and f"/{self._token}/")
        self._server = serve(
            handle,
            sock=listening,
            origins=[_LOCAL_ORIGINS] if self.is_local else None,
            process_request=self._process_request,
            compression=None,  # the pictures are compressed already
            max_size=2 * MAX_UPLOAD_MB * 10**6,
            ping_timeout=None,  # a phone that sleeps answers no ping
            open_timeout=3,  # browsers open spare connections that never ask anything, and `close` waits for them
            close_timeout=2,
            logger=logging.Logger("endo4d.viewer", logging.CRITICAL),  # it logs each request for the page as a failure
        )
        self._thread = Thread(target=self._server.serve_forever, daemon=True)
        self._thread.start()

    def close(self) -> None:
        """Stop listening, close the connections that are still open, and wait for their threads."""
        self._server.shutdown()
        self._thread.join()

    def _process_request(self, connection: ServerConnection, request: Request) -> Response | None:
        """Refuse a request without the token, let a websocket upgrade through, and answer any other with the page."""
        given = request.path.partition("?")[0].removeprefix("/").partition("/")[0]
        if self._token and not compare_digest(given.encode(errors="replace"), self._token.encode()):
            refusal = "Open the whole address that endo4d printed, with its token.\n"
            return connection.respond(HTTPStatus.FORBIDDEN, refusal)
        if "Upgrade" in request.headers:
            return None
        response = connection.respond(HTTPStatus.OK, _build_page())
        del response.headers["Content-Type"]
        response.headers.update(
            {"Content-Type": "text/html; charset=utf-8", "Content-Security-Policy": _CONTENT_SECURITY_POLICY}
        )
        return response


def _bind(host: str, port: int) -> socket.socket:
    """Return a socket that listens at this port or, if that is busy, at the next one that is free."""
    if not 0 <= port <= 65535:
        raise Endo4dError("--port", f"{port} is out of range", "give 1 to 65535, or 0 for any free one")
    for tried in range(port, min(port + VIEWER.server.ports_to_try, 65536)):
        try:
            return socket.create_server((host, tried), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
        except (OSError, TypeError, ValueError) as error:  # the last two: a name that is no host name
            if getattr(error, "errno", None) != EADDRINUSE:
                cause = f"{host!r} cannot be listened on at port {tried}"
                raise Endo4dError("--host", cause, "give an address of this machine, or another --port") from error
    raise Endo4dError("--port", f"{port} is busy, and so are those after it", "give another, or 0 for any free one")


def _build_page() -> str:
    """Return the viewer's page as one HTML file, with its styles and scripts inlined."""

    def read(name: str) -> str:
        return (files(__package__) / "client" / name).read_text("utf-8")

    style = read_assets("player/common.css") + read("viewer.css")
    scripts = [read_assets("vendor/vendor.js", "player/common.js"), *map(read, ["panes.js", "clock.js", "viewer.js"])]
    script = "\n".join([f"const MAX_UPLOAD_MB = {MAX_UPLOAD_MB};", *scripts])
    return read("viewer.html").replace("/* style */", style).replace("/* script */", script)
