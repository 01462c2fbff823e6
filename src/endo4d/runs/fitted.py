"""Open a run's folder, join its windows into one world, and render it at any time.

Measuring, exporting and the viewer all work on a `FittedRun`. A time is a frame's position in the source, from 0, and
may be fractional. Neighbouring windows meet at a seam, and a window's placement is its similarity into the run's world.
"""

from bisect import bisect_right
from collections.abc import Callable, Iterable, Iterator
from copy import copy
from dataclasses import dataclass, replace
from functools import partial
from math import isfinite
from pathlib import Path
from typing import TYPE_CHECKING, Literal

import cv2
import numpy as np
from jaxtyping import Float, Float32, Int, UInt8

from endo4d.backends.cpu.srgb8 import to_srgb8
from endo4d.backends.gaussians import COVERAGE, DEPTH
from endo4d.data.clip import is_held_out
from endo4d.data.lens import Pixels, pinhole_to_stored, stored_to_pinhole
from endo4d.data.pixels import resize_depth
from endo4d.data.provenance import UNIT_WORDS, EyeOffsets, LengthUnit
from endo4d.errors import Endo4dError
from endo4d.geometry.camera import Camera
from endo4d.imaging.legends import add_hatching, add_label
from endo4d.runs.record import CHECKPOINT, MODEL, SKIPPED, Gap, Record, window_folder
from endo4d.runs.replacing import finish_replacement
from endo4d.runs.ruler import Ruler, WidthCheck
from endo4d.runs.seams import ease_corrections, expand_live_plan, join_windows, merge_records
from endo4d.runs.window import PartCache, Window

if TYPE_CHECKING:  # measuring does not wait for PyTorch
    from endo4d.backends.interface import Backend
    from endo4d.model.scene import GreyedMask, Scene


@dataclass(frozen=True, eq=False)
class Rendering:
    """One rendered image of the tissue."""

    color: UInt8[np.ndarray, "row col 3"]
    """The colour, in sRGB."""
    depth: Float32[np.ndarray, "row col"]
    """The depth along the camera's z, in the run's unit; 0 where nothing is drawn."""
    coverage: Float32[np.ndarray, "row col"]
    """The accumulated opacity, from 0 where nothing is drawn to 1."""


class FittedRun:
    """A run's record and its joined windows. The public `Run` wraps this."""

    def __init__(self, folder: Path, backend: "Backend | None" = None, *, eases_loops: bool = True) -> None:
        """Open the run in `folder`, finished or not. `backend` draws its images; by default the CPU does.

        Loop closure corrects each window's placement. With `eases_loops` the corrections blend through each window.
        Without it, camera and tissue jump together at each seam.
        """
        self.folder, self._backend = folder, backend
        self.ruler: Ruler | None = None
        """The scale in millimetres from a tool's width, if one was applied to a run that had no scale."""
        self.width_checks: list[WidthCheck] = []
        finish_replacement(folder)
        self.record, cache = Record.read(folder), PartCache()
        """The content of run.json. With several windows, it is their plan merged with their results."""
        planned = [window_folder(folder, index) for index in range(len(self.record.windows))] or [folder]
        skipped = {
            k: (path / SKIPPED).read_text("utf-8") for k, path in enumerate(planned) if (path / SKIPPED).exists()
        }
        begun = [path for path in planned if (path / CHECKPOINT).exists() or (path / MODEL).exists()]
        if not begun and self.record.is_live:
            raise Endo4dError(
                folder, "has no model: no frame that can be used has been saved", "run `endo4d live` again"
            )
        if not begun:
            lacks = "fitted window yet" if self.record.windows else MODEL
            raise Endo4dError(folder, f"has no {lacks}", "finish it with `endo4d fit ... --resume`")
        self.windows = [
            Window(path, Record.read(path) if self.record.windows else self.record, cache) for path in begun
        ]
        self.seams = join_windows(self.windows)
        if len(self.record.corrections) == len(self.windows):
            for window, correction in zip(self.windows, self.record.corrections, strict=True):
                window.placement = correction.similarity.after(window.placement)
            if eases_loops:
                ease_corrections(self.windows, self.seams, [each.similarity for each in self.record.corrections])
        self.finished = len(begun) + len(skipped) == len(planned) and all(window.finished for window in self.windows)
        if self.record.is_live and self.record.windows:
            self.record = expand_live_plan(self.record, self.windows)
        self._frames = np.array(self.record.frames)
        self._frame_indices = np.arange(len(self._frames), dtype=float)
        if self.record.windows:
            self.record = merge_records(self.record, self.windows, self.seams, skipped)
        else:
            _ = self.windows[0].stored  # read now: damage shows at once, and a later fit here changes nothing

    @property
    def backend(self) -> "Backend":
        """The back end that draws the run's images."""
        from endo4d.backends.cpu.backend import CPU

        return self._backend or CPU

    @property
    def unit(self) -> LengthUnit:
        """The unit of every length that is shown or written."""
        if self.ruler:
            return "approximate mm" if self.ruler.contacts else "minimum mm"
        return self.record.provenance.length_unit(self.record.unit)

    @property
    def unit_words(self) -> str:
        """The unit, as a phrase that completes "lengths are ..."."""
        return "in approximate mm, from a tool's width" if self.ruler and self.ruler.contacts else UNIT_WORDS[self.unit]

    @property
    def shape_evidence(self) -> str:
        """The source of the shape, as a phrase that completes "the shape comes from ..."."""
        is_corrected_guess = (
            self.ruler and self.ruler.contacts and self.record.depth_is_prior and not self.record.provenance.parallax
        )
        return (
            "a guess, which is corrected where a tool touches the tissue"
            if is_corrected_guess
            else self.record.shape_evidence
        )

    @property
    def scale_caveats(self) -> list[str]:
        """The warnings that must accompany every length."""
        if self.ruler:
            return [self.ruler.caveat]
        assumed = "the focal length was assumed, which error bars allow for; fit with the frames' own --calibration"
        return [assumed] * (self.unit == "approximate mm") + [str(check) for check in self.width_checks if check.fails]

    def with_ruler(self, ruler: Ruler) -> "FittedRun":
        """Return a copy in the ruler's millimetres, with its correction of the shape."""
        run, cache = copy(self), PartCache()
        run.ruler, run.windows = (
            ruler,
            [
                window.rescaled(ruler.scale, partial(ruler.log_ratios, window=index), cache)
                for index, window in enumerate(self.windows)
            ],
        )
        if self.record.baseline:
            run.record = self.record.model_copy(update={"baseline": self.record.baseline * ruler.scale})
        return run

    def without_easing(self) -> "FittedRun":
        """Return a copy in which loop corrections jump at the seams, rather than blend through each window."""
        run = FittedRun(self.folder, self._backend, eases_loops=False).with_width_checks(self.width_checks)
        return run.with_ruler(self.ruler) if self.ruler else run

    def with_width_checks(self, checks: list[WidthCheck]) -> "FittedRun":
        """Return a copy that holds these comparisons of tools' given widths with stereo's."""
        run = copy(self)
        run.width_checks = checks
        return run

    @property
    def has_scale(self) -> bool:
        """Whether the run was fitted in millimetres. A `ruler` does not count."""
        return self.record.unit == "mm"

    @property
    def camera_moves(self) -> bool:
        """Whether the camera moves within any window."""
        return any(np.ptp(np.array(window.record.world_from_camera), axis=0).max() > 1e-9 for window in self.windows)

    @property
    def megabytes(self) -> float:
        """The size of the run's model files."""
        return sum(window.model_file.stat().st_size for window in self.windows) / 1e6

    @property
    def frames(self) -> Int[np.ndarray, " frame"]:
        """The positions in the source of the frames that the run spans, held-out ones included."""
        return self._frames.copy()

    @property
    def held_out(self) -> Int[np.ndarray, " frame"]:
        """The frames that `--holdout` kept from the fit."""
        return self.frames[is_held_out(self.frames, self.record.read_options.holdout)]

    @property
    def seconds(self) -> Float[np.ndarray, " frame"] | None:
        """Each frame's timestamp; None if the source has none."""
        return None if self.record.seconds is None else np.array(self.record.seconds)

    def camera(self, time: float, eye: Literal["left", "right"] = "left") -> Camera:
        """Return one eye of the endoscope as a pinhole camera in the run's world, at the source's size."""
        window = self.window_at(time)
        left = Camera(**self.record.lens.model_dump(), world_from_camera=window.pose(time))
        if eye != "right":
            return left
        if not (baseline := self.record.baseline or (window.record.baseline or 0) * window.placement.scale):
            raise Endo4dError(self.folder, "has no right eye", "fit calibrated stereo, or give a --camera")
        offsets, right = window.record.provenance.right_eye or EyeOffsets(), left.beside(baseline)
        return replace(right, cx=left.cx + offsets.x * left.width, cy=left.cy + offsets.y * left.width)

    def to_pinhole(self, pixels: Pixels) -> Pixels:
        """Convert (x, y) in the source's stored frames to the undistorted pixels of `camera`."""
        return stored_to_pinhole(self.record.stored_eye, Camera(**self.record.lens.model_dump()), pixels)

    def to_stored(self, pixels: Pixels) -> Pixels:
        """Convert the undistorted pixels of `camera` to (x, y) in the source's stored frames."""
        return pinhole_to_stored(self.record.stored_eye, Camera(**self.record.lens.model_dump()), pixels)

    def render(self, time: float, camera: Camera | None = None) -> Rendering:
        """Render the tissue from `camera`, or else from the endoscope. In a gap it is grey, and has no depth."""
        camera = camera or self.camera(time)
        if self.gap_at(time):
            return Rendering(self.draw(time, camera), *np.zeros((2, camera.height, camera.width), np.float32))
        (image, _), *faded = (
            (window.renderer(self.backend).render(window.model_time(time), view), weight)
            for window, view, weight in self.blend_windows(time, camera)
        )
        color = to_srgb8(image)
        for other, weight in faded:
            mixed, color = image.lerp(other, weight), _cross_fade(color, to_srgb8(other), weight)
            mixed[DEPTH] = image[DEPTH].lerp(other[DEPTH], weight * other[COVERAGE] / mixed[COVERAGE].clamp(min=1e-9))
            image = mixed
        depth = resize_depth(image[DEPTH].numpy(), camera.width, camera.height)
        coverage = cv2.resize(image[COVERAGE].numpy(), (camera.width, camera.height))
        return Rendering(_upscale(color, camera), depth, coverage)

    def play(self, times: Iterable[float]) -> Iterator[UInt8[np.ndarray, "row col 3"]]:
        """Yield the endoscope's colour image at each time, drawing a few frames ahead."""
        return self.backend.map(lambda t: self.draw(t, self.camera(t)), times)

    def draw(
        self, time: float, camera: Camera, mark: "Callable[[Window], GreyedMask]" = lambda window: None
    ) -> UInt8[np.ndarray, "row col 3"]:
        """Return the colour of `render`, without the cost of depth. `mark` gives each window's Gaussians to grey."""
        (color, _), *faded = (
            (window.renderer(self.backend).draw(window.model_time(time), view, mark(window)), weight)
            for window, view, weight in self.blend_windows(time, camera)
        )
        for other, weight in faded:
            color = _cross_fade(color, other, weight)
        color = _upscale(color, camera)
        if gap := self.gap_at(time):
            grey = cv2.cvtColor(cv2.cvtColor(color, cv2.COLOR_RGB2GRAY) // 2, cv2.COLOR_GRAY2RGB)
            return add_label(add_hatching(grey, np.ones(grey.shape[:2], bool)), f"never seen: {gap.reason}")
        return color

    def blend_windows(self, time: float, camera: Camera) -> list[tuple[Window, Camera, float]]:
        """Return the windows that draw a time, each with its camera and its weight in the cross-fade.

        The time's own window comes first, and near a seam its neighbour follows. The neighbour is drawn from its own
        estimate of the endoscope's pose, so that the two images line up.
        """
        index, view = self.window_index(time), self.as_fitted(camera)
        own = self.windows[index]
        for seam in range(max(index - 1, 0), min(index + 1, len(self.seams))):
            if (fade := self.seams[seam].fade) and fade[0] < time < fade[1]:
                progress = (time - fade[0]) / (fade[1] - fade[0])
                other, weight = (
                    (self.windows[seam + 1], progress) if seam == index else (self.windows[seam], 1 - progress)
                )
                pose = other.pose(time) @ np.linalg.inv(own.pose(time)) @ view.world_from_camera
                return [(own, view, 1 - weight), (other, view.moved_to(pose), weight)]
        return [(own, view, 1.0)]

    def showing(self, folder: Path, scene: "Scene") -> "FittedRun":
        """Return a copy in which the window that is being fitted in `folder` shows this scene."""
        run = copy(self)
        run.windows = [window.holding(scene) if window.folder == folder else window for window in self.windows]
        return run

    def window_index(self, time: float) -> int:
        """Return the index of the window that the time belongs to."""
        return bisect_right(self.seams, self.checked_time(time), key=lambda seam: seam.frame)

    def window_at(self, time: float) -> Window:
        """Return the window that the time belongs to. In a gap, that is the one before, if there is one."""
        return self.windows[self.window_index(time)]

    def gap_at(self, time: float) -> Gap | None:
        """Return the gap of unfitted frames that the time lies in, if any."""
        gaps = self.record.gaps
        index = bisect_right(gaps, time + 0.5, key=lambda gap: gap.start)
        return gaps[index - 1] if index and time + 0.5 < gaps[index - 1].stop else None

    def stretch_start(self, time: float | None = None) -> float:
        """Return the first fitted frame of the chain of overlapping windows at `time`, or else of the whole run."""
        shot = 0 if time is None else self.window_at(time).shot
        return float(next(window.frames[0] for window in self.windows if window.shot == shot))

    def as_fitted(self, camera: Camera) -> Camera:
        """Return the camera, reduced until its pixels are no finer than the fit's.

        The Gaussians were never trained between those pixels, so enlarging the image afterwards is more faithful.
        """
        lens, width = self.record.lens, self.record.working_size[0]
        scale = max(width / camera.width, lens.fx * width / lens.width / camera.fx)
        return (
            camera if scale >= 1 else camera.resized(round(scale * camera.width), max(round(scale * camera.height), 1))
        )

    def nearest(self, time: float) -> int:
        """Return the index into `frames` of the frame nearest to this time."""
        return int(np.ceil(np.interp(time, self._frames, self._frame_indices) - 0.5))

    def checked_time(self, time: float) -> float:
        """Return the time as a float, or raise if the run does not span it."""
        first, last = self.record.frames[0], self.record.frames[-1]
        if not (isfinite(time) and first <= time <= last):
            raise Endo4dError(self.folder, f"has no time {time:g}", f"give a time in frames, from {first} to {last}")
        return float(time)


def _cross_fade(
    own: UInt8[np.ndarray, "row col 3"], other: UInt8[np.ndarray, "row col 3"], weight: float
) -> UInt8[np.ndarray, "row col 3"]:
    """Blend two windows' images. Tissue that only one of them draws keeps its colour, and is not mixed with black."""
    mixed = cv2.addWeighted(own, 1 - weight, other, weight, 0)
    for shown, absent in (own, other), (other, own):
        cv2.copyTo(shown, cv2.inRange(absent, (0, 0, 0), (0, 0, 0)), mixed)
    return mixed


def _upscale(color: UInt8[np.ndarray, "r c 3"], camera: Camera) -> UInt8[np.ndarray, "row col 3"]:
    size = camera.width, camera.height
    return color if color.shape[1::-1] == size else cv2.resize(color, size, interpolation=cv2.INTER_CUBIC)
