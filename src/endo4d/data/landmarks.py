"""Reads the landmarks that register a mesh to the video, each of which pairs a 3D point with a pixel.

They come as one table, or as 3D Slicer's markups beside a table of pixels.
"""

import csv
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import numpy as np
from jaxtyping import Float
from pydantic import BaseModel, FiniteFloat

from endo4d.data.meshes import Space
from endo4d.data.pixel_table import POINT_ALIASES, read_pixel_table
from endo4d.data.table import Row, make_point_limit_check
from endo4d.data.text import read_json, read_text, validate_content
from endo4d.errors import Endo4dError

MAX_LANDMARKS = 1000
_MARKUP_SUFFIXES = ".json", ".fcsv"
_FORMATS_REMEDY = "give one table of point,frame,x,y,X,Y,Z, or 3D Slicer's markups and then a table of point,frame,x,y"


@dataclass(frozen=True, eq=False)
class Landmarks:
    """Named correspondences between 3D points of a mesh and pixels in given frames."""

    path: Path
    """The table that holds the pixels."""
    names: list[str]
    frames: Float[np.ndarray, " landmark"]
    pixels: Float[np.ndarray, "landmark 2"]
    positions: Float[np.ndarray, "landmark 3"]
    """The 3D positions, in millimetres."""
    space: Space | None
    """The anatomical axes of the 3D positions; None if they are in the mesh's own axes."""


class _ControlPoint(BaseModel):
    label: str = ""
    position: tuple[FiniteFloat, FiniteFloat, FiniteFloat] | Literal[""] = ""
    positionStatus: str = "defined"


class _Markup(BaseModel):
    coordinateSystem: Space = "LPS"
    coordinateUnits: Literal["mm"] | tuple[Literal["mm"], str, str] = "mm"
    controlPoints: list[_ControlPoint] = []


class _MarkupsFile(BaseModel):
    markups: list[_Markup]


def read_landmarks(paths: Sequence[Path]) -> Landmarks:
    """Read one table and any markups, which are paired with its rows by name, in any letter case.

    Markups without a row are not used.
    """
    markups = [path for path in paths if path.suffix.lower() in _MARKUP_SUFFIXES]
    if len(tables := [path for path in paths if path not in markups]) != 1:
        raise Endo4dError("--landmarks", "has several tables" if tables else "has no pixels", _FORMATS_REMEDY)
    rows = read_pixel_table(
        tables[0], ["point", "frame", "x", "y"], [], POINT_ALIASES, make_point_limit_check(MAX_LANDMARKS)
    )
    names = [row.text("point") for row in rows]
    for index, row in enumerate(rows):
        if names[index].casefold() in map(str.casefold, names[:index]):
            raise row.error(f"landmark {names[index]} has an earlier row", "give each one row")
    if markups:
        markup_points = [
            each for path in markups for each in (_read_fcsv if path.suffix.lower() == ".fcsv" else _read_json)(path)
        ]
        positions = [_find_markup_position(row, markup_points) for row in rows]
    elif {"X", "Y", "z"} <= set(rows[0].cells):  # headers are read in lower case, except where X and Y clash with x, y
        positions = [[row.number(axis) for axis in "XYz"] for row in rows]
    else:
        raise Endo4dError(tables[0], "has no columns X, Y and Z", _FORMATS_REMEDY)
    numbers = np.array([[row.number(column) for column in ("frame", "x", "y")] for row in rows])
    return Landmarks(tables[0], names, numbers[:, 0], numbers[:, 1:], np.array(positions), "LPS" if markups else None)


def convert_anatomical_axes(
    positions: Float[np.ndarray, "*n 3"], given: Space, wanted: Space
) -> Float[np.ndarray, "*n 3"]:
    """Convert 3D positions between the anatomical conventions LPS and RAS, which differ in the signs of x and y."""
    return positions * ((1, 1, 1) if given == wanted else (-1, -1, 1))


def _find_markup_position(row: Row, markup_points: list[tuple[str, np.ndarray]]) -> list[float]:
    name = row.text("point")
    if (
        len(found := [position for label, position in markup_points if label.strip().casefold() == name.casefold()])
        != 1
    ):
        labels = ", ".join(label for label, _ in markup_points[:8])
        raise row.error(f"the markups have {len(found) or 'no'} points named {name}", f"use their labels ({labels})")
    return found[0].tolist()


def _read_json(path: Path) -> list[tuple[str, np.ndarray]]:
    """Return each placed point's label and position in LPS."""
    markups = validate_content(_MarkupsFile, read_json(path), path, "save it from 3D Slicer, as markups in mm").markups
    return [
        (point.label, convert_anatomical_axes(np.array(point.position), markup.coordinateSystem, "LPS"))
        for markup in markups
        for point in markup.controlPoints
        if point.position and point.positionStatus == "defined"
    ]


def _read_fcsv(path: Path) -> list[tuple[str, np.ndarray]]:
    """Return each point's label and position in LPS. Slicer writes id, x, y, z and, eight cells on, the label."""
    lines = [line.strip() for line in read_text(path).splitlines()]
    stated = re.search(r"(?im)^#\s*CoordinateSystem\s*=\s*(LPS|RAS|0|1)\b", "\n".join(lines))
    if not stated:
        raise Endo4dError(path, "does not say whether it is in LPS or RAS", "save it from 3D Slicer")
    space: Space = "LPS" if stated[1].upper() in ("LPS", "1") else "RAS"
    try:
        rows = csv.reader(line for line in lines if line.strip(",") and not line.startswith("#"))
        points = [(row[11], np.array(row[1:4], float)) for row in rows]
    except (IndexError, ValueError, csv.Error):
        raise Endo4dError(path, "has a row that is no point", "save it from 3D Slicer") from None
    return [
        (label, convert_anatomical_axes(position, space, "LPS"))
        for label, position in points
        if np.isfinite(position).all()
    ]
