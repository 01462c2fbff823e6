"""Giving a clip depth: measured from stereo, or else guessed."""

from dataclasses import replace

import numpy as np
from jaxtyping import Float32, UInt8

from endo4d.data.clip import DecodedClip
from endo4d.data.options import ReadOptions
from endo4d.data.pixels import without_absurd
from endo4d.errors import Endo4dError, Unavailable
from endo4d.estimate.depth.alignment import aligned, in_the_poses_unit
from endo4d.estimate.depth.network import MODEL, DepthNetwork
from endo4d.estimate.depth.shading import shading_depth
from endo4d.estimate.depth.stereo import stereo_depth
from endo4d.progress import Done

_LEAST_MATCHED = 0.15  # of the tissue


def with_depth(clip: DecodedClip, options: ReadOptions, done: Done) -> DecodedClip:
    """`clip` holds training frames only. The result has depth on some tissue."""
    if clip.right is not None:
        clip = _from_stereo(clip, done)
    if clip.depth is None or not (clip.tissue & (clip.depth > 0)).any():
        clip = _guessed(clip, options.depth_model, done)
    elif clip.is_prepared or not clip.depth_is_prior:
        return clip
    else:
        clip = replace(
            clip, depth=aligned(clip, np.divide(1, clip.depth, np.full_like(clip.depth, np.nan), where=clip.depth > 0))
        )
    return in_the_poses_unit(replace(clip, depth_is_prior=True, unit="relative"))


def matched_depth(clip: DecodedClip, index: int) -> tuple[Float32[np.ndarray, "row col"], UInt8[np.ndarray, "row col"]]:
    """One stereo frame's depth and confidence."""
    assert clip.right is not None
    depth, confidence = stereo_depth(
        clip.color[index], clip.right[index], clip.baseline and clip.baseline * clip.lens.fx
    )
    return without_absurd(depth, clip.tissue[index]), confidence


def _from_stereo(clip: DecodedClip, done: Done) -> DecodedClip:
    depth, confidence = np.empty(clip.tissue.shape, np.float32), np.empty(clip.tissue.shape, np.uint8)
    for index in range(len(clip)):
        depth[index], confidence[index] = matched_depth(clip, index)
        done(index + 1, len(clip))
    clip, matched = replace(clip, right=None), (clip.tissue & (depth > 0)).sum() / max(clip.tissue.sum(), 1)
    if matched < _LEAST_MATCHED:
        cause = f"the eyes match on only {matched:.0%} of the tissue, so the right one is not used"
        return clip.noting(f"{cause}; check the calibration, and that the left eye comes first")
    clip = replace(clip, depth=depth, confidence=confidence, depth_is_prior=not clip.baseline)
    if not clip.baseline:
        clip = clip.noting("the stereo pair has no calibration, so its depth is relative; give --calibration for mm")
    return clip.noting(depth=f"matched between the eyes, on {matched:.0%} of the tissue")


def _guessed(clip: DecodedClip, name: str | None, done: Done) -> DecodedClip:
    network = None
    if name != "shading":
        try:
            network = DepthNetwork(name or MODEL)
        except Unavailable as error:
            cause, remedy = error.args
            if name:
                raise Endo4dError(f"--depth-model {name}", cause, remedy) from error
            clip = clip.noting(
                f"Depth Anything {cause}, so depth is guessed from shading; for a better shape, {remedy}"
            )
    maps = np.empty(clip.tissue.shape, np.float32)
    for index, (color, tissue) in enumerate(zip(clip.color, clip.tissue, strict=True)):
        maps[index] = network.disparity(color) if network else shading_depth(color, tissue)
        done(index + 1, len(clip))
    clip = replace(clip, depth=aligned(clip, maps) if network else maps, confidence=None)
    return clip.noting(depth=f"guessed by {name or MODEL}" if network else "guessed from shading")
