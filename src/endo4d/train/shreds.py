"""Find shreds: discs (flat Gaussians) that lie on no surface, and would be floaters in a view from the side.

Behind a lifted organ a disc gets little gradient, so it may hang between the layers or take the organ's colour. Others
float in front, where their tracks failed. The endoscope's view is unharmed and stays as it is, but other views fade the
shreds out. This runs once, when a fit ends.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cache

import cv2
import numpy as np
import torch
from jaxtyping import Bool, Float, Float32, Int
from scipy.ndimage import label

from endo4d.backends.cpu.forward import render_planes
from endo4d.backends.gaussians import COLOR, COVERAGE, DEPTH, HIDDEN_LOGIT, MEAN, OPACITY, RowArray
from endo4d.backends.threads import map_in_parallel
from endo4d.data.clip import DecodedClip
from endo4d.estimate.tracks.surfaces import Surfaces
from endo4d.imaging.blurring import average_points
from endo4d.imaging.inpainting import inpaint_smoothly
from endo4d.imaging.points import is_on_mask, sample_nearest
from endo4d.imaging.sampling import grow_mask, limit_size
from endo4d.model.scene import Scene
from endo4d.model.side_appearance import SideAppearance
from endo4d.shared_options import SHARED
from endo4d.train.options import TRAINING


@dataclass(frozen=True, eq=False)
class _Visibility:
    """How each Gaussian relates to the surface that the endoscope sees in one frame."""

    viewpoint: Float[np.ndarray, "3"]
    centres: Float32[np.ndarray, "gaussian 3"]
    pixels: Float[np.ndarray, "gaussian 2"]
    """The projected centres, on the coarse grid."""
    depth: Float[np.ndarray, " gaussian"]
    colors: Float32[np.ndarray, "gaussian 3"]
    is_drawn: Bool[np.ndarray, " gaussian"]
    """Whether the Gaussian lies in the model's image, and is not transparent."""
    is_on_depth: Bool[np.ndarray, " gaussian"]
    """Whether the Gaussian lies on the frame's measured depth. This is tested only if the camera moves."""
    is_visible: Bool[np.ndarray, " gaussian"]
    is_occluded: Bool[np.ndarray, " gaussian"]
    """Whether the Gaussian lies behind a lifted organ."""
    is_in_back_layer: Bool[np.ndarray, " gaussian"]
    """Whether the Gaussian lies in the layer that continues behind the organs."""
    is_in_front: Bool[np.ndarray, " gaussian"]
    """Whether the Gaussian floats in front of the frame's measured surface."""


@torch.no_grad()
def find_shreds(scene: Scene, clip: DecodedClip, surfaces: Surfaces | None = None) -> SideAppearance | None:
    """Return which Gaussians are shreds in each frame.

    Return None if there are hardly any, or if depth was not measured, since its discontinuities then mean nothing.
    """
    options = TRAINING.shreds
    if clip.depth_is_prior:
        return None

    size = limit_size((clip.lens.height, clip.lens.width), options.grid_side)

    def classify(index: int) -> _Visibility:
        return _classify_gaussians(scene.rows_at(float(clip.times[index])).numpy(), clip, surfaces, index, size)

    sampled_frames = clip.sample_indices(options.sampled_frames).tolist()
    sampled = dict(zip(sampled_frames, map_in_parallel(classify, sampled_frames), strict=True))
    counts = np.sum([each.is_visible for each in sampled.values()], 0)[:, None]
    totals = np.sum([each.colors * each.is_visible[:, None] for each in sampled.values()], 0)
    visible_colors = totals / np.where(counts, counts, np.nan)

    @cache  # the sampled frames are asked for twice
    def find_in_frame(index: int) -> Bool[np.ndarray, " gaussian"]:
        visibility = sampled.get(index) or classify(index)
        is_shred = visibility.is_occluded.copy()
        in_back = np.flatnonzero(visibility.is_occluded & visibility.is_in_back_layer)
        is_shred[in_back] = ~(
            np.abs(visibility.colors[in_back] - visible_colors[in_back]).max(1) < options.color_tolerance
        )
        occluded = np.flatnonzero(visibility.is_occluded)
        pixels, sigma = visibility.pixels[occluded], options.island_sigma_samples
        shred_fraction = average_points(is_shred[occluded, None], np.ones(len(occluded)), pixels, size, sigma)[0]
        is_shred[occluded] |= is_on_mask(shred_fraction[..., 0] > 0.5, pixels)
        is_shred[is_shred] = ~_are_seen_from_elsewhere(np.flatnonzero(is_shred), visibility, sampled.values())
        is_shred |= visibility.is_in_front
        kept = np.flatnonzero(visibility.is_drawn & ~is_shred)
        is_shred[kept] = find_islands(visibility.pixels[kept], visibility.depth[kept], size)
        return is_shred

    if np.mean(list(map(find_in_frame, sampled_frames))) < options.min_shred_fraction:
        return None
    are_shreds = np.stack(list(map_in_parallel(find_in_frame, range(len(clip)))))
    return SideAppearance.of(clip, are_shreds, np.full((len(scene), 1), HIDDEN_LOGIT))


def find_islands(
    pixels: Float[np.ndarray, "gaussian 2"], depth: Float[np.ndarray, " gaussian"], size: tuple[int, int]
) -> Bool[np.ndarray, " gaussian"]:
    """Return which Gaussians form small groups that touch no others in space. `pixels` lie in an image of `size`."""
    options = TRAINING.shreds
    if not len(pixels):
        return np.zeros(0, bool)
    side = max(options.min_cell_samples, options.cell_spacings * np.sqrt(size[0] * size[1] / len(pixels)))
    layers = np.log(depth / depth.min()) / options.cell_log_depth_per_sample
    cells = tuple((np.stack([*pixels.T, layers]).clip(0) / side).astype(int))
    is_occupied = np.zeros([each.max() + 1 for each in cells], bool)
    is_occupied[cells] = True
    groups = label(is_occupied, np.ones((3, 3, 3)))[0]
    areas = np.bincount(groups[is_occupied]) * side**2 / (size[0] * size[1])
    return areas[groups[cells]] < options.max_island_fraction


def _are_seen_from_elsewhere(
    gaussians: Int[np.ndarray, " n"], now: _Visibility, others: Iterable[_Visibility]
) -> Bool[np.ndarray, " n"]:
    """Return which of these Gaussians lie where a frame from another viewpoint measured tissue, as behind a fold."""
    centres, tolerance = now.centres[gaussians], SHARED.same_surface_fraction * now.depth[gaussians]
    is_seen = np.zeros(len(gaussians), bool)
    for other in others:
        asked = other.is_on_depth[gaussians] & (np.linalg.norm(other.viewpoint - now.viewpoint) > tolerance)
        is_seen[asked] |= np.linalg.norm(other.centres[gaussians[asked]] - centres[asked], axis=1) < tolerance[asked]
    return is_seen


def _classify_gaussians(
    rows: RowArray, clip: DecodedClip, surfaces: Surfaces | None, index: int, size: tuple[int, int]
) -> _Visibility:
    """Render the Gaussians' depth in a frame, on a grid of this `size`, and classify each Gaussian against it."""
    options, camera = TRAINING.shreds, clip.camera(index)
    tolerance = SHARED.same_surface_fraction
    image = render_planes(rows, camera.resized(2 * size[0], 2 * size[1]))[:, ::2, ::2]
    drawn = image[COVERAGE] > 0.2
    surface = cv2.medianBlur(inpaint_smoothly(np.log(image[DEPTH].clip(1e-9)), drawn), 3)
    organ_kernel = np.ones((round(options.max_organ_width_fraction * max(size)) | 1,) * 2, np.uint8)
    local_kernel = np.ones((5, 5), np.uint8)
    is_raised = cv2.morphologyEx(surface, cv2.MORPH_BLACKHAT, organ_kernel) > tolerance
    back = np.maximum(inpaint_smoothly(surface, ~grow_mask(is_raised, 1)), surface)
    pixels, depth = camera.resized(*size).project(rows[:, MEAN])
    log_depth = np.log(depth.clip(1e-9))
    is_drawn = is_on_mask(drawn, pixels) & (depth > 0) & (rows[:, OPACITY] > options.min_visible_opacity_logit)
    near, far, behind = sample_nearest(
        cv2.merge([cv2.erode(surface, local_kernel), cv2.dilate(surface, local_kernel), back]), pixels
    ).T
    # On a slope the surface spans from near to far, but at a rim only its near side is the organ.
    is_occluded = (
        is_drawn
        & (behind > near + options.min_lift_log_depth)
        & (log_depth > np.minimum(far, near + tolerance) + tolerance)
    )
    is_occluded &= (log_depth < behind - tolerance) | (far < behind - tolerance)
    # The coarse grid takes a steep wall for a rim. Only stereo's confidence tells it from a depth map's ramp at a rim.
    if clip.confidence is not None:
        is_occluded[is_occluded] = ~_lie_on_depth(rows[is_occluded], clip, index)
    return _Visibility(
        viewpoint=camera.world_from_camera[:3, 3],
        centres=rows[:, MEAN].copy(),
        pixels=pixels,
        depth=depth,
        colors=rows[:, COLOR].copy(),
        is_drawn=is_drawn,
        is_on_depth=is_drawn & (clip.camera_moves and _lie_on_depth(rows, clip, index)),
        is_visible=is_drawn & ~is_occluded & (rows[:, OPACITY] > 0),
        is_occluded=is_occluded,
        is_in_back_layer=log_depth > behind - 2 * tolerance,
        is_in_front=is_drawn & (_float_in_front(rows, surfaces, index) if surfaces else False),
    )


def _float_in_front(rows: RowArray, surfaces: Surfaces, index: int) -> Bool[np.ndarray, " gaussian"]:
    """Return which Gaussians are well in front of a frame's surface, allowing for where that is only inpainted."""
    pixels, depth = surfaces.cameras[index].project(rows[:, MEAN])
    nearest = sample_nearest(cv2.erode(surfaces.depth[index], np.ones((5, 5), np.uint8)), pixels)
    return depth < nearest * (1 - SHARED.inpainted_tolerance_factor * SHARED.same_surface_fraction)


def _lie_on_depth(rows: RowArray, clip: DecodedClip, index: int) -> Bool[np.ndarray, " gaussian"]:
    """Return which Gaussians lie on a frame's depth map, where it shows tissue and, for stereo, the eyes match."""
    if clip.depth is None:
        return np.zeros(len(rows), bool)
    pixels, depth = clip.camera(index).project(rows[:, MEAN])
    is_measured = clip.tissue[index] & (clip.confidence is None or clip.confidence[index] > 0)
    error = np.abs(sample_nearest(clip.depth_at(index), pixels) - depth)
    return is_on_mask(is_measured, pixels) & (error < 2 * SHARED.same_surface_fraction * depth)
