"""Recognise the report of a run that endo4d 0.2 wrote, for `runs/companions.py`.

That version kept no manifest of its files, and its runs must stay replaceable.
"""

from pathlib import Path

_TITLE = " · endo4d</title>".encode()  # no later report has it


def predates_manifests(report: Path) -> bool:
    """Return whether the file is a report that endo4d 0.2 wrote."""
    return report.is_file() and _TITLE in report.read_bytes()
