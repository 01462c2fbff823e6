"""Open the source that a run was fitted to again, for scores and exports that need its frames."""

from pathlib import Path

from endo4d.data.arrays import ARRAYS
from endo4d.data.recording import Recording
from endo4d.data.source import SourceSpec, find_phantom
from endo4d.errors import Endo4dError
from endo4d.runs.fitted import FittedRun


def reopen_source(run: FittedRun, moved_to: SourceSpec | None) -> Recording | None:
    """Return the source, read as the fit read it, or None if it is gone. `moved_to` overrides its recorded path."""
    record = run.record
    if moved_to is None:
        if record.is_imported or record.source == ARRAYS:
            return None
        if not (find_phantom(record.source) or Path(record.source).exists()):
            return None
    recording = Recording(moved_to or record.source, record.read_options)
    sizes = {(lens.width, lens.height) for lens in (recording.lens, record.lens)}
    if recording.frames.tolist() != record.frames or len(sizes) > 1:
        raise Endo4dError(
            recording.name, f"has other frames or another size than {run.folder}", "give --source the fitted clip"
        )
    return recording
