"""Removes the names of files and folders from text that is passed on, since they often identify a patient."""

import re
from collections.abc import Iterable
from pathlib import Path

WITHHELD = "[name withheld]"
_CLAUSE_END = re.compile(r"([:;] )")
_SEPARATOR = r"\\|(?<!\d)/(?!s\b|frame\b)|/(?!\d|s\b|frame\b)"  # except the slash of 1/2 or mm/s
_SUFFIX = r"\.(?:[a-z][a-z\d]{1,4}|3gp)(?![\w=])"  # except a number's decimals, or a setting such as flow.enabled
_NAMES_A_FILE = re.compile(f"{_SEPARATOR}|{_SUFFIX}", re.IGNORECASE)


def redact_names(text: str, paths: Iterable[object] = ()) -> str:
    """Return a warning, or other words about a source, with no path or file name in it.

    The given `paths` are cut out exactly. Any other name may have spaces and commas in it, so nothing says where it
    starts: the whole clause that holds it is withheld.
    """
    given = [Path(each) for each in paths if isinstance(each, str | Path)]
    names = {str(path) for path in given} | {path.name for path in given if path.suffix}
    for name in sorted(names, key=len, reverse=True):
        # Only where it is plainly the whole name, and not a part of another.
        whole = rf"(^|[:;] |\b(?:from|to|source) ){re.escape(name)}(?=$|[:;/\\]| (?:has|is|and) | \()"
        text = re.sub(whole, rf"\1{WITHHELD}", text)
    return "".join(WITHHELD if _NAMES_A_FILE.search(clause) else clause for clause in _CLAUSE_END.split(text))
