"""Giving a clip depth: measured from stereo, or else guessed."""

from dataclasses import replace

import numpy as np

from endo4d.data.clip import DecodedClip
from endo4d.data.pixels import without_absurd
from endo4d.data.provenance import Unit
from endo4d.errors import Endo4dError, NothingToFit, Unavailable
from endo4d.estimate.clip_pass import match_and_follow
from endo4d.estimate.context import Context
from endo4d.estimate.depth.alignment import aligned, in_the_poses_unit
from endo4d.estimate.depth.eye_offsets import offsets_with_doubt
from endo4d.estimate.depth.given import with_corrected_depth, with_inferred_rig
from endo4d.estimate.depth.network import network_estimate
from endo4d.estimate.depth.protocol import DepthEstimator, FoundDepth
from endo4d.estimate.depth.shading import shading_estimate
from endo4d.estimate.depth.stereo import known_share
from endo4d.estimate.screening.checks import depth_warnings
from endo4d.estimate.supplied import checked_array, frame_of
from endo4d.progress import Done

MONOCULAR_ESTIMATORS: dict[str, DepthEstimator] = {
    "shading": shading_estimate,
}
"""By the value of `--depth-model`. Any other names a network's weights."""

LEAST_MATCHED = 0.15  # of the tissue


def with_depth(clip: DecodedClip, context: Context, done: Done) -> DecodedClip:
    """`clip` holds training frames only. The result has depth on some tissue."""
    if context.supplied.depth is not None:
        clip = _with_supplied(clip, context, done)
    elif clip.right is not None:
        clip = with_eye_offsets(clip, context)
        clip = _with_stereo(clip, context, done) if clip.depth is None else _checked_by_right_eye(clip, context, done)
        if clip.right is None or clip.depth_is_prior:
            clip = replace(clip, right=None, provenance=replace(clip.provenance, right_eye=None))
    if clip.depth is None or not (clip.tissue & (clip.depth > 0)).any():
        clip = _with_monocular(clip, context, done)
    elif clip.depth_is_prior and (context.supplied.depth is not None or not clip.is_prepared):
        disparities = np.divide(1, clip.depth, np.full_like(clip.depth, np.nan), where=clip.depth > 0)
        clip = replace(clip, depth=aligned(clip, disparities, context.flow))
    else:
        return clip
    return in_the_poses_unit(clip, context.flow) if clip.depth_is_guess else clip


def _with(clip: DecodedClip, found: FoundDepth) -> DecodedClip:
    unit: Unit = "mm" if found.in_mm else "relative"
    clip = replace(clip, depth=found.depth, confidence=found.confidence, depth_is_prior=not found.in_mm, unit=unit)
    return clip.noting(depth=found.about)


def with_eye_offsets(clip: DecodedClip, context: Context) -> DecodedClip:
    """Of a clip with a right eye. A lead that is found is reported, and so is one that could hide."""
    offsets, doubt = offsets_with_doubt(clip, context.options.right_lead)
    if doubt and clip.depth is None:
        clip = clip.noting(
            "the view slides sideways, which hides whether the eyes are in step, and each frame that one is ahead "
            f"would put depth {doubt:.0%} off; give --right-lead 0 if they are synchronised, or else the lead"
        )
    if offsets.lead and context.options.right_lead is None:
        outcome = "that is allowed for" if clip.depth is None or context.corrects_depth else "given depth is kept"
        clip = clip.noting(
            f"the right eye is {abs(offsets.lead):.1f} frames {'ahead of' if offsets.lead > 0 else 'behind'} the left, "
            f"which puts stereo depth wrong where tissue moves; {outcome}, and --right-lead overrides the lead"
        )
    return replace(clip, provenance=replace(clip.provenance, right_eye=offsets))


def _checked_by_right_eye(clip: DecodedClip, context: Context, done: Done) -> DecodedClip:
    if clip.confidence is not None:  # `prepare` matched it, and its owner may have corrected it since
        return clip if clip.baseline else replace(clip, right=None)
    clip = with_inferred_rig(clip)
    return clip if clip.right is None or not context.corrects_depth else with_corrected_depth(clip, done)


def _with_stereo(clip: DecodedClip, context: Context, done: Done) -> DecodedClip:
    found = match_and_follow(clip, context, done)
    if (matched := known_share(clip, found.depth)) < LEAST_MATCHED:
        context.forget()  # the tracks rest on that depth
        cause = f"the eyes match on only {matched:.0%} of the tissue, so the right one is not used"
        return replace(clip, right=None).noting(f"{cause}; check the calibration, and that the left eye comes first")
    if not found.in_mm:
        clip = clip.noting("the stereo pair has no calibration, so its depth is relative; give --calibration for mm")
    return _with(clip, found)


def _with_monocular(clip: DecodedClip, context: Context, done: Done) -> DecodedClip:
    name = context.options.depth_model
    try:
        return _with(clip, MONOCULAR_ESTIMATORS.get(name or "", network_estimate)(clip, context, done))
    except Unavailable as error:
        if name:
            raise Endo4dError(f"--depth-model {name}", error.cause, error.remedy) from error
        clip = clip.noting(
            f"Depth Anything {error.cause}, so depth is guessed from shading; for a better guess, {error.remedy}"
        )
    return _with(clip, shading_estimate(clip, context, done))


def _with_supplied(clip: DecodedClip, context: Context, done: Done) -> DecodedClip:
    supplied, depth = context.supplied, np.empty(clip.tissue.shape, np.float32)
    assert supplied.depth is not None
    for index in range(len(clip)):
        found = checked_array("depth", supplied.depth(frame_of(clip, index)), depth.shape[1:]).astype(np.float32)
        depth[index] = without_absurd(np.where(np.isfinite(found) & (found > 0), found, 0), clip.tissue[index])
        done(index + 1, len(clip))
    if not known_share(clip, depth):
        raise NothingToFit("depth", "gave no depth above 0 on any tissue", "give distances along z, and 0 for unknown")
    if supplied.depth_in_mm and clip.unit != "mm" and clip.camera_moves:
        clip = clip.noting("the source's poses have no stated unit, and are taken to be in mm like the given depth")
    clip = _with(replace(clip, right=None), FoundDepth(depth, supplied.depth_in_mm, "from the caller's function"))
    return clip.noting(*depth_warnings(clip))
