"""Exports the tools' 3D poses as a CSV file, and draws the tools into the model's images as plain cylinders."""

from bisect import bisect_left
from collections.abc import Iterable, Iterator
from itertools import groupby

import numpy as np

from endo4d.data.phantom.tool import Capsule, draw_tool
from endo4d.errors import Endo4dError
from endo4d.export.csv_files import format_numbers
from endo4d.export.options import EXPORT
from endo4d.geometry.camera import Camera
from endo4d.imaging.legends import RgbImage
from endo4d.measurement.tools.instruments import Instruments
from endo4d.measurement.tools.poses import ToolPose
from endo4d.runs.fitted import FittedRun

_HEADER = (
    "tool,frame,x,y,X,Y,Z,axis_X,axis_Y,axis_Z,width,distance,unit,"
    "X_error,Y_error,Z_error,axis_error,width_error,distance_error"
)
_SHAFT_LENGTH_MM, _REFLECTANCE = 100.0, 0.6


def format_tool_poses(run: FittedRun, poses: list[ToolPose]) -> Iterator[str]:
    """Yield the lines of the CSV file, header first. x and y are the tip's pixel in the stored video."""
    yield _HEADER + "\n"
    unit = "mm" if run.unit == "mm" else "approximate mm"
    for pose in poses:
        pixel = run.to_stored(run.camera(pose.frame).project(pose.tip[None])[0])[0]
        values = format_numbers(np.array([*pixel, *pose.tip, *pose.axis, pose.width, pose.distance]), 6)
        errors = np.array([*pose.tip_errors, pose.axis_error_degrees, pose.width_error, pose.distance_error])
        yield ",".join([pose.name, str(pose.frame), *values, unit, *format_numbers(errors, 3)]) + "\n"


class DrawnTools:
    """The cylinders that stand for the tools at any time."""

    def __init__(self, poses: list[ToolPose]) -> None:
        """`poses` must be sorted by tool, and then by frame."""
        with_tips = [pose for pose in poses if np.isfinite(pose.tip).all()]
        self._tools = [list(tool_poses) for _, tool_poses in groupby(with_tips, lambda pose: pose.name)]

    @classmethod
    def of(cls, instruments: Instruments, frames: Iterable[float]) -> "DrawnTools":
        """Find the tools in these frames. Refuse a run whose scale is only a lower bound, for lack of a contact."""
        if instruments.scaled_run.unit == "minimum mm":
            cause = "no tool was seen to touch the tissue, so nothing says how far in front of it they are"
            raise Endo4dError("--draw-tools", cause, "name a frame in which one does with --contact")
        return cls(instruments.place(frames))

    def at(self, time: float) -> list[Capsule]:
        """Return each tool's cylinder, from the tip backwards, in the nearest frame that has its pose."""
        capsules = []
        for poses in self._tools:
            later = bisect_left(poses, time, key=lambda pose: pose.frame)
            pose = min(poses[max(later - 1, 0) : later + 1], key=lambda pose: abs(pose.frame - time))
            if abs(pose.frame - time) <= EXPORT.tool_hold_frames:
                end = pose.shaft + pose.axis * ((pose.tip - pose.shaft) @ pose.axis - pose.width / 2)
                capsules.append(Capsule(end, -pose.axis, _SHAFT_LENGTH_MM, pose.width / 2, _REFLECTANCE))
        return capsules

    def draw_on(self, image: RgbImage, time: float, camera: Camera) -> RgbImage:
        """Return the image with the tools in front of it."""
        color = image.astype(np.float32)
        draw_tool(self.at(time), camera, camera, color, np.full(image.shape[:2], np.inf, np.float32))
        return color.clip(0, 255).round().astype(np.uint8)
