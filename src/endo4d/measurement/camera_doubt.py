"""What an estimated camera path leaves open about the world: whose motion it was, and how far the path has drifted.

Both move all the tissue alike. They bear on positions, displacements and velocities, and not on lengths or strain.
"""

from dataclasses import dataclass

import numpy as np
from jaxtyping import Float
from scipy.spatial.transform import Rotation

from endo4d.estimate.poses.shared_motion import SHARED_MOTION, Poses, drift_variances, hold_camera_steady
from endo4d.estimate.tracks.spread import Paths
from endo4d.runs.fitted import FittedRun
from endo4d.runs.window import Window

_POINTS, _ROUNDS = 200, 3  # of a robust rigid fit


@dataclass(frozen=True, eq=False)
class CameraDoubt:
    frames: Float[np.ndarray, " frame"]
    motions: Float[np.ndarray, "reading frame 4 4"]
    """From the run's world to that of each other reading: all shared motion is the camera's, or the least is."""
    drift: Float[np.ndarray, " frame"]
    """The path's own variance in each axis, which grows from the first frame on."""

    @classmethod
    def of(cls, run: FittedRun) -> "CameraDoubt":
        frames = run.frames
        motions, drift = np.tile(np.eye(4), (2, len(frames), 1, 1)), np.zeros(len(frames))
        starts = frames.searchsorted([frames[0], *(seam.frame for seam in run.seams)])
        for window, start, stop in zip(run.windows, starts, [*starts[1:] + 1, len(frames)], strict=True):
            own = slice(start, stop)
            motions[:, own], drift[own] = motions[:, start, None].copy(), drift[start]
            if window.record.provenance.shared_motion_is_open:
                seconds = frames[own] / SHARED_MOTION.usual_fps if run.seconds is None else run.seconds[own]
                poses, distance = np.stack([window.pose(frame) for frame in frames[own]]), _distance(window)
                ways = np.stack([_hold_tissue_still(window, frames[own]), hold_camera_steady(poses, seconds, distance)])
                motions[:, own] = motions[:, own] @ np.linalg.inv(ways[:, :1]) @ ways
                if start == 0 and np.ptp(poses, axis=0).any():
                    drift[own] = (SHARED_MOTION.first_pose_std * distance) ** 2
                drift[start + 1 : stop] += drift_variances(poses, distance).cumsum()
        return cls(frames.astype(float), motions, drift)

    def other_paths(self, frames: Float[np.ndarray, " time"], paths: Paths) -> list[Paths]:
        """Return the `paths` at `frames` as each of the other readings has them."""
        place = np.interp(frames, self.frames, np.arange(len(self.frames)))
        before, after = self.motions[:, np.floor(place).astype(int)], self.motions[:, np.ceil(place).astype(int)]
        flat, motions = paths.reshape(len(paths), -1, 3), before + (place % 1)[:, None, None] * (after - before)
        return [(flat @ each[:, :3, :3].mT + each[:, None, :3, 3]).reshape(paths.shape) for each in motions]

    def variances(self, frames: Float[np.ndarray, " time"]) -> Float[np.ndarray, " time"]:
        return np.interp(frames, self.frames, self.drift)

    def draw_drift(
        self, frames: Float[np.ndarray, " time"], random: np.random.Generator
    ) -> Float[np.ndarray, "time 3"]:
        """Return one random walk with the path's variances."""
        walk = (np.sqrt(np.diff(self.drift, prepend=0)) * random.standard_normal((3, len(self.drift)))).cumsum(1)
        return np.stack([np.interp(frames, self.frames, axis) for axis in walk], 1)


def _distance(window: Window) -> float:
    """A few old runs kept no distances."""
    return (
        float(np.median(distances)) * window.placement.scale
        if (distances := window.record.distances)
        else window.extent
    )


def _hold_tissue_still(window: Window, frames: Float[np.ndarray, " time"]) -> Poses:
    """Return the rigid motions that best take the tissue of each frame back to the first's."""
    means = window.canonical_means
    means = means[np.isfinite(means).all(1)][:: len(means) // _POINTS + 1]
    paths = window.carry(means, frames).astype(np.float64)
    motions = np.tile(np.eye(4), (len(frames), 1, 1))
    for motion, now in zip(motions, paths, strict=True) if len(means) >= 3 else ():
        weights = np.ones(len(means))
        for _ in range(_ROUNDS):
            wanted, found = (np.average(each, 0, weights) for each in (paths[0], now))
            turn = Rotation.align_vectors(paths[0] - wanted, now - found, weights)[0].as_matrix()
            motion[:3, :3], motion[:3, 3] = turn, wanted - turn @ found
            residuals = np.linalg.norm(now @ turn.T + motion[:3, 3] - paths[0], axis=1)
            weights = 1 / (1 + (residuals / (np.median(residuals) + 1e-9)) ** 2) ** 2
    return motions
