"""The rigid scene that bundle adjustment estimates: a pose and a coarse depth map per keyframe, a lens and a light.

Depth is held at nodes, which are the centres of cells of `CELL_PX` x `CELL_PX` pixels.
"""

from dataclasses import dataclass, field
from functools import cached_property

import cv2
import numpy as np
from jaxtyping import Bool, Float, Float32

from endo4d.estimate.poses.bundle import Poses
from endo4d.estimate.shape.links import CELL_PX
from endo4d.estimate.shape.options import SHAPE
from endo4d.geometry.camera import Camera
from endo4d.imaging.blurring import gaussian_blur
from endo4d.imaging.optical_flow import Flow
from endo4d.imaging.sampling import Plane, pixel_grid, warp

RigidMotion = Float[np.ndarray, "4 4"]
Vectors = Float32[np.ndarray, "3 node"]

FALLOFF, VIGNETTE, FACING, FOCAL = range(4)
"""Indices into `Structure.shared`, the parameters that all keyframes share.

The first three are the powers with which brightness follows distance, the cosine off the axis, and the cosine of
incidence. They include the camera's gamma. The last is the log of the focal length over its initial value.
"""
SHARED_PRIOR_MEAN = np.array(SHAPE.adjustment.shared_prior_mean)
"""The shared parameters' initial values, which are also the mean of their prior."""


@dataclass(frozen=True, eq=False)
class Structure:
    """The keyframes as views of one rigid scene."""

    lens: Camera
    """The camera's intrinsics, with the pose at the origin and the size at which frames are matched."""
    views: Poses
    """Each keyframe's camera-from-world transform."""
    log_depths: Float32[np.ndarray, "key row col"]
    """Each keyframe's log depth at its nodes."""
    priors: Float32[np.ndarray, "key row col"]
    """Each keyframe's guessed log depth, which holds up to a constant."""
    log_brightness: Float32[np.ndarray, "key row col"]
    """Each keyframe's log brightness, whose steps mark the edges of folds."""
    exposures: Float[np.ndarray, " key"]
    """Each keyframe's log exposure."""
    shared: Float[np.ndarray, "4"] = field(default_factory=SHARED_PRIOR_MEAN.copy)
    """The light's three powers and the log focal ratio, indexed by `FALLOFF`, `VIGNETTE`, `FACING` and `FOCAL`."""

    def __len__(self) -> int:
        return len(self.views)

    @cached_property
    def rays(self) -> Vectors:
        """The ray through each node, with z = 1."""
        return compute_node_rays(self.lens)

    def compute_relative_pose(self, keyframe: int, view: RigidMotion) -> RigidMotion:
        """Return the transform from a keyframe's camera axes to those of `view`, which is camera from world."""
        return view @ np.linalg.inv(self.views[keyframe])

    def predict_flow(self, first: int, second: int) -> tuple[Flow, Bool[np.ndarray, "row col"]]:
        """Return the flow from one keyframe to another, and the mask of nodes that stay in view and unoccluded."""
        flow, depth = compute_rigid_flow(
            self.lens, self.log_depths[first], self.compute_relative_pose(first, self.views[second])
        )
        inside = warp(np.ones_like(depth), flow / CELL_PX, border=0) > 0.5
        return flow, inside & (
            np.log(depth) < warp(self.log_depths[second], flow / CELL_PX) + SHAPE.matching.occlusion_log_depth
        )

    def measure_view_distances(self, keyframe: int) -> Float[np.ndarray, " key"]:
        """Return the mean flow from this keyframe to each keyframe, as a fraction of the longer side."""
        sampled = np.s_[:, :: self.log_depths[keyframe].size // SHAPE.reconstruction.distance_sample_nodes + 1]
        points, motions = (
            (self.rays * np.exp(self.log_depths[keyframe].ravel()))[sampled],
            self.views @ np.linalg.inv(self.views[keyframe]),
        )
        local = motions[:, :3, :3] @ points + motions[:, :3, 3:]
        offsets = local[:, :2] / np.maximum(local[:, 2:], 0.1 * points[2]) - self.rays[sampled][:2]
        return np.linalg.norm(offsets, axis=1).mean(1) * self.lens.fx / max(self.lens.width, self.lens.height)

    def compute_normals(self, keyframe: int) -> Vectors:
        """Return the unit surface normal at each node of a keyframe, in its camera's axes."""
        log_depth, (x, y, _), lens = gaussian_blur(self.log_depths[keyframe], 1.5), self.rays, self.lens
        by_x, by_y = (
            cv2.Sobel(log_depth, -1, dx, 1 - dx, scale=focal / 8 / CELL_PX).ravel()
            for dx, focal in ((1, lens.fx), (0, lens.fy))
        )
        normals = np.array([by_x, by_y, -1 - x * by_x - y * by_y])
        return normals / np.linalg.norm(normals, axis=0)


def compute_node_rays(lens: Camera) -> Vectors:
    """Return the ray through each node, in the camera's axes and with z = 1."""
    x, y = (CELL_PX * pixel_grid(lens.width // CELL_PX, lens.height // CELL_PX).reshape(-1, 2) + (CELL_PX - 1) / 2).T
    return np.array([(x - lens.cx) / lens.fx, (y - lens.cy) / lens.fy, np.ones_like(x)], np.float32)


def compute_rigid_flow(lens: Camera, log_depth: Plane, motion: RigidMotion) -> tuple[Flow, Plane]:
    """Return the nodes' flow in pixels under a rigid motion, and their depth after it."""
    rays, motion, depth = compute_node_rays(lens), motion.astype(np.float32), np.exp(log_depth.ravel())
    local = motion[:3, :3] @ (rays * depth) + motion[:3, 3:]
    z = np.maximum(local[2], 0.1 * depth)
    flow = (local[:2] / z - rays[:2]).T * np.array([lens.fx, lens.fy], np.float32)
    return np.ascontiguousarray(flow).reshape(*log_depth.shape, 2), z.reshape(log_depth.shape)
