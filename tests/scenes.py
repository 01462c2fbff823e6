"""Small random scenes, and the comparison that kernel tests share."""

import numpy as np
import torch
from scipy.spatial.transform import Rotation

from endo4d.geometry.camera import Camera
from endo4d.render import interface as spec
from endo4d.scene.field import Field, FieldShape
from endo4d.scene.timeline import KeyTimes


def tilted_camera(width=70, height=45):
    pose = np.eye(4)
    pose[:3, :3], pose[:3, 3] = Rotation.from_rotvec([0.3, -0.5, 0.2]).as_matrix(), [1, -2, 0.5]
    return Camera(width, height, 60.0, 52.0, 0.41 * width, 0.56 * height, pose)


def random_gaussians(count, camera, seed=0, harmonics=15, size=0.25):
    """Some lie outside the picture, and some reach the cap on alpha."""
    rng = np.random.default_rng(seed)
    rows = rng.normal(size=(count, spec.COLUMNS))
    pixels = rng.uniform(-0.3, 1.3, (count, 2)) * (camera.width, camera.height)
    rows[:, spec.MEAN] = camera.unproject(pixels, rng.uniform(4, 9, count))
    rows[:, spec.OPACITY] *= 3
    rows[:, spec.COLOR] = rng.uniform(-0.1, 1, (count, 3))
    rows[:, spec.LOG_SCALE] = np.log(size) + 0.6 * rows[:, spec.LOG_SCALE]
    rows[:, spec.USED_COLUMNS :] = 0
    return torch.tensor(rows).float(), torch.tensor(0.2 * rng.normal(size=(count, 3, harmonics))).float()


def noise(*shape, seed=0):
    return torch.randn(shape, generator=torch.Generator().manual_seed(seed))


def assert_near(got, want, tolerance=1e-4):
    """Within `tolerance` of the largest wanted value."""
    scale = float(want.detach().abs().max()) if want.numel() else 0
    torch.testing.assert_close(got.double(), want.double(), rtol=0, atol=tolerance * scale + 1e-12)


def random_field(combine="multiply", hidden_layers=1, bend=0.5, at_rest=False):
    shape = FieldShape(
        box_from_world=((0.2, 0.0, 0.05, 0.5), (0.0, 0.25, 0.0, 0.5), (0.0, 0.0, 0.3, 0.4)),
        levels=((3, 4, 2), (7, 6, 5)),
        timeline=KeyTimes((2, 3, 4, 6, 7, 9), bend),
        features=32,
        combine=combine,
        width=48,
        hidden_layers=hidden_layers,
        gains=tuple(np.linspace(0.5, 2, 16).tolist()),
        lattice_steps=None,
    )
    field = Field.at_rest(shape, torch.Generator().manual_seed(0))
    for seed, tensor in enumerate(() if at_rest else field.tensors.values()):
        tensor += 0.2 * noise(*tensor.shape, seed=seed)
    return field
