"""Calibrate a lens or a stereo rig from views of a board with OpenCV, and warn if the result is unreliable."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal

import cv2
import numpy as np
from jaxtyping import Bool, Float

from endo4d.data.optics import Calibration, Lens, Size
from endo4d.errors import Endo4dError, summarise_error
from endo4d.estimate.lens.board import BoardDetection
from endo4d.estimate.lens.options import LENS
from endo4d.estimate.lens.views import BoardViews

LensModel = Literal["opencv", "fisheye"]
_VIEWS_REMEDY = "film the board tilted to each side, near and far, and in every part of the picture"


@dataclass(frozen=True, eq=False)
class CalibrationResult:
    """A calibration, with the figures that say how reliable it is."""

    calibration: Calibration
    """The lens or rig. A rig's translation is in squares of the board."""
    error: float
    """The RMS reprojection error, in pixels."""
    views: int
    """The number of views that were used."""
    coverage: float
    """The fraction of the picture within the convex hull of all corners, in the eye that has less."""
    tilt: float
    """The largest angle between two views of the board, in degrees."""


@dataclass(frozen=True, eq=False)
class _EyeCalibration:
    """One eye's lens, with each view's RMS reprojection error in pixels and the board's normal in it."""

    lens: Lens
    errors: Float[np.ndarray, " view"]
    normals: Float[np.ndarray, "view 3"]


def solve_calibration(found: BoardViews, model: LensModel, warnings: list[str]) -> CalibrationResult:
    """Calibrate each eye and then the rig, and append any problems to `warnings`.

    Views that fit far worse than the rest, as blurred ones do, are left out.
    """
    subject, size, views = found.images.subject, found.images.size, found.views
    if len(views) < LENS.min_views:
        cause = f"shows the board in only {len(views)} distinct view(s), and a lens needs {LENS.min_views} or more"
        raise Endo4dError(subject, cause, _VIEWS_REMEDY)
    try:
        eyes = [_calibrate_eye(detections, size, model) for detections in zip(*views, strict=True)]
        errors = np.max([eye.errors for eye in eyes], 0)
        if LENS.min_views <= (good := errors <= max(3 * float(np.median(errors)), 0.5)).sum() < len(views):
            views = [view for view, is_good in zip(views, good, strict=True) if is_good]
            eyes = [_calibrate_eye(detections, size, model) for detections in zip(*views, strict=True)]
        rig, error = Calibration(subject, eyes[0].lens, size=size), _rms([eye.errors for eye in eyes])
        if len(eyes) == 2:
            single_error, (rig, error) = error, _calibrate_rig(replace(rig, right=eyes[1].lens), views)
            if error > max(2 * single_error, 0.3):
                cause = f"each eye alone fits to {single_error:.2f} px, but the pair only to {error:.2f} px"
                warnings.append(
                    f"{subject}: {cause}, so the eyes may be out of step; hold the board still in each view"
                )
    except cv2.error as failure:
        raise Endo4dError(subject, f"no lens fits these views ({summarise_error(failure)})", _VIEWS_REMEDY) from failure
    coverage = min(map(_measure_coverage, zip(*views, strict=True), found.lit))
    tilt = float(np.degrees(np.arccos(min(np.abs(eyes[0].normals @ eyes[0].normals.T).min(), 1))))
    result = CalibrationResult(rig, error, len(views), coverage, tilt)
    warnings += [f"{subject}: {problem}" for problem in _list_problems(result, model)]
    return result


def _list_problems(result: CalibrationResult, model: LensModel) -> list[str]:
    problems = []
    if result.views < LENS.warn_below_views:
        problems.append(
            f"only {result.views} distinct views, where {LENS.warn_below_views} or more are wanted; {_VIEWS_REMEDY}"
        )
    if result.coverage < LENS.warn_below_coverage_fraction:
        cause = f"the corners cover only {result.coverage:.0%} of the picture, so distortion beyond them is a guess"
        problems.append(f"{cause}; move the board to the edges too")
    if result.tilt < LENS.warn_below_tilt_deg:
        cause = f"the board's tilt varies by only {result.tilt:.0f} degrees, so the focal length may be far off"
        problems.append(f"{cause}, however small the error; tilt it by 30 degrees to each side")
    if result.error > LENS.warn_above_error_px:
        other = ", or try --model fisheye" if model == "opencv" else ""
        problems.append(f"a reprojection error of {result.error:.2f} px is large; use a flat board, held still{other}")
    return problems


def _rms(errors: Sequence[Float[np.ndarray, " n"]]) -> float:
    return float(np.sqrt(np.mean(np.concatenate(errors) ** 2)))


def _calibrate_eye(detections: Sequence[BoardDetection], size: Size, model: LensModel) -> _EyeCalibration:
    _, matrix, distortion, rotations, translations = cv2.calibrateCamera(
        [detection.board_points for detection in detections],
        [detection.pixels for detection in detections],
        size,
        None,
        None,
    )
    if model == "fisheye":
        board_points = [detection.board_points[None].astype(np.float64) for detection in detections]
        pixels = [detection.pixels[None].astype(np.float64) for detection in detections]
        names = "USE_INTRINSIC_GUESS", "RECOMPUTE_EXTRINSIC", "FIX_SKEW"
        namespace = cv2.fisheye if hasattr(cv2.fisheye, "CALIB_FIX_SKEW") else cv2  # OpenCV 5 moved them
        flags = sum(getattr(namespace, "CALIB_" + name) for name in names)
        _, matrix, distortion, rotations, translations = cv2.fisheye.calibrate(
            board_points, pixels, size, matrix, np.zeros(4), flags=flags
        )
    lens = replace(Lens.of_matrix(matrix, distortion), model=model)
    poses = zip(detections, rotations, translations, strict=True)
    errors = [
        _rms([_compute_reprojection_errors(lens, detection, rotation, translation)])
        for detection, rotation, translation in poses
    ]
    return _EyeCalibration(
        lens, np.array(errors), np.array([cv2.Rodrigues(rotation)[0][:, 2] for rotation in rotations])
    )


def _compute_reprojection_errors(
    lens: Lens, detection: BoardDetection, rotation: np.ndarray, translation: np.ndarray
) -> Float[np.ndarray, " corner"]:
    project = cv2.fisheye.projectPoints if lens.model == "fisheye" else cv2.projectPoints
    pixels = project(
        detection.board_points[None].astype(np.float64), rotation, translation, lens.matrix, lens.coefficients
    )[0]
    return np.linalg.norm(pixels.reshape(-1, 2) - detection.pixels, axis=1)


def _calibrate_rig(rig: Calibration, views: Sequence[tuple[BoardDetection, ...]]) -> tuple[Calibration, float]:
    """Return the rig with the pose between its eyes, and the RMS reprojection error.

    Ordinary lenses are refined with the rig. Fisheyes stay fixed, and their error is in undistorted pixels.
    """
    assert rig.right and rig.size
    lenses, is_fixed = (rig.left, rig.right), rig.left.model == "fisheye"
    pixels = [[view[eye].pixels for view in views] for eye in (0, 1)]
    if is_fixed:
        pixels = [
            [cv2.fisheye.undistortPoints(p[None], lens.matrix, lens.coefficients, P=lens.matrix)[0] for p in eye]
            for lens, eye in zip(lenses, pixels, strict=True)
        ]
    start = [part for lens in lenses for part in (lens.matrix, np.zeros(5) if is_fixed else lens.coefficients[:5])]
    flags = cv2.CALIB_FIX_INTRINSIC if is_fixed else cv2.CALIB_USE_INTRINSIC_GUESS
    found = cv2.stereoCalibrate([view[0].board_points for view in views], *pixels, *start, rig.size, flags=flags)  # type: ignore[call-overload]
    if not is_fixed:
        rig = replace(rig, left=Lens.of_matrix(*found[1:3]), right=Lens.of_matrix(*found[3:5]))
    return replace(rig, rotation=found[5], translation=found[6].ravel()), float(found[0])


def _measure_coverage(detections: Sequence[BoardDetection], lit: Bool[np.ndarray, "row col"]) -> float:
    hull = cv2.convexHull(np.concatenate([detection.pixels for detection in detections]).round().astype(np.int32))
    inside = cv2.fillConvexPoly(np.zeros(lit.shape, np.uint8), hull, (1,)) > 0
    return float(inside.sum() / (inside | lit).sum())
