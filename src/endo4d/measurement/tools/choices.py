"""Parse `--tool-width` and `--contact`: the tools' widths, and frames in which they touch the tissue."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from endo4d.data.numbers import parse_ungrouped_number
from endo4d.errors import Endo4dError
from endo4d.measurement.tools.cylinders import SIDES, Tool
from endo4d.measurement.tools.options import INSTRUMENTS

PerTool = float | str | Mapping[str, float] | Sequence[float | str]
"""A number for every tool, or numbers by the side where a tool enters: {"left": 8}, or as typed, ["left=8", "5"]."""

MIN_WIDTH_MM, MAX_WIDTH_MM = 1.0, 20.0


class SideValue(NamedTuple):
    """A number for the tool that enters at this side of the image or, if `side` is None, for any tool."""

    side: str | None
    value: float


@dataclass(frozen=True)
class ToolChoices:
    """What the user says about the tools."""

    widths: list[SideValue]
    """The shafts' diameters, in millimetres."""
    contacts: list[SideValue]
    """Frames in which a tip touches the tissue."""

    @classmethod
    def parse(cls, widths: PerTool | None, contacts: PerTool | None) -> "ToolChoices":
        """Parse both flags, and refuse contradictions and widths that no instrument has."""
        choices = cls(_parse_side_values("--tool-width", widths, "mm"), _parse_side_values("--contact", contacts, ""))
        if choices.contacts and not choices.widths:
            raise Endo4dError("--contact", "needs the tool's width", "give --tool-width MM too")
        if len({side for side, _ in choices.widths}) < len(choices.widths):
            raise Endo4dError("--tool-width", "gives one tool two widths", "name the sides, such as left=8 right=5")
        for _, width in choices.widths:
            if not MIN_WIDTH_MM <= width <= MAX_WIDTH_MM:
                cause = f"{width:g} mm cannot be true of a shaft, which is {MIN_WIDTH_MM:g} to {MAX_WIDTH_MM:g} mm wide"
                raise Endo4dError("--tool-width", cause, "give its diameter in millimetres, usually 5, 8 or 10")
        return choices

    def widths_of(self, tools: list[Tool]) -> dict[Tool, float]:
        """Return the width of each tool that has been given one."""
        widths = {tool: width for side, width in self.widths if side is None for tool in tools}
        named = [(find_tool_at_side(side, tools, "--tool-width"), width) for side, width in self.widths if side]
        if len(dict(named)) < len(named):
            raise Endo4dError(
                "--tool-width", f"two of its sides are one tool; {describe_found_tools(tools)}", "name each once"
            )
        return widths | dict(named)


def find_tool_at_side(side: str, tools: list[Tool], flag: str) -> Tool:
    """Return the tool that enters the view nearest this side."""
    angles = [abs((tool.entry_degrees - 45 * SIDES.index(side) + 180) % 360 - 180) for tool in tools]
    if min(angles, default=180) > INSTRUMENTS.max_side_angle_deg:
        raise Endo4dError(
            flag, f"no straight shaft enters from the {side}; {describe_found_tools(tools)}", "name one of those"
        )
    return tools[int(np.argmin(angles))]


def describe_found_tools(tools: list[Tool]) -> str:
    """Return a clause that names these tools, for an error message."""
    return f"shafts were found at the {', '.join(tool.name for tool in tools)}"


def _parse_side_values(flag: str, given: PerTool | None, unit: str) -> list[SideValue]:
    if isinstance(given, Mapping):
        given = [f"{side}={value}" for side, value in given.items()]
    values = []
    for item in [] if given is None else map(str, np.ravel(np.array(given, object))):
        side, _, number = item.lower().rpartition("=")
        side = re.sub(r"[\s_]+", "-", side.strip())
        if side and side not in SIDES:
            raise Endo4dError(flag, f"{side!r} is no side of the image", f"give one of {', '.join(SIDES)}")
        try:
            values.append(SideValue(side or None, parse_ungrouped_number(number.strip().removesuffix(unit))))
        except ValueError:
            raise Endo4dError(flag, f"{item!r} is not a number", "give NUMBER, or SIDE=NUMBER such as left=8") from None
    return values
