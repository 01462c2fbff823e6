"""Who may reach the viewer."""

import re
from collections.abc import Callable
from http import HTTPStatus
from secrets import compare_digest
from typing import Any

from websockets.asyncio.server import ServerConnection, serve
from websockets.http11 import Request, Response

_LOCAL_PAGES = re.compile(r"https?://(127(\.\d+){3}|localhost|\[::1\])(:\d+)?")
_Answer = Callable[[ServerConnection, Request], Response | None]


def serve_locally(*args: Any, **options: Any) -> serve:
    """Serve only this machine's pages. viser takes any origin, so any page in the browser could ask for the footage."""
    return serve(*args, origins=[_LOCAL_PAGES], **options)


def serve_with_token(token: str, *args: Any, process_request: _Answer, **options: Any) -> serve:
    """Serve only requests whose path starts with the token. viser's page opens its websocket at its own path."""

    def answer(connection: ServerConnection, request: Request) -> Response | None:
        given, _, rest = request.path.partition("?")[0].removeprefix("/").partition("/")
        is_allowed = compare_digest(given.encode(errors="replace"), token.encode())
        request.path = f"/{rest}" if is_allowed else "/"
        response = process_request(connection, request)  # also if refused: it quiets the log of failed handshakes
        refusal = "Open the whole address that endo4d printed, with its token.\n"
        return response if is_allowed else connection.respond(HTTPStatus.FORBIDDEN, refusal)

    return serve(*args, process_request=answer, **options)
