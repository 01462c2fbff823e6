"""Follow a grid of points through some of a run's windows, and compare the points and renders with the footage.

The verdict's checks and the report's charts are computed from the resulting probes.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import cv2
import numpy as np
from jaxtyping import Bool, Float, Float32, Int

from endo4d.backends.threads import limit_torch_threads
from endo4d.data.pixels import resize_tissue
from endo4d.estimate.depth.matcher import find_unmatchable
from endo4d.estimate.tracks.states import HIDDEN, OUTSIDE, SEEN, STDS_PER_INTERVAL
from endo4d.evaluation.options import EVALUATION
from endo4d.evaluation.original import Original
from endo4d.geometry.timeline import pick_evenly
from endo4d.imaging.legends import RgbImage
from endo4d.imaging.optical_flow import compute_optical_flow
from endo4d.imaging.points import is_on_mask, rescale_pixels, sample_bilinear
from endo4d.imaging.sampling import limit_size, pixel_grid, resize, warp
from endo4d.measurement.context import is_implausible_strain
from endo4d.measurement.evidence import Visibility
from endo4d.measurement.uncertainty import Uncertainty
from endo4d.measurement.visible_surface import VisibleSurface, compute_principal_strains, fit_tangents
from endo4d.runs.fitted import FittedRun
from endo4d.runs.window import Window


@dataclass(frozen=True, eq=False)
class Probe:
    """Measurements of one window, on points picked on tissue in the first of `frames`. Pixels are the source's."""

    frames: Int[np.ndarray, " frame"]
    """The frames that were checked, all of which are training frames."""
    images: list[RgbImage]
    """Downscaled footage of those frames or, without footage, renders."""
    depths: Float[np.ndarray, "frame 3"]
    """The 10th, 50th and 90th percentile of the rendered depth on tissue; NaN if none is drawn."""
    hole_fractions: Float[np.ndarray, " frame"]
    """The fraction of the tissue on which nothing is drawn."""
    render_offsets_px: Float[np.ndarray, " frame"]
    """The 90th percentile, on tissue, of the optical flow from the render to the footage. NaN without footage."""
    pixels: Float[np.ndarray, "frame point 2"]
    """Where the model puts each point."""
    seen: Bool[np.ndarray, "frame point"]
    """Whether the point is inside the image and not occluded."""
    in_view: Bool[np.ndarray, "frame point"]
    """Whether the point is inside the image, either seen or hidden."""
    overstretched: Bool[np.ndarray, "frame point"]
    """Whether the surface around the point is stretched or squeezed more than tissue can be."""
    slips: Float[np.ndarray, "frame point"]
    """The distance in pixels from a point to where the footage shows its tissue. NaN where that cannot be matched."""
    bars: Float[np.ndarray, "frame point"]
    """The half-width in pixels of the 90% interval of x and y. NaN out of view, or if the run has no error bars."""
    depth_bars: Float[np.ndarray, "frame point"]
    """The half-width of the 90% interval along the ray, in the run's unit."""

    def is_lost_or_slipping(self, max_error_px: float) -> Bool[np.ndarray, "frame point"]:
        """Return which points have an error bar (they are lost) or a slip above `max_error_px`."""
        return (self.bars > max_error_px) | (self.slips > max_error_px)


def probe_run(run: FittedRun, original: Original | None) -> list[Probe]:
    """Probe a few of the run's windows, evenly spread from the first to the last. An imported run has none."""
    if run.record.is_imported:
        return []
    visibility, uncertainty = Visibility(run), Uncertainty(run)
    return [
        _probe_window(run, window, frames, original, visibility, uncertainty)
        for window, frames in choose_probed_frames(run)
    ]


def choose_probed_frames(run: FittedRun) -> Iterator[tuple[Window, Int[np.ndarray, " frame"]]]:
    """Yield each window that `probe_run` looks at, with the frames of it."""
    for index in pick_evenly(np.arange(len(run.windows)), EVALUATION.probe.max_windows):
        window = run.windows[index]
        own = [frame for frame in window.record.trained if run.window_at(frame) is window and not run.gap_at(frame)]
        if own:
            yield window, pick_evenly(np.array(own), EVALUATION.probe.max_frames)


@limit_torch_threads()
def _probe_window(
    run: FittedRun,
    window: Window,
    frames: Int[np.ndarray, " frame"],
    original: Original | None,
    visibility: Visibility,
    uncertainty: Uncertainty,
) -> Probe:
    """Pick a grid of points in the first of `frames`, and measure it and the render in each of them."""
    options = EVALUATION.probe
    lens = run.record.lens
    full_size, small_size = ((lens.width, lens.height), limit_size((lens.height, lens.width), options.image_side_px))
    visible = VisibleSurface(run, frames[0])
    grid = visible.grid(options.grid_side_points)
    paths = visible.material(grid).at(frames)
    picked = visibility.state(paths[0], frames[0]) == SEEN
    pixels = np.stack([run.camera(frame).project(now)[0] for frame, now in zip(frames, paths, strict=True)])
    pixels = np.nan_to_num(pixels).clip(-max(full_size), 2 * max(full_size))
    footage = (
        [resize(color, *small_size) for color in original.previews(run.frames.searchsorted(frames))]
        if original
        else None
    )

    def measure_frame(index: int) -> tuple[RgbImage, np.ndarray, float, float, np.ndarray, np.ndarray]:
        frame = frames[index]
        view = run.render(frame, run.camera(frame).resized(*window.record.working_size))
        tissue, color = window.masks.tissue(window.model_time(frame)), resize(view.color, *small_size)
        depth = view.depth[tissue & (view.coverage > options.min_coverage)]
        depths = np.percentile(depth[:: 1 + len(depth) // 5000], [10, 50, 90]) if len(depth) else np.full(3, np.nan)
        holes, states = 1 - len(depth) / max(tissue.sum(), 1), visibility.state(paths[index], frame)
        if not footage:
            return color, depths, holes, np.nan, states, np.full(states.shape, np.nan)
        recorded, tissue, scale = footage[index], resize_tissue(tissue, small_size), full_size[0] / small_size[0]
        offsets = np.hypot(
            *compute_optical_flow(np.where(tissue[..., None], color, recorded), recorded, "quick")[tissue].T
        )
        render_offset = scale * np.percentile(offsets, 90) if len(offsets) else np.nan
        slips = _measure_slips(
            footage[0],
            recorded,
            rescale_pixels(grid, full_size, small_size),
            rescale_pixels(pixels[index], full_size, small_size),
            picked & (states == SEEN),
        )
        return recorded, depths, holes, render_offset, states, scale * slips

    images, *measured = zip(*run.backend.map(measure_frame, range(len(frames))), strict=True)
    depths, holes, render_offset, states, slips = map(np.array, measured)
    states, paths = states[:, picked], paths[:, picked]
    bars = depth_bars = np.full(states.shape, np.nan)
    overstretched = np.zeros(states.shape, bool)
    if picked.any():
        rings = fit_tangents(visible.material(visible.ring(grid[picked])).at(frames))
        overstretched = is_implausible_strain(compute_principal_strains(rings[0], rings))
    if picked.any() and uncertainty.is_known:
        stds = uncertainty.compute_stds(visible.material(grid[picked]), frames, paths)
        bars, depth_bars = (
            np.where(states == OUTSIDE, np.nan, each)
            for each in (stds.pixel_errors()[..., 0], STDS_PER_INTERVAL * np.hypot(stds.along, stds.guessed))
        )
    seen = states == SEEN
    return Probe(
        frames=frames,
        images=list(images),
        depths=depths,
        hole_fractions=holes,
        render_offsets_px=render_offset,
        pixels=pixels[:, picked],
        seen=seen,
        in_view=seen | (states == HIDDEN),
        overstretched=overstretched,
        slips=np.where(seen, slips[:, picked], np.nan),
        bars=bars,
        depth_bars=depth_bars,
    )


def _measure_slips(
    first: RgbImage,
    later: RgbImage,
    start: Float32[np.ndarray, "row col 2"],
    end: Float32[np.ndarray, "row col 2"],
    in_both: Bool[np.ndarray, "row col"],
) -> Float32[np.ndarray, "row col"]:
    """Return each grid point's tracking error in pixels, given its `start` in `first` and its `end` in `later`.

    The later frame is warped back by the grid's motion, so any optical flow that remains is the model's error. The
    result is NaN where the patches do not correlate, since without pattern flow finds errors that are not there.
    """
    options = EVALUATION.probe
    height, width = first.shape[:2]
    ends = pixel_grid(width, height) + cv2.resize(end - start, (width, height))
    warped = cv2.remap(later, ends[..., 0], ends[..., 1], cv2.INTER_LINEAR, None, cv2.BORDER_REPLICATE)
    shared = (
        (cv2.resize(in_both.astype(np.float32), (width, height)) > 0.5)
        & ~find_unmatchable(first)
        & ~find_unmatchable(warped)
    )
    before, after = (np.where(shared, _extract_pattern(image), np.float32(0)) for image in (first, warped))
    flow = compute_optical_flow((128 + 127 * before).astype(np.uint8), (128 + 127 * after).astype(np.uint8), "quick")
    after = warp(after, flow)
    covariance, variance_before, variance_after = (
        cv2.blur(each, (options.patch_side_px, options.patch_side_px)) for each in (before * after, before**2, after**2)
    )
    matches = shared & (
        covariance
        > options.min_correlation * np.sqrt(variance_before.clip(0) * variance_after.clip(0))
        + options.covariance_margin
    )
    points = start.reshape(-1, 2)
    return np.where(is_on_mask(matches, points), np.hypot(*sample_bilinear(flow, points).T), np.nan).reshape(
        start.shape[:2]
    )


def _extract_pattern(image: RgbImage) -> Float32[np.ndarray, "row col"]:
    """Return the image's fine pattern: high-passed log intensity, with highlights limited to the contrast of vessels.

    This removes the shading, which changes as tissue turns.
    """
    level = np.log(image[..., 1] + np.float32(8))
    detail = level - cv2.GaussianBlur(level, (0, 0), EVALUATION.probe.shading_sigma_px)
    return np.tanh(detail / EVALUATION.probe.pattern_contrast)
