"""The pinhole camera. Axes: x right, y down, z forward; (0, 0) is the centre of the top-left pixel."""

from dataclasses import dataclass, field, replace

import numpy as np
from jaxtyping import Bool, Float
from pydantic import BaseModel, Field

from endo4d.compiling import kernel, to_plain_array

Row = tuple[float, float, float, float]
PoseRows = tuple[Row, Row, Row, Row]
"""A 4x4 matrix as JSON holds it."""


@dataclass(frozen=True, eq=False)
class Camera:
    """A pinhole camera: its size and intrinsics in pixels, and its pose in the clip's unit of length."""

    width: int
    height: int
    fx: float
    fy: float
    cx: float
    cy: float
    world_from_camera: Float[np.ndarray, "4 4"] = field(default_factory=lambda: np.eye(4))

    @property
    def rotation(self) -> Float[np.ndarray, "3 3"]:
        """The camera-to-world rotation, whose columns are the camera's axes in the world."""
        return self.world_from_camera[:3, :3]

    @property
    def position(self) -> Float[np.ndarray, "3"]:
        """The camera's centre in the world."""
        return self.world_from_camera[:3, 3]

    def moved_to(self, world_from_camera: Float[np.ndarray, "4 4"]) -> "Camera":
        """Return the same camera at another pose."""
        return replace(self, world_from_camera=world_from_camera)

    def beside(self, baseline: float) -> "Camera":
        """Return the right eye of a rectified pair: this camera, moved by `baseline` along its own x."""
        pose = self.world_from_camera.copy()
        pose[:3, 3] += pose[:3, 0] * baseline
        return self.moved_to(pose)

    def zoomed(self, factor: float) -> "Camera":
        """Return the same camera with its focal lengths multiplied by `factor`."""
        return replace(self, fx=self.fx * factor, fy=self.fy * factor)

    def resized(self, width: int, height: int) -> "Camera":
        """Return a camera with the same view on a pixel grid of another size."""
        sx, sy = width / self.width, height / self.height
        cx, cy = (self.cx + 0.5) * sx - 0.5, (self.cy + 0.5) * sy - 0.5
        return replace(self, width=width, height=height, fx=self.fx * sx, fy=self.fy * sy, cx=cx, cy=cy)

    def project(self, points: Float[np.ndarray, "*n 3"]) -> tuple[Float[np.ndarray, "*n 2"], Float[np.ndarray, "*n"]]:
        """Return the pixels (x, y) and the depths along z of world points."""
        points = np.asarray(points)
        flat = to_plain_array(points, np.float32 if points.dtype == np.float32 else float).reshape(-1, 3)
        lens = np.array([self.fx, self.fy, self.cx, self.cy], float)
        pixels, depth = _project(flat, np.array(self.world_from_camera, float, order="C").reshape(4, 4), lens)
        return pixels.reshape(*points.shape[:-1], 2), depth.reshape(points.shape[:-1])

    def contains(self, pixels: Float[np.ndarray, "*n 2"], depth: Float[np.ndarray, "*n"]) -> Bool[np.ndarray, "*n"]:
        """Return whether each result of `project` is in front of the camera and in the image, its edge included."""
        is_inside = depth > 0
        for axis, side in enumerate((self.width, self.height)):  # NumPy is slow along an axis of two
            is_inside = is_inside & (np.abs(pixels[..., axis] - (side - 1) / 2) <= side / 2 + 1e-3)
        return is_inside

    def unproject(self, pixels: Float[np.ndarray, "*n 2"], depth: Float[np.ndarray, "*n"]) -> Float[np.ndarray, "*n 3"]:
        """Return the world points at these pixels (x, y) and depths along z."""
        x = (pixels[..., 0] - np.float64(self.cx)) / self.fx * depth
        y = (pixels[..., 1] - np.float64(self.cy)) / self.fy * depth
        return np.stack([x, y, depth, np.ones_like(x)], -1) @ self.world_from_camera[:3].T

    def pixel_grid(self) -> Float[np.ndarray, "row col 2"]:
        """Return every pixel's (x, y)."""
        return np.stack(np.meshgrid(np.arange(self.width), np.arange(self.height)), axis=-1).astype(np.float32)


@kernel
def _project(points: np.ndarray, pose: np.ndarray, lens: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """At zero depth, a pixel is not finite."""
    pixels, depth = np.empty((len(points), 2)), np.empty(len(points))
    fx, fy, cx, cy = lens
    (xx, xy, xz, x0), (yx, yy, yz, y0), (zx, zy, zz, z0) = pose[0], pose[1], pose[2]
    given, found = points.reshape(-1), pixels.reshape(-1)  # so that the strides are constants, and the loop vectorises
    for i in range(len(points)):
        x, y, z = given[3 * i] - x0, given[3 * i + 1] - y0, given[3 * i + 2] - z0
        depth[i] = ahead = xz * x + yz * y + zz * z
        found[2 * i] = (xx * x + yx * y + zx * z) / ahead * fx + cx
        found[2 * i + 1] = (xy * x + yy * y + zy * z) / ahead * fy + cy
    return pixels, depth


class Intrinsics(BaseModel):
    """A camera without its pose, as JSON holds it."""

    width: int = Field(ge=1, le=1 << 16)
    height: int = Field(ge=1, le=1 << 16)
    fx: float = Field(gt=0)
    fy: float = Field(gt=0)
    cx: float
    cy: float

    @classmethod
    def of(cls, camera: Camera) -> "Intrinsics":
        """Return the size and intrinsics of a camera."""
        return cls.model_validate(camera, from_attributes=True)
