"""The camera's pose, from the rigid part of the tracks' motion since a key frame."""

from functools import partial

import numpy as np
from jaxtyping import Bool

from endo4d.estimate.live.attachments import Attachments, KeyNodes
from endo4d.estimate.poses.rigid_motion import (
    AT_REST,
    FARTHEST,
    LEAST_KEPT,
    LEAST_POINTS,
    PLAINLY,
    Pose,
    is_the_cameras,
    robust_pose,
)
from endo4d.geometry.camera import Camera
from endo4d.imaging.robust import median, percentile
from endo4d.imaging.sampling import lands_on, nearest, size_within

_POINTS_ACROSS, _ROUNDS = 18, 3
_SURE = 1.0  # a track's variance
_CONFIRMED = 6  # frames in a row that must look like the camera's motion; one that does beyond doubt counts thrice
# Shares of the motion that may go unexplained. A beating heart comes down to 0.1 for moments, so starting asks more
# than a fit does of a whole clip. Going on asks less, and so does a guessed depth.
_TO_START, _TO_GO_ON, _UNCLEAR = 0.115, 0.3, 0.45
_LOOK_EVERY = 2  # frames, while the camera is still
_REVIEW = 32  # frames, after which a key frame is renewed
_FAR_ENOUGH = 0.02  # of the longer side: unclear motion of less is not worth a warning


class LivePose:
    """The camera is taken to be still until the whole view moves rigidly, and again once that stops."""

    def __init__(self, lens: Camera, now: KeyNodes, pose: Pose) -> None:
        """`lens` is at the origin, and of the tracker's images."""
        self._lens, self.world_from_camera, self.is_moving = lens, pose, False
        self.furthest = pose
        """The pose if all such motion were the camera's, also where that is unclear."""
        self.was_unclear = False
        """The whole view has moved, perhaps with the camera, and that was taken for the tissue's motion."""
        self._from_key: Pose | None = None
        self._signs = 0
        self._new_key(now)

    def advance(self, now: KeyNodes, frame: int) -> None:
        self._age += 1
        self._ties.advance(now, frame)
        ties = self._ties
        seen = lands_on(now.tissue, ties.pixels) & ~ties.covered
        usable = seen & (ties.variance + ties.doubt**2 < _SURE)
        usable = usable if usable.sum() >= max(LEAST_POINTS, seen.sum() / 4) else seen
        if usable.sum() < LEAST_POINTS:
            self._new_key(now)
            return
        moves = np.hypot(*(ties.pixels - self._starts)[usable].T)
        motion = median(moves), percentile(moves, AT_REST)
        is_spent = motion[0] > FARTHEST * max(now.size) or seen.mean() < LEAST_KEPT
        if not (self.is_moving or self._signs or is_spent or self._age % _LOOK_EVERY == 0):
            return
        unexplained = self._solve(now, usable) if self.is_moving or is_the_cameras(*motion, 0) else np.inf
        looks_within = partial(is_the_cameras, *motion, unexplained)
        self._signs = self._signs + 1 + 2 * looks_within(_TO_START / 1.6) if looks_within(_TO_START) else 0
        has_travelled = is_spent and looks_within(PLAINLY if np.isfinite(now.relief.step) else _TO_GO_ON)
        self.is_moving |= self._signs >= _CONFIRMED or has_travelled
        if self.is_moving and self._from_key is not None:
            self.world_from_camera = self._key_pose @ np.linalg.inv(self._from_key)
        may_be_starting = not self.is_moving and looks_within(_UNCLEAR)
        self.furthest = self._key_furthest
        if (self.is_moving or may_be_starting) and self._from_key is not None:
            self.furthest = self._key_furthest @ np.linalg.inv(self._from_key)
        self.was_unclear |= may_be_starting and motion[0] > _FAR_ENOUGH * max(now.size)
        if is_spent or (self._age >= _REVIEW and not may_be_starting):
            self.is_moving &= looks_within(_UNCLEAR if is_spent else _TO_GO_ON)
            self._new_key(now)

    def _solve(self, now: KeyNodes, usable: Bool[np.ndarray, " point"]) -> float:
        """The motion since the key frame. Returns the median miss, in pixels."""
        pixels, depth = self._ties.pixels[usable], None
        if np.isfinite(now.relief.step):
            on_grid = now.on_grid(pixels)
            depth = np.where(nearest(now.relief.known, on_grid), now.relief.depth_at(on_grid), np.nan)
        start, rounds = (np.eye(4), 2 * _ROUNDS) if self._from_key is None else (self._from_key, _ROUNDS)
        self._from_key, misses = robust_pose(self._lens, self._points[usable], pixels, depth, start, rounds)
        return median(misses)

    def _new_key(self, now: KeyNodes) -> None:
        size = size_within(now.tissue.shape, _POINTS_ACROSS)
        pixels = (np.indices(size).reshape(2, -1).T + 0.5) * now.size / size - 0.5
        pixels = pixels[lands_on(now.tissue, pixels) & nearest(now.relief.known, now.on_grid(pixels))]
        self._ties, self._starts = Attachments.at(pixels, now), pixels
        self._points = self._lens.unproject(pixels, now.relief.depth_at(now.on_grid(pixels)))
        self._key_pose, self._age, self._signs = self.world_from_camera, 0, 0
        self._key_furthest, self._from_key = self.furthest, None
