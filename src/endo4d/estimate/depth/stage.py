"""The depth stage: give a clip depth, measured by stereo or else guessed from single images.

`estimate/stages.py` calls it with a clip's training frames, once their tools are masked.
"""

from dataclasses import replace

import numpy as np

from endo4d.data.clip import DecodedClip
from endo4d.data.pixels import drop_depth_outliers
from endo4d.data.provenance import Unit
from endo4d.errors import Endo4dError, NothingToFit, Unavailable
from endo4d.estimate.clip_pass import match_eyes_and_track
from endo4d.estimate.context import Context
from endo4d.estimate.depth.alignment import align_disparities, scale_prior_to_poses
from endo4d.estimate.depth.eye_offsets import estimate_eye_offsets
from endo4d.estimate.depth.given import correct_given_depth, infer_baseline
from endo4d.estimate.depth.network import estimate_depth_by_network
from endo4d.estimate.depth.options import DEPTH
from endo4d.estimate.depth.protocol import DepthEstimator, FoundDepth
from endo4d.estimate.depth.shading import estimate_depth_by_shading
from endo4d.estimate.depth.stereo import measure_known_fraction
from endo4d.estimate.screening.checks import collect_depth_warnings
from endo4d.estimate.supplied import make_frame, to_checked_array
from endo4d.progress import StageProgress

MONOCULAR_ESTIMATORS: dict[str, DepthEstimator] = {"shading": estimate_depth_by_shading}
"""The estimators that `--depth-model` can name. Any other value is taken to name a network's weights."""


def ensure_depth(clip: DecodedClip, context: Context, done: StageProgress) -> DecodedClip:
    """Return the clip with depth on at least some tissue. `clip` must hold training frames only.

    The caller's function is preferred, then the source's depth, then stereo, and last a monocular prior.
    """
    if context.supplied.depth is not None:
        clip = _attach_supplied_depth(clip, context, done)
    elif clip.right is not None:
        clip = attach_eye_offsets(clip, context)
        clip = (
            _estimate_stereo_depth(clip, context, done)
            if clip.depth is None
            else _check_given_depth(clip, context, done)
        )
        if clip.right is None or clip.depth_is_prior:
            clip = replace(clip, right=None, provenance=replace(clip.provenance, right_eye=None))
    if clip.depth is None or not (clip.tissue & (clip.depth > 0)).any():
        clip = _estimate_monocular_depth(clip, context, done)
    elif clip.depth_is_prior and (context.supplied.depth is not None or not clip.is_prepared):
        disparities = np.divide(1, clip.depth, np.full_like(clip.depth, np.nan), where=clip.depth > 0)
        clip = replace(clip, depth=align_disparities(clip, disparities, context.flow))
    else:
        return clip
    return scale_prior_to_poses(clip, context.flow) if clip.depth_is_guess else clip


def _attach_depth(clip: DecodedClip, found: FoundDepth) -> DecodedClip:
    unit: Unit = "mm" if found.in_mm else "relative"
    clip = replace(clip, depth=found.depth, confidence=found.confidence, depth_is_prior=not found.in_mm, unit=unit)
    return clip.with_notes(depth=found.about)


def attach_eye_offsets(clip: DecodedClip, context: Context) -> DecodedClip:
    """Estimate the right eye's offsets, and return the stereo clip with them in its provenance.

    A warning is added if one eye leads in time, or if the motion could hide such a lead.
    """
    offsets, lead_uncertainty = estimate_eye_offsets(clip, context.options.right_lead)
    if lead_uncertainty and clip.depth is None:
        clip = clip.with_notes(
            "the view slides sideways, which hides whether the eyes are in step, and each frame that one is ahead "
            f"would put depth {lead_uncertainty:.0%} off; give --right-lead 0 if they are synchronised, "
            "or else the lead"
        )
    if offsets.lead and context.options.right_lead is None:
        outcome = "that is allowed for" if clip.depth is None or context.corrects_depth else "given depth is kept"
        clip = clip.with_notes(
            f"the right eye is {abs(offsets.lead):.1f} frames {'ahead of' if offsets.lead > 0 else 'behind'} the left, "
            f"which puts stereo depth wrong where tissue moves; {outcome}, and --right-lead overrides the lead"
        )
    return replace(clip, provenance=replace(clip.provenance, right_eye=offsets))


def _check_given_depth(clip: DecodedClip, context: Context, done: StageProgress) -> DecodedClip:
    """Infer the baseline from the source's depth, and correct that depth by stereo if the settings allow it."""
    if clip.confidence is not None:  # `prepare` matched it, and its owner may have corrected it since
        return clip if clip.baseline else replace(clip, right=None)
    clip = infer_baseline(clip)
    return clip if clip.right is None or not context.corrects_depth else correct_given_depth(clip, done)


def _estimate_stereo_depth(clip: DecodedClip, context: Context, done: StageProgress) -> DecodedClip:
    """Return the clip with stereo depth, or without its right eye if too little of the tissue matches."""
    found = match_eyes_and_track(clip, context, done)
    if (matched_fraction := measure_known_fraction(clip, found.depth)) < DEPTH.min_matched_fraction:
        context.forget()  # the cached tracks were computed with the rejected depth
        cause = f"the eyes match on only {matched_fraction:.0%} of the tissue, so the right one is not used"
        return replace(clip, right=None).with_notes(
            f"{cause}; check the calibration, and that the left eye comes first"
        )
    if not found.in_mm:
        clip = clip.with_notes(
            "the stereo pair has no calibration, so its depth is relative; give --calibration for mm"
        )
    return _attach_depth(clip, found)


def _estimate_monocular_depth(clip: DecodedClip, context: Context, done: StageProgress) -> DecodedClip:
    """Return the clip with a monocular prior. If the default network is unavailable, shading gives the prior."""
    name = context.options.depth_model
    try:
        return _attach_depth(clip, MONOCULAR_ESTIMATORS.get(name or "", estimate_depth_by_network)(clip, context, done))
    except Unavailable as error:
        if name:
            raise Endo4dError(f"--depth-model {name}", error.cause, error.remedy) from error
        clip = clip.with_notes(
            f"Depth Anything {error.cause}, so depth is guessed from shading; for a better guess, {error.remedy}"
        )
    return _attach_depth(clip, estimate_depth_by_shading(clip, context, done))


def _attach_supplied_depth(clip: DecodedClip, context: Context, done: StageProgress) -> DecodedClip:
    """Return the clip with the depth that the caller's `depth=` function gives for each frame."""
    supplied, depth = context.supplied, np.empty(clip.tissue.shape, np.float32)
    assert supplied.depth is not None
    for index in range(len(clip)):
        found = to_checked_array("depth", supplied.depth(make_frame(clip, index)), depth.shape[1:]).astype(np.float32)
        depth[index] = drop_depth_outliers(np.where(np.isfinite(found) & (found > 0), found, 0), clip.tissue[index])
        done(index + 1, len(clip))
    if not measure_known_fraction(clip, depth):
        raise NothingToFit("depth", "gave no depth above 0 on any tissue", "give distances along z, and 0 for unknown")
    if supplied.depth_in_mm and clip.unit != "mm" and clip.camera_moves:
        clip = clip.with_notes("the source's poses have no stated unit, and are taken to be in mm like the given depth")
    clip = _attach_depth(
        replace(clip, right=None), FoundDepth(depth, supplied.depth_in_mm, "from the caller's function")
    )
    return clip.with_notes(*collect_depth_warnings(clip))
