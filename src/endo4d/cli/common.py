"""What several commands do with their flags."""

from argparse import Namespace
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from dataclasses import fields
from itertools import count
from pathlib import Path
from threading import Event
from typing import TYPE_CHECKING, Any

from endo4d.cli import show
from endo4d.data.options import ReadOptions
from endo4d.pipeline.doctor import trusted_backend

if TYPE_CHECKING:
    from endo4d.viewer.server import Viewer


def reading_of(args: Namespace) -> dict[str, Any]:
    return {part.name: value for part in fields(ReadOptions) if (value := getattr(args, part.name, None)) is not None}


def first_free(stem: str, suffix: str = "") -> Path:
    return next(path for n in count(1) if not (path := Path(stem + f"-{n}" * (n > 1) + suffix)).exists())


@contextmanager
def viewer_of(args: Namespace) -> Iterator["Viewer"]:
    from endo4d.viewer.server import Viewer

    with closing(Viewer(args.host, args.port)) as viewer:
        if not viewer.is_local:
            show.warn(f"anyone who can reach {viewer.url} can see the footage; there is no password")
        yield viewer


def serve() -> None:
    print("Ctrl-C stops it.", flush=True)
    with suppress(KeyboardInterrupt):
        Event().wait()


def backend_of(args: Namespace) -> str:
    return trusted_backend(args.device, args.backend, show.warn).name
