"""A cache of videos' frame indices. Building one reads the whole file, so a fit's plan hands them to its jobs."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path
from typing import Any, TypeVar

Index = TypeVar("Index")
VideoIndices = dict[Path, tuple[Any, list[str]]]
"""Each video's `FrameIndex`, with the warnings that building it gave."""

_shared_indices: ContextVar[VideoIndices] = ContextVar("video indices")


@contextmanager
def share_video_indices(indices: VideoIndices) -> Iterator[None]:
    """Within the block, videos take their frame index from `indices`, and add it there if it is missing."""
    token = _shared_indices.set(indices)
    try:
        yield
    finally:
        _shared_indices.reset(token)


def get_or_build_index(path: Path, build: Callable[[list[str]], Index], warnings: list[str]) -> Index:
    """Return the video's shared index, or else `build` it. `build` is given a list to put its warnings in."""
    if path not in (cache := _shared_indices.get({})):
        cache[path] = build(new_warnings := list[str]()), new_warnings
    warnings += cache[path][1]
    return cache[path][0]
