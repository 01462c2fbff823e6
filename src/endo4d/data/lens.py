"""A real lens: where a ray lands in the stored frame, and which ray a stored pixel shows."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Literal

import cv2
import numpy as np
from jaxtyping import Float, Float32

from endo4d.geometry.camera import Camera

Size = tuple[int, int]
Triple = tuple[float, float, float]
PixelMap = Float32[np.ndarray, "row col 2"]
"""For each pinhole pixel, its (x, y) in the stored frame."""
Pixels = Float[np.ndarray, "*n 2"]
"""(x, y), with (0, 0) at the centre of the top-left pixel."""
Rays = Float[np.ndarray, "*n 2"]
"""Normalised image coordinates: (X / Z, Y / Z) in the camera's axes."""

_NORMALISED_FOCAL_BELOW = 10
_TANGENTS = np.tan(np.radians(np.linspace(0, 85, 1701)))  # the rays on which a lens model is tried
_NEWTON_STEPS = 6


@dataclass(frozen=True)
class Lens:
    """The intrinsics and distortion of one eye, as they were calibrated."""

    fx: float
    fy: float
    cx: float
    cy: float
    distortion: tuple[float, ...] = ()
    """In OpenCV's order. For the omnidirectional model: a0, a2, a3, a4, c, d, e, with fx = fy = a0."""
    model: Literal["opencv", "fisheye", "omnidirectional"] = "opencv"
    skew: float = 0.0
    """The camera matrix's entry above fy, in pixels."""

    @classmethod
    def of_matrix(cls, matrix: Float[np.ndarray, "3 _"], distortion: "np.ndarray | list[float]" = []) -> "Lens":  # noqa: B006
        (fx, skew, cx), (_, fy, cy) = np.asarray(matrix, np.float64)[:2, :3].tolist()
        return cls(fx, fy, cx, cy, tuple(np.ravel(distortion).tolist()), skew=skew)

    @property
    def matrix(self) -> Float[np.ndarray, "3 3"]:
        """The camera matrix without skew, as OpenCV takes it."""
        return np.array([[self.fx, 0, self.cx], [0, self.fy, self.cy], [0, 0, 1]], np.float64)

    @property
    def coefficients(self) -> Float[np.ndarray, " term"]:
        count = 4 if self.model == "fisheye" else 14
        return np.array([*self.distortion, *[0.0] * count][:count])

    @property
    def is_pinhole(self) -> bool:
        return self.model == "opencv" and not any(self.distortion) and not self.skew

    @property
    def is_normalised(self) -> bool:
        """Whether it is given in shares of the image's width and height, not in pixels."""
        return 0 < self.cx < 1 and 0 < self.cy < 1 and max(self.fx, self.fy) < _NORMALISED_FOCAL_BELOW

    def camera(self, size: Size) -> Camera:
        return Camera(*size, self.fx, self.fy, self.cx, self.cy)

    def resized(self, size: Size, to: Size) -> "Lens":
        """Return the lens of the same view on another pixel grid."""
        camera = self.camera(size).resized(*to)
        return replace(self, fx=camera.fx, fy=camera.fy, cx=camera.cx, cy=camera.cy, skew=self.skew * to[0] / size[0])

    def project(self, rays: Rays) -> Pixels:
        """Return where the rays land. Past `reach` the lens goes on as a pinhole, so none folds back into view."""
        beyond = np.maximum(np.linalg.norm(rays, axis=-1, keepdims=True) / self.reach, 1)
        x, y = np.moveaxis(self._distort(rays / beyond) * beyond, -1, 0)
        return np.stack([self.fx * x + self.skew * y + self.cx, self.fy * y + self.cy], -1)

    def unproject(self, pixels: Pixels) -> Rays:
        """Invert `project`, by Newton's method from the radial profile."""
        pixels = np.asarray(pixels, np.float64)
        y = (pixels[..., 1] - self.cy) / self.fy
        rays = np.stack([(pixels[..., 0] - self.cx - self.skew * y) / self.fx, y], -1)
        if self.model == "opencv" and not any(self.distortion):
            return rays
        tangents, radii = self._profile
        radius = np.linalg.norm(rays, axis=-1, keepdims=True).clip(1e-12, radii[-1])
        rays = rays * np.interp(radius, radii, tangents) / radius
        for _ in range(_NEWTON_STEPS):
            here = self.project(rays)
            (a, c), (b, d) = (np.moveaxis(self.project(rays + step) - here, -1, 0) / 1e-6 for step in 1e-6 * np.eye(2))
            u, v = np.moveaxis(pixels - here, -1, 0)
            change = np.stack([d * u - b * v, a * v - c * u], -1) / np.maximum(a * d - b * c, 1e-9)[..., None]
            rays = rays + change.clip(-0.1, 0.1)
        return rays

    @property
    def reach(self) -> float:
        """The tangent of the widest ray for which the model holds. A fitted polynomial folds over beyond its data."""
        return float(self._profile[0][-1])

    def map_from(self, camera: Camera, turn: Float[np.ndarray, "3 3"]) -> PixelMap:
        """Return the stored pixel of each pixel of `camera`, whose axes are this lens's turned by `turn`."""
        if self.model == "omnidirectional":
            return self.project(_rays_of(camera, turn)).astype(np.float32)
        target, size = Lens(camera.fx, camera.fy, camera.cx, camera.cy).matrix, (camera.width, camera.height)
        make = cv2.fisheye.initUndistortRectifyMap if self.model == "fisheye" else cv2.initUndistortRectifyMap
        places = np.dstack(make(self.matrix, self.coefficients, turn, target, size, cv2.CV_32FC1))
        places[..., 0] += np.float32(self.skew / self.fy) * (places[..., 1] - np.float32(self.cy))
        corners = np.array([[0, 0], [0, size[1]], [size[0], 0], size], float)
        if np.linalg.norm(_rays_of(camera, turn, corners), axis=-1).max() > self.reach:
            rays = _rays_of(camera, turn)
            beyond = np.linalg.norm(rays, axis=-1) > self.reach
            places[beyond] = self.project(rays[beyond])
        return places

    @cached_property
    def _profile(self) -> tuple[Float[np.ndarray, " n"], Float[np.ndarray, " n"]]:
        """Tangents, and the distorted radii at which they land, for as long as those rise steadily."""
        with np.errstate(all="ignore"):
            sides = [self._distort(np.outer(_TANGENTS, (sign, 0)))[:, 0] for sign in (1, -1)]
        radii = (sides[0] - sides[1]) / 2
        steps = np.diff(radii)
        # A pole of the rational model shows as a leap, and a fold as steps that shrink to nothing.
        sound = (steps > 0.2 * steps[0]) & (np.abs(np.diff(steps, prepend=steps[0])) < 0.05 * steps)
        count = max(len(sound) if sound.all() else int(sound.argmin()), 1) + 1
        return _TANGENTS[:count], radii[:count]

    def _distort(self, rays: Rays) -> Rays:
        x, y = rays[..., 0], rays[..., 1]
        r2 = x * x + y * y
        if self.model == "opencv":
            k1, k2, p1, p2, k3, k4, k5, k6, s1, s2, s3, s4, tilt_x, tilt_y = self.coefficients
            radial = (1 + r2 * (k1 + r2 * (k2 + r2 * k3))) / (1 + r2 * (k4 + r2 * (k5 + r2 * k6)))
            across = x * radial + 2 * p1 * x * y + p2 * (r2 + 2 * x * x) + r2 * (s1 + r2 * s2)
            down = y * radial + 2 * p2 * x * y + p1 * (r2 + 2 * y * y) + r2 * (s3 + r2 * s4)
            distorted = np.stack([across, down], -1)
            return turn_rays(distorted, _sensor_tilt(tilt_x, tilt_y)) if tilt_x or tilt_y else distorted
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
    """At the stored size."""
    turn: tuple[Triple, Triple, Triple] = (1, 0, 0), (0, 1, 0), (0, 0, 1)
    """The rotation that rectifies it: from its own axes to the pinhole's."""

    @classmethod
    def of(cls, lens: Lens, turn: Float[np.ndarray, "3 3"]) -> "StoredEye":
        first, second, third = map(tuple, turn.tolist())
        return cls(lens, (first, second, third))

    def rays(self, pixels: Pixels) -> Rays:
        """Return the rays of stored pixels, in the pinhole's axes."""
        return turn_rays(self.lens.unproject(pixels), np.array(self.turn))

    def pixels(self, rays: Rays) -> Pixels:
        """Invert `rays`."""
        return self.lens.project(turn_rays(rays, np.array(self.turn).T))


def to_pinhole(eye: StoredEye | None, camera: Camera, pixels: Pixels) -> Pixels:
    """Return `camera`'s pixels for those of the stored frame. Without an `eye`, they are the same."""
    return pixels if eye is None else eye.rays(pixels) * (camera.fx, camera.fy) + (camera.cx, camera.cy)


def to_stored(eye: StoredEye | None, camera: Camera, pixels: Pixels) -> Pixels:
    """Invert `to_pinhole`."""
    return pixels if eye is None else eye.pixels((pixels - np.array([camera.cx, camera.cy])) / (camera.fx, camera.fy))


def map_to_pinhole(eye: StoredEye, camera: Camera) -> PixelMap:
    """Return `camera`'s pixel for each pixel of the stored frame, which has the same size."""
    # A lens is smooth, so it is inverted on a coarse grid with a margin, whose samples fall between the pixels.
    step = 4
    x, y = (np.arange(-step, side + 2 * step, step) + (step - 1) / 2 for side in (camera.width, camera.height))
    coarse = to_pinhole(eye, camera, np.dstack(np.meshgrid(x, y))).astype(np.float32)
    places = cv2.resize(coarse, (step * len(x), step * len(y)))
    return np.asarray(places[step : step + camera.height, step : step + camera.width], np.float32).copy()


def stored_errors(eye: StoredEye | None, camera: Camera, pixels: Pixels, errors: Pixels) -> Pixels:
    """Return the errors of x and y in the stored frame, for independent `errors` of `camera`'s `pixels`."""
    if eye is None:
        return errors
    here = to_stored(eye, camera, pixels)
    by_x, by_y = (to_stored(eye, camera, pixels + step) - here for step in np.eye(2))
    return np.hypot(by_x * errors[..., :1], by_y * errors[..., 1:])


def turn_rays(rays: Rays, turn: Float[np.ndarray, "3 3"]) -> Rays:
    """Return the rays in other axes, where `turn` takes points into those."""
    turned = rays @ turn[:, :2].T + turn[:, 2]
    return turned[..., :2] / np.maximum(turned[..., 2:], 1e-9)


def _rays_of(camera: Camera, turn: Float[np.ndarray, "3 3"], pixels: Pixels | None = None) -> Rays:
    pixels = camera.pixel_grid() if pixels is None else pixels
    return turn_rays((pixels - (camera.cx, camera.cy)) / (camera.fx, camera.fy), turn.T)


def _sensor_tilt(about_x: float, about_y: float) -> Float[np.ndarray, "3 3"]:
    """Return the homography of OpenCV's last two terms, which tilt the sensor."""
    turn = cv2.Rodrigues(np.array([0, -about_y, 0.0]))[0] @ cv2.Rodrigues(np.array([-about_x, 0, 0.0]))[0]
    return np.array([[turn[2, 2], 0, -turn[0, 2]], [0, turn[2, 2], -turn[1, 2]], [0, 0, 1]]) @ turn
