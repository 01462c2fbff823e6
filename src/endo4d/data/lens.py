"""Lens distortion models, and conversion between a source's stored pixels and those of the pinhole camera.

Users give and get points in the stored frames, while everything inside works in an undistorted, rectified pinhole
camera. These functions convert at that boundary.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Literal

import cv2
import numpy as np
from jaxtyping import Float, Float32

from endo4d.data.decoding_options import DECODING
from endo4d.geometry.camera import Camera

Size = tuple[int, int]
Triple = tuple[float, float, float]
PixelMap = Float32[np.ndarray, "row col 2"]
"""For each pinhole pixel, its (x, y) in the stored frame."""
Pixels = Float[np.ndarray, "*n 2"]
"""(x, y), with (0, 0) at the centre of the top-left pixel."""
Rays = Float[np.ndarray, "*n 2"]
"""Normalised image coordinates: (X / Z, Y / Z) in the camera's axes."""

_PROFILE_TANGENTS = np.tan(np.radians(np.linspace(0, 85, 1701)))  # the rays at which the radial profile is sampled


@dataclass(frozen=True)
class Lens:
    """The intrinsics and distortion of one eye, as they were calibrated."""

    fx: float
    fy: float
    cx: float
    cy: float
    distortion: tuple[float, ...] = ()
    """The coefficients in OpenCV's order. The omnidirectional model has a0, a2, a3, a4, c, d, e, and fx = fy = a0."""
    model: Literal["opencv", "fisheye", "omnidirectional"] = "opencv"
    skew: float = 0.0
    """The camera matrix's entry above fy, in pixels."""

    @classmethod
    def of_matrix(cls, matrix: Float[np.ndarray, "3 _"], distortion: "np.ndarray | list[float]" = []) -> "Lens":  # noqa: B006
        """Return the lens of a camera matrix, or of the left 3x3 of a projection matrix."""
        (fx, skew, cx), (_, fy, cy) = np.asarray(matrix, np.float64)[:2, :3].tolist()
        return cls(fx, fy, cx, cy, tuple(np.ravel(distortion).tolist()), skew=skew)

    @property
    def matrix(self) -> Float[np.ndarray, "3 3"]:
        """The camera matrix without skew, as OpenCV takes it."""
        return np.array([[self.fx, 0, self.cx], [0, self.fy, self.cy], [0, 0, 1]], np.float64)

    @property
    def coefficients(self) -> Float[np.ndarray, " term"]:
        """The distortion terms, padded with zeros to the number that OpenCV's model takes."""
        count = 4 if self.model == "fisheye" else 14
        return np.array([*self.distortion, *[0.0] * count][:count])

    @property
    def is_pinhole(self) -> bool:
        """Whether the lens has neither distortion nor skew."""
        return self.model == "opencv" and not any(self.distortion) and not self.skew

    @property
    def is_normalised(self) -> bool:
        """Whether the intrinsics are in fractions of the image's width and height, not in pixels."""
        return 0 < self.cx < 1 and 0 < self.cy < 1 and max(self.fx, self.fy) < DECODING.lens.max_normalised_focal

    def camera(self, size: Size) -> Camera:
        """Return the pinhole camera with these intrinsics, without distortion or skew."""
        return Camera(*size, self.fx, self.fy, self.cx, self.cy)

    def resized(self, size: Size, to: Size) -> "Lens":
        """Return the lens of the same view on another pixel grid."""
        camera = self.camera(size).resized(*to)
        return replace(self, fx=camera.fx, fy=camera.fy, cx=camera.cx, cy=camera.cy, skew=self.skew * to[0] / size[0])

    def project(self, rays: Rays) -> Pixels:
        """Return the rays' pixels. Past `max_tangent` the lens extends linearly, so no ray folds back into view."""
        overshoot = np.maximum(np.linalg.norm(rays, axis=-1, keepdims=True) / self.max_tangent, 1)
        x, y = np.moveaxis(self._distort(rays / overshoot) * overshoot, -1, 0)
        return np.stack([self.fx * x + self.skew * y + self.cx, self.fy * y + self.cy], -1)

    def unproject(self, pixels: Pixels) -> Rays:
        """Return the pixels' rays, by Newton's method on `project`, starting from the inverse radial profile."""
        pixels = np.asarray(pixels, np.float64)
        y = (pixels[..., 1] - self.cy) / self.fy
        rays = np.stack([(pixels[..., 0] - self.cx - self.skew * y) / self.fx, y], -1)
        if self.model == "opencv" and not any(self.distortion):
            return rays
        tangents, radii = self._radial_profile
        radius = np.linalg.norm(rays, axis=-1, keepdims=True).clip(1e-12, radii[-1])
        rays = rays * np.interp(radius, radii, tangents) / radius
        for _ in range(DECODING.lens.undistortion_iterations):
            projected = self.project(rays)
            (a, c), (b, d) = (
                np.moveaxis(self.project(rays + step) - projected, -1, 0) / 1e-6 for step in 1e-6 * np.eye(2)
            )
            u, v = np.moveaxis(pixels - projected, -1, 0)
            update = np.stack([d * u - b * v, a * v - c * u], -1) / np.maximum(a * d - b * c, 1e-9)[..., None]
            rays = rays + update.clip(-0.1, 0.1)
        return rays

    @property
    def max_tangent(self) -> float:
        """The tangent of the widest ray for which the model holds. A fitted polynomial folds over beyond its data."""
        return float(self._radial_profile[0][-1])

    def map_from(self, camera: Camera, rotation: Float[np.ndarray, "3 3"]) -> PixelMap:
        """Return the stored pixel of each pixel of `camera`. `rotation` takes this lens's axes to that camera's."""
        if self.model == "omnidirectional":
            return self.project(_compute_lens_rays(camera, rotation)).astype(np.float32)
        target, size = Lens(camera.fx, camera.fy, camera.cx, camera.cy).matrix, (camera.width, camera.height)
        init_map = cv2.fisheye.initUndistortRectifyMap if self.model == "fisheye" else cv2.initUndistortRectifyMap
        pixel_map = np.dstack(init_map(self.matrix, self.coefficients, rotation, target, size, cv2.CV_32FC1))
        pixel_map[..., 0] += np.float32(self.skew / self.fy) * (pixel_map[..., 1] - np.float32(self.cy))
        corners = np.array([[0, 0], [0, size[1]], [size[0], 0], size], float)
        if np.linalg.norm(_compute_lens_rays(camera, rotation, corners), axis=-1).max() > self.max_tangent:
            rays = _compute_lens_rays(camera, rotation)
            beyond = np.linalg.norm(rays, axis=-1) > self.max_tangent
            pixel_map[beyond] = self.project(rays[beyond])
        return pixel_map

    @cached_property
    def _radial_profile(self) -> tuple[Float[np.ndarray, " n"], Float[np.ndarray, " n"]]:
        """The tangents of ray angles and their distorted radii, for as long as the radii increase smoothly."""
        with np.errstate(all="ignore"):
            sides = [self._distort(np.outer(_PROFILE_TANGENTS, (sign, 0)))[:, 0] for sign in (1, -1)]
        radii = (sides[0] - sides[1]) / 2
        steps = np.diff(radii)
        # A pole of the rational model shows as a jump, and a fold as steps that shrink to nothing.
        is_smooth = (steps > 0.2 * steps[0]) & (np.abs(np.diff(steps, prepend=steps[0])) < 0.05 * steps)
        count = max(len(is_smooth) if is_smooth.all() else int(is_smooth.argmin()), 1) + 1
        return _PROFILE_TANGENTS[:count], radii[:count]

    def _distort(self, rays: Rays) -> Rays:
        x, y = rays[..., 0], rays[..., 1]
        r2 = x * x + y * y
        if self.model == "opencv":
            k1, k2, p1, p2, k3, k4, k5, k6, s1, s2, s3, s4, tilt_x, tilt_y = self.coefficients
            radial = (1 + r2 * (k1 + r2 * (k2 + r2 * k3))) / (1 + r2 * (k4 + r2 * (k5 + r2 * k6)))
            distorted_x = x * radial + 2 * p1 * x * y + p2 * (r2 + 2 * x * x) + r2 * (s1 + r2 * s2)
            distorted_y = y * radial + 2 * p2 * x * y + p1 * (r2 + 2 * y * y) + r2 * (s3 + r2 * s4)
            distorted = np.stack([distorted_x, distorted_y], -1)
            return rotate_rays(distorted, _make_tilt_homography(tilt_x, tilt_y)) if tilt_x or tilt_y else distorted
        tangent = np.sqrt(r2)[..., None].clip(1e-12)
        angle = np.arctan(tangent)
        if self.model == "fisheye":
            return rays / tangent * angle * np.polynomial.polynomial.polyval(angle**2, [1, *self.coefficients])
        a0, a2, a3, a4, c, d, e = self.distortion
        radii = np.linspace(0, 2 * a0, 8192)
        angles = np.maximum.accumulate(np.arctan2(radii, a0 + a2 * radii**2 + a3 * radii**3 + a4 * radii**4))
        return rays / tangent * np.interp(angle, angles, radii / a0) @ np.array([[c, e], [d, 1]]).T


@dataclass(frozen=True)
class StoredEye:
    """How an eye's stored frames relate to the pinhole camera that the model is fitted in. A run saves it."""

    lens: Lens
    """The eye's lens, at the size of the stored frames."""
    turn: tuple[Triple, Triple, Triple] = (1, 0, 0), (0, 1, 0), (0, 0, 1)
    """The rectifying rotation, from the eye's own axes to the pinhole's."""

    @classmethod
    def of(cls, lens: Lens, rotation: Float[np.ndarray, "3 3"]) -> "StoredEye":
        """Return the eye for a rotation that is given as an array."""
        first, second, third = map(tuple, rotation.tolist())
        return cls(lens, (first, second, third))

    def rays(self, pixels: Pixels) -> Rays:
        """Return the rays of stored pixels, in the pinhole's axes."""
        return rotate_rays(self.lens.unproject(pixels), np.array(self.turn))

    def pixels(self, rays: Rays) -> Pixels:
        """Return the stored pixels of rays that are in the pinhole's axes."""
        return self.lens.project(rotate_rays(rays, np.array(self.turn).T))


def stored_to_pinhole(eye: StoredEye | None, camera: Camera, pixels: Pixels) -> Pixels:
    """Convert stored pixels to those of the pinhole `camera`. Without an `eye`, they are the same."""
    return pixels if eye is None else eye.rays(pixels) * (camera.fx, camera.fy) + (camera.cx, camera.cy)


def pinhole_to_stored(eye: StoredEye | None, camera: Camera, pixels: Pixels) -> Pixels:
    """Convert pixels of the pinhole `camera` to stored pixels. Without an `eye`, they are the same."""
    return pixels if eye is None else eye.pixels((pixels - np.array([camera.cx, camera.cy])) / (camera.fx, camera.fy))


def make_map_to_pinhole(eye: StoredEye, camera: Camera) -> PixelMap:
    """Return the pinhole `camera`'s pixel for each pixel of the stored frame, which has the same size."""
    # A lens is smooth, so it is inverted on a coarse grid with a margin, whose samples fall between the pixels.
    step = 4
    x, y = (np.arange(-step, side + 2 * step, step) + (step - 1) / 2 for side in (camera.width, camera.height))
    coarse = stored_to_pinhole(eye, camera, np.dstack(np.meshgrid(x, y))).astype(np.float32)
    pixel_map = cv2.resize(coarse, (step * len(x), step * len(y)))
    return np.asarray(pixel_map[step : step + camera.height, step : step + camera.width], np.float32).copy()


def propagate_std_to_stored(eye: StoredEye | None, camera: Camera, pixels: Pixels, std: Pixels) -> Pixels:
    """Propagate independent standard deviations of x and y, at the pinhole's `pixels`, to the stored frame."""
    if eye is None:
        return std
    stored = pinhole_to_stored(eye, camera, pixels)
    jacobian_x, jacobian_y = (pinhole_to_stored(eye, camera, pixels + step) - stored for step in np.eye(2))
    return np.hypot(jacobian_x * std[..., :1], jacobian_y * std[..., 1:])


def rotate_rays(rays: Rays, rotation: Float[np.ndarray, "3 3"]) -> Rays:
    """Apply a rotation, or any homography, to rays in normalised image coordinates."""
    rotated = rays @ rotation[:, :2].T + rotation[:, 2]
    return rotated[..., :2] / np.maximum(rotated[..., 2:], 1e-9)


def _compute_lens_rays(camera: Camera, rotation: Float[np.ndarray, "3 3"], pixels: Pixels | None = None) -> Rays:
    """Return the rays of the pinhole `camera`'s pixels, by default all of them, in the lens's own axes."""
    pixels = camera.pixel_grid() if pixels is None else pixels
    return rotate_rays((pixels - (camera.cx, camera.cy)) / (camera.fx, camera.fy), rotation.T)


def _make_tilt_homography(about_x: float, about_y: float) -> Float[np.ndarray, "3 3"]:
    """Return the homography of OpenCV's last two terms, which tilt the sensor."""
    rotation = cv2.Rodrigues(np.array([0, -about_y, 0.0]))[0] @ cv2.Rodrigues(np.array([-about_x, 0, 0.0]))[0]
    return np.array([[rotation[2, 2], 0, -rotation[0, 2]], [0, rotation[2, 2], -rotation[1, 2]], [0, 0, 1]]) @ rotation
