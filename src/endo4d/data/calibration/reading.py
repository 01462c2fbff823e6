"""Read a calibration whole: gather its files, give them to the reader of their format, and check what is left."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

from endo4d.data.calibration import calibu, kalibr, matlab, omnidirectional, opencv, orbslam, ros, stir
from endo4d.data.calibration.parts import in_stated_unit, rig_of
from endo4d.data.calibration.siblings import Part, Siblings, find_calibration
from endo4d.data.calibration.syntax import SYNTAX_ERRORS, content_of
from endo4d.data.calibration.unused import check_unused
from endo4d.data.calibration.values import NamedValues
from endo4d.data.numbering import child
from endo4d.data.optics import Calibration
from endo4d.errors import Endo4dError

_FORMATS = {
    "ROS": ros,
    "Kalibr": kalibr,
    "ORB-SLAM": orbslam,
    "STIR": stir,
    "MATLAB": matlab,
    "C3VD": omnidirectional,
    "Calibu": calibu,
}
"""Each has `matches` and `read`. What none matches is read by OpenCV's names."""
_REMEDY = "give camera_matrix and distortion_coefficients or, for stereo, M1, D1, M2, D2, R and T"


def read_calibration(path: Path, *, stereo: bool = True) -> Calibration:
    """Read the calibration that `path` holds or is a part of. A folder stands for the calibration in it.

    A file's suffix says how it is written, and its keys say whose format it is. What it lacks is taken from the files
    beside it whose names match its own. One eye's file brings the other's only for `stereo` footage.
    """
    path = child(path, "left.yaml", "left.yml") or find_calibration(path) or path
    with _refusing(path):
        return _Gathering(path).read(stereo)


def from_mapping(path: Path, content: Any) -> Calibration:
    """Read named values in any of the formats. Raises `ValueError` if they hold no camera."""
    values = NamedValues(content)
    return check_unused(_read_by_format(path, values), [values])


class _Gathering:
    """One calibration, whose files are opened only as their parts turn out to be lacking."""

    def __init__(self, path: Path) -> None:
        self._path, self._siblings = path, Siblings(path)
        self._opened: dict[Part, NamedValues] = {}
        self._missed: list[str] = []

    def read(self, stereo: bool) -> Calibration:
        named, lens = self._siblings.named, self._lens_part()
        is_of_rig = lens != named and named.role != "distortion"
        values, twin = self._lens_values(lens), self._siblings.other_eye(lens) if stereo or is_of_rig else None
        if stereo and ros.matches(values) and not ros.has_both_eyes(values):
            found = self._read_ros_eyes(lens, twin)
        elif twin and not opencv.has_right_lens(values) and (pose := self._pose_values()):
            found = self._read_eyes(*((lens, twin) if lens.eye == "left" else (twin, lens)), pose)
        else:
            lacks_pose = not _format_of(values) and opencv.has_right_lens(values) and not opencv.has_pose(values)
            if lacks_pose and (pose := self._pose_values()):
                values.include(pose)
            found = _read_by_format(self._path, values)
            if stereo and not found.right and (other := twin or self._unopened("pose")):
                remedy = "for mm, give both eyes' lenses, and R and T"
                self._missed.append(f"{other.path.name} is not used, since the files make no stereo rig; {remedy}")
        if is_of_rig and not found.right:
            raise ValueError(f"it says how two eyes lie, but {lens.path.name} has only one lens")
        others = " and ".join(part.path.name for part in self._opened if part != named)
        about = ", ".join(filter(None, [found.format, others and f"with {others}"])) or None
        return check_unused(replace(found, format=about, notes=(*found.notes, *self._missed)), self._opened.values())

    def _open(self, part: Part) -> NamedValues:
        if part not in self._opened:
            with _refusing(part.path):
                self._opened[part] = NamedValues(content_of(part.path, part.role))
        return self._opened[part]

    def _unopened(self, role: str) -> Part | None:
        return next((part for part in self._siblings.others if part.role == role and part not in self._opened), None)

    def _lens_part(self) -> Part:
        """Return the file with the camera matrix: the named one, unless that holds only distortion or a pose."""
        named = self._siblings.named
        values = self._open(named)
        is_part = named.is_role_named or opencv.has_pose(values)
        if named.role == "lens" or not is_part or _format_of(values) or opencv.has_lens(values):
            return named
        return self._siblings.find("lens", named.eye) or self._siblings.find("lens", "left") or named

    def _lens_values(self, lens: Part) -> NamedValues:
        """Return a lens's values, with those of its distortion file if it states no distortion itself."""
        values, is_asked_for = self._open(lens), self._siblings.named.role == "distortion"
        if not is_asked_for and (_format_of(values) or opencv.has_distortion(values)):
            return values
        if (part := self._siblings.find("distortion", lens.eye)) is None:
            if other := self._unopened("distortion"):
                self._missed.append(f"{other.path.name} is not used, since it is not named for the same eye")
        elif part != lens:
            if not opencv.has_distortion(terms := self._open(part)):
                raise Endo4dError(part.path, "has no distortion terms", "name them distortion_coefficients")
            values.include(terms)
        return values

    def _pose_values(self) -> NamedValues | None:
        """Return the values of the file with R and T, or of a file for each."""
        if pose := self._siblings.find("pose"):
            return self._open(pose)
        rotation, translation = self._siblings.find("rotation"), self._siblings.find("translation")
        if not (rotation and translation):
            return None
        self._open(rotation).include(self._open(translation))
        return self._open(rotation)

    def _read_eyes(self, left: Part, right: Part, pose: NamedValues) -> Calibration:
        first, second = (_read_by_format(self._path, self._lens_values(eye)) for eye in (left, right))
        if first.size != second.size:
            raise ValueError("its eyes have different image sizes")
        return in_stated_unit(rig_of(self._path, (first.left, second.left), *opencv.read_pose(pose), first.size), pose)

    def _read_ros_eyes(self, eye: Part, twin: Part | None) -> Calibration:
        values = self._open(eye)
        if twin is None:
            remedy = "put both eyes' files in one folder, as left.yaml and right.yaml"
            if ros.offset(values).any():
                raise Endo4dError(self._path, "is the right eye's half of a ROS calibration", remedy)
            self._missed.append(f"it is for one eye, and is used for both; for mm, {remedy}")
            return _read_by_format(self._path, values)
        others = self._open(twin)
        with _refusing(twin.path):
            ros.read(twin.path, others), ros.offset(others)
        rig = ros.read_pair(self._path, *((values, others) if eye.eye == "left" else (others, values)))
        return replace(rig, format="ROS")


def _format_of(values: NamedValues) -> str | None:
    return next((name for name, reader in _FORMATS.items() if reader.matches(values)), None)


def _read_by_format(path: Path, values: NamedValues) -> Calibration:
    name = _format_of(values)
    return replace(_FORMATS.get(name or "", opencv).read(path, values), format=name)


@contextmanager
def _refusing(path: Path) -> Iterator[None]:
    try:
        yield
    except SYNTAX_ERRORS as error:
        cause = f"cannot be read as a calibration ({' '.join(str(error).split())[:200]})"
        raise Endo4dError(path, cause, _REMEDY) from error
