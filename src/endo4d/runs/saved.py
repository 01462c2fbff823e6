"""A scene as a safetensors file, with its shape as JSON in the file's metadata."""

import zlib
from dataclasses import dataclass, fields, replace
from pathlib import Path

from pydantic import TypeAdapter
from safetensors import SafetensorError, safe_open
from safetensors.torch import save_file
from torch import Tensor

from endo4d.backends import gaussians as spec
from endo4d.backends.gaussians import APPEARANCE
from endo4d.backends.shapes import require
from endo4d.errors import Endo4dError
from endo4d.files import atomically
from endo4d.geometry.timeline import Timeline
from endo4d.model.breaks import Breaks
from endo4d.model.field import Field, FieldShape
from endo4d.model.highlights import Highlights
from endo4d.model.light import Light
from endo4d.model.scene import Curves, Scene
from endo4d.runs.compact import whole_tensors
from endo4d.runs.live_scene import live_scene
from endo4d.runs.record import LIVE


@dataclass(frozen=True)
class SceneShape:
    extent: float
    coverage_floor: float
    field: FieldShape | None
    curves: Timeline | None
    light: Light | None = None


_SHAPE, _TIMES = TypeAdapter(SceneShape), TypeAdapter(list[float])


def scene_metadata(scene: Scene) -> dict[str, str]:
    """What `read_scene` needs besides the tensors."""
    field, curves = scene.field.shape if scene.field else None, scene.curves.timeline if scene.curves else None
    shape = SceneShape(scene.extent, scene.coverage_floor, field, curves, scene.light)
    return {"scene": _SHAPE.dump_json(shape, by_alias=True).decode()}


def write_tensors(path: Path, tensors: dict[str, Tensor], metadata: dict[str, str]) -> None:
    """Atomically, as a safetensors file."""
    with atomically(path) as partial:
        partial.touch()
        usual_mode = partial.stat().st_mode
        try:
            save_file({name: tensor.detach().cpu().contiguous() for name, tensor in tensors.items()}, partial, metadata)
        except SafetensorError as error:
            raise Endo4dError(path, f"cannot be written ({error})", "check the free space, then --resume") from error
        partial.chmod(usual_mode)  # safetensors leaves it readable by its owner alone


def read_scene(path: Path, *, curves: bool = True) -> tuple[Scene, dict[str, Tensor], dict[str, str]]:
    """The scene, and all of the file's tensors and metadata."""
    try:
        with safe_open(path, "pt") as file:
            # Copies, because the file's own bytes are mapped and not aligned for the kernels.
            tensors, metadata = (
                {name: file.get_tensor(name).clone() for name in file.offset_keys()},
                file.metadata() or {},
            )
        if LIVE in metadata:
            return live_scene(tensors, _TIMES.validate_json(metadata[LIVE]), curves=curves), tensors, metadata
        shape = _SHAPE.validate_json(metadata["scene"])
        return _assemble(shape if curves else replace(shape, curves=None), tensors), tensors, metadata
    except (SafetensorError, OSError, KeyError, ValueError, IndexError, RuntimeError, zlib.error) as error:
        cause = f"is damaged ({str(error).splitlines()[0]})"
        raise Endo4dError(path, cause, "copy the run again, or fit it anew") from error


def count_gaussians(path: Path) -> int:
    """From the file's header alone."""
    with safe_open(path, "pt") as file:
        return int(file.get_slice("harmonics").get_shape()[0])


def _assemble(shape: SceneShape, tensors: dict[str, Tensor]) -> Scene:
    tensors = whole_tensors(tensors, shape.curves.knots if shape.curves else 0)
    rows = tensors["rows"]
    count, field, curves = len(rows), None, None
    if shape.field:
        sizes = shape.field.tensor_shapes()
        field = Field(shape.field, {name: require(tensors[name].float(), *size) for name, size in sizes.items()})
    if shape.curves:
        curves = Curves(shape.curves, require(tensors["curves"], shape.curves.knots, count, APPEARANCE))
    harmonics = require(tensors["harmonics"].float(), count, 3, tensors["harmonics"].shape[-1])
    rows, breaks = require(rows, count, spec.COLUMNS), None
    if shape.field and "breaks.shares" in tensors:
        places, offsets, shares = (tensors[f"breaks.{name}"].float() for name in ("places", "offsets", "shares"))
        offsets = require(offsets, shape.field.timeline.knots, len(shares), 3)
        breaks = Breaks(require(places, max(len(places), len(shares)), 3), offsets, require(shares, len(shares)))
    highlights = _highlights(tensors, count) if "highlights.lit" in tensors else None
    return Scene(rows, harmonics, field, curves, shape.extent, shape.coverage_floor, shape.light, breaks, highlights)


def _highlights(tensors: dict[str, Tensor], count: int) -> Highlights:
    gaussians, matte, lit, times, sights = (tensors[f"highlights.{part.name}"] for part in fields(Highlights))
    if not 0 <= gaussians.min() <= gaussians.max() < count or lit.shape != (len(times), -(-len(gaussians) // 8)):
        raise ValueError("its highlights do not fit its Gaussians")
    matte, sights = require(matte.float(), len(gaussians), 3), require(sights, len(times), 2, 3)
    return Highlights(gaussians.long(), matte, lit.byte(), times, sights)
