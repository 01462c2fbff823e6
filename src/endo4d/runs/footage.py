"""Tell whether two runs show the same footage, and so can share its truth."""

from pathlib import Path

from endo4d.data.arrays import ARRAYS
from endo4d.runs.record import Record


def is_same_footage(first: Record, second: Record) -> bool:
    """Return whether they have the same content, or were read from the same place with any settings."""
    if first.source_sha256 and first.source_sha256 == second.source_sha256:
        return True
    return _place(first) is not None and _place(first) == _place(second)


def _place(record: Record) -> tuple[str, object] | None:
    """A program's arrays, a stream and a device go by one name, whatever they show."""
    path = Path(record.source)
    if record.source == ARRAYS or (record.is_live and not (path.is_file() or path.is_dir())):
        return None
    return record.source, record.read_options.topics
