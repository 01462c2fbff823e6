"""Choose keyframes for monocular reconstruction: frames between which the view moves enough to show parallax.

Flow is held at nodes, which are the centres of cells of `CELL_PX` x `CELL_PX` pixels.
"""

from dataclasses import dataclass

import numpy as np

from endo4d.backends.threads import map_in_parallel
from endo4d.data.clip import DecodedClip
from endo4d.estimate.flow.options import FLOW
from endo4d.estimate.flow.protocol import FlowEstimator
from endo4d.estimate.shape.links import CELL_PX
from endo4d.estimate.shape.options import SHAPE
from endo4d.imaging.inpainting import inpaint_smoothly
from endo4d.imaging.optical_flow import Flow
from endo4d.imaging.robust import percentile
from endo4d.imaging.sampling import limit_size, resize, warp


def choose_match_size(clip: DecodedClip, side: int) -> tuple[int, int]:
    """Return a width and height for matching, with the longer side about `side` at most, in whole cells."""
    width, height = limit_size(clip.tissue.shape[1:], side)
    return CELL_PX * max(round(width / CELL_PX), 3), CELL_PX * max(round(height / CELL_PX), 3)


@dataclass(frozen=True, eq=False)
class Keyframes:
    """The chosen keyframes of a clip, and the flow that leads from each to the frames after it."""

    indices: list[int]
    """The keyframes' indices in the clip. The first and the last frame are among them."""
    chained_flows: list[Flow]
    """For each frame, the flow accumulated since the previous keyframe, on the nodes of the coarse size.

    It is only an initial guess: it drifts, and falls short on faint tissue.
    """


def select_keyframes(clip: DecodedClip, flow: FlowEstimator) -> Keyframes:
    """Choose keyframes by accumulated flow, adapting their spacing so that they are neither too many nor too few."""
    options = SHAPE.keyframes
    steps, size = _compute_step_flows(clip, flow), choose_match_size(clip, SHAPE.matching.coarse_side_px)
    spacing = options.spacing_fraction * max(size)
    while len(
        (keyframes := _select_by_spacing(steps, spacing)).indices
    ) > options.max_keyframes and spacing < options.max_spacing_fraction * max(size):
        spacing *= 1.3
    while len(keyframes.indices) < min(
        options.min_keyframes, len(clip)
    ) and spacing > options.min_spacing_fraction * max(size):
        keyframes = _select_by_spacing(steps, spacing := spacing / 1.5)
    return keyframes


def measure_max_displacement(clip: DecodedClip, flow: FlowEstimator) -> float:
    """Return the largest distance that 80% of the first frame ever moves, as a fraction of the longer side."""
    if len(clip) < 2:
        return 0.0
    displacements = (
        percentile(np.linalg.norm(each, axis=2), 20)
        for each in _select_by_spacing(_compute_step_flows(clip, flow), np.inf).chained_flows
    )
    return max(displacements) / max(choose_match_size(clip, SHAPE.matching.coarse_side_px))


def _compute_step_flows(clip: DecodedClip, flow: FlowEstimator) -> list[Flow]:
    """Return the flow from each frame to the next on the coarse nodes, filled in where there is no tissue."""
    flow_size, size = (
        limit_size(clip.tissue.shape[1:], FLOW.cached_side_px),
        choose_match_size(clip, SHAPE.matching.coarse_side_px),
    )
    grid = size[0] // CELL_PX, size[1] // CELL_PX

    def fill_step(job: tuple[int, Flow]) -> Flow:
        index, step = job
        tissue = resize((clip.tissue[index - 1] & clip.tissue[index]).astype(np.float32), *grid) > 0.99
        return inpaint_smoothly(resize(step, *grid), tissue) * np.divide(size, flow_size, dtype=np.float32)

    # The caller's own flow may not be safe on another thread.
    steps = ((index, flow.between(clip, index - 1, index, flow_size)) for index in range(1, len(clip)))
    return list(map_in_parallel(fill_step, steps))


def _select_by_spacing(steps: list[Flow], spacing: float) -> Keyframes:
    indices, chained = [0], [np.zeros_like(steps[0])]
    for index, step in enumerate(steps, 1):
        so_far = chained[0] if indices[-1] == index - 1 else chained[-1]
        chained.append(so_far + warp(step, so_far / CELL_PX))
        if index == len(steps) or percentile(np.linalg.norm(chained[-1], axis=2), 70) > spacing:
            indices.append(index)
    return Keyframes(indices, chained)


def invert_flow(flow: Flow) -> Flow:
    """Invert a smooth flow on the grid of nodes, by fixed-point iteration."""
    back = -flow
    for _ in range(4):
        back = -warp(flow, back / CELL_PX)
    return back
