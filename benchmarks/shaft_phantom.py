"""Monocular video of the phantom with straight shafts that turn about their ports, and its truth."""

import math
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import av
import cv2
import numpy as np
from jaxtyping import Float
from scipy.spatial.transform import Rotation

from endo4d.data.phantom import Phantom
from endo4d.data.phantom.surface import DISTANCE_MM
from endo4d.data.phantom.tool import Capsule
from endo4d.geometry.camera import Camera

_NOISE_LEVELS, _CRF, _JAW_MM = 2.5, 23, 13.0


@dataclass(frozen=True)
class ShaftPhantom(Phantom):
    """The seed also draws the field of view, the endoscope's place and the ports. A second tool only hovers."""

    width_mm: float = 8.0
    hovering_width_mm: float | None = None

    def camera(self, time: float) -> Camera:
        random = np.random.default_rng([self.seed, 7])
        field_of_view = math.radians(random.uniform(50, 90))
        distance, focal = (
            random.uniform(36, 44) / math.tan(field_of_view / 2),
            self.width / 2 / math.tan(field_of_view / 2),
        )
        turn, pose = Rotation.from_rotvec([*random.uniform(-12, 12, 2), 0], degrees=True), np.eye(4)
        pose[:3, :3], pose[:3, 3] = turn.as_matrix(), (0, 0, DISTANCE_MM) - turn.apply([0, 0, distance])
        return Camera(self.width, self.height, focal, focal, (self.width - 1) / 2, (self.height - 1) / 2, pose)

    def tips(self, time: float) -> list[Float[np.ndarray, "3"]]:
        """Return each tool's tip in the world."""
        grasp, phase = np.array(self._surface.grasp), math.tau * self._progress(time)
        sway = np.array([4 * math.sin(phase), 5 * math.cos(0.7 * phase), -9])
        first = self.positions(grasp, time) - (0, 0, 1) if self.motion == "pull" else self.positions(grasp, 0) + sway
        second = self.positions(grasp - 15 * self._headings[0][:2], 0) + sway * (-0.5, -1, 1.2)
        return [first, second][: 1 + bool(self.hovering_width_mm)]

    @cached_property
    def _headings(self) -> list[Float[np.ndarray, "3"]]:
        random = np.random.default_rng([self.seed, 8])
        first = random.uniform(-0.9, 0.9)
        angles = zip((first, first + math.pi + random.uniform(-0.4, 0.4)), random.uniform(0.35, 0.75, 2), strict=True)
        return [
            np.array([math.cos(a) * math.cos(rise), math.sin(a) * math.cos(rise), -math.sin(rise)])
            for a, rise in angles
        ]

    def _tool(self, time: float) -> list[Capsule]:
        parts = []
        widths = self.width_mm, self.hovering_width_mm
        for tip, rest, heading, width in zip(self.tips(time), self.tips(0), self._headings, widths, strict=False):
            axis = (port := rest + 110 * heading - tip) / np.linalg.norm(port)
            side, radius = np.cross(axis, (0, 0, 1)) / np.hypot(*axis[:2]), (width or 0) / 2
            parts.append(Capsule(tip + _JAW_MM * axis, axis, 60, radius, 0.14))
            for sign in -1, 1:
                way = (jaw := _JAW_MM * axis + sign * 0.35 * radius * side) / np.linalg.norm(jaw)
                parts.append(Capsule(tip + 0.3 * radius * (way + sign * side), way, _JAW_MM, 0.33 * radius, 0.7))
        return parts


def write_video(phantom: ShaftPhantom, path: Path) -> None:
    """Write the endoscope's view with blur, noise and compression, and with nothing beside it."""
    with av.open(str(path), "w") as container:
        stream = container.add_stream("h264", 25, {"crf": str(_CRF), "threads": "1", "x264-params": "asm=0"})
        codec = stream.codec_context
        codec.width, codec.height, codec.pix_fmt = phantom.width, phantom.height, "yuv420p"
        for frame in range(phantom.frames):
            color = cv2.GaussianBlur(phantom.view(frame).color.astype(np.float32), (0, 0), 0.7)
            color += _NOISE_LEVELS * np.random.default_rng([phantom.seed, frame]).standard_normal(color.shape)
            container.mux(stream.encode(av.VideoFrame.from_ndarray(color.round().clip(0, 255).astype("u1"), "rgb24")))
        container.mux(stream.encode())
