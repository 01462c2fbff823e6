"""The causal pass over a stretch of video as it comes, with the tools and the camera found from the past alone."""

from collections.abc import Callable
from concurrent.futures import Executor
from dataclasses import dataclass
from typing import Literal

import numpy as np
from jaxtyping import Float

from endo4d.data.feed import FedFrame
from endo4d.data.pixels import resize_depth, resize_tissue
from endo4d.data.provenance import EyeOffsets
from endo4d.estimate.causal import CausalPass, Measured, texture_of
from endo4d.estimate.depth.shading import shading_depth
from endo4d.estimate.flow.step import FrameStep
from endo4d.estimate.live.attachments import KeyNodes, NodeList
from endo4d.estimate.live.eyes import LiveEyes
from endo4d.estimate.live.pose import LivePose
from endo4d.estimate.live.shared_motion import LiveSharedMotion, OpenMotion
from endo4d.estimate.live.tools import BackgroundDetector, LiveTools
from endo4d.estimate.masks.shapes import Mask
from endo4d.estimate.screening.aperture import field_of_view
from endo4d.estimate.tracks.anchored import Thoroughness
from endo4d.estimate.tracks.depth_edges import Relief
from endo4d.geometry.camera import Camera
from endo4d.imaging.legends import RgbImage
from endo4d.imaging.robust import median
from endo4d.imaging.sampling import reduced, resize

DepthFrom = Literal["given", "stereo", "uncalibrated stereo", "guess"]

_QUICK = Thoroughness(most_aligned=1.0, most_keys=3, hasty=True)
_GUESS_EVERY, _VIEW_EVERY = 4, 64  # frames


@dataclass(frozen=True, eq=False)
class Rig:
    """What holds for a whole live run."""

    lens: Camera
    """At the origin, and at the tracking size."""
    depth_from: DepthFrom
    baseline: float | None
    right_lead: float | None
    finds_tools: bool
    is_still: bool = False
    """The user says that the scope is fixed."""

    @property
    def depth_is_prior(self) -> bool:
        return self.depth_from in ("uncalibrated stereo", "guess")


@dataclass(frozen=True, eq=False)
class Followed:
    """One frame, with all that was estimated of it."""

    nodes: KeyNodes
    camera: Camera
    """At the tracking size."""
    aperture: Mask
    color: RgbImage
    """At the tracking size."""
    left_open: OpenMotion


class Follower:
    def __init__(
        self, rig: Rig, helper: Executor, pose: Float[np.ndarray, "4 4"], detector: BackgroundDetector | None
    ) -> None:
        self._rig, self._helper, self._pose_now = rig, helper, pose
        self._size = width, height = rig.lens.width, rig.lens.height
        self._pass = CausalPass(rig.lens, rig.baseline, _QUICK)
        self._nodes, self._tools, self._eyes = (
            NodeList(self._pass.tracker),
            LiveTools(detector),
            LiveEyes(rig.right_lead),
        )
        self._pose: LivePose | None = None
        self.shared_motion = LiveSharedMotion(pose)
        self._brightest, self._aperture = np.zeros((height, width, 3), np.uint8), np.ones((height, width), bool)
        self._last: tuple[Mask, Relief] | None = None
        self._count, self._position, self._approach = 0, 0, 0.0

    @property
    def has_right_eye(self) -> bool:
        return self._rig.depth_from == "stereo"

    @property
    def pose_was_unclear(self) -> bool:
        return bool(self._pose and self._pose.was_unclear)

    @property
    def camera_is_moving(self) -> bool:
        """By the estimate, not by given poses."""
        return bool(self._pose and self._pose.is_moving and not self.shared_motion.is_held)

    @property
    def tools_are_rough(self) -> bool:
        """Whether tools were looked for, so far by the small network alone."""
        return self._tools.is_rough

    def right_eye(self) -> EyeOffsets:
        return self._eyes.offsets

    def advance(
        self, frame: FedFrame, color: RgbImage, step: FrameStep | None, meanwhile: Callable[[], None] = lambda: None
    ) -> Followed | None:
        """`color` is at the tracking size. None if it shows no tissue or, at first, too little depth.

        The helper finds this frame's tools and depth while the tracker works with the last frame's, carried along.
        `meanwhile` may give the helper more to do after that.
        """
        self._brightest = np.maximum(self._brightest, color)
        if self._count % _VIEW_EVERY == 0:
            self._aperture = field_of_view(self._brightest[None]) & resize_tissue(frame.reached, self._size)
            self._brightest = self._brightest // 2
        allowed = self._aperture if frame.tissue is None else self._aperture & resize_tissue(frame.tissue, self._size)
        if not allowed.any():
            return None
        finds_tools, last = frame.tissue is None and self._rig.finds_tools, self._last
        of_tissue = step.of_tissue(last[0] & allowed) if step and last else None
        looking = self._helper.submit(self._look, frame, color, allowed, step, of_tissue)
        meanwhile()
        if step and of_tissue and last:
            tissue, relief = last
            tissue = (
                allowed & tissue & (step.carried(tissue.view(np.uint8), blend=False) > 0) if finds_tools else allowed
            )
            depth = of_tissue.carried(np.where(relief.known, relief.depth, -relief.depth), blend=False)
            self._track(color, tissue, Relief(np.abs(depth), depth > 0, relief.step), step)
        if not (found := looking.result()):
            return None
        if not step:
            self._track(color, *found, None)
        self._last, nodes = found, self._nodes.now(*found, self._pass.surface.deviation)
        self._follow_camera(frame, nodes)
        self._count, self._position = self._count + 1, frame.position
        camera = self._rig.lens.moved_to(self._pose_now)
        return Followed(nodes, camera, self._aperture, color, self.shared_motion.left_open)

    def _look(
        self, frame: FedFrame, color: RgbImage, tissue: Mask, step: FrameStep | None, of_tissue: FrameStep | None
    ) -> tuple[Mask, Relief] | None:
        """None only in a stretch's first frame."""
        if frame.tissue is None and self._rig.finds_tools:
            tissue = tissue & ~self._tools.find(color, self._aperture, step)
        measured, depth_from = self._measure(frame, color, tissue, step), self._rig.depth_from
        if not step and not (measured.tissue.any() and (depth_from == "guess" or measured.is_enough_to_start)):
            return None
        if not self._rig.depth_is_prior:
            return tissue, self._pass.update_surface(measured, of_tissue)
        prior, grid = None, self._pass.grid
        if depth_from == "uncalibrated stereo":
            prior = measured.depth * (measured.confidence > 0.1)
        elif frame.prior is not None and frame.prior.any():
            prior = resize_depth(frame.prior, *grid)
        elif self._count % _GUESS_EVERY == 2 or not step:
            prior = shading_depth(resize(color, *grid), measured.tissue, self._rig.lens)
        return tissue, self._pass.surface.guessed(prior, measured.tissue, of_tissue, self._approach)

    def _track(self, color: RgbImage, tissue: Mask, relief: Relief, step: FrameStep | None) -> None:
        flow = reduced(step.flow, self._size[0] // 4, self._size[1] // 4) if step else None
        self._pass.tracker.follow(texture_of(color, tissue, relief), flow, relief)

    def _measure(self, frame: FedFrame, color: RgbImage, tissue: Mask, step: FrameStep | None) -> Measured:
        if "stereo" not in self._rig.depth_from or frame.right is None:
            return self._pass.measure_given(frame.depth if self._rig.depth_from == "given" else None, tissue)
        frames = frame.position - self._position
        right = self._eyes.align(color, reduced(frame.right, *self._size), step, frames)
        matched = self._pass.match_eyes(color, right, step if frames == 1 else None)
        self._eyes.learn(color, right, matched)
        return self._pass.measure_matched(matched, tissue)

    def _follow_camera(self, frame: FedFrame, nodes: KeyNodes) -> None:
        before = self._pose_now
        if frame.pose is not None:
            self._pose_now, self._pose = frame.pose, None
        elif self._pose:
            self._pose.advance(nodes, self._count)
            distance = median(nodes.relief.depth[::8, ::8].ravel())
            self.shared_motion.advance(self._pose.world_from_camera, self._pose.furthest, distance)
            self._pose_now = self.shared_motion.world_from_camera
        elif not self._rig.is_still:
            self._pose, self.shared_motion = LivePose(self._rig.lens, nodes, before), LiveSharedMotion(before)
        self._approach = float((self._pose_now[:3, 3] - before[:3, 3]) @ before[:3, 2]) if self._count else 0.0
