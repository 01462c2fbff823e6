"""Estimates each track's depth in every frame, without the noise of single depth maps. `lifting.py` calls it.

Surface relief stays with the tissue, and tissue moves in a few modes that are smooth in space. Noise does neither. So
depth is split into a rest position for each track and a change from it, and the two are filtered separately.
"""

from functools import partial

import numpy as np
from jaxtyping import Bool, Float, Float32

from endo4d.backends.threads import map_in_parallel
from endo4d.data.clip import DecodedClip
from endo4d.estimate.tracks.depth_edges import Relief
from endo4d.estimate.tracks.neighbours import Neighbours
from endo4d.estimate.tracks.options import TRACKING
from endo4d.estimate.tracks.paths import PerTrack
from endo4d.estimate.tracks.surfaces import Surfaces
from endo4d.imaging.blurring import weighted_blur
from endo4d.imaging.gaps import interpolate_gaps
from endo4d.imaging.points import rescale_pixels, sample_bilinear, sample_nearest, splat_points
from endo4d.imaging.sampling import resize, shrink_mask


def estimate_track_depths(
    clip: DecodedClip,
    surfaces: Surfaces,
    pixels: Float32[np.ndarray, "frame track 2"],
    confidence: PerTrack,
    seen: Bool[np.ndarray, "frame track"],
    covered: Bool[np.ndarray, "frame track"],
) -> tuple[PerTrack, PerTrack]:
    """Return each track's filtered depth, and the standard deviation of one frame's measurement of it.

    `pixels` are on the grid of `surfaces`. `confidence` is how well a track matches its keyframe, from 0 to 1, and
    `covered` is whether another layer of tissue hides it.
    """
    options = TRACKING.depth
    grid = surfaces.cameras[0].width, surfaces.cameras[0].height
    depth, weight, weight_near_tools = np.empty((3, *seen.shape), np.float32)
    reliefs = [surfaces.relief(index) for index in range(len(clip))]

    def measure_depth(index: int) -> tuple[Float[np.ndarray, "track 3"], Float[np.ndarray, "track 1"]]:
        """Fill in the frame's depths and weights. Return its weighted points, and their weights."""
        reliability = clear = (surfaces.known[index] & ~reliefs[index].edges).astype(np.float32)
        if clip.confidence is not None:  # how well the two eyes agree
            reliability *= (resize(clip.confidence[index], *grid) / np.float32(255)) ** 2
            clear = reliability * shrink_mask(surfaces.tissue[index], TRACKING.surfaces.tool_margin_samples)
        weight[index], weight_near_tools[index] = (
            (sample_bilinear(each, pixels[index]) ** 2 * (confidence[index] + 1) / 2 + 1e-4) * seen[index]
            for each in (clear, reliability)
        )
        depth[index] = reliefs[index].depth_at(pixels[index])
        frame_weight = (weight[index] + 1e-7 * (pixels[index, :, 0] > -grid[0]) + 1e-20)[:, None]
        return surfaces.cameras[index].unproject(pixels[index], depth[index]) * frame_weight, frame_weight

    total, total_weight = np.zeros((seen.shape[1], 3)), np.zeros((seen.shape[1], 1))
    for weighted_points, frame_weight in map_in_parallel(measure_depth, range(len(clip))):
        total += weighted_points
        total_weight += frame_weight
    rest_points = total / total_weight

    rest_depth, change, noise = np.zeros((3, *depth.shape), np.float32)

    def measure_bias(sigma: float, index: int) -> Float[np.ndarray, " track"]:
        offset = depth[index] - surfaces.cameras[index].project(rest_points)[1].clip(depth[index] / 2, 2 * depth[index])
        return weight[index] * (offset - _local_mean(offset, weight[index], sigma, pixels[index], reliefs[index]))

    # Unbias the rest positions: a track that a tool hides while the tissue is pressed would rest too near.
    axes = np.array([camera.rotation[:, 2] for camera in surfaces.cameras])
    for sigma in options.rest_sigmas_samples:
        biases = np.stack(list(map_in_parallel(partial(measure_bias, sigma), range(len(clip)))))
        rest_points += biases.T @ axes / (weight.sum(0)[:, None] + 1e-6)

    def measure_change(index: int) -> None:
        camera = surfaces.cameras[index]
        local_mean = partial(_local_mean, pixels=pixels[index], relief=reliefs[index])
        rest_depth[index] = camera.project(rest_points)[1].clip(depth[index] / 2, 2 * depth[index])
        offset, weights = depth[index] - rest_depth[index], weight[index]
        residual = offset - local_mean(offset, weights, options.noise_sigma_samples / 2)
        scale = 4 * np.median(np.abs(residual[weights > 0])) + 1e-3 * rest_depth[index].mean() if weights.any() else 1
        robust_weights = weights / (
            1 + (residual / max(scale, options.min_outlier_fraction * rest_depth[index].mean())) ** 2
        )
        local_change = local_mean(offset, robust_weights, options.inpainting_sigma_samples)
        # Tissue that a tool presses or pulls comes to a peak beside it, which would pass for the tool's own depth.
        motion, excess = local_change - np.median(offset[weights > 0] if weights.any() else 0), offset - local_change
        at_peak = (motion * excess > 0) & (np.abs(motion) > options.min_peak_fraction * rest_depth[index].mean())
        at_peak &= weight_near_tools[index] > 1.01 * weight[index]  # in the margin round a tool
        if at_peak.any():
            steepness = excess[at_peak] / (options.peak_ratio * motion[at_peak])
            peak_weights = weight_near_tools[index, at_peak] / (1 + steepness**2) ** 2
            robust_weights[at_peak] = np.maximum(robust_weights[at_peak], peak_weights)
            local_change = local_mean(offset, robust_weights, options.inpainting_sigma_samples)
        change[index] = local_change + (offset - local_change) * (
            robust_weights / (0.5 * np.percentile(robust_weights, 75) + 1e-3)
        ).clip(0, 1)
        # Where stereo says little, the error is that of inpainting.
        local_variance = local_mean(residual**2, weights, options.noise_sigma_samples) + (scale / 4) ** 2
        noise[index] = np.sqrt(local_variance / local_mean(robust_weights, seen[index], 1).clip(0.02, 1))

    list(map_in_parallel(measure_change, range(len(clip))))
    # Interpolate in time where neighbours cannot help: under another layer, out of view, or in a frame without depth.
    has_depth = surfaces.known.reshape(len(clip), -1).any(axis=1, keepdims=True)
    interpolate_gaps(
        change[..., None], seen & has_depth, covered | ~has_depth | ~surfaces.cameras[0].contains(pixels, depth)
    )
    if clip.confidence is not None:
        noise *= options.stereo_noise_factor
    neighbours = Neighbours(rest_points)
    filtered = rest_depth + _denoise_change(change, neighbours)
    flattened = _flatten_noisy_relief(rest_points, (noise**2 * weight).sum(0) / (weight.sum(0) + 1e-20), neighbours)
    filtered += np.stack([(flattened - rest_points) @ camera.rotation[:, 2] for camera in surfaces.cameras])
    return np.where(
        seen,
        filtered.clip(depth / TRACKING.hidden.max_depth_ratio**2, depth * TRACKING.hidden.max_depth_ratio**2),
        depth,
    ), noise


def halve_size(size: tuple[int, int]) -> tuple[int, int]:
    """Return the size of the half-size grid, on each sample of which about one track falls."""
    return max(size[0] // 2, 1), max(size[1] // 2, 1)


def _denoise_change(change: PerTrack, neighbours: Neighbours) -> PerTrack:
    """Split the change into its principal components in time, and Wiener-filter each by band of spatial detail.

    The noise's power is estimated from the weaker half of the components.
    """
    options = TRACKING.depth
    if len(change) < options.min_frames:
        return change
    modes = np.linalg.eigh((change @ change.T).astype(np.float64))[1][:, ::-1][:, : options.max_modes].astype(
        np.float32
    )
    maps = change.T @ modes
    kept = np.zeros_like(maps)
    for iterations in (*options.band_iterations, 0):
        band = maps - neighbours.blurred(maps, iterations) if iterations else maps
        maps, power = maps - band, neighbours.blurred(band**2, 8 + iterations)
        noise = options.min_power_ratio * power[:, power.shape[1] // 2 :].mean(1, keepdims=True)
        kept += band * (1 - noise / (power + 1e-30)).clip(0)
    return modes @ kept.T


def _flatten_noisy_relief(
    positions: Float[np.ndarray, "track 3"], variance: Float[np.ndarray, " track"], neighbours: Neighbours
) -> Float[np.ndarray, "track 3"]:
    """Flatten relief that is no larger than the noise which follows the tissue, and so survives a mean over time."""
    detail = neighbours.detail(positions, TRACKING.depth.relief_iterations)
    power, noise = neighbours.blurred(np.column_stack([(detail**2).sum(1), variance]), 8).T
    return (
        positions - detail * np.minimum(TRACKING.depth.persistent_noise_fraction * noise / (power + 1e-30), 1)[:, None]
    )


def _local_mean(
    values: np.ndarray, weights: np.ndarray, sigma: float, pixels: np.ndarray, relief: Relief
) -> np.ndarray:
    """Return, for each track, the weighted mean of nearby tracks on its layer. `sigma` is on the half-size grid."""
    grid = relief.depth.shape[1], relief.depth.shape[0]
    if relief.cuts.exist:
        total, weight = splat_points(values[:, None], 4 * weights, pixels, grid)
        return sample_nearest(
            relief.cuts.weighted_blur(total / (weight[..., None] + 1e-9), weight, 2 * sigma)[..., 0], pixels
        )
    pixels = rescale_pixels(pixels, grid, halve_size(grid))
    total, weight = splat_points(values[:, None], weights, pixels, halve_size(grid))
    return sample_bilinear(weighted_blur(total / (weight[..., None] + 1e-9), weight, sigma)[..., 0], pixels)
