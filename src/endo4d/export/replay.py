"""The short video that opens a run's report: the source with its masks, the model, and the model from the side."""

from pathlib import Path

import cv2
import numpy as np
from jaxtyping import Bool, Int

from endo4d.backends.threads import map_in_parallel
from endo4d.data.pixels import resize_tissue
from endo4d.evaluation.original import Original
from endo4d.export.marked import draw_marked
from endo4d.export.options import EXPORT
from endo4d.export.side_view import SideView
from endo4d.export.video import frames_to_seconds, write_video
from endo4d.geometry.timeline import pick_evenly
from endo4d.imaging.legends import RgbImage, add_label
from endo4d.imaging.sampling import downsample, limit_size, shrink_mask
from endo4d.measurement.evidence import Visibility
from endo4d.runs.fitted import FittedRun

MASK_COLOR = 0, 200, 255
_PANE_SIDE_PX = 400


def choose_replay_frames(run: FittedRun) -> Int[np.ndarray, " frame"]:
    """Return the frames that the replay shows, which are from the start of the run's middle window."""
    frames = run.windows[len(run.windows) // 2].frames
    return pick_evenly(frames[: EXPORT.video.replay_span_frames], EXPORT.video.replay_images)


def write_replay(path: Path, run: FittedRun, original: Original | None) -> RgbImage:
    """Write the replay as an MP4 file, and return the image halfway through it."""
    options, lens = EXPORT.video, run.record.lens
    frames, size = choose_replay_frames(run), limit_size((lens.height, lens.width), _PANE_SIDE_PX)
    side, visibility = SideView(run, EXPORT.side_view_deg), Visibility(run)

    def draw(job: tuple[int, RgbImage | None]) -> RgbImage:
        frame, color = job
        cameras = {
            "model; grey: never seen": run.camera(frame),
            f"{EXPORT.side_view_deg} degrees aside": side.camera(frame),
        }
        panes = {label: draw_marked(run, visibility, frame, camera.resized(*size)) for label, camera in cameras.items()}
        if color is not None:
            panes = {f"frame {frame}; blue: masked": tint_masks(downsample(color, *size), run, frame)} | panes
        return np.hstack([add_label(image, label) for label, image in panes.items()])

    colors = original.previews(run.frames.searchsorted(frames)) if original else [None] * len(frames)
    images = list(map_in_parallel(draw, zip(frames.tolist(), colors, strict=True)))
    rate = (len(frames) - 1) / max(np.ptp(frames_to_seconds(run, frames.tolist())), 1e-9)
    write_video(path, images, float(np.clip(rate, options.replay_min_fps, options.replay_max_fps)))
    return images[len(images) // 2]


def tint_masks(color: RgbImage, run: FittedRun, frame: float) -> RgbImage:
    """Return a copy of the source's frame, at any size, in which the masked tools are tinted and outlined."""
    image = color.copy()
    if not run.gap_at(frame):
        tools = _find_tools(run, frame, (image.shape[1], image.shape[0]))
        cv2.copyTo(
            cv2.transform(image, np.column_stack([0.7 * np.eye(3), 0.3 * np.array(MASK_COLOR)])),
            tools.view(np.uint8),
            image,
        )
        outlines = cv2.findContours(tools.view(np.uint8), cv2.RETR_LIST, cv2.CHAIN_APPROX_SIMPLE)[0]
        cv2.drawContours(image, outlines, -1, MASK_COLOR, 1)
    return image


def _find_tools(run: FittedRun, frame: float, size: tuple[int, int]) -> Bool[np.ndarray, "row col"]:
    """Return the mask of the tools in this frame, at this size."""
    window = run.window_at(frame)
    # The rim of the endoscope's aperture is masked too, but is no tool.
    inside = shrink_mask(resize_tissue(window.masks.aperture, size), 1 + max(size) / 200)
    return inside & ~resize_tissue(window.masks.tissue(window.model_time(frame)), size)
