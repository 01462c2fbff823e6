"""What live tracking says of one frame, and the points that it says it of."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
from jaxtyping import Bool, Float, Float32, Shaped

from endo4d.data.pixels import resize_depth, resize_tissue
from endo4d.data.provenance import LengthUnit
from endo4d.estimate.live.follower import Followed
from endo4d.estimate.live.points import LivePoints
from endo4d.estimate.tracks.spread import Spread, with_other_focal
from endo4d.estimate.tracks.states import HIDDEN, INTERVAL, LOST, SEEN, UNMATCHED, most_error
from endo4d.geometry.camera import Camera
from endo4d.imaging.sampling import rescaled

_UNKNOWN = 0.25  # of the distance: the standard deviation of a point that cannot be followed


@dataclass(frozen=True, eq=False)
class LiveFrame:
    """It has every point that has started, in the order in which they started."""

    frame: int
    """Its position in the source."""
    seconds: float | None
    names: list[str]
    pixels: Float[np.ndarray, "point 2"]
    """(x, y) in the frame as it is stored."""
    positions: Float[np.ndarray, "point 3"]
    """In the world, in `unit`."""
    state: Shaped[np.ndarray, " point"]
    """ "seen"; "hidden", by a tool or tissue or because the frame cannot be used; "outside"; or "lost"."""
    pixel_errors: Float[np.ndarray, "point 2"]
    """Half-widths of 90% intervals."""
    position_errors: Float[np.ndarray, "point 3"]
    camera: Camera
    """The endoscope, with its pose, as a pinhole: undistorted and, for stereo, rectified."""
    unit: LengthUnit
    fault: str
    """Why the frame could not be used, so that points and pose only hold their last values; empty if it could."""
    _followed: Followed | None = field(repr=False)
    _spread: Spread = field(repr=False)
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
    length = float(np.linalg.norm(between := ends[0] - ends[1]))
    own = np.linalg.norm(answer._spread.position_errors()[[first, second]] * between / max(length, 1e-30))
    other = np.linalg.norm(np.subtract(*with_other_focal(answer.camera, ends, answer._focal_std)))
    return length, float(np.hypot(own, INTERVAL * (other - length)))


class UserPoints:
    """Each keeps its last place while it cannot be followed."""

    def __init__(self, size: tuple[int, int]) -> None:
        self._size, self.names = size, list[str]()
        self._points: LivePoints | None = None
        self._followed = np.empty(0, int)
        """Which of the names those are."""
        self.pixels, self.positions = np.empty((0, 2)), np.empty((0, 3))
        self.states, self._deviations = np.empty(0, np.uint8), np.empty((0, 2))
        self.lost = np.empty(0, bool)
        """In sight by the masks, but with too large an error to count as seen."""

    def start(
        self,
        names: list[str],
        pixels: Float[np.ndarray, "n 2"],
        followed: Followed | None,
        guess: np.ndarray,
        since: Sequence[tuple[Followed, int]] = (),
    ) -> None:
        """Without a frame to tie them to, they stay at the `guess` for good.

        They catch up through `since`, which are the frames after `followed`, each with its count.
        """
        count, more = len(self.names), len(names)
        self.names = self.names + names
        self.pixels, self.positions = np.concatenate([self.pixels, pixels]), np.concatenate([self.positions, guess])
        self.states, self.lost = (
            np.append(self.states, np.full(more, HIDDEN, np.uint8)),
            np.append(self.lost, [False] * more),
        )
        self._deviations = np.concatenate([self._deviations, np.full((more, 2), _UNKNOWN)])
        if followed:
            new = LivePoints(followed.nodes, followed.camera, rescaled(pixels, self._size, followed.nodes.size))
            for later, later_count in since:
                new.advance(later.nodes, later.camera, later_count)
            if self._points is None:
                self._points = new
            else:
                self._points.join(new)
            self._followed = np.append(self._followed, count + np.arange(more))
            self._read(since[-1][0] if since else followed)

    def keep(self, which: Bool[np.ndarray, " point"]) -> None:
        """Forget the other points."""
        self.names = [name for name, is_kept in zip(self.names, which, strict=True) if is_kept]
        self.pixels, self.positions, self.states = self.pixels[which], self.positions[which], self.states[which]
        self.lost, self._deviations, kept = self.lost[which], self._deviations[which], which[self._followed]
        self._followed = (which.cumsum() - 1)[self._followed[kept]]
        if self._points is not None and kept.any():
            self._points.keep(kept)
        else:
            self._points = None

    def advance(self, followed: Followed, count: int) -> None:
        if self._points is not None:
            self._points.advance(followed.nodes, followed.camera, count)
            self._read(followed)

    def hold(self) -> None:
        """For a frame that cannot be used."""
        self.states = np.where(self.states == SEEN, HIDDEN, self.states).astype(np.uint8)
        self._deviations[:] = _UNKNOWN

    def lose(self) -> None:
        """For good, at a shot change."""
        self.hold()
        self.states[self._followed], self._points, self._followed = LOST, None, np.empty(0, int)

    def spread(self, camera: Camera) -> Spread:
        """Return each point's own standard deviations."""
        rays = self.positions - camera.position
        distance, depth = np.linalg.norm(rays, axis=1) + 1e-30, np.abs(rays @ camera.rotation[:, 2]) + 1e-30
        across, along = self._deviations.T
        return Spread(
            across * depth, along * distance, np.zeros_like(depth), rays / distance[:, None], depth / camera.fx
        )

    def _read(self, followed: Followed) -> None:
        assert self._points is not None
        points, which, small = self._points, self._followed, followed.nodes.size
        self.pixels[which], self.positions[which] = rescaled(points.ties.pixels, small, self._size), points.placed.world
        states, across = points.states(followed.nodes.tissue, followed.aperture), points.across()
        self.lost[which] = (states == SEEN) & (INTERVAL * across > most_error(max(small)))
        self.states[which] = np.where(self.lost[which], UNMATCHED, states)
        self._deviations[which] = np.column_stack([across / followed.camera.fx, points.placed.along])
