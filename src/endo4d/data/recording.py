"""A source of any length: opened, but decoded only a part at a time."""

import hashlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from jaxtyping import Bool, Float32, Int, UInt8

from endo4d.data.clip import DecodedClip
from endo4d.data.footage import Footage, depth_layer, mask_layer
from endo4d.data.images import Indices
from endo4d.data.layouts.prepared import as_one_window
from endo4d.data.lens import StoredEye
from endo4d.data.load import Look, depth_maps, full_colors, load, tissue_maps
from endo4d.data.numbering import by_frame_number, paired_files
from endo4d.data.options import FrameRange, ReadOptions
from endo4d.data.settling import settle_camera
from endo4d.data.source import Named, Source, find_footage, named_failures, phantom_of, read_phantom, rounded_cameras
from endo4d.errors import Endo4dError
from endo4d.imaging.legends import RgbImage
from endo4d.progress import Done, quietly


@dataclass(frozen=True, eq=False)
class Contents:
    digest: str
    has_tissue: Bool[np.ndarray, " frame"]
    """By the source's masks, if it has any."""


class Recording:
    """Any layout of docs/formats.md, a program's arrays, or the built-in phantom."""

    def __init__(self, source: Named, options: ReadOptions, checking: Done = quietly) -> None:
        """`checking` hears how far the check of a stereo rig has come. `options` gains what that settles."""
        self.name, self.options, self.warnings = str(source), options, list[str]()
        self.source = source
        self._footage: Footage | None = None
        self.stored_eye: StoredEye | None = None
        self._decoded: Source | None = None
        self._contents: dict[str, Contents] = {}
        if phantom := phantom_of(source):
            self._phantom = clip = read_phantom(phantom, options)
            self.frames, self.seconds = clip.frames, clip.seconds
            self.lens, self.poses = clip.lens, clip.world_from_camera
            self.working_size = clip.lens.width, clip.lens.height
            return
        with named_failures(source):
            footage = find_footage(source, options, self.warnings)
            footage, self.options = settle_camera(footage, options, self.warnings, checking)
        self._footage, self.stored_eye = footage, footage.view.stored_eye
        self.frames, self.seconds = footage.images.positions, footage.seconds(options.fps)
        self.lens = footage.view.camera
        self.poses = footage.poses.world_from_camera if footage.poses else np.eye(4)[None]
        """As stored; one identity if there are none."""
        self.working_size = options.working_size(*footage.images.size)

    @property
    def pose_axes_are_open(self) -> bool:
        """Whether only the images can tell them."""
        return bool(self._footage and self._footage.poses and not (self._footage.poses.axes or self.options.pose_axes))

    @property
    def poses_tie_views(self) -> bool:
        """Whether they move, and were not found from the images: then they hold across a shot change too."""
        are_estimated = self._footage and self._footage.poses and self._footage.poses.are_estimated
        return bool(np.ptp(self.poses, axis=0).any() and not are_estimated)

    @property
    def keep(self) -> tuple[FrameRange, ...]:
        """Of `--keep`: given now, or when the clip was prepared."""
        return self.options.keep + (self._footage.keep if self._footage else ())

    @property
    def skip(self) -> tuple[FrameRange, ...]:
        """The same of `--skip`."""
        return self.options.skip + (self._footage.skip if self._footage else ())

    @property
    def has_masks(self) -> bool:
        return not self._footage or self._footage.masks is not None

    def fault_at(self, frame: int) -> str:
        """Why the reader holds this position to be unusable; empty if it does not. Damage shows once it is read."""
        return (self._footage and self._footage.images.fault_at(frame)) or ""

    def part(self, frames: Int[np.ndarray, " frame"], look: Look | None = None) -> Source:
        """Decoded. `frames` are rising positions in the source."""
        decoded, self._decoded = self._decoded, None
        if decoded and np.isin(frames, decoded.clip.frames).all():
            kept = np.isin(decoded.clip.frames, frames)
            return Source(decoded.clip.select(kept), decoded.footage and decoded.footage.only(np.flatnonzero(kept)))
        if not self._footage:
            return Source(self._phantom.select(np.isin(self.frames, frames)), None)
        with named_failures(self.name):
            footage = self._footage.only(self.frames.searchsorted(frames))
            is_part = len(frames) < len(self.frames)
            clip = load(footage, self.options, self.warnings[:], is_part=is_part, look=look)
            return Source(as_one_window(clip) if footage.prepared else clip, footage)

    def decode_ahead(self, reduce: Callable[[RgbImage], RgbImage]) -> list[RgbImage]:
        """Each image, reduced. The decoded clip waits for the next call of `part`, so a short one is read once."""
        if not self._footage:
            return [reduce(color) for color in self._phantom.color]
        reduced: dict[int, RgbImage] = {}
        self._decoded = None
        self.hold(self.part(self.frames, lambda index, color: reduced.update({index: reduce(color)})))
        return [reduced[index] for index in range(len(reduced))]

    def hold(self, source: Source) -> None:
        """Keep a decoded part for the next call of `part`."""
        self._decoded = source

    def colors(self, indices: Indices, *, as_stored: bool = False) -> Iterator[UInt8[np.ndarray, "row col 3"]]:
        """The left eye at the source's size: the pinhole's image, or else `as_stored`."""
        with named_failures(self.name):
            if not self._footage:
                yield from self._phantom.color[list(indices)]
            elif as_stored:
                yield from (eyes[0] for eyes in self._footage.images.read(indices))
            else:
                yield from full_colors(self._footage, indices)

    def sparse_masks(self, folder: Path, warnings: list[str]) -> Iterator[tuple[int, Bool[np.ndarray, "row col"]]]:
        """Yield each frame that has a mask in `folder`, and its tissue in the pinhole's image. White is a tool."""
        assert self._footage
        (frames, files), size = self._files_in(folder, warnings), self._footage.images.size
        maps = tissue_maps(mask_layer(files, size, "tool"), self._footage.view, range(len(files)), size)
        return zip(frames, maps, strict=True)

    def sparse_depths(self, folder: Path, warnings: list[str]) -> Iterator[tuple[int, Float32[np.ndarray, "row col"]]]:
        """Yield each frame that has a depth map in `folder`, and that map in the pinhole's image; 0 = unknown."""
        assert self._footage
        size, view = self._footage.images.size, self._footage.view
        for frame, file in zip(*self._files_in(folder, warnings), strict=True):
            layer = depth_layer([file], size)
            assert layer
            yield frame, depth_maps(layer, view, np.ones((1, *size[::-1]), bool))[0]

    def _files_in(self, folder: Path, warnings: list[str]) -> tuple[list[int], list[Path]]:
        assert self._footage
        numbers, files = self._footage.images.numbers, by_frame_number(folder, warnings)
        if len(files) != len(numbers) and (stray := files.keys() - set(numbers)):
            raise Endo4dError(files[min(stray)], "is numbered for a frame that the clip lacks", "rename or remove it")
        frames = [frame for frame in self.frames.tolist() if len(files) == len(numbers) or numbers[frame] in files]
        return frames, paired_files(folder, numbers, frames, warnings)

    def contents(self, images_digest: str) -> Contents:
        """One pass through the masks and depth, which the digest covers with the lens and poses."""
        if images_digest not in self._contents:
            with named_failures(self.name):
                self._contents[images_digest] = self._read_through(images_digest)
        return self._contents[images_digest]

    def _read_through(self, images_digest: str) -> Contents:
        digest = hashlib.sha256(images_digest.encode() + rounded_cameras(self.poses, self.lens).tobytes())
        footage, every, has_tissue = self._footage, range(len(self.frames)), np.ones(len(self.frames), bool)
        if footage and (masks := footage.masks):

            def hashed(indices: Indices) -> Iterator[np.ndarray]:
                for values in masks.read(indices):
                    digest.update(values.tobytes())
                    yield values

            maps = tissue_maps(replace(masks, read=hashed), footage.view, every, self.working_size)
            has_tissue = np.array([tissue.any() for tissue in maps])
        for layer in filter(None, (footage.depth, footage.prior) if footage else ()):
            for values in layer.read(every):
                digest.update(values.tobytes())
        return Contents(digest.hexdigest(), has_tissue)


def open_source(source: Named, options: ReadOptions = ReadOptions()) -> Source:  # noqa: B008 (frozen)
    """All of its frames, decoded."""
    recording = Recording(source, options)
    return recording.part(recording.frames)


def read_clip(source: Named, options: ReadOptions = ReadOptions()) -> DecodedClip:  # noqa: B008 (frozen)
    """All of its frames, without the way back to the source."""
    return open_source(source, options).clip
