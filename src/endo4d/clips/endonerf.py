"""The EndoNeRF layout: images/, masks/, depth/ and poses_bounds.npy. See docs/formats.md."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import tifffile
from jaxtyping import Bool, Float32, Int, UInt8
from PIL import Image

from endo4d.clips import pixels
from endo4d.clips.axes import TO_OPENCV, find_axes
from endo4d.clips.clip import Clip, is_held_out
from endo4d.clips.decode import stored_size
from endo4d.clips.numbering import by_frame_number, paired_files, visible_files
from endo4d.clips.options import ReadOptions
from endo4d.clips.poses import pose_table, read_lens, read_pose_table, rigid_poses
from endo4d.errors import Endo4dError

POSE_FILES = ("poses_bounds.npy", "pose_bounds.npy")  # the data set's README has the second spelling
MAX_CLIP_PIXELS = 2_000_000_000
"""At 8 bytes a pixel, with depth, this is 16 GB."""


def pose_file(root: Path) -> Path | None:
    return next((root / name for name in POSE_FILES if (root / name).is_file()), None)


def read_endonerf(root: Path, options: ReadOptions) -> Clip:
    warnings: list[str] = []
    images = by_frame_number(root / "images", warnings)
    if (poses_path := pose_file(root)) is None:
        raise Endo4dError(root / POSE_FILES[0], "is missing", "add it: the EndoNeRF layout keeps the cameras there")
    table = read_pose_table(poses_path, images)
    numbers, positions = list(images), options.positions(len(images))
    training = np.flatnonzero(~is_held_out(positions, options.holdout))
    poses = rigid_poses(table, positions, poses_path)
    poses[:, :3, 3] *= options.depth_scale or 1

    paths = [images[numbers[position]] for position in positions]
    _check_length(root, len(paths), *stored_size(paths[0]))
    width, height = pixels.common_size(paths)
    lens = read_lens(table[positions[training], :, 4], width, height, options.focal, poses_path, warnings)

    def files_in(name: str) -> list[Path]:
        return paired_files(root / name, numbers, positions, warnings) if visible_files(root / name) else []

    mask_paths, depth_paths = files_in("masks") or files_in("gt_masks"), files_in("depth")
    color = pixels.read_colors(paths, width, height)
    if mask_paths:
        tissue = pixels.read_tissue(mask_paths, width, height, options.mask_white)
        _check_masks(mask_paths[0].parent, color, tissue, training, options, warnings)
    else:
        tissue = np.ones(color.shape[:3], bool)
        warnings.append(f"{root}: no masks in masks/ or gt_masks/, so tools will be fitted as tissue")

    depth = _known_depth(depth_paths, tissue, training, warnings, scale=options.depth_scale or 1)
    if depth is None and options.depth_scale is not None:
        raise Endo4dError("--depth-scale", f"{root / 'depth'} has no depth to scale", "add depth, or drop the flag")
    measured = depth is not None
    if not measured:
        depth = _known_depth(files_in("monodepth"), tissue, training, warnings, inverse=True)
    if options.depth_scale is None:
        cause = "depth has no stated unit (give it with --depth-scale)" if measured else "there is no measured depth"
        warnings.append(f"{root}: {cause}, so lengths are relative, not mm")

    clip = Clip(
        color=color,
        tissue=tissue,
        depth=depth,
        unit="relative" if options.depth_scale is None else "mm",
        lens=lens,
        world_from_camera=poses,
        frames=positions,
        depth_is_prior=depth is not None and not measured,
    )
    axes, note = (options.pose_axes, None) if options.pose_axes else find_axes(clip, training)
    if note:
        warnings.append(f"{poses_path}: {note}")
    return replace(clip, world_from_camera=poses @ TO_OPENCV[axes], warnings=tuple(warnings))


def write_endonerf(clip: Clip, folder: str | Path) -> None:
    """Poses are in OpenCV axes and white masks tools. The layout records no unit: read mm with `depth_scale=1`."""
    folder = Path(folder)
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise Endo4dError(folder, "is not an empty folder", "name a new one")
    if not np.isclose(clip.lens.fx, clip.lens.fy, rtol=1e-3):
        raise Endo4dError(folder, "the EndoNeRF layout has one focal length, but fx and fy differ", "resample the clip")

    def path(name: str, frame: int, suffix: str) -> Path:
        (folder / name).mkdir(parents=True, exist_ok=True)
        return folder / name / f"{frame:06}{suffix}"

    for index, frame in enumerate(clip.frames):
        Image.fromarray(clip.color[index]).save(path("images", frame, ".png"), compress_level=1)
        Image.fromarray(~clip.tissue[index] * np.uint8(255)).save(path("masks", frame, ".png"))
        if clip.depth is not None:
            depth = clip.depth[index]
            if clip.depth_is_prior:
                depth = np.divide(pixels.INVERSE_DEPTH_SCALE, depth, out=np.zeros_like(depth), where=depth > 0)
            tifffile.imwrite(path("monodepth" if clip.depth_is_prior else "depth", frame, ".tiff"), depth)
    far = np.ones(len(clip)) if clip.depth is None else clip.depth.max(axis=(1, 2))
    np.save(folder / POSE_FILES[0], pose_table(clip.lens, clip.world_from_camera, far))


def _check_length(root: Path, count: int, width: int, height: int) -> None:
    if count * width * height > MAX_CLIP_PIXELS:
        raise Endo4dError(
            root / "images",
            f"{count} frames of {width}x{height} are past the limit of {MAX_CLIP_PIXELS / 1e9:g} billion pixels a clip",
            f"choose at most {MAX_CLIP_PIXELS // (width * height)} with --frames, or scale them down",
        )


def _check_masks(
    folder: Path,
    color: UInt8[np.ndarray, "frame row col 3"],
    tissue: Bool[np.ndarray, "frame row col"],
    training: Int[np.ndarray, " n"],
    options: ReadOptions,
    warnings: list[str],
) -> None:
    other = "tool" if options.mask_white == "tissue" else "tissue"
    remedy = f"if white means {other} in these masks, give --mask-white {other}"
    with_tissue = [index for index in training if tissue[index].any()]
    if not with_tissue:
        raise Endo4dError(folder, "every training frame is fully masked, so no tissue is left to fit", remedy)
    sample = with_tissue[:: 1 + len(with_tissue) // 16], slice(None, None, 4), slice(None, None, 4)
    if pixels.looks_inverted(color[sample], tissue[sample]):
        share = 1 - tissue[sample].mean()
        warnings.append(f"{folder}: the masks look inverted, and hide {share:.0%} of the view; {remedy}")


def _known_depth(
    paths: list[Path],
    tissue: Bool[np.ndarray, "frame row col"],
    training: Int[np.ndarray, " n"],
    warnings: list[str],
    scale: float = 1.0,
    inverse: bool = False,
) -> Float32[np.ndarray, "frame row col"] | None:
    if not paths:
        return None
    depth = pixels.read_depth_maps(paths, tissue, scale, inverse)
    if any(depth[index][tissue[index]].any() for index in training):
        return depth
    warnings.append(f"{paths[0].parent}: no training frame has a known depth on tissue, so the folder is ignored")
    return None
