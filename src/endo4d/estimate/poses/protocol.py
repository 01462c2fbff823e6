"""The interface of a camera pose estimator. `stage.py` lists those that users can choose."""

from typing import Protocol

from endo4d.data.clip import DecodedClip
from endo4d.estimate.context import Context
from endo4d.progress import StageProgress


class PoseEstimator(Protocol):
    """A function that gives a clip its camera poses."""

    def __call__(self, clip: DecodedClip, context: Context, done: StageProgress) -> DecodedClip:
        """Return `clip` with poses in the unit of its depth. It holds training frames only, with depth.

        A depth prior may be adjusted to agree with the poses.
        """
