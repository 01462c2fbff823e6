"""Reads the JSON file of cameras that a user gives for rendering a run or importing a PLY file."""

from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any

import numpy as np
from pydantic import BaseModel, ConfigDict, Field, model_validator

from endo4d.data.text import parse_json, validate_content
from endo4d.errors import Endo4dError
from endo4d.geometry.camera import Camera, PoseRows

MAX_BYTES = 50_000_000
_REMEDY = 'write {"world_from_camera": 4 rows of 4 numbers}, or a list of these'
Side = Annotated[int, Field(ge=1, le=8192)]
Focal = Annotated[float, Field(gt=0)]


class Viewpoint(BaseModel):
    """One camera of such a file. A field that is left out takes the endoscope's value."""

    model_config = ConfigDict(extra="forbid", allow_inf_nan=False)

    time: float | None = None
    world_from_camera: PoseRows | None = None
    width: Side | None = None
    height: Side | None = None
    fx: Focal | None = None
    fy: Focal | None = None
    cx: float | None = None
    cy: float | None = None

    @model_validator(mode="before")
    @classmethod
    def _normalise_keys(cls, given: Any) -> Any:
        return {key.strip().lower(): value for key, value in given.items()} if isinstance(given, dict) else given

    @model_validator(mode="after")
    def _check_rigid(self) -> "Viewpoint":
        pose = np.array(self.world_from_camera or np.eye(4))
        rotation = pose[:3, :3]
        if not (
            np.allclose(rotation @ rotation.T, np.eye(3), atol=0.02)
            and np.linalg.det(rotation) > 0
            and np.allclose(pose[3], (0, 0, 0, 1))
        ):
            raise ValueError("world_from_camera must be a rotation beside a position, above the row 0 0 0 1")
        return self

    def camera(self, endoscope: Camera) -> Camera:
        """Return the endoscope's camera with the given fields replaced. One side alone keeps the aspect ratio."""
        scale = self.width / endoscope.width if self.width else (self.height or endoscope.height) / endoscope.height
        width, height = (max(round(side * scale), 1) for side in (endoscope.width, endoscope.height))
        lens = self.model_dump(include={"fx", "fy", "cx", "cy"}, exclude_none=True)
        camera = replace(endoscope.resized(self.width or width, self.height or height), **lens)
        return camera.moved_to(np.array(self.world_from_camera)) if self.world_from_camera else camera


def read_viewpoints(path: Path) -> list[Viewpoint]:
    """Return the cameras of a JSON file that holds one camera or a list of them."""
    if path.stat().st_size > MAX_BYTES:
        raise Endo4dError(path, f"is larger than {MAX_BYTES // 1_000_000} MB", "split the path into several files")
    content = parse_json(path.read_bytes(), path)
    viewpoints = validate_content(list[Viewpoint], content if isinstance(content, list) else [content], path, _REMEDY)
    if not viewpoints:
        raise Endo4dError(path, "holds no camera", _REMEDY)
    return viewpoints
