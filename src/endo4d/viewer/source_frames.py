"""The source video's frames, which the viewer shows beside the model for as long as they can be read."""

from threading import Lock

from endo4d.data.source import SourceSpec
from endo4d.errors import Endo4dError
from endo4d.evaluation.original import Original, open_original
from endo4d.imaging.legends import RgbImage
from endo4d.runs.fitted import FittedRun


class SourceFrames:
    """Reads a run's source. If that fails, it adds a note and the viewer goes on with the model alone."""

    def __init__(self, run: FittedRun, source: SourceSpec | None, *, check: bool) -> None:
        """With `check`, the source of a run of one window is compared with what was fitted."""
        self.moved_to, self._lock = source, Lock()
        self.notes: list[str] = []
        """Warnings for the user."""
        self._original: Original | None = None
        try:
            self._original = open_original(run, source, self.notes)
            if not self._original:
                where = run.record.source
                self.notes.append(f"the source {where} is not at hand, so its frames are left out; give --source")
            elif check and not run.record.windows:
                self._original.checked(run.windows[0])
        except (Endo4dError, OSError) as error:
            self._disable(error)

    @property
    def is_readable(self) -> bool:
        """Whether the source can still be read."""
        return self._original is not None

    @property
    def takes_tool_points(self) -> bool:
        """Whether clicks can correct the tool masks, which they cannot if the source has masks of its own."""
        return self._original is not None and not self._original.has_masks

    def read_frame(self, index: int) -> RgbImage | None:
        """Return the frame at this index of the run's frames, at the working size; None if it cannot be read."""
        try:
            with self._lock:
                return self._original.small(index) if self._original else None
        except (Endo4dError, OSError) as error:
            self._disable(error)
            return None

    def _disable(self, error: Exception) -> None:
        self._original = None
        self.notes.append(f"the source cannot be used, so the model is shown alone: {error}")
