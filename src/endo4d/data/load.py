"""Decodes `Footage` into a `DecodedClip`: one pinhole camera, the working size, one unit, and OpenCV's axes.

`Footage` is a source as its reader found it, not yet decoded. `Recording` calls this for each part that is needed.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from itertools import chain

import cv2
import numpy as np
from jaxtyping import Bool, Float, Float32, Int, UInt8

from endo4d.backends.threads import map_in_parallel
from endo4d.data import pixels
from endo4d.data.axes import TO_OPENCV, check_axes
from endo4d.data.clip import DecodedClip, is_held_out
from endo4d.data.decoding_options import DECODING
from endo4d.data.footage import Footage, MapSeries
from endo4d.data.images import Indices, check_clip_size
from endo4d.data.optics import Pinhole, Size
from endo4d.data.options import ReadOptions
from endo4d.data.pose_flow import match_frame_pairs
from endo4d.data.pose_lag import compensate_pose_lag, find_lag
from endo4d.data.provenance import Provenance
from endo4d.errors import Endo4dError, NothingToFit
from endo4d.imaging.points import rescale_pixels

FrameCallback = Callable[[int, UInt8[np.ndarray, "row col 3"]], None]
"""Receives a frame's index and its left image in the pinhole camera, at the source's size."""


def load(
    footage: Footage,
    options: ReadOptions,
    warnings: list[str],
    *,
    is_part: bool = False,
    on_frame: FrameCallback | None = None,
) -> DecodedClip:
    """Decode all the frames of `footage`, with their masks, depth and poses.

    `is_part` marks the clip as one window of a longer source. `on_frame` spares the caller a second decoding.
    """
    images, view = footage.images, footage.view
    check_clip_size(images, options)
    size, all_indices = options.working_size(*images.size), np.arange(len(images.positions))
    training, shape = all_indices[~is_held_out(images.positions, options.holdout)], (len(all_indices), *size[::-1])
    maps = read_tissue_masks(footage.masks, view, all_indices, size)
    tissue = np.stack(list(maps)) if footage.masks else np.broadcast_to(next(maps), shape)
    depth = _read_usable_depth(footage.depth, view, tissue, training, warnings)
    is_measured = depth is not None
    if not is_measured:
        depth = _read_usable_depth(footage.prior, view, tissue, training, warnings)

    wants_right = depth is None or is_measured
    both_eyes = images.stereo and wants_right
    color = [np.empty((*shape, 3), np.uint8) for _ in range(1 + both_eyes)]

    def store(index: int, eyes: Sequence[np.ndarray]) -> None:
        for eye, frames in enumerate(color):
            frames[index] = _resize(image := view.color(eyes[eye], eye), size)
            if on_frame and eye == 0:
                on_frame(index, image)

    list(map_in_parallel(lambda job: store(*job), enumerate(images.read(all_indices))))
    right = color[1] if both_eyes else _read_resized_maps(footage.right, all_indices, size) if wants_right else None
    needs_stereo_depth = right is not None and not is_measured
    if footage.masks:
        _check_masks(footage.masks, color[0], tissue, training, warnings)

    scale = (options.depth_scale or footage.mm_per_depth) if is_measured else None
    baseline = (
        get_checked_baseline(footage, None if footage.depth else options.depth_scale)
        if needs_stereo_depth or is_measured
        else None
    )
    if options.depth_scale and not (is_measured or baseline or footage.depth):
        raise Endo4dError("--depth-scale", f"{images.subject} has no depth to scale", "add depth, or drop the flag")
    if depth is not None and scale:
        depth *= np.float32(scale)
    elif is_measured and footage.depth and not footage.prepared:
        cause = "depth has no stated unit (give it with --depth-scale)"
        warnings.append(f"{footage.depth.subject}: {cause}, so lengths are relative, not mm")

    seconds = footage.seconds(options.fps)
    maps_by_name = {
        "masks": footage.masks,
        "depth": None if depth is None else footage.depth if is_measured else footage.prior,
    }
    clip = DecodedClip(
        color=color[0],
        tissue=tissue,
        depth=depth,
        unit="mm" if scale or (baseline and not is_measured) else "relative",
        lens=view.camera.resized(*size) if size != images.size else view.camera,
        world_from_camera=np.tile(np.eye(4), (len(all_indices), 1, 1)),
        frames=images.positions,
        depth_is_prior=depth is not None and not is_measured,
        confidence=_read_resized_maps(footage.confidence, all_indices, size) if depth is not None else None,
        right=right,
        baseline=baseline,
        seconds=seconds,
        clock=_compute_uneven_times(images.positions, seconds),
        source_lens=view.camera if size != images.size else None,
        points=None if footage.points is None else footage.points * (scale or 1),
        has_masks=footage.masks is not None,
        has_poses=footage.poses is not None,
        rigid=footage.rigid,
        is_prepared=footage.prepared,
        is_part=is_part,
        provenance=Provenance(
            focal_is_assumed=view.focal_is_assumed,
            parallax=footage.parallax,
            focal_error=footage.focal_error,
            tools_are_rough=footage.tools_are_rough and footage.masks is not None,
            shared_motion_is_open=bool(footage.poses and footage.poses.leave_motion_open),
        ),
        stored_eye=view.stored_eye,
        deformation=np.stack(list(footage.deformation.read(all_indices))) if footage.deformation else None,
        tracks=None if footage.tracks is None else rescale_pixels(footage.tracks, images.size, size),
        about={"format": footage.layout, "pictures": images.about, "camera": view.about}
        | {name: series.about for name, series in maps_by_name.items() if series}
        | footage.about,
    )
    return replace(_attach_poses(clip, footage, scale, training, options, warnings), warnings=tuple(warnings))


def full_colors(footage: Footage, indices: Indices) -> Iterator[UInt8[np.ndarray, "row col 3"]]:
    """Yield the left eye's images in the pinhole camera, at the source's size."""
    return map(footage.view.color, footage.images.read_left(indices))


def read_tissue_masks(
    masks: MapSeries | None, view: Pinhole, indices: Indices, size: Size
) -> Iterator[Bool[np.ndarray, "row col"]]:
    """Yield tissue masks on the pinhole's grid at `size`. Without `masks`, all that the recording covers is tissue."""
    full_size = view.camera.width, view.camera.height
    covered = pixels.resize_tissue(view.tissue(np.ones(full_size[::-1], bool)), size)
    if masks is None:
        yield from (covered for _ in indices)
        return
    for tissue in masks.read(indices):
        if masks.recorded and view.maps:
            tissue = view.tissue(pixels.resize_tissue(tissue, full_size))
        yield pixels.resize_tissue(tissue, size) & covered


def read_depth_maps(
    series: MapSeries, view: Pinhole, tissue: Bool[np.ndarray, "frame row col"]
) -> Float32[np.ndarray, "frame row col"]:
    """Return depth on the pinhole's grid at the size of `tissue`, without outliers; 0 = unknown."""
    maps = np.empty(tissue.shape, np.float32)

    def store(index: int, depth: np.ndarray) -> None:
        if series.recorded and view.maps:
            depth = view.depth(pixels.resize_depth(depth, view.camera.width, view.camera.height))
        maps[index] = pixels.drop_depth_outliers(pixels.resize_depth(depth, *tissue.shape[:0:-1]), tissue[index])

    list(map_in_parallel(lambda job: store(*job), enumerate(series.read(range(len(tissue))))))
    return maps


def _resize(image: np.ndarray, size: Size) -> np.ndarray:
    return image if image.shape[1::-1] == size else cv2.resize(image, size, interpolation=cv2.INTER_AREA)


def _read_usable_depth(
    series: MapSeries | None, view: Pinhole, tissue: np.ndarray, training: Int[np.ndarray, " n"], warnings: list[str]
) -> Float32[np.ndarray, "frame row col"] | None:
    """Return the depth maps, or None with a warning if the training frames know too little depth on tissue."""
    if series is None:
        return None
    depth = read_depth_maps(series, view, tissue)
    known = np.array([np.count_nonzero(depth[index][tissue[index]]) for index in training])
    if not known.any():
        cause = "no training frame has a known depth on tissue"
    elif known.max() < min(
        DECODING.maps.min_known_depth_pixels,
        DECODING.maps.min_known_depth_fraction * tissue[training].sum((1, 2)).max(),
    ):
        cause = f"too little depth to set a scale, with at most {known.max()} known on a frame's tissue"
    else:
        return depth
    warnings.append(f"{series.subject}: {cause}, so the folder is ignored")
    return None


def _read_resized_maps(
    series: MapSeries | None, all_indices: Indices, size: Size
) -> UInt8[np.ndarray, "frame row col *channel"] | None:
    if series is None:
        return None
    first = next(maps := (_resize(values, size) for values in series.read(all_indices)))
    return np.fromiter(
        chain([first], maps), (first.dtype, first.shape), len(all_indices)
    )  # stacking would hold them twice


def get_checked_baseline(footage: Footage, mm_per_unit: float | None) -> float | None:
    """Return the stereo baseline in mm, if known. An implausible one is refused, or ignored if the source has depth."""
    if (baseline := footage.view.baseline_mm(mm_per_unit)) is None:
        return None
    if DECODING.lens.min_baseline_mm <= abs(baseline) <= DECODING.lens.max_baseline_mm:
        return baseline
    if footage.depth:
        return None
    cause = f"its stereo baseline ({footage.view.about}) would be {abs(baseline):.3g} mm, which no endoscope has"
    raise Endo4dError(footage.images.subject, cause, "give T's unit with --depth-scale, such as 1000 for metres")


def _compute_uneven_times(
    positions: np.ndarray, seconds: Float[np.ndarray, " frame"] | None
) -> Float[np.ndarray, " frame"] | None:
    """Return each frame's time in typical frame periods, or None if the timestamps are evenly spaced."""
    if seconds is None or len(seconds) < 3:
        return None
    periods = np.diff(seconds) / np.diff(positions)
    median_period = np.median(periods)
    return (
        None
        if np.abs(periods / median_period - 1).max() < DECODING.timestamps.tolerance_frames
        else positions[0] + (seconds - seconds[0]) / median_period
    )


def _check_masks(
    masks: MapSeries, color: np.ndarray, tissue: np.ndarray, training: np.ndarray, warnings: list[str]
) -> None:
    """Refuse masks that leave no tissue, and warn of masks that look inverted."""
    other = "tool" if masks.white == "tissue" else "tissue"
    remedy = f"if white means {other} in these masks, give --mask-white {other}"
    with_tissue = [index for index in training if tissue[index].any()]
    if not with_tissue:
        raise NothingToFit(masks.subject, "every training frame is fully masked, so no tissue is left to fit", remedy)
    sample = with_tissue[:: 1 + len(with_tissue) // 16], slice(None, None, 4), slice(None, None, 4)
    if pixels.is_mask_inverted(color[sample], tissue[sample]):
        masked_fraction = 1 - tissue[sample].mean()
        warnings.append(
            f"{masks.subject}: the masks look inverted, and hide {masked_fraction:.0%} of the view; {remedy}"
        )


def _attach_poses(
    clip: DecodedClip,
    footage: Footage,
    scale: float | None,
    training: np.ndarray,
    options: ReadOptions,
    warnings: list[str],
) -> DecodedClip:
    """Return the clip with the source's poses converted to the pinhole camera, OpenCV's axes and the clip's unit.

    Poses that move are checked against optical flow for their axes and their lag. The lag is recorded, not applied.
    """
    if (poses := footage.poses) is None:
        if options.pose_lag:
            raise Endo4dError("--pose-lag", f"{footage.images.subject} has no poses", "drop the flag")
        return clip
    stored = poses.world_from_camera.copy()
    stored[:, :3, 3] *= poses.mm_per_unit or scale or 1
    left_from_pinhole = np.eye(4) if footage.prepared else footage.view.left_from_pinhole(clip.baseline)
    stated, lag, note = options.pose_axes or poses.axes, options.pose_lag or 0.0, None
    axes = stated or "opencv"
    if not np.allclose(stored[training], stored[training[0]], rtol=0, atol=1e-9):
        pairs = match_frame_pairs(as_stored := replace(clip, world_from_camera=stored), training)
        if options.pose_lag is None and not footage.prepared:
            lag = find_lag(as_stored, pairs, [TO_OPENCV[stated]] if stated else list(TO_OPENCV.values()))
        axes, note = check_axes(compensate_pose_lag(stored, clip.frames, lag), pairs, stated)
    if lag and options.pose_lag is None:
        cause = f"the poses are {abs(lag):.1f} frames {'behind' if lag > 0 else 'ahead of'} the images"
        warnings.append(f"{poses.subject}: {cause}; that is allowed for, and --pose-lag overrides the lag")
    if note:
        warnings.append(f"{poses.subject}: {note}")
    about = {"poses": f"from {poses.subject.name}, in {axes} axes", **clip.about}
    provenance = replace(clip.provenance, pose_axes=axes, pose_lag=lag)
    return replace(
        clip, world_from_camera=stored @ TO_OPENCV[axes] @ left_from_pinhole, about=about, provenance=provenance
    )
