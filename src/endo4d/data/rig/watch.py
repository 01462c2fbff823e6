"""Keeps checking a stereo calibration against the frames of a live run, which `Feed` passes in.

A reading is a hypothesis of how the frames relate to the calibration, such as swapped or cropped.
"""

from endo4d.data.images import Eyes
from endo4d.data.optics import Pinhole
from endo4d.data.options import ReadOptions
from endo4d.data.rig.check import check_rig, find_zoom
from endo4d.data.rig.evidence import RigEvidence
from endo4d.data.rig.matching import EyeMatcher
from endo4d.data.rig.options import RigCheckOptions
from endo4d.data.rig.readings import READING_DESCRIPTIONS
from endo4d.errors import Endo4dError

CONTRADICTED = "the frames contradict the stereo calibration"
"""The reason for rejecting a frame that arrives while the calibration does not hold."""


class RigWatch:
    """Samples a frame now and then, and reports when the calibration that a live run began with no longer holds."""

    def __init__(self, view: Pinhole, read_options: ReadOptions, is_stated: bool, options: RigCheckOptions) -> None:
        """`read_options` has the first check's outcome. `is_stated` (by `--rig`) turns off the test for a zoom."""
        self._view, self._is_stated, self._options = view, is_stated, options
        self._is_unchecked = read_options.rig_check == "untested" and not is_stated
        self._matcher, self._next_frame, self._is_final = EyeMatcher(options), 0, False
        self.problem = ""
        """How the frames contradict the calibration, and what to do about it; empty while the calibration holds."""

    def check_frame(self, frame: int, eyes: Eyes) -> None:
        """Update `problem`, if a sample is due. A zoom or a wrong reading is reported for the rest of the run."""
        if self._is_final or frame < self._next_frame:
            return
        matcher, options = self._matcher, self._options
        matcher.add(frame, eyes)
        if not matcher.samples and self._is_unchecked:
            return
        self._next_frame = frame + options.matching.max_gap_frames
        if not matcher.samples or matcher.samples[-1].frame != frame:
            return
        matcher.keep_last(options.limits.live_samples)
        if self._is_unchecked:
            self._is_unchecked, self.problem = False, self._check_readings()
            self._is_final = bool(self.problem)
            return
        evidence = RigEvidence(self._view, matcher.samples, matcher.tracked, options)
        if not self._is_stated and (growth := find_zoom(evidence, options)):
            self.problem = f"{growth[0]}, as under a zoom; if the tissue did that, start again with --rig as-given"
            self._is_final = True
        else:
            self.problem = evidence.find_contradiction() or ""

    def _check_readings(self) -> str:
        """Run the full check, which the first frames had too few matches for. Return the problem, or ""."""
        try:
            reading = check_rig(self._view, self._matcher.samples, [], self._options).reading
        except Endo4dError as error:
            return f"{error.cause}; {error.remedy}"
        return f"{READING_DESCRIPTIONS[reading]}; start again with --rig {reading}" if reading else ""
