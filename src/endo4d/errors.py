"""The package's exceptions, and helpers that word their messages. Users are meant to see only `Endo4dError`."""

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
    """No frame is usable for training. A window of a long recording then becomes a gap, with `cause` as the reason."""


class Unavailable(Exception):
    """A back end or a neural network cannot run on this machine. The caller falls back, or raises `Endo4dError`."""

    def __init__(self, cause: str, remedy: str) -> None:
        super().__init__(cause, remedy)
        self.cause = cause
        self.remedy = remedy


def check_choice(flag: str, given: object, choices: Collection[object]) -> None:
    """Raise `Endo4dError`, naming `flag`, for a value that is neither None nor one of `choices`."""
    if given is not None and given not in list(choices):
        raise Endo4dError(flag, f"{given!r} is not known", f"give one of {', '.join(map(str, choices))}")


def check_format_version(path: Path, version: object, newest: int) -> None:
    """Raise `Endo4dError` for a stored file whose format version is not one from 1 to `newest`."""
    if version not in range(1, newest + 1):
        raise Endo4dError(path, f"has format version {version}, and this endo4d reads up to {newest}", "upgrade endo4d")


def summarise_error(error: BaseException) -> str:
    """Return the first line of another library's error, cut short enough for a message."""
    return next(iter(str(error).strip().splitlines()), type(error).__name__)[:200]


def summarise_validation_error(error: "ValidationError") -> str:
    """Return pydantic's first complaint, after the path of the field that it concerns."""
    first = error.errors()[0]
    is_shape = first["type"] in ("model_type", "dataclass_type")  # pydantic would name the class
    cause = "input should be an object with named values" if is_shape else first["msg"].lower()
    return ": ".join(filter(None, [".".join(map(str, first["loc"])), cause]))
