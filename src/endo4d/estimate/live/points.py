"""Gives live tracked points their 3D positions and errors, for the user's points and the model's nodes.

A point lies on the surface while it is seen, keeps its own depth under other tissue, and stays still in the world once
it is far out of view.
"""

from dataclasses import dataclass

import numpy as np
from jaxtyping import Bool, Float, Float32, UInt8

from endo4d.estimate.live.bindings import UNBOUND, NodeBindings, PerPoint, Pixels, PointValues, TrackerNodes
from endo4d.estimate.live.options import LIVE_ESTIMATION
from endo4d.estimate.masks.shapes import Mask
from endo4d.estimate.tracks.states import HIDDEN, OUTSIDE, SEEN
from endo4d.geometry.camera import Camera
from endo4d.imaging.points import is_on_mask, sample_bilinear


@dataclass(eq=False)
class LivePositions(PerPoint):
    """The 3D state of live points."""

    world: Float32[np.ndarray, "n 3"]
    depth: PointValues
    along: PointValues
    """The standard deviation along the ray, as a fraction of the depth."""
    left_behind: Bool[np.ndarray, " n"]
    """Whether the point is far out of view, where it stays still in the world."""


class LivePoints:
    """Points that are bound to the tracker's nodes (`bindings`) and lifted to 3D (`placed`).

    Every camera is at the size of the tracker's images.
    """

    def __init__(self, nodes: TrackerNodes, camera: Camera, pixels: Pixels, *, at_once: bool = True) -> None:
        self.bindings = NodeBindings.at(pixels, nodes, at_once=at_once)
        self.placed = _place_on_surface(self.bindings, nodes, camera)

    def __len__(self) -> int:
        return len(self.bindings.pixels)

    def add(self, nodes: TrackerNodes, camera: Camera, pixels: Pixels, *, at_once: bool = True) -> None:
        """Append new points at these pixels. Unless `at_once`, they are bound to nodes only a few frames later."""
        self.join(LivePoints(nodes, camera, pixels, at_once=at_once))

    def join(self, more: "LivePoints") -> None:
        """Append the points of `more`."""
        self.bindings, self.placed = self.bindings.joined(more.bindings), self.placed.joined(more.placed)

    def keep(self, which: np.ndarray) -> None:
        """Keep only the points that a mask or an array of indices selects."""
        self.bindings, self.placed = self.bindings.taken(which), self.placed.taken(which)

    def advance(self, nodes: TrackerNodes, camera: Camera, frame: int) -> None:
        """Move the points into the next frame."""
        options = LIVE_ESTIMATION.points
        bindings, before, side = self.bindings, self.placed, max(nodes.size)
        bindings.advance(nodes, frame)
        is_outside = (
            np.abs(bindings.pixels / np.array(nodes.size, np.float32) - 0.5) > 0.5 + options.outside_margin_fraction
        ).any(1)
        # A point that was left behind follows its projection, unless it returns to view close to where its node has it.
        if len(outside := np.flatnonzero(before.left_behind)):
            pixels, depth = camera.project(before.world[outside])
            pixels = np.where(depth[:, None] > 0, pixels, -side).clip(-10 * side, 10 * side)
            returned = camera.contains(pixels, depth) & ~nodes.relief.hides(nodes.on_grid(pixels), depth / 1.2)
            found = (
                returned
                & (bindings.node[outside] != UNBOUND)
                & (np.hypot(*(pixels - bindings.pixels[outside]).T) < options.max_return_error_fraction * side)
            )
            displaced = outside[returned & ~found]
            bindings.node[displaced], bindings.variance[displaced] = (
                UNBOUND,
                (options.max_return_error_fraction * side / options.tracker_std_fraction) ** 2,
            )
            bindings.pixels[outside[~found]], bindings.covered[outside[~found]], is_outside[outside] = (
                pixels[~found],
                False,
                ~returned,
            )
        self.placed = placed = _place_on_surface(bindings, nodes, camera)
        placed.world[is_outside], placed.left_behind = before.world[is_outside], is_outside
        placed.depth[is_outside] = camera.project(before.world[is_outside])[1]
        placed.along[is_outside] = np.maximum(before.along[is_outside], options.unseen_std_fraction)

    def states(self, tissue: Mask, aperture: Mask) -> UInt8[np.ndarray, " n"]:
        """Return whether each point is seen, hidden or outside, as an index into `STATES`."""
        inside = is_on_mask(aperture, self.bindings.pixels) & ~self.placed.left_behind
        clear = is_on_mask(tissue, self.bindings.pixels) & ~self.bindings.covered
        return np.where(inside, np.where(clear, SEEN, HIDDEN), OUTSIDE).astype(np.uint8)

    def across(self) -> Float[np.ndarray, " n"]:
        """Return each point's standard deviation along each axis of the image, in its pixels."""
        return np.sqrt(LIVE_ESTIMATION.points.tracker_std_fraction**2 * self.bindings.variance + self.bindings.drift**2)


def _place_on_surface(bindings: NodeBindings, nodes: TrackerNodes, camera: Camera) -> LivePositions:
    on_grid = nodes.on_grid(bindings.pixels)
    depth = np.where(bindings.covered, np.exp(bindings.log_depth), nodes.relief.depth_at(on_grid))
    along = np.hypot(
        sample_bilinear(nodes.deviation, on_grid),
        np.float32(LIVE_ESTIMATION.points.unseen_std_fraction) * bindings.covered,
    )
    return LivePositions(
        camera.unproject(bindings.pixels, depth).astype(np.float32), depth, along, np.zeros(len(depth), bool)
    )
