"""The indices of a fit's videos. Making one reads the whole file, so the plan hands them to its jobs."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path
from typing import Any, TypeVar

Index = TypeVar("Index")
VideoIndices = dict[Path, tuple[Any, list[str]]]
"""Each video's index, with the warnings that making it gave."""

_known: ContextVar[VideoIndices] = ContextVar("video indices")


@contextmanager
def sharing(indices: VideoIndices) -> Iterator[None]:
    """Meanwhile, videos take their index from this, and add it if it is not there."""
    before = _known.set(indices)
    try:
        yield
    finally:
        _known.reset(before)


def index_of(path: Path, make: Callable[[list[str]], Index], warnings: list[str]) -> Index:
    """`make` takes a list for its warnings."""
    if path not in (known := _known.get({})):
        known[path] = make(said := list[str]()), said
    warnings += known[path][1]
    return known[path][0]
