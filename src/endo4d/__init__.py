"""4D models of deforming tissue from endoscopic video. Only the names here are public."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from endo4d.api.calibrating import calibrate
    from endo4d.api.exporting import export_as, import_ply, render_frames
    from endo4d.api.fitting import fit_batch, fit_clip, inspect_source, prepare_clip, run_bench, run_demo
    from endo4d.api.live import Live
    from endo4d.api.live_source import run_live
    from endo4d.api.measuring import evaluate, measure, render_map, track
    from endo4d.api.monitor import monitored
    from endo4d.api.rendering import render_gaussians
    from endo4d.api.run import Run
    from endo4d.api.setup import check_backends, list_settings
    from endo4d.api.viewing import Viewer
    from endo4d.backends.tensors import Gaussians, RenderedTensors
    from endo4d.data.arrays import Clip
    from endo4d.errors import Endo4dError
    from endo4d.estimate.supplied import Frame
    from endo4d.geometry.camera import Camera
    from endo4d.measurement.quantities import Measurement
    from endo4d.measurement.tracking import Tracks
    from endo4d.pipeline.live.answer import LiveFrame
    from endo4d.pipeline.live.pacing import LiveSummary
    from endo4d.runs.fitted import Rendering
    from endo4d.train.losses.supplied import Step

__all__ = [
    "Camera",
    "Clip",
    "Endo4dError",
    "Frame",
    "Gaussians",
    "Live",
    "LiveFrame",
    "LiveSummary",
    "Measurement",
    "RenderedTensors",
    "Rendering",
    "Run",
    "Step",
    "Tracks",
    "Viewer",
    "calibrate",
    "check_backends",
    "evaluate",
    "export_as",
    "fit_batch",
    "fit_clip",
    "import_ply",
    "inspect_source",
    "list_settings",
    "measure",
    "monitored",
    "prepare_clip",
    "render_frames",
    "render_gaussians",
    "render_map",
    "run_bench",
    "run_demo",
    "run_live",
    "track",
]

_HOMES = {
    "api.calibrating": ["calibrate"],
    "api.exporting": ["export_as", "import_ply", "render_frames"],
    "api.fitting": ["fit_batch", "fit_clip", "inspect_source", "prepare_clip", "run_bench", "run_demo"],
    "api.live": ["Live"],
    "api.live_source": ["run_live"],
    "api.measuring": ["evaluate", "measure", "render_map", "track"],
    "api.monitor": ["monitored"],
    "api.rendering": ["render_gaussians"],
    "api.run": ["Run"],
    "api.setup": ["check_backends", "list_settings"],
    "api.viewing": ["Viewer"],
    "backends.tensors": ["Gaussians", "RenderedTensors"],
    "data.arrays": ["Clip"],
    "errors": ["Endo4dError"],
    "estimate.supplied": ["Frame"],
    "geometry.camera": ["Camera"],
    "measurement.quantities": ["Measurement"],
    "measurement.tracking": ["Tracks"],
    "pipeline.live.answer": ["LiveFrame"],
    "pipeline.live.pacing": ["LiveSummary"],
    "runs.fitted": ["Rendering"],
    "train.losses.supplied": ["Step"],
}


def __getattr__(name: str) -> Any:
    """Import on first use, so that `--help` does not wait for PyTorch."""
    for module, names in _HOMES.items():
        if name in names:
            return getattr(import_module(f"endo4d.{module}"), name)
    raise AttributeError(f"module 'endo4d' has no attribute {name!r}")
