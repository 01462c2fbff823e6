"""nerfstudio's transforms.json, and its D-NeRF variant."""

import math
import re
from dataclasses import replace
from pathlib import Path

import numpy as np
from pydantic import BaseModel, Field, ValidationError

from endo4d.data.footage import Footage, StoredPoses, depth_layer, mask_layer, view_of
from endo4d.data.images import chosen_files
from endo4d.data.numbering import child
from endo4d.data.optics import Calibration, Lens
from endo4d.data.options import ReadOptions
from endo4d.data.rigid import rigid_poses
from endo4d.data.text import parse_json, read_text
from endo4d.errors import Endo4dError, first_problem

_MM_PER_METRE = 1000


class _Intrinsics(BaseModel):
    fl_x: float | None = None
    fl_y: float | None = None
    cx: float | None = None
    cy: float | None = None
    w: float | None = Field(None, gt=0, lt=1e6)
    h: float | None = Field(None, gt=0, lt=1e6)
    camera_angle_x: float | None = Field(None, gt=0, lt=math.pi)
    k1: float = 0
    k2: float = 0
    k3: float = 0
    k4: float = 0
    p1: float = 0
    p2: float = 0


class _Frame(_Intrinsics):
    file_path: str
    transform_matrix: list[tuple[float, float, float, float]] = Field(min_length=3, max_length=4)
    depth_file_path: str | None = None
    mask_path: str | None = None
    time: float | None = None


class _Transforms(_Intrinsics):
    camera_model: str = "OPENCV"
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
    lenses = [_calibration(path, top, frame, images.size, options.focal) for frame in frames if not options.calibration]
    if not all(np.allclose(each.left.matrix, lenses[0].left.matrix, rtol=0.01) for each in lenses):
        raise Endo4dError(path, "its intrinsics change between frames", "give one camera with --calibration")
    depth = depth_layer(files("depth_file_path"), images.size)
    matrices = np.array([frame.transform_matrix[:3] for frame in frames])
    # The parser puts depth in the poses' unit by multiplying by 0.001, whatever that unit is.
    unit = _MM_PER_METRE * (options.depth_scale or 1) if depth else None
    return Footage(
        "nerfstudio",
        images,
        view_of(images, lambda: lenses[0], options, warnings),
        StoredPoses(path, rigid_poses(matrices, positions, path), "opengl", unit),
        mask_layer(files("mask_path"), images.size, options.mask_white or "tissue"),
        depth,
        mm_per_depth=1,
    )


def _numbers(name: str) -> list[int]:
    return [int(digits) for digits in re.findall(r"\d{1,18}", Path(name).stem)]


def _calibration(
    path: Path, top: _Transforms, frame: _Frame, size: tuple[int, int], focal: float | None
) -> Calibration:
    own = top.model_copy(update=frame.model_dump(include=set(_Intrinsics.model_fields), exclude_unset=True))
    width, height = round(own.w or size[0]), round(own.h or size[1])
    fx = own.fl_x or (width / 2 / math.tan(own.camera_angle_x / 2) if own.camera_angle_x else focal)
    if fx is None:
        raise Endo4dError(path, "has no fl_x or camera_angle_x", "add one, or give --focal")
    # As in COLMAP, the first pixel is centred on (0.5, 0.5).
    cx, cy = (side / 2 - 0.5 if given is None else given - 0.5 for side, given in ((width, own.cx), (height, own.cy)))
    lens = Lens(fx, own.fl_y or fx, cx, cy, (own.k1, own.k2, own.p1, own.p2, own.k3))
    if top.camera_model.upper() == "OPENCV_FISHEYE":
        lens = replace(lens, distortion=(own.k1, own.k2, own.k3, own.k4), model="fisheye")
    elif top.camera_model.upper() not in ("OPENCV", "PINHOLE", "SIMPLE_PINHOLE", "SIMPLE_RADIAL", "RADIAL"):
        raise Endo4dError(path, f"has the camera model {top.camera_model}", "use OPENCV or OPENCV_FISHEYE")
    return Calibration(path, lens, size=(width, height))
