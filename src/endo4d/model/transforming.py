"""Apply a similarity transform to a whole scene, as when a run moves a window into its common world.

The result draws the same images from cameras that are transformed with it.
"""

from dataclasses import replace

import numpy as np
import torch

from endo4d.backends.binding import Binding
from endo4d.backends.gaussians import COLUMNS, MEAN
from endo4d.geometry.harmonics import compute_harmonic_rotation
from endo4d.geometry.similarity import Similarity
from endo4d.model.field import Field
from endo4d.model.light import Light
from endo4d.model.scene import Scene
from endo4d.model.skin import Skin
from endo4d.model.splats import make_row_rotation, transform_rows


def transform_scene(scene: Scene, transform: Similarity) -> Scene:
    """Return the same scene in another frame of reference and scale."""
    if transform.is_identity:
        return scene
    row_rotation, count = make_row_rotation(transform), scene.harmonics.shape[2]
    rows = torch.tensor(transform_rows(scene.rows.detach().numpy(), transform))
    harmonics = (
        scene.harmonics.detach() @ torch.tensor(compute_harmonic_rotation(transform.rotation)[:count, :count].T).float()
    )
    field, light = (
        scene.field and _transform_field(scene.field, transform, row_rotation),
        scene.light and _transform_light(scene.light, transform),
    )
    moved = Scene(rows, harmonics, field, scene.curves, scene.extent * transform.scale, scene.coverage_floor, light)
    moved.motion, moved.skin = (
        scene.motion and scene.motion.transform(transform),
        scene.skin and _transform_skin(scene.skin, transform, row_rotation),
    )
    for name, appearance in scene.side_appearances.items():
        setattr(
            moved,
            name,
            replace(appearance, sights=torch.tensor(transform.transform_points(appearance.sights.numpy())).float()),
        )
    return moved


def _transform_field(field: Field, transform: Similarity, row_rotation: np.ndarray) -> Field:
    shape, gains = field.shape, np.array(field.shape.gains)
    gains[MEAN] *= transform.scale
    box = np.array(shape.box_from_world) @ np.diag([1 / transform.scale] * 3 + [1]) @ np.linalg.inv(transform.motion)
    steps = shape.lattice_steps and _to_tuples(transform.scale * np.array(shape.lattice_steps) @ transform.rotation.T)
    origin = _to_tuples(transform.transform_points(np.array([shape.lattice_origin])))[0]
    shape = replace(
        shape, box_from_world=_to_tuples(box), gains=tuple(gains.tolist()), lattice_steps=steps, lattice_origin=origin
    )
    moved = Field(shape, {name: tensor.detach().clone() for name, tensor in field.tensors.items()})
    heads = moved.layers()[-1]
    heads.copy_(heads @ torch.tensor(row_rotation.T).float())  # the columns that this mixes share a gain
    return moved


def _transform_skin(skin: Skin, transform: Similarity, row_rotation: np.ndarray) -> Skin:
    row_rotation = row_rotation.copy()
    row_rotation[MEAN, MEAN] *= transform.scale
    changes = (
        skin.changes
        @ torch.tensor(row_rotation if skin.changes.shape[2] == COLUMNS else row_rotation[MEAN, MEAN]).float().T
    )
    nodes = torch.tensor(transform.transform_points(skin.binding.nodes.numpy())).float()
    return Skin(skin.timeline, changes, Binding(nodes, skin.binding.corners, skin.binding.weights))


def _transform_light(light: Light, transform: Similarity) -> Light:
    positions, axes = transform.transform_points(np.array(light.places)), np.array(light.axes) @ transform.rotation.T
    exposures = np.array(light.exposures) + light.falloff * np.log(transform.scale)
    return replace(light, places=_to_tuples(positions), axes=_to_tuples(axes), exposures=tuple(exposures.tolist()))


def _to_tuples(matrix: np.ndarray) -> tuple:
    return tuple(map(tuple, matrix.tolist()))
