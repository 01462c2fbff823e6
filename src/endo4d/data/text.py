"""Small text files that people write and edit: calibration, poses."""

import json
import re
from pathlib import Path
from typing import Any

import numpy as np
from jaxtyping import Float

from endo4d.errors import Endo4dError

MAX_BYTES = 200_000_000
_COMMENT = re.compile(r"#|%|//|^\s*;")
_WITH_DECIMAL_COMMA = re.compile(r"[-+]?\d+(,\d+)?([eE][-+]?\d+)?")


def read_text(path: Path, limit: int = MAX_BYTES) -> str:
    if path.stat().st_size > limit:
        raise Endo4dError(path, f"is larger than {limit / 1e6:g} MB", "check that it is the right file")
    text = path.read_text("utf-8-sig", errors="replace")
    if "\0" in text:
        raise Endo4dError(path, "is not UTF-8 text", "save it as UTF-8")
    return text


def parse_json(text: str | bytes, subject: str | Path) -> Any:
    try:
        return json.loads(text)
    except (ValueError, RecursionError) as error:
        raise Endo4dError(subject, f"is not JSON ({error})", "correct it, or copy it again") from error


def number_rows(path: Path) -> list[list[float]]:
    """Each line's numbers, without comments, blank lines, or titles above the first numbers."""
    rows: list[list[float]] = []
    for number, line in enumerate(read_text(path).splitlines(), 1):
        line = re.sub(r"[\[\]\"]", " ", _COMMENT.split(line)[0]).replace("\N{MINUS SIGN}", "-")
        words = line.replace(";", " ").split()
        if len(words) > 1 and all(map(_WITH_DECIMAL_COMMA.fullmatch, words)):
            words = [word.replace(",", ".") for word in words]
        words = " ".join(words).replace(",", " ").split()
        try:
            rows += [[float(word) for word in words]] if words else []
        except ValueError as error:
            if rows or re.fullmatch(r"[-+]?[\d.]+([eE][-+]?\d+)?", words[0]):
                raise Endo4dError(path, f"line {number} is not all numbers ({error})", "correct that line") from None
    return rows


def number_table(path: Path, columns: int, meaning: str) -> Float[np.ndarray, "row column"]:
    rows = number_rows(path)
    for index, row in enumerate(rows or [[]]):
        if len(row) != columns:
            raise Endo4dError(path, f"row {index} has {len(row)} numbers, not {columns}", f"write {meaning} a line")
    return np.array(rows)
