"""A phantom of a colon: a folded tube with a blind end, along which a contraction runs. Lengths are in mm."""

import math
from dataclasses import dataclass
from functools import cached_property

import cv2
import numpy as np
from jaxtyping import Float, Float32, UInt8
from scipy.spatial.transform import Rotation

from endo4d.data.clip import DecodedClip
from endo4d.data.phantom.phantom import NOISE_GREY_LEVELS
from endo4d.data.phantom.shading import GAMMA, dot, illuminate, normalise
from endo4d.data.phantom.texture import TEXEL_MM, TEXELS, make_band_limited_texture
from endo4d.geometry.camera import Camera

_RADIUS_MM = 20.0
_END_MM = 60.0
"""The blind end lies this far past the end of the camera's travel."""
_CAP_MM = 20.0
"""The end is rounded over this length."""
_FIELD_OF_VIEW_RADIANS = math.radians(90)
_MARCH_STEPS, _BISECTION_STEPS = 40, 7
_SHARP_PIXEL_MM, _SOFT_PIXEL_MM = 0.2, 0.9
"""The pixel sizes of a sharp and a soft copy of the texture, which are blended like mipmap levels."""


@dataclass(frozen=True)
class Tube:
    """A tube along z, filmed from inside by a moving camera with automatic exposure."""

    width: int = 320
    height: int = 256
    frames: int = 80
    seed: int = 0
    travel: float = 40.0
    """How far the camera advances, in mm."""
    squeeze: float = 0.06
    """The depth of the contraction, as a fraction of the radius."""
    contrast: float = 0.5
    """The contrast of the tissue's pattern; with 0, only folds and light show the shape."""
    returns: bool = False
    """Whether the camera goes in and comes back."""

    def clip(self) -> DecodedClip:
        """Render every frame, with true depth and poses."""
        color, depth = map(np.stack, zip(*map(self.view, range(self.frames)), strict=True))
        poses = np.stack([self.camera(frame).world_from_camera for frame in range(self.frames)])
        return DecodedClip(
            color, np.ones(depth.shape, bool), depth, "mm", self.camera(0), poses, np.arange(self.frames)
        )

    def camera(self, time: float) -> Camera:
        """Return the camera at this time, in frames. It advances along the axis, and sways."""
        progress, phases = self._progress(time), self._phases
        z = self.travel * (math.sin(math.pi * progress) if self.returns else progress)
        sway = np.sin(math.tau * progress * np.array([0.9, 0.7, 0.8, 1.1, 0.5]) + phases[:5])
        pose = np.eye(4)
        pose[:3, :3] = Rotation.from_rotvec(0.14 * sway[2:]).as_matrix()
        pose[:3, 3] = *(self._compute_centreline(np.array(z)) + 3 * sway[:2]), z
        focal = self.width / 2 / math.tan(_FIELD_OF_VIEW_RADIANS / 2)
        return Camera(self.width, self.height, focal, focal, (self.width - 1) / 2, (self.height - 1) / 2, pose)

    def view(self, time: float) -> tuple[UInt8[np.ndarray, "row col 3"], Float32[np.ndarray, "row col"]]:
        """Render the colour, and the depth along z."""
        camera = self.camera(time)
        points, depth = self._cast_rays(camera.pixel_grid(), time)
        normals = normalise(
            np.stack(
                [
                    self._measure_clearance(points + h, time) - self._measure_clearance(points - h, time)
                    for h in np.eye(3, dtype="f4") / 20
                ],
                -1,
            )
        )
        to_light, strength = illuminate(points, camera)
        facing = dot(normals, to_light).clip(0.02)
        lit = strength * (0.25 + 0.75 * facing)
        material = self._to_material(points) * np.array([TEXELS * TEXEL_MM / math.tau, 1], np.float32)
        sharp, soft = (
            make_band_limited_texture(self.seed, each).sample(material)[0] for each in (_SHARP_PIXEL_MM, _SOFT_PIXEL_MM)
        )
        blur = ((depth / camera.fx / facing**0.5 - _SHARP_PIXEL_MM) / (_SOFT_PIXEL_MM - _SHARP_PIXEL_MM)).clip(0, 1)[
            ..., None
        ]
        plain = np.array([205, 120, 110], np.float32)
        albedo = plain + self.contrast * (sharp + blur * (soft - sharp) - plain)
        color = albedo * ((0.4 * lit / lit.mean()) ** (1 / GAMMA))[..., None] + 200 * facing[..., None] ** 900
        noise = np.random.default_rng([self.seed, round(1000 * time)]).standard_normal(color.shape, np.float32)
        color = cv2.GaussianBlur(color, (0, 0), 0.6) + 2 * NOISE_GREY_LEVELS * noise
        return (color + 0.5).clip(0, 255).astype(np.uint8), depth

    def tracks(self, pixels: Float[np.ndarray, "n 2"], frame: float) -> Float[np.ndarray, "frame n 3"]:
        """Return the world paths of the tissue at these pixels of `frame`."""
        material = self._to_material(self._cast_rays(np.asarray(pixels), frame)[0])
        return np.stack([self.positions(material, time) for time in range(self.frames)])

    def positions(self, material: Float[np.ndarray, "*n 2"], time: float) -> Float[np.ndarray, "*n 3"]:
        """Return the world positions of material points, each given as its angle round the axis and its z."""
        angle, z = np.moveaxis(material, -1, 0)
        across = self._compute_radius(angle, z, time)[..., None] * np.stack([np.cos(angle), np.sin(angle)], -1)
        return np.concatenate([self._compute_centreline(z) + across, z[..., None]], -1)

    def never_seen_share(self, max_angle_deg: float) -> float:
        """Return the fraction, by area, of the wall within the field of view that no frame saw.

        A point is seen if it is unoccluded, and viewed within `max_angle_deg` of its normal.
        """
        material = np.moveaxis(np.mgrid[-math.pi : math.pi : 0.05, : self.travel + _END_MM - 0.1 : 0.5], 0, -1)
        in_view, seen = np.zeros((2, *material.shape[:2]), bool)
        for frame in range(0, self.frames, 2):
            camera, points = self.camera(frame), self.positions(material, frame)
            normals, (pixels, depth) = np.cross(*np.gradient(points, axis=(0, 1))), camera.project(points)
            inside = camera.contains(pixels, depth)
            faces = dot(normalise(normals), normalise(points - camera.position)) > math.cos(math.radians(max_angle_deg))
            seen[inside & faces] |= self._cast_rays(pixels[inside & faces], frame)[1] > 0.97 * depth[inside & faces]
            in_view |= inside
        return float(np.average(~seen[in_view], weights=np.linalg.norm(normals, axis=2)[in_view]))

    def _cast_rays(self, pixels: Float[np.ndarray, "*n 2"], time: float) -> tuple[np.ndarray, np.ndarray]:
        """Return the world point and the depth at which each pixel's ray meets the wall, by marching and bisection."""
        camera = self.camera(time)
        origin = camera.position.astype(np.float32)
        rays = (camera.unproject(pixels, np.ones(pixels.shape[:-1])) - origin).astype(np.float32).reshape(-1, 3)
        near, far = np.zeros((2, len(rays)), np.float32)
        active = np.arange(len(rays))
        for depth in np.geomspace(4, self.travel + _END_MM + 20, _MARCH_STEPS, dtype=np.float32):
            near[active], far[active] = far[active], depth
            active = active[self._measure_clearance(origin + depth * rays[active], time) > 0]
        for _ in range(_BISECTION_STEPS):
            middle = (near + far) / 2
            is_inside = self._measure_clearance(origin + middle[:, None] * rays, time) > 0
            near, far = np.where(is_inside, middle, near), np.where(is_inside, far, middle)
        return (origin + near[:, None] * rays).reshape(*pixels.shape[:-1], 3), near.reshape(pixels.shape[:-1])

    def _to_material(self, points: Float[np.ndarray, "*n 3"]) -> Float[np.ndarray, "*n 2"]:
        across = points[..., :2] - self._compute_centreline(points[..., 2])
        return np.stack([np.arctan2(across[..., 1], across[..., 0]), points[..., 2]], -1)

    def _measure_clearance(self, points: Float[np.ndarray, "*n 3"], time: float) -> Float[np.ndarray, "*n"]:
        """Return the radial distance from each point to the wall, which is positive inside the tube."""
        z = points[..., 2]
        x, y = np.moveaxis(points[..., :2] - self._compute_centreline(z), -1, 0)
        return self._compute_radius(np.arctan2(y, x), z, time) - np.hypot(x, y)

    def _compute_centreline(self, z: Float[np.ndarray, "*n"]) -> Float[np.ndarray, "*n 2"]:
        return np.stack([5 * np.sin(z / 40 + self._phases[5]), 4 * np.sin(z / 33 + self._phases[6])], -1)

    def _compute_radius(self, angle: np.ndarray, z: np.ndarray, time: float) -> np.ndarray:
        phases = self._phases
        fold = np.exp(4 * (np.cos(z / 3.2 + 0.7 * np.sin(angle + z / 17) + phases[7]) - 1))
        wall = 1 + 0.06 * np.sin(3 * angle + phases[8]) - fold * (0.2 + 0.08 * np.sin(2 * angle + z / 11))
        wave = 1 - self.squeeze * (1 + np.cos(z / 12 - 1.5 * math.tau * self._progress(time) + phases[9])) / 2
        cap = 1 - (1 + (z - self.travel - _END_MM) / _CAP_MM).clip(0) ** 3
        return _RADIUS_MM * wall * wave * cap

    def _progress(self, time: float) -> float:
        return float(time) / max(self.frames - 1, 1)

    @cached_property
    def _phases(self) -> list[float]:
        return np.random.default_rng([self.seed, 4]).uniform(0, math.tau, 10).tolist()
