"""The check of a stereo rig, kept up while frames arrive."""

from endo4d.data.images import Eyes
from endo4d.data.optics import Pinhole
from endo4d.data.options import ReadOptions
from endo4d.data.rig.check import check_rig, find_growth
from endo4d.data.rig.evidence import Evidence
from endo4d.data.rig.matching import EyeMatcher
from endo4d.data.rig.options import RigCheckOptions
from endo4d.data.rig.readings import WORDS
from endo4d.errors import Endo4dError

CONTRADICTED = "the frames contradict the stereo calibration"


class RigWatch:
    """Looks at a frame now and then, and says when the rig that a live run began with no longer holds."""

    def __init__(self, view: Pinhole, reading: ReadOptions, is_stated: bool, options: RigCheckOptions) -> None:
        """`reading` is settled. If the user's `--rig` `is_stated`, growth is taken to be the tissue's own."""
        self._view, self._is_stated, self._options = view, is_stated, options
        self._is_open = reading.rig_check == "untested" and not is_stated
        self._matcher, self._due, self._is_final = EyeMatcher(options), 0, False
        self.problem = ""
        """What the frames show, and what to do about it. It is empty while the rig holds."""

    def look(self, frame: int, eyes: Eyes) -> None:
        """Update `problem`, if a look is due. A zoom or a wrong reading holds for the rest of the run."""
        if self._is_final or frame < self._due:
            return
        matcher, options = self._matcher, self._options
        matcher.add(frame, eyes)
        if not matcher.moments and self._is_open:
            return
        self._due = frame + options.max_gap_frames
        if not matcher.moments or matcher.moments[-1].frame != frame:
            return
        matcher.keep_last(options.watched_moments)
        if self._is_open:
            self._is_open, self.problem = False, self._check_readings()
            self._is_final = bool(self.problem)
            return
        evidence = Evidence(self._view, matcher.moments, matcher.motions, options)
        if not self._is_stated and (growth := find_growth(evidence, options)):
            self.problem = f"{growth[0]}, as under a zoom; if the tissue did that, start again with --rig as-given"
            self._is_final = True
        else:
            self.problem = evidence.find_contradiction() or ""

    def _check_readings(self) -> str:
        """Do the check that the first frames did not allow, since they showed nothing."""
        try:
            reading = check_rig(self._view, self._matcher.moments, [], self._options).reading
        except Endo4dError as error:
            return f"{error.cause}; {error.remedy}"
        return f"{WORDS[reading]}; start again with --rig {reading}" if reading else ""
