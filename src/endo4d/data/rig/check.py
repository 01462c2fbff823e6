"""Choosing the reading of a stereo rig that the footage bears out, or refusing the rig."""

from dataclasses import dataclass
from math import exp

import numpy as np

from endo4d.data.optics import Pinhole
from endo4d.data.options import RigReading
from endo4d.data.rig.evidence import Evidence
from endo4d.data.rig.matching import Moment, Motion
from endo4d.data.rig.options import RigCheckOptions
from endo4d.data.rig.readings import WORDS, implied_size, likely_readings
from endo4d.errors import Endo4dError

_CAUSES = (
    "it may be another scope's, or the frames may have been zoomed, cropped off centre, mirrored or rectified; "
    "calibrate at the recording's settings, or give --rig as-given for relative lengths"
)


@dataclass(frozen=True)
class RigVerdict:
    reading: RigReading | None
    """None if the view holds as it is."""
    is_contradicted: bool = False
    """Only of a reading that the user stated. Lengths must then be relative."""
    warning: str | None = None


def check_rig(
    view: Pinhole,
    moments: list[Moment],
    motions: list[Motion],
    options: RigCheckOptions,
    *,
    stated: RigReading | None = None,
    is_issued: bool = False,
) -> RigVerdict:
    """Test the rig of `view` and its likely alternatives on the matches, and raise unless one clearly fits.

    If the user has stated the reading, only that is tested and nothing is raised. A data set that `is_issued` with its
    calibration has no alternatives either. Eyes that do not match at all say nothing of the rig.
    """
    assert view.rig
    subject = view.rig.subject
    if not moments:
        return RigVerdict(None)
    given = Evidence(view, moments, motions, options)
    if stated:
        if problem := given.find_contradiction():
            return RigVerdict(None, True, f"{subject}: {problem}, so lengths are relative, not mm")
        growth = find_growth(given, options)
        return RigVerdict(None, False, growth and f"{subject}: {growth[0]}; with --rig, that is taken to be real")

    readings = list(likely_readings(view, options).items())[: 1 if is_issued else None]
    tested = {
        name: given if each is view else Evidence(each, moments, motions, options) for name, (each, _) in readings
    }
    possible = [(name, prior) for name, (_, prior) in readings if not tested[name].find_contradiction()]
    if not possible:
        raise Endo4dError(subject, f"the footage contradicts it: {given.find_contradiction()}", _CAUSES)
    disparities = [tested[name].stored_disparity for name, _ in possible]
    counted = [not _may_be_zoom(motion, disparities, options) for motion in motions]
    costs = {name: prior + tested[name].cost(counted) for name, prior in possible}
    best, *others = sorted(costs, key=costs.__getitem__)
    priors = dict(possible)
    leads = {name: options.min_lead if priors[best] < priors[name] else options.min_lead_to_correct for name in others}
    rivals = [name for name in others if costs[name] < costs[best] + leads[name]]
    if view.rig.size is None and "resized" in (best, *rivals):
        size = view.camera.width, view.camera.height
        cause = "it states no size, and seems made for about {}x{} images, not these of {}x{}, as if they were resized"
        remedy = "add the image_width and image_height that it was made at"
        raise Endo4dError(subject, cause.format(*implied_size(view.rig, size), *size), remedy)
    if rivals:
        ways = " or ".join(f"{WORDS[name]} ({_distance(view, tested[name])})" for name in (best, *rivals))
        remedy = "say which with " + " or ".join(f"--rig {name}" for name in (best, *rivals))
        raise Endo4dError(subject, f"the footage does not show whether {ways}", remedy)
    if growth := find_growth(tested[best], options):
        remedy = f"fit what comes before with --frames :{growth[1] + 1}; if the tissue did that, give --rig {best}"
        raise Endo4dError(subject, f"{growth[0]}, as under a zoom, which the calibration does not cover", remedy)
    return RigVerdict(None if tested[best] is given else best)


def _may_be_zoom(motion: Motion, disparities: list[float], options: RigCheckOptions) -> bool:
    """Return whether a zoom explains a magnified view about as well as an approach does, under any reading.

    An approach magnifies the true disparity, and a zoom the stored one. It would pass for evidence of another rig.
    """
    known = np.isfinite(motion.pixels + motion.start.pixels).all((0, 3))
    before, after = motion.start.pixels[:, known], motion.pixels[:, known]
    growth = np.sqrt(after[0].var(0).sum() / before[0].var(0).sum()) - 1
    start, end = (np.median(pixels[0, :, 0] - pixels[1, :, 0]) for pixels in (before, after))
    as_zoom, *as_approach = np.abs(end - start - growth * np.array([start, *disparities]))
    return bool(abs(growth) > options.max_growth / 2 and as_zoom < 2 * min(as_approach))


def find_growth(evidence: Evidence, options: RigCheckOptions) -> tuple[str, int] | None:
    """Return the first growth of all the tissue in view, in words, and the last frame before it."""
    pairs = zip(evidence.motions, evidence.changes, strict=True)
    grown = [(motion, growth) for motion, changes in pairs if (growth := changes.even_growth(options))]
    if not grown:
        return None
    first, last = min(motion.start.frame for motion, _ in grown), grown[0][0].frame
    for motion, _ in grown:
        last = motion.frame if motion.start.frame <= last else last
    growth = max((growth for motion, growth in grown if motion.frame <= last), key=abs)
    how = f"{'grows' if growth > 0 else 'shrinks'} by about {abs(exp(growth) - 1):.0%}"
    return f"between frames {first} and {last}, everything in view {how}", first


def _distance(view: Pinhole, evidence: Evidence) -> str:
    unit = "units" if view.is_relative else "mm"
    return f"tissue {abs(view.baseline or 0) / evidence.disparity:.3g} {unit} away"
