"""Read StereoMIS: a top-and-bottom video or its rectified frames, StereoCalibration.ini, groundtruth.txt and masks/."""

from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

from endo4d.data.calibration import read_calibration
from endo4d.data.clip import is_held_out
from endo4d.data.footage import Footage, MapSeries, StoredPoses, choose_pinhole, open_masks
from endo4d.data.images import Images, open_numbered_images
from endo4d.data.layouts.plain import add_right_eye, find_single_video, find_videos, open_video
from endo4d.data.numbering import find_child, find_numbered_images, list_image_files
from endo4d.data.options import ReadOptions
from endo4d.data.rigid import make_poses_from_quaternions
from endo4d.data.stacking import split_stacked_stereo
from endo4d.data.text import read_number_table
from endo4d.errors import Endo4dError

_CALIBRATION_FILE = "stereocalibration.ini"


def matches(root: Path) -> bool:
    """Return whether the folder has StereoMIS's calibration, and a video or its frames."""
    return bool(find_child(root, _CALIBRATION_FILE) and (find_videos(root) or find_child(root, "video_frames")))


def read(root: Path, options: ReadOptions, warnings: list[str]) -> Footage:
    """Read the sequence, whose frames are numbered from 1. Frames after the last pose are left out."""
    frames = None if find_videos(root) else find_child(root, "video_frames")
    if frames:
        left = open_numbered_images(find_numbered_images(frames, warnings, "*l"), options)
        images = add_right_eye(left, frames, "*r", options, warnings)
    else:
        images = split_stacked_stereo(open_video(find_single_video(root), options, warnings), options, "top-bottom")
        images = replace(images, numbers=range(1, len(images.numbers) + 1))
    view = choose_pinhole(
        images, partial(read_calibration, find_child(root, _CALIBRATION_FILE) or root), options, warnings
    )
    if frames:
        view = replace(view, eyes=(), rig=None)  # the extracted frames are already rectified

    poses = None
    if path := find_child(root, "groundtruth.txt"):
        table = read_number_table(path, 8, "stamp tx ty tz qx qy qz qw")
        numbers = np.array(images.numbers)
        rows = (numbers - 1 if 1 <= numbers[0] <= len(table) else np.arange(len(numbers)))[images.positions]
        if not (known := rows < len(table)).all():
            if not known.any():
                raise Endo4dError(path, f"has only {len(table)} poses", "choose earlier frames with --frames")
            warnings.append(f"{path}: the poses end before the video, so its last {(~known).sum()} frames are left out")
            images, rows = images.only(np.flatnonzero(known)), rows[known]
        poses = StoredPoses(
            path, make_poses_from_quaternions(table[rows, 4:], table[rows, 1:4], rows, path), mm_per_unit=1000
        )
    return Footage("StereoMIS", images, view, poses, _read_masks(find_child(root, "masks"), images, options, warnings))


def _read_masks(folder: Path | None, images: Images, options: ReadOptions, warnings: list[str]) -> MapSeries | None:
    """Return the masks. The data set omits some, so such a frame takes the nearest mask that is not held out."""
    if not (folder and list_image_files(folder)):
        return None
    files, numbers = find_numbered_images(folder, warnings), np.array(images.numbers)
    usable = np.setdiff1d(list(files), numbers[is_held_out(np.arange(len(numbers)), options.holdout)])
    wanted = numbers[images.positions].tolist()
    if missing := [number for number in wanted if number not in files]:
        if not len(usable):
            return None
        warnings.append(
            f"{folder}: there is no mask for {len(missing)} of the frames, such as {missing[0]}; the nearest is used"
        )
    paths = [files.get(number) or files[usable[np.abs(usable - number).argmin()]] for number in wanted]
    layer = open_masks(paths, images.size, options.mask_white or "tissue")
    return layer and replace(layer, recorded=False)
