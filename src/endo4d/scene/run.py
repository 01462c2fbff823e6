"""A run: the folder that `fit` writes, which renders without its source."""

import json
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from math import isfinite
from pathlib import Path
from typing import Any, Literal

import cv2
import numpy as np
from jaxtyping import Float, Float32, Int, UInt8
from pydantic import BaseModel, Field, ValidationError, model_validator

from endo4d.clips.clip import Unit, is_held_out
from endo4d.clips.options import ReadOptions
from endo4d.clips.pixels import resize_depth
from endo4d.errors import Endo4dError, first_problem
from endo4d.files import atomically
from endo4d.geometry.camera import Camera, Intrinsics, PoseRows
from endo4d.geometry.rotation import pose_between
from endo4d.render.backend import CPU, BackendName, Device, choose
from endo4d.render.cpu.develop import to_srgb8
from endo4d.render.interface import COVERAGE, DEPTH
from endo4d.scene.masks import Masks
from endo4d.scene.player import Player
from endo4d.scene.saved import read_scene
from endo4d.scene.scene import Scene
from endo4d.simd.launch import side_by_side

FORMAT_VERSION = 1
RECORD, MODEL, CHECKPOINT = "run.json", "model.safetensors", "checkpoint.safetensors"
INPUTS, REPORT = "inputs.npz", "report.html"
BY_FIT = MODEL, CHECKPOINT, INPUTS, REPORT
"""What a new run in the same folder must not inherit."""
IMPORTED = "imported"
"""The preset of a run that came from a PLY file."""


class Record(BaseModel):
    """The content of run.json."""

    format_version: int = FORMAT_VERSION
    versions: dict[str, str]
    source: str
    source_sha256: str
    read_options: ReadOptions
    preset: str
    settings: dict[str, Any]
    """As plain data, so that a run opens whatever settings a later version has."""
    unit: Unit
    depth_is_prior: bool
    about: dict[str, str]
    """Where each input came from, in words."""
    warnings: list[str]
    fit_seconds: float = 0.0
    losses: dict[str, list[float]] = {}
    """Means over stretches of the fit, with each stretch's middle under `step`."""
    lens: Intrinsics
    """At the source's size."""
    working_size: tuple[int, int]
    baseline: float | None
    """Of calibrated stereo, in mm."""
    frames: list[int] = Field(min_length=1)
    trained: list[int]
    times: list[float]
    """Each frame's time in the model."""
    seconds: list[float] | None
    world_from_camera: list[PoseRows]

    @model_validator(mode="after")
    def _one_pose_per_frame(self) -> "Record":
        if not len(self.frames) == len(self.world_from_camera) == len(self.times) == len(self.seconds or self.frames):
            raise ValueError("there must be one pose and one time per frame")
        return self

    def write(self, folder: Path) -> None:
        with atomically(folder / RECORD) as partial:
            partial.write_text(json.dumps(self.model_dump(mode="json"), indent=1), "utf-8")

    @classmethod
    def read(cls, folder: Path) -> "Record":
        path = folder / RECORD
        if not path.is_file():
            raise Endo4dError(folder, f"is not a run: it has no {RECORD}", "give a folder that `endo4d fit` wrote")
        try:
            content = json.loads(path.read_bytes())
            if (version := content["format_version"]) != FORMAT_VERSION:
                cause = f"has format version {version}, and this endo4d reads {FORMAT_VERSION}"
                raise Endo4dError(path, cause, "upgrade endo4d")
            return cls.model_validate(content)
        except (ValueError, KeyError, TypeError) as error:
            cause = first_problem(error) if isinstance(error, ValidationError) else str(error)
            raise Endo4dError(path, f"is damaged ({cause})", "copy the run again, or fit it anew") from error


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

    def __init__(self, folder: str | Path, *, device: Device | None = None, backend: BackendName | None = None) -> None:
        """`device` or `backend` says what draws its pictures; with neither, the CPU does."""
        self._backend = choose(device, backend) if device or backend else CPU
        self.folder = Path(folder)
        self._record = Record.read(self.folder)
        self.finished = (self.folder / MODEL).exists()
        """False for a fit that was stopped; the run then shows its last checkpoint."""
        self._model_file = self.folder / (MODEL if self.finished else CHECKPOINT)
        if not self._model_file.exists():
            raise Endo4dError(self.folder, f"has no {MODEL}", "finish it with `endo4d fit ... --resume`")
        self._scene: Scene = read_scene(self._model_file)[0]

    @property
    def unit(self) -> Unit:
        """Of every length: "mm" when the scale was measured, else "relative"."""
        return self._record.unit

    @property
    def frames(self) -> Int[np.ndarray, " frame"]:
        """Positions in the source of the frames that the run spans, held-out ones included."""
        return np.array(self._record.frames)

    @property
    def held_out(self) -> Int[np.ndarray, " frame"]:
        return self.frames[is_held_out(self.frames, self._record.read_options.holdout)]

    @property
    def seconds(self) -> Float[np.ndarray, " frame"] | None:
        """Of each frame, from the video's timestamps or `fps`; None if neither was there."""
        return None if self._record.seconds is None else np.array(self._record.seconds)

    def camera(self, time: float, eye: Literal["left", "right"] = "left") -> Camera:
        """The endoscope, at the source's size. Only a run from calibrated stereo has a right eye."""
        poses = self._record.world_from_camera
        index = float(np.interp(self._within(time), self.frames, range(len(self.frames))))
        before, after = np.array(poses[int(index)]), np.array(poses[min(int(index) + 1, len(poses) - 1)])
        pose = pose_between(before, after, index % 1)
        if eye == "right":
            if not self._record.baseline:
                raise Endo4dError(self.folder, "has no right eye", "fit calibrated stereo, or give a --camera")
            pose[:3, 3] += pose[:3, 0] * self._record.baseline
        return Camera(**self._record.lens.model_dump(), world_from_camera=pose)

    def render(self, time: float, camera: Camera | None = None) -> Rendering:
        """The tissue, without tools, from `camera` or else the endoscope."""
        camera = camera or self.camera(time)
        picture = self._painter.render(self._model_time(time), self._as_fitted(camera))
        depth = resize_depth(picture[DEPTH].numpy(), camera.width, camera.height)
        coverage = cv2.resize(picture[COVERAGE].numpy(), (camera.width, camera.height))
        return Rendering(_enlarged(to_srgb8(picture), camera), depth, coverage)

    def play(self, times: Iterable[float]) -> Iterator[UInt8[np.ndarray, "row col 3"]]:
        """The endoscope's colour at each time. Quicker than `render`: it skips depth and draws a few frames ahead."""
        return (map if self._backend.uses_triton else side_by_side)(lambda t: self._draw(t, self.camera(t)), times)

    @property
    def _painter(self) -> Scene | Player:
        return self._player if self._backend.uses_triton else self._scene

    @cached_property
    def _player(self) -> Player:
        return Player(self._scene, self._backend)

    def _draw(self, time: float, camera: Camera) -> UInt8[np.ndarray, "row col 3"]:
        return _enlarged(self._painter.draw(self._model_time(time), self._as_fitted(camera)), camera)

    def _as_fitted(self, camera: Camera) -> Camera:
        """With pixels no finer than the fit's. Between those the splats were never trained, and enlarging is truer."""
        lens, width = self._record.lens, self._record.working_size[0]
        scale = max(width / camera.width, lens.fx * width / lens.width / camera.fx)
        return (
            camera if scale >= 1 else camera.resized(round(scale * camera.width), max(round(scale * camera.height), 1))
        )

    @cached_property
    def _masks(self) -> Masks:
        return Masks.read(self.folder)

    def _model_time(self, time: float) -> float:
        return float(np.interp(self._within(time), self._record.frames, self._record.times))

    def _nearest(self, time: float) -> int:
        """An index into `frames`."""
        return int(np.abs(self.frames - time).argmin())

    def _within(self, time: float) -> float:
        first, last = self._record.frames[0], self._record.frames[-1]
        if not (isfinite(time) and first <= time <= last):
            raise Endo4dError(self.folder, f"has no time {time:g}", f"give a time in frames, from {first} to {last}")
        return float(time)


def _enlarged(color: UInt8[np.ndarray, "r c 3"], camera: Camera) -> UInt8[np.ndarray, "row col 3"]:
    size = camera.width, camera.height
    return color if color.shape[1::-1] == size else cv2.resize(color, size, interpolation=cv2.INTER_CUBIC)
