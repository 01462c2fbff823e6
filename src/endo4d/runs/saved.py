"""Convert a PyTorch `Scene` to the arrays and metadata of a model file, and back.

`stored.py` handles the file itself, without PyTorch.
"""

from dataclasses import dataclass

import torch
from pydantic import TypeAdapter

from endo4d.geometry.timeline import Timeline
from endo4d.model.field import Field, FieldShape
from endo4d.model.light import Light
from endo4d.model.motion import MotionTable
from endo4d.model.scene import Curves, Scene
from endo4d.model.side_appearance import SideAppearance
from endo4d.model.skin import Skin
from endo4d.runs.compact import Arrays
from endo4d.runs.damage import report_damage
from endo4d.runs.record import ANCHORING
from endo4d.runs.stored import StoredModel, encode_motion
from endo4d.runs.upgrades.field_motion import convert_breaks, read_anchored_table
from endo4d.train.baking import get_motion_table


@dataclass(frozen=True)
class SceneShape:
    """The parts of a scene that are not arrays, stored as JSON in the model file's metadata."""

    extent: float
    coverage_floor: float
    field: FieldShape | None
    curves: Timeline | None
    light: Light | None = None


_SHAPE = TypeAdapter(SceneShape)


def encode_scene(scene: Scene) -> tuple[Arrays, dict[str, str]]:
    """Return the arrays and the metadata that hold a scene."""
    field, curves = scene.field.shape if scene.field else None, scene.curves.timeline if scene.curves else None
    shape = SceneShape(scene.extent, scene.coverage_floor, field, curves, scene.light)
    arrays, metadata = encode_motion(scene.motion) if scene.motion else ({}, {})
    arrays |= {name: tensor.detach().cpu().numpy() for name, tensor in scene.tensors().items()}
    return arrays, metadata | {"scene": _SHAPE.dump_json(shape, by_alias=True).decode()}


def read_scene(model: StoredModel) -> Scene:
    """Return the scene that a model file holds, on the CPU."""
    with report_damage(model.path):
        return convert_breaks(_assemble(model, with_curves=True), model)


def tabulate_field(model: StoredModel, times: list[float]) -> MotionTable:
    """Return a table of motion, at these `times`, for a model that has a field and stores no table."""
    with report_damage(model.path):
        scene = _assemble(model, with_curves=False)
        if (model.path.parent / ANCHORING).exists():
            return read_anchored_table(scene, model, times)
        return get_motion_table(convert_breaks(scene, model), times)


def _assemble(model: StoredModel, *, with_curves: bool) -> Scene:
    def tensor(name: str, *shape: int | None) -> torch.Tensor:
        return torch.tensor(model.floats(name, *shape))  # a copy, which is aligned for the kernels

    shape, count = _SHAPE.validate_python(model.shape), len(rows := torch.tensor(model.rows()))
    scene = Scene(rows, tensor("harmonics", count, 3, None), None, None, shape.extent, shape.coverage_floor)
    scene.light = shape.light
    scene.highlights, scene.shreds = (
        _read_side_appearance(model, "highlights", count, 3),
        _read_side_appearance(model, "shreds", count, 1),
    )
    if shape.field:
        sizes = shape.field.tensor_shapes()
        scene.field = Field(shape.field, {name: tensor(name, *size) for name, size in sizes.items()})
    if with_curves and (curves := model.curves(count, colored=True)):
        scene.curves = Curves(curves[0], torch.from_numpy(curves[1]))
    if "motion" in model.metadata and (table := model.motion()):
        taps = model.taps(count, len(table.places))
        scene.motion, scene.skin = table, Skin.of(table, *taps) if taps else None
    return scene


def _read_side_appearance(model: StoredModel, name: str, count: int, columns: int) -> SideAppearance | None:
    """Return how the highlights or the shreds (floaters behind organs) look from the side; None if there are none."""
    if (gaussians := model.get(f"{name}.gaussians", None)) is None:
        return None
    times = model.stored[f"{name}.times"]
    lit = model.get(f"{name}.lit", len(times), -(-len(gaussians) // 8))
    if lit is None or ((gaussians < 0) | (gaussians >= count)).any():
        raise ValueError(f"its {name} do not fit its Gaussians")
    values = model.floats(f"{name}.matte", len(gaussians), columns)
    sights = model.floats(f"{name}.sights", len(times), 2, 3)
    return SideAppearance(*map(torch.tensor, (gaussians.astype("i8"), values, lit.astype("u1"), times, sights)))
