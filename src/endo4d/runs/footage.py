"""Tell whether two runs show the same footage, so that one ground truth can score both."""

from pathlib import Path

from endo4d.data.arrays import ARRAYS
from endo4d.runs.record import Record


def is_same_footage(first: Record, second: Record) -> bool:
    """Return whether the runs' sources have the same content, or were read from the same path with any settings."""
    if first.source_sha256 and first.source_sha256 == second.source_sha256:
        return True
    return _source_location(first) is not None and _source_location(first) == _source_location(second)


def _source_location(record: Record) -> tuple[str, object] | None:
    """Return the source's path and topics; None for arrays, streams and devices, whose name does not identify them."""
    path = Path(record.source)
    if record.source == ARRAYS or (record.is_live and not (path.is_file() or path.is_dir())):
        return None
    return record.source, record.read_options.topics
