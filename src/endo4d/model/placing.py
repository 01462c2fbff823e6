"""A scene, moved into another frame and scale. It draws the same images from cameras that are moved with it."""

from dataclasses import replace

import numpy as np
import torch

from endo4d.backends.binding import Binding
from endo4d.backends.gaussians import COLUMNS, MEAN
from endo4d.geometry.harmonics import harmonic_rotation
from endo4d.geometry.similarity import Similarity
from endo4d.model.field import Field
from endo4d.model.light import Light
from endo4d.model.scene import Scene
from endo4d.model.skin import Skin
from endo4d.model.splats import place_rows, turn_of_rows


def placed(scene: Scene, by: Similarity) -> Scene:
    """The same scene in another frame of reference."""
    if by.changes_nothing:
        return scene
    turn, count = turn_of_rows(by), scene.harmonics.shape[2]
    rows = torch.tensor(place_rows(scene.rows.detach().numpy(), by))
    harmonics = scene.harmonics.detach() @ torch.tensor(harmonic_rotation(by.rotation)[:count, :count].T).float()
    field, light = scene.field and _field(scene.field, by, turn), scene.light and _light(scene.light, by)
    moved = Scene(rows, harmonics, field, scene.curves, scene.extent * by.scale, scene.coverage_floor, light)
    moved.motion, moved.skin = scene.motion and scene.motion.placed(by), scene.skin and _skin(scene.skin, by, turn)
    for name, look in scene.side_looks.items():
        setattr(moved, name, replace(look, sights=torch.tensor(by.of_points(look.sights.numpy())).float()))
    return moved


def _field(field: Field, by: Similarity, turn: np.ndarray) -> Field:
    shape, gains = field.shape, np.array(field.shape.gains)
    gains[MEAN] *= by.scale
    box = np.array(shape.box_from_world) @ np.diag([1 / by.scale] * 3 + [1]) @ np.linalg.inv(by.motion)
    steps = shape.lattice_steps and _tuples(by.scale * np.array(shape.lattice_steps) @ by.rotation.T)
    origin = _tuples(by.of_points(np.array([shape.lattice_origin])))[0]
    shape = replace(
        shape, box_from_world=_tuples(box), gains=tuple(gains.tolist()), lattice_steps=steps, lattice_origin=origin
    )
    moved = Field(shape, {name: tensor.detach().clone() for name, tensor in field.tensors.items()})
    heads = moved.layers()[-1]
    heads.copy_(heads @ torch.tensor(turn.T).float())  # the columns that this mixes share a gain
    return moved


def _skin(skin: Skin, by: Similarity, turn: np.ndarray) -> Skin:
    turn = turn.copy()
    turn[MEAN, MEAN] *= by.scale
    changes = skin.changes @ torch.tensor(turn if skin.changes.shape[2] == COLUMNS else turn[MEAN, MEAN]).float().T
    nodes = torch.tensor(by.of_points(skin.binding.nodes.numpy())).float()
    return Skin(skin.timeline, changes, Binding(nodes, skin.binding.corners, skin.binding.weights))


def _light(light: Light, by: Similarity) -> Light:
    places, axes = by.of_points(np.array(light.places)), np.array(light.axes) @ by.rotation.T
    exposures = np.array(light.exposures) + light.falloff * np.log(by.scale)
    return replace(light, places=_tuples(places), axes=_tuples(axes), exposures=tuple(exposures.tolist()))


def _tuples(matrix: np.ndarray) -> tuple:
    return tuple(map(tuple, matrix.tolist()))
