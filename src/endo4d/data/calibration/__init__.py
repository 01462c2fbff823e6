"""Calibration files: OpenCV's YAML and XML, JSON, INI, and plain rows of numbers."""

import configparser
import re
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import cv2
import numpy as np
import yaml

from endo4d.data.calibration.ros import ros_calibration as ros_calibration
from endo4d.data.numbers import parse_lone_number
from endo4d.data.optics import Calibration, Lens
from endo4d.data.text import number_rows, numbers_in, parse_json, read_text
from endo4d.errors import Endo4dError

SUFFIXES = (".yaml", ".yml", ".xml", ".ini", ".json", ".txt")
_MAX_BYTES = 2_000_000
_REMEDY = "give camera_matrix and distortion_coefficients or, for stereo, M1, D1, M2, D2, R and T"
_MATRIX = "m", "k", "cameramatrix", "intrinsicmatrix", "intrinsics", "intrinsic", "mtx"
_DISTORTION = "d", "distcoeffs", "distortioncoefficients", "distortion", "dist"
_LEFT, _RIGHT = ("1", "l", "left", ""), ("2", "r", "right")


def read_calibration(path: Path) -> Calibration:
    """Its suffix says which kind it is."""
    text, suffix = read_text(path, _MAX_BYTES).strip(), path.suffix.lower()
    try:
        if suffix == ".txt":
            return _from_rows(path)
        if suffix == ".ini":
            return _from_ini(path, text)
        if suffix == ".xml":
            nodes = ElementTree.fromstring(text)
            return from_mapping(path, {node.tag: node.findtext("data") or node.text or "" for node in nodes})
        return from_mapping(path, parse_json(text, path) if suffix == ".json" else parse_yaml(text))
    except (ValueError, TypeError, RecursionError, configparser.Error, yaml.YAMLError, ElementTree.ParseError) as error:
        raise Endo4dError(path, f"is not a calibration ({' '.join(str(error).split())[:200]})", _REMEDY) from error


def parse_yaml(text: str) -> Any:
    """All values as text. The base loader builds no objects, and passes over OpenCV's tags."""
    return yaml.load(re.sub(r"(?m)^%YAML.*$", "", text).expandtabs(4), yaml.BaseLoader)


def from_mapping(path: Path, content: Any) -> Calibration:
    """From named values in any usual spelling. Raises `ValueError` if they hold no camera."""
    if not isinstance(content, Mapping):
        raise ValueError("it has no named values")
    values = _plain_keys(content)
    values = _plain_keys(values.get("cameracalibration", {})) | values  # as in SCARED's frame data

    def find(names: tuple[str, ...], sides: tuple[str, ...], sizes: range | tuple[int, ...]) -> np.ndarray | None:
        for key in (key for side in sides for name in names for key in (name + side, side + name) if key in values):
            if (numbers := _numbers(values[key])).size in sizes:
                return numbers
            if numbers.size > 1:  # a single k1 or p1 is a distortion term
                raise ValueError(f"{key} has {numbers.size} numbers")
        return None

    def lens(sides: tuple[str, ...]) -> Lens | None:
        if (matrix := find(_MATRIX, sides, (9,))) is None:
            return None
        matrix, distortion = matrix.reshape(3, 3), find(_DISTORTION, sides, range(4, 15))
        found = Lens.of_matrix(matrix.T if matrix[2, :2].any() else matrix, [] if distortion is None else distortion)
        fisheye = values.get("fisheyemodel") in ("1", 1) or values.get("distortionmodel") in ("equidistant", "fisheye")
        return replace(found, model="fisheye") if fisheye else found

    size, left, right = _size(values), lens(_LEFT) or _listed_lens(values), lens(_RIGHT)
    if left is None:
        first, second = find(("p",), ("1",), (12,)), find(("p",), ("2",), (12,))
        if first is None or second is None or not second[0]:
            raise ValueError("it has no camera matrix")
        left, right = (Lens.of_matrix(projection.reshape(3, 4)) for projection in (first, second))
        return Calibration(path, left, right, translation=np.array([second[3] / second[0], 0, 0]), size=size)
    if right is None:
        return Calibration(path, left, size=size)
    rotation = find(("r", "rotation", "om"), ("",), (3, 9))
    translation = find(("t", "translation"), ("",), (3,))
    if rotation is None or translation is None:
        raise ValueError("it has two cameras, but no R and T")
    rotation = cv2.Rodrigues(rotation)[0] if rotation.size == 3 else rotation.reshape(3, 3)
    return Calibration(path, left, right, rotation, translation, size)


def _plain_keys(content: Mapping[Any, Any]) -> dict[str, Any]:
    return {re.sub(r"[\W_]", "", str(key).lower()): value for key, value in content.items()}


def _numbers(value: Any, levels: int = 2) -> np.ndarray:
    if isinstance(value, Mapping):
        value = _plain_keys(value).get("data")
    if not isinstance(value, list):
        return np.array(numbers_in(str(value)))
    if not levels or len(value) > 16:
        raise ValueError("a matrix is too large")
    return np.concatenate([np.empty(0), *(_numbers(item, levels - 1) for item in value)])


def _scalar(values: Mapping[str, Any], *names: str) -> float | None:
    found = next((values[name] for name in names if name in values), None)
    return None if found is None else parse_lone_number(found) if isinstance(found, str) else float(found)


def _size(values: Mapping[str, Any]) -> tuple[int, int] | None:
    if "imagesize" in values:
        width, height = _numbers(values["imagesize"])
    else:
        width, height = _scalar(values, "imagewidth", "width", "resx"), _scalar(values, "imageheight", "height", "resy")
    return (int(width), int(height)) if width and height and max(width, height) < 1e6 else None


def _listed_lens(values: Mapping[str, Any]) -> Lens | None:
    """From single numbers: fx, cx, k1, ... or StereoMIS's fc_x, cc_x, kc_0, ..."""
    fx, fy, cx, cy = (_scalar(values, *names) for names in (("fx", "fcx"), ("fy", "fcy"), ("cx", "ccx"), ("cy", "ccy")))
    if fx is None or cx is None or cy is None:
        return None
    terms = "k1", "k2", "p1", "p2", "k3", "k4", "k5", "k6"
    return Lens(fx, fy or fx, cx, cy, tuple(_scalar(values, f"kc{i}", term) or 0.0 for i, term in enumerate(terms)))


def _from_ini(path: Path, text: str) -> Calibration:
    parser = configparser.ConfigParser(interpolation=None, inline_comment_prefixes=("#", ";"), strict=False)
    parser.read_string("\n".join(["[top]", *map(str.strip, text.splitlines())]))
    sections = {name.lower(): _plain_keys(parser[name]) for name in parser.sections()}
    left, right = (next((v for name, v in sections.items() if side in name), None) for side in ("left", "right"))
    if left is None or right is None:
        return from_mapping(path, {key: value for section in sections.values() for key, value in section.items()})
    lenses = _listed_lens(left), _listed_lens(right)
    pose = [_scalar(right, key) for key in (*(f"r{i}" for i in range(9)), "t0", "t1", "t2")]
    if lenses[0] is None or lenses[1] is None or None in pose:
        raise ValueError("it needs fc_x, cc_x and cc_y for each eye, and R_0 to R_8 and T_0 to T_2 for the right")
    return Calibration(path, lenses[0], lenses[1], np.array(pose[:9]).reshape(3, 3), np.array(pose[9:]), _size(left))


def _from_rows(path: Path) -> Calibration:
    """Three rows of a camera matrix and perhaps one of distortion, or C3VD's eleven numbers."""
    rows = number_rows(path)
    if [len(row) for row in rows] == [11]:
        width, height, cx, cy, *terms = rows[0]
        lens = Lens(terms[0], terms[0], cx, cy, tuple(terms), "omnidirectional")
        return Calibration(path, lens, size=_size({"width": width, "height": height}))
    if len(rows) not in (3, 4) or {len(row) for row in rows[:3]} not in ({3}, {4}):
        raise ValueError("it is not three rows of a camera matrix, with an optional row of distortion")
    is_distortion = len(rows) == 4 and rows[3] != [0, 0, 0, 1]
    return Calibration(path, Lens.of_matrix(np.array(rows[:3]), rows[3] if is_distortion else []))
