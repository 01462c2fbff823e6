"""The one error that users are meant to see."""

from collections.abc import Collection
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from pydantic import ValidationError


class Endo4dError(Exception):
    """A problem that the user can fix. The message names the file or flag, the cause and the remedy."""

    def __init__(self, subject: str | Path, cause: str, remedy: str) -> None:
        super().__init__(subject, cause, remedy)
        self.cause, self.remedy = cause, remedy

    def __str__(self) -> str:
        return "{}: {}; {}".format(*self.args)


class NothingToFit(Endo4dError):
    """No frame can train. A window then becomes a gap, with the cause as its reason."""


class Unavailable(Exception):
    """A back end or a network cannot be had on this machine."""

    def __init__(self, cause: str, remedy: str) -> None:
        super().__init__(cause, remedy)
        self.cause = cause
        self.remedy = remedy


def check_choice(flag: str, given: object, choices: Collection[object]) -> None:
    """Refuse a value that is neither None nor one of `choices`."""
    if given is not None and given not in list(choices):
        raise Endo4dError(flag, f"{given!r} is not known", f"give one of {', '.join(map(str, choices))}")


def first_line(error: BaseException) -> str:
    """Of another library's error, short enough for a message."""
    return next(iter(str(error).strip().splitlines()), type(error).__name__)[:200]


def first_problem(error: "ValidationError") -> str:
    """Pydantic's first complaint, with where it lies."""
    first = error.errors()[0]
    is_shape = first["type"] in ("model_type", "dataclass_type")  # pydantic would name the class
    cause = "input should be an object with named values" if is_shape else first["msg"].lower()
    return ": ".join(filter(None, [".".join(map(str, first["loc"])), cause]))
