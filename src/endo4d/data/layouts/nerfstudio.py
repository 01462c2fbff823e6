"""Read nerfstudio's transforms.json, and its D-NeRF variant, in which each frame has a time."""

import re
from pathlib import Path
from typing import Any

import numpy as np
from pydantic import Field

from endo4d.data.footage import Footage, StoredPoses, choose_pinhole, open_depth_maps, open_masks
from endo4d.data.images import open_image_files
from endo4d.data.layouts.nerfstudio_lens import LensKeys, find_unused_keys, read_frame_camera
from endo4d.data.layouts.one_camera import choose_shared_camera
from endo4d.data.numbering import find_child
from endo4d.data.optics import Calibration
from endo4d.data.options import ReadOptions
from endo4d.data.rigid import make_rigid_poses
from endo4d.data.text import read_json, validate_content
from endo4d.errors import Endo4dError

_MM_PER_METRE = 1000


class _Frame(LensKeys):
    """One entry of `frames`."""

    file_path: str
    transform_matrix: list[tuple[float, float, float, float]] = Field(min_length=3, max_length=4)
    depth_file_path: str | None = None
    mask_path: str | None = None
    time: float | None = None
    colmap_im_id: Any = None


class _Transforms(LensKeys):
    """The top level of the file."""

    applied_transform: Any = None
    applied_scale: float = Field(1, gt=0, allow_inf_nan=False)
    """The factor by which the camera positions were multiplied. The depth was not."""
    frames: list[_Frame] = Field(min_length=1)


def matches(source: Path) -> bool:
    """Return whether the source is a transforms file, or a folder that holds one."""
    return _find_transforms_file(source) is not None


def _find_transforms_file(source: Path) -> Path | None:
    if source.is_file():
        return source if source.name.lower().startswith("transforms") and source.suffix.lower() == ".json" else None
    return find_child(source, "transforms.json", "transforms_train.json")


def read(source: Path, options: ReadOptions, warnings: list[str]) -> Footage:
    """Read the frames in order of time, or else of the numbers in their names. Poses are in OpenGL's axes."""
    path = _find_transforms_file(source) or source
    transforms = validate_content(_Transforms, read_json(path), path)
    has_times = all(frame.time is not None for frame in transforms.frames)
    all_frames = sorted(
        transforms.frames, key=lambda frame: (frame.time if has_times else 0, _parse_name_numbers(frame.file_path))
    )
    positions = options.positions(len(all_frames))
    frames = [all_frames[position] for position in positions]

    def list_paths(key: str) -> list[Path]:
        names = [getattr(frame, key) for frame in frames]
        if any(names) and not all(names):
            raise Endo4dError(path, f"only some frames have a {key}", "give one for every frame, or for none")
        paths = [path.parent / name.replace("\\", "/") for name in names if name]
        return [each if each.is_file() or each.suffix else each.with_suffix(".png") for each in paths]

    numbers = [(_parse_name_numbers(frame.file_path) or [0])[-1] for frame in all_frames]
    images = open_image_files(
        list_paths("file_path"),
        numbers if numbers == sorted(set(numbers)) else range(len(all_frames)),
        positions,
        options,
    )

    def read_camera() -> Calibration:
        cameras = [read_frame_camera(path, transforms, frame, images.size, options.focal) for frame in frames]
        return choose_shared_camera(cameras, path, "give one camera with --calibration", warnings)

    if unused := find_unused_keys([transforms, *frames]):
        warnings.append(f"{path}: {', '.join(unused[:8])} may describe the lens or the depth, but is not read")
    depth = open_depth_maps(list_paths("depth_file_path"), images.size)
    is_metric = not _is_from_colmap(path, transforms)
    if depth and not is_metric and not options.depth_scale:
        warnings.append(f"{path}: it was made from a COLMAP model, whose scale is arbitrary")
    matrices = np.array([frame.transform_matrix[:3] for frame in frames])
    # nerfstudio's parser converts depth to the poses' unit by multiplying by 0.001, whatever that unit is.
    mm_per_pose_unit = _MM_PER_METRE * (options.depth_scale or 1) / transforms.applied_scale if depth else None
    return Footage(
        "nerfstudio",
        images,
        choose_pinhole(images, read_camera, options, warnings),
        StoredPoses(path, make_rigid_poses(matrices, positions, path), "opengl", mm_per_pose_unit),
        open_masks(list_paths("mask_path"), images.size, options.mask_white or "tissue"),
        depth,
        mm_per_depth=1 if is_metric else None,
    )


def _is_from_colmap(path: Path, transforms: _Transforms) -> bool:
    """Return whether the poses came from COLMAP, by the traces that `ns-process-data` leaves in and beside the file."""
    has_ids = any(frame.colmap_im_id is not None for frame in transforms.frames)
    return (
        has_ids
        or transforms.applied_transform is not None
        or find_child(find_child(path.parent, "colmap"), "sparse") is not None
    )


def _parse_name_numbers(name: str) -> list[int]:
    return [int(digits) for digits in re.findall(r"\d{1,18}", Path(name).stem)]
