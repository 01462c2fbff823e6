"""Reads CSV-like tables with a header, tolerating the ways in which spreadsheets and people save them.

The readers of users' points, tracks and landmarks build on this.
"""

import csv
import math
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from unicodedata import normalize

from endo4d.data.numbers import AmbiguousNumber, detect_decimal_mark, parse_number
from endo4d.data.text import read_text
from endo4d.errors import Endo4dError

_SEPARATORS = ",;\t| "
_MAX_LINES_TO_HEADER = 50
_NAME_COLUMNS = "point", "group"  # these hold names, even if one looks like a number
_NUMBER = re.compile(r"[-+\N{MINUS SIGN}]?[\d.,]+([eE][-+]?\d+)?")
_FORMULA = re.compile(r"(?![-+]?\d+(\.\d+)?\Z)'*\s*[-+=@]")
_SPACES = 0xA0, *range(0x2000, 0x200B), 0x202F, 0x205F, 0x3000  # no-break, and of other widths
_INVISIBLE = 0xAD, 0x200B, 0x200E, 0x200F, 0x2060, 0xFEFF  # a soft hyphen, marks of direction, spaces of no width
_CANONICAL_CHARACTERS = dict.fromkeys(_SPACES, " ") | dict.fromkeys(_INVISIBLE, "")


def escape_formula(cell: str) -> str:
    """Prefix an apostrophe to a cell that a spreadsheet would run as a formula. `Row.text` removes it again."""
    return "'" + cell if _FORMULA.match(cell) else cell


@dataclass(frozen=True)
class Row:
    """One row of a table, which knows its file and line so that errors can name them."""

    path: Path
    line: int
    cells: Mapping[str, str]
    """The cells by lower-case column name, for those columns that were asked for and are present."""
    decimal_mark: str | None = None
    """The decimal mark that the table's numbers use, if they agree on one."""

    def error(self, cause: str, remedy: str = "correct that line") -> Endo4dError:
        """Return an error that names this row's file and line."""
        return Endo4dError(self.path, f"line {self.line}: {cause}", remedy)

    def text(self, column: str) -> str:
        """Return a cell's text, or "" if the column is absent."""
        cell = self.cells.get(column, "")
        return cell[1:] if escape_formula(cell[1:]) == cell != cell[1:] else cell

    def number(self, column: str) -> float:
        """Return a cell as a finite number, and refuse anything else."""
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

    def integer(self, column: str) -> int:
        """Return a cell as an integer, and refuse anything else."""
        if not (value := self.number(column)).is_integer():
            raise self.error(f"{column} is {self.cells[column]}, not a whole number")
        return int(value)

    def flag(self, column: str) -> bool:
        """Return a cell as a boolean: True if it is true, yes, positive, empty or absent."""
        text = self.cells.get(column, "").lower()
        return text in ("", "true", "yes") or (text not in ("false", "no") and self.number(column) > 0)


def read_table(
    path: Path,
    required: Sequence[str],
    optional: Sequence[str] = (),
    aliases: Mapping[str, str] | None = None,
    check: Callable[[Row], None] = lambda row: None,
    check_header: Callable[[list[str]], None] = lambda cells: None,
) -> list[Row]:
    """Return a table's rows. Its separator is detected, and its columns may come in any order and letter case.

    Lines above the header, blank rows and comments are skipped. Where a header has both `x` and `X`, the capital one
    keeps its case. `check` sees each row as it is read, so that it can refuse a long file early. `check_header` sees
    the cells, as typed, of each line that may be the header.
    """
    lines = read_text(path).split("\n")
    for start, line in enumerate(lines[:_MAX_LINES_TO_HEADER]):
        for separator in _SEPARATORS:
            typed = [
                _normalise_cell(cell).lstrip("#").strip() for cell in next(_split_cells(path, [line], separator))[1]
            ]
            check_header(typed)
            names = [name if name.split("_")[0].isupper() and name.lower() in typed else name.lower() for name in typed]
            names = [name if (aliases or {}).get(name) in names else (aliases or {}).get(name, name) for name in names]
            if set(required) <= set(names):
                wanted = [name for name in (*required, *optional) if name in names]
                if twice := [name for name in wanted if names.count(name) > 1]:
                    raise Endo4dError(path, f"has two columns named {twice[0]}", "keep one")
                header = _Header(path, start + 1, separator, names, required, wanted)
                return _read_rows(header, lines[start + 1 :], check)
    raise Endo4dError(path, f"has no header with the columns {', '.join(required)}", "add that as its first line")


def make_point_limit_check(max_points: int) -> Callable[[Row], None]:
    """Return a `check` for `read_table` that refuses a table as soon as it has named more than `max_points`."""
    names: set[str] = set()

    def check(row: Row) -> None:
        names.add(row.cells["point"])
        if len(names) > max_points:
            raise Endo4dError(row.path, f"has more than {max_points:,} points, which is the limit", "split it")

    return check


@dataclass(frozen=True)
class _Header:
    path: Path
    line: int
    separator: str
    names: list[str]
    required: Sequence[str]
    wanted: list[str]

    def is_data_row(self, cells: list[str]) -> bool:
        """Return whether a line that starts with # is data: a name first, and numbers where a row has them."""
        by_name = dict(zip(self.names, cells, strict=False))
        values = [by_name.get(name) for name in self.required if name not in _NAME_COLUMNS]
        are_numbers = [bool(value and _NUMBER.fullmatch(value)) for value in values]
        is_named = self.names[0] in _NAME_COLUMNS or self.names[0] not in self.wanted
        is_complete = None not in values and not any(cells[len(self.names) :])
        # One number is enough, so that a row with a typing error is reported; but spaces split any comment into cells.
        return is_named and is_complete and (all if self.separator == " " else any)(are_numbers)


def _normalise_cell(cell: str) -> str:
    """Normalise spaces and accents that look alike, since a name must match itself from row to row."""
    return cell.strip() if cell.isascii() else normalize("NFC", cell.translate(_CANONICAL_CHARACTERS)).strip()


def _split_cells(path: Path, lines: list[str], separator: str) -> Iterator[tuple[int, list[str]]]:
    """Yield each record's line number and cells."""
    reader = csv.reader((line + "\n" for line in lines), delimiter=separator, skipinitialspace=True)
    try:
        yield from ((reader.line_num, cells) for cells in reader)
    except csv.Error as error:
        raise Endo4dError(path, f"is not a table ({error})", "save it as CSV") from error


def _read_rows(header: _Header, lines: list[str], check: Callable[[Row], None]) -> list[Row]:
    path, names = header.path, header.names
    rows, hash_rows, plain_names = [], list[tuple[Row, str]](), set[str]()
    for number, typed in _split_cells(path, lines, header.separator):
        if not any(cells := [_normalise_cell(cell) for cell in typed]):
            continue
        has_hash = cells[0].startswith("#") and (cells[0][1:2] in ("", " ") or not any(cells[1:]))
        if has_hash and not header.is_data_row(cells):
            continue
        cells += [""] * (len(names) - len(cells))
        row = Row(path, header.line + number, {name: cells[names.index(name)] for name in header.wanted})
        if any(cells[len(names) :]):
            raise row.error("has more cells than the header", "if commas are decimal marks, separate cells with ;")
        if "\N{REPLACEMENT CHARACTER}" in "".join(row.cells.values()):
            raise row.error("is not UTF-8 text", "save the file as CSV UTF-8")
        if not has_hash:
            plain_names.add(cells[0])
        elif not lines[number - 1].lstrip().startswith('"'):
            hash_rows.append((row, cells[0]))
        check(row)
        rows.append(row)
    if not rows:
        raise Endo4dError(path, "has a header but no rows", "add at least one")
    _refuse_ambiguous_comments(hash_rows, plain_names, header.separator)
    mark = detect_decimal_mark(
        cell for row in rows for column, cell in row.cells.items() if column not in _NAME_COLUMNS
    )
    return [replace(row, decimal_mark=mark) for row in rows] if mark else rows


def _refuse_ambiguous_comments(hash_rows: list[tuple[Row, str]], plain_names: set[str], separator: str) -> None:
    """Refuse a row that starts with #, if it could be either a name or a row that was commented out.

    `# 1` is a name, unless other rows are named like `2`. `# tip` beside `base` could be either.
    """
    are_numbered = any(map(str.isdecimal, plain_names))
    for row, name in hash_rows if plain_names else ():
        if not ((name == "#" and separator != " ") or (name[1:].strip().isdecimal() and not are_numbered)):
            cause = f"{name!r} may be a name, or start a row that is commented out"
            raise row.error(cause, "put the name in double quotes, or delete the line")
