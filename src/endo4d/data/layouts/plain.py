"""A user's own footage: a video, a ROS bag, a DICOM file, an image, a folder of images, or a left and a right eye."""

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
_Own = Callable[[], Calibration] | None


def matches(source: Path) -> bool:
    if source.is_file():
        return True
    folders = child(source, *_FRAME_FOLDERS) or (child(source, "left") and child(source, "right"))
    images = image_paths(source)
    numbered = any(character.isdigit() for path in images for character in path.stem)
    return bool(folders or videos_in(source) or numbered or child(source, "left*.*") or recorded_in(source))


def videos_in(folder: Path) -> list[Path]:
    """By their suffix."""
    return visible_files(folder, VIDEO_SUFFIXES)


def open_video(path: Path, options: ReadOptions, warnings: list[str]) -> Images:
    """A video, a DICOM file or a bag, whatever its name."""
    return _open_recording(path, options, warnings)[0]


def _open_recording(path: Path, options: ReadOptions, warnings: list[str]) -> tuple[Images, str, _Own]:
    """Each reader is imported only now, so that folders need not wait for its library."""
    if (kind := kind_of(path)) is None:
        from endo4d.data.video import read_video

        return read_video(path, options, warnings), "video", None
    check_extra(path, kind)
    if kind == "dicom":
        from endo4d.data.dicom import read_dicom

        return read_dicom(path, options, warnings), "DICOM", None
    from endo4d.data.bags.reading import read_bag

    images, own = read_bag(path, kind, options, warnings)
    return images, "ROS 1 bag" if kind == "ros1" else "ROS 2 bag", own


def only_video(folder: Path) -> Path:
    """Refuses a folder with none or several."""
    if len(videos := videos_in(folder)) != 1:
        cause = f"holds {len(videos)} videos" + f", such as {videos[0].name}" if videos else "holds no video"
        raise Endo4dError(folder, cause, "name the video itself")
    return videos[0]


def read(source: Path, options: ReadOptions, warnings: list[str]) -> Footage:
    before = len(warnings)
    images, kind, own = _eyes(source, options, warnings)
    home = source if source.is_dir() else source.parent
    found = None if own or isinstance(options, WithoutLens) else calibration.find_calibration(home)
    after = len(warnings)
    if found and source.is_file() and not options.calibration:
        if {*videos_in(home), *recorded_in(home)} != {source}:  # it could belong to any of them
            warnings.append(f"{found}: it is not used; give --calibration if it belongs to {source.name}")
            found = None
        else:
            warnings.append(f"{found}: it lies beside the video, and is taken as its calibration")
    if not (images.stereo or options.stereo) and _is_interleaved(source, options, found):
        del warnings[before:after]
        images, kind, own = _eyes(source, options := replace(options, stereo="interleaved"), warnings)
        images = replace(images, about=f"{images.about} (found; --stereo overrides it)")
    elif not (images.stereo or options.stereo) and first_is_combed(images, options.holdout):
        cause = "its even and odd rows differ, as in interlaced video"
        warnings.append(f"{images.subject}: {cause}; if they are two eyes in turn, give --stereo interleaved")
    own = partial(calibration.read_calibration, found, stereo=images.stereo) if found else own
    view = view_of(images, own, options, warnings)

    def files_in(*names: str) -> list[Path]:
        return files_for(child(source, *names), images, warnings)

    masks = mask_layer(files_in("masks", "mask") or files_in("gt_masks"), images.size, options.mask_white or "tool")
    depth = depth_layer(files_in("depth", "depths"), images.size)
    prior = None if depth else depth_layer(files_in("monodepth"), images.size, partial(pixels.read_depth, inverse=True))
    return Footage(kind, images, view, None, masks, depth, prior=prior)


def _eyes(source: Path, options: ReadOptions, warnings: list[str]) -> tuple[Images, str, _Own]:
    """The images, the layout's name, and the calibration that a bag carries."""
    recording = _recording(source)
    if options.topics is not None and (kind_of(recording) if recording else None) in (None, "dicom"):
        raise Endo4dError("--topics", f"{source} is not a ROS bag", "drop the flag")
    images, kind, own = (
        _open_recording(recording, options, warnings) if recording else (*_images(source, options, warnings), None)
    )
    return images if images.stereo else with_eyes_apart(images, options), kind, own


def _recording(source: Path) -> Path | None:
    """The one file, or ROS 2 folder, that holds all the frames. In a folder, videos and frames come first."""
    if source.is_file():
        return None if source.suffix.lower() in SUFFIXES else source
    if kind_of(source):
        return source
    has_frames = child(source, "left", *_FRAME_FOLDERS) or len(image_paths(source)) > 1
    if has_frames or videos_in(source) or not (files := recorded_in(source)):
        return None
    if _eye_files(files) and kind_of(files[0]) == "dicom":
        return None
    if len(files) > 1:
        cause = f"holds {len(files)} bags or DICOM files, such as {files[0].name}"
        raise Endo4dError(source, cause, "name the one that holds the video")
    return files[0]


def _eye_files(files: list[Path]) -> list[Path]:
    """The left and the right, if exactly one is named for each."""
    eyes = [[path for path in files if side in path.stem.lower()] for side in ("left", "right")]
    return [paths[0] for paths in eyes] if [len(paths) for paths in eyes] == [1, 1] else []


def _is_interleaved(source: Path, options: ReadOptions, found: Path | None) -> bool:
    """Interlaced video of one eye can look much the same, so it takes a stereo calibration as well."""
    path = Path(options.calibration) if options.calibration else found
    if path is None or calibration.read_calibration(path, stereo=False).right is None:
        return False
    return fields_are_eyes(_eyes(source, replace(options, stereo="interleaved"), [])[0], options.holdout)


def _images(source: Path, options: ReadOptions, warnings: list[str]) -> tuple[Images, str]:
    if source.is_file():
        return image_files({0: source}, options), "one image"
    if (left := child(source, "left")) and (right := child(source, "right")):
        return _pair(left, right, "*", "*", options, warnings), "left and right images"
    if folder := child(source, *_FRAME_FOLDERS):
        return image_files(by_frame_number(folder, warnings), options), "folder of images"
    if videos := _eye_files(videos_in(source) or [each for each in recorded_in(source) if kind_of(each) == "dicom"]):
        left_eye, right_eye = (open_video(video, options, warnings) for video in videos)
        return left_eye.beside(right_eye, warnings), "left and right videos"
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
