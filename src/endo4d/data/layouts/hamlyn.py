"""Hamlyn: the raw videos with three text files, or the rectified frames with intrinsics.txt."""

from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

from endo4d.data import pixels
from endo4d.data.calibration import read_calibration
from endo4d.data.footage import Footage, depth_layer, files_for, mask_layer, view_of
from endo4d.data.images import image_files
from endo4d.data.layouts.plain import only_video, open_video, videos_in, with_right_eye
from endo4d.data.numbering import by_frame_number, child
from endo4d.data.optics import Calibration
from endo4d.data.options import ReadOptions
from endo4d.data.stacking import with_eyes_apart
from endo4d.data.text import number_rows
from endo4d.errors import Endo4dError

_FARTHEST_MM = 300  # beyond it, the release's own authors take the matcher's depth for noise


def matches(root: Path) -> bool:
    rectified = child(root, "image01", "gt_depth") or (child(root, "color") and child(root, "depth"))
    return bool(
        (child(root, "left*intrinsic*.txt") and videos_in(root)) or (child(root, "intrinsics.txt") and rectified)
    )


def read(root: Path, options: ReadOptions, warnings: list[str]) -> Footage:
    if not child(root, "intrinsics.txt"):
        if (left := child(root, "left.*")) and (right := child(root, "right.*")):
            images = open_video(left, options, warnings).beside(open_video(right, options, warnings))
        else:
            images = with_eyes_apart(open_video(only_video(root), options, warnings), options)
        return Footage("Hamlyn", images, view_of(images, partial(_raw_rig, root), options, warnings))

    images = image_files(by_frame_number(child(root, "image01", "color", "images") or root, warnings), options)
    paths = files_for(child(root, "depth01", "gt_depth", "depth"), images, warnings)
    depth = depth_layer(paths, images.size, lambda path: _near(pixels.read_depth(path), options))
    if not depth and (right := child(root, "image02")):
        images = with_right_eye(images, right, "*", options, warnings)
    view = view_of(images, partial(read_calibration, child(root, "intrinsics.txt") or root), options, warnings)
    masks = files_for(child(root, "gt_masks", "masks"), images, warnings)
    tissue = mask_layer(masks, images.size, options.mask_white or "tool")
    return Footage("Hamlyn, rectified", images, view, None, tissue, depth, mm_per_depth=1)


def _near(depth: np.ndarray, options: ReadOptions) -> np.ndarray:
    return pixels.known_depth(depth, _FARTHEST_MM / (options.depth_scale or 1))


def _raw_rig(root: Path) -> Calibration:
    def find(pattern: str) -> Path:
        if (path := child(root, pattern)) is None:
            raise Endo4dError(root, f"has no file named like {pattern}", "add it, or give --calibration")
        return path

    path = find("*extrinsic*.txt")
    rows = number_rows(path)
    if [len(row) for row in rows] not in ([3, 3, 3, 3], [3, 3, 3, 1, 1, 1]):
        raise Endo4dError(path, "is not three rows of R and one of T", "correct it, or give --calibration")
    left, right = (read_calibration(find(f"{side}*intrinsic*.txt")) for side in ("left", "right"))
    return replace(left, right=right.left, rotation=np.array(rows[:3]), translation=np.concatenate(rows[3:]))
