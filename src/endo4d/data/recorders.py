"""Recognises ROS bags and DICOM files by their first bytes, before a file is opened as a video.

FFmpeg would find pictures in either, and misread them.
"""

from importlib.util import find_spec
from pathlib import Path
from typing import Literal

from endo4d.data.numbering import list_visible_files
from endo4d.errors import Endo4dError

Kind = Literal["ros1", "mcap", "sqlite3", "ros2", "dicom"]
"""A recording's format. `ros2` is a ROS 2 bag's folder, and `mcap` and `sqlite3` are the files in one."""

_MAGIC_BYTES: dict[bytes, Kind] = {b"#ROSBAG": "ros1", b"\x89MCAP": "mcap", b"SQLite format 3\0": "sqlite3"}
_SUFFIXES: dict[str, Kind] = {".bag": "ros1", ".mcap": "mcap", ".db3": "sqlite3", ".dcm": "dicom", ".dicom": "dicom"}
_DICOM_STARTS_WITHOUT_PREAMBLE = (
    b"\x02\0\0\0UL",
    b"\x02\0\x01\0OB",
    b"\x08\0\0\0",
    b"\x08\0\x05\0",
    b"\x08\0\x08\0",
    b"\x08\0\x16\0",
)


def detect_recording_kind(path: Path) -> Kind | None:
    """Return the kind of bag or DICOM file, by content or else by suffix; None for anything else."""
    if path.is_dir():
        stored = (file for file in list_visible_files(path) if {".db3", ".mcap"} & set(file.suffixes))
        return "ros2" if (path / "metadata.yaml").is_file() and any(stored) else None
    with path.open("rb") as file:
        head = file.read(132)
    if head[128:] == b"DICM" or head.startswith(_DICOM_STARTS_WITHOUT_PREAMBLE):
        return "dicom"
    by_content = (kind for start, kind in _MAGIC_BYTES.items() if head.startswith(start))
    return next(by_content, _SUFFIXES.get(path.suffix.lower()))


def list_bags_and_dicoms(folder: Path) -> list[Path]:
    """Return the folder's bags and DICOM files. DICOM files often have no suffix, or one that is a number."""
    named = (path for path in list_visible_files(folder) if path.is_file() and path.name.upper() != "DICOMDIR")
    suffixes = ((path, path.suffix.lower()) for path in named)
    return [
        path
        for path, suffix in suffixes
        if suffix in _SUFFIXES or ((not suffix or suffix[1:].isdigit()) and detect_recording_kind(path))
    ]


def check_extra_installed(path: Path, kind: Kind) -> None:
    """Refuse a file if the optional library that reads it is not installed."""
    name, library, extra = ("a DICOM file", "pydicom", "dicom") if kind == "dicom" else ("a ROS bag", "rosbags", "ros")
    if find_spec(library) is None:
        remedy = f"install the extra with `pip install 'endo4d[{extra}]'`"
        raise Endo4dError(path, f"is {name}, which needs {library}", remedy)
