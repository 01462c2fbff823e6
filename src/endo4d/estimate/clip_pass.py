"""Runs the causal pass over a whole clip for `fit` and `prepare`, then refines its tracks with hindsight.

The refinement tracks torn tissue again and smooths all tracks backwards in time.
"""

from collections.abc import Generator

import numpy as np

from endo4d.backends.threads import prefetch_items
from endo4d.data.clip import DecodedClip
from endo4d.estimate.causal import CausalPass, extract_texture
from endo4d.estimate.context import Context
from endo4d.estimate.depth.protocol import FoundDepth
from endo4d.estimate.depth.stereo import align_right_eye, measure_known_fraction, upsample_depth
from endo4d.estimate.flow.options import FLOW
from endo4d.estimate.flow.step import FrameStep
from endo4d.estimate.options import CAUSAL_PASS
from endo4d.estimate.tracks.anchored import TrackerProfile
from endo4d.estimate.tracks.depth_edges import Relief
from endo4d.estimate.tracks.paths import PixelTracks, smooth_tracks
from endo4d.estimate.tracks.steps import TissueStep, find_tissue_step
from endo4d.estimate.tracks.texture import FrameTexture
from endo4d.estimate.tracks.torn import retrack_torn_keyframes
from endo4d.imaging.sampling import limit_size, resize
from endo4d.progress import StageProgress


def track_clip(clip: DecodedClip, context: Context, done: StageProgress) -> PixelTracks:
    """Return the clip's 2D tracks. They need no poses, and are cached in `context` for the clip's masks."""
    if not (tracks := context.get_tracks(clip)):
        context.cache_tracks(clip, tracks := _run_pass(clip, context, None, done))
    return tracks


def match_eyes_and_track(clip: DecodedClip, context: Context, done: StageProgress) -> FoundDepth:
    """Estimate stereo depth, as a `DepthEstimator`. The same pass finds the 2D tracks, and caches them in `context`."""
    depth, confidence = np.empty(clip.tissue.shape, np.float32), np.empty(clip.tissue.shape, np.uint8)
    context.cache_tracks(clip, _run_pass(clip, context, (depth, confidence), done))
    about = f"matched between the eyes, on {measure_known_fraction(clip, depth):.0%} of the tissue"
    return FoundDepth(depth, bool(clip.baseline), about, confidence)


def _run_pass(
    clip: DecodedClip, context: Context, stereo_out: tuple[np.ndarray, np.ndarray] | None, done: StageProgress
) -> PixelTracks:
    """Track the clip. With `stereo_out`, also match the eyes and write depth and confidence into those arrays."""
    profile = TrackerProfile(trusts_flow=context.supplied.flow is not None or clip.tracks is not None)
    causal, size = (
        CausalPass(clip.lens, clip.baseline, profile),
        limit_size(clip.tissue.shape[1:], FLOW.cached_side_px),
    )
    to_pixels = np.divide(clip.tissue.shape[:0:-1], size).astype(np.float32)

    def preprocess_frames() -> Generator[tuple[FrameTexture, TissueStep | None, Relief | None], None, None]:
        """Yield each frame's texture, tissue flow and filtered depth. This runs ahead on another thread."""
        previous = relief = None
        for index, (color, tissue) in enumerate(zip(clip.color, clip.tissue, strict=True)):
            step = FrameStep(context.flow.between(clip, index - 1, index, size)) if index else None
            measured = None
            if stereo_out:
                match = causal.match_eyes(color, align_right_eye(clip, index), step)
                stereo_out[0][index], stereo_out[1][index] = upsample_depth(match, clip, index)
                measured = causal.measure_matched(match, tissue) if clip.baseline else None
            elif clip.depth is not None and not clip.depth_is_prior:
                measured = causal.measure_given(clip.depth[index], tissue)
            if measured and (relief or measured.is_enough_to_start):
                relief = causal.update_surface(measured, step and step.without_tools(clip.tissue[index - 1]))
            texture, tissue_step = extract_texture(color, tissue, relief), None
            if step and previous:
                flow = resize(step.flow, *causal.grid) * to_pixels
                tissue_step = find_tissue_step(flow, previous, texture, profile.trusts_flow)
            _ = texture.clear_pattern  # fill the cached property on this thread, which has time to spare
            yield (previous := texture), tissue_step, relief

    frames, steps, reliefs, anchor_births = [], [], [], list[int]()
    for index, (texture, step, relief) in enumerate(prefetch_items(preprocess_frames(), CAUSAL_PASS.prefetch_frames)):
        frames.append(causal.tracker.advance(texture, step, relief))
        steps.append(step)
        reliefs.append(relief)
        anchor_births += [index] * (len(causal.tracker.anchors) - len(anchor_births))
        done(index + 1, len(clip))

    def replay(first: int) -> Generator[tuple[FrameTexture, TissueStep | None, Relief | None], None, None]:
        for index in range(first, len(clip)):
            yield extract_texture(clip.color[index], clip.tissue[index], reliefs[index]), steps[index], reliefs[index]

    retrack_torn_keyframes(causal.tracker, anchor_births, frames, replay)
    return smooth_tracks(frames, clip.tissue)
