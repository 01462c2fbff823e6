"""Protects a command's inputs from its outputs, for `export/guard.py`.

An output may neither overwrite a file that is read, nor take a name that a reader would pick up if it existed.
"""

import os
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from fnmatch import translate
from itertools import product
from pathlib import Path

from endo4d.data.calibration import find_calibration, siblings
from endo4d.data.footage import WithoutLens
from endo4d.data.layouts import find_reader, nerfstudio, plain, stir
from endo4d.data.numbering import FRAME_SUFFIXES, find_child, list_image_files
from endo4d.data.options import ReadOptions
from endo4d.data.recorders import list_bags_and_dicoms
from endo4d.errors import Endo4dError

# What any reader looks for in a source's folder. A test of the guard fails if a reader asks for another name.
_FRAME_FOLDERS = "images", "frames", "color", "rgb", "left", "image01", "video_frames"
_INPUT_PATTERNS = [
    *_FRAME_FOLDERS,
    *("right", "images_right", "image02", "left.*", "right.*", "*_color.png", "left_image.png", "right_image.png"),
    *("mask", "masks", "gt_masks", "depth", "depths", "depth01", "gt_depth", "monodepth", "left_depth_map.tif*"),
    *("confidence", "deformation", "data", "frame_data*", "left_finalpass", "scene_points*", "rectified[0-9]*"),
    *("sparse", "colmap", "cameras.*", "images.*", "points3d.*", "transforms*.json", "clip.json", "*.npy"),
    *("disparity", "reprojection_data*", "pose.txt", "groundtruth.txt", "info.yaml"),
]
_CALIBRATION_STEMS = (
    "*calib*",
    "rectify",
    "*intrinsic*",
    "*extrinsic*",
    "*distortion*",
    "*camchain*",
    "*omnidirectional*",
)
_CALIBRATION_PATTERNS = [
    stem + suffix
    for stem in (*_CALIBRATION_STEMS, "camera?matrix", "ost", "left", "right")
    for suffix in siblings.SUFFIXES
]
_is_input_name, _is_calibration_name = (
    re.compile("|".join(map(translate, names)), re.IGNORECASE).match
    for names in (_INPUT_PATTERNS, _CALIBRATION_PATTERNS)
)
_OTHER_OUTPUT_REMEDY = "choose another --out, such as a new folder"


@dataclass(frozen=True)
class Footprint:
    """The files and folders that a command reads, and so must not write."""

    sources: tuple[Path, ...]
    """The footage, each as a file or a folder."""
    files: tuple[Path, ...]
    """The other inputs, such as a calibration or points."""
    options: ReadOptions

    @classmethod
    def of(cls, sources: Iterable[object], options: ReadOptions | None = None, *files: object) -> "Footprint":
        """Return the footprint of the inputs that are on disk. Arrays, streams and deleted sources cannot be harmed."""
        options = options or ReadOptions()
        found = tuple(path for path in _keep_existing_paths(sources) if _is_footage(path))
        return cls(found, tuple(_keep_existing_paths([options.calibration, options.tool_points, *files])), options)

    def refuse(self, paths: Iterable[Path]) -> None:
        """Raise for the first of these output files that is an input, or that would change how a source is read."""
        paths = list(paths)
        if existing := {_identify_file(path): path for path in paths if path.exists()}:
            for read in self._list_input_files():
                if path := existing.get(_identify_file(read)):
                    raise Endo4dError(path, f"is the input {read}, which would be lost", _OTHER_OUTPUT_REMEDY)
        self._refuse_calibration_parts(paths)
        by_folder: dict[Path, list[Path]] = {}
        for path in paths:
            by_folder.setdefault(path.parent, []).append(path)
        for folder, inside in by_folder.items():
            for source in self.sources:
                self._refuse_in_source(source, Path(os.path.realpath(folder)), inside)

    def _refuse_calibration_parts(self, paths: list[Path]) -> None:
        """Refuse a name such as dist.txt beside a calibration, which may be split over files that are found by name."""
        folders = [source if source.is_dir() else source.parent for source in self.sources]
        calibrations = _keep_existing_paths(
            [self.options.calibration] if self.options.calibration else map(find_calibration, folders)
        )
        for path, calibration in product(paths, () if self._is_calibrating else calibrations):
            is_beside = path.suffix.lower() in siblings.SUFFIXES and _identify_file(path.parent) == _identify_file(
                calibration.parent
            )
            if (
                is_beside
                and siblings.CalibrationFile.at(path).family == siblings.CalibrationFile.at(calibration).family
            ):
                raise Endo4dError(path, f"could be taken for a part of the input {calibration}", _OTHER_OUTPUT_REMEDY)

    def _refuse_in_source(self, source: Path, folder: Path, paths: list[Path]) -> None:
        """Refuse outputs that could be read as part of `source`. `folder` is their parent, with links resolved."""
        if source.is_file() and _identify_file(source.parent) == _identify_file(folder):
            self._refuse_beside_video(source, paths)
        for root in _find_searched_folders(source, folder):
            input_folders = [Path(os.path.realpath(entry)) for entry in self._list_input_folders(root)]
            is_inside = any(map(folder.is_relative_to, input_folders)) or any(
                _identify_file(each.parent) == _identify_file(root) and _is_input_name(each.name)
                for each in (folder, *folder.parents)
            )
            is_root, reads_images = _identify_file(folder) == _identify_file(root), _reads_loose_images(root)
            is_inside |= is_root and reads_images and bool(list_image_files(root)) and not self._is_calibrating
            for path in paths:
                if is_inside or (is_root and self._could_be_read(path.name, reads_images)):
                    raise Endo4dError(
                        path, f"is inside the source {source}, and could be read as part of it", _OTHER_OUTPUT_REMEDY
                    )

    def _refuse_beside_video(self, video: Path, paths: list[Path]) -> None:
        """Refuse outputs that would change a video's calibration: a folder's only video uses any that is beside it."""
        if self._is_calibrating or self.options.calibration:
            return
        calibration = find_calibration(video.parent)
        is_alone = {*plain.find_videos(video.parent), *list_bags_and_dicoms(video.parent)} == {video}
        for path in paths if is_alone else ():
            if _is_calibration_name(path.name):
                raise Endo4dError(
                    path, f"would be taken for the calibration of the source {video}", _OTHER_OUTPUT_REMEDY
                )
            if calibration and path.suffix.lower() in plain.VIDEO_SUFFIXES:
                cause = (
                    f"would be a second video beside the source {video}, "
                    f"which would then be read without {calibration.name}"
                )
                raise Endo4dError(path, cause, _OTHER_OUTPUT_REMEDY)

    @property
    def _is_calibrating(self) -> bool:
        """Whether the output is a calibration, which is meant to be found beside its footage."""
        return isinstance(self.options, WithoutLens)

    def _could_be_read(self, name: str, reads_images: bool) -> bool:
        """Return whether a reader could take up an entry of this name in a source's own folder."""
        if _is_calibration_name(name):
            return not self._is_calibrating
        return bool(_is_input_name(name)) or name.lower().endswith(
            plain.VIDEO_SUFFIXES + (FRAME_SUFFIXES if reads_images else ())
        )

    def _list_input_folders(self, root: Path) -> list[Path]:
        return [root / name for name in os.listdir(root) if _is_input_name(name) and "." not in name]  # noqa: PTH208 (quicker)

    def _list_input_files(self) -> Iterator[Path]:
        yield from self.files
        for source in self.sources:
            yield source
            for root in _find_searched_folders(source, source):
                reads_images = _reads_loose_images(root)
                yield from (entry for entry in root.iterdir() if self._could_be_read(entry.name, reads_images))
                for part in self._list_input_folders(root):
                    yield from (Path(folder, name) for folder, _, names in os.walk(part) for name in names)


def has_frames(folder: Path) -> bool:
    """Return whether the folder looks like any footage, which would read a new depth/ inside it as its own."""
    if find_reader(folder) not in (None, plain.read) or find_child(folder, "rgb"):
        return True
    series = Counter(re.sub(r"\d+", "0", path.name) for path in list_image_files(folder))
    return _reads_loose_images(folder) and max(series.values(), default=0) > 1


def _find_searched_folders(source: Path, folder: Path) -> list[Path]:
    """Return the folders that the source's reader searches, as far as they matter for a file in `folder`."""
    if source.is_file():
        return [source.parent] if nerfstudio.matches(source) else []
    # STIR's reader also goes to the other eye's folder, which is outside the source.
    return [source, folder] if folder != source and stir.matches(source) and stir.matches(folder) else [source]


def _reads_loose_images(root: Path) -> bool:
    """Return whether images directly in `root` are frames. A video or a folder of frames there takes precedence."""
    return not (plain.find_videos(root) or find_child(root, *_FRAME_FOLDERS))


def _is_footage(path: Path) -> bool:
    with suppress(OSError, Endo4dError):  # what cannot be read is refused by whoever needs to read it
        return find_reader(path) is not None
    return False


def _keep_existing_paths(given: Iterable[object]) -> list[Path]:
    named = (each for each in given if isinstance(each, str | Path))
    return [Path(each).resolve() for each in named if os.path.exists(each)]  # noqa: PTH110 (a URL may be too long for Path)


def _identify_file(path: Path) -> object:
    """Return a key that is equal for every name of one file, through symbolic and hard links."""
    try:
        status = path.stat()
    except OSError:
        return path
    return status.st_dev, status.st_ino
