"""A scene as a safetensors file, with its shape as JSON in the file's metadata."""

import zlib
from dataclasses import dataclass, fields, replace
from pathlib import Path

import numpy as np
import torch
from jaxtyping import Float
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
from endo4d.runs.live_scene import live_scene
from endo4d.runs.record import LIVE

_MOST_KNOT_VALUES = 2**32
_NOT_MEANS = [column for column in range(spec.USED_COLUMNS) if column not in range(spec.COLUMNS)[spec.MEAN]]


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


def compact_tensors(scene: Scene, color_step: float, opacity_step: float) -> dict[str, Tensor]:
    """Means and the MLP stay float32, since their rounding would show as motion. The rest is halved or quantised."""
    tensors = {name: tensor.detach() for name, tensor in scene.tensors().items()}
    rows = tensors.pop("rows").clone()
    if scene.curves:
        knots, steps = tensors.pop("curves"), torch.tensor([opacity_step, *[color_step] * 3])
        middle = (knots.amax(0) + knots.amin(0)) / 2  # a curve that stays within half a step becomes zeros
        if scene.light:  # it scales the rows' colour, and not the curves'
            middle[:, spec.COLOR] = 0
        rows[:, :APPEARANCE] += middle
        tensors |= _pack_curves(knots, middle, steps)
    halved = {"harmonics", "space_planes", "time_planes", "highlights.matte"}
    tensors |= {name: tensors[name].half() for name in tensors.keys() & halved}
    return tensors | {"means": rows[:, spec.MEAN].contiguous(), "other_columns": rows[:, _NOT_MEANS].half()}


def _pack_curves(
    knots: Float[Tensor, "knot n 4"], middle: Float[Tensor, "n 4"], steps: Float[Tensor, "4"]
) -> dict[str, Tensor]:
    """Whole numbers of steps, as differences in time and from green, which are small and deflate well."""
    levels = np.stack([((knot - middle) / steps).round().clamp(-16000, 16000).short().T.numpy() for knot in knots])
    changing = levels.any(0).any(0)
    levels = np.diff(levels.compress(changing, 2), axis=0, prepend=np.int16(0))
    levels[:, 1::2] -= levels[:, 2:3]
    zigzag = ((levels << 1) ^ (levels >> 15)).view(np.uint16)
    deflate = zlib.compressobj(1, strategy=zlib.Z_RLE)
    packed = (
        b"".join(deflate.compress((zigzag >> shift).astype(np.uint8, order="C").data) for shift in (0, 8))
        + deflate.flush()
    )
    return {
        "curve_steps": steps,
        "curve_changes": torch.from_numpy(changing),
        "curve_levels": torch.frombuffer(bytearray(packed), dtype=torch.uint8),
    }


def _unpack_curves(tensors: dict[str, Tensor], knots: int) -> Float[Tensor, "knot n 4"]:
    changing = tensors["curve_changes"]
    shape = 2, knots, APPEARANCE, int(changing.sum())
    if knots * APPEARANCE * len(changing) > _MOST_KNOT_VALUES:
        raise ValueError("too many knots")
    inflated = zlib.decompressobj().decompress(tensors["curve_levels"].numpy().tobytes(), int(np.prod(shape)) + 1)
    curves, running = torch.zeros(knots, len(changing), APPEARANCE), np.zeros(shape[2:], np.int16)
    where, steps = changing.nonzero()[:, 0], require(tensors["curve_steps"], APPEARANCE).numpy()[:, None]
    # A knot at a time, which stays in the cache.
    for curve, low, high in zip(curves, *np.frombuffer(inflated, np.uint8).reshape(shape), strict=True):
        zigzag = high.astype(np.uint16) << 8 | low
        levels = (zigzag >> 1 ^ -(zigzag & 1)).view(np.int16)
        levels[1::2] += levels[2]
        running += levels
        # As one 16-byte number per Gaussian, which NumPy scatters quickly.
        curve.numpy().view(np.complex128)[where.numpy(), 0] = np.stack(list(running * steps), 1).view(np.complex128)[
            :, 0
        ]
    return curves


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
    if "rows" in tensors:
        rows = tensors["rows"]
    else:
        rows = torch.zeros(len(tensors["means"]), spec.COLUMNS)
        rows[:, spec.MEAN], rows[:, _NOT_MEANS] = tensors["means"], tensors["other_columns"].float()
    count, field, curves = len(rows), None, None
    if shape.field:
        sizes = shape.field.tensor_shapes()
        field = Field(shape.field, {name: require(tensors[name].float(), *size) for name, size in sizes.items()})
    if shape.curves:
        knots = tensors["curves"] if "curves" in tensors else _unpack_curves(tensors, shape.curves.knots)
        curves = Curves(shape.curves, require(knots, shape.curves.knots, count, APPEARANCE))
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
