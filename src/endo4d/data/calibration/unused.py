"""Judge the values of a calibration that no reader took, in the same way for every format."""

import re
from collections.abc import Iterable
from dataclasses import replace

import numpy as np

from endo4d.data.calibration.values import Entry, NamedValues, plain
from endo4d.data.optics import Calibration
from endo4d.errors import Endo4dError

_EYE = r"(camera[12]?|left|right|l|r)?"
_SHORT_TERM = r"kc?\d+|kc|p[1-4]|s[1-4]|tau[xy]|d\d*|a\d|b[12]|xi|kappa|lambda|omega|alpha[12c]"
_DISTORTION_TERM = re.compile(
    rf"distortion|radial|tangential|prism|skew|stretch|polynom|^{_EYE}(dist(?!ance|orted)|coef|k\d)"
    rf"|^{_EYE}({_SHORT_TERM}){_EYE}$"
)
_OF_A_LENS = re.compile(
    r"dist(?!ance)|coef|poly|fisheye|focal|principal|intrinsic|cameramat|model$|(camera|lens)type$"
    rf"|^{_EYE}(k|[fc]c?[xy]){_EYE}$"
)
_NO_PART_OF_THE_LENS = re.compile(
    r"err|std|sigma|varian|uncertain|^(num|fix|use|is|has|enable|estimate)|flag|guess|initial|inverse|undist|rectified"
    r"|^new|optimal|^cam[2-9]|^camera[3-9]"
)
"""These are settings of the calibrator, figures that it derived, or further cameras."""
_OF_THE_RIGHT_EYE = re.compile(r"right|^camera2")
_OPENCV_TERM_COUNTS = 4, 5, 8, 14
_MOST_NAMED = 8


def check_unused(found: Calibration, files: Iterable[NamedValues]) -> Calibration:
    """Refuse unread distortion terms, and return `found` with a note of other unread keys that may be a lens's."""
    lenses = [lens for lens in (found.left, found.right) if lens]
    read = np.array([0, 1, *(n for lens in lenses for n in (*lens.matrix.flat, lens.skew, *lens.distortion))])
    terms, doubtful = [], []
    for entry in (entry for values in files for entry in values.untaken()):
        numbers = entry.numbers()
        # A lone 1 is no repeat, though a camera matrix has one.
        if numbers and numbers != [1] and np.isclose(np.array(numbers)[:, None], read, rtol=1e-4, atol=0).any(1).all():
            continue
        if _is_distortion_term(entry, is_stereo=found.right is not None):
            terms.append(entry.label)
        elif may_describe_lens(entry) or (found.left.is_pinhole and _looks_like_terms(numbers)):
            doubtful.append(entry.label)
    if terms:
        cause = f"has lens terms that the lens model does not use, so the lens would be wrong: {_listed(terms)}"
        remedy = "name them as docs/calibration.md does, or delete them if they are not this lens's"
        raise Endo4dError(found.subject, cause, remedy)
    notes = list(found.notes)
    if doubtful:
        keys = _listed(doubtful)
        notes.append(
            f"not used, though it may describe the lens: {keys}; docs/calibration.md has the keys that are read"
        )
    if found.right and found.left.is_pinhole != found.right.is_pinhole:
        notes.append(f"only its {'right' if found.left.is_pinhole else 'left'} eye has any distortion")
    return replace(found, notes=tuple(notes))


def may_describe_lens(entry: Entry) -> bool:
    """Return whether its key, or that of its group, is like one that calibrations give to a lens's parameter."""
    return any(pattern.search(plain(key)) for pattern in (_DISTORTION_TERM, _OF_A_LENS) for key in entry.keys[-2:])


def _is_distortion_term(entry: Entry, *, is_stereo: bool) -> bool:
    keys = [plain(key) for key in entry.keys]
    if any(map(_NO_PART_OF_THE_LENS.search, keys)) or (not is_stereo and any(map(_OF_THE_RIGHT_EYE.search, keys))):
        return False
    is_projection = len(entry.numbers()) == 12 and re.fullmatch(r"p\d", keys[-1])
    return bool(entry.numbers()) and not is_projection and any(map(_DISTORTION_TERM.search, keys[-2:]))


def _looks_like_terms(numbers: list[float]) -> bool:
    """Under any name. Sizes, regions and lists of errors have no negative number, and nearly every lens has one."""
    return len(numbers) in _OPENCV_TERM_COUNTS and min(numbers) < 0 and abs(numbers[0]) < 1


def _listed(keys: list[str]) -> str:
    return ", ".join(key[:60] for key in keys[:_MOST_NAMED]) + (", ..." if len(keys) > _MOST_NAMED else "")
