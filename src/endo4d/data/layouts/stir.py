"""Read a STIR sequence such as left/seq00/, with the other eye in right/seq00/ and calib.json beside left/."""

from functools import partial
from pathlib import Path

from endo4d.data.calibration import read_calibration
from endo4d.data.footage import Footage, choose_pinhole
from endo4d.data.layouts.plain import find_single_video, find_videos, open_video
from endo4d.data.numbering import find_child
from endo4d.data.options import ReadOptions
from endo4d.errors import Endo4dError


def matches(source: Path) -> bool:
    """Return whether the source is, or holds, any STIR sequence."""
    return bool(find_sequences(source))


def find_sequences(source: Path) -> list[Path]:
    """Return the sequences that `source` names: a single one, all in an eye's folder, or all beside one calib.json."""
    if not source.is_dir():
        return []
    if _is_sequence(source := source.resolve()):
        return [source]
    if source.name.lower() == "frames":
        return [source.parent] if _is_sequence(source.parent) else []
    eyes = [source] if _parse_side(source) else [each for each in source.glob("*/") if _parse_side(each) == "left"]
    return sorted(each for eye in eyes for each in eye.glob("*/") if _is_sequence(each))


def _parse_side(eye: Path) -> str | None:
    return next((side for side in ("left", "right") if eye.name.lower().startswith(side)), None)


def _is_sequence(folder: Path) -> bool:
    frames = find_child(folder, "frames") if _parse_side(folder.parent) else None
    return bool(frames and find_videos(frames))


def read(source: Path, options: ReadOptions, warnings: list[str]) -> Footage:
    """Read one sequence's two videos. A folder with several sequences is refused."""
    sequence, *others = find_sequences(source)
    if others:
        raise Endo4dError(source, f"holds {1 + len(others)} of STIR's sequences", f"name one, such as {sequence}")
    images = open_video(_find_video(sequence, "left"), options, warnings)
    if options.stereo != "none":
        images = images.join_right_eye(open_video(_find_video(sequence, "right"), options, warnings), warnings)
    calibration_file = find_child(sequence.parent.parent, "calib.json")
    view = choose_pinhole(
        images, partial(read_calibration, calibration_file) if calibration_file else None, options, warnings
    )
    return Footage("STIR", images, view)


def _find_video(sequence: Path, side: str) -> Path:
    """Return the sequence's video for the eye `side`, whichever eye's folder `sequence` is in."""
    session, eye = sequence.parent.parent, sequence.parent
    name = side + eye.name[len(_parse_side(eye) or "") :]
    eye_sequence = (
        next((each for each in session.iterdir() if each.name.lower() == name.lower()), session / name) / sequence.name
    )
    if (frames := find_child(eye_sequence, "frames")) is None:
        raise Endo4dError(eye_sequence / "frames", "is missing", "add it, or give --stereo none for the left eye alone")
    return find_single_video(frames)
