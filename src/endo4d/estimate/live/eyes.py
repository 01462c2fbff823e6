"""Following how far the right eye lies from the left's rows and instants, from the past alone.

`depth/eye_offsets.py` explains the evidence, and finds the same for a whole clip.
"""

from collections import deque
from dataclasses import replace

import cv2
import numpy as np
from jaxtyping import Float

from endo4d.data.provenance import EyeOffsets
from endo4d.estimate.depth.eye_offsets import match_rows, textured_tissue
from endo4d.estimate.depth.matcher import Grey, Matched, from_the_left
from endo4d.estimate.depth.right_eye import row_steps
from endo4d.estimate.flow.step import FrameStep
from endo4d.imaging.legends import RgbImage
from endo4d.imaging.optical_flow import optical_flow
from endo4d.imaging.robust import robust_fit
from endo4d.imaging.sampling import resize, warp

_CHECK_EVERY, _FIRST_CHECKS_EVERY = 12, 4  # frames
_CHECKS, _SAMPLE_EVERY = 8, 9  # tables, pixels
_ROW_NOISE = 0.25  # pixels
_LEAST_CHANGE, _MOST_LEAD = 0.6, 4  # frames
_LEAST_SPEED, _CLEARLY = 0.25, 0.85  # pixels a frame; the share of the rows' mismatch that a lead may leave


class LiveEyes:
    """It takes the frames of one stretch in order."""

    def __init__(self, lead: float | None) -> None:
        self._finds_lead, self.offsets, self._count = lead is None, EyeOffsets(lead or 0.0), 0
        self._rights: deque[Grey] = deque(maxlen=int(max(_MOST_LEAD, self.offsets.lead)) + 2)
        self._tables: deque[Float[np.ndarray, "n 5"]] = deque(maxlen=_CHECKS)

    def align(self, left: RgbImage, right: RgbImage, step: FrameStep | None, frames: int) -> Grey:
        """Return the right eye's green on the left's rows and at its instant. `step` spans so many `frames`."""
        if step is None or frames > 1:
            self._rights.clear()
        self._rights.append(green := cv2.extractChannel(right, 1))
        if step is None:
            self.offsets = replace(match_rows(left[..., 1], green), lead=self.offsets.lead)
        self._ago = int(np.clip(round(self.offsets.lead), 0, len(self._rights) - 1))
        self._speed = step.flow / np.float32(frames) if step else np.zeros((*green.shape, 2), np.float32)
        self._aside = self._speed * np.float32(self.offsets.lead - self._ago)
        self._aside[..., 1] += row_steps(self.offsets, *green.shape[::-1])
        self._count += 1
        return warp(self._rights[-1 - self._ago], self._aside)

    def learn(self, left: RgbImage, aligned: Grey, matched: Matched) -> None:
        """Once the eyes are matched, a step up or down that is left between them is the rig's error, or a lead's."""
        if self._count % (_CHECK_EVERY if len(self._tables) == _CHECKS else _FIRST_CHECKS_EVERY) != 2:
            return
        ours, (width, height), lead = cv2.extractChannel(left, 1), left.shape[1::-1], self.offsets.lead
        used = textured_tissue(ours, (resize(matched.confidence, width, height) > 0).astype(np.float32))
        rows, columns = at = tuple(_SAMPLE_EVERY * each for each in used[::_SAMPLE_EVERY, ::_SAMPLE_EVERY].nonzero())
        if len(rows) < 20:
            return
        theirs, speeds = from_the_left(aligned, resize(matched.disparity, width, height)), self._speed[at][:, 1]
        down = optical_flow(ours, theirs, "rough")[at][:, 1] + self._aside[at][:, 1] + self._ago * speeds
        places = np.ones(len(rows)), columns - (width - 1) / 2, rows - (height - 1) / 2
        self._tables.append(np.column_stack([*places, speeds, down]))
        table = np.concatenate(self._tables)
        plane, mismatch = robust_fit(table[:, :3], table[:, 4] - lead * table[:, 3], _ROW_NOISE)
        if self._finds_lead and len(self._tables) > 1 and table[:, 3].std() > _LEAST_SPEED:
            found, left_over = robust_fit(table[:, :4], table[:, 4], _ROW_NOISE)
            if left_over < _CLEARLY * mismatch and abs(found[3] - lead) > _LEAST_CHANGE and abs(found[3]) < _MOST_LEAD:
                plane, lead = found, round(2 * found[3]) / 2
        self.offsets = EyeOffsets(lead, 0.0, float(plane[0] / width), (float(plane[1]), float(plane[2])))
