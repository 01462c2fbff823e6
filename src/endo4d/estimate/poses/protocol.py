"""What finds the camera's path."""

from typing import Protocol

from endo4d.data.clip import DecodedClip
from endo4d.estimate.context import Context
from endo4d.progress import Done


class PoseEstimator(Protocol):
    def __call__(self, clip: DecodedClip, context: Context, done: Done) -> DecodedClip:
        """`clip` holds training frames only, with depth. The result has poses in its unit; a prior may be adjusted."""
