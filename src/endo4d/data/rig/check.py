"""Chooses how the frames relate to a stereo calibration (its reading), or refuses the calibration.

`finalise_camera` and `RigWatch` call this with matches between the eyes. The reading with the lowest negative log
posterior wins, if it does so by a clear margin.
"""

from dataclasses import dataclass
from math import exp

import numpy as np

from endo4d.data.optics import Pinhole
from endo4d.data.rig.evidence import RigEvidence
from endo4d.data.rig.matching import StereoSample, TrackedSample
from endo4d.data.rig.options import RigCheckOptions
from endo4d.data.rig.readings import READING_DESCRIPTIONS, infer_calibrated_size, list_likely_readings
from endo4d.errors import Endo4dError
from endo4d.source_flags import RigReading

_CONTRADICTION_REMEDY = (
    "it may be another scope's, or the frames may have been zoomed, cropped off centre, mirrored or rectified; "
    "calibrate at the recording's settings, or give --rig as-given for relative lengths"
)


@dataclass(frozen=True)
class RigVerdict:
    """The outcome of checking a stereo calibration against the footage."""

    reading: RigReading | None
    """The reading to apply; None if the camera is right as it is."""
    is_contradicted: bool = False
    """Whether the footage contradicts a reading that the user stated. Lengths must then be relative."""
    warning: str | None = None


def check_rig(
    view: Pinhole,
    samples: list[StereoSample],
    tracked: list[TrackedSample],
    options: RigCheckOptions,
    *,
    stated: RigReading | None = None,
    has_standard_layout: bool = False,
) -> RigVerdict:
    """Test the calibration of `view` and its likely other readings on the matches, and raise unless one clearly fits.

    If the user has `stated` the reading, only that is tested and nothing is raised. A data set that
    `has_standard_layout` is tested only as it is issued. Eyes that do not match at all give no evidence, and pass.
    """
    assert view.rig
    subject = view.rig.subject
    if not samples:
        return RigVerdict(None)
    given = RigEvidence(view, samples, tracked, options)
    if stated:
        if problem := given.find_contradiction():
            return RigVerdict(None, True, f"{subject}: {problem}, so lengths are relative, not mm")
        growth = find_zoom(given, options)
        return RigVerdict(None, False, growth and f"{subject}: {growth[0]}; with --rig, that is taken to be real")

    readings = list(list_likely_readings(view, options).items())[: 1 if has_standard_layout else None]
    evidence_by_reading = {
        name: given if each is view else RigEvidence(each, samples, tracked, options) for name, (each, _) in readings
    }
    possible = [(name, prior) for name, (_, prior) in readings if not evidence_by_reading[name].find_contradiction()]
    if not possible:
        raise Endo4dError(subject, f"the footage contradicts it: {given.find_contradiction()}", _CONTRADICTION_REMEDY)
    disparities = [evidence_by_reading[name].disparity_px for name, _ in possible]
    counted = [not _may_be_zoom(track, disparities, options) for track in tracked]
    costs = {name: prior + evidence_by_reading[name].compute_cost(counted) for name, prior in possible}
    best, *others = sorted(costs, key=costs.__getitem__)
    priors = dict(possible)
    margins = {
        name: options.min_cost_margin if priors[best] < priors[name] else options.min_cost_margin_against_prior
        for name in others
    }
    rivals = [name for name in others if costs[name] < costs[best] + margins[name]]
    if view.rig.size is None and "resized" in (best, *rivals):
        size = view.camera.width, view.camera.height
        cause = "it states no size, and seems made for about {}x{} images, not these of {}x{}, as if they were resized"
        remedy = "add the image_width and image_height that it was made at"
        raise Endo4dError(subject, cause.format(*infer_calibrated_size(view.rig, size), *size), remedy)
    if rivals:
        alternatives = " or ".join(
            f"{READING_DESCRIPTIONS[name]} ({_describe_distance(view, evidence_by_reading[name])})"
            for name in (best, *rivals)
        )
        remedy = "say which with " + " or ".join(f"--rig {name}" for name in (best, *rivals))
        raise Endo4dError(subject, f"the footage does not show whether {alternatives}", remedy)
    if growth := find_zoom(evidence_by_reading[best], options):
        remedy = f"fit what comes before with --frames :{growth[1] + 1}; if the tissue did that, give --rig {best}"
        raise Endo4dError(subject, f"{growth[0]}, as under a zoom, which the calibration does not cover", remedy)
    return RigVerdict(None if evidence_by_reading[best] is given else best)


def _may_be_zoom(track: TrackedSample, disparities: list[float], options: RigCheckOptions) -> bool:
    """Return whether a zoom explains a magnified view about as well as moving closer does, under any reading.

    Moving closer magnifies the true disparity, and a zoom the stored one, so a zoom would pass for evidence of another
    calibration. `disparities` has each reading's true disparity, in pixels.
    """
    known = np.isfinite(track.pixels + track.start.pixels).all((0, 3))
    before, after = track.start.pixels[:, known], track.pixels[:, known]
    growth = np.sqrt(after[0].var(0).sum() / before[0].var(0).sum()) - 1
    start, end = (np.median(pixels[0, :, 0] - pixels[1, :, 0]) for pixels in (before, after))
    zoom_error, *approach_errors = np.abs(end - start - growth * np.array([start, *disparities]))
    return bool(abs(growth) > options.limits.max_growth_fraction / 2 and zoom_error < 2 * min(approach_errors))


def find_zoom(evidence: RigEvidence, options: RigCheckOptions) -> tuple[str, int] | None:
    """Find where all the tissue in view first grows or shrinks alike. Return a description, and the frame before."""
    pairs = zip(evidence.tracked, evidence.changes, strict=True)
    grown = [(track, growth) for track, changes in pairs if (growth := changes.measure_uniform_growth(options))]
    if not grown:
        return None
    first, last = min(track.start.frame for track, _ in grown), grown[0][0].frame
    for track, _ in grown:
        last = track.frame if track.start.frame <= last else last
    growth = max((growth for track, growth in grown if track.frame <= last), key=abs)
    change = f"{'grows' if growth > 0 else 'shrinks'} by about {abs(exp(growth) - 1):.0%}"
    return f"between frames {first} and {last}, everything in view {change}", first


def _describe_distance(view: Pinhole, evidence: RigEvidence) -> str:
    unit = "units" if view.is_relative else "mm"
    return f"tissue {abs(view.baseline or 0) / evidence.disparity:.3g} {unit} away"
