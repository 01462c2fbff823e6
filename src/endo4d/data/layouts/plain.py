"""A user's own footage: a video, an image, a folder of images, or a left and a right eye."""

from functools import partial
from pathlib import Path

import numpy as np

from endo4d.data import calibration, pixels
from endo4d.data.footage import Footage, depth_layer, files_for, mask_layer, view_of
from endo4d.data.images import Images, chosen_files, image_files
from endo4d.data.numbering import SUFFIXES, by_frame_number, child, image_paths, paired_files, visible_files
from endo4d.data.options import ReadOptions
from endo4d.data.stacking import with_eyes_apart
from endo4d.errors import Endo4dError

VIDEO_SUFFIXES = (".mp4", ".mov", ".m4v", ".avi", ".mkv", ".webm", ".mpg", ".mpeg", ".ts", ".mts", ".wmv", ".mxf")
_FRAME_FOLDERS = "images", "frames", "color", "rgb"
_CALIBRATIONS = [name + suffix for name in ("*calib*", "rectify", "intrinsics") for suffix in calibration.SUFFIXES]


def matches(source: Path) -> bool:
    if source.is_file():
        return True
    folders = child(source, *_FRAME_FOLDERS) or (child(source, "left") and child(source, "right"))
    images = image_paths(source)
    numbered = any(character.isdigit() for path in images for character in path.stem)
    return bool(folders or videos_in(source) or numbered or child(source, "left*.*"))


def videos_in(folder: Path) -> list[Path]:
    """By their suffix."""
    return [path for path in visible_files(folder) if path.suffix.lower() in VIDEO_SUFFIXES]


def open_video(path: Path, options: ReadOptions, warnings: list[str]) -> Images:
    """`read_video`, imported only now, so that folders need not wait for the video library."""
    from endo4d.data.video import read_video  # folders of images need not wait for the video library

    return read_video(path, options, warnings)


def only_video(folder: Path) -> Path:
    """Refuses a folder with none or several."""
    if len(videos := videos_in(folder)) != 1:
        cause = f"holds {len(videos)} videos" + f", such as {videos[0].name}" if videos else "holds no video"
        raise Endo4dError(folder, cause, "name the video itself")
    return videos[0]


def read(source: Path, options: ReadOptions, warnings: list[str]) -> Footage:
    images, kind = _images(source, options, warnings)
    if not images.stereo:
        images = with_eyes_apart(images, options)
    home = source if source.is_dir() else source.parent
    found = child(home, *_CALIBRATIONS)
    if found and source.is_file() and not options.calibration:
        if videos_in(home) != [source]:  # it could belong to any of them
            warnings.append(f"{found}: it is not used; give --calibration if it belongs to {source.name}")
            found = None
        else:
            warnings.append(f"{found}: it lies beside the video, and is taken as its calibration")
    view = view_of(images, partial(calibration.read_calibration, found) if found else None, options, warnings)

    def files_in(*names: str) -> list[Path]:
        return files_for(child(source, *names), images, warnings)

    masks = mask_layer(files_in("masks", "mask") or files_in("gt_masks"), images.size, options.mask_white or "tool")
    depth = depth_layer(files_in("depth", "depths"), images.size)
    prior = None if depth else depth_layer(files_in("monodepth"), images.size, partial(pixels.read_depth, inverse=True))
    return Footage(kind, images, view, None, masks, depth, prior=prior)


def _images(source: Path, options: ReadOptions, warnings: list[str]) -> tuple[Images, str]:
    if source.is_file():
        if source.suffix.lower() in SUFFIXES:
            return image_files({0: source}, options), "one image"
        return open_video(source, options, warnings), "video"
    if (left := child(source, "left")) and (right := child(source, "right")):
        return _pair(left, right, "*", "*", options, warnings), "left and right images"
    if folder := child(source, *_FRAME_FOLDERS):
        return image_files(by_frame_number(folder, warnings), options), "folder of images"
    eyes = [[path for path in videos_in(source) if side in path.stem.lower()] for side in ("left", "right")]
    if [len(videos) for videos in eyes] == [1, 1]:
        left_eye, right_eye = (open_video(videos[0], options, warnings) for videos in eyes)
        return left_eye.beside(right_eye), "left and right videos"
    if videos_in(source):
        return open_video(only_video(source), options, warnings), "video"
    # Beside a pair's own two images there may be others, such as left_depth.png; theirs are the shortest names.
    eyes = [image_paths(source, f"*{side}*") for side in ("left", "right")]
    if all(eyes) and max(map(len, eyes)) <= 2 and any("depth" in p.stem or "disp" in p.stem for p in eyes[0]):
        eyes = [[min(paths, key=lambda path: len(path.name))] for paths in eyes]
    if [len(paths) for paths in eyes] == [1, 1]:
        left_eye, right_eye = (chosen_files(paths, [0], np.zeros(1, int), options) for paths in eyes)
        return left_eye.beside(right_eye), "left and right images"
    if all(eyes):
        return _pair(source, source, "*left*", "*right*", options, warnings), "left and right images"
    return image_files(by_frame_number(source, warnings), options), "folder of images"


def _pair(left: Path, right: Path, lefts: str, rights: str, options: ReadOptions, warnings: list[str]) -> Images:
    return with_right_eye(
        image_files(by_frame_number(left, warnings, lefts), options), right, rights, options, warnings
    )


def with_right_eye(left: Images, folder: Path, pattern: str, options: ReadOptions, warnings: list[str]) -> Images:
    """Paired with the files in `folder` by their numbers."""
    paths = paired_files(folder, left.numbers, left.positions, warnings, pattern)
    return left.beside(chosen_files(paths, left.numbers, left.positions, options))
