"""Read the lens of a transforms.json, in the keys of nerfstudio and Instant NGP, for `nerfstudio.py`."""

import math
import re
from collections.abc import Iterable
from pathlib import Path

from pydantic import BaseModel, ConfigDict, Field

from endo4d.data.calibration.unused import may_describe_lens
from endo4d.data.calibration.values import NamedValues, normalise_key
from endo4d.data.optics import Calibration, Lens
from endo4d.errors import Endo4dError

_PERSPECTIVE_MODELS = "OPENCV", "PINHOLE", "SIMPLE_PINHOLE", "SIMPLE_RADIAL", "RADIAL"
_FISHEYE_MODEL = "OPENCV_FISHEYE"
_TERM_NAMES = "k1", "k2", "k3", "k4", "p1", "p2"  # the order of distortion_params, which is not OpenCV's
_CAMERA_KEY = re.compile(r"^fl[xy]?$|fov|camera(angle|type)|projection|latlong|equirect|ftheta|orthographic|depth")


class LensKeys(BaseModel):
    """The keys that describe a lens, which may stand at the top of the file or in each frame."""

    model_config = ConfigDict(extra="allow")

    fl_x: float | None = None
    fl_y: float | None = None
    cx: float | None = None
    cy: float | None = None
    w: float | None = Field(None, gt=0, lt=1e6)
    h: float | None = Field(None, gt=0, lt=1e6)
    camera_angle_x: float | None = Field(None, gt=0, lt=math.pi)
    camera_angle_y: float | None = Field(None, gt=0, lt=math.pi)
    x_fov: float | None = Field(None, gt=0, lt=180)
    y_fov: float | None = Field(None, gt=0, lt=180)
    camera_model: str | None = None
    is_fisheye: bool | None = None
    distortion_params: list[float] | None = None
    k1: float = 0.0
    k2: float = 0.0
    k3: float = 0.0
    k4: float = 0.0
    p1: float = 0.0
    p2: float = 0.0


def read_frame_camera(
    path: Path, top: LensKeys, frame: LensKeys, size: tuple[int, int], focal: float | None
) -> Calibration:
    """Return one frame's calibration. The frame's own keys override those at the top of the file.

    `size` and `focal` are used only if the file gives none.
    """
    keys = top.model_copy(update=frame.model_dump(include=set(LensKeys.model_fields), exclude_unset=True))
    width, height = round(keys.w or size[0]), round(keys.h or size[1])
    fx = keys.fl_x or _convert_fov_to_focal(width, keys.x_fov, keys.camera_angle_x)
    fy = keys.fl_y or (None if keys.fl_x else _convert_fov_to_focal(height, keys.y_fov, keys.camera_angle_y))
    if (fx := fx or fy or focal) is None:
        raise Endo4dError(path, "has no fl_x or camera_angle_x", "add one, or give --focal")
    # As in COLMAP, the first pixel is centred on (0.5, 0.5).
    cx, cy = (side / 2 - 0.5 if given is None else given - 0.5 for side, given in ((width, keys.cx), (height, keys.cy)))
    is_fisheye = _is_fisheye(path, keys)
    terms, used = (
        _read_distortion(path, keys, is_fisheye),
        _TERM_NAMES[:4] if is_fisheye else ("k1", "k2", "p1", "p2", "k3"),
    )
    lens = Lens(fx, fy or fx, cx, cy, tuple(terms[name] for name in used), "fisheye" if is_fisheye else "opencv")
    notes = tuple(
        f"{name} = {value:g} is not used, since OpenCV's {'fisheye' if is_fisheye else 'usual'} model has no such term"
        for name, value in terms.items()
        if value and name not in used
    )
    return Calibration(path, lens, size=(width, height), notes=notes)


def find_unused_keys(parts: Iterable[LensKeys]) -> list[str]:
    """Return the non-empty keys that are not read, but whose names suggest that they describe the lens or the depth."""
    extras = {key: value for part in parts for key, value in (part.model_extra or {}).items() if value}
    unused = [key for key in extras if _CAMERA_KEY.search(normalise_key(key))]
    for key, value in extras.items():
        try:
            entries = [] if key in unused else NamedValues({key: value}).list_unused()
        except ValueError:  # too many values for a lens
            continue
        unused += [entry.label for entry in entries if may_describe_lens(entry)]
    return unused


def _convert_fov_to_focal(side: int, degrees: float | None, radians: float | None) -> float | None:
    """Return the focal length in pixels for a field of view across `side` pixels, or None if no angle is given."""
    angle = math.radians(degrees) if degrees else radians
    return side / 2 / math.tan(angle / 2) if angle else None


def _is_fisheye(path: Path, keys: LensKeys) -> bool:
    if keys.camera_model is None:
        return bool(keys.is_fisheye)
    if (model := keys.camera_model.upper()) not in (*_PERSPECTIVE_MODELS, _FISHEYE_MODEL):
        raise Endo4dError(path, f"has the camera model {keys.camera_model}", f"use OPENCV or {_FISHEYE_MODEL}")
    if keys.is_fisheye not in (None, model == _FISHEYE_MODEL):
        raise Endo4dError(path, f"its is_fisheye contradicts its camera_model, {model}", "delete the wrong one")
    return model == _FISHEYE_MODEL


def _read_distortion(path: Path, keys: LensKeys, is_fisheye: bool) -> dict[str, float]:
    """Return the distortion terms by name, refusing single keys that contradict `distortion_params`."""
    named = {name: getattr(keys, name) for name in _TERM_NAMES}
    if not (listed := keys.distortion_params):
        return named
    if len(listed) != len(_TERM_NAMES) and not (is_fisheye and len(listed) == 4):
        raise Endo4dError(path, f"its distortion_params has {len(listed)} numbers", f"give {', '.join(_TERM_NAMES)}")
    terms = dict(zip(_TERM_NAMES, [*listed, 0.0, 0.0], strict=False))
    for name, value in named.items():
        if value and not math.isclose(value, terms[name], rel_tol=1e-3):
            cause = f"its {name} is {value:g}, but {terms[name]:g} in distortion_params"
            raise Endo4dError(path, cause, f"keep one; the list's order is {', '.join(_TERM_NAMES)}")
    return terms
