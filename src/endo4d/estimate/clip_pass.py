"""The causal pass over a whole clip, and what hindsight then adds to its tracks."""

from collections.abc import Generator

import numpy as np

from endo4d.backends.threads import ahead
from endo4d.data.clip import DecodedClip
from endo4d.estimate.causal import CausalPass, texture_of
from endo4d.estimate.context import Context
from endo4d.estimate.depth.protocol import FoundDepth
from endo4d.estimate.depth.stereo import aligned_right, full_depth, known_share
from endo4d.estimate.flow.protocol import SHARED_SIDE
from endo4d.estimate.flow.step import FrameStep
from endo4d.estimate.tracks.anchored import Thoroughness
from endo4d.estimate.tracks.depth_edges import Relief
from endo4d.estimate.tracks.paths import Paths, smooth_paths
from endo4d.estimate.tracks.steps import TissueStep, find_tissue_step
from endo4d.estimate.tracks.texture import FrameTexture
from endo4d.estimate.tracks.torn import follow_torn_keys
from endo4d.imaging.sampling import resize, size_within
from endo4d.progress import Done

_AHEAD = 4  # frames; a search between the eyes comes that often, and takes as long as the other three


def follow_clip(clip: DecodedClip, context: Context, done: Done) -> Paths:
    """Return the tracks in the frames' pixels. They need no poses, and are found once for a clip and its masks."""
    if not (paths := context.paths_of(clip)):
        context.keep_paths(clip, paths := _run_pass(clip, context, None, done))
    return paths


def match_and_follow(clip: DecodedClip, context: Context, done: Done) -> FoundDepth:
    """A `DepthEstimator` for a clip with a right eye. The same pass finds the tracks, which the context keeps."""
    depth, confidence = np.empty(clip.tissue.shape, np.float32), np.empty(clip.tissue.shape, np.uint8)
    context.keep_paths(clip, _run_pass(clip, context, (depth, confidence), done))
    about = f"matched between the eyes, on {known_share(clip, depth):.0%} of the tissue"
    return FoundDepth(depth, bool(clip.baseline), about, confidence)


def _run_pass(clip: DecodedClip, context: Context, matched: tuple[np.ndarray, np.ndarray] | None, done: Done) -> Paths:
    """With `matched`, it matches the eyes and fills in that depth and confidence."""
    thoroughness = Thoroughness(trusts_flow=context.supplied.flow is not None or clip.tracks is not None)
    causal, size = CausalPass(clip.lens, clip.baseline, thoroughness), size_within(clip.tissue.shape[1:], SHARED_SIDE)
    to_pixels = np.divide(clip.tissue.shape[:0:-1], size).astype(np.float32)

    def look() -> Generator[tuple[FrameTexture, TissueStep | None, Relief | None], None, None]:
        before = relief = None
        for index, (color, tissue) in enumerate(zip(clip.color, clip.tissue, strict=True)):
            step = FrameStep(context.flow.between(clip, index - 1, index, size)) if index else None
            measured = None
            if matched:
                found = causal.match_eyes(color, aligned_right(clip, index), step)
                matched[0][index], matched[1][index] = full_depth(found, clip, index)
                measured = causal.measure_matched(found, tissue) if clip.baseline else None
            elif clip.depth is not None and not clip.depth_is_prior:
                measured = causal.measure_given(clip.depth[index], tissue)
            if measured and (relief or measured.is_enough_to_start):
                relief = causal.update_surface(measured, step and step.of_tissue(clip.tissue[index - 1]))
            texture, moved = texture_of(color, tissue, relief), None
            if step and before:
                flow = resize(step.flow, *causal.grid) * to_pixels
                moved = find_tissue_step(flow, before, texture, thoroughness.trusts_flow)
            _ = texture.clear_pattern  # here, where there is time to spare
            yield (before := texture), moved, relief

    frames, steps, reliefs, births = [], [], [], list[int]()
    for index, (texture, step, relief) in enumerate(ahead(look(), _AHEAD)):
        frames.append(causal.tracker.advance(texture, step, relief))
        steps.append(step)
        reliefs.append(relief)
        births += [index] * (len(causal.tracker.anchors) - len(births))
        done(index + 1, len(clip))

    def replay(first: int) -> Generator[tuple[FrameTexture, TissueStep | None, Relief | None], None, None]:
        for index in range(first, len(clip)):
            yield texture_of(clip.color[index], clip.tissue[index], reliefs[index]), steps[index], reliefs[index]

    follow_torn_keys(causal.tracker, births, frames, replay)
    return smooth_paths(frames, clip.tissue)
