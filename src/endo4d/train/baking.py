"""Bake a deformation field into a table of motion: the positions of some thousand nodes in each training frame.

The field is smooth, so it follows the tracks only to about half a pixel, and not at all at a break (a tear, or the edge
of a sliding layer). The table adds the tracks' residuals, and stores standard deviations for error bars. A fit bakes
the table once the field is trained. A run that was saved without one has its field sampled when it is read.
"""

import numpy as np
from jaxtyping import Bool, Float, Float32, Int
from scipy.sparse import csr_array

from endo4d.backends.gaussians import LOG_SCALE, MEAN, RowArray
from endo4d.backends.threads import map_in_parallel
from endo4d.data.clip import DecodedClip
from endo4d.estimate.shape.folds import estimate_fold_stds
from endo4d.estimate.tracks.neighbours import Neighbours
from endo4d.geometry.nearest import build_tree
from endo4d.geometry.timeline import KeyTimes
from endo4d.model.field import Field
from endo4d.model.motion import Deviations, MotionFunction, MotionTable, build_blend_matrix, order_by_locality
from endo4d.model.options import MODEL
from endo4d.model.scene import Scene
from endo4d.train.guide import Guide
from endo4d.train.options import TRAINING


def bake_motion_table(motion: Field | MotionTable, guide: Guide, clip: DecodedClip, extent: float) -> MotionTable:
    """Return the table at the training frames: `motion` at some of the `guide`'s 3D tracks, corrected by them."""
    options = TRAINING.table
    pixel_size, side = float(np.median(clip.distances)) / clip.lens.fx, max(clip.lens.width, clip.lens.height)
    cubic_fraction = (motion.shape if isinstance(motion, Field) else motion).timeline.cubic_share
    canonical, times = guide.canonical.numpy(), guide.times.numpy().astype(float)
    tracked, predicted = canonical + guide.offsets.numpy(), motion.carry(canonical, times)
    usable = np.ones(len(canonical), bool) if guide.strays is None or guide.strays.all() else ~guide.strays.numpy()
    # Tracks from two keyframes can share a mean position yet lie apart, so neighbours are those that stay together.
    frames = clip.sample_indices(options.path_frames)
    path_features = np.hstack(list(tracked[frames])) / np.float32(len(frames) ** 0.5)
    track_weights, neighbours = np.zeros(len(canonical), np.float32), Neighbours(path_features)
    if guide.breaks is not None and guide.breaks.numpy()[usable].any():
        track_weights[usable] = _weigh_breaks(guide, predicted, usable, pixel_size, extent)
        predicted += track_weights[:, None] * (tracked - predicted)
    predicted += _smooth_residuals(guide, tracked - predicted, neighbours, pixel_size)
    subsampled, spacing = _subsample_voxels(
        canonical[usable], pixel_size * max(options.spacing_fraction * side, options.min_spacing_px)
    )
    nodes = np.union1d(np.flatnonzero(usable)[subsampled], np.flatnonzero(track_weights))
    nodes = nodes[order_by_locality(canonical[nodes])]
    positions, offsets, deviations = canonical[nodes], predicted.take(nodes, 1) - canonical[nodes], None
    if guide.deviations is not None:
        residuals = np.divide(np.subtract(tracked, predicted, out=predicted), np.float32(pixel_size), out=predicted)
        residuals -= np.median(residuals, axis=0)  # an offset that never changes is no error of motion
        std_nodes = np.flatnonzero((np.arange(len(nodes)) % options.std_node_stride == 0) | (track_weights[nodes] > 0))
        corrections, values = _correct_nodes(
            guide, tracked, residuals, neighbours, path_features, nodes, std_nodes, spacing, pixel_size
        )
        if clip.provenance.parallax:
            values[..., 1] = np.hypot(
                values[..., 1], estimate_fold_stds(clip, tracked[:, nodes[std_nodes]]) / pixel_size
            )
        deviations = Deviations(std_nodes, values, pixel_size)
        offsets += corrections
        if len(times) >= 2 * options.jitter_frames:  # a shorter clip cannot tell jitter from motion
            offsets -= _find_depth_jitter(positions + offsets, guide.eyes.numpy(), times)
    return MotionTable(KeyTimes(tuple(times.tolist()), cubic_fraction), positions, offsets, deviations)


def get_motion_table(scene: Scene, times: list[float]) -> MotionTable:
    """Return the scene's own table of motion, or else one sampled from its field at these times."""
    if scene.motion or not scene.field:
        return scene.motion or MotionTable.still()
    timeline = KeyTimes(tuple(sorted(set(times))), scene.field.shape.timeline.cubic_share)
    return sample_field(scene.field.carry, timeline, scene.rows.detach().numpy())


def sample_field(carry: MotionFunction, timeline: KeyTimes, rows: RowArray) -> MotionTable:
    """Return a table of a motion that no tracks guided. The nodes are sampled from the Gaussians' own density."""
    random, rows = np.random.default_rng(0), rows[np.isfinite(rows).all(1)]
    if not len(rows):
        return MotionTable.still()
    sampled = rows[np.linspace(0, len(rows) - 1, TRAINING.table.sampled_nodes).round().astype(int)]
    noise = np.exp(sampled[:, LOG_SCALE].max(1, keepdims=True)) * random.standard_normal((len(sampled), 3), np.float32)
    positions = sampled[:, MEAN] + noise
    return MotionTable(timeline, positions, carry(positions, timeline.times) - positions)


def _weigh_breaks(
    guide: Guide,
    predicted: Float32[np.ndarray, "time track 3"],
    usable: Bool[np.ndarray, " track"],
    pixel_size: float,
    extent: float,
) -> Float[np.ndarray, " usable"]:
    """Return the weight, from 0 to 1, with which each usable track replaces the field. It is 0 away from breaks."""
    assert guide.breaks is not None
    options = TRAINING.breaks
    frames = np.unique(np.linspace(0, len(predicted) - 1, options.residual_frames).round().astype(int))
    positions = guide.canonical.numpy()[usable]
    tracked = positions + guide.offsets.numpy()[frames][:, usable]
    errors = (predicted[frames][:, usable] - tracked) / pixel_size
    rays = _normalise(tracked - guide.eyes.numpy()[frames, None])
    squares = _dot(errors, errors) - (1 - options.depth_residual_weight**2) * _dot(errors, rays) ** 2
    rms_error = np.sqrt(squares.mean(0).clip(0))
    break_distance = build_tree(positions[guide.breaks.numpy()[usable]]).query(positions)[0]
    track_std = 0 if guide.deviations is None else guide.deviations.numpy()[:, usable, 0].mean(0) / pixel_size
    min_residual = max(options.min_residual_px, options.min_residual_over_median * np.median(rms_error))
    failing = (rms_error / np.maximum(min_residual, track_std) - 1).clip(0, 1) * (
        break_distance < options.radius_extents * extent
    )
    return (4 * Neighbours(positions).blurred(failing[:, None], options.margin_iterations)[:, 0] - 0.5).clip(0, 1)


def _smooth_residuals(
    guide: Guide, residuals: Float32[np.ndarray, "time track 3"], neighbours: Neighbours, pixel_size: float
) -> Float32[np.ndarray, "time track 3"]:
    """Return the part of the field's residual that many neighbouring tracks share.

    That part comes from too few training steps and not from noise, so it can be trusted along the ray too.
    """
    options = TRAINING.table
    weights = 1 / (1 + _dot(residuals, residuals) / np.float32(options.max_correction_px * pixel_size) ** 2)
    if guide.deviations is not None:
        weights /= 1 + (guide.deviations.numpy()[..., 0] / np.float32(options.half_weight_std_px * pixel_size)) ** 2
    weighted = np.concatenate([residuals * weights[..., None], weights[..., None]], 2).swapaxes(0, 1)
    weighted = (
        neighbours.blurred(weighted.reshape(len(weighted), -1), options.smoothing_iterations)
        .reshape(weighted.shape)
        .swapaxes(0, 1)
    )
    return weighted[..., :3] / (weighted[..., 3:] + np.float32(0.02))


def _find_depth_jitter(
    paths: Float32[np.ndarray, "time node 3"],
    camera_positions: Float32[np.ndarray, "time 3"],
    times: Float[np.ndarray, " time"],
) -> Float32[np.ndarray, "time node 3"]:
    """Return the high-frequency motion along the rays that has no counterpart across them.

    Motion across the rays is measured far more accurately, so the excess is taken to be depth noise.
    """
    options = TRAINING.table
    count, smoother = options.jitter_frames, np.zeros((len(times),) * 2, np.float32)
    for index, row in enumerate(smoother):  # Savitzky-Golay: a parabola through the nearby frames
        first = min(max(index - count // 2, 0), len(times) - count)
        row[first : first + count] = np.linalg.pinv(np.vander(times[first : first + count] - times[index], 3))[-1]
    displacement, rays = paths - paths[0], _normalise(paths - camera_positions[:, None])
    along = _dot(high_pass := displacement - np.tensordot(smoother, displacement, 1), rays)
    powers = np.stack([(along**2).mean(0), (_dot(high_pass, high_pass) - along**2).mean(0)], 1)
    along_power, across_power = Neighbours(paths.mean(0)).blurred(powers, options.smoothing_iterations).T
    noise_fraction = (1 - options.max_depth_power_ratio * across_power / (along_power + 1e-30)).clip(0, 1)
    return rays * (along * noise_fraction)[..., None]


def _correct_nodes(
    guide: Guide,
    tracked: Float32[np.ndarray, "time track 3"],
    residuals: Float32[np.ndarray, "time track 3"],
    neighbours: Neighbours,
    path_features: Float32[np.ndarray, "track feature"],
    nodes: Int[np.ndarray, " node"],
    std_nodes: Int[np.ndarray, " std_node"],
    spacing: float,
    pixel_size: float,
) -> tuple[Float32[np.ndarray, "time node 3"], Float32[np.ndarray, "time std_node 3"]]:
    """Return the tracks' corrections to the nodes' motion across the ray, and the standard deviations of `std_nodes`.

    `residuals` and the standard deviations are in pixels, and the corrections in the clip's unit of length.
    """
    assert guide.deviations is not None
    options = TRAINING.table
    to_nodes = weigh_nearest(path_features, path_features[nodes], options.correction_sigma_spacings * spacing)
    to_std_nodes = weigh_nearest(
        path_features, path_features[nodes[std_nodes]], 2 * options.correction_sigma_spacings * spacing
    )
    displacement = ((tracked - tracked[0]) / np.float32(pixel_size)).swapaxes(0, 1)
    details = neighbours.detail(
        displacement.reshape(len(displacement), -1), TRAINING.node_std.roughness_iterations
    ).reshape(displacement.shape)
    corrections = np.empty((len(tracked), len(nodes), 3), np.float32)
    evidence = np.zeros((len(tracked), len(std_nodes), 5), np.float32)
    eyes, track_stds = guide.eyes.numpy(), guide.deviations.numpy()

    def correct_frame(index: int) -> None:
        residual, rays = residuals[index], _normalise(tracked[index] - eyes[index])
        track_std = track_stds[index] / np.float32(pixel_size)
        detail = details[:, index]
        along = _dot(residual, rays)
        # Inverse-variance weights: where two keyframes' tracks lie together, the more certain ones count.
        weight = 1 / (track_std[:, :1] ** 2 + 0.1)
        confidence = 1 / (1 + (track_std[:, :1] / options.half_weight_std_px) ** 2)
        corrections[index] = (
            to_nodes @ ((residual - along[:, None] * rays) * (confidence * weight)) / (to_nodes @ weight)
        )
        roughness = np.sqrt((_dot(detail, detail) - _dot(detail, rays) ** 2).clip(0))
        evidence[index, :, :4] = (
            to_std_nodes @ (np.column_stack([track_std, roughness, np.abs(along)]) * weight) / (to_std_nodes @ weight)
        )

    list(map_in_parallel(correct_frame, range(len(tracked))))
    # These two are unweighted: a confident new keyframe does not say where a lost keyframe's tissue went.
    if guide.doubts is not None:
        evidence[..., 0] = np.hypot(
            evidence[..., 0], (to_std_nodes @ guide.doubts.numpy().T).T / to_std_nodes.sum(1) / pixel_size
        )
    if guide.drifts is not None:
        evidence[..., 4] = np.sqrt((to_std_nodes @ guide.drifts.numpy().T ** 2).T / to_std_nodes.sum(1))
    corrections = np.nan_to_num(corrections).clip(-options.max_correction_px, options.max_correction_px)
    return corrections * np.float32(pixel_size), compute_deviations(evidence)


def compute_deviations(evidence: Float32[np.ndarray, "*n 5"]) -> Float32[np.ndarray, "*n 3"]:
    """Return the standard deviations across the ray and along it, and the drift. Everything is in pixels.

    The evidence is the tracker's own standard deviation across the ray and along it, the roughness (how far motion
    departs from that of the tissue around), the field's residual along the ray, and the drift.
    """
    options = TRAINING.node_std
    across, along, roughness, residual, drift = np.moveaxis(np.nan_to_num(evidence, nan=1e9), -1, 0)
    across_variance = (options.across_factor * across) ** 2 + options.roughness_factor**2 * across * roughness
    along_variance = (
        (options.along_factor * along) ** 2 + (options.residual_factor * residual) ** 2 + options.min_along_px**2
    )
    return np.stack([np.sqrt(across_variance), np.sqrt(along_variance), drift], -1)


def weigh_nearest(known: Float[np.ndarray, "known k"], queries: Float[np.ndarray, "n k"], sigma: float) -> csr_array:
    """Return a sparse matrix with, for each query, unnormalised Gaussian weights of its nearest known points."""
    distance, index = build_tree(known).query(
        np.nan_to_num(queries), range(1, min(MODEL.binding.asked, len(known)) + 1)
    )
    return build_blend_matrix(index, np.exp(-0.5 * (distance / sigma) ** 2).astype(np.float32), len(known))


def _subsample_voxels(points: Float32[np.ndarray, "n 3"], spacing: float) -> tuple[Int[np.ndarray, " kept"], float]:
    """Return the index of one point in each voxel, and the voxels' side, which grows until few enough are left."""
    while len(kept := np.unique(np.floor(points / spacing), axis=0, return_index=True)[1]) > TRAINING.table.max_nodes:
        spacing *= 1.2
    return kept, spacing


def _dot(first: Float[np.ndarray, "*n 3"], second: Float[np.ndarray, "*n 3"]) -> Float[np.ndarray, "*n"]:
    return first[..., 0] * second[..., 0] + first[..., 1] * second[..., 1] + first[..., 2] * second[..., 2]


def _normalise(vectors: Float[np.ndarray, "*n 3"]) -> Float[np.ndarray, "*n 3"]:
    return vectors / (np.sqrt(_dot(vectors, vectors))[..., None] + np.float32(1e-30))
