"""Find the files that hold the parts of one calibration, such as intrinsics.yml and extrinsics.yml, by their names.

No file is opened here; `reading.py` opens those that it needs.
"""

import re
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from endo4d.data.numbering import find_child, list_visible_files
from endo4d.errors import Endo4dError

SUFFIXES = (".yaml", ".yml", ".xml", ".ini", ".json", ".txt")
Role = Literal["lens", "distortion", "pose", "rotation", "translation"]
"""What a file holds, judging by its name. The last three describe the right eye relative to the left."""

_ROLE_WORDS: dict[Role, set[str]] = {
    "lens": {"intrinsic", "intrinsics", "cameramatrix", "mtx", "k", "m"},
    "distortion": {"distortion", "distortions", "dist", "distcoeffs", "d"},
    "pose": {"extrinsic", "extrinsics"},
    "rotation": {"rotation", "r"},
    "translation": {"translation", "t"},
}
_FILLER_WORDS = {"calib", "calibration", "cam", "camera", "stereo", "matrix", "vector", "params", "parameters"}
_FILLER_WORDS |= {"coef", "coefs", "coeff", "coeffs", "coefficients"}
_OTHER_EYE = {"left": "right", "right": "left"}

# SciKit-Surgery writes many matrices named calib.*.txt, of which the camera matrix is not the first in order.
_USUAL_NAMES = [f"*calib*{suffix}" for suffix in SUFFIXES[:-1]] + ["*calib*intrinsic*.txt", "*calib*.txt"]
_USUAL_NAMES += [name + suffix for name in ("rectify", "intrinsics") for suffix in SUFFIXES]
_USUAL_NAMES += ["left.yaml", "left.yml", "*camchain*.yaml"]
_USUAL_NAMES += [name + suffix for name in ("camera?intrinsics", "camera?matrix", "ost") for suffix in SUFFIXES]


def find_calibration(folder: Path) -> Path | None:
    """Return the folder's calibration file, or one of its parts, if any has a usual name."""
    return find_child(folder, *_USUAL_NAMES)


@dataclass(frozen=True)
class CalibrationFile:
    """One file of a calibration, with what its name says about it."""

    path: Path
    role: Role
    is_role_named: bool
    """False for a name such as left.yaml or stereo.yaml, whose role is only a guess."""
    eye: str | None
    """Either "left" or "right", or None if the name has neither."""
    family: tuple[str, ...]
    """The other words of the name, which all parts of one calibration share: ("scope", "2") of scope2_dist.txt."""

    @classmethod
    def at(cls, path: Path) -> "CalibrationFile":
        """Read the role, the eye and the family from the file's name."""
        stem = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", path.stem).lower()
        stem = re.sub(r"l2r|left[\W_]?(to|2)[\W_]?right", " extrinsics ", stem)
        stem = re.sub(r"camera[\W_]matrix", "cameramatrix", stem)
        eyes = re.findall("left|right", stem)
        words = re.findall(r"[^\W\d_]+|\d+", re.sub("left|right", " ", stem))
        roles = [role for role, names in _ROLE_WORDS.items() if names.intersection(words)]
        default_role: Role = "pose" if "stereo" in words and not eyes else "lens"
        known = _FILLER_WORDS.union(*_ROLE_WORDS.values())
        family = tuple(word for word in words if word not in known)
        return cls(path, roles[0] if roles else default_role, bool(roles), eyes[-1] if eyes else None, family)


class Siblings:
    """The file that the user named, and the files in its folder whose names are of the same family."""

    def __init__(self, path: Path) -> None:
        self.named = CalibrationFile.at(path)
        neighbours = map(CalibrationFile.at, list_visible_files(path.parent, (*SUFFIXES, path.suffix.lower())))
        self.others = [part for part in neighbours if part.family == self.named.family and part.path.name != path.name]

    def find(self, role: Role, eye: str | None = None) -> CalibrationFile | None:
        """Return the file with this role and eye, if any. Two files that fit equally well are refused."""
        if (self.named.role, self.named.eye) == (role, eye):
            return self.named

        def rank(part: CalibrationFile) -> tuple[bool, bool]:
            return part.is_role_named, part.path.suffix.lower() == self.named.path.suffix.lower()

        ranked = sorted((part for part in self.others if (part.role, part.eye) == (role, eye)), key=rank, reverse=True)
        if len(ranked) > 1 and rank(ranked[0]) == rank(ranked[1]):
            cause = f"is part of a calibration whose {role} may be in {ranked[0].path.name} or {ranked[1].path.name}"
            raise Endo4dError(self.named.path, cause, "move the wrong one to another folder")
        return ranked[0] if ranked else None

    def find_other_eye(self, part: CalibrationFile) -> CalibrationFile | None:
        """Return the file whose name is that of `part` with left and right swapped, if any."""
        name = re.sub("left|right", lambda side: _OTHER_EYE[side[0]], part.path.name.lower())
        return next((other for other in self.others if other.path.name.lower() == name and other != part), None)
