"""Giving a monocular clip the shape, the camera path and the focal length that its parallax and light show."""

from dataclasses import replace
from typing import NamedTuple

import cv2
import numpy as np
from jaxtyping import Float32

from endo4d.backends.threads import side_by_side
from endo4d.data.clip import DecodedClip
from endo4d.estimate.depth.shading import shading_depth
from endo4d.estimate.flow.protocol import FlowEstimator
from endo4d.estimate.shape.adjustment import Adjusted
from endo4d.estimate.shape.evidence import deformation_maps, parallax_evidence
from endo4d.estimate.shape.fusion import KeySurfaces
from endo4d.estimate.shape.keys import KeyFrames, key_frames
from endo4d.estimate.shape.placing import placed_frame
from endo4d.estimate.shape.reconstruction import Reconstruction
from endo4d.estimate.shape.structure import FOCAL, Motion
from endo4d.estimate.tracks.texture import Plane
from endo4d.progress import Done

_LEAST_SIDE, _LEAST_FRAMES = 64, 3
_LOST = 0.02  # a link's mean trust
_LEAST_MEASURED, _MOST_ERROR = (
    0.5,
    0.2,
)  # of the tissue, and of the depth: past these, parallax is no better than a guess
_BY_FOCAL_DEVIATION = 12.0  # set on the clips of docs/results.md
_LEAST_FOCAL_ERROR, _MOST_FOCAL_ERROR = 0.02, 0.08


class FoundFocal(NamedTuple):
    zoom: float
    """Times the assumed focal length."""
    error: float
    """A standard deviation, as a share."""


def with_parallax(
    clip: DecodedClip, flow: FlowEstimator, done: Done, *, find_focal: bool = False
) -> DecodedClip | None:
    """`clip` holds training frames only, with a prior. None if its motion is not plainly a camera's."""
    if not (begun := _begun(clip, flow)):
        return None
    reconstruction, keys = begun
    focal = _focal(reconstruction) if find_focal else None
    found = focal or reconstruction.fine()
    surfaces, scatter = KeySurfaces(found.structure, found.precision).fused()
    size, depth, views = (clip.lens.width, clip.lens.height), np.empty(clip.tissue.shape, np.float32), []

    def place(index: int) -> tuple[Motion, Plane]:
        view, shares = placed_frame(clip, index, keys, found.structure, reconstruction.fine_looks)
        return view, cv2.resize(np.exp(surfaces.seen_from(view, shares).logs), size)

    for index, (view, depth[index]) in enumerate(side_by_side(place, range(len(clip)))):
        views.append(view)
        done(index + 1, len(clip))
    if not clip.has_poses:
        poses, scale = np.linalg.inv(views), np.float32(np.exp(np.median(surfaces.structure.logs)))
        poses[:, :3, 3] /= scale
        depth /= scale
        clip = replace(clip, world_from_camera=poses).noting(poses="estimated from parallax")
        lost = [
            second for (first, second), link in found.links.items() if second == first + 1 and link.trust.mean() < _LOST
        ]
        if lost:
            frame = clip.frames[keys.indices[lost[0]]]
            clip = clip.noting(f"the camera is lost before frame {frame}, so its path and scale may leap there")
    if focal:
        clip = with_focal(clip, _zoom(focal))
    evidence = parallax_evidence(clip, keys, found, surfaces, scatter)
    if evidence.share < _LEAST_MEASURED:
        return _still_guessed(clip, depth, "the camera only turns, or moves too little")
    if evidence.depth_error > _MOST_ERROR:
        return _still_guessed(clip, depth, "the tissue deforms too much")
    provenance, deformation = replace(clip.provenance, parallax=evidence), deformation_maps(found, keys)
    clip = replace(clip, depth=depth, confidence=None, deformation=deformation, provenance=provenance)
    return clip.noting(depth="from parallax and the light's fall-off")


def focal_by_parallax(clip: DecodedClip, flow: FlowEstimator) -> FoundFocal | None:
    """If the camera turns enough to show it."""
    found = _focal(begun[0]) if (begun := _begun(clip, flow)) else None
    return _zoom(found) if found else None


def camera_plainly_moves(clip: DecodedClip, flow: FlowEstimator) -> bool:
    """What `with_parallax` decides first, for a clip that has no prior yet."""
    return _begun(clip, flow, shade_keys=True) is not None


def with_focal(clip: DecodedClip, found: FoundFocal) -> DecodedClip:
    """In the place of the one that was assumed."""
    zoom, error = found
    lens, source = clip.lens.zoomed(zoom), clip.source_lens and clip.source_lens.zoomed(zoom)
    clip = replace(clip, lens=lens, source_lens=source, provenance=replace(clip.provenance, focal_error=error))
    focal = f"{(source or lens).fx:.0f} px"
    return clip.noting(
        f"the video's parallax gives a focal length of {focal} (standard deviation {error:.0%}), which is used instead",
        camera=f"estimated from parallax: focal length {focal}",
    )


def _still_guessed(clip: DecodedClip, found: Float32[np.ndarray, "frame row col"], why: str) -> DecodedClip:
    """The prior, at the distances that go with the poses."""
    assert clip.depth is not None
    scales = (replace(clip, depth=found).distances / clip.distances).astype(np.float32)
    return replace(clip, depth=clip.depth * scales[:, None, None]).noting(f"{why} for parallax to give the shape")


def _begun(
    clip: DecodedClip, flow: FlowEstimator, *, shade_keys: bool = False
) -> tuple[Reconstruction, KeyFrames] | None:
    if len(clip) < _LEAST_FRAMES or min(clip.tissue.shape[1:]) < _LEAST_SIDE:
        return None
    keys = key_frames(clip, flow)
    if shade_keys:
        depth = np.zeros(clip.tissue.shape, np.float32)
        depth[keys.indices] = [shading_depth(clip.color[key], clip.tissue[key], clip.lens) for key in keys.indices]
        clip = replace(clip, depth=depth)
    reconstruction = Reconstruction(clip, keys)
    return (reconstruction, keys) if reconstruction.coarse else None


def _focal(reconstruction: Reconstruction) -> Adjusted | None:
    found = reconstruction.fine(free_focal=True)
    return found if _zoom(found).error < _MOST_FOCAL_ERROR else None


def _zoom(found: Adjusted) -> FoundFocal:
    error = max(_BY_FOCAL_DEVIATION * found.focal_deviation, _LEAST_FOCAL_ERROR)
    return FoundFocal(float(np.exp(found.structure.shared[FOCAL])), round(error, 3))
