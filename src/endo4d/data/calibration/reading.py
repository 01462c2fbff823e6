"""Read a whole calibration: gather its files, pass their values to their format's reader, and check the unread keys.

The layout readers and `--calibration` both come through `read_calibration`. A calibration may be split over files whose
names give each a role: lens, distortion, or the right eye's pose. The "named" file is the one that the caller gave.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

from endo4d.data.calibration import calibu, kalibr, matlab, omnidirectional, opencv, orbslam, ros, stir
from endo4d.data.calibration.common import apply_length_unit, make_rig
from endo4d.data.calibration.siblings import CalibrationFile, Siblings, find_calibration
from endo4d.data.calibration.syntax import SYNTAX_ERRORS, parse_file
from endo4d.data.calibration.unused import check_unused
from endo4d.data.calibration.values import NamedValues
from endo4d.data.numbering import find_child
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
"""Each module has `matches` and `read`. Values that no format matches are read by `opencv`."""
_REMEDY = "give camera_matrix and distortion_coefficients or, for stereo, M1, D1, M2, D2, R and T"


def read_calibration(path: Path, *, stereo: bool = True) -> Calibration:
    """Read the calibration that `path` holds or is a part of. A folder stands for the calibration in it.

    A file's suffix decides its syntax, and its keys decide its format. Missing parts are taken from the files beside it
    that have related names. Given one eye's file, the other eye's is read only for `stereo` footage.
    """
    path = find_child(path, "left.yaml", "left.yml") or find_calibration(path) or path
    with _report_errors_for(path):
        return _CalibrationAssembler(path).read(stereo)


def from_mapping(path: Path, content: Any) -> Calibration:
    """Read a calibration from already parsed values, in any format. Raises `ValueError` if they hold no camera."""
    values = NamedValues(content)
    return check_unused(_read_by_format(path, values), [values])


class _CalibrationAssembler:
    """Assembles one calibration from its files, opening each only when its part turns out to be missing."""

    def __init__(self, path: Path) -> None:
        self._path, self._siblings = path, Siblings(path)
        self._opened: dict[CalibrationFile, NamedValues] = {}
        self._notes: list[str] = []

    def read(self, stereo: bool) -> Calibration:
        """Return the calibration, with notes on the related files and the keys that were not used."""
        named, lens = self._siblings.named, self._find_lens_file()
        is_pose_file = lens != named and named.role != "distortion"
        values, other_eye = (
            self._load_lens_values(lens),
            self._siblings.find_other_eye(lens) if stereo or is_pose_file else None,
        )
        if stereo and ros.matches(values) and not ros.has_both_eyes(values):
            calibration = self._read_ros_eyes(lens, other_eye)
        elif other_eye and not opencv.has_right_lens(values) and (pose := self._load_pose_values()):
            calibration = self._read_eyes(*((lens, other_eye) if lens.eye == "left" else (other_eye, lens)), pose)
        else:
            lacks_pose = not _detect_format(values) and opencv.has_right_lens(values) and not opencv.has_pose(values)
            if lacks_pose and (pose := self._load_pose_values()):
                values.include(pose)
            calibration = _read_by_format(self._path, values)
            if stereo and not calibration.right and (unused_file := other_eye or self._find_unopened("pose")):
                remedy = "for mm, give both eyes' lenses, and R and T"
                self._notes.append(f"{unused_file.path.name} is not used, since the files make no stereo rig; {remedy}")
        if is_pose_file and not calibration.right:
            raise ValueError(f"it says how two eyes lie, but {lens.path.name} has only one lens")
        other_names = " and ".join(part.path.name for part in self._opened if part != named)
        description = ", ".join(filter(None, [calibration.format, other_names and f"with {other_names}"])) or None
        return check_unused(
            replace(calibration, format=description, notes=(*calibration.notes, *self._notes)), self._opened.values()
        )

    def _open(self, part: CalibrationFile) -> NamedValues:
        if part not in self._opened:
            with _report_errors_for(part.path):
                self._opened[part] = NamedValues(parse_file(part.path, part.role))
        return self._opened[part]

    def _find_unopened(self, role: str) -> CalibrationFile | None:
        return next((part for part in self._siblings.others if part.role == role and part not in self._opened), None)

    def _find_lens_file(self) -> CalibrationFile:
        """Return the file with the camera matrix: the named one, unless that holds only distortion or a pose."""
        named = self._siblings.named
        values = self._open(named)
        is_part = named.is_role_named or opencv.has_pose(values)
        if named.role == "lens" or not is_part or _detect_format(values) or opencv.has_lens(values):
            return named
        return self._siblings.find("lens", named.eye) or self._siblings.find("lens", "left") or named

    def _load_lens_values(self, lens: CalibrationFile) -> NamedValues:
        """Return a lens file's values, joined by those of its distortion file if it states no distortion itself."""
        values, is_distortion_given = self._open(lens), self._siblings.named.role == "distortion"
        if not is_distortion_given and (_detect_format(values) or opencv.has_distortion(values)):
            return values
        if (part := self._siblings.find("distortion", lens.eye)) is None:
            if other := self._find_unopened("distortion"):
                self._notes.append(f"{other.path.name} is not used, since it is not named for the same eye")
        elif part != lens:
            if not opencv.has_distortion(terms := self._open(part)):
                raise Endo4dError(part.path, "has no distortion terms", "name them distortion_coefficients")
            values.include(terms)
        return values

    def _load_pose_values(self) -> NamedValues | None:
        """Return the values of the file with R and T, or of one file for each; None if there are no such files."""
        if pose := self._siblings.find("pose"):
            return self._open(pose)
        rotation, translation = self._siblings.find("rotation"), self._siblings.find("translation")
        if not (rotation and translation):
            return None
        self._open(rotation).include(self._open(translation))
        return self._open(rotation)

    def _read_eyes(self, left: CalibrationFile, right: CalibrationFile, pose: NamedValues) -> Calibration:
        """Read a stereo rig from one lens file for each eye, and the values of their relative pose."""
        first, second = (_read_by_format(self._path, self._load_lens_values(eye)) for eye in (left, right))
        if first.size != second.size:
            raise ValueError("its eyes have different image sizes")
        return apply_length_unit(
            make_rig(self._path, (first.left, second.left), *opencv.read_pose(pose), first.size), pose
        )

    def _read_ros_eyes(self, eye: CalibrationFile, other_eye: CalibrationFile | None) -> Calibration:
        """Read a stereo rig from two ROS files, or one lens if the other eye's file is missing."""
        values = self._open(eye)
        if other_eye is None:
            remedy = "put both eyes' files in one folder, as left.yaml and right.yaml"
            if ros.read_rectified_translation(values).any():
                raise Endo4dError(self._path, "is the right eye's half of a ROS calibration", remedy)
            self._notes.append(f"it is for one eye, and is used for both; for mm, {remedy}")
            return _read_by_format(self._path, values)
        other_values = self._open(other_eye)
        with _report_errors_for(other_eye.path):  # read it alone first, so that an error in it names the right file
            ros.read(other_eye.path, other_values), ros.read_rectified_translation(other_values)
        rig = ros.read_pair(self._path, *((values, other_values) if eye.eye == "left" else (other_values, values)))
        return replace(rig, format="ROS")


def _detect_format(values: NamedValues) -> str | None:
    return next((name for name, reader in _FORMATS.items() if reader.matches(values)), None)


def _read_by_format(path: Path, values: NamedValues) -> Calibration:
    name = _detect_format(values)
    return replace(_FORMATS.get(name or "", opencv).read(path, values), format=name)


@contextmanager
def _report_errors_for(path: Path) -> Iterator[None]:
    """Turn a parser's or a reader's error into an `Endo4dError` that names `path`."""
    try:
        yield
    except SYNTAX_ERRORS as error:
        cause = f"cannot be read as a calibration ({' '.join(str(error).split())[:200]})"
        raise Endo4dError(path, cause, _REMEDY) from error
