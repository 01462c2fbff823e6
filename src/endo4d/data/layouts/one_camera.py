"""One camera for a whole clip, from formats that may give each frame its own."""

from collections.abc import Sequence
from dataclasses import astuple
from pathlib import Path

import numpy as np

from endo4d.data.optics import Calibration
from endo4d.errors import Endo4dError

_NOTICED_PX = 0.5
_PROBES = 17  # a side


def shared_camera(cameras: Sequence[Calibration], subject: Path, remedy: str, warnings: list[str]) -> Calibration:
    """The first. A zoom or a change of model is refused, and a smaller difference is measured and reported."""
    first, lenses = cameras[0], {astuple(each.left): each.left for each in cameras}.values()
    if len(lenses) == 1:
        return first
    if not all(np.allclose(lens.matrix, first.left.matrix, rtol=0.01) for lens in lenses):
        raise Endo4dError(subject, "its frames do not share one camera: the intrinsics change between them", remedy)
    if len({lens.model for lens in lenses}) > 1:
        raise Endo4dError(subject, "its frames do not share one camera: only some are fisheye", remedy)
    size = first.size or (round(2 * first.left.cx), round(2 * first.left.cy))
    probes = first.for_size(size, []).left.camera(size).resized(_PROBES, _PROBES)
    places = np.stack([lens.map_from(probes, np.eye(3)) for lens in lenses])
    if (apart := np.linalg.norm(places - places[0], axis=-1).max()) > _NOTICED_PX:
        warnings.append(
            f"{subject}: its frames' lenses differ by up to {apart:.1f} px, and the first is used for all; {remedy}"
        )
    return first
