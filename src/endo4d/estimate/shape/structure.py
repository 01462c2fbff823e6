"""Key frames as a rigid scene: a pose and a coarse depth map each, one lens, and one light."""

from dataclasses import dataclass, field
from functools import cached_property

import cv2
import numpy as np
from jaxtyping import Bool, Float, Float32

from endo4d.estimate.poses.bundle import Poses
from endo4d.estimate.shape.links import CELL
from endo4d.estimate.tracks.texture import Plane, blurred
from endo4d.geometry.camera import Camera
from endo4d.imaging.optical_flow import Flow
from endo4d.imaging.sampling import pixel_grid, warp

Motion = Float[np.ndarray, "4 4"]
Vectors = Float32[np.ndarray, "3 node"]

FALLOFF, VIGNETTE, FACING, FOCAL = range(4)
"""What all key frames share. Brightness goes with distance, the cosine off the axis and that of incidence, each to a
power that takes in the camera's gamma. The last is the log of the focal length against the one that it began with."""
USUAL = np.array([0.8, 0.3, 0.2, 0.0])

_COVERED = 0.2  # in log depth
_PROBES = 40


@dataclass(frozen=True, eq=False)
class Structure:
    lens: Camera
    """At the origin, and at the size of the looks."""
    views: Poses
    """Camera from world."""
    logs: Float32[np.ndarray, "key row col"]
    """Of depth."""
    priors: Float32[np.ndarray, "key row col"]
    """Log depth as guessed, up to a constant."""
    shades: Float32[np.ndarray, "key row col"]
    """Log brightness, which steps at the edge of a fold."""
    exposures: Float[np.ndarray, " key"]
    shared: Float[np.ndarray, "4"] = field(default_factory=USUAL.copy)

    def __len__(self) -> int:
        return len(self.views)

    @cached_property
    def rays(self) -> Vectors:
        return node_rays(self.lens)

    def motion(self, key: int, view: Motion) -> Motion:
        """From a key frame's axes to another view's."""
        return view @ np.linalg.inv(self.views[key])

    def expected(self, first: int, second: int) -> tuple[Flow, Bool[np.ndarray, "row col"]]:
        """The flow from one key frame to another, and where that shows the same tissue."""
        flow, depth = rigid_flow(self.lens, self.logs[first], self.motion(first, self.views[second]))
        inside = warp(np.ones_like(depth), flow / CELL, border=0) > 0.5
        return flow, inside & (np.log(depth) < warp(self.logs[second], flow / CELL) + _COVERED)

    def apart(self, key: int) -> Float[np.ndarray, " key"]:
        """How far its tissue lies from its own pixels in each key frame, in shares of the longer side."""
        some = np.s_[:, :: self.logs[key].size // _PROBES + 1]
        points, motions = (
            (self.rays * np.exp(self.logs[key].ravel()))[some],
            self.views @ np.linalg.inv(self.views[key]),
        )
        local = motions[:, :3, :3] @ points + motions[:, :3, 3:]
        shifts = local[:, :2] / np.maximum(local[:, 2:], 0.1 * points[2]) - self.rays[some][:2]
        return np.linalg.norm(shifts, axis=1).mean(1) * self.lens.fx / max(self.lens.width, self.lens.height)

    def normals(self, key: int) -> Vectors:
        logs, (x, y, _), lens = blurred(self.logs[key], 1.5), self.rays, self.lens
        by_x, by_y = (
            cv2.Sobel(logs, -1, dx, 1 - dx, scale=focal / 8 / CELL).ravel()
            for dx, focal in ((1, lens.fx), (0, lens.fy))
        )
        normals = np.array([by_x, by_y, -1 - x * by_x - y * by_y])
        return normals / np.linalg.norm(normals, axis=0)


def node_rays(lens: Camera) -> Vectors:
    """With z = 1."""
    x, y = (CELL * pixel_grid(lens.width // CELL, lens.height // CELL).reshape(-1, 2) + (CELL - 1) / 2).T
    return np.array([(x - lens.cx) / lens.fx, (y - lens.cy) / lens.fy, np.ones_like(x)], np.float32)


def rigid_flow(lens: Camera, logs: Plane, motion: Motion) -> tuple[Flow, Plane]:
    """Of the nodes, and their depth after it."""
    rays, motion, depth = node_rays(lens), motion.astype(np.float32), np.exp(logs.ravel())
    local = motion[:3, :3] @ (rays * depth) + motion[:3, 3:]
    z = np.maximum(local[2], 0.1 * depth)
    flow = (local[:2] / z - rays[:2]).T * np.array([lens.fx, lens.fy], np.float32)
    return np.ascontiguousarray(flow).reshape(*logs.shape, 2), z.reshape(logs.shape)
