"""Estimates the right eye's vertical misalignment and its lead in time, from past frames alone, and undoes both.

Depth moves a point only along its row. So vertical disparity is either an error of the rectification, or motion during
the time by which one eye leads. `depth/eye_offsets.py` fits the same for a whole clip.
"""

from collections import deque
from dataclasses import replace

import cv2
import numpy as np
from jaxtyping import Float

from endo4d.data.provenance import EyeOffsets
from endo4d.estimate.depth.eye_offsets import estimate_row_offsets, select_textured_tissue
from endo4d.estimate.depth.matcher import Grey, StereoMatch, warp_right_to_left
from endo4d.estimate.depth.options import DEPTH
from endo4d.estimate.depth.right_eye import compute_row_offsets
from endo4d.estimate.flow.step import FrameStep
from endo4d.estimate.live.options import LIVE_ESTIMATION
from endo4d.imaging.legends import RgbImage
from endo4d.imaging.optical_flow import compute_optical_flow
from endo4d.imaging.robust import fit_robust_linear
from endo4d.imaging.sampling import resize, warp
from endo4d.shared_options import SHARED


class LiveEyes:
    """The running alignment of the right eye to the left, for one unbroken run of frames, which must come in order."""

    def __init__(self, lead: float | None) -> None:
        """`lead` is how many frames the right eye is ahead, or None to estimate that."""
        self._finds_lead, self.offsets, self._count = lead is None, EyeOffsets(lead or 0.0), 0
        self._right_frames: deque[Grey] = deque(
            maxlen=int(max(DEPTH.eye_offsets.max_lead_frames, self.offsets.lead)) + 2
        )
        self._measurements: deque[Float[np.ndarray, "n 5"]] = deque(maxlen=LIVE_ESTIMATION.eyes.kept_checks)

    def align(self, left: RgbImage, right: RgbImage, step: FrameStep | None, frames: int) -> Grey:
        """Return the right eye's green channel, warped to the left eye's rows and instant.

        `step` is the flow since the last call, which was `frames` frames ago.
        """
        if step is None or frames > 1:
            self._right_frames.clear()
        self._right_frames.append(green := cv2.extractChannel(right, 1))
        if step is None:
            self.offsets = replace(estimate_row_offsets(left[..., 1], green), lead=self.offsets.lead)
        self._delay = int(np.clip(round(self.offsets.lead), 0, len(self._right_frames) - 1))
        self._velocity = step.flow / np.float32(frames) if step else np.zeros((*green.shape, 2), np.float32)
        self._warp_flow = self._velocity * np.float32(self.offsets.lead - self._delay)
        self._warp_flow[..., 1] += compute_row_offsets(self.offsets, *green.shape[::-1])
        self._count += 1
        return warp(self._right_frames[-1 - self._delay], self._warp_flow)

    def update_offsets(self, left: RgbImage, aligned: Grey, matched: StereoMatch) -> None:
        """Every few frames, refit the row offset and the lead to the vertical disparity that the match leaves."""
        options = LIVE_ESTIMATION.eyes
        if (
            self._count
            % (
                options.check_interval_frames
                if len(self._measurements) == options.kept_checks
                else options.initial_check_interval_frames
            )
            != 2
        ):
            return
        left_green, (width, height), lead = cv2.extractChannel(left, 1), left.shape[1::-1], self.offsets.lead
        used = select_textured_tissue(left_green, (resize(matched.confidence, width, height) > 0).astype(np.float32))
        rows, columns = at = tuple(
            options.sample_spacing_px * each
            for each in used[:: options.sample_spacing_px, :: options.sample_spacing_px].nonzero()
        )
        if len(rows) < 20:
            return
        right_green, speeds = (
            warp_right_to_left(aligned, resize(matched.disparity, width, height)),
            self._velocity[at][:, 1],
        )
        vertical_disparity = (
            compute_optical_flow(left_green, right_green, "rough")[at][:, 1]
            + self._warp_flow[at][:, 1]
            + self._delay * speeds
        )
        position_terms = np.ones(len(rows)), columns - (width - 1) / 2, rows - (height - 1) / 2
        self._measurements.append(np.column_stack([*position_terms, speeds, vertical_disparity]))
        table = np.concatenate(self._measurements)
        plane, residual = fit_robust_linear(table[:, :3], table[:, 4] - lead * table[:, 3], options.row_noise_px)
        if self._finds_lead and len(self._measurements) > 1 and table[:, 3].std() > options.min_speed_std_px:
            fitted, residual_with_lead = fit_robust_linear(table[:, :4], table[:, 4], options.row_noise_px)
            if (
                residual_with_lead < SHARED.max_error_ratio * residual
                and abs(fitted[3] - lead) > options.min_lead_change_frames
                and abs(fitted[3]) < DEPTH.eye_offsets.max_lead_frames
            ):
                plane, lead = fitted, round(2 * fitted[3]) / 2
        self.offsets = EyeOffsets(lead, 0.0, float(plane[0] / width), (float(plane[1]), float(plane[2])))
