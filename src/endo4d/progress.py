"""The callbacks by which long work reports its progress and warnings to the caller."""

from collections.abc import Callable

Progress = Callable[[str, int, int, float | None], None]
"""A callback that takes a stage's name, its steps done, its total steps, and its loss if it has one."""
StageProgress = Callable[[int, int], None]
"""A callback for one stage, which takes its steps done and its total steps."""
Warn = Callable[[str], None]
"""A callback that takes each warning for the user."""


def ignore_progress(stage: str, done: int, total: int, loss: float | None) -> None:
    """Do nothing. This is the `Progress` of a caller that shows none."""


def bind_stage(progress: Progress, name: str) -> StageProgress:
    """Return a callback that reports to `progress` under this stage's name."""
    return lambda done, total: progress(name, done, total, None)


def ignore_stage_progress(done: int, total: int) -> None:
    """Do nothing. This is the `StageProgress` of a caller that shows none."""
