"""The verdict's checks from a tool's known width: where one eye can measure, and whether stereo has the right scale.

A `Ruler` is the scale that such a tool gives a monocular run. It is best known at the contacts of tip and tissue.
"""

import numpy as np

from endo4d.estimate.tracks.states import STDS_PER_INTERVAL
from endo4d.evaluation.limits import Judgement, Trust
from endo4d.evaluation.options import EVALUATION
from endo4d.measurement.visible_surface import VisibleSurface
from endo4d.runs.fitted import FittedRun
from endo4d.runs.ruler import Contact, Ruler, WidthCheck

_MEANING = (
    "A shaft of known width gives the depth of its tip, and so of the tissue that the tip touches. Further from there "
    "the shape is a guess. Lengths are trusted where their scale is known to "
    f"{EVALUATION.limits.max_scale_error_fraction:.0%}."
)


def judge_ruler(run: FittedRun, ruler: Ruler) -> Judgement:
    """Rate the scale that a tool's width gave, and name the part of the image in which lengths can be trusted."""
    if not ruler.contacts:
        found, remedy = (
            "no tool was seen to touch the tissue, so lengths are only lower bounds",
            "Name a frame with `--contact`.",
        )
        return Judgement("scale", "Scale", None, Trust.NO, found, _MEANING, remedy)
    radius, contact = max(((_find_radius(run, ruler, each), each) for each in ruler.contacts), key=lambda pair: pair[0])
    x, y = run.to_stored(np.array([contact.pixel]))[0]
    where = f"({x:.0f}, {y:.0f}) in frame {contact.frame}, where the {contact.tool} tool touches the tissue"
    if not radius:
        found, remedy = (
            f"the scale is not known to {EVALUATION.limits.max_scale_error_fraction:.0%} even at {where}",
            "Fit frames that show more of the shaft.",
        )
        return Judgement("scale", "Scale", Trust.WITH_CARE, Trust.NO, found, _MEANING, remedy, 0)
    found, remedy = f"lengths can be trusted within {radius:.0f} px of {where}", "Measure there, and quote `--errors`."
    return Judgement("scale", "Scale", Trust.WITH_CARE, Trust.WITH_CARE, found, _MEANING, remedy, radius)


def judge_width(check: WidthCheck) -> Judgement:
    """Rate whether calibrated stereo measures the tool's width that the user gave."""
    meaning = "Every length is off by the same factor as a shaft's width."
    remedy = "Check that width, and the calibration's baseline and its unit."
    trust = Trust.NO if check.fails else Trust.YES
    return Judgement(
        "tool_width", "Tool's width", None, trust, str(check), meaning, remedy, check.measured / check.given
    )


def _find_radius(run: FittedRun, ruler: Ruler, contact: Contact) -> float:
    """Return the radius in pixels around a contact within which 90% of the tissue has a precise enough scale."""
    visible = VisibleSurface(run, contact.frame)
    pixels = visible.grid(48).reshape(-1, 2)
    scale_errors = (
        STDS_PER_INTERVAL * ruler.stds(visible.surface(pixels), np.array([run.window_index(contact.frame)]))[0]
    )
    distances = np.linalg.norm(pixels - contact.pixel, axis=1)
    order = distances.argsort()
    is_precise = np.cumsum(scale_errors[order] <= EVALUATION.limits.max_scale_error_fraction) >= 0.9 * np.arange(
        1, len(order) + 1
    )
    return float(distances[order][is_precise].max(initial=0))
