"""The demo's video: the phantom, the model without the tool, and the model from a moving viewpoint."""

from collections.abc import Iterator

import numpy as np
from jaxtyping import UInt8
from scipy.spatial.transform import Rotation

from endo4d.clips.phantom import Phantom
from endo4d.geometry.camera import Camera
from endo4d.legends import labelled
from endo4d.scene.run import Run

SLOW_MOTION = 3
_ORBIT_DEGREES = 22


def demo_pictures(run: Run, phantom: Phantom) -> Iterator[UInt8[np.ndarray, "row col 3"]]:
    source, distance = phantom.clip().color, float(np.median(run.render(0).depth))
    times = np.linspace(0, len(source) - 1, (len(source) - 1) * SLOW_MOTION + 1)
    for index, time in enumerate(times):
        side = orbit(run.camera(time), distance, 2 * np.pi * index / len(times))
        panels = {"source": source[round(time)], "model": run.render(time).color, "orbit": run.render(time, side).color}
        yield np.hstack([labelled(picture, label) for label, picture in panels.items()])


def orbit(camera: Camera, distance: float, phase: float) -> Camera:
    """Circling the point `distance` ahead of the camera, a little further back."""
    turn = Rotation.from_rotvec(_ORBIT_DEGREES * np.array([0.5 * np.cos(phase), np.sin(phase), 0]), degrees=True)
    step = np.eye(4)
    step[:3, :3], step[:3, 3] = turn.as_matrix(), np.array([0, 0, distance]) - turn.apply([0, 0, 1.15 * distance])
    return camera.moved_to(camera.world_from_camera @ step)
