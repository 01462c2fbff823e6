"""A camera that orbits the tissue, and sees through the wall that it passes on the way.

Inside a tube, such as a colon or an airway, a few degrees take a camera out through the wall. It would then show only
the back of the stretch that the endoscope has already left. `web/player/stage.js` cuts the same part away.
"""

from dataclasses import dataclass, field, fields

import numpy as np
from jaxtyping import Float32

from endo4d.geometry.camera import Camera
from endo4d.shared_options import SHARED


@dataclass(frozen=True, eq=False)
class CutawayCamera(Camera):
    """A camera that leaves out whatever is both close in front of it and outside the endoscope's image."""

    endoscope: Camera = field(kw_only=True)
    cut_depth: float = field(kw_only=True)
    """How far the cut reaches along this camera's axis, in the clip's unit."""

    @property
    def cut_planes(self) -> Float32[np.ndarray, "5 4"]:
        """The world planes (normal and offset) of the image's four edges, facing in, and of the cut's end, facing on.

        A point is cut away if it lies behind any of the first four, and also behind the last.
        """
        lens = self.endoscope
        edges = [
            [lens.fx, 0, lens.cx + 0.5],
            [-lens.fx, 0, lens.width - 0.5 - lens.cx],
            [0, lens.fy, lens.cy + 0.5],
            [0, -lens.fy, lens.height - 0.5 - lens.cy],
        ]
        normals, axis = edges @ lens.rotation.T, self.rotation[:, 2]
        sides = np.column_stack([normals, -normals @ lens.position])
        return np.vstack([sides, [*axis, -axis @ self.position - self.cut_depth]]).astype(np.float32)


def add_cutaway(camera: Camera, endoscope: Camera, tissue_distance: float) -> Camera:
    """Return `camera` with a cut that reaches as far as it has moved from the endoscope, up to a limit."""
    offset = float(np.linalg.norm(camera.position - endoscope.position))
    depth = min(offset, SHARED.max_cutaway_fraction * tissue_distance)
    if depth <= 1e-9 * tissue_distance:  # the endoscope's own view, but for rounding
        return camera
    plain = {each.name: getattr(camera, each.name) for each in fields(Camera)}
    return CutawayCamera(**plain, endoscope=endoscope, cut_depth=depth)
