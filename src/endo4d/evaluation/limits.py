"""What one check of the verdict finds, and the limits that it is held to. docs/report.md gives their reasons."""

from dataclasses import dataclass
from enum import IntEnum, StrEnum

from endo4d.estimate.tracks.states import most_error


class Trust(IntEnum):
    """From best to worst. Evidence that is missing ranks below any caveat."""

    YES = 0
    WITH_CARE = 1
    UNKNOWN = 2
    NO = 3

    @property
    def words(self) -> str:
        return self.name.lower().replace("_", " ")


class Use(StrEnum):
    LOOKING = "looking"
    MEASURING = "measuring"


@dataclass(frozen=True)
class Judgement:
    """The words are only shown."""

    key: str
    title: str
    looking: Trust | None
    """None if it does not bear on that use."""
    measuring: Trust | None
    found: str
    """The figure or fact, as a clause that stands alone."""
    meaning: str
    remedy: str = ""
    value: float | None = None
    """What was held to a limit."""
    limit: str = ""
    """That limit, as a sentence."""

    def trust(self, use: Use) -> Trust | None:
        return self.looking if use is Use.LOOKING else self.measuring

    @property
    def worst(self) -> Trust:
        return max(self.looking or Trust.YES, self.measuring or Trust.YES)

    @property
    def bearing(self) -> str:
        """What it does to the verdict, such as "No for measuring, with care for looking"."""
        if self.looking == self.measuring:
            return f"{self.worst.words} for both".capitalize()
        trusts = sorted(((trust, use) for use in Use if (trust := self.trust(use))), reverse=True)
        return ", ".join(f"{trust.words} for {use}" for trust, use in trusts).capitalize()


@dataclass(frozen=True)
class Limit:
    care: float
    no: float

    def trust(self, value: float | None) -> Trust:
        if value is not None and value <= self.no:
            return Trust.YES if value <= self.care else Trust.WITH_CARE
        return Trust.NO if value is not None and value > self.no else Trust.UNKNOWN  # NaN is neither

    def words(self, style: str = "{:.0%}") -> str:
        return f"The limit is {style.format(self.no)}, and over {style.format(self.care)} needs care."


UNFITTED = Limit(0, 1 / 2)
"""Of the frames."""
STEPS_SHORT = Limit(1 / 2, 9 / 10)
"""Of `fast`'s steps, the shortest fit whose accuracy has been measured."""
TISSUE = Limit(0.05, 1 / 3)
"""Of the tissue: undrawn, lost, or stretched beyond belief."""
SLIPPED = Limit(1 / 6, 1 / 3)
"""Of the points. The flow that checks them is itself off on up to an eighth."""
PATTERN_LOST = Limit(0.2, 0.4)
"""Of the pattern, from the side. A thin surface loses a tenth, and a fog a half."""
DEPTH = Limit(0.03, 0.1)
"""Of the depth, and so of any length."""
PARALLAX = Limit(0, 0.1)
"""Its standard deviation. One eye never passes outright."""
RULER_BAR = 0.2
"""The 90% interval of a scale from a tool's width, as a share, within which lengths can be used."""
LEAST_MATCHED, FEWEST_POINTS = 0.2, 10
"""A frame with fewer of its points says nothing."""
NEAREST_MM, FARTHEST_MM = 3, 400


def pixel_limit(side: int) -> Limit:
    """For an image with this longer side: `track` calls a point lost at the second."""
    return Limit(most_error(side) / 2, most_error(side))
