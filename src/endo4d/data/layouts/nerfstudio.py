"""nerfstudio's transforms.json, and its D-NeRF variant."""

import re
from pathlib import Path
from typing import Any

import numpy as np
from pydantic import Field, ValidationError

from endo4d.data.footage import Footage, StoredPoses, depth_layer, mask_layer, view_of
from endo4d.data.images import chosen_files
from endo4d.data.layouts.nerfstudio_lens import LensKeys, frames_camera, unused_keys
from endo4d.data.layouts.one_camera import shared_camera
from endo4d.data.numbering import child
from endo4d.data.optics import Calibration
from endo4d.data.options import ReadOptions
from endo4d.data.rigid import rigid_poses
from endo4d.data.text import parse_json, read_text
from endo4d.errors import Endo4dError, first_problem

_MM_PER_METRE = 1000


class _Frame(LensKeys):
    file_path: str
    transform_matrix: list[tuple[float, float, float, float]] = Field(min_length=3, max_length=4)
    depth_file_path: str | None = None
    mask_path: str | None = None
    time: float | None = None
    colmap_im_id: Any = None


class _Transforms(LensKeys):
    applied_transform: Any = None
    applied_scale: float = Field(1, gt=0, allow_inf_nan=False)
    """By which the positions were multiplied, and the depth was not."""
    frames: list[_Frame] = Field(min_length=1)


def matches(source: Path) -> bool:
    return _file(source) is not None


def _file(source: Path) -> Path | None:
    if source.is_file():
        return source if source.name.lower().startswith("transforms") and source.suffix.lower() == ".json" else None
    return child(source, "transforms.json", "transforms_train.json")


def read(source: Path, options: ReadOptions, warnings: list[str]) -> Footage:
    path = _file(source) or source
    try:
        top = _Transforms.model_validate(parse_json(read_text(path), path))
    except ValidationError as error:
        raise Endo4dError(path, first_problem(error), "correct that value") from error
    timed = all(frame.time is not None for frame in top.frames)
    every = sorted(top.frames, key=lambda frame: (frame.time if timed else 0, _numbers(frame.file_path)))
    positions = options.positions(len(every))
    frames = [every[position] for position in positions]

    def files(key: str) -> list[Path]:
        names = [getattr(frame, key) for frame in frames]
        if any(names) and not all(names):
            raise Endo4dError(path, f"only some frames have a {key}", "give one for every frame, or for none")
        paths = [path.parent / name.replace("\\", "/") for name in names if name]
        return [each if each.is_file() or each.suffix else each.with_suffix(".png") for each in paths]

    numbers = [(_numbers(frame.file_path) or [0])[-1] for frame in every]
    images = chosen_files(
        files("file_path"), numbers if numbers == sorted(set(numbers)) else range(len(every)), positions, options
    )

    def camera() -> Calibration:
        cameras = [frames_camera(path, top, frame, images.size, options.focal) for frame in frames]
        return shared_camera(cameras, path, "give one camera with --calibration", warnings)

    if unused := unused_keys([top, *frames]):
        warnings.append(f"{path}: {', '.join(unused[:8])} may describe the lens or the depth, but is not read")
    depth = depth_layer(files("depth_file_path"), images.size)
    is_metric = not _is_from_colmap(path, top)
    if depth and not is_metric and not options.depth_scale:
        warnings.append(f"{path}: it was made from a COLMAP model, whose scale is arbitrary")
    matrices = np.array([frame.transform_matrix[:3] for frame in frames])
    # The parser puts depth in the poses' unit by multiplying by 0.001, whatever that unit is.
    unit = _MM_PER_METRE * (options.depth_scale or 1) / top.applied_scale if depth else None
    return Footage(
        "nerfstudio",
        images,
        view_of(images, camera, options, warnings),
        StoredPoses(path, rigid_poses(matrices, positions, path), "opengl", unit),
        mask_layer(files("mask_path"), images.size, options.mask_white or "tissue"),
        depth,
        mm_per_depth=1 if is_metric else None,
    )


def _is_from_colmap(path: Path, top: _Transforms) -> bool:
    """By what `ns-process-data` leaves in and beside the file."""
    has_ids = any(frame.colmap_im_id is not None for frame in top.frames)
    return has_ids or top.applied_transform is not None or child(child(path.parent, "colmap"), "sparse") is not None


def _numbers(name: str) -> list[int]:
    return [int(digits) for digits in re.findall(r"\d{1,18}", Path(name).stem)]
