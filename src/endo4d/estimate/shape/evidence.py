"""Estimate how well parallax has measured the shape, and how much the tissue deformed meanwhile.

Both come from the bundle adjustment and its links, the dense matches between keyframes. The shape stage stores them
with the clip, for the error bars and to limit the motion of tracks.
"""

import numpy as np
from jaxtyping import Float32

from endo4d.data.clip import DecodedClip
from endo4d.data.provenance import Parallax
from endo4d.estimate.shape.adjustment import AdjustmentResult
from endo4d.estimate.shape.fusion import KeyframeSurfaces
from endo4d.estimate.shape.keys import Keyframes
from endo4d.estimate.shape.options import SHAPE
from endo4d.estimate.shape.reconstruction import measure_unexplained_motion
from endo4d.estimate.shape.terms import estimate_match_variance
from endo4d.estimate.tracks.options import TRACKING
from endo4d.imaging.blurring import gaussian_blur
from endo4d.imaging.sampling import resize


def estimate_deformation_maps(adjusted: AdjustmentResult, keyframes: Keyframes) -> Float32[np.ndarray, "frame r c"]:
    """Return how far tissue moves beyond the rigid scene's flow and the matching noise, for `DecodedClip.deformation`.

    The values are fractions of the longer side. Each frame takes the nearest keyframe's map.
    """
    maps, lens = [], adjusted.structure.lens
    for keyframe in range(len(adjusted.structure)):
        own = [pair for pair in adjusted.links if pair[0] == keyframe]
        weights = np.stack([gaussian_blur(adjusted.links[pair].confidence, 2) + 0.01 for pair in own])
        excess = [
            adjusted.unexplained[pair] ** 2
            - SHAPE.evidence.rigid_noise_ratio**2 * estimate_match_variance(adjusted.links[pair])
            for pair in own
        ]
        maps.append(np.sqrt(np.average(excess, 0, weights).clip(0)))
    nearest = np.interp(range(keyframes.indices[-1] + 1), keyframes.indices, range(len(maps))).round().astype(int)
    return np.stack(maps)[nearest] / np.float32(max(lens.width, lens.height))


def assess_parallax(
    clip: DecodedClip,
    keyframes: Keyframes,
    adjusted: AdjustmentResult,
    surfaces: KeyframeSurfaces,
    scatter: Float32[np.ndarray, "key r c"],
) -> Parallax:
    """Return the fraction of the tissue that parallax measured, and the depth's relative standard deviation.

    `surfaces` are the fused depth maps, and `scatter` is how far the keyframes' log depths lie from them.
    """
    options = SHAPE.evidence
    grid = scatter.shape[2], scatter.shape[1]
    tissue = np.stack([resize(clip.tissue[index].astype(np.float32), *grid) > 0 for index in keyframes.indices])
    measured_fraction = float(
        (np.stack([gaussian_blur(each, 4) for each in surfaces.precision]) > options.min_measured_precision)[
            tissue
        ].mean()
    )
    parts = (
        options.scatter_factor * scatter[tissue].mean(),
        options.relief_std_factor * adjusted.relief_std,
        options.unexplained_factor * measure_unexplained_motion(adjusted)[0],
    )
    error = np.sqrt(
        np.square([*parts, options.base_depth_std_fraction]).sum()
        + ((1 - measured_fraction) * TRACKING.monocular.prior_std_fraction) ** 2
    )
    return Parallax(round(measured_fraction, 3), round(float(min(error, TRACKING.monocular.prior_std_fraction)), 3))
