"""Find the tissue at each tool's tip, and whether it moves with the tip, which shows that they touch.

`fit_ruler` uses each contact to give the tissue the tip's depth. A tool's head is its wrist and jaws.
"""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import cache, partial
from itertools import pairwise

import cv2
import numpy as np
from jaxtyping import Bool, Float, Int, UInt8

from endo4d.estimate.masks.shapes import compute_margin_px
from endo4d.imaging.optical_flow import compute_optical_flow
from endo4d.imaging.points import is_on_mask, rescale_pixels, sample_bilinear
from endo4d.imaging.sampling import shrink_mask
from endo4d.measurement.tools.cylinders import Tool
from endo4d.measurement.tools.options import INSTRUMENTS
from endo4d.measurement.tools.outlines import Outline, Pixel
from endo4d.runs.fitted import FittedRun


@dataclass(frozen=True, eq=False)
class TipTissue:
    """The tissue beside a tool's tip in each of the tool's frames, with NaN where either is not seen."""

    depths: Float[np.ndarray, " n"]
    """The tissue's depth along the camera's z, in the run's unit."""
    positions: Float[np.ndarray, "n 3"]
    """The tissue's position in its window's canonical space."""
    windows: Int[np.ndarray, " n"]
    """The index of each frame's window."""
    moves_with_tip: Bool[np.ndarray, " n"]
    """Whether the tissue moves with the tip."""


class SampledFlow:
    """Optical flow between consecutive sampled frames, computed on demand, to follow a tool's head."""

    def __init__(self, run: FittedRun, greys: dict[int, UInt8[np.ndarray, "row col"]]) -> None:
        """`greys` maps those frames' numbers to grey images, all of one size."""
        self._run, self._frames = run, sorted(greys)
        self._flow = cache(lambda first, second: compute_optical_flow(greys[first], greys[second], "rough"))

    def track_head(self, frame: int, outline: Outline, direction: int) -> Iterator[tuple[int, Pixel]]:
        """Yield the later frames, or with a `direction` of -1 the earlier ones, with the head's offset in pixels."""
        assert outline.tip is not None
        size, window = self._run.record.working_size, self._run.window_at(frame)
        head = (
            outline.tip
            + INSTRUMENTS.contacts.flow_radius_widths
            * outline.widths[1]
            * np.mgrid[-1:1:15j, -1:1:15j].reshape(2, -1).T
        )
        head = head[
            is_on_mask(shrink_mask(~window.masks.tissue(window.model_time(frame)), compute_margin_px(*size)), head)
        ]
        frames, offset = (
            self._frames[self._frames.index(frame) :: direction][: INSTRUMENTS.contacts.max_flow_frames + 1],
            np.zeros(2),
        )
        for first, second in pairwise(frames if len(head) else ()):
            grid = (flow := self._flow(first, second)).shape[1], flow.shape[0]
            offset = (
                offset + np.median(sample_bilinear(flow, rescale_pixels(head + offset, size, grid)), 0) * size / grid
            )
            yield second, offset


@dataclass(frozen=True, eq=False)
class _ProjectedNodes:
    """A window's nodes, projected into one frame."""

    pixels: Float[np.ndarray, "node 2"]
    depths: Float[np.ndarray, " node"]
    is_visible: Bool[np.ndarray, " node"]


def find_tip_tissue(run: FittedRun, tool: Tool, flow: "SampledFlow") -> TipTissue:
    """Return the tissue at the tool's tip. The tool's outlines are at the run's working size."""
    options = INSTRUMENTS.contacts
    count, windows = len(tool.frames), np.array([run.window_index(frame) for frame in tool.frames])
    depths, positions, follows = np.full(count, np.nan), np.full((count, 3), np.nan), np.zeros(count, bool)
    nodes_in = cache(partial(_project_nodes, run))
    for index in np.flatnonzero(tool.has_tip):
        frame, outline = int(tool.frames[index]), tool.outlines[index]
        if len(near := _find_nearest_nodes(nodes := nodes_in(frame), outline.tip)):
            near = near[nodes.depths[near] < (1 + options.layer_depth_fraction) * nodes.depths[near].min()]
            depths[index] = np.median(nodes.depths[near])
            positions[index] = np.median(run.window_at(frame).motion.places[near], 0)
            slips = [
                _measure_slip(run, nodes_in, frame, outline, flow.track_head(frame, outline, direction))
                for direction in (1, -1)
            ]
            follows[index] = max((slip for slip in slips if slip is not None), default=1) < options.max_slip_fraction
    return TipTissue(depths, positions, windows, follows & (follows.sum() >= options.min_frames))


def _project_nodes(run: FittedRun, frame: int) -> _ProjectedNodes:
    window, size = run.window_at(frame), run.record.working_size
    pixels, depths = run.camera(frame).resized(*size).project(window.nodes_at(frame))
    clear = shrink_mask(
        window.masks.tissue(window.model_time(frame)), INSTRUMENTS.contacts.mask_margin_fraction * max(size)
    )
    return _ProjectedNodes(pixels, depths, is_on_mask(clear, pixels) & (depths > 0))


def _find_nearest_nodes(
    nodes: _ProjectedNodes, tip: np.ndarray | None, allowed: "np.ndarray | bool" = True
) -> Int[np.ndarray, " near"]:
    shown = np.flatnonzero(nodes.is_visible & allowed)
    return shown[np.argsort(((nodes.pixels[shown] - tip) ** 2).sum(1))[: INSTRUMENTS.contacts.nearest_nodes]]


def _measure_slip(
    run: FittedRun,
    nodes_in: Callable[[int], _ProjectedNodes],
    frame: int,
    outline: Outline,
    offsets: Iterable[tuple[int, Pixel]],
) -> float | None:
    """Return the fraction of the tip's first clear motion that the tissue does not follow; None if it hardly moves."""
    assert outline.tip is not None
    min_motion, now = INSTRUMENTS.contacts.min_tip_motion_fraction * max(run.record.working_size), nodes_in(frame)
    for other, offset in offsets:
        if run.window_at(other) is not run.window_at(frame):
            break
        then = nodes_in(other)
        if len(both := np.flatnonzero(now.is_visible & then.is_visible)) < 4 * INSTRUMENTS.contacts.nearest_nodes:
            break
        subset = both[:: len(both) // 100 + 1]
        view_motion = cv2.estimateAffinePartial2D(now.pixels[subset], then.pixels[subset], method=cv2.LMEDS)[0]
        if (
            view_motion is not None
            and (step := np.linalg.norm(outline.tip + offset - view_motion @ (*outline.tip, 1))) >= min_motion
        ):
            near = _find_nearest_nodes(now, outline.tip, then.is_visible)
            return float(np.linalg.norm(offset - np.median(then.pixels[near] - now.pixels[near], 0)) / step)
    return None
