"""4D models of deforming tissue from endoscopic video. Only the names here are public."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from endo4d.api import (
        evaluate,
        export_as,
        fit_batch,
        fit_clip,
        import_ply,
        measure,
        prepare_clip,
        render_map,
        track,
    )
    from endo4d.data.arrays import Clip
    from endo4d.errors import Endo4dError
    from endo4d.geometry.camera import Camera
    from endo4d.measurement.quantities import Measurement
    from endo4d.measurement.tracking import Tracks
    from endo4d.runs.run import Rendering, Run

__all__ = [
    "Camera",
    "Clip",
    "Endo4dError",
    "Measurement",
    "Rendering",
    "Run",
    "Tracks",
    "evaluate",
    "export_as",
    "fit_batch",
    "fit_clip",
    "import_ply",
    "measure",
    "prepare_clip",
    "render_map",
    "track",
]

_HOMES = {
    "Camera": "geometry.camera",
    "Clip": "data.arrays",
    "Endo4dError": "errors",
    "Measurement": "measurement.quantities",
    "Rendering": "runs.run",
    "Run": "runs.run",
    "Tracks": "measurement.tracking",
}


def __getattr__(name: str) -> Any:
    """Import on first use, so that `--help` does not wait for PyTorch."""
    if name not in __all__:
        raise AttributeError(f"module 'endo4d' has no attribute {name!r}")
    return getattr(import_module(f"endo4d.{_HOMES.get(name, 'api')}"), name)
