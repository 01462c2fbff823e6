"""A source as live tracking takes it: one frame after another."""

from collections.abc import Generator, Iterator
from dataclasses import dataclass, field, replace
from itertools import repeat
from pathlib import Path
from time import perf_counter

import numpy as np
from jaxtyping import Bool, Float, Float32

from endo4d.data import arrays
from endo4d.data.axes import TO_OPENCV
from endo4d.data.footage import Footage, Layer
from endo4d.data.images import Eyes
from endo4d.data.load import baseline_of, tissue_maps
from endo4d.data.optics import Pinhole
from endo4d.data.options import ReadOptions
from endo4d.data.pixels import resize_depth
from endo4d.data.rig.watch import CONTRADICTED, RigWatch
from endo4d.data.settling import RIG_CHECK, settle_camera
from endo4d.data.source import Named, find_footage, named_failures, phantom_of, read_phantom
from endo4d.imaging.legends import RgbImage

_FIRST_FRAMES = 50  # of a file, which settle its camera; the first answer waits for them


@dataclass(frozen=True, eq=False)
class FedFrame:
    """Of the pinhole camera. Maps may have another size than the image."""

    position: int
    seconds: float | None
    color: RgbImage
    reached: Bool[np.ndarray, "row col"]
    """False where undistorting left nothing."""
    right: RgbImage | None = None
    tissue: Bool[np.ndarray, "row col"] | None = None
    depth: Float32[np.ndarray, "row col"] | None = None
    prior: Float32[np.ndarray, "row col"] | None = None
    pose: Float[np.ndarray, "4 4"] | None = None
    """World from camera, if the source says."""
    waited: float = 0.0
    """Seconds that it took to get here: its decoding, and for a stream its wait."""
    fault: str = ""
    """Why it cannot be used, whatever it looks like."""
    stored: tuple[RgbImage, ...] = ()
    """Its eyes as they were recorded."""


@dataclass(eq=False)
class Feed:
    name: str
    view: Pinhole
    options: ReadOptions
    frames: Generator[FedFrame, None, None] | None = None
    positions: range | None = None
    """Of a file. A stream's are not known."""
    depth_is_mm: bool = False
    baseline: float | None = None
    """In mm."""
    rigid: bool = False
    about: dict[str, str] = field(default_factory=dict)
    warnings: list[str] = field(default_factory=list)
    """It may grow while the frames come."""
    dropped: int = 0
    focal_error: float | None = None
    """As in `Provenance`."""
    watch: RigWatch | None = None

    def __post_init__(self) -> None:
        lens = self.view.camera
        self._reached = self.view.tissue(np.ones((lens.height, lens.width), bool))

    def fed(self, position: int, seconds: float | None, eyes: Eyes, fault: str = "") -> FedFrame:
        """Make a frame of the images as they were recorded. Those of another size stay as they are."""
        if any(odd := [eye.shape[:2] != self._reached.shape for eye in eyes]):
            return FedFrame(position, seconds, eyes[odd.index(True)], self._reached, fault=fault)
        left, *right = (self.view.color(image, eye) for eye, image in enumerate(eyes))
        return FedFrame(position, seconds, left, self._reached, right[0] if right else None, fault=fault, stored=eyes)

    def check_rig(self, frame: FedFrame) -> str:
        """Show the watch a frame that is of tissue. Return its fault, if the rig no longer holds."""
        if not (self.watch and self.view.rig and len(frame.stored) > 1):
            return ""
        held = not self.watch.problem
        self.watch.look(frame.position, frame.stored)
        if self.watch.problem and held:
            self.warnings.append(f"{self.view.rig.subject}: at frame {frame.position}, {self.watch.problem}")
        return CONTRADICTED if self.watch.problem else ""


def file_feed(source: Named, options: ReadOptions) -> Feed:
    """Of anything that a fit reads. No frame is dropped."""
    warnings: list[str] = []
    name = str(source) if isinstance(source, arrays.Clip) or phantom_of(source) else str(Path(source).resolve())
    if phantom := phantom_of(source):
        clip = read_phantom(phantom, replace(options, frames=None))
        parts = {part: getattr(clip, part) for part in ("tissue", "depth", "world_from_camera", "seconds")}
        source = arrays.Clip(clip.color, camera=clip.lens, mm_per_unit=1, **parts)
        options, warnings = ReadOptions(options.frames, options.holdout, fps=options.fps), list(clip.warnings)
    with named_failures(source):
        footage = find_footage(source, options := replace(options, skips_other_sizes=True), warnings)
        feed, footage = footage_feed(name, footage, options, warnings)
    feed.positions = range(footage.images.positions[0], footage.images.positions[-1] + 1)
    feed.frames = _frames(feed, footage)
    return feed


def footage_feed(name: str, footage: Footage, options: ReadOptions, warnings: list[str]) -> tuple[Feed, Footage]:
    """Settle the camera by the first frames. Return a feed without its frames, and the footage with its final view."""
    is_stated = bool(options.rig)
    footage, options = settle_camera(footage, options, warnings, first_frames=_FIRST_FRAMES)
    is_stereo = footage.images.stereo and not footage.depth
    about = {"format": footage.layout, "pictures": footage.images.about, "camera": footage.view.about}
    feed = Feed(
        name,
        footage.view,
        options,
        depth_is_mm=bool(footage.depth and (options.depth_scale or footage.mm_per_depth)),
        baseline=baseline_of(footage, options.depth_scale) if is_stereo else None,
        rigid=footage.rigid,
        about=about | footage.about,
        warnings=warnings,
        focal_error=footage.focal_error,
    )
    if feed.baseline and footage.view.rig:
        feed.watch = RigWatch(footage.view, options, is_stated, RIG_CHECK)
    return feed, footage


def _frames(feed: Feed, footage: Footage) -> Generator[FedFrame, None, None]:
    images, view, options = footage.images, footage.view, feed.options
    every, seconds = range(len(images.positions)), footage.seconds(options.fps)
    scale = (options.depth_scale or footage.mm_per_depth or 1) if footage.depth else 1

    def depths(layer: Layer | None, scale: float) -> Iterator[Float32[np.ndarray, "row col"] | None]:
        for depth in layer.read(every) if layer else repeat(None):
            if layer and depth is not None and layer.recorded and view.maps:
                depth = view.depth(resize_depth(depth, *images.size))
            yield None if depth is None else depth * np.float32(scale)

    masks = tissue_maps(footage.masks, view, every, images.size) if footage.masks else repeat(None)
    maps = masks, depths(footage.depth, scale), depths(footage.prior, 1), _poses(feed, footage, scale)
    with named_failures(feed.name):
        started = perf_counter()
        for index, eyes, tissue, depth, prior, pose in zip(every, images.read(every), *maps, strict=False):
            position, time = int(images.positions[index]), None if seconds is None else float(seconds[index])
            frame = feed.fed(position, time, eyes, images.fault_at(position) or "")
            yield replace(frame, tissue=tissue, depth=depth, prior=prior, pose=pose, waited=perf_counter() - started)
            started = perf_counter()


def _poses(feed: Feed, footage: Footage, scale: float) -> Iterator[Float[np.ndarray, "4 4"] | None]:
    """Poses whose axes or unit only the whole clip could show are used until they first move."""
    if (poses := footage.poses) is None:
        yield from repeat(None)
        return
    axes, stored = feed.options.pose_axes or poses.axes, poses.world_from_camera.copy()
    unturn = np.eye(4) if footage.prepared else footage.view.left_from_pinhole(feed.baseline)
    stored[:, :3, 3] *= poses.mm_per_unit or scale
    has_scale = bool(footage.depth or feed.baseline)
    for pose in stored:
        if not (axes and has_scale) and not np.allclose(pose, stored[0], rtol=0, atol=1e-9):
            cause = "their axes are not stated (give --pose-axes)" if has_scale else "there is no depth in their unit"
            feed.warnings.append(f"{poses.subject}: {cause}, so the camera's path is estimated instead")
            yield from repeat(None)
        yield pose @ TO_OPENCV[axes or "opencv"] @ unturn
