"""Giving a monocular clip the shape, the camera path and the focal length that its parallax and light show."""

from bisect import bisect_right
from dataclasses import replace
from typing import NamedTuple

import cv2
import numpy as np
from jaxtyping import Float32

from endo4d.backends.threads import side_by_side
from endo4d.data.clip import DecodedClip
from endo4d.data.provenance import Parallax
from endo4d.estimate.flow.protocol import FlowEstimator
from endo4d.estimate.shape.adjustment import Adjusted
from endo4d.estimate.shape.fusion import KeySurfaces
from endo4d.estimate.shape.keys import KeyFrames, key_frames
from endo4d.estimate.shape.links import Look, linked
from endo4d.estimate.shape.reconstruction import Reconstruction, rigid_part, unexplained_share
from endo4d.estimate.shape.structure import FOCAL, Motion, Structure, rigid_flow
from endo4d.estimate.shape.terms import EXPOSURE, MISS, match_noise, terms_of
from endo4d.estimate.tracks.states import GUESSED_DEPTH
from endo4d.estimate.tracks.texture import Plane, blurred
from endo4d.geometry.rotation import small_motions
from endo4d.imaging.sampling import resize
from endo4d.progress import Done

_LEAST_SIDE, _LEAST_FRAMES = 64, 3
_MEASURED, _LEAST_MEASURED = 2.0, 0.5  # the precision around a node; the share of the tissue
_RIGID = 0.6  # of the match's nominal noise; rigid scenes leave 0.3 to 0.5
_LOST = 0.02  # a link's mean trust
# Each kind of evidence times these is a standard deviation. They were set on the clips of docs/results.md.
_BY_SCATTER, _BY_WOBBLE, _BY_UNEXPLAINED, _LEAST_ERROR = 2.3, 6.0, 0.7, 0.02
_BY_FOCAL_DEVIATION, _MOST_FOCAL_ERROR = 12.0, 0.08
_MOST_ERROR = 0.2  # past this, parallax is no better than the guess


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
        view, shares = _placed(clip, index, keys, found.structure, reconstruction.fine_looks)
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
    evidence = _evidence(clip, keys, found, surfaces, scatter)
    if evidence.share < _LEAST_MEASURED or evidence.depth_error > _MOST_ERROR:
        why = (
            "turns, or moves too little"
            if evidence.share < _LEAST_MEASURED
            else "moves, but the tissue deforms too much"
        )
        return replace(clip, depth=depth).noting(f"the camera {why} for parallax to give the shape")
    provenance, deformation = replace(clip.provenance, parallax=evidence), _deformation(found, keys)
    clip = replace(clip, depth=depth, deformation=deformation, provenance=provenance)
    return clip.noting(depth="from parallax and the light's fall-off")


def focal_by_parallax(clip: DecodedClip, flow: FlowEstimator) -> FoundFocal | None:
    """If the camera turns enough to show it."""
    found = _focal(begun[0]) if (begun := _begun(clip, flow)) else None
    return _zoom(found) if found else None


def camera_plainly_moves(clip: DecodedClip, flow: FlowEstimator) -> bool:
    """What `with_parallax` decides first."""
    return _begun(clip, flow) is not None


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


def _begun(clip: DecodedClip, flow: FlowEstimator) -> tuple[Reconstruction, KeyFrames] | None:
    if len(clip) < _LEAST_FRAMES or min(clip.tissue.shape[1:]) < _LEAST_SIDE:
        return None
    reconstruction = Reconstruction(clip, keys := key_frames(clip, flow))
    return (reconstruction, keys) if reconstruction.coarse else None


def _focal(reconstruction: Reconstruction) -> Adjusted | None:
    found = reconstruction.fine(free_focal=True)
    return found if _zoom(found).error < _MOST_FOCAL_ERROR else None


def _zoom(found: Adjusted) -> FoundFocal:
    error = max(_BY_FOCAL_DEVIATION * found.focal_deviation, _LEAST_ERROR)
    return FoundFocal(float(np.exp(found.structure.shared[FOCAL])), round(error, 3))


def _placed(
    clip: DecodedClip, index: int, keys: KeyFrames, structure: Structure, looks: list[Look]
) -> tuple[Motion, dict[int, float]]:
    """A frame's camera from world, and the shares of the key frames on either side, the larger first."""
    before = bisect_right(keys.indices, index) - 1
    if keys.indices[before] == index:
        return structure.views[before], {before: 1.0}
    later = (index - keys.indices[before]) / (keys.indices[before + 1] - keys.indices[before])
    shares = dict(sorted({before: 1 - later, before + 1: later}.items(), key=lambda pair: -pair[1]))
    if clip.has_poses:
        return np.linalg.inv(clip.world_from_camera[index]), shares
    lens, look, logs = structure.lens, Look.of(clip.color[index], clip.tissue[index], looks[0].size), structure.logs
    chained = cv2.resize(keys.chained[index], look.grid) * np.float32(look.grid[0] / keys.chained[index].shape[1])
    view = (
        rigid_part(lens, logs[before], chained, resize(looks[before].planes[..., 2], *look.grid))
        @ structure.views[before]
    )
    links = {
        key: linked(looks[key], look, rigid_flow(lens, logs[key], structure.motion(key, view))[0]) for key in shares
    }
    damping = np.diag([1, 1, 1, *[np.exp(-2 * logs[before].mean())] * 3])
    for _ in range(3):
        terms = [
            np.sqrt(shares[key]) * terms_of(structure, key, structure.motion(key, view), links[key]).rows
            for key in shares
        ]
        rows = np.concatenate(terms, 2)[:, :2].reshape(len(terms[0]), -1)
        slopes = rows[:EXPOSURE]
        view = small_motions(np.linalg.solve(slopes @ slopes.T + damping, slopes @ rows[MISS])) @ view
    return view, shares


def _deformation(found: Adjusted, keys: KeyFrames) -> Float32[np.ndarray, "frame r c"]:
    """Each frame takes the nearest key frame's."""
    maps, lens = [], found.structure.lens
    for key in range(len(found.structure)):
        own = [pair for pair in found.links if pair[0] == key]
        weights = np.stack([blurred(found.links[pair].trust, 2) + 0.01 for pair in own])
        excess = [found.unexplained[pair] ** 2 - _RIGID**2 * match_noise(found.links[pair]) for pair in own]
        maps.append(np.sqrt(np.average(excess, 0, weights).clip(0)))
    nearest = np.interp(range(keys.indices[-1] + 1), keys.indices, range(len(maps))).round().astype(int)
    return np.stack(maps)[nearest] / np.float32(max(lens.width, lens.height))


def _evidence(
    clip: DecodedClip, keys: KeyFrames, found: Adjusted, surfaces: KeySurfaces, scatter: Float32[np.ndarray, "key r c"]
) -> Parallax:
    grid = scatter.shape[2], scatter.shape[1]
    tissue = np.stack([resize(clip.tissue[index].astype(np.float32), *grid) > 0 for index in keys.indices])
    share = float((np.stack([blurred(each, 4) for each in surfaces.precision]) > _MEASURED)[tissue].mean())
    parts = (
        _BY_SCATTER * scatter[tissue].mean(),
        _BY_WOBBLE * found.wobble,
        _BY_UNEXPLAINED * unexplained_share(found)[0],
    )
    error = np.sqrt(np.square([*parts, _LEAST_ERROR]).sum() + ((1 - share) * GUESSED_DEPTH) ** 2)
    return Parallax(round(share, 3), round(float(min(error, GUESSED_DEPTH)), 3))
