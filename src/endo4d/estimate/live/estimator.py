"""Runs the causal pass on frames as they arrive, and finds the tools and the camera's pose from past frames alone.

The live engine (`pipeline/live/engine.py`) makes one `LiveEstimator` for each unbroken run of usable frames.
"""

from collections.abc import Callable
from concurrent.futures import Executor
from dataclasses import dataclass
from typing import Literal

import numpy as np
from jaxtyping import Float

from endo4d.data.feed import FedFrame
from endo4d.data.pixels import resize_depth, resize_tissue
from endo4d.data.provenance import EyeOffsets
from endo4d.estimate.causal import CausalPass, DepthObservation, extract_texture
from endo4d.estimate.depth.shading import guess_depth_from_shading
from endo4d.estimate.flow.step import FrameStep
from endo4d.estimate.live.bindings import TrackerNodeCollector, TrackerNodes
from endo4d.estimate.live.eyes import LiveEyes
from endo4d.estimate.live.options import LIVE_ESTIMATION
from endo4d.estimate.live.pose import LivePose
from endo4d.estimate.live.shared_motion import LiveSharedMotion, MotionAmbiguity
from endo4d.estimate.live.tools import BackgroundDetector, LiveTools
from endo4d.estimate.masks.shapes import Mask
from endo4d.estimate.screening.aperture import find_field_of_view
from endo4d.estimate.tracks.anchored import TrackerProfile
from endo4d.estimate.tracks.depth_edges import Relief
from endo4d.geometry.camera import Camera
from endo4d.imaging.legends import RgbImage
from endo4d.imaging.robust import median
from endo4d.imaging.sampling import downsample, resize

DepthFrom = Literal["given", "stereo", "uncalibrated stereo", "guess"]
"""The source of a live run's depth."""

_LIVE_PROFILE = TrackerProfile(max_aligned_images=1.0, max_keyframes=3, is_fast=True)


@dataclass(frozen=True, eq=False)
class LiveRig:
    """The camera setup and the choices that hold for a whole live run."""

    lens: Camera
    """The camera at the origin, at the tracking size: that of the reduced images which the tracker is given."""
    depth_from: DepthFrom
    baseline: float | None
    right_lead: float | None
    """How many frames the right eye is ahead of the left, or None to estimate that."""
    finds_tools: bool
    is_still: bool = False
    """Whether the user says that the scope is fixed."""

    @property
    def depth_is_prior(self) -> bool:
        """Whether the depth has no scale."""
        return self.depth_from in ("uncalibrated stereo", "guess")


@dataclass(frozen=True, eq=False)
class FrameEstimates:
    """One live frame, with all that was estimated for it."""

    nodes: TrackerNodes
    camera: Camera
    """The posed camera, at the tracking size."""
    aperture: Mask
    """The endoscope's field of view."""
    color: RgbImage
    """The image, at the tracking size."""
    ambiguity: MotionAmbiguity
    """How the world would differ if motion of the whole view were split otherwise between camera and tissue."""


class LiveEstimator:
    """Estimates tools, depth, tracks and pose for one unbroken run of frames, which must come in order."""

    def __init__(
        self, rig: LiveRig, helper: Executor, pose: Float[np.ndarray, "4 4"], detector: BackgroundDetector | None
    ) -> None:
        self._rig, self._helper, self._world_from_camera = rig, helper, pose
        self._size = width, height = rig.lens.width, rig.lens.height
        self._pass = CausalPass(rig.lens, rig.baseline, _LIVE_PROFILE)
        self._node_collector, self._tools, self._eyes = (
            TrackerNodeCollector(self._pass.tracker),
            LiveTools(detector),
            LiveEyes(rig.right_lead),
        )
        self._pose_estimator: LivePose | None = None
        self.shared_motion = LiveSharedMotion(pose)
        self._brightest, self._aperture = np.zeros((height, width, 3), np.uint8), np.ones((height, width), bool)
        self._last: tuple[Mask, Relief] | None = None
        self._count, self._position, self._forward_motion = 0, 0, 0.0

    @property
    def has_right_eye(self) -> bool:
        """Whether depth comes from calibrated stereo."""
        return self._rig.depth_from == "stereo"

    @property
    def pose_was_unclear(self) -> bool:
        """Whether the whole view has moved, perhaps with the camera, and that was taken for the tissue's motion."""
        return bool(self._pose_estimator and self._pose_estimator.was_unclear)

    @property
    def camera_is_moving(self) -> bool:
        """Whether the camera is estimated to be moving. Given poses do not count."""
        return bool(self._pose_estimator and self._pose_estimator.is_moving and not self.shared_motion.is_held)

    @property
    def tools_are_rough(self) -> bool:
        """Whether tools have been looked for, but so far only by the small refiner network."""
        return self._tools.is_rough

    def right_eye(self) -> EyeOffsets:
        """Return the current estimate of the right eye's offsets."""
        return self._eyes.offsets

    def advance(
        self, frame: FedFrame, color: RgbImage, step: FrameStep | None, meanwhile: Callable[[], None] = lambda: None
    ) -> FrameEstimates | None:
        """Process the next frame. Return None if it shows no tissue or, at the start, too little depth.

        `color` is at the tracking size. The helper thread finds this frame's tools and depth while the tracker works
        with the previous frame's, warped by the flow. `meanwhile` may queue more work for the helper.
        """
        self._brightest = np.maximum(self._brightest, color)
        if self._count % LIVE_ESTIMATION.aperture_interval_frames == 0:
            self._aperture = find_field_of_view(self._brightest[None]) & resize_tissue(frame.covered, self._size)
            self._brightest = self._brightest // 2
        allowed = self._aperture if frame.tissue is None else self._aperture & resize_tissue(frame.tissue, self._size)
        if not allowed.any():
            return None
        finds_tools, last = frame.tissue is None and self._rig.finds_tools, self._last
        tissue_step = step.without_tools(last[0] & allowed) if step and last else None
        pending = self._helper.submit(self._find_tissue_and_depth, frame, color, allowed, step, tissue_step)
        meanwhile()
        if step and tissue_step and last:
            tissue, relief = last
            tissue = (
                allowed & tissue & (step.warp_forward(tissue.view(np.uint8), interpolate=False) > 0)
                if finds_tools
                else allowed
            )
            # The sign carries `known` through the same warp.
            depth = tissue_step.warp_forward(np.where(relief.known, relief.depth, -relief.depth), interpolate=False)
            self._track(color, tissue, Relief(np.abs(depth), depth > 0, relief.step), step)
        if not (found := pending.result()):
            return None
        if not step:
            self._track(color, *found, None)
        self._last, nodes = found, self._node_collector.collect(*found, self._pass.surface.deviation)
        self._update_pose(frame, nodes)
        self._count, self._position = self._count + 1, frame.position
        camera = self._rig.lens.moved_to(self._world_from_camera)
        return FrameEstimates(nodes, camera, self._aperture, color, self.shared_motion.ambiguity)

    def _find_tissue_and_depth(
        self, frame: FedFrame, color: RgbImage, tissue: Mask, step: FrameStep | None, tissue_step: FrameStep | None
    ) -> tuple[Mask, Relief] | None:
        """Return the frame's tissue mask and filtered depth, or None if a first frame has too little to start from."""
        if frame.tissue is None and self._rig.finds_tools:
            tissue = tissue & ~self._tools.find(color, self._aperture, step)
        measured, depth_from = self._measure_depth(frame, color, tissue, step), self._rig.depth_from
        if not step and not (measured.tissue.any() and (depth_from == "guess" or measured.is_enough_to_start)):
            return None
        if not self._rig.depth_is_prior:
            return tissue, self._pass.update_surface(measured, tissue_step)
        prior, grid = None, self._pass.grid
        if depth_from == "uncalibrated stereo":
            prior = measured.depth * (measured.confidence > 0.1)
        elif frame.prior is not None and frame.prior.any():
            prior = resize_depth(frame.prior, *grid)
        elif self._count % LIVE_ESTIMATION.shading_interval_frames == 2 or not step:
            prior = guess_depth_from_shading(resize(color, *grid), measured.tissue, self._rig.lens)
        return tissue, self._pass.surface.update_from_prior(prior, measured.tissue, tissue_step, self._forward_motion)

    def _track(self, color: RgbImage, tissue: Mask, relief: Relief, step: FrameStep | None) -> None:
        flow = downsample(step.flow, self._size[0] // 4, self._size[1] // 4) if step else None
        self._pass.tracker.follow(extract_texture(color, tissue, relief), flow, relief)

    def _measure_depth(
        self, frame: FedFrame, color: RgbImage, tissue: Mask, step: FrameStep | None
    ) -> DepthObservation:
        if "stereo" not in self._rig.depth_from or frame.right is None:
            return self._pass.measure_given(frame.depth if self._rig.depth_from == "given" else None, tissue)
        frames = frame.position - self._position
        right = self._eyes.align(color, downsample(frame.right, *self._size), step, frames)
        matched = self._pass.match_eyes(color, right, step if frames == 1 else None)
        self._eyes.update_offsets(color, right, matched)
        return self._pass.measure_matched(matched, tissue)

    def _update_pose(self, frame: FedFrame, nodes: TrackerNodes) -> None:
        before = self._world_from_camera
        if frame.pose is not None:
            self._world_from_camera, self._pose_estimator = frame.pose, None
        elif self._pose_estimator:
            self._pose_estimator.advance(nodes, self._count)
            distance = median(nodes.relief.depth[::8, ::8].ravel())
            self.shared_motion.advance(self._pose_estimator.world_from_camera, self._pose_estimator.furthest, distance)
            self._world_from_camera = self.shared_motion.world_from_camera
        elif not self._rig.is_still:
            self._pose_estimator, self.shared_motion = LivePose(self._rig.lens, nodes, before), LiveSharedMotion(before)
        self._forward_motion = (
            float((self._world_from_camera[:3, 3] - before[:3, 3]) @ before[:3, 2]) if self._count else 0.0
        )
