"""The public functions, which mirror the commands."""

import warnings
from collections.abc import Mapping
from pathlib import Path
from typing import Any, TypedDict, Unpack

import numpy as np
from jaxtyping import Float
from numpy.typing import ArrayLike

from endo4d.analysis.evaluation import evaluate_run
from endo4d.analysis.tracking import Sight
from endo4d.clips.options import MaskWhite, PoseAxes, ReadOptions, Stacking, ToolFinder
from endo4d.errors import Endo4dError
from endo4d.fit.fitting import fit_run
from endo4d.prepare.folder import prepare_folder
from endo4d.prepare.report import silently
from endo4d.scene.run import Run


class Reading(TypedDict, total=False):
    """How a source is read and completed. Each is the flag of the same name."""

    frames: tuple[int | None, int | None] | None
    holdout: int | None
    size: int | None
    fps: float | None
    calibration: str | Path | None
    focal: float | None
    stereo: Stacking | None
    depth_scale: float | None
    mask_white: MaskWhite | None
    pose_axes: PoseAxes | None
    tools: ToolFinder | None
    tool_points: str | Path | None
    depth_model: str | Path | None


def prepare_clip(source: str | Path, out: str | Path, **reading: Unpack[Reading]) -> Path:
    """`endo4d prepare`. Returns the clip's folder."""
    prepare_folder(source, Path(out), ReadOptions(**_given(**reading)), silently, _warn)
    return Path(out)


def fit_clip(
    source: str | Path,
    out: str | Path,
    *,
    preset: str | None = None,
    steps: int | None = None,
    seed: int | None = None,
    settings: Mapping[str, Any] | None = None,
    resume: bool = False,
    overwrite: bool = False,
    **reading: Unpack[Reading],
) -> Run:
    """`endo4d fit`: each argument is the flag of the same name, and `settings` is `--set`."""
    fit_run(
        source,
        Path(out),
        preset=preset,
        settings=dict(settings or {}) | _given(steps=steps, seed=seed),
        reading=_given(**reading),
        resume=resume,
        overwrite=overwrite,
        warn=_warn,
    )
    return Run(out)


def evaluate(
    run: Run,
    *,
    source: str | Path | None = None,
    masks: str | Path | None = None,
    truth_depth: str | Path | None = None,
) -> dict[str, Any]:
    """What `endo4d eval --json` prints."""
    return evaluate_run(run, source, masks, truth_depth)


def track(run: Run, pixels: ArrayLike, frame: float) -> Float[np.ndarray, "frame point 3"]:
    """Follow the tissue at these (x, y) of `frame` through `run.frames`: world positions, in `run.unit`.

    A pixel on a tool follows the tissue beneath it.
    """
    camera, points = run.camera(frame), np.atleast_2d(np.asarray(pixels, np.float64))
    if points.ndim != 2 or points.shape[1] != 2:
        raise Endo4dError("pixels", f"has shape {points.shape}", "give one (x, y) per row")
    inside = ((points >= -0.5) & (points <= (camera.width - 0.5, camera.height - 0.5))).all(1)
    if not inside.all():
        cause = f"{tuple(points[inside.argmin()].tolist())} is off the {camera.width}x{camera.height} picture"
        raise Endo4dError(f"point {inside.argmin()}", cause, "give (x, y) with (0, 0) at the top left")
    return (
        Sight(run._scene, camera, run._model_time(frame), run._as_fitted(camera)).material(points).at(run._record.times)
    )


def _given(**values: Any) -> dict[str, Any]:
    return {
        name: str(value) if isinstance(value, Path) else value for name, value in values.items() if value is not None
    }


def _warn(message: str) -> None:
    warnings.warn(message, stacklevel=4)
