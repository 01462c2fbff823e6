"""Read the Hamlyn data set: raw videos with three calibration text files, or rectified frames with intrinsics.txt."""

import re
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
from jaxtyping import Float

from endo4d.data import pixels
from endo4d.data.calibration import read_calibration
from endo4d.data.calibration.rows import split_pose
from endo4d.data.footage import Footage, choose_pinhole, find_frame_files, open_depth_maps, open_masks
from endo4d.data.images import open_numbered_images
from endo4d.data.layouts.options import LAYOUT_READING
from endo4d.data.layouts.plain import add_right_eye, find_single_video, find_videos, open_video
from endo4d.data.numbering import find_child, find_numbered_images
from endo4d.data.optics import Calibration
from endo4d.data.options import ReadOptions
from endo4d.data.stacking import split_stacked_stereo
from endo4d.data.text import read_number_rows
from endo4d.errors import Endo4dError


def matches(root: Path) -> bool:
    """Return whether the folder holds a raw or a rectified Hamlyn sequence."""
    return _is_rectified(root) or bool(find_child(root, "left*intrinsic*.txt") and find_videos(root))


def _is_rectified(root: Path) -> bool:
    if find_child(root := _enter_nested_folder(root), "image01") and find_child(root, "image02", "depth01"):
        return True
    has_frames = find_child(root, "image01", "gt_depth") or (find_child(root, "color") and find_child(root, "depth"))
    return bool(has_frames and _find_calibration_file(root, "intrinsics.txt"))


def _enter_nested_folder(root: Path) -> Path:
    """Return the inner folder of rectified01/rectified01/, which unpacking the zip file can give; else `root`."""
    return root / root.name if _parse_sequence_number(root) is not None and (root / root.name).is_dir() else root


def _parse_sequence_number(root: Path) -> str | None:
    match = re.fullmatch(r"rectified(\d+)", root.absolute().name.lower())
    return match[1] if match else None


def _find_calibration_file(root: Path, name: str) -> Path | None:
    """Find a calibration file in the sequence's folder, or in calibration/NN/ beside rectifiedNN/."""
    if (in_root := find_child(root, name)) or (number := _parse_sequence_number(root)) is None:
        return in_root
    parent = root.absolute().parent
    folder = find_child(parent.parent if _parse_sequence_number(parent) == number else parent, "calibration")
    return find_child(find_child(find_child(folder, "calibration") or folder, number), name)


def read(root: Path, options: ReadOptions, warnings: list[str]) -> Footage:
    """Read a raw sequence as a stereo video, or a rectified one with its depth or else its right eye."""
    if not _is_rectified(root):
        if (left := find_child(root, "left.*")) and (right := find_child(root, "right.*")):
            images = open_video(left, options, warnings).join_right_eye(open_video(right, options, warnings), warnings)
        else:
            images = split_stacked_stereo(open_video(find_single_video(root), options, warnings), options)
        return Footage("Hamlyn", images, choose_pinhole(images, partial(_read_raw_rig, root), options, warnings))

    root = _enter_nested_folder(root)
    images = open_numbered_images(
        find_numbered_images(find_child(root, "image01", "color", "images") or root, warnings), options
    )
    paths = find_frame_files(find_child(root, "depth01", "gt_depth", "depth"), images, warnings)
    depth = open_depth_maps(paths, images.size, lambda path: _drop_far_depth(pixels.read_depth(path), options))
    if not depth and options.stereo != "none" and (right := find_child(root, "image02")):
        images = add_right_eye(images, right, "*", options, warnings)
    intrinsics, extrinsics = (
        _find_calibration_file(root, "intrinsics.txt"),
        _find_calibration_file(root, "extrinsics.txt") if images.stereo else None,
    )
    view = choose_pinhole(
        images, partial(_read_rectified_rig, intrinsics, extrinsics) if intrinsics else None, options, warnings
    )
    masks = find_frame_files(find_child(root, "gt_masks", "masks"), images, warnings)
    tissue = open_masks(masks, images.size, options.mask_white or "tool")
    return Footage("Hamlyn, rectified", images, view, None, tissue, depth, mm_per_depth=1)


def _drop_far_depth(depth: np.ndarray, options: ReadOptions) -> np.ndarray:
    return pixels.zero_invalid_depth(depth, LAYOUT_READING.max_hamlyn_depth_mm / (options.depth_scale or 1))


def _read_rectified_rig(intrinsics: Path, extrinsics: Path | None) -> Calibration:
    """Read the rig of rectified frames, in which both eyes have the same lens and only the length of T matters."""
    camera = read_calibration(intrinsics, stereo=False)
    if extrinsics is None:
        return camera
    baseline = float(np.linalg.norm(_read_extrinsics(extrinsics)[1]))
    note = (
        f"the baseline is {baseline:.4g} by {extrinsics.name}, which states no unit; mm unless --depth-scale is given"
    )
    return replace(camera, right=camera.left, translation=np.array([-baseline, 0, 0]), notes=(*camera.notes, note))


def _read_extrinsics(path: Path) -> tuple[Float[np.ndarray, "3 3"], Float[np.ndarray, "3"]]:
    """Return R and T from a text file in which T follows the rows of R or is their fourth column."""
    try:
        return split_pose(read_number_rows(path))
    except ValueError as error:
        raise Endo4dError(path, f"cannot be read ({error})", "correct it, or give --calibration") from None


def _read_raw_rig(root: Path) -> Calibration:
    def find(pattern: str) -> Path:
        if (path := find_child(root, pattern)) is None:
            raise Endo4dError(root, f"has no file named like {pattern}", "add it, or give --calibration")
        return path

    rotation, translation = _read_extrinsics(find("*extrinsic*.txt"))
    left, right = (read_calibration(find(f"{side}*intrinsic*.txt"), stereo=False) for side in ("left", "right"))
    return replace(left, right=right.left, rotation=rotation, translation=translation, notes=left.notes + right.notes)
