"""Attached points in 3D: on the surface while they are seen, beneath what covers them, and still once out of view."""

from dataclasses import dataclass

import numpy as np
from jaxtyping import Bool, Float, Float32, UInt8

from endo4d.estimate.live.attachments import LOOSE, Attachments, Each, KeyNodes, PerPoint, Pixels
from endo4d.estimate.masks.shapes import Mask
from endo4d.estimate.tracks.states import HIDDEN, OUTSIDE, SEEN
from endo4d.geometry.camera import Camera
from endo4d.imaging.sampling import lands_on, sample

_BEYOND = 0.08  # of the image; tissue this far outside it still moves as its edge does
_FOUND_AGAIN = 0.03  # of the longer side: how near a key frame must put returning tissue to where it was left
_TRACKER_SHARE = 0.4  # of the tracker's own deviation; set on the clips of docs/live.md
_UNSEEN = 0.02  # of the depth, under other tissue or out of view


@dataclass(eq=False)
class Placed(PerPoint):
    world: Float32[np.ndarray, "n 3"]
    depth: Each
    along: Each
    """The standard deviation along the ray, as a share of the depth."""
    left_behind: Bool[np.ndarray, " n"]
    """Far out of view, where it stays in the world."""


class LivePoints:
    """Cameras are at the size of the tracker's images."""

    def __init__(self, now: KeyNodes, camera: Camera, pixels: Pixels, *, at_once: bool = True) -> None:
        self.ties = Attachments.at(pixels, now, at_once=at_once)
        self.placed = _on_surface(self.ties, now, camera)

    def __len__(self) -> int:
        return len(self.ties.pixels)

    def add(self, now: KeyNodes, camera: Camera, pixels: Pixels, *, at_once: bool = True) -> None:
        self.join(LivePoints(now, camera, pixels, at_once=at_once))

    def join(self, more: "LivePoints") -> None:
        self.ties, self.placed = self.ties.joined(more.ties), self.placed.joined(more.placed)

    def keep(self, which: np.ndarray) -> None:
        self.ties, self.placed = self.ties.taken(which), self.placed.taken(which)

    def advance(self, now: KeyNodes, camera: Camera, frame: int) -> None:
        ties, before, side = self.ties, self.placed, max(now.size)
        ties.advance(now, frame)
        away = (np.abs(ties.pixels / np.array(now.size, np.float32) - 0.5) > 0.5 + _BEYOND).any(1)
        if len(gone := np.flatnonzero(before.left_behind)):
            pixels, depth = camera.project(before.world[gone])
            pixels = np.where(depth[:, None] > 0, pixels, -side).clip(-10 * side, 10 * side)
            back = camera.contains(pixels, depth) & ~now.relief.hides(now.on_grid(pixels), depth / 1.2)
            found = (
                back & (ties.node[gone] != LOOSE) & (np.hypot(*(pixels - ties.pixels[gone]).T) < _FOUND_AGAIN * side)
            )
            astray = gone[back & ~found]
            ties.node[astray], ties.variance[astray] = LOOSE, (_FOUND_AGAIN * side / _TRACKER_SHARE) ** 2
            ties.pixels[gone[~found]], ties.covered[gone[~found]], away[gone] = pixels[~found], False, ~back
        self.placed = placed = _on_surface(ties, now, camera)
        placed.world[away], placed.left_behind = before.world[away], away
        placed.depth[away] = camera.project(before.world[away])[1]
        placed.along[away] = np.maximum(before.along[away], _UNSEEN)

    def states(self, tissue: Mask, aperture: Mask) -> UInt8[np.ndarray, " n"]:
        """Indices into `STATES`."""
        inside = lands_on(aperture, self.ties.pixels) & ~self.placed.left_behind
        clear = lands_on(tissue, self.ties.pixels) & ~self.ties.covered
        return np.where(inside, np.where(clear, SEEN, HIDDEN), OUTSIDE).astype(np.uint8)

    def across(self) -> Float[np.ndarray, " n"]:
        """The standard deviation in each direction of the image, in its pixels."""
        return np.sqrt(_TRACKER_SHARE**2 * self.ties.variance + self.ties.doubt**2)


def _on_surface(ties: Attachments, now: KeyNodes, camera: Camera) -> Placed:
    on_grid = now.on_grid(ties.pixels)
    depth = np.where(ties.covered, np.exp(ties.log_depth), now.relief.depth_at(on_grid))
    along = np.hypot(sample(now.deviation, on_grid), np.float32(_UNSEEN) * ties.covered)
    return Placed(camera.unproject(ties.pixels, depth).astype(np.float32), depth, along, np.zeros(len(depth), bool))
