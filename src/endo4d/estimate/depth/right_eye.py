"""Resample the right eye as an ideal rig would have recorded it, and find the tissue that both eyes see.

Stereo matching and training on the right eye both use this, with the offsets that `eye_offsets.py` estimates.
"""

import cv2
import numpy as np
from jaxtyping import Bool, Float32

from endo4d.data.clip import DecodedClip
from endo4d.data.provenance import EyeOffsets
from endo4d.estimate.depth.options import DEPTH
from endo4d.estimate.flow.options import FLOW
from endo4d.imaging.inpainting import inpaint_smoothly
from endo4d.imaging.legends import RgbImage
from endo4d.imaging.optical_flow import compute_optical_flow, resize_flow
from endo4d.imaging.sampling import downsample, limit_size, shrink_mask, warp


def synchronise_right_eye(clip: DecodedClip, index: int) -> RgbImage:
    """Return the right image at the instant of left frame `index`, warping the nearest one by flow if need be."""
    assert clip.right is not None
    if not (lead := (clip.provenance.right_eye or EyeOffsets()).lead):
        return clip.right[index]
    time, right_times = clip.times[index], clip.times + lead
    near = int(np.abs(right_times - time).argmin())
    other = near + (1 if time > right_times[near] else -1)
    other = other if 0 <= other < len(right_times) else 2 * near - other
    if (
        abs(time - right_times[near]) < DEPTH.right_eye.max_time_offset_frames
        or not 0 <= other < len(right_times)
        or right_times[other] == right_times[near]
    ):
        return clip.right[near]
    fraction = np.clip((time - right_times[near]) / (right_times[other] - right_times[near]), -1, 1)
    size = limit_size(clip.tissue.shape[1:], FLOW.cached_side_px)
    flow = compute_optical_flow(downsample(clip.right[near], *size), downsample(clip.right[other], *size), "brisk")
    return warp(clip.right[near], resize_flow(flow * np.float32(-fraction), *clip.tissue.shape[:0:-1]))


def align_right_rows(right: RgbImage, offsets: EyeOffsets) -> RgbImage:
    """Warp the right image so that its rows match the left's, and disparity is 0 at infinity."""
    (height, width), gradient = right.shape[:2], np.array(offsets.y_slopes)
    middle = np.array([width - 1, height - 1]) / 2
    if max(abs(offsets.x) * width, abs(offsets.y) * width + np.abs(gradient) @ middle) < DEPTH.right_eye.max_offset_px:
        return right
    affine = np.eye(2, 3) + np.array([[0, 0, offsets.x * width], [*gradient, offsets.y * width - gradient @ middle]])
    flags = cv2.INTER_CUBIC | cv2.WARP_INVERSE_MAP
    return cv2.warpAffine(right, affine, (width, height), flags=flags, borderMode=cv2.BORDER_REPLICATE)


def compute_row_offsets(offsets: EyeOffsets, width: int, height: int) -> Float32[np.ndarray, "row col"]:
    """Return how far down each pixel lies in the right eye, in pixels of images of this size."""
    columns, rows = (np.arange(side, dtype=np.float32) - (side - 1) / 2 for side in (width, height))
    return (offsets.y * width + offsets.y_slopes[1] * rows)[:, None] + offsets.y_slopes[0] * columns


def find_valid_pixels(right: RgbImage) -> Bool[np.ndarray, "row col"]:
    """Return where the rectified right eye has a picture. Beyond the stored frame's edge it is pure black."""
    return shrink_mask(cv2.inRange(right, (0, 0, 0), (0, 0, 0)) == 0, 2)


def depth_to_disparity(depth: Float32[np.ndarray, "row col"], focal_baseline: float) -> Float32[np.ndarray, "row col"]:
    """Convert depth to disparity in pixels, filled in where depth is 0. `focal_baseline` is focal length x baseline."""
    return inpaint_smoothly(
        np.divide(np.float32(focal_baseline), depth, out=np.zeros_like(depth), where=depth > 0), depth > 0
    )


def find_shared_tissue(
    tissue: Bool[np.ndarray, "row col"], disparity: Float32[np.ndarray, "row col"]
) -> tuple[Bool[np.ndarray, "row col"], Float32[np.ndarray, "row col 2"]]:
    """Return the right eye's pixels that show the left eye's tissue, and the flow from them back to the left eye.

    `tissue` and `disparity` are maps of the left eye.
    """
    if (median_disparity := np.median(disparity[::4, ::4])) < 0:  # the second eye lies to the left
        shared, back = find_shared_tissue(tissue[:, ::-1], -disparity[:, ::-1])
        return shared[:, ::-1], back[:, ::-1] * np.array([-1, 1], np.float32)
    tool_margin = (
        int(np.clip(DEPTH.right_eye.tool_extra_disparity_ratio * median_disparity, 0, tissue.shape[1] / 8)) + 1
    )
    clear = cv2.erode(tissue.astype(np.uint8), np.ones((1, tool_margin)), anchor=(0, 0)).astype(np.float32)
    back = np.dstack([disparity, np.zeros_like(disparity)])
    for _ in range(3):  # invert the disparity by fixed-point iteration
        back[..., 0] = warp(disparity, back)
    inside = np.arange(tissue.shape[1]) + back[..., 0] <= tissue.shape[1] - 1
    is_consistent = np.abs(warp(disparity, back) - back[..., 0]) < DEPTH.right_eye.max_round_trip_px
    return shrink_mask((warp(clear, back) > 0.99) & inside & is_consistent, 2), back
