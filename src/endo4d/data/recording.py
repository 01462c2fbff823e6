"""`Recording`, a source of any length that is opened once and decoded a part at a time.

Fitting, screening and evaluation all read their frames through it.
"""

import hashlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from jaxtyping import Bool, Float32, Int, UInt8

from endo4d.data.camera_setup import finalise_camera
from endo4d.data.clip import DecodedClip
from endo4d.data.footage import Footage, open_depth_maps, open_masks
from endo4d.data.images import Indices
from endo4d.data.layouts.prepared import merge_into_one_window
from endo4d.data.lens import StoredEye
from endo4d.data.load import FrameCallback, full_colors, load, read_depth_maps, read_tissue_masks
from endo4d.data.numbering import find_numbered_images, pair_files_with_frames
from endo4d.data.options import ReadOptions
from endo4d.data.source import (
    Source,
    SourceSpec,
    explain_read_errors,
    find_footage,
    find_phantom,
    read_phantom,
    round_camera_parameters,
)
from endo4d.errors import Endo4dError
from endo4d.imaging.legends import RgbImage
from endo4d.progress import StageProgress, ignore_stage_progress
from endo4d.source_flags import FrameRange


@dataclass(frozen=True, eq=False)
class RecordingContents:
    """What one pass through a recording's masks and depth finds."""

    digest: str
    """The SHA-256 of the images' digest, the cameras, the masks and the depth."""
    has_tissue: Bool[np.ndarray, " frame"]
    """Whether the source's masks leave any tissue in each frame; all true if it has no masks."""


class Recording:
    """An open source: any layout of docs/formats.md, a program's arrays, or the built-in phantom."""

    def __init__(
        self, source: SourceSpec, options: ReadOptions, on_rig_progress: StageProgress = ignore_stage_progress
    ) -> None:
        """Find the source's files and fix its camera.

        `on_rig_progress` receives the progress of the check of a stereo calibration. `self.options` also holds the
        outcome of that check, and the pinhole's framing.
        """
        self.name, self.options, self.warnings = str(source), options, list[str]()
        self.source = source
        self._footage: Footage | None = None
        self.stored_eye: StoredEye | None = None
        self._decoded: Source | None = None
        self._contents: dict[str, RecordingContents] = {}
        if phantom := find_phantom(source):
            self._phantom = clip = read_phantom(phantom, options)
            self.frames, self.seconds = clip.frames, clip.seconds
            self.lens, self.poses = clip.lens, clip.world_from_camera
            self.working_size = clip.lens.width, clip.lens.height
            return
        with explain_read_errors(source):
            footage = find_footage(source, options, self.warnings)
            footage, self.options = finalise_camera(footage, options, self.warnings, on_rig_progress)
        self._footage, self.stored_eye = footage, footage.view.stored_eye
        self.frames, self.seconds = footage.images.positions, footage.seconds(options.fps)
        self.lens = footage.view.camera
        self.poses = footage.poses.world_from_camera if footage.poses else np.eye(4)[None]
        """The poses as they are stored, or one identity if the source has none."""
        self.working_size = options.working_size(*footage.images.size)

    @property
    def pose_axes_are_open(self) -> bool:
        """Whether the source has poses whose camera axes nobody stated, so that only the images can show them."""
        return bool(self._footage and self._footage.poses and not (self._footage.poses.axes or self.options.pose_axes))

    @property
    def poses_link_shots(self) -> bool:
        """Whether the poses move and were not estimated from the images, so that they hold across cuts in the video."""
        are_estimated = self._footage and self._footage.poses and self._footage.poses.are_estimated
        return bool(np.ptp(self.poses, axis=0).any() and not are_estimated)

    @property
    def keep(self) -> tuple[FrameRange, ...]:
        """The frame ranges of `--keep`, given now or when the clip was prepared."""
        return self.options.keep + (self._footage.keep if self._footage else ())

    @property
    def skip(self) -> tuple[FrameRange, ...]:
        """The frame ranges of `--skip`, given now or when the clip was prepared."""
        return self.options.skip + (self._footage.skip if self._footage else ())

    @property
    def has_masks(self) -> bool:
        """Whether the source comes with masks of its tools, as the phantom does."""
        return not self._footage or self._footage.masks is not None

    def fault_at(self, frame: int) -> str:
        """Return why the frame at this position is unusable, or "". Damage is known only once the frame was read."""
        return (self._footage and self._footage.images.fault_at(frame)) or ""

    def decode_part(self, frames: Int[np.ndarray, " frame"], on_frame: FrameCallback | None = None) -> Source:
        """Decode the frames at these increasing positions in the source, unless a held part already has them.

        `on_frame` receives the index and the full-size left image of each frame that is decoded.
        """
        decoded, self._decoded = self._decoded, None
        if decoded and np.isin(frames, decoded.clip.frames).all():
            kept = np.isin(decoded.clip.frames, frames)
            return Source(decoded.clip.select(kept), decoded.footage and decoded.footage.only(np.flatnonzero(kept)))
        if not self._footage:
            return Source(self._phantom.select(np.isin(self.frames, frames)), None)
        with explain_read_errors(self.name):
            footage = self._footage.only(self.frames.searchsorted(frames))
            is_part = len(frames) < len(self.frames)
            clip = load(footage, self.options, self.warnings[:], is_part=is_part, on_frame=on_frame)
            return Source(merge_into_one_window(clip) if footage.prepared else clip, footage)

    def decode_ahead(self, reduce: Callable[[RgbImage], RgbImage]) -> list[RgbImage]:
        """Return `reduce` of every image, and hold the clip for `decode_part`, so that a short source is read once."""
        if not self._footage:
            return [reduce(color) for color in self._phantom.color]
        reduced: dict[int, RgbImage] = {}
        self._decoded = None
        self.hold(self.decode_part(self.frames, lambda index, color: reduced.update({index: reduce(color)})))
        return [reduced[index] for index in range(len(reduced))]

    def hold(self, source: Source) -> None:
        """Keep a decoded part for the next call of `decode_part`."""
        self._decoded = source

    def colors(self, indices: Indices, *, as_stored: bool = False) -> Iterator[UInt8[np.ndarray, "row col 3"]]:
        """Yield the left eye at the source's size: in the pinhole camera or, with `as_stored`, as it was recorded."""
        with explain_read_errors(self.name):
            if not self._footage:
                yield from self._phantom.color[list(indices)]
            elif as_stored:
                yield from self._footage.images.read_left(indices)
            else:
                yield from full_colors(self._footage, indices)

    def scan(self, indices: Indices) -> Iterator[UInt8[np.ndarray, "row col 3"]]:
        """Yield what `colors` does, but read both eyes, so that `fault_at` then knows these frames."""
        with explain_read_errors(self.name):
            if footage := self._footage:
                yield from (footage.view.color(eyes[0]) for eyes in footage.images.read(indices))
            else:
                yield from self.colors(indices)

    def sparse_masks(self, folder: Path, warnings: list[str]) -> Iterator[tuple[int, Bool[np.ndarray, "row col"]]]:
        """Yield each frame that has a mask in `folder`, and its tissue in the pinhole's image. White is a tool."""
        assert self._footage
        (frames, files), size = self._pair_files(folder, warnings), self._footage.images.size
        maps = read_tissue_masks(open_masks(files, size, "tool"), self._footage.view, range(len(files)), size)
        return zip(frames, maps, strict=True)

    def sparse_depths(self, folder: Path, warnings: list[str]) -> Iterator[tuple[int, Float32[np.ndarray, "row col"]]]:
        """Yield each frame that has a depth map in `folder`, and that map in the pinhole's image; 0 = unknown."""
        assert self._footage
        size, view = self._footage.images.size, self._footage.view
        for frame, file in zip(*self._pair_files(folder, warnings), strict=True):
            series = open_depth_maps([file], size)
            assert series
            yield frame, read_depth_maps(series, view, np.ones((1, *size[::-1]), bool))[0]

    def _pair_files(self, folder: Path, warnings: list[str]) -> tuple[list[int], list[Path]]:
        """Return the frames that have a file in `folder`, and those files."""
        assert self._footage
        numbers, files = self._footage.images.numbers, find_numbered_images(folder, warnings)
        if len(files) != len(numbers) and (stray := files.keys() - set(numbers)):
            raise Endo4dError(files[min(stray)], "is numbered for a frame that the clip lacks", "rename or remove it")
        frames = [frame for frame in self.frames.tolist() if len(files) == len(numbers) or numbers[frame] in files]
        return frames, pair_files_with_frames(folder, numbers, frames, warnings)

    def contents(self, images_digest: str) -> RecordingContents:
        """Read all masks and depth once, and return their digest and which frames have tissue. The result is cached."""
        if images_digest not in self._contents:
            with explain_read_errors(self.name):
                self._contents[images_digest] = self._scan_contents(images_digest)
        return self._contents[images_digest]

    def _scan_contents(self, images_digest: str) -> RecordingContents:
        digest = hashlib.sha256(images_digest.encode() + round_camera_parameters(self.poses, self.lens).tobytes())
        footage, all_indices, has_tissue = self._footage, range(len(self.frames)), np.ones(len(self.frames), bool)
        if footage and (masks := footage.masks):

            def read_and_hash(indices: Indices) -> Iterator[np.ndarray]:
                for values in masks.read(indices):
                    digest.update(values.tobytes())
                    yield values

            maps = read_tissue_masks(replace(masks, read=read_and_hash), footage.view, all_indices, self.working_size)
            has_tissue = np.array([tissue.any() for tissue in maps])
        for series in filter(None, (footage.depth, footage.prior) if footage else ()):
            for values in series.read(all_indices):
                digest.update(values.tobytes())
        return RecordingContents(digest.hexdigest(), has_tissue)


def open_source(source: SourceSpec, options: ReadOptions = ReadOptions()) -> Source:  # noqa: B008 (frozen)
    """Open a source and decode all its chosen frames."""
    recording = Recording(source, options)
    return recording.decode_part(recording.frames)


def read_clip(source: SourceSpec, options: ReadOptions = ReadOptions()) -> DecodedClip:  # noqa: B008 (frozen)
    """Open a source and return only its decoded clip, without access to the full-size frames."""
    return open_source(source, options).clip
