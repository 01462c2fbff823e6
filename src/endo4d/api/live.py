"""The public `Live`, which tracks and models frames that a program hands it. Nothing here imports PyTorch."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, Self

import numpy as np
from jaxtyping import Bool, Float, UInt8
from numpy.typing import ArrayLike

from endo4d.api.monitor import warn
from endo4d.data.arrays import ARRAYS
from endo4d.data.feed import Feed, make_feed
from endo4d.data.footage import Footage, choose_pinhole
from endo4d.data.footprint import Footprint
from endo4d.data.images import Images
from endo4d.data.optics import Calibration, Lens
from endo4d.data.options import ReadOptions, checked_reading
from endo4d.data.pixels import zero_invalid_depth
from endo4d.data.rigid import make_rigid_poses
from endo4d.errors import Endo4dError
from endo4d.export.guard import check_run_folder
from endo4d.geometry.camera import Camera
from endo4d.measurement.points import Points
from endo4d.pipeline.live.answer import LiveFrame
from endo4d.pipeline.live.engine import MAX_LIVE_POINTS, LiveEngine
from endo4d.pipeline.live.startup import check_live_options, load_kernels
from endo4d.runs.companions import seal_live
from endo4d.runs.folder import check_free

Image = UInt8[np.ndarray, "row col 3"]
_MAX_FRAME_STEP = 1_000_000


class Live:
    """A tracker that takes one frame or stereo pair at a time, and answers before it sees the next.

    The lens is a `calibration` file; or a pinhole `camera`, with the `baseline` in mm of a rectified pair; or `focal`.
    `focal` is in pixels, and `depth_scale` is the millimetres per unit of the depth and poses that `step` is given.
    With `out`, it also keeps a model and saves it there as a run; then `close` it, or use a `with` block.
    """

    def __init__(
        self,
        out: str | Path | None = None,
        *,
        calibration: str | Path | None = None,
        camera: Camera | None = None,
        baseline: float | None = None,
        focal: float | None = None,
        depth_scale: float | None = None,
        right_lead: float | None = None,
        rig: str | None = None,
        tools: str | None = None,
        tool_model: str | Path | None = None,
        poses: str | None = None,
        fps: float | None = None,
        overwrite: bool = False,
    ) -> None:
        reading = {"calibration": calibration, "focal": focal, "depth_scale": depth_scale, "right_lead": right_lead}
        choices = {"rig": rig, "tools": tools, "tool_model": tool_model, "poses": poses, "fps": fps}
        self._options = ReadOptions(**checked_reading("Live", reading | choices))
        check_live_options(self._options)
        if (camera and (calibration or focal)) or (baseline is not None and not (camera and baseline > 0)):
            remedy = "give a calibration; or a camera, and for stereo its baseline in mm; or focal"
            raise Endo4dError("camera", "is missing, or contradicts what else is given", remedy)
        self._out, self._overwrite, self._camera, self._baseline = (
            (out and Path(out)) or None,
            overwrite,
            camera,
            baseline,
        )
        if self._out:
            check_free(self._out, resume=False, overwrite=overwrite, resumable=False)
            check_run_folder(self._out, Footprint.of([], self._options), [], warn, overwrite=overwrite)
        self._begun: tuple[Feed, LiveEngine] | None = None
        self._early: list[Points] = []
        self._names: set[str] = set()
        self._is_closed = False
        load_kernels()

    def add_points(self, pixels: ArrayLike, names: Sequence[str] | None = None) -> LiveFrame | None:
        """Follow these (x, y) pixels of the last frame, and return that frame's result again, with them in it.

        Points that are added before any frame belong to the first one, and None is returned.
        """
        self._check_open()
        count = len(self._names)
        points = Points.from_array(
            pixels, 0, names or [str(count + k) for k in range(len(np.atleast_2d(np.asarray(pixels))))]
        )
        if taken := self._names.intersection(points.names):
            raise Endo4dError("names", f"{min(taken)} is taken", "give each point its own name")
        if count + len(points.names) > MAX_LIVE_POINTS:
            raise Endo4dError("points", f"are past the limit of {MAX_LIVE_POINTS:,}", "follow fewer")
        if self._begun:
            self._start(points, *self._begun)
        else:
            self._early.append(points)
        self._names.update(points.names)
        return self._begun[1].answer() if self._begun else None

    def step(
        self,
        left: Image,
        right: Image | None = None,
        *,
        tissue: Bool[np.ndarray, "row col"] | None = None,
        depth: Float[np.ndarray, "row col"] | None = None,
        world_from_camera: Float[np.ndarray, "4 4"] | None = None,
        frame: int | None = None,
        seconds: float | None = None,
    ) -> LiveFrame:
        """Track one frame, and return where the points and the camera are in it.

        Images are RGB, as recorded. What is left out is estimated; give `right` or `depth` from the first frame on.
        `tissue` is False on tools, and `depth` is along z, 0 or NaN where unknown; both lie on `left`'s pixels.
        `frame` is its position in the source, by default one after the last: give it if you drop frames.
        """
        self._check_open()
        eyes = (_copy_image("left", left), *([] if right is None else [_copy_image("right", right)]))
        last = self._begun[1].position if self._begun else None
        position = (0 if last is None else last + 1) if frame is None else int(frame)
        if position < 0 or (last is not None and position <= last):
            raise Endo4dError("frame", f"{position} is not after the last one", "give rising positions, from 0")
        if last is not None and position - last > _MAX_FRAME_STEP:
            raise Endo4dError("frame", f"{position} is far past the last one", "give its position, not a timestamp")
        given = _check_maps(eyes[0].shape[:2], tissue, depth, world_from_camera, self._options.depth_scale or 1)
        feed, engine = self._begun or self._begin(eyes, depth is not None)
        seconds = position / self._options.fps if self._options.fps else seconds
        if eyes[0].shape[1::-1] == (feed.view.camera.width, feed.view.camera.height):
            remaps = {"tissue": feed.view.tissue, "depth": feed.view.depth}
            given |= {name: remap(given[name]) for name, remap in remaps.items() if given[name] is not None}
        engine.step(replace(feed.make_frame(position, seconds, eyes), **given))
        self._begun = feed, engine
        while self._early:
            self._start(self._early.pop(0), feed, engine)
        return engine.answer()

    def close(self) -> None:
        """Save what is not yet saved. With `overwrite`, the run now takes the place of the old one."""
        self._close(failed=False)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self._close(failed=any(error))

    def _close(self, *, failed: bool) -> None:
        was_closed, self._is_closed = self._is_closed, True
        if self._begun and not was_closed:
            self._begun[1].close(failed=failed)
            if self._out and not failed:
                seal_live(self._out)

    def _check_open(self) -> None:
        if self._is_closed:
            raise Endo4dError("Live", "is closed", "make a new one")

    def _start(self, points: Points, feed: Feed, engine: LiveEngine) -> None:
        points.check_within(feed.view.camera.width, feed.view.camera.height)
        engine.add_points(points.names, points.pixels, np.full(len(points.names), engine.position))

    def _begin(self, eyes: tuple[Image, ...], has_depth: bool) -> tuple[Feed, LiveEngine]:
        subject, warnings, size, found = Path(ARRAYS), list[str](), eyes[0].shape[1::-1], None
        if camera := self._camera:
            lens, shift = Lens(camera.fx, camera.fy, camera.cx, camera.cy), np.array([-(self._baseline or 0), 0, 0])
            rig = Calibration(
                Path("camera"), lens, lens if self._baseline else None, np.eye(3), shift, (camera.width, camera.height)
            )
            found = lambda: rig  # noqa: E731
        for points in self._early[:]:
            try:
                points.check_within(*size)
            except Endo4dError:  # refused as they would be after a frame, so that the next step can succeed
                self._early = [each for each in self._early if each is not points]
                self._names.difference_update(points.names)
                raise
        images = Images(
            subject, [0], np.zeros(1, int), size, lambda _: iter([eyes]), "from a program", stereo=len(eyes) > 1
        )
        footage = Footage("arrays", images, choose_pinhole(images, found, self._options, warnings))
        options = replace(self._options, depth_scale=None) if has_depth or camera else self._options
        feed, _ = make_feed(ARRAYS, footage, options, warnings)
        feed.depth_is_mm = bool(self._options.depth_scale)
        return feed, LiveEngine(feed, self._out, warn, overwrite=self._overwrite, models=False)


def _copy_image(name: str, given: ArrayLike) -> Image:
    """Return a checked copy, since a driver may fill the same buffer again while the model still reads it."""
    image = np.array(given, order="C")
    if image.dtype != np.uint8 or image.ndim != 3 or image.shape[2] != 3 or not image.size:
        raise Endo4dError(name, f"is {image.dtype} {image.shape}", "give RGB as uint8, of shape (rows, columns, 3)")
    return image


def _check_maps(
    shape: tuple[int, ...], tissue: np.ndarray | None, depth: np.ndarray | None, pose: np.ndarray | None, scale: float
) -> dict[str, Any]:
    for name, values, wanted in ("tissue", tissue, shape), ("depth", depth, shape), ("world_from_camera", pose, (4, 4)):
        if values is not None and np.shape(values) != wanted:
            raise Endo4dError(name, f"has shape {np.shape(values)}", f"give {wanted}")
    if tissue is not None and np.asarray(tissue).dtype != bool:
        raise Endo4dError("tissue", "is not boolean", "give True on tissue and False on tools")
    if pose is not None:
        pose = make_rigid_poses(np.array([pose], float), np.zeros(1, int), Path("world_from_camera"))[0]
        pose[:3, 3] *= scale
    return {
        "tissue": None if tissue is None else np.array(tissue, order="C"),
        "depth": None if depth is None else zero_invalid_depth(np.asarray(depth, np.float32)) * np.float32(scale),
        "pose": pose,
    }
