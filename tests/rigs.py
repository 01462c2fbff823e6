"""The phantom, filmed through real lenses, beside a calibration that may state other ones."""

from dataclasses import replace
from functools import cache

import cv2
import numpy as np
from writers import BASELINE, right_camera, save, storage

from endo4d.data.lens import Lens
from endo4d.data.phantom import Phantom

PHANTOM = Phantom(192, 160, frames=12, seed=11, motion="breathe", camera_travel=16)
SIZE, FOCAL = (192, 160), 190.0
CONVERGED = Lens(FOCAL, FOCAL, 87.5, 79.5), Lens(FOCAL, FOCAL, 103.5, 79.5)
"""Their centres lie apart, as those of a surgical robot's scope do."""
BARREL = tuple(replace(lens, distortion=(-0.3, 0.05, 0.002, -0.001)) for lens in CONVERGED)
PARALLEL = (Lens(FOCAL, FOCAL, 95.5, 79.5),) * 2


def eye_camera(frame, eye, phantom=PHANTOM):
    """Wider than any of the lenses."""
    camera = replace(phantom.camera(frame), width=288, height=232, fx=FOCAL, fy=FOCAL, cx=143.5, cy=115.5)
    return right_camera(camera) if eye else camera


@cache
def wide_view(frame, eye, phantom=PHANTOM):
    return phantom.view(frame, eye_camera(frame, eye, phantom), tool=False).color


def film(lens, frame, eye, size=SIZE, phantom=PHANTOM):
    grid = np.float64(np.mgrid[: size[1], : size[0]][::-1]).reshape(2, -1).T
    exact = cv2.TERM_CRITERIA_COUNT, 30, 0
    rays = cv2.undistortPoints(grid[:, None], lens.matrix, lens.coefficients, None, None, None, exact)
    places = np.float32(rays.reshape(*size[::-1], 2) * FOCAL + (143.5, 115.5))
    return cv2.remap(wide_view(frame, eye, phantom), places, None, cv2.INTER_CUBIC)


def stored_pixels(points, lens, frame, eye=0, phantom=PHANTOM):
    """Where the lens shows these points of the world, by OpenCV."""
    camera = eye_camera(frame, eye, phantom)
    local = (points - camera.position) @ camera.rotation
    return cv2.projectPoints(local, np.zeros(3), np.zeros(3), lens.matrix, lens.coefficients)[0][:, 0]


def write_rig(path, lenses, size=SIZE):
    values = {"R": np.eye(3), "T": np.array([[-BASELINE, 0, 0]])}
    for number, lens in enumerate(lenses, 1):
        values |= {f"M{number}": lens.matrix, f"D{number}": lens.coefficients[None, :8]}
    return storage(path, **values, **({"image_width": size[0], "image_height": size[1]} if size else {}))


def write_clip(folder, shown=CONVERGED, stated=None, *, order=(0, 1), size=SIZE, zoom=lambda frame: 1, phantom=PHANTOM):
    """The calibration states `size` and the `stated` lenses, which by default are those that are `shown`."""

    def zoomed(lens, by):
        return replace(lens, fx=by * lens.fx, fy=by * lens.fy, cx=95.5 + by * (lens.cx - 95.5))

    for name, eye in zip(("left", "right"), order, strict=True):
        frames = [film(zoomed(shown[eye], zoom(k)), k, eye, phantom=phantom) for k in range(phantom.frames)]
        save(folder / name, "{:03}.png", frames)
    write_rig(folder / "calibration.yaml", stated or shown, size)
    return folder
