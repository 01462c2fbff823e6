"""The differentiable renderer, on plain tensors."""

import numpy as np
import torch
from jaxtyping import Float
from torch import Tensor

from endo4d.api.monitor import warn
from endo4d.backends.tensors import Gaussians, RenderedTensors, pack_gaussians, unpack_image
from endo4d.errors import Endo4dError
from endo4d.geometry.camera import Camera
from endo4d.pipeline.doctor import choose_checked_backend

_WIDTHS = {"means": (3,), "quaternions": (4,), "log_scales": (3,), "opacity_logits": (), "colors": (3,)}
_HARMONIC_COUNTS = 0, 3, 8, 15
_LONGEST_SIDE = 16384


def render_gaussians(
    means: Float[Tensor, "n 3"],
    quaternions: Float[Tensor, "n 4"],
    log_scales: Float[Tensor, "n 3"],
    opacity_logits: Float[Tensor, " n"],
    colors: Float[Tensor, "n 3"],
    camera: Camera,
    *,
    harmonics: Float[Tensor, "n harmonic 3"] | None = None,
    backend: str | None = None,
) -> RenderedTensors:
    """Draw 3D Gaussians over black, with first derivatives for every tensor, on their device and in float32.

    `means` are in world coordinates, `quaternions` are w, x, y, z of any length, and `colors` are RGB from 0 to 1.
    `harmonics` are the 3, 8 or 15 spherical-harmonic coefficients above degree 0, in 3DGS's order.
    A Gaussian that is behind the camera or not finite is left out, and gets no gradient.
    """
    gaussians = Gaussians(means, quaternions, log_scales, opacity_logits, colors)
    _check(gaussians, harmonics, camera)
    rows = pack_gaussians(gaussians)
    coefficients = rows.new_empty(len(rows), 3, 0) if harmonics is None else harmonics.float().mT.contiguous()
    chosen = choose_checked_backend(None if backend else "cuda" if rows.is_cuda else "cpu", backend, warn)
    planes = chosen.render(rows.to(chosen.device), coefficients.to(chosen.device), camera)
    return unpack_image(planes.to(rows.device))


def _check(gaussians: Gaussians, harmonics: Tensor | None, camera: Camera) -> None:
    given = gaussians._asdict() | ({} if harmonics is None else {"harmonics": harmonics})
    for name, tensor in given.items():
        if not (torch.is_tensor(tensor) and tensor.is_floating_point() and tensor.ndim):
            raise Endo4dError(name, "is not a tensor of floats, with a row per Gaussian", "give a torch.Tensor")
        if tensor.device != gaussians.means.device:
            raise Endo4dError(name, f"is on {tensor.device}, and means on {gaussians.means.device}", "use one device")
        count = len(gaussians.means)
        shapes = [(count, *_WIDTHS[name])] if name in _WIDTHS else [(count, k, 3) for k in _HARMONIC_COUNTS]
        if tuple(tensor.shape) not in shapes:
            raise Endo4dError(name, f"has shape {tuple(tensor.shape)}", f"give {' or '.join(map(str, shapes))}")
    if not isinstance(camera, Camera):
        raise Endo4dError("camera", "is not an endo4d.Camera", "give one after the five tensors")
    if not 1 <= min(camera.width, camera.height) <= max(camera.width, camera.height) <= _LONGEST_SIDE:
        raise Endo4dError("camera", f"is {camera.width}x{camera.height}", f"give sides from 1 to {_LONGEST_SIDE}")
    numbers = np.append(camera.world_from_camera, [camera.fx, camera.fy, camera.cx, camera.cy])
    if np.shape(camera.world_from_camera) != (4, 4) or not np.isfinite(numbers).all() or min(camera.fx, camera.fy) <= 0:
        raise Endo4dError("camera", "has a focal length or pose that cannot be", "give pixels, and a 4x4 matrix")
