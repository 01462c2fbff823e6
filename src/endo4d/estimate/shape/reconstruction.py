"""Reconstruct the keyframes' poses and depth, coarse to fine, by alternating matching and bundle adjustment.

Each round of matching starts from the flow that the current rigid scene predicts, and gives links: dense matches
between two keyframes. The shape stage drives this, for monocular clips.
"""

from dataclasses import replace
from functools import cached_property
from itertools import pairwise

import cv2
import numpy as np
from jaxtyping import Float32

from endo4d.backends.threads import map_in_parallel
from endo4d.data.clip import DecodedClip
from endo4d.estimate.poses.options import POSES
from endo4d.estimate.poses.rigid_motion import fit_robust_pose
from endo4d.estimate.shape.adjustment import AdjustmentResult, FreeParameters, Links, bundle_adjust
from endo4d.estimate.shape.keys import Keyframes, choose_match_size, invert_flow
from endo4d.estimate.shape.links import CELL_PX, Link, MatchImage, match_frames
from endo4d.estimate.shape.options import SHAPE
from endo4d.estimate.shape.structure import RigidMotion, Structure, compute_node_rays, compute_rigid_flow
from endo4d.geometry.camera import Camera
from endo4d.imaging.inpainting import inpaint_smoothly
from endo4d.imaging.optical_flow import Flow
from endo4d.imaging.robust import median
from endo4d.imaging.sampling import Plane, resize, warp


class Reconstruction:
    """The coarse-to-fine reconstruction of one clip's keyframes.

    The clip must hold training frames only, with a depth prior. Poses that it has are kept.
    """

    def __init__(self, clip: DecodedClip, keyframes: Keyframes) -> None:
        self._clip, self._keyframes, self._free_parameters = clip, keyframes, FreeParameters(poses=not clip.has_poses)

    @cached_property
    def coarse(self) -> AdjustmentResult | None:
        """The adjustment at the coarse size; None if deformation explains the motion better than a camera does."""
        images = self._prepare_images(SHAPE.matching.coarse_side_px)
        found = bundle_adjust(*self._initialise(images), 5, self._free_parameters)
        for max_gap, iterations in (2, 3), (SHAPE.reconstruction.link_gaps[-1], 4):
            found = bundle_adjust(
                found.structure, _match_keyframes(found.structure, images, max_gap), iterations, self._free_parameters
            )
            if (unexplained_ratio := _compute_unexplained_ratio(found)) > SHAPE.reconstruction.give_up_ratio:
                break
        return found if unexplained_ratio < 1 else None

    def refine(self, *, free_focal: bool = False) -> AdjustmentResult:
        """Match and adjust again at the fine size, starting from `coarse`, which must not be None."""
        assert self.coarse
        structure, free_parameters, images = (
            self.coarse.structure,
            replace(self._free_parameters, focal=free_focal),
            self.fine_images,
        )
        if free_focal:
            structure = bundle_adjust(structure, self.coarse.links, 4, free_parameters).structure
        priors = self._resample_priors(images[0].grid)
        log_depths = (
            np.stack([cv2.resize(each, images[0].grid) for each in structure.log_depths - structure.priors]) + priors
        )
        structure = replace(
            structure,
            lens=structure.lens.resized(*images[0].size),
            log_depths=log_depths,
            priors=priors,
            log_brightness=_compute_log_brightness(images),
        )
        return bundle_adjust(
            structure,
            _match_keyframes(structure, images, SHAPE.reconstruction.link_gaps[-1]),
            2 + free_focal,
            free_parameters,
        )

    @cached_property
    def fine_images(self) -> list[MatchImage]:
        """The keyframes, prepared for matching at the fine size."""
        return self._prepare_images(SHAPE.matching.fine_side_px)

    def _prepare_images(self, side: int) -> list[MatchImage]:
        clip, size = self._clip, choose_match_size(self._clip, side)
        return list(
            map_in_parallel(
                lambda index: MatchImage.of(clip.color[index], clip.tissue[index], size), self._keyframes.indices
            )
        )

    def _resample_priors(self, grid: tuple[int, int]) -> Float32[np.ndarray, "key row col"]:
        """Return each keyframe's guessed log depth on the grid, filled in where it is unknown."""
        clip, maps = self._clip, []
        assert clip.depth is not None
        for index in self._keyframes.indices:
            known = resize((clip.tissue[index] & (clip.depth[index] > 0)).astype(np.float32), *grid) > 0.99
            log_depth = np.log(resize(clip.depth[index], *grid).clip(1e-9))
            maps.append(
                inpaint_smoothly(log_depth, known)
                if known.any()
                else np.full_like(log_depth, np.log(clip.distances[index]))
            )
        return np.stack(maps)

    def _initialise(self, images: list[MatchImage]) -> tuple[Structure, Links]:
        """Return a first scene and the links between neighbouring keyframes.

        Without given poses, each keyframe's pose and depth scale are chained from the keyframe before.
        """
        clip, indices, priors = self._clip, self._keyframes.indices, self._resample_priors(images[0].grid)
        lens, views = (
            clip.lens.moved_to(np.eye(4)).resized(*images[0].size),
            np.linalg.inv(clip.world_from_camera[indices]),
        )
        structure = Structure(
            lens, views, priors.copy(), priors, _compute_log_brightness(images), np.zeros(len(indices))
        )
        if clip.has_poses:
            return structure, _match_keyframes(structure, images, 1)
        guesses = {
            (keyframe, keyframe + 1): self._keyframes.chained_flows[index] for keyframe, index in enumerate(indices[1:])
        }
        guesses |= {(second, first): invert_flow(flow) for (first, second), flow in guesses.items()}
        found = map_in_parallel(lambda pair: match_frames(images[pair[0]], images[pair[1]], guesses[pair]), guesses)
        links, log_depths = dict(zip(guesses, found, strict=True)), structure.log_depths
        for before, after in pairwise(range(len(indices))):
            link = links[before, after]
            motion = fit_rigid_motion(lens, log_depths[before], link.flow, link.confidence)
            views[after], (flow, depth) = motion @ views[before], compute_rigid_flow(lens, log_depths[before], motion)
            log_depths[after] += median(np.log(depth) - warp(log_depths[after], flow / CELL_PX))
        return structure, links


def fit_rigid_motion(lens: Camera, log_depth: Plane, flow: Flow, confidence: Plane) -> RigidMotion:
    """Fit a rigid motion robustly to the nodes' flow (PnP). Return the identity if too few matches are confident."""
    which = np.flatnonzero(confidence > SHAPE.reconstruction.min_confidence)
    if len(which := which[:: len(which) // 400 + 1]) < POSES.rigid.min_points:
        return np.eye(4)
    points = (compute_node_rays(lens) * np.exp(log_depth.ravel())).T[which]
    return fit_robust_pose(lens, points, lens.project(points)[0] + flow.reshape(-1, 2)[which], None, np.eye(4), 8)[0]


def measure_unexplained_motion(adjusted: AdjustmentResult) -> tuple[float, float]:
    """Return the fraction of the motion that the rigid scene leaves unexplained, and the motion itself.

    Both are medians over the third of the links that move most, and the motion is a fraction of the longer side.
    Without motion to judge by, the result is (inf, 0).
    """
    side, rows = max(adjusted.structure.lens.width, adjusted.structure.lens.height), []
    for pair, link in adjusted.links.items():
        if (confident := link.confidence > SHAPE.reconstruction.min_confidence).sum() >= POSES.rigid.min_points:
            moves = np.linalg.norm(link.flow[confident], axis=1)
            rows.append(
                [median(adjusted.unexplained[pair]), *np.percentile(moves, [POSES.rigid.stillest_percentile, 50])]
            )
    if not rows:
        return np.inf, 0
    table = np.array(rows) / side
    unexplained, at_rest, moved = table[table[:, 2] >= np.percentile(table[:, 2], 67)].T
    if median(at_rest) < SHAPE.reconstruction.min_motion_fraction:
        return np.inf, 0
    return median(unexplained / np.sqrt(at_rest * moved + 1e-12)), median(moved)


def _compute_log_brightness(images: list[MatchImage]) -> Float32[np.ndarray, "key row col"]:
    """Return each keyframe's log brightness on the grid, filled in under tools and glare."""
    coarse = [resize(image.planes, *image.grid) for image in images]
    return np.stack(
        [
            inpaint_smoothly(np.nan_to_num(each[..., 1]), (each[..., 2] > 0.99) & np.isfinite(each[..., 1]))
            for each in coarse
        ]
    )


def _compute_unexplained_ratio(adjusted: AdjustmentResult) -> float:
    """Return the unexplained fraction of the motion over the fraction allowed. Below 1, the motion is a camera's."""
    fraction, motion = measure_unexplained_motion(adjusted)
    return fraction / float(
        np.interp(motion, SHAPE.reconstruction.motion_fractions, SHAPE.reconstruction.max_unexplained_fractions)
    )


def _match_keyframes(structure: Structure, images: list[MatchImage], max_gap: int) -> Links:
    """Link keyframes up to `max_gap` apart, starting from the flow that the scene predicts.

    With a `max_gap` above 2, keyframes in which the view comes back are linked too, which closes loops.
    """
    options = SHAPE.reconstruction
    pairs = []
    for keyframe in range(len(structure)):
        gaps, distances = np.abs(np.arange(len(structure)) - keyframe), structure.measure_view_distances(keyframe)
        revisits = [
            each
            for each in np.argsort(distances)
            if gaps[each] > options.link_gaps[2] and distances[each] < options.max_loop_distance_fraction
        ]
        others = {
            *np.flatnonzero(np.isin(gaps, options.link_gaps) & (gaps <= max_gap)),
            *revisits[: options.max_loop_links * (max_gap > 2)],
        }
        pairs += [(keyframe, int(other)) for other in sorted(others)]

    def link(pair: tuple[int, int]) -> Link | None:
        flow, visible = structure.predict_flow(*pair)
        if visible.mean() < options.min_overlap_fraction and abs(pair[0] - pair[1]) > 1:
            return None
        return match_frames(images[pair[0]], images[pair[1]], flow, visible)

    return {pair: found for pair, found in zip(pairs, map_in_parallel(link, pairs), strict=True) if found}
