"""A camera that follows the endoscope at a fixed angle round the tissue, for `--orbit` and all side views."""

from functools import cache
from typing import Literal

import numpy as np
from scipy.spatial.transform import Rotation

from endo4d.errors import Endo4dError
from endo4d.export.views import measure_tissue_distance
from endo4d.geometry.camera import Camera
from endo4d.geometry.cutaway import add_cutaway
from endo4d.runs.fitted import FittedRun


class SideView:
    """The endoscope's camera, rotated about a vertical axis through the tissue ahead. Positive degrees go right."""

    def __init__(self, run: FittedRun, degrees: float) -> None:
        if not -180 <= degrees <= 180:
            raise Endo4dError("--orbit", f"{degrees:g} is out of range", "give degrees from -180 to 180, such as 25")
        self._run, self._rotation = run, Rotation.from_euler("y", -degrees, degrees=True).as_matrix()
        self._middles = [int(window.frames[len(window.frames) // 2]) for window in run.windows]
        self._distance_in = cache(lambda index: measure_tissue_distance(run, self._middles[index]))

    def camera(self, time: float, eye: Literal["left", "right"] = "left") -> Camera:
        """Return one eye's camera at this time. Both eyes rotate as one rig, so that they stay a stereo pair."""
        endoscope, eye_camera, distance = self._run.camera(time), self._run.camera(time, eye), self.distance(time)
        left, pivot, step = endoscope.world_from_camera, np.array([0, 0, distance]), np.eye(4)
        step[:3, :3], step[:3, 3] = self._rotation, pivot - self._rotation @ pivot
        turned = eye_camera.moved_to(left @ step @ np.linalg.inv(left) @ eye_camera.world_from_camera)
        return add_cutaway(turned, eye_camera, distance)

    def distance(self, time: float) -> float:
        """Return the distance to the pivot, interpolated between the tissue's distances in the middle of each window.

        Each frame's own distance would shake the view as the tissue moves.
        """
        windows, index = self._run.windows, self._run.window_index(time)
        other = index + (1 if time > self._middles[index] else -1)
        if not (0 <= other < len(windows) and windows[other].shot == windows[index].shot):
            return self._distance_in(index)
        pair = sorted([index, other])
        return float(np.interp(time, [self._middles[k] for k in pair], [self._distance_in(k) for k in pair]))
