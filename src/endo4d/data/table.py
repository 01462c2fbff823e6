"""Tables with a header, as spreadsheets and people save them."""

import csv
import math
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from unicodedata import normalize

from endo4d.data.numbers import AmbiguousNumber, decimal_mark_of, parse_number
from endo4d.data.text import read_text
from endo4d.errors import Endo4dError

_SEPARATORS = ",;\t| "
_HEADER_WITHIN = 50  # lines
_NAMES = "point", "group"  # columns whose 1.2 is no number
_NUMBER = re.compile(r"[-+\N{MINUS SIGN}]?[\d.,]+([eE][-+]?\d+)?")
_FORMULA = re.compile(r"(?![-+]?\d+(\.\d+)?\Z)'*\s*[-+=@]")
_SPACES = 0xA0, *range(0x2000, 0x200B), 0x202F, 0x205F, 0x3000  # no-break, and of other widths
_INVISIBLE = 0xAD, 0x200B, 0x200E, 0x200F, 0x2060, 0xFEFF  # a soft hyphen, marks of direction, spaces of no width
_AS_SEEN = dict.fromkeys(_SPACES, " ") | dict.fromkeys(_INVISIBLE, "")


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
    path: Path,
    required: Sequence[str],
    optional: Sequence[str] = (),
    aliases: Mapping[str, str] | None = None,
    check: Callable[[Row], None] = lambda row: None,
    check_header: Callable[[list[str]], None] = lambda cells: None,
) -> list[Row]:
    """Columns may come in any order and letter case. Lines above the header, blank rows and comments are skipped.

    Where a header has both `x` and `X`, the capital one keeps its case. `check` sees each row as it is read, so that
    it can refuse a long file early. `check_header` sees the cells, as typed, of each line that may be the header.
    """
    lines = read_text(path).split("\n")
    for start, line in enumerate(lines[:_HEADER_WITHIN]):
        for separator in _SEPARATORS:
            typed = [_as_seen(cell).lstrip("#").strip() for cell in next(_cells(path, [line], separator))[1]]
            check_header(typed)
            names = [name if name.split("_")[0].isupper() and name.lower() in typed else name.lower() for name in typed]
            names = [name if (aliases or {}).get(name) in names else (aliases or {}).get(name, name) for name in names]
            if set(required) <= set(names):
                wanted = [name for name in (*required, *optional) if name in names]
                if twice := [name for name in wanted if names.count(name) > 1]:
                    raise Endo4dError(path, f"has two columns named {twice[0]}", "keep one")
                header = _Header(path, start + 1, separator, names, required, wanted)
                return _rows(header, lines[start + 1 :], check)
    raise Endo4dError(path, f"has no header with the columns {', '.join(required)}", "add that as its first line")


def points_at_most(most: int) -> Callable[[Row], None]:
    """A `check` that refuses a table as soon as it has named more points than that."""
    names: set[str] = set()

    def check(row: Row) -> None:
        names.add(row.cells["point"])
        if len(names) > most:
            raise Endo4dError(row.path, f"has more than {most:,} points, which is the limit", "split it")

    return check


@dataclass(frozen=True)
class _Header:
    path: Path
    line: int
    separator: str
    names: list[str]
    required: Sequence[str]
    wanted: list[str]

    def fits(self, cells: list[str]) -> bool:
        """Whether they have a name first and numbers where a row has them, which the words of a comment do not."""
        by_name = dict(zip(self.names, cells, strict=False))
        values = [by_name.get(name) for name in self.required if name not in _NAMES]
        are_numbers = [bool(value and _NUMBER.fullmatch(value)) for value in values]
        is_named = self.names[0] in _NAMES or self.names[0] not in self.wanted
        is_whole = None not in values and not any(cells[len(self.names) :])
        # One number is enough, so that a row with a typing error is reported; but spaces split any comment into cells.
        return is_named and is_whole and (all if self.separator == " " else any)(are_numbers)


def _as_seen(cell: str) -> str:
    """Spell alike what looks alike, since a name must match itself from row to row: spaces, and accents."""
    return cell.strip() if cell.isascii() else normalize("NFC", cell.translate(_AS_SEEN)).strip()


def _cells(path: Path, lines: list[str], separator: str) -> Iterator[tuple[int, list[str]]]:
    reader = csv.reader((line + "\n" for line in lines), delimiter=separator, skipinitialspace=True)
    try:
        yield from ((reader.line_num, cells) for cells in reader)
    except csv.Error as error:
        raise Endo4dError(path, f"is not a table ({error})", "save it as CSV") from error


def _rows(header: _Header, lines: list[str], check: Callable[[Row], None]) -> list[Row]:
    path, names = header.path, header.names
    rows, hashed, plain = [], list[tuple[Row, str]](), set[str]()
    for number, typed in _cells(path, lines, header.separator):
        if not any(cells := [_as_seen(cell) for cell in typed]):
            continue
        has_hash = cells[0].startswith("#") and (cells[0][1:2] in ("", " ") or not any(cells[1:]))
        if has_hash and not header.fits(cells):
            continue
        cells += [""] * (len(names) - len(cells))
        row = Row(path, header.line + number, {name: cells[names.index(name)] for name in header.wanted})
        if any(cells[len(names) :]):
            raise row.error("has more cells than the header", "if commas are decimal marks, separate cells with ;")
        if "\N{REPLACEMENT CHARACTER}" in "".join(row.cells.values()):
            raise row.error("is not UTF-8 text", "save the file as CSV UTF-8")
        if not has_hash:
            plain.add(cells[0])
        elif not lines[number - 1].lstrip().startswith('"'):
            hashed.append((row, cells[0]))
        check(row)
        rows.append(row)
    if not rows:
        raise Endo4dError(path, "has a header but no rows", "add at least one")
    _refuse_doubtful(hashed, plain, header.separator)
    mark = decimal_mark_of(cell for row in rows for column, cell in row.cells.items() if column not in _NAMES)
    return [replace(row, decimal_mark=mark) for row in rows] if mark else rows


def _refuse_doubtful(hashed: list[tuple[Row, str]], plain: set[str], separator: str) -> None:
    """`# 1` is a name, unless others are named like `2`. `# tip` beside `base` may as well be commented out."""
    are_numbered = any(map(str.isdecimal, plain))
    for row, name in hashed if plain else ():
        if not ((name == "#" and separator != " ") or (name[1:].strip().isdecimal() and not are_numbered)):
            cause = f"{name!r} may be a name, or start a row that is commented out"
            raise row.error(cause, "put the name in double quotes, or delete the line")
