"""Estimate how the right eye differs from that of an ideal rectified pair: in its rows, and in time.

Depth moves a point along its row only. So vertical disparity is either an error of the rig, or the tissue's motion
during the time by which one eye leads. Horizontal motion during that time would be mistaken for depth. The depth stage
estimates the offsets once for a clip, and `right_eye.py` undoes them.
"""

from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

import cv2
import numpy as np
import scipy
from jaxtyping import Bool, Float, Float32

from endo4d.backends.threads import map_in_parallel
from endo4d.data.clip import DecodedClip
from endo4d.data.provenance import EyeOffsets
from endo4d.estimate.depth.matcher import Grey, search_disparity, warp_right_to_left
from endo4d.estimate.depth.options import DEPTH
from endo4d.estimate.depth.right_eye import align_right_rows, compute_row_offsets
from endo4d.imaging.inpainting import inpaint_smoothly
from endo4d.imaging.optical_flow import compute_optical_flow
from endo4d.imaging.robust import fit_robust_linear
from endo4d.imaging.sampling import downsample, limit_size, resize, shrink_mask
from endo4d.shared_options import SHARED

_STRIDE = DEPTH.eye_offsets.sample_stride_px


class FoundOffsets(NamedTuple):
    """The right eye's offsets, and the error that an undetected lead could cause."""

    offsets: EyeOffsets
    lead_uncertainty: float = 0.0
    """The fraction by which each frame of lead would change depth, if the motion cannot show a lead; else 0."""


def estimate_eye_offsets(clip: DecodedClip, lead: float | None = None) -> FoundOffsets:
    """Estimate the right eye's offsets, and the depth error that an undetected lead would cause.

    `lead` is how many frames the right eye is ahead, and is kept if given. The horizontal offset stays 0, since only
    known depth can show it. For each whole number of frames of lead, a plane is fitted robustly to the vertical
    disparity. The best lead is then refined below a frame by regression on the vertical speed.
    """
    options = DEPTH.eye_offsets
    assert clip.right is not None
    size, times = limit_size(clip.tissue.shape[1:], options.side_px), clip.times
    left, right = (
        [downsample(cv2.extractChannel(image, 1), *size) for image in eye] for eye in (clip.color, clip.right)
    )
    changes = [cv2.norm(left[max(k - 1, 0)], left[min(k + 1, len(clip) - 1)], cv2.NORM_L1) for k in range(len(clip))]
    max_lead = min(options.max_lead_frames, len(clip) // 3)
    inner = np.arange(len(clip))[max_lead:-max_lead]
    parts = np.array_split(inner if len(inner) else np.arange(len(clip)), options.sample_frames)
    chosen = [int(part[np.take(changes, part).argmax()]) for part in parts if len(part)]
    rows, columns = (np.indices(size[::-1]) - (np.array(size[::-1])[:, None, None] - 1) / 2)[:, ::_STRIDE, ::_STRIDE]

    candidate_leads: Sequence[float] = range(-max_lead, max_lead + 1) if lead is None and max_lead > 1 else [lead or 0]
    row_offsets = estimate_row_offsets(left[chosen[0]], right[chosen[0]])
    initial_offsets = compute_row_offsets(row_offsets, *size)[::_STRIDE, ::_STRIDE]

    def sample_frame(index: int) -> dict[float, Float[np.ndarray, "n 6"]]:
        """Return a table of pixels for each candidate lead.

        Its columns are 1, x, y, the vertical speed, the remaining vertical disparity, and the horizontal speed as a
        fraction of the disparity.
        """
        used = select_textured_tissue(left[index], resize(clip.tissue[index].astype(np.float32), *size))[
            ::_STRIDE, ::_STRIDE
        ]

        disparity = _estimate_rough_disparity(left[index], align_right_rows(right[index], row_offsets))

        def flow(to: np.ndarray) -> np.ndarray:
            return compute_optical_flow(left[index], to, "brisk")[::_STRIDE, ::_STRIDE][used].T

        ends = max(index - 1, 0), min(index + 1, len(clip) - 1)
        speed_x, speed_y = (flow(left[ends[1]]) - flow(left[ends[0]])) / max(times[ends[1]] - times[ends[0]], 1e-9)
        relative_speed, found = np.abs(speed_x) / np.maximum(np.abs(disparity[::_STRIDE, ::_STRIDE][used]), 1), {}
        for candidate in candidate_leads:
            other = int(np.abs(times - (times[index] - candidate)).argmin())
            vertical_disparity = (
                flow(warp_right_to_left(align_right_rows(right[other], row_offsets), disparity))[1]
                + initial_offsets[used]
            )
            residual = vertical_disparity - speed_y * (times[other] + candidate - times[index])
            found[candidate] = np.column_stack(
                [np.ones_like(speed_y), columns[used], rows[used], speed_y, residual, relative_speed]
            )
        return found

    frames = list(map_in_parallel(sample_frame, chosen))
    tables = {candidate: np.concatenate([each[candidate] for each in frames]) for candidate in candidate_leads}
    is_given, lead = lead is not None, lead or 0.0
    if not len(tables[lead]):
        return FoundOffsets(EyeOffsets(lead))
    fits = {
        candidate: fit_robust_linear(table[:, :3], table[:, 4], options.robust_scale_px)
        for candidate, table in tables.items()
    }
    best, (plane, mismatch), is_observable = min(fits, key=lambda candidate: fits[candidate][1]), fits[lead], is_given
    if best - 1 in fits and best + 1 in fits:
        refined, refined_error = fit_robust_linear(tables[best][:, :4], tables[best][:, 4], options.robust_scale_px)
        neighbour_error = min(fits[best - 1][1], fits[best + 1][1])
        is_observable = refined_error < neighbour_error - options.min_error_rise and abs(refined[3]) < 0.75
        is_observable &= np.median(np.abs(tables[best][:, 3])) > options.min_speed_px_per_frame
        is_distinct = is_observable and refined_error < SHARED.max_error_ratio * min(mismatch, neighbour_error)
        is_observable = is_distinct or (is_observable and best == 0)
        if is_distinct and abs(best + refined[3]) >= options.min_lead_frames:
            plane, lead = refined, best + float(refined[3])
    lead_uncertainty = 0.0 if is_observable else float(np.median(tables[0][:, 5]))
    if (
        lead_uncertainty > options.max_lead_uncertainty
        and (horizontal_lead := _estimate_lead_from_horizontal_motion(left, right, times, max_lead)) is not None
    ):
        plane, lead, lead_uncertainty = fits.get(round(horizontal_lead), fits[0])[0], horizontal_lead, 0.0
    offsets = EyeOffsets(round(lead, 2), 0.0, float(plane[0] / size[0]), (float(plane[1]), float(plane[2])))
    return FoundOffsets(offsets, lead_uncertainty if lead_uncertainty > options.max_lead_uncertainty else 0.0)


def _estimate_lead_from_horizontal_motion(
    left: list[np.ndarray], right: list[np.ndarray], times: Float[np.ndarray, " frame"], max_lead: int
) -> float | None:
    """Return the lead at which both eyes speed up and slow down horizontally at the same instants.

    This is for clips without vertical motion, whose depth is taken not to change. The result is None if the speed is
    steady, since a lead then looks exactly like a wider baseline.
    """
    options = DEPTH.eye_offsets
    if max_lead < 2:
        return None
    times = times[: options.max_horizontal_frames]
    left_path, right_path = (
        np.cumsum(
            [0, *(np.median(compute_optical_flow(*pair, "brisk")[..., 0]) for pair in pairwise(eye[: len(times)]))]
        )
        for eye in (left, right)
    )
    path, inner = scipy.interpolate.CubicSpline(times, left_path), slice(max_lead, len(times) - max_lead)
    leads = np.arange(1 - max_lead, max_lead - 0.99, 0.1).round(1)
    errors = np.array([np.std(np.diff(right_path[inner] - path(times[inner] + lead))) for lead in leads])
    best = errors.argmin()
    if (
        len(times[inner]) < 5
        or errors[np.abs(leads - leads[best]) > 0.95].min() < 2 * errors[best] + options.min_speed_px_per_frame
    ):
        return None
    return float(leads[best]) if abs(leads[best]) >= options.min_lead_frames else 0.0


def estimate_row_offsets(left: Grey, right: Grey) -> EyeOffsets:
    """Fit a plane to the vertical disparity of one pair's SIFT matches. Calibrations age, and some pairs have none."""
    options = DEPTH.eye_offsets
    sift, size = cv2.SIFT.create(600, contrastThreshold=0.01), limit_size(left.shape, options.side_px)
    (left_points, left_descriptors), (right_points, right_descriptors) = (
        sift.detectAndCompute(resize(eye, *size), None) for eye in (left, right)
    )
    if min(len(left_points), len(right_points)) < options.min_features:
        return EyeOffsets()
    pairs = [
        a for a, b in cv2.BFMatcher().knnMatch(left_descriptors, right_descriptors, 2) if a.distance < 0.75 * b.distance
    ]
    if len(pairs) < options.min_features:
        return EyeOffsets()
    (_, y), (x, right_y) = np.transpose(
        [(left_points[pair.queryIdx].pt, right_points[pair.trainIdx].pt) for pair in pairs], (1, 2, 0)
    )
    design, median_offset = np.column_stack([np.ones_like(x), x - size[0] / 2, y - size[1] / 2]), np.median(right_y - y)
    plane = fit_robust_linear(
        design, (right_y - y - median_offset).clip(-options.side_px / 20, options.side_px / 20), options.robust_scale_px
    )[0]
    return EyeOffsets(0.0, 0.0, float((plane[0] + median_offset) / size[0]), (float(plane[1]), float(plane[2])))


def _estimate_rough_disparity(left: Grey, right: Grey) -> Float32[np.ndarray, "row col"]:
    """Return a smooth disparity map without gaps, in pixels."""
    size = limit_size(left.shape, DEPTH.eye_offsets.rough_side_px)
    coarse = search_disparity(resize(left, *size), resize(right, *size))
    coarse = cv2.medianBlur(inpaint_smoothly(np.nan_to_num(coarse), np.isfinite(coarse)), 5)
    return resize(cv2.GaussianBlur(coarse, (0, 0), 2), *left.shape[::-1]) * np.float32(left.shape[1] / size[0])


def select_textured_tissue(grey: Grey, tissue: Float32[np.ndarray, "row col"]) -> Bool[np.ndarray, "row col"]:
    """Return the half of the tissue with the strongest vertical gradients, which shows vertical offsets best."""
    texture = cv2.blur(np.abs(cv2.Sobel(grey, cv2.CV_32F, 0, 1)).clip(0, 40), (9, 9))
    used = shrink_mask(tissue > 0.99, 4)
    return used & (texture >= np.median(texture[used])) if used.any() else used
