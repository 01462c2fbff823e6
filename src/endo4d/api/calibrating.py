"""The public function that makes a calibration file from a recording of a board."""

import math
from dataclasses import replace
from pathlib import Path
from typing import Any, get_args

import numpy as np

from endo4d.api.monitor import note, progress, warn
from endo4d.data.calibration.writing import WRITTEN_SUFFIXES, format_calibration
from endo4d.data.decoding_options import DECODING
from endo4d.data.footage import WithoutLens
from endo4d.data.footprint import Footprint
from endo4d.data.optics import Calibration
from endo4d.data.options import checked_reading
from endo4d.data.source import explain_read_errors
from endo4d.errors import Endo4dError, check_choice
from endo4d.estimate.lens.board import Board
from endo4d.estimate.lens.solving import LensModel, solve_calibration
from endo4d.estimate.lens.views import find_views
from endo4d.export.guard import claim_files
from endo4d.files import write_text
from endo4d.progress import bind_stage
from endo4d.source_flags import Stacking


def calibrate(
    source: str | Path,
    out: str | Path,
    *,
    board: str,
    square: float | None = None,
    model: LensModel | None = None,
    stereo: Stacking | None = None,
    frames: tuple[int | None, int | None] | None = None,
) -> dict[str, Any]:
    """Find a lens or a stereo rig from a recording of a board, and write it to the new file `out`.

    `board` is like "chessboard:9x6", in inner corners, or "charuco:11x8", in squares. `square` is a square's side in
    mm. Returns `reprojection_error` in pixels, the number of `views` used, their `coverage` of the picture from 0 to 1,
    their range of `tilt` in degrees, and `baseline_mm`, which is None for one eye or without `square`.
    """
    out, pattern = Path(out), Board.named(str(board))
    options = WithoutLens(**checked_reading("calibrate", {"stereo": stereo, "frames": frames}))
    check_choice("--model", model, get_args(LensModel))
    if square is not None and not (math.isfinite(square) and 0.05 <= square <= 500):
        raise Endo4dError("--square", f"{square:g} is out of range", "give a square's side in mm, from 0.05 to 500")
    if out.suffix.lower() not in WRITTEN_SUFFIXES:
        raise Endo4dError(out, "is not a calibration's name", f"end it in one of {', '.join(WRITTEN_SUFFIXES)}")
    claim = claim_files(out.parent, [out], Footprint.of([source], options), overwrite=None)

    warnings: list[str] = []
    with explain_read_errors(source):
        found = find_views(source, pattern, options, warnings, bind_stage(progress, "Finding the board"))
    solved = solve_calibration(found, model or "opencv", warnings)
    rig = replace(
        solved.calibration, translation=solved.calibration.translation * (square or 1), is_relative=not square
    )
    baseline = _check_baseline(rig, warnings)
    result = {
        "reprojection_error": solved.error,
        "views": solved.views,
        "coverage": solved.coverage,
        "tilt": solved.tilt,
    }
    with claim:
        write_text(out, format_calibration(rig, out.suffix, result | {"board": str(pattern)}))

    for message in warnings:
        warn(message)
    note(f"Pictures: {found.images.about}")
    note(f"Board: in {found.seen} of {found.searched} frames searched; {solved.views} distinct views used")
    note(f"Coverage: {solved.coverage:.0%} of the picture, with tilts {solved.tilt:.0f} degrees apart")
    for name, lens in zip(
        ("Left", "Right") if rig.right else ("Lens",), filter(None, (rig.left, rig.right)), strict=True
    ):
        note(f"{name}: focal length {lens.fx:.1f} x {lens.fy:.1f} px, centre ({lens.cx:.1f}, {lens.cy:.1f})")
    if baseline:
        note(f"Baseline: {baseline:.4g} {'mm' if square else 'squares'}")
    note(f"Reprojection error: {solved.error:.2f} px (RMS, on the views used)")
    note(f"Wrote {out}; give it to --calibration.")
    return result | {"baseline_mm": baseline if square else None}


def _check_baseline(rig: Calibration, warnings: list[str]) -> float | None:
    """Return the baseline in the rig's unit, or None for one eye. A rig that `fit` would refuse is refused here."""
    if rig.right is None:
        if not rig.is_relative:
            warnings.append("--square: one eye gives no scale, so lengths from this calibration are still relative")
        return None
    baseline = float(np.linalg.norm(rig.translation))
    if not -rig.translation[0] > 0.7 * baseline > 0:
        cause = "the second eye does not lie to the right of the first"
        raise Endo4dError(rig.subject, cause, "put the left eye first, or give --stereo none if there is only one")
    if rig.is_relative:
        warnings.append("--square: it was not given, so lengths from this calibration are relative, not mm")
    elif not DECODING.lens.min_baseline_mm <= baseline <= DECODING.lens.max_baseline_mm:
        raise Endo4dError("--square", f"gives a baseline of {baseline:.3g} mm, which no endoscope has", "give it in mm")
    return baseline
