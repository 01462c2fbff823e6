"""Tables with a header, as spreadsheets and people save them."""

import csv
import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from endo4d.data.numbers import AmbiguousNumber, decimal_mark_of, parse_number
from endo4d.data.text import read_text
from endo4d.errors import Endo4dError

_SEPARATORS = ",;\t| "
_HEADER_WITHIN = 50  # lines
_NAMES = "point", "group"  # columns whose 1.2 is no number
_FORMULA = re.compile(r"(?![-+]?\d+(\.\d+)?\Z)'*\s*[-+=@]")


def as_text(cell: str) -> str:
    """With an apostrophe before what a spreadsheet would run as a formula. `Row.text` takes it off again."""
    return "'" + cell if _FORMULA.match(cell) else cell


@dataclass(frozen=True)
class Row:
    path: Path
    line: int
    cells: Mapping[str, str]
    """By lower-case column name; only the columns that were asked for and are there."""
    decimal_mark: str | None = None
    """The one that the table's other numbers use, if they agree."""

    def error(self, cause: str, remedy: str = "correct that line") -> Endo4dError:
        return Endo4dError(self.path, f"line {self.line}: {cause}", remedy)

    def text(self, column: str) -> str:
        """Empty if the column is absent."""
        cell = self.cells.get(column, "")
        return cell[1:] if as_text(cell[1:]) == cell != cell[1:] else cell

    def number(self, column: str) -> float:
        text = self.cells[column]
        try:
            value = parse_number(text, self.decimal_mark)
        except AmbiguousNumber:
            cause = f"{column} is {text!r}, and its comma may be a decimal mark or not"
            raise self.error(cause, "write 1020 or 1.02") from None
        except ValueError:
            value = math.nan
        if not math.isfinite(value):
            raise self.error(f"{column} is {text!r}, not a number" if text else f"{column} is empty")
        return value

    def whole(self, column: str) -> int:
        if not (value := self.number(column)).is_integer():
            raise self.error(f"{column} is {self.cells[column]}, not a whole number")
        return int(value)

    def flag(self, column: str) -> bool:
        """True if the column is absent or the cell empty."""
        text = self.cells.get(column, "").lower()
        return text in ("", "true", "yes") or (text not in ("false", "no") and self.number(column) > 0)


def read_table(
    path: Path, required: Sequence[str], optional: Sequence[str] = (), aliases: Mapping[str, str] | None = None
) -> list[Row]:
    """Columns may come in any order and letter case. Lines above the header, blank rows and comments are skipped.

    Where a header has both `x` and `X`, the capital one keeps its case.
    """
    lines = read_text(path).split("\n")
    for start, line in enumerate(lines[:_HEADER_WITHIN]):
        for separator in _SEPARATORS:
            typed = [cell.strip().lstrip("#").strip() for cell in _cells(path, [line], separator)[0][1]]
            names = [name if name.isupper() and name.lower() in typed else name.lower() for name in typed]
            names = [name if (aliases or {}).get(name) in names else (aliases or {}).get(name, name) for name in names]
            if set(required) <= set(names):
                wanted = [name for name in (*required, *optional) if name in names]
                if twice := [name for name in wanted if names.count(name) > 1]:
                    raise Endo4dError(path, f"has two columns named {twice[0]}", "keep one")
                return _rows(path, _cells(path, lines[start + 1 :], separator), start + 1, names, wanted)
    raise Endo4dError(path, f"has no header with the columns {', '.join(required)}", "add that as its first line")


def _cells(path: Path, lines: list[str], separator: str) -> list[tuple[int, list[str]]]:
    reader = csv.reader((line + "\n" for line in lines), delimiter=separator, skipinitialspace=True)
    try:
        return [(reader.line_num, cells) for cells in reader]
    except csv.Error as error:
        raise Endo4dError(path, f"is not a table ({error})", "save it as CSV") from error


def _rows(path: Path, lines: list[tuple[int, list[str]]], first: int, names: list[str], wanted: list[str]) -> list[Row]:
    rows = []
    for number, typed in lines:
        cells = [cell.strip() for cell in typed]
        if not any(cells) or (cells[0].startswith("#") and (cells[0][1:2] in ("", " ") or not any(cells[1:]))):
            continue
        cells += [""] * (len(names) - len(cells))
        row = Row(path, first + number, {name: cells[names.index(name)] for name in wanted})
        if any(cells[len(names) :]):
            raise row.error("has more cells than the header", "if commas are decimal marks, separate cells with ;")
        if "\N{REPLACEMENT CHARACTER}" in "".join(row.cells.values()):
            raise row.error("is not UTF-8 text", "save the file as CSV UTF-8")
        rows.append(row)
    if not rows:
        raise Endo4dError(path, "has a header but no rows", "add at least one")
    mark = decimal_mark_of(cell for row in rows for column, cell in row.cells.items() if column not in _NAMES)
    return [replace(row, decimal_mark=mark) for row in rows] if mark else rows
