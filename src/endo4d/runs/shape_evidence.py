"""What a shape rests on, and how far to trust it: of a run, or of a clip before it is fitted."""

from math import hypot

from endo4d.data.provenance import Provenance
from endo4d.estimate.tracks.states import GUESSED_DEPTH

ASSUMED_FOCAL_STD = 0.3
"""As a share. Round the assumed 70 degrees, a 90% bar then covers fields of view from 40 to 92 degrees."""


def depth_error(provenance: Provenance, depth_is_prior: bool) -> float:
    """What a prior adds to the standard deviation of depth, as a share of it."""
    if parallax := provenance.parallax:
        return hypot(parallax.depth_error, provenance.focal_error or 0)
    return GUESSED_DEPTH * depth_is_prior


def focal_std(provenance: Provenance, depth_is_prior: bool) -> tuple[float, float]:
    """Return what the focal length adds to the standard deviation of lengths across the view and along it, as shares.

    Given depth holds whatever the focal length, and so do lengths across the view between two calibrated eyes. A run
    without a scale has only its proportions to lose.
    """
    if provenance.focal_error:  # with parallax, `depth_error` has it already
        return 0.0, 0.0 if depth_is_prior else provenance.focal_error
    std = ASSUMED_FOCAL_STD * provenance.focal_is_assumed
    return (0.0, std) if depth_is_prior else (std, 0.0)


def shape_evidence(provenance: Provenance, depth_is_prior: bool) -> str:
    """To follow "the shape rests on"."""
    if not depth_is_prior:
        return "the depth that was given" if provenance.right_eye is None else "the two eyes"
    if not (parallax := provenance.parallax):
        return "a guess, which neither parallax nor calibrated stereo has checked"
    focal = ""
    if provenance.focal_error:
        focal = ", the estimated focal length's included"
    elif provenance.focal_is_assumed:
        focal = ", and on an assumed focal length, which may stretch it by much more"
    return (
        f"the moving camera's parallax and light, on {parallax.share:.0%} of the tissue, "
        f"with a standard deviation of about {depth_error(provenance, depth_is_prior):.0%} in depth{focal}"
    )
