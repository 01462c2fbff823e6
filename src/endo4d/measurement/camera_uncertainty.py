"""The uncertainty that an estimated camera path adds: drift, and motion that may be the camera's or the tissue's.

Both move all tissue rigidly, so `Uncertainty` adds them to positions, displacements and velocities, and not to lengths
or strain.
"""

from dataclasses import dataclass

import numpy as np
from jaxtyping import Float
from scipy.spatial.transform import Rotation

from endo4d.estimate.poses.options import POSES
from endo4d.estimate.poses.shared_motion import Poses, compute_drift_variances, hold_camera_steady
from endo4d.estimate.tracks.path_uncertainty import PointPaths
from endo4d.measurement.options import MEASUREMENT
from endo4d.runs.fitted import FittedRun
from endo4d.runs.window import Window
from endo4d.shared_options import SHARED


@dataclass(frozen=True, eq=False)
class CameraUncertainty:
    """The drift of a run's camera path, and two other ways to split rigid motion between camera and tissue."""

    frames: Float[np.ndarray, " frame"]
    motions: Float[np.ndarray, "alternative frame 4 4"]
    """Transforms from the run's world to each alternative's: with the tissue held still, and the camera held steady."""
    drift: Float[np.ndarray, " frame"]
    """The variance of the camera's position along each axis, which grows from the first frame on."""

    @classmethod
    def from_run(cls, run: FittedRun) -> "CameraUncertainty":
        """Chain the alternatives and accumulate the drift through all of a run's windows."""
        frames = run.frames
        motions, drift = np.tile(np.eye(4), (2, len(frames), 1, 1)), np.zeros(len(frames))
        starts = frames.searchsorted([frames[0], *(seam.frame for seam in run.seams)])
        for window, start, stop in zip(run.windows, starts, [*starts[1:] + 1, len(frames)], strict=True):
            span = slice(start, stop)
            motions[:, span], drift[span] = motions[:, start, None].copy(), drift[start]
            if window.record.provenance.shared_motion_is_open:
                seconds = frames[span] / SHARED.usual_fps if run.seconds is None else run.seconds[span]
                poses, distance = (
                    np.stack([window.pose(frame) for frame in frames[span]]),
                    _estimate_tissue_distance(window),
                )
                alternatives = np.stack(
                    [_fit_rigid_tissue_motion(window, frames[span]), hold_camera_steady(poses, seconds, distance)]
                )
                motions[:, span] = motions[:, span] @ np.linalg.inv(alternatives[:, :1]) @ alternatives
                if start == 0 and np.ptp(poses, axis=0).any():
                    drift[span] = (POSES.shared_motion.first_pose_std * distance) ** 2
                drift[start + 1 : stop] += compute_drift_variances(poses, distance).cumsum()
        return cls(frames.astype(float), motions, drift)

    def alternative_paths(self, frames: Float[np.ndarray, " time"], paths: PointPaths) -> list[PointPaths]:
        """Return `paths`, which are given at `frames`, as they would be under each alternative."""
        index = np.interp(frames, self.frames, np.arange(len(self.frames)))
        before, after = self.motions[:, np.floor(index).astype(int)], self.motions[:, np.ceil(index).astype(int)]
        flat, motions = paths.reshape(len(paths), -1, 3), before + (index % 1)[:, None, None] * (after - before)
        return [(flat @ each[:, :3, :3].mT + each[:, None, :3, 3]).reshape(paths.shape) for each in motions]

    def variances(self, frames: Float[np.ndarray, " time"]) -> Float[np.ndarray, " time"]:
        """Return the drift's variance at these frames."""
        return np.interp(frames, self.frames, self.drift)

    def sample_drift(self, frames: Float[np.ndarray, " time"], rng: np.random.Generator) -> Float[np.ndarray, "time 3"]:
        """Return one random walk that has the drift's variances."""
        walk = (np.sqrt(np.diff(self.drift, prepend=0)) * rng.standard_normal((3, len(self.drift)))).cumsum(1)
        return np.stack([np.interp(frames, self.frames, axis) for axis in walk], 1)


def _estimate_tissue_distance(window: Window) -> float:
    """Return the median distance from camera to tissue, or the window's extent for a run that stored no distances."""
    return (
        float(np.median(distances)) * window.placement.scale
        if (distances := window.record.distances)
        else window.extent
    )


def _fit_rigid_tissue_motion(window: Window, frames: Float[np.ndarray, " time"]) -> Poses:
    """Return the rigid transform that best maps each frame's tissue onto the first frame's, by IRLS Procrustes."""
    means = window.canonical_means
    means = means[np.isfinite(means).all(1)][:: len(means) // MEASUREMENT.uncertainty.rigid_fit_points + 1]
    paths = window.carry(means, frames).astype(np.float64)
    motions = np.tile(np.eye(4), (len(frames), 1, 1))
    for motion, points in zip(motions, paths, strict=True) if len(means) >= 3 else ():
        weights = np.ones(len(means))
        for _ in range(MEASUREMENT.uncertainty.rigid_fit_iterations):
            target_centre, centre = (np.average(each, 0, weights) for each in (paths[0], points))
            rotation = Rotation.align_vectors(paths[0] - target_centre, points - centre, weights)[0].as_matrix()
            motion[:3, :3], motion[:3, 3] = rotation, target_centre - rotation @ centre
            residuals = np.linalg.norm(points @ rotation.T + motion[:3, 3] - paths[0], axis=1)
            weights = 1 / (1 + (residuals / (np.median(residuals) + 1e-9)) ** 2) ** 2
    return motions
