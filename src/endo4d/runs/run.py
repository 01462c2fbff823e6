"""A run: the folder that `fit` writes, which renders without its source."""

from bisect import bisect_right
from collections.abc import Iterable, Iterator
from copy import copy
from dataclasses import dataclass
from math import isfinite
from pathlib import Path
from typing import Literal

import cv2
import numpy as np
from jaxtyping import Float, Float32, Int, UInt8

from endo4d.backends.choice import choose
from endo4d.backends.cpu.backend import CPU
from endo4d.backends.cpu.develop import to_srgb8
from endo4d.backends.gaussians import COVERAGE, DEPTH
from endo4d.backends.interface import Device
from endo4d.data.clip import Unit, is_held_out
from endo4d.data.pixels import resize_depth
from endo4d.errors import Endo4dError
from endo4d.geometry.camera import Camera
from endo4d.imaging.legends import hatched, labelled
from endo4d.model.scene import Scene
from endo4d.runs.record import CHECKPOINT, MODEL, SKIPPED, Gap, Record, window_folder
from endo4d.runs.seams import join, summary
from endo4d.runs.window import PartCache, Window


@dataclass(frozen=True, eq=False)
class Rendering:
    color: UInt8[np.ndarray, "row col 3"]
    """sRGB."""
    depth: Float32[np.ndarray, "row col"]
    """Along the camera's z, in the run's unit; 0 where nothing is drawn."""
    coverage: Float32[np.ndarray, "row col"]
    """From 0, nothing drawn, to 1, opaque."""


class Run:
    """A fitted model. Time is a frame's position in the source, from 0; 12.5 lies between frames 12 and 13."""

    def __init__(self, folder: str | Path, *, device: Device | None = None, backend: str | None = None) -> None:
        """`device` or `backend` says what draws its pictures; with neither, the CPU does."""
        self._backend = choose(device, backend) if device or backend else CPU
        self.folder = Path(folder)
        self._record, shelf = Record.read(self.folder), PartCache()
        planned = [window_folder(self.folder, index) for index in range(len(self._record.windows))] or [self.folder]
        skipped = {
            k: (path / SKIPPED).read_text("utf-8") for k, path in enumerate(planned) if (path / SKIPPED).exists()
        }
        begun = [path for path in planned if (path / CHECKPOINT).exists() or (path / MODEL).exists()]
        if not begun:
            lacks = "fitted window yet" if self._record.windows else MODEL
            raise Endo4dError(self.folder, f"has no {lacks}", "finish it with `endo4d fit ... --resume`")
        self._windows = [
            Window(path, Record.read(path) if self._record.windows else self._record, shelf) for path in begun
        ]
        self._seams = join(self._windows)
        self.finished = len(begun) + len(skipped) == len(planned) and all(window.finished for window in self._windows)
        """False for a fit that was stopped or goes on; the run then shows its last checkpoint."""
        self._frames, self._places = np.array(self._record.frames), np.arange(len(self._record.frames), dtype=float)
        if self._record.windows:
            self._record = summary(self._record, self._windows, self._seams, skipped)
        else:
            self._windows[0].held = self._windows[0].scene

    @property
    def unit(self) -> Unit:
        """Of every length: "mm" when the scale was measured, else "relative"."""
        return self._record.unit

    @property
    def frames(self) -> Int[np.ndarray, " frame"]:
        """Positions in the source of the frames that the run spans, held-out ones included."""
        return self._frames.copy()

    @property
    def held_out(self) -> Int[np.ndarray, " frame"]:
        return self.frames[is_held_out(self.frames, self._record.read_options.holdout)]

    @property
    def seconds(self) -> Float[np.ndarray, " frame"] | None:
        """Of each frame, from the video's timestamps or `fps`; None if neither was there."""
        return None if self._record.seconds is None else np.array(self._record.seconds)

    @property
    def gaps(self) -> list[tuple[int, int, str]]:
        """Frames that are not fitted, such as under smoke: the first, the one past the last, and why."""
        return [(gap.start, gap.stop, gap.reason) for gap in self._record.gaps]

    def camera(self, time: float, eye: Literal["left", "right"] = "left") -> Camera:
        """The endoscope, at the source's size. Only a run from calibrated stereo has a right eye."""
        pose = self._window(time).pose(time)
        if eye == "right":
            if not self._record.baseline:
                raise Endo4dError(self.folder, "has no right eye", "fit calibrated stereo, or give a --camera")
            pose[:3, 3] += pose[:3, 0] * self._record.baseline
        return Camera(**self._record.lens.model_dump(), world_from_camera=pose)

    def render(self, time: float, camera: Camera | None = None) -> Rendering:
        """The tissue, without tools, from `camera` or else the endoscope. In a gap it is grey, and has no depth."""
        camera = camera or self.camera(time)
        if self._gap(time):
            return Rendering(self._draw(time, camera), *np.zeros((2, camera.height, camera.width), np.float32))
        (picture, _), *faded = (
            (window.renderer(self._backend).render(window.model_time(time), view), share)
            for window, view, share in self._shares(time, camera)
        )
        for other, share in faded:
            mixed = picture.lerp(other, share)
            mixed[DEPTH] = picture[DEPTH].lerp(other[DEPTH], share * other[COVERAGE] / mixed[COVERAGE].clamp(min=1e-9))
            picture = mixed
        depth = resize_depth(picture[DEPTH].numpy(), camera.width, camera.height)
        coverage = cv2.resize(picture[COVERAGE].numpy(), (camera.width, camera.height))
        return Rendering(_enlarged(to_srgb8(picture), camera), depth, coverage)

    def play(self, times: Iterable[float]) -> Iterator[UInt8[np.ndarray, "row col 3"]]:
        """The endoscope's colour at each time. Quicker than `render`: it skips depth and draws a few frames ahead."""
        return self._backend.map(lambda t: self._draw(t, self.camera(t)), times)

    def _draw(self, time: float, camera: Camera) -> UInt8[np.ndarray, "row col 3"]:
        (color, _), *faded = (
            (window.renderer(self._backend).draw(window.model_time(time), view), share)
            for window, view, share in self._shares(time, camera)
        )
        for other, share in faded:
            color = cv2.addWeighted(color, 1 - share, other, share, 0)
        color = _enlarged(color, camera)
        if gap := self._gap(time):
            grey = cv2.cvtColor(cv2.cvtColor(color, cv2.COLOR_RGB2GRAY) // 2, cv2.COLOR_GRAY2RGB)
            return labelled(hatched(grey, np.ones(grey.shape[:2], bool)), f"never seen: {gap.reason}")
        return color

    def _shares(self, time: float, camera: Camera) -> list[tuple[Window, Camera, float]]:
        """The time's own window, and near a seam the other, each with the camera that draws it and its share.

        The other is drawn from its own idea of the endoscope's pose, so that the two pictures line up.
        """
        index, view = self._window_index(time), self._as_fitted(camera)
        own = self._windows[index]
        for seam in range(max(index - 1, 0), min(index + 1, len(self._seams))):
            if (fade := self._seams[seam].fade) and fade[0] < time < fade[1]:
                later = (time - fade[0]) / (fade[1] - fade[0])
                other, share = (self._windows[seam + 1], later) if seam == index else (self._windows[seam], 1 - later)
                pose = other.pose(time) @ np.linalg.inv(own.pose(time)) @ view.world_from_camera
                return [(own, view, 1 - share), (other, view.moved_to(pose), share)]
        return [(own, view, 1.0)]

    def _showing(self, folder: Path, scene: Scene) -> "Run":
        """A copy in which the window fitted in `folder` is this scene."""
        run = copy(self)
        run._windows = [window.holding(scene) if window.folder == folder else window for window in self._windows]
        return run

    def _window_index(self, time: float) -> int:
        return bisect_right(self._seams, self._within(time), key=lambda seam: seam.frame)

    def _window(self, time: float) -> Window:
        """In a gap, the one before it if there is one."""
        return self._windows[self._window_index(time)]

    def _gap(self, time: float) -> Gap | None:
        gaps = self._record.gaps
        index = bisect_right(gaps, time + 0.5, key=lambda gap: gap.start)
        return gaps[index - 1] if index and time + 0.5 < gaps[index - 1].stop else None

    def _stretch_start(self, time: float | None = None) -> float:
        """The first fitted frame of the time's stretch, or of the run."""
        stretch = 0 if time is None else self._window(time).stretch
        return float(next(window.frames[0] for window in self._windows if window.stretch == stretch))

    def _as_fitted(self, camera: Camera) -> Camera:
        """With pixels no finer than the fit's. Between those the splats were never trained, and enlarging is truer."""
        lens, width = self._record.lens, self._record.working_size[0]
        scale = max(width / camera.width, lens.fx * width / lens.width / camera.fx)
        return (
            camera if scale >= 1 else camera.resized(round(scale * camera.width), max(round(scale * camera.height), 1))
        )

    def _nearest(self, time: float) -> int:
        """An index into `frames`."""
        return int(np.ceil(np.interp(time, self._frames, self._places) - 0.5))

    def _within(self, time: float) -> float:
        first, last = self._record.frames[0], self._record.frames[-1]
        if not (isfinite(time) and first <= time <= last):
            raise Endo4dError(self.folder, f"has no time {time:g}", f"give a time in frames, from {first} to {last}")
        return float(time)


def _enlarged(color: UInt8[np.ndarray, "r c 3"], camera: Camera) -> UInt8[np.ndarray, "row col 3"]:
    size = camera.width, camera.height
    return color if color.shape[1::-1] == size else cv2.resize(color, size, interpolation=cv2.INTER_CUBIC)
