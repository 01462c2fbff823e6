"""Making command-line flags from the fields of `SourceFlags`, for every command that reads a source."""

import argparse
from dataclasses import fields
from typing import Any

from endo4d.source_flags import (
    CONVENTIONS,
    ESTIMATES,
    FLAG_CHOICES,
    FLAG_TYPES,
    FRAMES,
    FlagHelp,
    FrameRange,
    FrameRanges,
    SourceFlags,
)

_HELP: dict[str, FlagHelp] = {flag.name: flag.metadata["help"] for flag in fields(SourceFlags)}


def parse_frame_range(text: str) -> FrameRange:
    """Return the ends of a range that is typed as A:B. An end that is left out is None."""
    try:
        start, stop = (int(end) if end.strip() else None for end in text.split(":"))
    except ValueError:
        raise argparse.ArgumentTypeError(f"{text!r} is not a range A:B, such as 0:40") from None
    return start, stop


def add_source_flags(command: argparse.ArgumentParser, *, estimates: bool, live: bool = False) -> None:
    """Add a source's flags under their headings. Those that choose estimators are added only with `estimates`."""
    for heading in [FRAMES, CONVENTIONS] + [ESTIMATES] * estimates:
        group = command.add_argument_group(heading)
        for name, shown in _HELP.items():
            # `live` accepts the estimators that it cannot run, so that it can refuse them with a reason.
            is_hidden = live and not shown.is_for_live
            if shown.heading == heading and not (is_hidden and heading == FRAMES):
                add_source_flag(group, name, is_hidden=is_hidden)


def add_source_flag(command: argparse._ActionsContainer, name: str, *, is_hidden: bool = False) -> None:
    """Add the flag for one field of `SourceFlags`."""
    shown, kind = _HELP[name], FLAG_TYPES[name]
    parsing: dict[str, Any]
    if kind == FrameRanges:
        parsing = {"type": parse_frame_range, "nargs": "+", "action": "extend"}
    elif kind == FrameRange:
        parsing = {"type": parse_frame_range}
    elif name in (*FLAG_CHOICES, "tools", "poses"):  # the last two are checked by their stages
        parsing = {"type": str.lower, "choices": FLAG_CHOICES.get(name)}
    else:
        parsing = {"type": kind}
    meaning = argparse.SUPPRESS if is_hidden else shown.meaning
    command.add_argument("--" + name.replace("_", "-"), metavar=shown.metavar, help=meaning, **parsing)
