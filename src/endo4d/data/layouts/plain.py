"""Read a user's own footage: a video, a ROS bag, a DICOM file, an image, a folder of images, or a pair of eyes.

This is the layout of last resort. The other layouts also use its helpers for videos and for the right eye.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

from endo4d.data import calibration, pixels
from endo4d.data.fields import fields_are_eyes, first_is_combed
from endo4d.data.footage import Footage, WithoutLens, depth_layer, files_for, mask_layer, view_of
from endo4d.data.images import Images, chosen_files, image_files
from endo4d.data.numbering import SUFFIXES, by_frame_number, child, image_paths, paired_files, visible_files
from endo4d.data.optics import Calibration
from endo4d.data.options import ReadOptions
from endo4d.data.recorders import check_extra, kind_of, recorded_in
from endo4d.data.stacking import with_eyes_apart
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
    folders = child(source, *_FRAME_FOLDERS) or (child(source, "left") and child(source, "right"))
    images = image_paths(source)
    numbered = any(character.isdigit() for path in images for character in path.stem)
    return bool(folders or find_videos(source) or numbered or child(source, "left*.*") or recorded_in(source))


def find_videos(folder: Path) -> list[Path]:
    """Return the folder's videos, recognised by their suffix."""
    return visible_files(folder, VIDEO_SUFFIXES)


def open_video(path: Path, options: ReadOptions, warnings: list[str]) -> Images:
    """Open a video, a DICOM file or a ROS bag, whatever its suffix."""
    return _open_recording(path, options, warnings)[0]


def _open_recording(path: Path, options: ReadOptions, warnings: list[str]) -> tuple[Images, str, _CalibrationReader]:
    """Return the images, the format's name and a bag's calibration.

    Each reader is imported on demand, so that reading a folder does not wait for its library.
    """
    if (kind := kind_of(path)) is None:
        from endo4d.data.video import read_video

        return read_video(path, options, warnings), "video", None
    check_extra(path, kind)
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
        if {*find_videos(folder), *recorded_in(folder)} != {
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
    elif not (images.stereo or options.stereo) and first_is_combed(images, options.holdout):
        cause = "its even and odd rows differ, as in interlaced video"
        warnings.append(f"{images.subject}: {cause}; if they are two eyes in turn, give --stereo interleaved")
    own_calibration = (
        partial(calibration.read_calibration, calibration_file, stereo=images.stereo)
        if calibration_file
        else own_calibration
    )
    view = view_of(images, own_calibration, options, warnings)

    def find_files(*names: str) -> list[Path]:
        return files_for(child(source, *names), images, warnings)

    masks = mask_layer(find_files("masks", "mask") or find_files("gt_masks"), images.size, options.mask_white or "tool")
    depth = depth_layer(find_files("depth", "depths"), images.size)
    prior = (
        None if depth else depth_layer(find_files("monodepth"), images.size, partial(pixels.read_depth, inverse=True))
    )
    return Footage(kind, images, view, None, masks, depth, prior=prior)


def _open_eyes(source: Path, options: ReadOptions, warnings: list[str]) -> tuple[Images, str, _CalibrationReader]:
    """Return the images with the eyes split, the layout's name, and the calibration that a bag carries."""
    recording = _find_recording(source)
    if options.topics is not None and (kind_of(recording) if recording else None) in (None, "dicom"):
        raise Endo4dError("--topics", f"{source} is not a ROS bag", "drop the flag")
    images, kind, own_calibration = (
        _open_recording(recording, options, warnings) if recording else (*_open_images(source, options, warnings), None)
    )
    return images if images.stereo else with_eyes_apart(images, options), kind, own_calibration


def _find_recording(source: Path) -> Path | None:
    """Return the one file, or ROS 2 folder, that holds all the frames.

    Returns None for an image, and for a folder with videos or frames, which take precedence over bags and DICOM files.
    """
    if source.is_file():
        return None if source.suffix.lower() in SUFFIXES else source
    if kind_of(source):
        return source
    has_frames = child(source, "left", *_FRAME_FOLDERS) or len(image_paths(source)) > 1
    if has_frames or find_videos(source) or not (files := recorded_in(source)):
        return None
    if _pick_eye_files(files) and kind_of(files[0]) == "dicom":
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
    return fields_are_eyes(_open_eyes(source, replace(options, stereo="interleaved"), [])[0], options.holdout)


def _open_images(source: Path, options: ReadOptions, warnings: list[str]) -> tuple[Images, str]:
    """Return the images, and the layout's name, of a source that is not a single recording."""
    if source.is_file():
        return image_files({0: source}, options), "one image"
    if (left := child(source, "left")) and (right := child(source, "right")):
        return _pair_images(left, right, "*", "*", options, warnings), "left and right images"
    if folder := child(source, *_FRAME_FOLDERS):
        return image_files(by_frame_number(folder, warnings), options), "folder of images"
    if videos := _pick_eye_files(
        find_videos(source) or [each for each in recorded_in(source) if kind_of(each) == "dicom"]
    ):
        left_eye, right_eye = (open_video(video, options, warnings) for video in videos)
        return left_eye.beside(right_eye, warnings), "left and right videos"
    if find_videos(source):
        return open_video(find_single_video(source), options, warnings), "video"
    # A stereo pair may lie beside maps such as left_depth.png. The pair itself has the shortest names.
    eyes = [image_paths(source, f"*{side}*") for side in ("left", "right")]
    if all(eyes) and max(map(len, eyes)) <= 2 and any("depth" in p.stem or "disp" in p.stem for p in eyes[0]):
        eyes = [[min(paths, key=lambda path: len(path.name))] for paths in eyes]
    if [len(paths) for paths in eyes] == [1, 1]:
        left_eye, right_eye = (chosen_files(paths, [0], np.zeros(1, int), options) for paths in eyes)
        return left_eye.beside(right_eye), "left and right images"
    if all(eyes):
        return _pair_images(source, source, "*left*", "*right*", options, warnings), "left and right images"
    return image_files(by_frame_number(source, warnings), options), "folder of images"


def _pair_images(
    left: Path, right: Path, left_pattern: str, right_pattern: str, options: ReadOptions, warnings: list[str]
) -> Images:
    return add_right_eye(
        image_files(by_frame_number(left, warnings, left_pattern), options), right, right_pattern, options, warnings
    )


def add_right_eye(left: Images, folder: Path, pattern: str, options: ReadOptions, warnings: list[str]) -> Images:
    """Return `left` as stereo images, each paired with the file in `folder` that has the same frame number."""
    paths = paired_files(folder, left.numbers, left.positions, warnings, pattern)
    return left.beside(chosen_files(paths, left.numbers, left.positions, options))


videos_in = find_videos  # ALIAS
