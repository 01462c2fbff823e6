"""Estimates the camera's pose in a live run, from the rigid part of the tracks' motion since a keyframe."""

from functools import partial

import numpy as np
from jaxtyping import Bool

from endo4d.estimate.live.bindings import NodeBindings, TrackerNodes
from endo4d.estimate.live.options import LIVE_ESTIMATION
from endo4d.estimate.poses.options import POSES
from endo4d.estimate.poses.rigid_motion import Pose, fit_robust_pose, is_camera_motion
from endo4d.geometry.camera import Camera
from endo4d.imaging.points import is_on_mask, sample_nearest
from endo4d.imaging.robust import median, percentile
from endo4d.imaging.sampling import limit_size


class LivePose:
    """The running pose estimate. The camera is still until the whole view moves rigidly, and again once that stops."""

    def __init__(self, lens: Camera, nodes: TrackerNodes, pose: Pose) -> None:
        """Start at `pose`. `lens` is at the origin, and at the size of the tracker's images."""
        self._lens, self.world_from_camera, self.is_moving = lens, pose, False
        self.furthest = pose
        """The pose if all roughly rigid motion were the camera's, even where that is unclear."""
        self.was_unclear = False
        """Whether the whole view has moved, perhaps with the camera, and that was taken for the tissue's motion."""
        self._from_keyframe: Pose | None = None
        self._evidence = 0
        """The consecutive frames that looked like camera motion, of which a very rigid one counts three times."""
        self._start_keyframe(nodes)

    def advance(self, nodes: TrackerNodes, frame: int) -> None:
        """Update the pose, and the decision whether the camera moves, from the next frame."""
        options = LIVE_ESTIMATION.pose
        self._age += 1
        self._bindings.advance(nodes, frame)
        bindings = self._bindings
        seen = is_on_mask(nodes.tissue, bindings.pixels) & ~bindings.covered
        usable = seen & (bindings.variance + bindings.drift**2 < options.max_variance)
        usable = usable if usable.sum() >= max(POSES.rigid.min_points, seen.sum() / 4) else seen
        if usable.sum() < POSES.rigid.min_points:
            self._start_keyframe(nodes)
            return
        distances = np.hypot(*(bindings.pixels - self._starts)[usable].T)
        motion = median(distances), percentile(distances, POSES.rigid.stillest_percentile)
        needs_keyframe = (
            motion[0] > POSES.rigid.max_motion_fraction * max(nodes.size) or seen.mean() < POSES.rigid.min_kept_fraction
        )
        if not (self.is_moving or self._evidence or needs_keyframe or self._age % options.still_interval_frames == 0):
            return
        median_error = self._fit_motion(nodes, usable) if self.is_moving or is_camera_motion(*motion, 0) else np.inf
        is_rigid_within = partial(is_camera_motion, *motion, median_error)
        self._evidence = (
            self._evidence + 1 + 2 * is_rigid_within(options.start_unexplained_fraction / 1.6)
            if is_rigid_within(options.start_unexplained_fraction)
            else 0
        )
        has_travelled = needs_keyframe and is_rigid_within(
            POSES.rigid.max_unexplained_fraction
            if np.isfinite(nodes.relief.step)  # the depth is measured, not guessed
            else options.continue_unexplained_fraction
        )
        self.is_moving |= self._evidence >= options.confirmation_frames or has_travelled
        if self.is_moving and self._from_keyframe is not None:
            self.world_from_camera = self._keyframe_pose @ np.linalg.inv(self._from_keyframe)
        may_be_starting = not self.is_moving and is_rigid_within(options.unclear_unexplained_fraction)
        self.furthest = self._keyframe_furthest
        if (self.is_moving or may_be_starting) and self._from_keyframe is not None:
            self.furthest = self._keyframe_furthest @ np.linalg.inv(self._from_keyframe)
        self.was_unclear |= may_be_starting and motion[0] > options.min_warning_motion_fraction * max(nodes.size)
        if needs_keyframe or (self._age >= options.keyframe_interval_frames and not may_be_starting):
            self.is_moving &= is_rigid_within(
                options.unclear_unexplained_fraction if needs_keyframe else options.continue_unexplained_fraction
            )
            self._start_keyframe(nodes)

    def _fit_motion(self, nodes: TrackerNodes, usable: Bool[np.ndarray, " point"]) -> float:
        """Fit the rigid motion since the keyframe, and return the median reprojection error in pixels."""
        pixels, depth = self._bindings.pixels[usable], None
        if np.isfinite(nodes.relief.step):  # the depth is measured, not guessed
            on_grid = nodes.on_grid(pixels)
            depth = np.where(sample_nearest(nodes.relief.known, on_grid), nodes.relief.depth_at(on_grid), np.nan)
        start, iterations = (
            (np.eye(4), 2 * LIVE_ESTIMATION.pose.iterations)
            if self._from_keyframe is None
            else (self._from_keyframe, LIVE_ESTIMATION.pose.iterations)
        )
        self._from_keyframe, errors = fit_robust_pose(
            self._lens, self._points[usable], pixels, depth, start, iterations
        )
        return median(errors)

    def _start_keyframe(self, nodes: TrackerNodes) -> None:
        """Make this frame the keyframe, with a new grid of points on the tissue that has known depth."""
        size = limit_size(nodes.tissue.shape, LIVE_ESTIMATION.pose.points_across)
        pixels = (np.indices(size).reshape(2, -1).T + 0.5) * nodes.size / size - 0.5
        pixels = pixels[is_on_mask(nodes.tissue, pixels) & sample_nearest(nodes.relief.known, nodes.on_grid(pixels))]
        self._bindings, self._starts = NodeBindings.at(pixels, nodes), pixels
        self._points = self._lens.unproject(pixels, nodes.relief.depth_at(nodes.on_grid(pixels)))
        self._keyframe_pose, self._age, self._evidence = self.world_from_camera, 0, 0
        self._keyframe_furthest, self._from_keyframe = self.furthest, None
