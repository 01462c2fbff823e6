"""The poses of frames that did not train, from those that did."""

from dataclasses import dataclass

import numpy as np
from jaxtyping import Bool, Float
from scipy.spatial.transform import Rotation

from endo4d.estimate.poses.bundle import Poses
from endo4d.geometry.timeline import KeyTimes

_MOST_AHEAD = 2.0  # frames
_MOST_CUBIC_SHARE = 0.9
_JERKY = 0.5  # a smoothness


def poses_at(
    wanted: Float[np.ndarray, " n"], times: Float[np.ndarray, " frame"], poses: Poses, distance: float
) -> Float[np.ndarray, "n 4 4"]:
    """Along a curve where the camera accelerates alike before and after, and straight where it jerks.

    Past the ends it goes on for a moment, as far as its speed usually lasts. `distance` is the tissue's.
    """
    if (poses == poses[0]).all():
        return np.repeat(poses[:1], len(wanted), 0)
    speeds = _speeds(times, poses, distance)
    smooth = _smoothness(speeds)
    # On a smooth path, a small mismatch is noise, which the field has made up for and interpolates in full.
    cubic_shares = _MOST_CUBIC_SHARE * (smooth if smooth.mean() < _JERKY else (smooth / _JERKY).clip(max=1))
    straight, curved = (
        KeyTimes(tuple(times.tolist()), cubic_share).matrix(wanted).astype(np.float64) for cubic_share in (0, 1)
    )
    weights = straight + cubic_shares[(times.searchsorted(wanted) - 1).clip(0, len(cubic_shares) - 1), None] * (
        curved - straight
    )
    lasts = np.clip((speeds[1:] * speeds[:-1]).sum() / max((speeds[:-1] ** 2).sum(), 1e-300), 0, 1)
    for end, inner, beyond in (0, 1, times[0] - wanted), (-1, -2, wanted - times[-1]):
        share = lasts * beyond.clip(0, _MOST_AHEAD) / abs(times[end] - times[inner])
        weights[:, end], weights[:, inner] = weights[:, end] + share, weights[:, inner] - share
    found = np.tensordot(weights / weights.sum(1, keepdims=True), poses, 1)
    left, _, right = np.linalg.svd(found[:, :3, :3])
    found[:, :3, :3], found[:, 3] = left @ right, (0, 0, 0, 1)
    found[np.isin(wanted, times)] = poses[np.searchsorted(times, wanted[np.isin(wanted, times)])]
    return found


def is_jerky(times: Float[np.ndarray, " frame"], poses: Poses, distance: float) -> bool:
    """Whether the camera's acceleration mostly changes from frame to frame."""
    return bool(_smoothness(_speeds(times, poses, distance)).mean() < _JERKY)


def _speeds(times: Float[np.ndarray, " frame"], poses: Poses, distance: float) -> Float[np.ndarray, "frame-1 4"]:
    steps = np.linalg.inv(poses[:-1]) @ poses[1:]
    turn, shift = Rotation.from_matrix(steps[:, :3, :3]).as_rotvec(), steps[:, :3, 3] / distance
    # As the image moves: across, down, round and larger.
    speeds = np.column_stack([shift[:, 0] + turn[:, 1], shift[:, 1] - turn[:, 0], 0.3 * turn[:, 2], 0.3 * shift[:, 2]])
    return speeds / np.diff(times)[:, None]


def _smoothness(speeds: Float[np.ndarray, "step 4"]) -> Float[np.ndarray, " step"]:
    """The share of the acceleration at a step's two ends that both have."""
    changes = np.pad(np.diff(speeds, axis=0), [(1, 1), (0, 0)], "edge") if len(speeds) > 1 else np.zeros((2, 4))
    both = changes[:-1] + changes[1:]
    shared = np.minimum((changes[:-1] * both).sum(1), (changes[1:] * both).sum(1)).clip(0)
    return 2 * shared / np.maximum((both**2).sum(1), 1e-300)


@dataclass(frozen=True, eq=False)
class PoseInterpolation:
    """From the poses of the frames that train, to those of every frame."""

    times: Float[np.ndarray, " frame"]
    trains: Bool[np.ndarray, " frame"]
    given: Poses | None
    """The source's own, if they can be trusted."""
    distance: float
    """The tissue's."""

    def __call__(self, trained: Poses) -> Poses:
        """A frame that does not train takes its neighbours' pose or, if it was given one, their change."""
        keys = self.times[self.trains]
        if self.given is None:
            return poses_at(self.times, keys, trained, self.distance)
        if np.array_equal(trained, self.given[self.trains]):
            return self.given
        return self.given @ poses_at(self.times, keys, np.linalg.inv(self.given[self.trains]) @ trained, self.distance)
