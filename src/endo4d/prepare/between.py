"""The poses of frames that did not train, from those that did."""

import numpy as np
from jaxtyping import Float
from scipy.spatial.transform import Rotation

from endo4d.prepare.bundle import Poses
from endo4d.scene.timeline import KeyTimes

_MOST_AHEAD = 2.0  # frames


def poses_at(
    wanted: Float[np.ndarray, " n"], times: Float[np.ndarray, " frame"], poses: Poses, bend: float
) -> Float[np.ndarray, "n 4 4"]:
    """Interpolated as the field is, so that what one makes up for in the other still cancels between frames.

    Past the ends the camera goes on for a moment, as far as its speed usually lasts from one frame to the next.
    """
    if (poses == poses[0]).all():
        return np.repeat(poses[:1], len(wanted), 0)
    weights = KeyTimes(tuple(times.tolist()), bend).matrix(wanted).astype(np.float64)
    lasts = _persistence(times, poses)
    for end, inner, beyond in (0, 1, times[0] - wanted), (-1, -2, wanted - times[-1]):
        share = lasts * beyond.clip(0, _MOST_AHEAD) / abs(times[end] - times[inner])
        weights[:, end], weights[:, inner] = weights[:, end] + share, weights[:, inner] - share
    found = np.tensordot(weights / weights.sum(1, keepdims=True), poses, 1)
    left, _, right = np.linalg.svd(found[:, :3, :3])
    found[:, :3, :3], found[:, 3] = left @ right, (0, 0, 0, 1)
    found[np.isin(wanted, times)] = poses[np.searchsorted(times, wanted[np.isin(wanted, times)])]
    return found


def _persistence(times: Float[np.ndarray, " frame"], poses: Poses) -> float:
    steps = np.linalg.inv(poses[:-1]) @ poses[1:]
    shares = []
    for part in Rotation.from_matrix(steps[:, :3, :3]).as_rotvec(), steps[:, :3, 3]:
        speeds = part / np.diff(times)[:, None]
        shares.append((speeds[1:] * speeds[:-1]).sum() / max((speeds[:-1] ** 2).sum(), 1e-300))
    return float(np.clip(max(shares), 0, 1))
