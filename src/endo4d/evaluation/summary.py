"""The summary that is printed after a fit: the verdict, its reasons, the fit's assumptions and the next command."""

import shlex
from pathlib import Path

from endo4d.evaluation.limits import Trust, Use
from endo4d.evaluation.verdict import Verdict

_REDUNDANT_WARNINGS = {
    "focal": ["degrees is assumed"],
    "scale": ["the scale is unknown: lengths are relative", "depth has no stated unit"],
}
"""For a finding's key, phrases that identify the warnings which would only repeat that finding."""


def summarise_verdict(verdict: Verdict, warnings: list[str], folder: Path) -> list[str]:
    """Return the summary's lines: the answers for looking and measuring, then each reason and each warning once."""
    lines, reasons = [f"Trust it for {use}? {verdict.trust(use).words}" for use in Use], verdict.reasons
    repeats = [words for reason in reasons for words in _REDUNDANT_WARNINGS.get(reason.key, [])]
    notes = [each for each in dict.fromkeys(warnings) if not any(words in each for words in repeats)]
    lines += ["", "Why, and what was assumed:"] if reasons or notes else []
    for reason in reasons:
        remedy = reason.remedy.replace(" RUN", f" {shlex.quote(str(folder))}")
        lines += [f"- {reason.bearing}: {reason.found}. {reason.limit}".strip(), f"    {remedy}"]
    return lines + [f"- Note: {note}." for note in notes]


def suggest_next(verdict: Verdict, folder: Path) -> str:
    """Return the command to run next, and what it is for."""
    purpose = "turn the model, and click points to measure"
    if verdict.trust(Use.MEASURING) is Trust.NO:
        purpose = "see what went wrong" if verdict.trust(Use.LOOKING) is Trust.NO else "replay and turn the model"
    return f"Next, to {purpose}: endo4d view {shlex.quote(str(folder))}"
