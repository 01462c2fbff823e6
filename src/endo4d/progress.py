"""How long work tells of its progress."""

from collections.abc import Callable

Progress = Callable[[str, int, int, float | None], None]
"""Called with a stage's name, its steps done, its steps in all, and the loss if it has one."""
Done = Callable[[int, int], None]
"""Called with one stage's steps done and its steps in all."""
Warn = Callable[[str], None]
"""Called with each thing that the user should know."""


def silently(stage: str, done: int, total: int, loss: float | None) -> None:
    """A `Progress` that shows nothing."""


def stage(progress: Progress, name: str) -> Done:
    """`progress`, for one named stage."""
    return lambda done, total: progress(name, done, total, None)


def quietly(done: int, total: int) -> None:
    """A `Done` that shows nothing."""
