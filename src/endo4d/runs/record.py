"""The names of a run's files, and `Record`, which reads, validates and writes its run.json."""

import json
from pathlib import Path
from typing import Any

import numpy as np
from pydantic import BaseModel, Field, model_validator

from endo4d.data.lens import StoredEye
from endo4d.data.options import ReadOptions
from endo4d.data.provenance import Provenance, Unit
from endo4d.errors import Endo4dError, check_format_version
from endo4d.estimate.masks.prompts import HandedPrompt
from endo4d.files import write_json
from endo4d.geometry.camera import Intrinsics, PoseRows
from endo4d.geometry.similarity import Similarity
from endo4d.runs.damage import report_damage
from endo4d.runs.shape_evidence import compute_depth_std, compute_focal_std, describe_shape_evidence
from endo4d.runs.upgrades.record import upgrade_record

FORMAT_VERSION = 10
"""Older records lack the fields that have a default in `Record`, and those that `upgrades/record.py` fills in."""
RECORD, MODEL, CHECKPOINT = "run.json", "model.safetensors", "checkpoint.safetensors"
INPUTS, REPORT, WINDOWS = "inputs.npz", "report.html", "windows"
ANCHORING = "anchoring.npz"
"""The file in which runs before format 8 kept corrections to the field, and the evidence for error bars."""
SKIPPED = "skipped.txt"
"""The file that stands in a window's folder in place of a model, and says why none of its frames can train."""
FIT_OUTPUTS = MODEL, CHECKPOINT, INPUTS, REPORT, SKIPPED
"""The files that a new run in the same folder must not inherit."""
IMPORTED = "imported"
"""The preset of a run that came from a PLY file."""
LIVE = "live"
"""The preset of a run that `endo4d live` made."""


Spans = list[tuple[int, int]]
"""Ranges of frames as (start, stop), in positions in the source. The stop is excluded."""


class Gap(BaseModel):
    """A range of frames that is not fitted, and why. `stop` is excluded."""

    start: int
    stop: int
    reason: str

    def __str__(self) -> str:
        frames = f"frames {self.start} to {self.stop - 1}" if self.stop - self.start > 1 else f"frame {self.start}"
        return f"{frames}: {self.reason}"


class Correction(BaseModel):
    """The similarity transform by which loop closure moves a window in the run's world."""

    motion: PoseRows = (1, 0, 0, 0), (0, 1, 0, 0), (0, 0, 1, 0), (0, 0, 0, 1)
    scale: float = Field(default=1.0, gt=0)

    @property
    def similarity(self) -> Similarity:
        return Similarity(np.array(self.motion, float), self.scale)


class Record(BaseModel):
    """The content of run.json.

    In a run with `windows` it is only their plan, and each window's folder has a record of its own.
    """

    format_version: int = FORMAT_VERSION
    versions: dict[str, str]
    source: str
    source_sha256: str
    read_options: ReadOptions
    preset: str
    settings: dict[str, Any]
    """Every setting, as plain data, so that the run still opens when a later version has other settings."""
    stage_options: dict[str, Any] = {}
    """The stages' fixed thresholds when the run was made. They are kept for the record, and never read back."""
    unit: Unit
    depth_is_prior: bool
    """Whether depth is only an estimate up to scale, as from monocular video, rather than a measurement."""
    about: dict[str, str]
    """Where each input came from, in words for people. Code reads `provenance` instead."""
    provenance: Provenance = Provenance()
    supplied: list[str] = []
    """The keywords of `fit_clip` through which the caller gave functions or tracks of their own."""
    started_from: str | None = None
    """The live run that this fit refines."""
    warnings: list[str]
    fit_seconds: float = 0.0
    losses: dict[str, list[float]] = {}
    """The loss curves, averaged over ranges of steps. The key `step` holds the middle of each range."""
    lens: Intrinsics
    """The pinhole camera, at the source's size."""
    stored_eye: StoredEye | None = None
    """The mapping between the source's stored pixels and those of `lens`; None if they are the same."""
    lacks_stored_eye: bool = False
    """Whether the two differ but the run is older than `stored_eye`, so that its points are in `lens`'s pixels."""
    working_size: tuple[int, int]
    """The width and height, in pixels, at which the frames were fitted."""
    baseline: float | None
    """The distance between the eyes, in `unit`."""
    frames: list[int] = Field(min_length=1)
    """Each frame's position in the source. A live run's plan, which is often rewritten, holds only the two ends."""
    trained: list[int]
    """The frames that the model was trained on."""
    times: list[float]
    """Each frame's time in the model. Frames that repeat one image share a time."""
    seconds: list[float] | None
    """Each frame's timestamp, if the source has any."""
    world_from_camera: list[PoseRows]
    poses_were_given: bool = False
    scale_is_known: bool = True
    """Whether the model has the source's own scale, from its depth or from the parallax of its poses."""
    distances: list[float] = []
    """The tissue's median depth in each trained frame, which relates the scales of two windows."""
    windows: list[Spans] = []
    """The frames of each planned window. It is empty if the run was fitted in one piece."""
    gaps: list[Gap] = []
    seeks_loops: bool = False
    """Whether loop closure is still to run, once all the windows are fitted."""
    corrections: list[Correction] = []
    """A correction for each fitted window, if loops were closed."""
    tool_prompts: list[list[HandedPrompt]] = []
    """For each window: where the tools of `--tool-points` are when it takes over from a neighbour."""

    @property
    def is_imported(self) -> bool:
        """Whether the run came from a PLY file, and so has no footage."""
        return self.preset == IMPORTED

    @property
    def is_live(self) -> bool:
        return self.preset == LIVE

    @property
    def depth_error(self) -> float:
        """The standard deviation that monocular depth adds, as a fraction of the depth."""
        return compute_depth_std(self.provenance, self.depth_is_prior)

    @property
    def focal_std(self) -> tuple[float, float]:
        """The relative standard deviations that the focal length adds to lengths across the view and along it."""
        return compute_focal_std(self.provenance, self.depth_is_prior)

    @property
    def shape_evidence(self) -> str:
        """The source of the shape, as a phrase that completes "the shape comes from ..."."""
        if self.is_imported:
            return "an imported file"
        return describe_shape_evidence(self.provenance, self.depth_is_prior)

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
        write_json(folder / RECORD, self.model_dump(mode="json"))

    @classmethod
    def read(cls, folder: Path) -> "Record":
        """Read a folder's run.json, and upgrade it to the present format."""
        path = folder / RECORD
        if not path.is_file():
            raise Endo4dError(folder, f"is not a run: it has no {RECORD}", "give a folder that `endo4d fit` wrote")
        text = path.read_bytes()  # a file that cannot be opened is not damaged
        with report_damage(path):
            content = json.loads(text)
            check_format_version(path, content["format_version"], FORMAT_VERSION)
            record = cls.model_validate(content)
            upgrade_record(record)
        record.format_version = FORMAT_VERSION
        return record


def window_folder(run: Path, index: int) -> Path:
    """Return the folder in which a run keeps one of its windows."""
    return run / WINDOWS / f"{index:06d}"
