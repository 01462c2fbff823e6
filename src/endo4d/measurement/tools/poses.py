"""Each tool's pose in the run's world, in millimetres, with its distance from the tissue, for the tools export."""

from dataclasses import dataclass

import numpy as np
from jaxtyping import Float

from endo4d.estimate.tracks.path_uncertainty import perturb_by_focal_error
from endo4d.estimate.tracks.states import STDS_PER_INTERVAL
from endo4d.measurement.tools.cylinders import Tool
from endo4d.measurement.tools.options import INSTRUMENTS
from endo4d.runs.fitted import FittedRun


@dataclass(frozen=True, eq=False)
class ToolPose:
    """One tool in one frame, as a cylinder with a tip. Errors are half-widths of 90% intervals."""

    name: str
    frame: int
    tip: Float[np.ndarray, "3"]
    """The tip's position, or NaN where it is not seen."""
    tip_errors: Float[np.ndarray, "3"]
    shaft: Float[np.ndarray, "3"]
    """A point on the axis."""
    axis: Float[np.ndarray, "3"]
    """The unit vector towards the tip."""
    axis_error_degrees: float
    width: float
    width_error: float
    distance: float
    """The distance from the tip to the tissue: negative beneath its surface, and NaN if the tissue has no scale."""
    distance_error: float


def compute_tool_poses(run: FittedRun, widths: dict[Tool, tuple[float, float]]) -> list[ToolPose]:
    """Return each tool's pose in each of its frames. `widths` gives its width and standard deviation, in mm."""
    return [
        _compute_tool_pose(run, tool, index, *width)
        for tool, width in widths.items()
        for index in range(len(tool.frames))
    ]


def _compute_tool_pose(run: FittedRun, tool: Tool, index: int, width: float, width_std: float) -> ToolPose:
    frame, record = int(tool.frames[index]), run.record
    camera, local = run.camera(frame), width * tool.tips[index]  # a `Tool` is in camera axes, in shaft widths
    tip, shaft = np.array([local, width * tool.middles[index]]) @ camera.rotation.T + camera.position
    axis, ray = camera.rotation @ tool.axes[index], tip - camera.position
    along = ray * np.hypot(tool.tip_stds[index], width_std / width)
    across = local[2] * INSTRUMENTS.tip_std_fraction * max(camera.width, camera.height) / camera.fx
    # A width fixes lengths across the view, so an assumed focal length stretches depth alone.
    focal_std = 0.0, max(record.focal_std)
    stretched = perturb_by_focal_error(camera, np.array([tip, tip + axis]), focal_std)
    other_axis = (stretched[1] - stretched[0]) / np.linalg.norm(stretched[1] - stretched[0])
    axis_std = np.hypot(tool.axis_stds[index], np.nan_to_num(np.linalg.norm(other_axis - axis)))
    distance, distance_std = _measure_distance(run, frame, tip, along, across)
    return ToolPose(
        name=tool.name,
        frame=frame,
        tip=tip,
        tip_errors=STDS_PER_INTERVAL * np.sqrt(along**2 + across**2 + (stretched[0] - tip) ** 2),
        shaft=shaft,
        axis=axis,
        axis_error_degrees=float(STDS_PER_INTERVAL * np.degrees(axis_std)),
        width=width,
        width_error=STDS_PER_INTERVAL * width_std,
        distance=distance,
        distance_error=float(STDS_PER_INTERVAL * np.hypot(distance_std, distance * focal_std[1])),
    )


def _measure_distance(
    run: FittedRun, frame: int, tip: Float[np.ndarray, "3"], along: Float[np.ndarray, "3"], across: float
) -> tuple[float, float]:
    """Return the tip's distance from a plane through the nearest tissue, and its standard deviation.

    `along` and `across` are the tip's own standard deviations, along and across its ray.
    """
    if run.unit == "minimum mm" or not np.isfinite(tip).all():
        return np.nan, np.nan
    nodes, camera_position = run.window_at(frame).nodes_at(frame), run.camera(frame).position
    near = nodes[np.argsort(((nodes - tip) ** 2).sum(1))[: INSTRUMENTS.tissue_plane_nodes]]
    normal = np.linalg.svd(near - (centre := near.mean(0)))[2][-1]
    normal *= np.sign(normal @ (camera_position - centre))
    prior_std = run.ruler.stds(centre[None], np.array([run.window_index(frame)]))[0, 0] if run.ruler else 0
    stds = along @ normal, across, prior_std * (centre - camera_position) @ normal, ((near - centre) @ normal).std()
    return float((tip - centre) @ normal), float(np.linalg.norm(stds))
