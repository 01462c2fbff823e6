"""The one error that users are meant to see."""

from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from pydantic import ValidationError


class Endo4dError(Exception):
    """A problem that the user can fix. The message names the file or flag, the cause and the remedy."""

    def __init__(self, subject: str | Path, cause: str, remedy: str) -> None:
        super().__init__(subject, cause, remedy)

    def __str__(self) -> str:
        return "{}: {}; {}".format(*self.args)


class NothingToFit(Endo4dError):
    """No frame can train. A window then becomes a gap, with the cause as its reason."""


def first_problem(error: "ValidationError") -> str:
    first = error.errors()[0]
    return ": ".join(filter(None, [".".join(map(str, first["loc"])), first["msg"].lower()]))
