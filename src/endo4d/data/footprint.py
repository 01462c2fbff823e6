"""What reading a source depends on: the files that are read, and those that would be if they existed."""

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
from endo4d.data.layouts import nerfstudio, plain, reader_for, stir
from endo4d.data.numbering import SUFFIXES, child, image_paths
from endo4d.data.options import ReadOptions
from endo4d.data.recorders import recorded_in
from endo4d.errors import Endo4dError

# What any reader looks for in a source's folder. tests/test_guard.py fails if a reader asks for another name.
_FRAME_FOLDERS = "images", "frames", "color", "rgb", "left", "image01", "video_frames"
_PARTS = [
    *_FRAME_FOLDERS,
    *("right", "images_right", "image02", "left.*", "right.*", "*_color.png", "left_image.png", "right_image.png"),
    *("mask", "masks", "gt_masks", "depth", "depths", "depth01", "gt_depth", "monodepth", "left_depth_map.tif*"),
    *("confidence", "deformation", "data", "frame_data*", "left_finalpass", "scene_points*", "rectified[0-9]*"),
    *("sparse", "colmap", "cameras.*", "images.*", "points3d.*", "transforms*.json", "clip.json", "*.npy"),
    *("disparity", "reprojection_data*", "pose.txt", "groundtruth.txt", "info.yaml"),
]
_LENS_STEMS = "*calib*", "rectify", "*intrinsic*", "*extrinsic*", "*distortion*", "*camchain*", "*omnidirectional*"
_LENSES = [
    stem + suffix for stem in (*_LENS_STEMS, "camera?matrix", "ost", "left", "right") for suffix in siblings.SUFFIXES
]
_IS_PART, _IS_LENS = (re.compile("|".join(map(translate, names)), re.IGNORECASE).match for names in (_PARTS, _LENSES))
_ELSEWHERE = "choose another --out, such as a new folder"


@dataclass(frozen=True)
class Footprint:
    """What a command reads, and so must not write."""

    sources: tuple[Path, ...]
    """Footage, as a file or a folder."""
    files: tuple[Path, ...]
    """The other inputs, such as a calibration or points."""
    options: ReadOptions

    @classmethod
    def of(cls, sources: Iterable[object], options: ReadOptions | None = None, *files: object) -> "Footprint":
        """Keep what is on disk. The rest, such as arrays, streams and a source that has gone, cannot be harmed."""
        options = options or ReadOptions()
        found = tuple(path for path in _on_disk(sources) if _is_footage(path))
        return cls(found, tuple(_on_disk([options.calibration, options.tool_points, *files])), options)

    def refuse(self, paths: Iterable[Path]) -> None:
        """Refuse the first of these files that is an input, or that would change how a source is read."""
        paths = list(paths)
        if existing := {_identity(path): path for path in paths if path.exists()}:
            for read in self._read_files():
                if path := existing.get(_identity(read)):
                    raise Endo4dError(path, f"is the input {read}, which would be lost", _ELSEWHERE)
        self._refuse_calibration_parts(paths)
        by_folder: dict[Path, list[Path]] = {}
        for path in paths:
            by_folder.setdefault(path.parent, []).append(path)
        for folder, inside in by_folder.items():
            for source in self.sources:
                self._refuse_in(source, Path(os.path.realpath(folder)), inside)

    def _refuse_calibration_parts(self, paths: list[Path]) -> None:
        """A calibration may be split over files, such as dist.txt, which are found beside it by their names."""
        homes = [source if source.is_dir() else source.parent for source in self.sources]
        lenses = _on_disk([self.options.calibration] if self.options.calibration else map(find_calibration, homes))
        for path, lens in product(paths, () if self._is_calibrating else lenses):
            is_beside = path.suffix.lower() in siblings.SUFFIXES and _identity(path.parent) == _identity(lens.parent)
            if is_beside and siblings.Part.at(path).family == siblings.Part.at(lens).family:
                raise Endo4dError(path, f"could be taken for a part of the input {lens}", _ELSEWHERE)

    def _refuse_in(self, source: Path, folder: Path, paths: list[Path]) -> None:
        """`folder` is where the `paths` really are, past any links."""
        if source.is_file() and _identity(source.parent) == _identity(folder):
            self._refuse_beside(source, paths)
        for root in _roots(source, folder):
            parts = [Path(os.path.realpath(entry)) for entry in self._parts(root)]
            is_inside = any(map(folder.is_relative_to, parts)) or any(
                _identity(each.parent) == _identity(root) and _IS_PART(each.name) for each in (folder, *folder.parents)
            )
            is_root, reads_images = _identity(folder) == _identity(root), _reads_loose_images(root)
            is_inside |= is_root and reads_images and bool(image_paths(root)) and not self._is_calibrating
            for path in paths:
                if is_inside or (is_root and self._is_read(path.name, reads_images)):
                    raise Endo4dError(
                        path, f"is inside the source {source}, and could be read as part of it", _ELSEWHERE
                    )

    def _refuse_beside(self, video: Path, paths: list[Path]) -> None:
        """A calibration beside a video is taken as its own, as long as no other video is there."""
        if self._is_calibrating or self.options.calibration:
            return
        lens = find_calibration(video.parent)
        is_alone = {*plain.videos_in(video.parent), *recorded_in(video.parent)} == {video}
        for path in paths if is_alone else ():
            if _IS_LENS(path.name):
                raise Endo4dError(path, f"would be taken for the calibration of the source {video}", _ELSEWHERE)
            if lens and path.suffix.lower() in plain.VIDEO_SUFFIXES:
                cause = (
                    f"would be a second video beside the source {video}, which would then be read without {lens.name}"
                )
                raise Endo4dError(path, cause, _ELSEWHERE)

    @property
    def _is_calibrating(self) -> bool:
        """Whether the output is a calibration, which is meant to be found beside its footage."""
        return isinstance(self.options, WithoutLens)

    def _is_read(self, name: str, reads_images: bool) -> bool:
        """Return whether a reader could take up an entry of this name in a source's own folder."""
        if _IS_LENS(name):
            return not self._is_calibrating
        return bool(_IS_PART(name)) or name.lower().endswith(plain.VIDEO_SUFFIXES + (SUFFIXES if reads_images else ()))

    def _parts(self, root: Path) -> list[Path]:
        return [root / name for name in os.listdir(root) if _IS_PART(name) and "." not in name]  # noqa: PTH208 (quicker)

    def _read_files(self) -> Iterator[Path]:
        yield from self.files
        for source in self.sources:
            yield source
            for root in _roots(source, source):
                reads_images = _reads_loose_images(root)
                yield from (entry for entry in root.iterdir() if self._is_read(entry.name, reads_images))
                for part in self._parts(root):
                    yield from (Path(folder, name) for folder, _, names in os.walk(part) for name in names)


def holds_frames(folder: Path) -> bool:
    """Return whether the folder looks like footage that would take a new depth/ for its own, whoever's source it is."""
    if reader_for(folder) not in (None, plain.read) or child(folder, "rgb"):
        return True
    series = Counter(re.sub(r"\d+", "0", path.name) for path in image_paths(folder))
    return _reads_loose_images(folder) and max(series.values(), default=0) > 1


def _roots(source: Path, folder: Path) -> list[Path]:
    """Return the folders that the source's reader looks through, as far as they bear on a file in `folder`."""
    if source.is_file():
        return [source.parent] if nerfstudio.matches(source) else []
    # STIR's reader also goes to the other eye's folder, which is outside the source.
    return [source, folder] if folder != source and stir.matches(source) and stir.matches(folder) else [source]


def _reads_loose_images(root: Path) -> bool:
    """Videos and a folder of frames come first, and images beside them are then passed over."""
    return not (plain.videos_in(root) or child(root, *_FRAME_FOLDERS))


def _is_footage(path: Path) -> bool:
    with suppress(OSError, Endo4dError):  # what cannot be read is refused by whoever needs to read it
        return reader_for(path) is not None
    return False


def _on_disk(given: Iterable[object]) -> list[Path]:
    named = (each for each in given if isinstance(each, str | Path))
    return [Path(each).resolve() for each in named if os.path.exists(each)]  # noqa: PTH110 (a URL may be too long for Path)


def _identity(path: Path) -> object:
    """Return what is the same for every name of one file, through symbolic and hard links."""
    try:
        status = path.stat()
    except OSError:
        return path
    return status.st_dev, status.st_ino
