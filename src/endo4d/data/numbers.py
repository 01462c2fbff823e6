"""Parses numbers as people and spreadsheets write them, with decimal commas and thousands separators.

Every number in a text that users write is read through here.
"""

import re
from collections.abc import Iterable
from unicodedata import normalize

# 1,020 may be 1020 or 1.02. 212,500 is taken as a decimal, since 212500 would be too large for a pixel or a frame.
_AMBIGUOUS = re.compile(r"[-+]?[1-9][.,]\d{3}")
_WITH_THOUSANDS_SEPARATORS = re.compile(
    r"[-+]?[1-9]\d{0,2}(?P<between>[ ']|[.,](?=.*[.,]))\d{3}((?P=between)\d{3})*((?!(?P=between))[.,]\d+)?"
)
_WITH_DECIMAL_MARK = re.compile(r"[-+]?\d[\d ',.]*?([.,])\d+")


class AmbiguousNumber(ValueError):
    """A number's comma may be either a decimal mark or a thousands separator."""


def parse_number(text: str, decimal_mark: str | None) -> float:
    """Parse a number, where `decimal_mark` decides what 1,020 means.

    Text that is not a number raises `ValueError`; NaN and infinity are accepted.
    """
    plain = _normalise_characters(text)
    if _AMBIGUOUS.fullmatch(plain):
        if "," in plain and not decimal_mark:
            raise AmbiguousNumber(text)
        if (decimal_mark or ".") not in plain:
            plain = re.sub("[.,]", "", plain)
    elif grouped := _WITH_THOUSANDS_SEPARATORS.fullmatch(plain):
        plain = plain.replace(grouped["between"], "")
    return float(plain.replace(",", "."))


def parse_ungrouped_number(text: str) -> float:
    """Parse a number from text in which nobody groups thousands, such as a matrix or a flag: a comma is decimal."""
    if text.count(",") + text.count(".") > 1:
        raise ValueError(f"{text!r} is not one number")
    return parse_number(text, "," if "," in text else ".")


def detect_decimal_mark(texts: Iterable[str]) -> str | None:
    """Return the decimal mark that these numbers use, or None if they show none or disagree."""
    plain = map(_normalise_characters, texts)
    marks = {
        found[1] for text in plain if (found := _WITH_DECIMAL_MARK.fullmatch(text)) and not _AMBIGUOUS.fullmatch(text)
    }
    return marks.pop() if len(marks) == 1 else None


def _normalise_characters(number: str) -> str:
    return normalize("NFKC", number).replace("\N{MINUS SIGN}", "-").strip()
