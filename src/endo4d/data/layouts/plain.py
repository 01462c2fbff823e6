"""Read a user's own footage: a video, a ROS bag, a DICOM file, an image, a folder of images, or a pair of eyes.

This is the layout of last resort. The other layouts also use its helpers for videos and for the right eye.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

from endo4d.data import calibration, pixels
from endo4d.data.footage import Footage, WithoutLens, choose_pinhole, find_frame_files, open_depth_maps, open_masks
from endo4d.data.images import Images, open_image_files, open_numbered_images
from endo4d.data.interlacing import is_first_frame_combed, is_row_interleaved_stereo
from endo4d.data.numbering import (
    FRAME_SUFFIXES,
    find_child,
    find_numbered_images,
    list_image_files,
    list_visible_files,
    pair_files_with_frames,
)
from endo4d.data.optics import Calibration
from endo4d.data.options import ReadOptions
from endo4d.data.recorders import check_extra_installed, detect_recording_kind, list_bags_and_dicoms
from endo4d.data.stacking import split_stacked_stereo
from endo4d.errors import Endo4dError

VIDEO_SUFFIXES = (".mp4", ".mov", ".m4v", ".avi", ".mkv", ".webm", ".mpg", ".mpeg", ".ts", ".mts", ".wmv", ".mxf")
_FRAME_FOLDERS = "images", "frames", "color", "rgb"
MAP_FOLDERS = "masks", "mask", "gt_masks", "depth", "depths", "monodepth"
"""The folders that hold a source's masks or depth, and so are not clips themselves."""
_CalibrationReader = Callable[[], Calibration] | None
"""Reads the calibration that comes with the source, if there is one."""


def matches(source: Path) -> bool:
    """Return whether the source is a file, or a folder with frames, videos or other recordings in it."""
    if source.is_file():
        return True
    folders = find_child(source, *_FRAME_FOLDERS) or (find_child(source, "left") and find_child(source, "right"))
    images = list_image_files(source)
    numbered = any(character.isdigit() for path in images for character in path.stem)
    return bool(
        folders or find_videos(source) or numbered or find_child(source, "left*.*") or list_bags_and_dicoms(source)
    )


def find_videos(folder: Path) -> list[Path]:
    """Return the folder's videos, recognised by their suffix."""
    return list_visible_files(folder, VIDEO_SUFFIXES)


def open_video(path: Path, options: ReadOptions, warnings: list[str]) -> Images:
    """Open a video, a DICOM file or a ROS bag, whatever its suffix."""
    return _open_recording(path, options, warnings)[0]


def _open_recording(path: Path, options: ReadOptions, warnings: list[str]) -> tuple[Images, str, _CalibrationReader]:
    """Return the images, the format's name and a bag's calibration.

    Each reader is imported on demand, so that reading a folder does not wait for its library.
    """
    if (kind := detect_recording_kind(path)) is None:
        from endo4d.data.video import read_video

        return read_video(path, options, warnings), "video", None
    check_extra_installed(path, kind)
    if kind == "dicom":
        from endo4d.data.dicom import read_dicom

        return read_dicom(path, options, warnings), "DICOM", None
    from endo4d.data.bags.reading import read_bag

    images, own_calibration = read_bag(path, kind, options, warnings)
    return images, "ROS 1 bag" if kind == "ros1" else "ROS 2 bag", own_calibration


def find_single_video(folder: Path) -> Path:
    """Return the folder's one video. A folder with none or several is refused."""
    if len(videos := find_videos(folder)) != 1:
        cause = f"holds {len(videos)} videos" + f", such as {videos[0].name}" if videos else "holds no video"
        raise Endo4dError(folder, cause, "name the video itself")
    return videos[0]


def read(source: Path, options: ReadOptions, warnings: list[str]) -> Footage:
    """Read the frames, with any calibration, masks and depth beside them, and detect row-interleaved stereo."""
    first_warning = len(warnings)
    images, kind, own_calibration = _open_eyes(source, options, warnings)
    folder = source if source.is_dir() else source.parent
    calibration_file = (
        None if own_calibration or isinstance(options, WithoutLens) else calibration.find_calibration(folder)
    )
    last_warning = len(warnings)
    if calibration_file and source.is_file() and not options.calibration:
        if {*find_videos(folder), *list_bags_and_dicoms(folder)} != {
            source
        }:  # the calibration could belong to any of the recordings
            warnings.append(f"{calibration_file}: it is not used; give --calibration if it belongs to {source.name}")
            calibration_file = None
        else:
            warnings.append(f"{calibration_file}: it lies beside the video, and is taken as its calibration")
    if not (images.stereo or options.stereo) and _is_interleaved(source, options, calibration_file):
        del warnings[first_warning:last_warning]
        images, kind, own_calibration = _open_eyes(source, options := replace(options, stereo="interleaved"), warnings)
        images = replace(images, about=f"{images.about} (found; --stereo overrides it)")
    elif not (images.stereo or options.stereo) and is_first_frame_combed(images, options.holdout):
        cause = "its even and odd rows differ, as in interlaced video"
        warnings.append(f"{images.subject}: {cause}; if they are two eyes in turn, give --stereo interleaved")
    own_calibration = (
        partial(calibration.read_calibration, calibration_file, stereo=images.stereo)
        if calibration_file
        else own_calibration
    )
    view = choose_pinhole(images, own_calibration, options, warnings)

    def find_files(*names: str) -> list[Path]:
        return find_frame_files(find_child(source, *names), images, warnings)

    masks = open_masks(find_files("masks", "mask") or find_files("gt_masks"), images.size, options.mask_white or "tool")
    depth = open_depth_maps(find_files("depth", "depths"), images.size)
    prior = (
        None
        if depth
        else open_depth_maps(find_files("monodepth"), images.size, partial(pixels.read_depth, inverse=True))
    )
    return Footage(kind, images, view, None, masks, depth, prior=prior)


def _open_eyes(source: Path, options: ReadOptions, warnings: list[str]) -> tuple[Images, str, _CalibrationReader]:
    """Return the images with the eyes split, the layout's name, and the calibration that a bag carries."""
    recording = _find_recording(source)
    if options.topics is not None and (detect_recording_kind(recording) if recording else None) in (None, "dicom"):
        raise Endo4dError("--topics", f"{source} is not a ROS bag", "drop the flag")
    images, kind, own_calibration = (
        _open_recording(recording, options, warnings) if recording else (*_open_images(source, options, warnings), None)
    )
    return images if images.stereo else split_stacked_stereo(images, options), kind, own_calibration


def _find_recording(source: Path) -> Path | None:
    """Return the one file, or ROS 2 folder, that holds all the frames.

    Returns None for an image, and for a folder with videos or frames, which take precedence over bags and DICOM files.
    """
    if source.is_file():
        return None if source.suffix.lower() in FRAME_SUFFIXES else source
    if detect_recording_kind(source):
        return source
    has_frames = find_child(source, "left", *_FRAME_FOLDERS) or len(list_image_files(source)) > 1
    if has_frames or find_videos(source) or not (files := list_bags_and_dicoms(source)):
        return None
    if _pick_eye_files(files) and detect_recording_kind(files[0]) == "dicom":
        return None
    if len(files) > 1:
        cause = f"holds {len(files)} bags or DICOM files, such as {files[0].name}"
        raise Endo4dError(source, cause, "name the one that holds the video")
    return files[0]


def _pick_eye_files(files: list[Path]) -> list[Path]:
    """Return the left eye's file and the right eye's, if exactly one is named for each; else an empty list."""
    eyes = [[path for path in files if side in path.stem.lower()] for side in ("left", "right")]
    return [paths[0] for paths in eyes] if [len(paths) for paths in eyes] == [1, 1] else []


def _is_interleaved(source: Path, options: ReadOptions, calibration_file: Path | None) -> bool:
    """Return whether even and odd rows are the two eyes.

    Interlaced video of one eye can look much the same, so a stereo calibration is also required.
    """
    path = Path(options.calibration) if options.calibration else calibration_file
    if path is None or calibration.read_calibration(path, stereo=False).right is None:
        return False
    return is_row_interleaved_stereo(_open_eyes(source, replace(options, stereo="interleaved"), [])[0], options.holdout)


def _open_images(source: Path, options: ReadOptions, warnings: list[str]) -> tuple[Images, str]:
    """Return the images, and the layout's name, of a source that is not a single recording."""
    if source.is_file():
        return open_numbered_images({0: source}, options), "one image"
    if (left := find_child(source, "left")) and (right := find_child(source, "right")):
        return _pair_images(left, right, "*", "*", options, warnings), "left and right images"
    if folder := find_child(source, *_FRAME_FOLDERS):
        return open_numbered_images(find_numbered_images(folder, warnings), options), "folder of images"
    if videos := _pick_eye_files(
        find_videos(source) or [each for each in list_bags_and_dicoms(source) if detect_recording_kind(each) == "dicom"]
    ):
        left_eye, right_eye = (open_video(video, options, warnings) for video in videos)
        return left_eye.join_right_eye(right_eye, warnings), "left and right videos"
    if find_videos(source):
        return open_video(find_single_video(source), options, warnings), "video"
    # A stereo pair may lie beside maps such as left_depth.png. The pair itself has the shortest names.
    eyes = [list_image_files(source, f"*{side}*") for side in ("left", "right")]
    if all(eyes) and max(map(len, eyes)) <= 2 and any("depth" in p.stem or "disp" in p.stem for p in eyes[0]):
        eyes = [[min(paths, key=lambda path: len(path.name))] for paths in eyes]
    if [len(paths) for paths in eyes] == [1, 1]:
        left_eye, right_eye = (open_image_files(paths, [0], np.zeros(1, int), options) for paths in eyes)
        return left_eye.join_right_eye(right_eye), "left and right images"
    if all(eyes):
        return _pair_images(source, source, "*left*", "*right*", options, warnings), "left and right images"
    return open_numbered_images(find_numbered_images(source, warnings), options), "folder of images"


def _pair_images(
    left: Path, right: Path, left_pattern: str, right_pattern: str, options: ReadOptions, warnings: list[str]
) -> Images:
    return add_right_eye(
        open_numbered_images(find_numbered_images(left, warnings, left_pattern), options),
        right,
        right_pattern,
        options,
        warnings,
    )


def add_right_eye(left: Images, folder: Path, pattern: str, options: ReadOptions, warnings: list[str]) -> Images:
    """Return `left` as stereo images, each paired with the file in `folder` that has the same frame number."""
    paths = pair_files_with_frames(folder, left.numbers, left.positions, warnings, pattern)
    return left.join_right_eye(open_image_files(paths, left.numbers, left.positions, options))
