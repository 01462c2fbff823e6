"""A scene, moved into another frame and scale. It draws the same images from cameras that are moved with it."""

from dataclasses import replace

import numpy as np
import torch
from scipy.spatial.transform import Rotation

from endo4d.backends.gaussians import COLUMNS, LOG_SCALE, MEAN, ROTATION
from endo4d.geometry.harmonics import harmonic_rotation
from endo4d.geometry.similarity import Similarity
from endo4d.model.breaks import Breaks
from endo4d.model.field import Field
from endo4d.model.light import Light
from endo4d.model.scene import Scene


def placed(scene: Scene, by: Similarity) -> Scene:
    """The same scene in another frame of reference."""
    if by.changes_nothing:
        return scene
    w, x, y, z = Rotation.from_matrix(by.rotation).as_quat(scalar_first=True)
    turn = np.eye(COLUMNS)  # of a row, and of a change to one
    turn[MEAN, MEAN], turn[ROTATION, ROTATION] = (
        by.rotation,
        [[w, -x, -y, -z], [x, w, -z, y], [y, z, w, -x], [z, -y, x, w]],
    )
    rows, count = scene.rows.detach() @ torch.tensor(turn.T).float(), scene.harmonics.shape[2]
    rows[:, MEAN] = torch.from_numpy(by.of_points(scene.rows.detach()[:, MEAN].numpy()))
    rows[:, LOG_SCALE] += np.log(by.scale)
    harmonics = scene.harmonics.detach() @ torch.tensor(harmonic_rotation(by.rotation)[:count, :count].T).float()
    field, light = scene.field and _field(scene.field, by, turn), scene.light and _light(scene.light, by)
    breaks = scene.breaks and _breaks(scene.breaks, by)
    moved = Scene(rows, harmonics, field, scene.curves, scene.extent * by.scale, scene.coverage_floor, light, breaks)
    if scene.highlights:
        sights = torch.tensor(by.of_points(scene.highlights.sights.numpy())).float()
        moved.highlights = replace(scene.highlights, sights=sights)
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


def _breaks(breaks: Breaks, by: Similarity) -> Breaks:
    places = torch.tensor(by.of_points(breaks.places.numpy())).float()
    return Breaks(places, breaks.offsets @ torch.tensor(by.scale * by.rotation.T).float(), breaks.shares)


def _light(light: Light, by: Similarity) -> Light:
    places, axes = by.of_points(np.array(light.places)), np.array(light.axes) @ by.rotation.T
    exposures = np.array(light.exposures) + light.falloff * np.log(by.scale)
    return replace(light, places=_tuples(places), axes=_tuples(axes), exposures=tuple(exposures.tolist()))


def _tuples(matrix: np.ndarray) -> tuple:
    return tuple(map(tuple, matrix.tolist()))
