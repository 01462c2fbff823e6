"""`export --format tum`: writes the camera's path in the text format of the TUM RGB-D benchmark."""

from pathlib import Path

from scipy.spatial.transform import Rotation

from endo4d.files import write_text
from endo4d.runs.fitted import FittedRun


def write_trajectory(path: Path, run: FittedRun, frames: list[float], times: list[float], time_unit: str) -> None:
    """Write one line for each frame. Frames in a gap have no pose, and are left out."""
    lines = [
        "# timestamp tx ty tz qx qy qz qw",
        f"# camera to world, with x right, y down and z forward; time in {time_unit}; lengths: {run.unit}",
    ]
    shot = run.window_at(frames[0]).shot
    for frame, time in zip(frames, times, strict=True):
        if not run.gap_at(frame):
            if shot != (shot := run.window_at(frame).shot) and not run.window_at(frame).record.poses_were_given:
                lines.append("# a shot change: how the camera moved across it is not known")
            camera = run.camera(frame)
            numbers = [*camera.position, *Rotation.from_matrix(camera.rotation).as_quat(canonical=True)]
            lines.append(" ".join([f"{time:.6f}", *(f"{number + 0.0:.9g}" for number in numbers)]))
    write_text(path, "\n".join(lines) + "\n")
