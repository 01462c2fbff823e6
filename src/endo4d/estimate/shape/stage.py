"""The shape stage: recover a monocular clip's depth, poses and focal length from parallax and the light's fall-off.

It chooses keyframes (`keys.py`), matches and adjusts them (`reconstruction.py`), fuses their depth (`fusion.py`),
localises the other frames (`placing.py`), and estimates the error (`evidence.py`).
"""

from dataclasses import replace
from typing import NamedTuple

import cv2
import numpy as np
from jaxtyping import Float32

from endo4d.backends.threads import map_in_parallel
from endo4d.data.clip import DecodedClip
from endo4d.estimate.depth.shading import guess_depth_from_shading
from endo4d.estimate.flow.protocol import FlowEstimator
from endo4d.estimate.shape.adjustment import AdjustmentResult
from endo4d.estimate.shape.evidence import assess_parallax, estimate_deformation_maps
from endo4d.estimate.shape.fusion import KeyframeSurfaces
from endo4d.estimate.shape.keys import Keyframes, select_keyframes
from endo4d.estimate.shape.options import SHAPE
from endo4d.estimate.shape.placing import localise_frame
from endo4d.estimate.shape.reconstruction import Reconstruction
from endo4d.estimate.shape.structure import FOCAL, RigidMotion
from endo4d.imaging.sampling import Plane
from endo4d.progress import StageProgress


class FoundFocal(NamedTuple):
    """A focal length estimated from parallax."""

    zoom: float
    """The estimate, as a multiple of the assumed focal length."""
    error: float
    """The standard deviation, as a fraction of the estimate."""


def reconstruct_from_parallax(
    clip: DecodedClip, flow: FlowEstimator, done: StageProgress, *, find_focal: bool = False
) -> DecodedClip | None:
    """Return the clip with depth and poses from parallax, or None if its motion is not clearly a camera's.

    `clip` must hold training frames only, with a depth prior. Poses that it has are kept. If parallax shows the shape
    too poorly, the clip gets the poses but keeps its prior, rescaled to them.
    """
    if not (started := _start_reconstruction(clip, flow)):
        return None
    reconstruction, keyframes = started
    with_free_focal = _adjust_with_free_focal(reconstruction) if find_focal else None
    adjusted = with_free_focal or reconstruction.refine()
    surfaces, scatter = KeyframeSurfaces(adjusted.structure, adjusted.precision).fuse()
    size, depth, views = (clip.lens.width, clip.lens.height), np.empty(clip.tissue.shape, np.float32), []

    def localise(index: int) -> tuple[RigidMotion, Plane]:
        view, weights = localise_frame(clip, index, keyframes, adjusted.structure, reconstruction.fine_images)
        return view, cv2.resize(np.exp(surfaces.fuse_into_view(view, weights).log_depth), size)

    for index, (view, depth[index]) in enumerate(map_in_parallel(localise, range(len(clip)))):
        views.append(view)
        done(index + 1, len(clip))
    if not clip.has_poses:
        poses, scale = np.linalg.inv(views), np.float32(np.exp(np.median(surfaces.structure.log_depths)))
        poses[:, :3, 3] /= scale
        depth /= scale
        clip = replace(clip, world_from_camera=poses).with_notes(poses="estimated from parallax")
        lost = [
            second
            for (first, second), link in adjusted.links.items()
            if second == first + 1 and link.confidence.mean() < SHAPE.lost_confidence
        ]
        if lost:
            frame = clip.frames[keyframes.indices[lost[0]]]
            clip = clip.with_notes(f"the camera is lost before frame {frame}, so its path and scale may leap there")
    if with_free_focal:
        clip = apply_focal(clip, _extract_focal(with_free_focal))
    evidence = assess_parallax(clip, keyframes, adjusted, surfaces, scatter)
    if evidence.share < SHAPE.evidence.min_measured_fraction:
        return _fall_back_to_prior(clip, depth, "the camera only turns, or moves too little")
    if evidence.depth_error > SHAPE.evidence.max_depth_std_fraction:
        return _fall_back_to_prior(clip, depth, "the tissue deforms too much")
    provenance, deformation = (
        replace(clip.provenance, parallax=evidence),
        estimate_deformation_maps(adjusted, keyframes),
    )
    clip = replace(clip, depth=depth, confidence=None, deformation=deformation, provenance=provenance)
    return clip.with_notes(depth="from parallax and the light's fall-off")


def estimate_focal_by_parallax(clip: DecodedClip, flow: FlowEstimator) -> FoundFocal | None:
    """Estimate the focal length, or return None if the camera does not move and rotate enough to show it."""
    found = _adjust_with_free_focal(started[0]) if (started := _start_reconstruction(clip, flow)) else None
    return _extract_focal(found) if found else None


def has_clear_camera_motion(clip: DecodedClip, flow: FlowEstimator) -> bool:
    """Return whether a moving camera explains the clip's motion. The clip needs no depth prior.

    This is the test with which `reconstruct_from_parallax` begins.
    """
    return _start_reconstruction(clip, flow, guess_keyframe_depth=True) is not None


def apply_focal(clip: DecodedClip, found: FoundFocal) -> DecodedClip:
    """Return the clip with the estimated focal length in place of the assumed one, and a note that says so."""
    zoom, error = found
    lens, source = clip.lens.zoomed(zoom), clip.source_lens and clip.source_lens.zoomed(zoom)
    clip = replace(clip, lens=lens, source_lens=source, provenance=replace(clip.provenance, focal_error=error))
    focal = f"{(source or lens).fx:.0f} px"
    return clip.with_notes(
        f"the video's parallax gives a focal length of {focal} (standard deviation {error:.0%}), which is used instead",
        camera=f"estimated from parallax: focal length {focal}",
    )


def _fall_back_to_prior(
    clip: DecodedClip, parallax_depth: Float32[np.ndarray, "frame row col"], reason: str
) -> DecodedClip:
    """Return the clip with its prior scaled in each frame to the distance that fits the poses, and a warning."""
    assert clip.depth is not None
    scales = (replace(clip, depth=parallax_depth).distances / clip.distances).astype(np.float32)
    return replace(clip, depth=clip.depth * scales[:, None, None]).with_notes(
        f"{reason} for parallax to give the shape"
    )


def _start_reconstruction(
    clip: DecodedClip, flow: FlowEstimator, *, guess_keyframe_depth: bool = False
) -> tuple[Reconstruction, Keyframes] | None:
    """Choose keyframes and run the coarse adjustment.

    Return None if the clip is too small, or shows no camera motion.
    """
    if len(clip) < SHAPE.min_frames or min(clip.tissue.shape[1:]) < SHAPE.min_side_px:
        return None
    keyframes = select_keyframes(clip, flow)
    if guess_keyframe_depth:
        depth = np.zeros(clip.tissue.shape, np.float32)
        depth[keyframes.indices] = [
            guess_depth_from_shading(clip.color[keyframe], clip.tissue[keyframe], clip.lens)
            for keyframe in keyframes.indices
        ]
        clip = replace(clip, depth=depth)
    reconstruction = Reconstruction(clip, keyframes)
    return (reconstruction, keyframes) if reconstruction.coarse else None


def _adjust_with_free_focal(reconstruction: Reconstruction) -> AdjustmentResult | None:
    """Run the fine adjustment with the focal length free. Return None if that stays too uncertain."""
    found = reconstruction.refine(free_focal=True)
    return found if _extract_focal(found).error < SHAPE.evidence.max_focal_std_fraction else None


def _extract_focal(found: AdjustmentResult) -> FoundFocal:
    error = max(SHAPE.evidence.focal_std_factor * found.focal_std, SHAPE.evidence.min_focal_std_fraction)
    return FoundFocal(float(np.exp(found.structure.shared[FOCAL])), round(error, 3))
