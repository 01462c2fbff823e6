"""A lens or a rig from views of a board, by OpenCV, and how far it can be trusted."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal

import cv2
import numpy as np
from jaxtyping import Bool, Float

from endo4d.data.optics import Calibration, Lens, Size
from endo4d.errors import Endo4dError, first_line
from endo4d.estimate.lens.board import Sighting
from endo4d.estimate.lens.views import BoardViews

LensModel = Literal["opencv", "fisheye"]
_LEAST_VIEWS, _ENOUGH_VIEWS = 3, 10
_ENOUGH_COVERAGE, _ENOUGH_TILT_DEGREES, _LARGE_ERROR_PX = 0.6, 20, 1.0
_MORE_VIEWS = "film the board tilted to each side, near and far, and in every part of the picture"


@dataclass(frozen=True, eq=False)
class Solved:
    calibration: Calibration
    """Its translation is in squares."""
    error: float
    """Root mean square distance of the corners from where the result puts them, in pixels."""
    views: int
    coverage: float
    """The share of the picture within the outline of all corners, in the eye that has less."""
    tilt: float
    """The largest angle between two views of the board, in degrees."""


@dataclass(frozen=True, eq=False)
class _Eye:
    lens: Lens
    errors: Float[np.ndarray, " view"]
    normals: Float[np.ndarray, "view 3"]


def solve(found: BoardViews, model: LensModel, warnings: list[str]) -> Solved:
    """Views that fit far worse than the rest, as blurred ones do, are left out."""
    subject, size, views = found.images.subject, found.images.size, found.views
    if len(views) < _LEAST_VIEWS:
        cause = f"shows the board in only {len(views)} distinct view(s), and a lens needs {_LEAST_VIEWS} or more"
        raise Endo4dError(subject, cause, _MORE_VIEWS)
    try:
        eyes = [_eye(sightings, size, model) for sightings in zip(*views, strict=True)]
        errors = np.max([eye.errors for eye in eyes], 0)
        if _LEAST_VIEWS <= (good := errors <= max(3 * float(np.median(errors)), 0.5)).sum() < len(views):
            views = [view for view, is_good in zip(views, good, strict=True) if is_good]
            eyes = [_eye(sightings, size, model) for sightings in zip(*views, strict=True)]
        rig, error = Calibration(subject, eyes[0].lens, size=size), _rms([eye.errors for eye in eyes])
        if len(eyes) == 2:
            alone, (rig, error) = error, _rig(replace(rig, right=eyes[1].lens), views)
            if error > max(2 * alone, 0.3):
                cause = f"each eye alone fits to {alone:.2f} px, but the pair only to {error:.2f} px"
                warnings.append(
                    f"{subject}: {cause}, so the eyes may be out of step; hold the board still in each view"
                )
    except cv2.error as failure:
        raise Endo4dError(subject, f"no lens fits these views ({first_line(failure)})", _MORE_VIEWS) from failure
    coverage = min(map(_coverage, zip(*views, strict=True), found.lit))
    tilt = float(np.degrees(np.arccos(min(np.abs(eyes[0].normals @ eyes[0].normals.T).min(), 1))))
    solved = Solved(rig, error, len(views), coverage, tilt)
    warnings += [f"{subject}: {doubt}" for doubt in _doubts(solved, model)]
    return solved


def _doubts(solved: Solved, model: LensModel) -> list[str]:
    doubts = []
    if solved.views < _ENOUGH_VIEWS:
        doubts.append(f"only {solved.views} distinct views, where {_ENOUGH_VIEWS} or more are wanted; {_MORE_VIEWS}")
    if solved.coverage < _ENOUGH_COVERAGE:
        cause = f"the corners cover only {solved.coverage:.0%} of the picture, so distortion beyond them is a guess"
        doubts.append(f"{cause}; move the board to the edges too")
    if solved.tilt < _ENOUGH_TILT_DEGREES:
        cause = f"the board's tilt varies by only {solved.tilt:.0f} degrees, so the focal length may be far off"
        doubts.append(f"{cause}, however small the error; tilt it by 30 degrees to each side")
    if solved.error > _LARGE_ERROR_PX:
        other = ", or try --model fisheye" if model == "opencv" else ""
        doubts.append(f"a reprojection error of {solved.error:.2f} px is large; use a flat board, held still{other}")
    return doubts


def _rms(errors: Sequence[Float[np.ndarray, " n"]]) -> float:
    return float(np.sqrt(np.mean(np.concatenate(errors) ** 2)))


def _eye(sightings: Sequence[Sighting], size: Size, model: LensModel) -> _Eye:
    _, matrix, terms, turns, shifts = cv2.calibrateCamera(
        [seen.places for seen in sightings], [seen.pixels for seen in sightings], size, None, None
    )
    if model == "fisheye":
        places = [seen.places[None].astype(np.float64) for seen in sightings]
        pixels = [seen.pixels[None].astype(np.float64) for seen in sightings]
        names = "USE_INTRINSIC_GUESS", "RECOMPUTE_EXTRINSIC", "FIX_SKEW"
        home = cv2.fisheye if hasattr(cv2.fisheye, "CALIB_FIX_SKEW") else cv2  # OpenCV 5 moved them
        flags = sum(getattr(home, "CALIB_" + name) for name in names)
        _, matrix, terms, turns, shifts = cv2.fisheye.calibrate(places, pixels, size, matrix, np.zeros(4), flags=flags)
    lens = replace(Lens.of_matrix(matrix, terms), model=model)
    poses = zip(sightings, turns, shifts, strict=True)
    errors = [_rms([_misses(lens, seen, turn, shift)]) for seen, turn, shift in poses]
    return _Eye(lens, np.array(errors), np.array([cv2.Rodrigues(turn)[0][:, 2] for turn in turns]))


def _misses(lens: Lens, seen: Sighting, turn: np.ndarray, shift: np.ndarray) -> Float[np.ndarray, " corner"]:
    project = cv2.fisheye.projectPoints if lens.model == "fisheye" else cv2.projectPoints
    pixels = project(seen.places[None].astype(np.float64), turn, shift, lens.matrix, lens.coefficients)[0]
    return np.linalg.norm(pixels.reshape(-1, 2) - seen.pixels, axis=1)


def _rig(rig: Calibration, views: Sequence[tuple[Sighting, ...]]) -> tuple[Calibration, float]:
    """Usual lenses are refined with the rig. Fisheyes are held, and their error is then in undistorted pixels."""
    assert rig.right and rig.size
    lenses, is_held = (rig.left, rig.right), rig.left.model == "fisheye"
    pixels = [[view[eye].pixels for view in views] for eye in (0, 1)]
    if is_held:
        pixels = [
            [cv2.fisheye.undistortPoints(p[None], lens.matrix, lens.coefficients, P=lens.matrix)[0] for p in eye]
            for lens, eye in zip(lenses, pixels, strict=True)
        ]
    start = [part for lens in lenses for part in (lens.matrix, np.zeros(5) if is_held else lens.coefficients[:5])]
    flags = cv2.CALIB_FIX_INTRINSIC if is_held else cv2.CALIB_USE_INTRINSIC_GUESS
    found = cv2.stereoCalibrate([view[0].places for view in views], *pixels, *start, rig.size, flags=flags)  # type: ignore[call-overload]
    if not is_held:
        rig = replace(rig, left=Lens.of_matrix(*found[1:3]), right=Lens.of_matrix(*found[3:5]))
    return replace(rig, rotation=found[5], translation=found[6].ravel()), float(found[0])


def _coverage(sightings: Sequence[Sighting], lit: Bool[np.ndarray, "row col"]) -> float:
    outline = cv2.convexHull(np.concatenate([seen.pixels for seen in sightings]).round().astype(np.int32))
    inside = cv2.fillConvexPoly(np.zeros(lit.shape, np.uint8), outline, (1,)) > 0
    return float(inside.sum() / (inside | lit).sum())
