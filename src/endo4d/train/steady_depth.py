"""Stereo depth, made steady in time by the tracks. Each frame was matched alone, so each has noise of its own."""

import cv2
import numpy as np
from jaxtyping import Bool, Float32

from endo4d.backends.threads import side_by_side
from endo4d.data.clip import DecodedClip
from endo4d.estimate.tracks.depth_edges import Relief, sharpened
from endo4d.geometry.camera import Camera
from endo4d.imaging.sampling import fill, nearest, resize, sample, shrink_mask, size_within, splat
from endo4d.train.guide import Guide

_SIDE = 160
_SAME_SURFACE = 0.05  # of the depth
_TOOL_BAND = 0.02  # of the longer side: the matcher spreads a tool's depth this far


def has_noisy_depth(clip: DecodedClip, guide: Guide) -> bool:
    """Whether there is matched depth, and tracks that are steadier."""
    return clip.confidence is not None and not clip.depth_is_prior and guide.deviations is not None


def steady_clip(clip: DecodedClip, guide: Guide | None, layer_step: float) -> None:
    """Steady a clip's matched depth in place, which saves a copy. Other depth stays as it is."""
    if guide and has_noisy_depth(clip, guide):
        assert clip.depth is not None
        steady(clip.depth, clip.tissue, [clip.camera(index) for index in range(len(clip))], guide, layer_step)


def steady(
    depth: Float32[np.ndarray, "frame row col"],
    tissue: Bool[np.ndarray, "frame row col"],
    cameras: list[Camera],
    guide: Guide,
    layer_step: float,
) -> None:
    """Every frame `steadied`, in place."""
    frames = side_by_side(lambda k: steadied(depth[k], tissue[k], cameras[k], guide, k, layer_step), range(len(depth)))
    for index, frame in enumerate(frames):
        depth[index] = frame


def steadied(
    measured: Float32[np.ndarray, "row col"],
    tissue: Bool[np.ndarray, "row col"],
    camera: Camera,
    guide: Guide,
    index: int,
    layer_step: float,
) -> Float32[np.ndarray, "row col"]:
    """The tracks' surface where the measured one is near it. Steps in depth, and what is unknown, stay."""
    size = size_within(measured.shape, _SIDE)
    pixels, depth = camera.resized(*size).project((guide.canonical + guide.offsets[index]).cpu().numpy())
    usable = (measured > 0) & shrink_mask(tissue, _TOOL_BAND * max(measured.shape))
    known = resize(usable.astype(np.float32), *size)
    coarse = resize(measured * usable, *size) / (known + 1e-6)
    apart = np.abs(sample(coarse, pixels) / depth.clip(1e-9) - 1)
    weights = np.where(sample(known, pixels) > 0.99, 1 / (1 + (apart / _SAME_SURFACE) ** 2) ** 2, 0.3) * (depth > 0)
    relief = Relief(sharpened(fill(coarse, known > 0.5), layer_step), known > 0.5, layer_step)
    weights *= relief.joins(relief.depth_at(pixels), depth.clip(1e-9)) | ~(
        nearest(relief.known, pixels) | nearest(relief.edges, pixels)
    )
    total, weight = (relief.cuts.blurred(each, 1.2) for each in splat(depth[:, None], weights, pixels, size))
    surface, weight = (cv2.resize(each, measured.shape[::-1]) for each in (total / (weight + 1e-9), weight))
    step = (measured - surface) / (_SAME_SURFACE * surface + 1e-9)
    kept = np.where(weight < 0.02, 1, usable * (1 - 1 / (1 + np.square(np.square(step.clip(-1e3, 1e3))))))
    kept = np.maximum(kept, cv2.resize(relief.edges.astype(np.float32), measured.shape[::-1]) > 0)
    return np.where(measured > 0, surface + kept * (measured - surface), 0).astype(np.float32)
