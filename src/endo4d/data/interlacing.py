"""Detects and separates an image's two fields, which are its even and its odd rows.

They show two instants in interlaced video, and two eyes in row-interleaved stereo. The readers of videos and streams
call this.
"""

from dataclasses import replace
from itertools import pairwise

import cv2
import numpy as np
from jaxtyping import Float32, UInt8

from endo4d.data.clip import is_held_out
from endo4d.data.decoding_options import DECODING
from endo4d.data.images import Images
from endo4d.data.optics import Calibration, Lens


def measure_combing(image: UInt8[np.ndarray, "row col 3"]) -> float:
    """Return the mean difference of adjacent rows over that of rows two apart. It is high if the fields differ."""
    green = image[..., 1].astype(np.int16)
    if len(green) < 8:
        return 0.0
    return float(np.abs(green[1:] - green[:-1]).mean() / (np.abs(green[2:] - green[:-2]).mean() + 0.05))


def interpolate_field(image: UInt8[np.ndarray, "row col 3"], first_row: int = 0) -> UInt8[np.ndarray, "row col 3"]:
    """Keep every second row from `first_row` and interpolate those between, so that both fields share one grid.

    Only this frame is used: the usual deinterlacing filters would mix a held-out frame into its neighbours.
    """
    filled = image.copy()
    if len(image) > 1:
        padded, first_missing = np.concatenate([image[1:2], image, image[-2:-1]]), 1 - first_row
        filled[first_missing::2] = cv2.addWeighted(
            padded[first_missing:-2:2], 0.5, padded[first_missing + 2 :: 2], 0.5, 0
        )
    return filled


def is_first_frame_combed(images: Images, holdout: int) -> bool:
    """Return whether the two fields differ in the first frame that is not held out."""
    first = np.flatnonzero(~is_held_out(images.positions, holdout))[:1]
    return any(measure_combing(image) > DECODING.interlacing.min_combing_ratio for image, *_ in images.read(first))


def is_row_interleaved_stereo(images: Images, holdout: int) -> bool:
    """Return whether the fields, read as two eyes, keep a steady horizontal disparity while the scene stays still.

    An interlaced pan also offsets its fields, but then each frame moves on by twice that offset.
    """
    options = DECODING.interlacing
    indices = np.flatnonzero(~is_held_out(images.positions, holdout))[: options.probe_frames]
    if len(indices) < options.min_probe_frames or min(images.size) < 64:
        return False
    fields = [(_shrink_green_channel(even), _shrink_green_channel(odd)) for even, odd in images.read(indices)]
    if np.array_equal(fields[0][0], fields[-1][0]):  # a frozen frame shows nothing
        return False
    flow = cv2.DISOpticalFlow.create(cv2.DISOPTICAL_FLOW_PRESET_MEDIUM)

    def compute_flow(one: np.ndarray, other: np.ndarray) -> Float32[np.ndarray, "pixel 2"]:
        return flow.calc(one, other, None).reshape(-1, 2)  # type: ignore[call-overload]

    horizontal, vertical = np.array([np.median(np.abs(compute_flow(even, odd)), 0) for even, odd in fields]).T
    # Image differences reveal a moving scene even where it moves too fast for the flow.
    field_difference = min(cv2.absdiff(even, odd).mean() for even, odd in fields)
    frame_differences = [cv2.absdiff(one[0], other[0]).mean() for one, other in pairwise(fields)]
    is_steady = (
        horizontal.min() > max(options.min_disparity_px, 0.7 * horizontal.max()) and (vertical < 0.5 * horizontal).all()
    )
    return bool(is_steady and max(frame_differences) < 0.7 * field_difference)


def _shrink_green_channel(image: UInt8[np.ndarray, "row col 3"]) -> UInt8[np.ndarray, "r c"]:
    height, width = image.shape[:2]
    size = DECODING.interlacing.probe_width_px, max(round(height * DECODING.interlacing.probe_width_px / width), 32)
    return cv2.resize(image[..., 1], size, interpolation=cv2.INTER_AREA)


def scale_calibration_to_full_height(
    calibration: Calibration, size: tuple[int, int], warnings: list[str]
) -> Calibration:
    """Convert a calibration made on each eye's own rows to interleaved frames of `size`. Any other is unchanged."""
    if calibration.size != (size[0], size[1] // 2):
        return calibration
    warnings.append(
        f"{calibration.subject}: it is for half the rows, so it is taken to be made on each eye's own rows, unscaled"
    )

    def double_rows(lens: Lens, first_row: int) -> Lens:
        return replace(lens, fy=2 * lens.fy, cy=2 * lens.cy + first_row)

    right = calibration.right and double_rows(calibration.right, 1)
    return replace(calibration, left=double_rows(calibration.left, 0), right=right, size=size)
