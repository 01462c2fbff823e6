"""Small, seeded random inputs that reach every branch of the kernels, for `conformance.py` and the tests."""

from typing import Literal

import numpy as np
import torch
from scipy.spatial.transform import Rotation
from torch import Tensor

from endo4d.backends import gaussians as spec
from endo4d.backends.targets import Target
from endo4d.geometry.camera import Camera
from endo4d.geometry.timeline import KeyTimes
from endo4d.model.field import Field, FieldShape


def make_tilted_camera(width: int = 70, height: int = 45) -> Camera:
    """Return a camera with a general pose, unequal focal lengths and an off-centre principal point."""
    pose = np.eye(4)
    pose[:3, :3], pose[:3, 3] = Rotation.from_rotvec([0.3, -0.5, 0.2]).as_matrix(), [1, -2, 0.5]
    return Camera(width, height, 60.0, 52.0, 0.41 * width, 0.56 * height, pose)


def make_random_gaussians(
    count: int, camera: Camera, seed: int = 0, harmonics: int = 15, size: float = 0.25
) -> tuple[spec.Rows, spec.Harmonics]:
    """Return Gaussians in front of the camera. Some lie outside the image, and some reach the cap on alpha."""
    rng = np.random.default_rng(seed)
    rows = rng.normal(size=(count, spec.COLUMNS))
    pixels = rng.uniform(-0.3, 1.3, (count, 2)) * (camera.width, camera.height)
    rows[:, spec.MEAN] = camera.unproject(pixels, rng.uniform(4, 9, count))
    rows[:, spec.OPACITY] *= 3
    rows[:, spec.COLOR] = rng.uniform(-0.1, 1, (count, 3))
    rows[:, spec.LOG_SCALE] = np.log(size) + 0.6 * rows[:, spec.LOG_SCALE]
    rows[:, spec.USED_COLUMNS :] = 0
    return torch.tensor(rows).float(), torch.tensor(0.2 * rng.normal(size=(count, 3, harmonics))).float()


def make_noise(*shape: int, seed: int = 0) -> Tensor:
    """Return standard normal noise that depends only on the shape and the seed."""
    return torch.randn(shape, generator=torch.Generator().manual_seed(seed))


def make_random_field(
    combine: Literal["concatenate", "multiply"] = "multiply",
    hidden_layers: int = 1,
    cubic_share: float = 0.5,
    at_rest: bool = False,
    features: int = 32,
) -> Field:
    """Return a small deformation field with random weights or, if `at_rest`, one that moves nothing."""
    shape = FieldShape(
        box_from_world=((0.2, 0.0, 0.05, 0.5), (0.0, 0.25, 0.0, 0.5), (0.0, 0.0, 0.3, 0.4)),
        levels=((3, 4, 2), (7, 6, 5)),
        timeline=KeyTimes((2, 3, 4, 6, 7, 9), cubic_share),
        features=features,
        combine=combine,
        width=48,
        hidden_layers=hidden_layers,
        gains=tuple(np.linspace(0.5, 2, 16).tolist()),
        lattice_steps=None,
    )
    field = Field.at_rest(shape, torch.Generator().manual_seed(0))
    for seed, tensor in enumerate(() if at_rest else field.tensors.values()):
        tensor += 0.2 * make_noise(*tensor.shape, seed=seed)
    return field


def make_image_and_target(height: int, width: int, prior: bool = False) -> tuple[spec.ImagePlanes, Target]:
    """Return a random target with masked pixels and missing depth, and a noisy render of it."""
    rng = np.random.default_rng(width)
    color, tissue = rng.integers(256, size=(3, height, width), dtype=np.uint8), rng.random((height, width)) > 0.2
    tissue[0, 0] = True
    depth = rng.uniform(40, 90, tissue.shape)
    image = [
        *(color / 255 + rng.normal(0, 0.1, color.shape)),
        depth * rng.uniform(0.9, 1.2, depth.shape),
        rng.random(depth.shape),
    ]
    depth[rng.random(depth.shape) < 0.2] = 0
    confidence = rng.integers(1, 256, tissue.shape, np.uint8)
    target = Target(np.stack([*color, tissue, confidence]), depth.astype(np.float32), prior, int(tissue.sum()))
    return torch.tensor(np.array(image)).float(), target
