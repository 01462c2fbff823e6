"""The source's frames beside the model, for as long as they can be read."""

from threading import Lock

from endo4d.data.source import Named
from endo4d.errors import Endo4dError
from endo4d.evaluation.original import Original, original_source
from endo4d.imaging.legends import RgbImage
from endo4d.runs.fitted import FittedRun


class SourceFrames:
    def __init__(self, run: FittedRun, source: Named | None, *, check: bool) -> None:
        """`check` compares the content with what was fitted, if the run is short."""
        self.moved_to, self._reading = source, Lock()
        self.notes: list[str] = []
        """What the user should know."""
        self._original: Original | None = None
        try:
            self._original = original_source(run, source, self.notes)
            if not self._original:
                where = run.record.source
                self.notes.append(f"the source {where} is not at hand, so its frames are left out; give --source")
            elif check and not run.record.windows:
                self._original.checked(run.windows[0])
        except (Endo4dError, OSError) as error:
            self._give_up(error)

    @property
    def is_readable(self) -> bool:
        return self._original is not None

    @property
    def takes_tool_points(self) -> bool:
        """Whether a fit finds its tools, which it does not if the source has masks of its own."""
        return self._original is not None and not self._original.has_masks

    def small(self, index: int) -> RgbImage | None:
        """At the working size, by index into the run's frames."""
        try:
            with self._reading:
                return self._original.small(index) if self._original else None
        except (Endo4dError, OSError) as error:
            self._give_up(error)
            return None

    def _give_up(self, error: Exception) -> None:
        self._original = None
        self.notes.append(f"the source cannot be used, so the model is shown alone: {error}")
