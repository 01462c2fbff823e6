"""The lens of a transforms.json, as nerfstudio and Instant NGP spell it."""

import math
import re
from collections.abc import Iterable
from pathlib import Path

from pydantic import BaseModel, ConfigDict, Field

from endo4d.data.calibration.unused import may_describe_lens
from endo4d.data.calibration.values import NamedValues, plain
from endo4d.data.optics import Calibration, Lens
from endo4d.errors import Endo4dError

_PERSPECTIVE = "OPENCV", "PINHOLE", "SIMPLE_PINHOLE", "SIMPLE_RADIAL", "RADIAL"
_FISHEYE = "OPENCV_FISHEYE"
_TERMS = "k1", "k2", "k3", "k4", "p1", "p2"  # the order of distortion_params, which is not OpenCV's
_OF_A_CAMERA = re.compile(r"^fl[xy]?$|fov|camera(angle|type)|projection|latlong|equirect|ftheta|orthographic|depth")


class LensKeys(BaseModel):
    """They stand at the top of the file, or in each frame."""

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


def frames_camera(
    path: Path, top: LensKeys, frame: LensKeys, size: tuple[int, int], focal: float | None
) -> Calibration:
    """A frame's own keys come before those at the top."""
    own = top.model_copy(update=frame.model_dump(include=set(LensKeys.model_fields), exclude_unset=True))
    width, height = round(own.w or size[0]), round(own.h or size[1])
    fx = own.fl_x or _focal(width, own.x_fov, own.camera_angle_x)
    fy = own.fl_y or (None if own.fl_x else _focal(height, own.y_fov, own.camera_angle_y))
    if (fx := fx or fy or focal) is None:
        raise Endo4dError(path, "has no fl_x or camera_angle_x", "add one, or give --focal")
    # As in COLMAP, the first pixel is centred on (0.5, 0.5).
    cx, cy = (side / 2 - 0.5 if given is None else given - 0.5 for side, given in ((width, own.cx), (height, own.cy)))
    is_fisheye = _is_fisheye(path, own)
    terms, used = _terms(path, own, is_fisheye), _TERMS[:4] if is_fisheye else ("k1", "k2", "p1", "p2", "k3")
    lens = Lens(fx, fy or fx, cx, cy, tuple(terms[name] for name in used), "fisheye" if is_fisheye else "opencv")
    notes = tuple(
        f"{name} = {value:g} is not used, since OpenCV's {'fisheye' if is_fisheye else 'usual'} model has no such term"
        for name, value in terms.items()
        if value and name not in used
    )
    return Calibration(path, lens, size=(width, height), notes=notes)


def unused_keys(parts: Iterable[LensKeys]) -> list[str]:
    """Those that look like a lens's or the depth's, hold something, and are not read."""
    others = {key: value for part in parts for key, value in (part.model_extra or {}).items() if value}
    unused = [key for key in others if _OF_A_CAMERA.search(plain(key))]
    for key, value in others.items():
        try:
            entries = [] if key in unused else NamedValues({key: value}).untaken()
        except ValueError:  # too many values for a lens
            continue
        unused += [entry.label for entry in entries if may_describe_lens(entry)]
    return unused


def _focal(side: int, degrees: float | None, radians: float | None) -> float | None:
    angle = math.radians(degrees) if degrees else radians
    return side / 2 / math.tan(angle / 2) if angle else None


def _is_fisheye(path: Path, keys: LensKeys) -> bool:
    if keys.camera_model is None:
        return bool(keys.is_fisheye)
    if (model := keys.camera_model.upper()) not in (*_PERSPECTIVE, _FISHEYE):
        raise Endo4dError(path, f"has the camera model {keys.camera_model}", f"use OPENCV or {_FISHEYE}")
    if keys.is_fisheye not in (None, model == _FISHEYE):
        raise Endo4dError(path, f"its is_fisheye contradicts its camera_model, {model}", "delete the wrong one")
    return model == _FISHEYE


def _terms(path: Path, keys: LensKeys, is_fisheye: bool) -> dict[str, float]:
    named = {name: getattr(keys, name) for name in _TERMS}
    if not (listed := keys.distortion_params):
        return named
    if len(listed) != len(_TERMS) and not (is_fisheye and len(listed) == 4):
        raise Endo4dError(path, f"its distortion_params has {len(listed)} numbers", f"give {', '.join(_TERMS)}")
    terms = dict(zip(_TERMS, [*listed, 0.0, 0.0], strict=False))
    for name, value in named.items():
        if value and not math.isclose(value, terms[name], rel_tol=1e-3):
            cause = f"its {name} is {value:g}, but {terms[name]:g} in distortion_params"
            raise Endo4dError(path, cause, f"keep one; the list's order is {', '.join(_TERMS)}")
    return terms
