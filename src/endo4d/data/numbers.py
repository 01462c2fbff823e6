"""Numbers as people and spreadsheets write them. Every text that users write is read through here."""

import re
from collections.abc import Iterable
from unicodedata import normalize

_EITHER = re.compile(r"[-+]?[1-9][.,]\d{3}")  # larger ones, such as 212,500, are no pixel or frame
_GROUPED = re.compile(
    r"[-+]?[1-9]\d{0,2}(?P<between>[ ']|[.,](?=.*[.,]))\d{3}((?P=between)\d{3})*((?!(?P=between))[.,]\d+)?"
)
_DECIMAL = re.compile(r"[-+]?\d[\d ',.]*?([.,])\d+")


class AmbiguousNumber(ValueError):
    """Its comma may be a decimal mark, or set thousands apart."""


def parse_number(text: str, decimal_mark: str | None) -> float:
    """`decimal_mark` decides what 1,020 is. Raises `ValueError` for what is no number; NaN and infinity pass."""
    plain = _plain(text)
    if _EITHER.fullmatch(plain):
        if "," in plain and not decimal_mark:
            raise AmbiguousNumber(text)
        if (decimal_mark or ".") not in plain:
            plain = re.sub("[.,]", "", plain)
    elif grouped := _GROUPED.fullmatch(plain):
        plain = plain.replace(grouped["between"], "")
    return float(plain.replace(",", "."))


def parse_lone_number(text: str) -> float:
    """For text in which nobody groups thousands, such as a matrix or a flag: one comma is a decimal mark."""
    if text.count(",") + text.count(".") > 1:
        raise ValueError(f"{text!r} is not one number")
    return parse_number(text, "," if "," in text else ".")


def decimal_mark_of(texts: Iterable[str]) -> str | None:
    """The one that these numbers use, if they show one and agree."""
    plain = map(_plain, texts)
    marks = {found[1] for text in plain if (found := _DECIMAL.fullmatch(text)) and not _EITHER.fullmatch(text)}
    return marks.pop() if len(marks) == 1 else None


def _plain(number: str) -> str:
    return normalize("NFKC", number).replace("\N{MINUS SIGN}", "-").strip()
