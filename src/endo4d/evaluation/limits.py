"""The result of one check of the verdict (`Judgement`), and the limits that the checks hold their figures to.

The limits' numbers are in `options.py`, and docs/report.md gives their reasons.
"""

from dataclasses import dataclass
from enum import IntEnum, StrEnum

from endo4d.estimate.tracks.states import max_error_px
from endo4d.evaluation.options import EVALUATION


class Trust(IntEnum):
    """How far a run can be trusted, from best to worst. Missing evidence is worse than a caveat. Only YES is falsy."""

    YES = 0
    WITH_CARE = 1
    UNKNOWN = 2
    NO = 3

    @property
    def words(self) -> str:
        """The answer as it is shown, such as "with care"."""
        return self.name.lower().replace("_", " ")


class Use(StrEnum):
    """The two purposes for which the verdict is given."""

    LOOKING = "looking"
    MEASURING = "measuring"


@dataclass(frozen=True)
class Judgement:
    """The finding of one check. Its text is only shown; code decides by `key` and the two ratings."""

    key: str
    """The check's identifier, such as "scale"."""
    title: str
    looking: Trust | None
    """The rating for looking, or None if the check does not bear on that use. The same goes for `measuring`."""
    measuring: Trust | None
    found: str
    """The figure or fact that the check found, as a clause that stands alone."""
    meaning: str
    """An explanation of the check and of why it matters."""
    remedy: str = ""
    value: float | None = None
    """The figure that was compared with a limit."""
    limit: str = ""
    """The limit, as a sentence."""

    def trust(self, use: Use) -> Trust | None:
        """Return the rating for this use, or None if the check does not bear on it."""
        return self.looking if use is Use.LOOKING else self.measuring

    @property
    def worst(self) -> Trust:
        """The worse of the two ratings."""
        return max(self.looking or Trust.YES, self.measuring or Trust.YES)

    @property
    def bearing(self) -> str:
        """The finding's effect on the verdict, such as "No for measuring, with care for looking"."""
        if self.looking == self.measuring:
            return f"{self.worst.words} for both".capitalize()
        trusts = sorted(((trust, use) for use in Use if (trust := self.trust(use))), reverse=True)
        return ", ".join(f"{trust.words} for {use}" for trust, use in trusts).capitalize()


@dataclass(frozen=True)
class Limit:
    """Two thresholds on a figure: above `care` it is rated "with care", and above `no` it fails."""

    care: float
    no: float

    def trust(self, value: float | None) -> Trust:
        """Rate a figure. None and NaN are rated unknown."""
        if value is not None and value <= self.no:
            return Trust.YES if value <= self.care else Trust.WITH_CARE
        return Trust.NO if value is not None and value > self.no else Trust.UNKNOWN  # NaN is neither

    def words(self, style: str = "{:.0%}") -> str:
        """Return the limit as a sentence, with its numbers in the format `style`."""
        return f"The limit is {style.format(self.no)}, and over {style.format(self.care)} needs care."


UNFITTED_LIMIT = Limit(*EVALUATION.limits.unfitted_frames_fraction)
MISSING_STEPS_LIMIT = Limit(*EVALUATION.limits.missing_steps_fraction)
BAD_TISSUE_LIMIT = Limit(*EVALUATION.limits.bad_tissue_fraction)
SLIP_LIMIT = Limit(*EVALUATION.limits.slipped_points_fraction)
LOST_PATTERN_LIMIT = Limit(*EVALUATION.limits.lost_pattern_fraction)
DEPTH_ERROR_LIMIT = Limit(*EVALUATION.limits.depth_error_fraction)
PARALLAX_LIMIT = Limit(*EVALUATION.limits.parallax_std_fraction)


def make_pixel_limit(side: int) -> Limit:
    """Return the limit on an error in pixels, for an image with this longer side. It fails where a track is lost."""
    return Limit(max_error_px(side) / 2, max_error_px(side))
