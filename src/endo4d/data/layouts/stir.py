"""STIR: a sequence such as left/seq00/, with its twin in right/ and calib.json beside the two."""

from functools import partial
from pathlib import Path

from endo4d.data.calibration import read_calibration
from endo4d.data.footage import Footage, view_of
from endo4d.data.layouts.plain import only_video, open_video, videos_in
from endo4d.data.numbering import child
from endo4d.data.options import ReadOptions
from endo4d.errors import Endo4dError


def matches(source: Path) -> bool:
    return bool(sequences_in(source))


def sequences_in(source: Path) -> list[Path]:
    """Return the sequences that `source` names: one, or all of an eye or of a calibration."""
    if not source.is_dir():
        return []
    if _is_sequence(source := source.resolve()):
        return [source]
    if source.name.lower() == "frames":
        return [source.parent] if _is_sequence(source.parent) else []
    eyes = [source] if _side(source) else [each for each in source.glob("*/") if _side(each) == "left"]
    return sorted(each for eye in eyes for each in eye.glob("*/") if _is_sequence(each))


def _side(eye: Path) -> str | None:
    return next((side for side in ("left", "right") if eye.name.lower().startswith(side)), None)


def _is_sequence(folder: Path) -> bool:
    frames = child(folder, "frames") if _side(folder.parent) else None
    return bool(frames and videos_in(frames))


def read(source: Path, options: ReadOptions, warnings: list[str]) -> Footage:
    sequence, *others = sequences_in(source)
    if others:
        raise Endo4dError(source, f"holds {1 + len(others)} of STIR's sequences", f"name one, such as {sequence}")
    images = open_video(_video(sequence, "left"), options, warnings)
    if options.stereo != "none":
        images = images.beside(open_video(_video(sequence, "right"), options, warnings), warnings)
    found = child(sequence.parent.parent, "calib.json")
    view = view_of(images, partial(read_calibration, found) if found else None, options, warnings)
    return Footage("STIR", images, view)


def _video(sequence: Path, side: str) -> Path:
    home, eye = sequence.parent.parent, sequence.parent
    name = side + eye.name[len(_side(eye) or "") :]
    twin = next((each for each in home.iterdir() if each.name.lower() == name.lower()), home / name) / sequence.name
    if (frames := child(twin, "frames")) is None:
        raise Endo4dError(twin / "frames", "is missing", "add it, or give --stereo none for the left eye alone")
    return only_video(frames)
