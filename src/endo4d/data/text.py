"""Reads the small text files that people write and edit, such as calibrations and poses, with clear errors."""

import json
import re
from contextlib import suppress
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
from jaxtyping import Float
from pydantic import TypeAdapter, ValidationError

from endo4d.data.numbers import parse_ungrouped_number
from endo4d.errors import Endo4dError, summarise_validation_error

MAX_BYTES = 200_000_000
_COMMENT = re.compile(r"#|%|//|^\s*;")
Content = TypeVar("Content")


def read_text(path: Path, limit: int = MAX_BYTES) -> str:
    """Return the text of a UTF-8 file, and refuse one of more than `limit` bytes."""
    if path.stat().st_size > limit:
        raise Endo4dError(path, f"is larger than {limit / 1e6:g} MB", "check that it is the right file")
    text = path.read_text("utf-8-sig", errors="replace")
    if "\0" in text:
        raise Endo4dError(path, "is not UTF-8 text", "save it as UTF-8")
    return text


def parse_json(text: str | bytes, subject: str | Path) -> Any:
    """Parse JSON, and raise an error that names `subject` if the text is not valid."""
    try:
        return json.loads(text)
    except (ValueError, RecursionError) as error:
        raise Endo4dError(subject, f"is not JSON ({error})", "correct it, or copy it again") from error


def read_json(path: Path) -> Any:
    """Return the values of a JSON file."""
    return parse_json(read_text(path), path)


def validate_content(kind: type[Content], content: Any, path: Path, remedy: str = "correct that value") -> Content:
    """Return a file's parsed values as the type `kind`, or raise an error that names the first that does not fit."""
    try:
        return TypeAdapter(kind).validate_python(content)
    except ValidationError as error:
        raise Endo4dError(path, summarise_validation_error(error), remedy) from error


def read_number_rows(path: Path) -> list[list[float]]:
    """Return each line's numbers, skipping comments, blank lines, and titles above the first numbers."""
    rows: list[list[float]] = []
    for number, line in enumerate(read_text(path).splitlines(), 1):
        try:
            if row := parse_numbers(strip_comment(line)):
                rows.append(row)
        except ValueError as error:
            if rows or re.match(r"[\s\[\"]*[-+\N{MINUS SIGN}]?[\d.]+([eE][-+]?\d+)?([\s,;]|$)", line):
                raise Endo4dError(path, f"line {number} is not all numbers ({error})", "correct that line") from None
    return rows


def strip_comment(line: str) -> str:
    """Return the line up to a #, % or //. A line that starts with a semicolon is all comment."""
    return _COMMENT.split(line)[0]


def parse_numbers(text: str) -> list[float]:
    """Parse numbers that are separated by spaces, semicolons or commas.

    If spaces or semicolons alone separate several numbers, a comma inside one is its decimal mark.
    """
    words = re.sub(r"[\[\]\";]", " ", text).split()
    if len(words) > 1:
        with suppress(ValueError):
            return [parse_ungrouped_number(word.strip(",")) for word in words]
    return [parse_ungrouped_number(word) for word in " ".join(words).replace(",", " ").split()]


def read_number_table(path: Path, columns: int, meaning: str) -> Float[np.ndarray, "row column"]:
    """Read rows of exactly `columns` numbers. `meaning` says what a row holds, for the error message."""
    rows = read_number_rows(path)
    for index, row in enumerate(rows or [[]]):
        if len(row) != columns:
            raise Endo4dError(path, f"row {index} has {len(row)} numbers, not {columns}", f"write {meaning} a line")
    return np.array(rows)
