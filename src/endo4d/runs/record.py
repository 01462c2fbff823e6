"""What a run's folder holds, and run.json."""

import json
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from pydantic import BaseModel, Field, ValidationError, model_validator

from endo4d.data.legacy import provenance_from_words
from endo4d.data.lens import StoredEye
from endo4d.data.options import ReadOptions
from endo4d.data.provenance import Provenance, Unit
from endo4d.errors import Endo4dError, first_problem
from endo4d.estimate.masks.prompts import HandedPrompt
from endo4d.files import atomically
from endo4d.geometry.camera import Intrinsics, PoseRows
from endo4d.geometry.similarity import Similarity
from endo4d.runs.shape_evidence import depth_error, focal_std, shape_evidence

FORMAT_VERSION = 10
"""Older ones lack what has a default here, and what `Record._upgrade` adds."""
RECORD, MODEL, CHECKPOINT = "run.json", "model.safetensors", "checkpoint.safetensors"
INPUTS, REPORT, WINDOWS = "inputs.npz", "report.html", "windows"
ANCHORING = "anchoring.npz"
"""Before format 8: corrections to the field, and the evidence for error bars."""
SKIPPED = "skipped.txt"
"""In a window's folder in place of a run: why none of its frames can train."""
BY_FIT = MODEL, CHECKPOINT, INPUTS, REPORT, SKIPPED
"""What a new run in the same folder must not inherit."""
IMPORTED = "imported"
"""The preset of a run that came from a PLY file."""
LIVE = "live"
"""And of one that `live` made."""


Spans = list[tuple[int, int]]
"""Runs of frames, each from its first position in the source to past its last."""


class Gap(BaseModel):
    """Frames that are not fitted."""

    start: int
    stop: int
    reason: str

    def __str__(self) -> str:
        frames = f"frames {self.start} to {self.stop - 1}" if self.stop - self.start > 1 else f"frame {self.start}"
        return f"{frames}: {self.reason}"


class Correction(BaseModel):
    """Of a window's place in the run's world, from closing loops."""

    motion: PoseRows = (1, 0, 0, 0), (0, 1, 0, 0), (0, 0, 1, 0), (0, 0, 0, 1)
    scale: float = Field(default=1.0, gt=0)

    @property
    def similarity(self) -> Similarity:
        return Similarity(np.array(self.motion, float), self.scale)


class Record(BaseModel):
    """The content of run.json. That of a run with `windows` is only their plan; each is a run of its own."""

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
    """Where each input came from, in words. Nothing is decided by them."""
    provenance: Provenance = Provenance()
    supplied: list[str] = []
    """The keywords by which the caller gave functions or tracks of their own."""
    started_from: str | None = None
    """The live run that it refines."""
    warnings: list[str]
    fit_seconds: float = 0.0
    losses: dict[str, list[float]] = {}
    """Means over stretches of the fit, with each stretch's middle under `step`."""
    lens: Intrinsics
    """The pinhole camera, at the source's size."""
    stored_eye: StoredEye | None = None
    """How the source's stored pixels relate to `lens`'s, unless they are the same."""
    lacks_stored_eye: bool = False
    """They are not the same, but the run is older than `stored_eye`, so its points are in `lens`'s pixels."""
    working_size: tuple[int, int]
    baseline: float | None
    """Between the eyes, in `unit`."""
    frames: list[int] = Field(min_length=1)
    """The plan of a live run, which is written again and again, holds only the first and the last."""
    trained: list[int]
    times: list[float]
    """Each frame's time in the model."""
    seconds: list[float] | None
    world_from_camera: list[PoseRows]
    poses_were_given: bool = False
    scale_is_known: bool = True
    """As the source's own, from its depth or from the parallax of its poses."""
    distances: list[float] = []
    """The tissue's median depth in each trained frame, which relates the scales of two windows."""
    windows: list[Spans] = []
    gaps: list[Gap] = []
    seeks_loops: bool = False
    """Until that has been done, once all the windows are fitted."""
    corrections: list[Correction] = []
    """For each window that was fitted, if loops were closed."""
    tool_prompts: list[list[HandedPrompt]] = []
    """For each window: where the tools of `--tool-points` are as it takes over from a neighbour."""

    @property
    def is_imported(self) -> bool:
        """It came from a PLY file, and so has no footage."""
        return self.preset == IMPORTED

    @property
    def is_live(self) -> bool:
        return self.preset == LIVE

    @property
    def depth_error(self) -> float:
        """What a prior adds to the standard deviation of depth, as a share of it."""
        return depth_error(self.provenance, self.depth_is_prior)

    @property
    def focal_std(self) -> tuple[float, float]:
        """What the focal length adds to the standard deviation of lengths across the view and along it, as shares."""
        return focal_std(self.provenance, self.depth_is_prior)

    @property
    def shape_evidence(self) -> str:
        """To follow "the shape rests on"."""
        if self.is_imported:
            return "an imported file"
        return shape_evidence(self.provenance, self.depth_is_prior)

    @model_validator(mode="after")
    def _one_pose_per_frame(self) -> "Record":
        per_frame: list[Any] = [
            self.seconds or self.frames,
            *([] if self.windows or (self.is_live and not self.trained) else [self.world_from_camera, self.times]),
        ]
        if any(len(values) != len(self.frames) for values in per_frame):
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
            if (version := content["format_version"]) not in range(1, FORMAT_VERSION + 1):
                cause = f"has format version {version}, and this endo4d reads up to {FORMAT_VERSION}"
                raise Endo4dError(path, cause, "upgrade endo4d")
            record = cls.model_validate(content)
            record._upgrade()
            return record
        except (ValueError, KeyError, TypeError) as error:
            cause = first_problem(error) if isinstance(error, ValidationError) else str(error)
            raise Endo4dError(path, f"is damaged ({cause})", "copy the run again, or fit it anew") from error

    def _upgrade(self) -> None:
        if self.format_version < 3:
            self.provenance = provenance_from_words(self.about, self.lens)
            if self.settings:
                self.settings["flow.tracker"] = "chained"
                self.settings["flow.hidden_fill"] = "plate" if self.settings.get("priors.smoothness") else "blend"
        if self.format_version < 7:
            self._upgrade_to_7()
        self.format_version = FORMAT_VERSION

    def _upgrade_to_7(self) -> None:
        lens, camera = self.lens, self.about.get("camera", "")
        is_remapped = camera.endswith((", rectified", ", undistorted"))
        self.lacks_stored_eye = is_remapped and not self.about.get("format", "").startswith("prepared clip")
        self.read_options = replace(self.read_options, rig_check="passed", framing=(lens.fx, lens.fy, lens.cx, lens.cy))
        is_estimated = self.about.get("poses", "").startswith("estimated") or not (
            self.poses_were_given or self.is_live
        )
        moves = len(set(self.world_from_camera)) > 1
        self.provenance = replace(self.provenance, shared_motion_is_open=is_estimated and moves)


def window_folder(run: Path, index: int) -> Path:
    """Where a run keeps one of its windows."""
    return run / WINDOWS / f"{index:06d}"
