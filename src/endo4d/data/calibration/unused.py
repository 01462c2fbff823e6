"""Check the keys of a calibration that no reader used, so that a misspelt distortion term is not silently dropped.

`reading.py` runs this last, in the same way for every format.
"""

import re
from collections.abc import Iterable
from dataclasses import replace

import numpy as np

from endo4d.data.calibration.options import CALIBRATION_FILES
from endo4d.data.calibration.values import Entry, NamedValues, normalise_key
from endo4d.data.optics import Calibration
from endo4d.errors import Endo4dError

_EYE_TAG = r"(camera[12]?|left|right|l|r)?"
_SHORT_TERM = r"kc?\d+|kc|p[1-4]|s[1-4]|tau[xy]|d\d*|a\d|b[12]|xi|kappa|lambda|omega|alpha[12c]"
_DISTORTION_TERM = re.compile(
    rf"distortion|radial|tangential|prism|skew|stretch|polynom|^{_EYE_TAG}(dist(?!ance|orted)|coef|k\d)"
    rf"|^{_EYE_TAG}({_SHORT_TERM}){_EYE_TAG}$"
)
"""Matches the keys that are almost certainly distortion terms."""
_LENS_KEY = re.compile(
    r"dist(?!ance)|coef|poly|fisheye|focal|principal|intrinsic|cameramat|model$|(camera|lens)type$"
    rf"|^{_EYE_TAG}(k|[fc]c?[xy]){_EYE_TAG}$"
)
"""Matches the keys that may be other parameters of a lens."""
_NON_LENS_KEY = re.compile(
    r"err|std|sigma|varian|uncertain|^(num|fix|use|is|has|enable|estimate)|flag|guess|initial|inverse|undist|rectified"
    r"|^new|optimal|^cam[2-9]|^camera[3-9]"
)
"""Matches the calibrator's settings, the figures that it derived, and further cameras."""
_RIGHT_EYE_KEY = re.compile(r"right|^camera2")
_OPENCV_TERM_COUNTS = 4, 5, 8, 14


def check_unused(calibration: Calibration, files: Iterable[NamedValues]) -> Calibration:
    """Refuse unread distortion terms, and return the calibration with a note on other unread lens-like keys."""
    lenses = [lens for lens in (calibration.left, calibration.right) if lens]
    known_numbers = np.array([0, 1, *(n for lens in lenses for n in (*lens.matrix.flat, lens.skew, *lens.distortion))])
    term_keys, suspect_keys = [], []
    for entry in (entry for values in files for entry in values.list_unused()):
        numbers = entry.as_list()
        # Skip what only repeats numbers that were read. A lone 1 does not count, though a camera matrix has one.
        if (
            numbers
            and numbers != [1]
            and np.isclose(
                np.array(numbers)[:, None], known_numbers, rtol=CALIBRATION_FILES.repeat_tolerance_fraction, atol=0
            )
            .any(1)
            .all()
        ):
            continue
        if _is_distortion_term(entry, is_stereo=calibration.right is not None):
            term_keys.append(entry.label)
        elif may_describe_lens(entry) or (calibration.left.is_pinhole and _is_like_distortion_list(numbers)):
            suspect_keys.append(entry.label)
    if term_keys:
        cause = (
            f"has lens terms that the lens model does not use, so the lens would be wrong: {_format_keys(term_keys)}"
        )
        remedy = "name them as docs/reference/formats.md does, or delete them if they are not this lens's"
        raise Endo4dError(calibration.subject, cause, remedy)
    notes = list(calibration.notes)
    if suspect_keys:
        keys = _format_keys(suspect_keys)
        notes.append(f"not used, though it may describe the lens: {keys}; see docs/reference/formats.md")
    if calibration.right and calibration.left.is_pinhole != calibration.right.is_pinhole:
        notes.append(f"only its {'right' if calibration.left.is_pinhole else 'left'} eye has any distortion")
    return replace(calibration, notes=tuple(notes))


def may_describe_lens(entry: Entry) -> bool:
    """Return whether the entry's key, or its group's key, resembles the name of a lens parameter."""
    return any(
        pattern.search(normalise_key(key)) for pattern in (_DISTORTION_TERM, _LENS_KEY) for key in entry.keys[-2:]
    )


def _is_distortion_term(entry: Entry, *, is_stereo: bool) -> bool:
    keys = [normalise_key(key) for key in entry.keys]
    if any(map(_NON_LENS_KEY.search, keys)) or (not is_stereo and any(map(_RIGHT_EYE_KEY.search, keys))):
        return False
    is_projection = len(entry.as_list()) == 12 and re.fullmatch(r"p\d", keys[-1])
    return bool(entry.as_list()) and not is_projection and any(map(_DISTORTION_TERM.search, keys[-2:]))


def _is_like_distortion_list(numbers: list[float]) -> bool:
    """Return whether the numbers resemble a list of distortion terms, whatever their key.

    Sizes, regions and lists of errors have no negative number, and nearly every lens has one.
    """
    return len(numbers) in _OPENCV_TERM_COUNTS and min(numbers) < 0 and abs(numbers[0]) < 1


def _format_keys(keys: list[str]) -> str:
    return ", ".join(key[:60] for key in keys[: CALIBRATION_FILES.max_listed_keys]) + (
        ", ..." if len(keys) > CALIBRATION_FILES.max_listed_keys else ""
    )
