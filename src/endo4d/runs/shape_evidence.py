"""Say where the shape of a run or a clip comes from, and how much uncertainty that adds to its lengths."""

from math import hypot

from endo4d.data.provenance import Provenance
from endo4d.estimate.tracks.options import TRACKING
from endo4d.runs.options import RUNS


def compute_depth_std(provenance: Provenance, depth_is_prior: bool) -> float:
    """Return the standard deviation that monocular depth adds, as a fraction of the depth; 0 for measured depth."""
    if parallax := provenance.parallax:
        return hypot(parallax.depth_error, provenance.focal_error or 0)
    return TRACKING.monocular.prior_std_fraction * depth_is_prior


def compute_focal_std(provenance: Provenance, depth_is_prior: bool) -> tuple[float, float]:
    """Return the relative standard deviations that the focal length adds to lengths across the view and along it.

    Given depth does not depend on the focal length, and nor do lengths across the view from calibrated stereo. In a run
    without a scale, a wrong focal length can only distort the proportions.
    """
    if provenance.focal_error:  # with parallax, `compute_depth_std` includes it already
        return 0.0, 0.0 if depth_is_prior else provenance.focal_error
    std = RUNS.assumed_focal_std_fraction * provenance.focal_is_assumed
    return (0.0, std) if depth_is_prior else (std, 0.0)


def describe_shape_evidence(provenance: Provenance, depth_is_prior: bool) -> str:
    """Return the source of the shape, as a phrase that completes "the shape comes from ..."."""
    if not depth_is_prior:
        return "the depth that was given" if provenance.right_eye is None else "stereo matching"
    if not (parallax := provenance.parallax):
        return "a guess, which neither parallax nor calibrated stereo has checked"
    focal = ""
    if provenance.focal_error:
        focal = ", the estimated focal length's included"
    elif provenance.focal_is_assumed:
        focal = ", and from an assumed focal length, which may stretch it by much more"
    return (
        f"the moving camera's parallax and light, on {parallax.share:.0%} of the tissue, "
        f"with a standard deviation of about {compute_depth_std(provenance, depth_is_prior):.0%} in depth{focal}"
    )
