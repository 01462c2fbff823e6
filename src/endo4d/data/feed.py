"""Delivers a source to live tracking one frame at a time, undistorted and rectified.

This module opens files and arrays; `streams.py` opens capture devices and network streams.
"""

from collections.abc import Generator, Iterator
from dataclasses import dataclass, field, replace
from itertools import repeat
from pathlib import Path
from time import perf_counter

import numpy as np
from jaxtyping import Bool, Float, Float32

from endo4d.data import arrays
from endo4d.data.axes import TO_OPENCV
from endo4d.data.camera_setup import RIG_CHECK, finalise_camera
from endo4d.data.decoding_options import DECODING
from endo4d.data.footage import Footage, MapSeries
from endo4d.data.images import Eyes
from endo4d.data.load import get_checked_baseline, read_tissue_masks
from endo4d.data.optics import Pinhole
from endo4d.data.options import ReadOptions
from endo4d.data.pixels import resize_depth
from endo4d.data.rig.watch import CONTRADICTED, RigWatch
from endo4d.data.source import SourceSpec, explain_read_errors, find_footage, find_phantom, read_phantom
from endo4d.imaging.legends import RgbImage


@dataclass(frozen=True, eq=False)
class FedFrame:
    """One frame as the pinhole camera sees it. Its maps may have another size than its image."""

    position: int
    """The frame's position in the source, counted from 0."""
    seconds: float | None
    color: RgbImage
    covered: Bool[np.ndarray, "row col"]
    """The pixels that the recorded image covers; False where undistorting left nothing."""
    right: RgbImage | None = None
    tissue: Bool[np.ndarray, "row col"] | None = None
    depth: Float32[np.ndarray, "row col"] | None = None
    prior: Float32[np.ndarray, "row col"] | None = None
    """Monocular depth without a scale, if the source has it."""
    pose: Float[np.ndarray, "4 4"] | None = None
    """The camera-to-world pose, if the source gives one."""
    waited: float = 0.0
    """The seconds that the frame took to arrive: decoding and, for a stream, waiting in the queue."""
    fault: str = ""
    """Why the frame cannot be used, whatever it looks like; empty if it can."""
    stored: tuple[RgbImage, ...] = ()
    """The eyes' images as they were recorded."""


@dataclass(eq=False)
class Feed:
    """An open source for live tracking: its camera, what is known of it, and a generator of its frames."""

    name: str
    view: Pinhole
    options: ReadOptions
    frames: Generator[FedFrame, None, None] | None = None
    positions: range | None = None
    """The positions of a file's frames; None for a stream."""
    depth_is_mm: bool = False
    baseline: float | None = None
    """The stereo baseline, in mm."""
    rigid: bool = False
    about: dict[str, str] = field(default_factory=dict)
    warnings: list[str] = field(default_factory=list)
    """What the reader assumed or found odd. The list may grow while frames arrive."""
    dropped: int = 0
    """How many of a stream's frames were dropped because they were not taken in time."""
    focal_error: float | None = None
    """The relative standard deviation of an assumed focal length, if it was narrowed down."""
    watch: RigWatch | None = None
    """The monitor of the stereo calibration, if there is one to check."""

    def __post_init__(self) -> None:
        lens = self.view.camera
        self._coverage = self.view.tissue(np.ones((lens.height, lens.width), bool))

    def make_frame(self, position: int, seconds: float | None, eyes: Eyes, fault: str = "") -> FedFrame:
        """Undistort and rectify recorded images into a frame. Images of an unexpected size are passed on unchanged."""
        if any(has_other_size := [eye.shape[:2] != self._coverage.shape for eye in eyes]):
            return FedFrame(position, seconds, eyes[has_other_size.index(True)], self._coverage, fault=fault)
        left, *right = (self.view.color(image, eye) for eye, image in enumerate(eyes))
        return FedFrame(position, seconds, left, self._coverage, right[0] if right else None, fault=fault, stored=eyes)

    def check_rig(self, frame: FedFrame) -> str:
        """Check the stereo calibration on a frame that shows tissue. Return a fault if it no longer holds, or ""."""
        if not (self.watch and self.view.rig and len(frame.stored) > 1):
            return ""
        was_valid = not self.watch.problem
        self.watch.check_frame(frame.position, frame.stored)
        if self.watch.problem and was_valid:
            self.warnings.append(f"{self.view.rig.subject}: at frame {frame.position}, {self.watch.problem}")
        return CONTRADICTED if self.watch.problem else ""


def open_file_feed(source: SourceSpec, options: ReadOptions) -> Feed:
    """Open any source that a fit can read as a feed. No frame is dropped."""
    warnings: list[str] = []
    name = str(source) if isinstance(source, arrays.Clip) or find_phantom(source) else str(Path(source).resolve())
    if phantom := find_phantom(source):
        clip = read_phantom(phantom, replace(options, frames=None))
        parts = {part: getattr(clip, part) for part in ("tissue", "depth", "world_from_camera", "seconds")}
        source = arrays.Clip(clip.color, camera=clip.lens, mm_per_unit=1, **parts)
        options, warnings = ReadOptions(options.frames, options.holdout, fps=options.fps), list(clip.warnings)
    with explain_read_errors(source):
        footage = find_footage(source, options := replace(options, skips_other_sizes=True), warnings)
        feed, footage = make_feed(name, footage, options, warnings)
    feed.positions = range(footage.images.positions[0], footage.images.positions[-1] + 1)
    feed.frames = _read_frames(feed, footage)
    return feed


def make_feed(name: str, footage: Footage, options: ReadOptions, warnings: list[str]) -> tuple[Feed, Footage]:
    """Finalise the camera on the first frames. Return a feed without frames, and the footage with its final camera."""
    is_stated = bool(options.rig)
    footage, options = finalise_camera(footage, options, warnings, first_frames=DECODING.live.setup_frames)
    is_stereo = footage.images.stereo and not footage.depth
    about = {"format": footage.layout, "pictures": footage.images.about, "camera": footage.view.about}
    feed = Feed(
        name,
        footage.view,
        options,
        depth_is_mm=bool(footage.depth and (options.depth_scale or footage.mm_per_depth)),
        baseline=get_checked_baseline(footage, options.depth_scale) if is_stereo else None,
        rigid=footage.rigid,
        about=about | footage.about,
        warnings=warnings,
        focal_error=footage.focal_error,
    )
    if feed.baseline and footage.view.rig:
        feed.watch = RigWatch(footage.view, options, is_stated, RIG_CHECK)
    return feed, footage


def _read_frames(feed: Feed, footage: Footage) -> Generator[FedFrame, None, None]:
    images, view, options = footage.images, footage.view, feed.options
    indices, seconds = range(len(images.positions)), footage.seconds(options.fps)
    scale = (options.depth_scale or footage.mm_per_depth or 1) if footage.depth else 1

    def read_depths(series: MapSeries | None, scale: float) -> Iterator[Float32[np.ndarray, "row col"] | None]:
        for depth in series.read(indices) if series else repeat(None):
            if series and depth is not None and series.recorded and view.maps:
                depth = view.depth(resize_depth(depth, *images.size))
            yield None if depth is None else depth * np.float32(scale)

    masks = read_tissue_masks(footage.masks, view, indices, images.size) if footage.masks else repeat(None)
    maps = masks, read_depths(footage.depth, scale), read_depths(footage.prior, 1), _read_poses(feed, footage, scale)
    with explain_read_errors(feed.name):
        started = perf_counter()
        for index, eyes, tissue, depth, prior, pose in zip(indices, images.read(indices), *maps, strict=False):
            position, time = int(images.positions[index]), None if seconds is None else float(seconds[index])
            frame = feed.make_frame(position, time, eyes, images.fault_at(position) or "")
            yield replace(frame, tissue=tissue, depth=depth, prior=prior, pose=pose, waited=perf_counter() - started)
            started = perf_counter()


def _read_poses(feed: Feed, footage: Footage, scale: float) -> Iterator[Float[np.ndarray, "4 4"] | None]:
    """Yield each frame's pinhole pose, or None where the source gives none that can be used.

    Unknown axes or scale cannot be inferred a frame at a time, so such poses are used only until the camera moves.
    """
    if (poses := footage.poses) is None:
        yield from repeat(None)
        return
    axes, stored = feed.options.pose_axes or poses.axes, poses.world_from_camera.copy()
    left_from_pinhole = np.eye(4) if footage.prepared else footage.view.left_from_pinhole(feed.baseline)
    stored[:, :3, 3] *= poses.mm_per_unit or scale
    has_scale = bool(footage.depth or feed.baseline)
    for pose in stored:
        if not (axes and has_scale) and not np.allclose(pose, stored[0], rtol=0, atol=1e-9):
            cause = "their axes are not stated (give --pose-axes)" if has_scale else "there is no depth in their unit"
            feed.warnings.append(f"{poses.subject}: {cause}, so the camera's path is estimated instead")
            yield from repeat(None)
        yield pose @ TO_OPENCV[axes or "opencv"] @ left_from_pinhole
