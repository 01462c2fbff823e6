"""Choose one camera for a whole clip, for the formats (COLMAP, nerfstudio) that may give each frame its own."""

from collections.abc import Sequence
from dataclasses import astuple
from pathlib import Path

import numpy as np

from endo4d.data.layouts.options import LAYOUT_READING
from endo4d.data.optics import Calibration
from endo4d.errors import Endo4dError


def choose_shared_camera(
    cameras: Sequence[Calibration], subject: Path, remedy: str, warnings: list[str]
) -> Calibration:
    """Return the first camera. A zoom or a change of lens model is refused, and a smaller difference is reported."""
    first, lenses = cameras[0], {astuple(each.left): each.left for each in cameras}.values()
    if len(lenses) == 1:
        return first
    if not all(np.allclose(lens.matrix, first.left.matrix, rtol=0.01) for lens in lenses):
        raise Endo4dError(subject, "its frames do not share one camera: the intrinsics change between them", remedy)
    if len({lens.model for lens in lenses}) > 1:
        raise Endo4dError(subject, "its frames do not share one camera: only some are fisheye", remedy)
    size = first.size or (round(2 * first.left.cx), round(2 * first.left.cy))
    grid_camera = (
        first.for_size(size, [])
        .left.camera(size)
        .resized(LAYOUT_READING.lens_check_grid_side, LAYOUT_READING.lens_check_grid_side)
    )
    projected = np.stack([lens.map_from(grid_camera, np.eye(3)) for lens in lenses])
    if (
        difference_px := np.linalg.norm(projected - projected[0], axis=-1).max()
    ) > LAYOUT_READING.max_lens_difference_px:
        warnings.append(
            f"{subject}: its frames' lenses differ by up to {difference_px:.1f} px, "
            f"and the first is used for all; {remedy}"
        )
    return first
