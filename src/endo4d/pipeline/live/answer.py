"""The result of live tracking for one frame, and the state of the user's points from which `engine.py` makes it."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
from jaxtyping import Bool, Float, Float32, Shaped

from endo4d.data.pixels import resize_depth, resize_tissue
from endo4d.data.provenance import LengthUnit
from endo4d.estimate.live.estimator import FrameEstimates
from endo4d.estimate.live.points import LivePoints
from endo4d.estimate.tracks.path_uncertainty import PathUncertainty, perturb_by_focal_error
from endo4d.estimate.tracks.states import HIDDEN, LOST, SEEN, STDS_PER_INTERVAL, UNMATCHED, max_error_px
from endo4d.geometry.camera import Camera
from endo4d.imaging.points import rescale_pixels
from endo4d.pipeline.live.options import LIVE_PIPELINE


@dataclass(frozen=True, eq=False)
class LiveFrame:
    """The result for one frame. It has every point that has started, in the order in which they started."""

    frame: int
    """The frame's position in the source."""
    seconds: float | None
    """The frame's timestamp, if the source has any."""
    names: list[str]
    pixels: Float[np.ndarray, "point 2"]
    """Each point's (x, y) in the frame as it is stored."""
    positions: Float[np.ndarray, "point 3"]
    """Each point's position in the world, in `unit`."""
    state: Shaped[np.ndarray, " point"]
    """Each point's state: "seen", "hidden" (by a tool or tissue, or in an unusable frame), "outside" or "lost"."""
    pixel_errors: Float[np.ndarray, "point 2"]
    """The half-widths of the 90% intervals of `pixels`."""
    position_errors: Float[np.ndarray, "point 3"]
    """The half-widths of the 90% intervals of `positions`."""
    camera: Camera
    """The endoscope, with its pose, as a pinhole: undistorted and, for stereo, rectified."""
    unit: LengthUnit
    fault: str
    """Why the frame could not be used, so that points and pose only hold their last values; empty if it could."""
    _followed: FrameEstimates | None = field(repr=False)
    _spread: PathUncertainty = field(repr=False)
    _focal_std: tuple[float, float] = field(repr=False)

    @cached_property
    def depth(self) -> Float32[np.ndarray, "row col"]:
        """The tissue's z in `camera`'s image, in `unit`, and 0 where none is in sight. It comes from a coarse grid."""
        size = self.camera.width, self.camera.height
        if self._followed is None:
            return np.zeros(size[::-1], np.float32)
        nodes = self._followed.nodes
        return resize_depth(nodes.relief.depth, *size) * resize_tissue(nodes.tissue, size)


def measure_distance(answer: LiveFrame, first: int, second: int) -> tuple[float, float]:
    """Return the distance between two points and its error, on which the camera's path has no bearing."""
    ends = answer.positions[[first, second]]
    length = float(np.linalg.norm(difference := ends[0] - ends[1]))
    point_error = np.linalg.norm(answer._spread.position_errors()[[first, second]] * difference / max(length, 1e-30))
    other_focal_length = np.linalg.norm(np.subtract(*perturb_by_focal_error(answer.camera, ends, answer._focal_std)))
    return length, float(np.hypot(point_error, STDS_PER_INTERVAL * (other_focal_length - length)))


class UserPoints:
    """The points that the user asked to track. Each keeps its last position while it cannot be tracked.

    `size` is the width and height of the pinhole image that `pixels` are in.
    """

    def __init__(self, size: tuple[int, int]) -> None:
        self._size, self.names = size, list[str]()
        self._points: LivePoints | None = None
        self._tracked_indices = np.empty(0, int)
        """The indices, into `names`, of the points that `_points` tracks."""
        self.pixels, self.positions = np.empty((0, 2)), np.empty((0, 3))
        self.states, self._stds = np.empty(0, np.uint8), np.empty((0, 2))
        """The standard deviations, across and along the viewing ray, are fractions of the point's distance."""
        self.lost = np.empty(0, bool)
        """Whether each point is visible by the masks, but has too large an error: `UNMATCHED`, shown as "lost"."""

    def start(
        self,
        names: list[str],
        pixels: Float[np.ndarray, "n 2"],
        followed: FrameEstimates | None,
        guess: np.ndarray,
        since: Sequence[tuple[FrameEstimates, int]] = (),
    ) -> None:
        """Start tracking points at these pixels of the frame `followed`.

        If that frame is unusable (None), they stay at the 3D positions in `guess` for good. If it has passed, they
        catch up through `since`, which lists the later frames, each with the shot's number of frames by then.
        """
        count, added = len(self.names), len(names)
        self.names = self.names + names
        self.pixels, self.positions = np.concatenate([self.pixels, pixels]), np.concatenate([self.positions, guess])
        self.states, self.lost = (
            np.append(self.states, np.full(added, HIDDEN, np.uint8)),
            np.append(self.lost, [False] * added),
        )
        self._stds = np.concatenate([self._stds, np.full((added, 2), LIVE_PIPELINE.untracked_std_fraction)])
        if followed:
            new = LivePoints(followed.nodes, followed.camera, rescale_pixels(pixels, self._size, followed.nodes.size))
            for later, later_count in since:
                new.advance(later.nodes, later.camera, later_count)
            if self._points is None:
                self._points = new
            else:
                self._points.join(new)
            self._tracked_indices = np.append(self._tracked_indices, count + np.arange(added))
            self._read_tracker(since[-1][0] if since else followed)

    def keep(self, which: Bool[np.ndarray, " point"]) -> None:
        """Forget all points but those for which `which` is true."""
        self.names = [name for name, is_kept in zip(self.names, which, strict=True) if is_kept]
        self.pixels, self.positions, self.states = self.pixels[which], self.positions[which], self.states[which]
        self.lost, self._stds, kept = self.lost[which], self._stds[which], which[self._tracked_indices]
        self._tracked_indices = (which.cumsum() - 1)[self._tracked_indices[kept]]
        if self._points is not None and kept.any():
            self._points.keep(kept)
        else:
            self._points = None

    def advance(self, followed: FrameEstimates, count: int) -> None:
        """Track the points into the next usable frame, which is number `count` of its shot."""
        if self._points is not None:
            self._points.advance(followed.nodes, followed.camera, count)
            self._read_tracker(followed)

    def hold(self) -> None:
        """Keep all points where they are, unseen and with large errors, for a frame that cannot be used."""
        self.states = np.where(self.states == SEEN, HIDDEN, self.states).astype(np.uint8)
        self._stds[:] = LIVE_PIPELINE.untracked_std_fraction

    def lose(self) -> None:
        """Stop tracking all points, at a shot change. Users see their state, `LOST`, as "outside"."""
        self.hold()
        self.states[self._tracked_indices], self._points, self._tracked_indices = LOST, None, np.empty(0, int)

    def spread(self, camera: Camera) -> PathUncertainty:
        """Return each point's standard deviations in the run's unit, without those of the camera's path or lens."""
        rays = self.positions - camera.position
        distance, depth = np.linalg.norm(rays, axis=1) + 1e-30, np.abs(rays @ camera.rotation[:, 2]) + 1e-30
        across, along = self._stds.T
        return PathUncertainty(
            across * depth, along * distance, np.zeros_like(depth), rays / distance[:, None], depth / camera.fx
        )

    def _read_tracker(self, followed: FrameEstimates) -> None:
        """Copy the tracker's positions, states and standard deviations for this frame."""
        assert self._points is not None
        points, indices, tracking_size = self._points, self._tracked_indices, followed.nodes.size
        self.pixels[indices], self.positions[indices] = (
            rescale_pixels(points.bindings.pixels, tracking_size, self._size),
            points.placed.world,
        )
        states, across = points.states(followed.nodes.tissue, followed.aperture), points.across()
        self.lost[indices] = (states == SEEN) & (STDS_PER_INTERVAL * across > max_error_px(max(tracking_size)))
        self.states[indices] = np.where(self.lost[indices], UNMATCHED, states)
        self._stds[indices] = np.column_stack([across / followed.camera.fx, points.placed.along])
