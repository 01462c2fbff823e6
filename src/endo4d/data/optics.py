"""Derives the pinhole camera that the model is fitted in from a calibration, by undistorting and rectifying.

`calibration/` reads a `Calibration`, and the `Pinhole` made from it warps the recorded images, masks and depth.
"""

import math
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path

import cv2
import numpy as np
from jaxtyping import Bool, Float, Float32, UInt8

from endo4d.data.decoding_options import DECODING
from endo4d.data.lens import Lens, PixelMap, Size, StoredEye
from endo4d.data.pixels import has_same_aspect, remap_depth
from endo4d.errors import Endo4dError
from endo4d.geometry.camera import Camera


@dataclass(frozen=True, eq=False)
class Calibration:
    """The lens of one camera, or the two lenses and the extrinsics of a stereo rig."""

    subject: Path
    """The file that messages name."""
    left: Lens
    right: Lens | None = None
    rotation: Float[np.ndarray, "3 3"] = field(default_factory=lambda: np.eye(3))
    translation: Float[np.ndarray, "3"] = field(default_factory=lambda: np.zeros(3))
    """With `rotation`, the transform that takes left-camera points into the right camera."""
    size: Size | None = None
    """The width and height of the images that were calibrated, if the file states them."""
    stated_unit: float | None = None
    """Millimetres per unit, if the file or its format states a unit. `translation` is then already in mm."""
    is_relative: bool = False
    """Whether the file says that the unit of `translation` was never measured."""
    keeps_left: bool = False
    """Whether rectifying leaves the left eye's pixels in place, provided the eyes are parallel and undistorted."""
    notes: tuple[str, ...] = ()
    """What the user should know of how the file was read."""
    format: str | None = None
    """The name of the file's format, which is only shown."""

    def for_size(self, size: Size, warnings: list[str]) -> "Calibration":
        """Validate the calibration, and return it in the pixels of images of `size`."""
        if self.left.is_normalised:
            return self._denormalise(self.size or size, warnings).for_size(size, warnings)
        for lens in filter(None, (self.left, self.right)):
            if not (np.isfinite([*lens.matrix.flat, *lens.distortion]).all() and min(lens.fx, lens.fy) > 0):
                raise Endo4dError(self.subject, "has a focal length or other value that no lens has", "correct it")
            check_focal(self.subject, max(lens.fx, lens.fy), self.size or size)
        if self.size == size:
            return self
        if self.size is None:
            if max(abs(self.left.cx / size[0] - 0.5), abs(self.left.cy / size[1] - 0.5)) > 0.2:
                cause = "its principal point ({:.0f}, {:.0f}) is far from the middle of the {}x{} images"
                remedy = "add image_width and image_height for the size that it was made at, or set --stereo"
                raise Endo4dError(self.subject, cause.format(self.left.cx, self.left.cy, *size), remedy)
            return self
        is_squeezed = (self.size[0], self.size[1]) in ((2 * size[0], size[1]), (size[0], 2 * size[1]))
        if min(self.size) < 1 or not (has_same_aspect(self.size, size) or (is_squeezed and self.right)):
            cause = "is for {}x{} images, but these are {}x{}, which is another shape".format(*self.size, *size)
            crop_hint = "; if they were cut from its middle, give --rig cropped" if self.right else ""
            raise Endo4dError(self.subject, cause, f"give the calibration of these images, or set --stereo{crop_hint}")
        warnings.append("{}: made for {}x{} images, and scaled to {}x{}".format(self.subject, *self.size, *size))
        right = self.right and self.right.resized(self.size, size)
        return replace(self, left=self.left.resized(self.size, size), right=right, size=size)

    def _denormalise(self, size: Size, warnings: list[str]) -> "Calibration":
        """Convert normalised intrinsics to the pixels of images of `size`."""

        def scale_lens(lens: Lens) -> Lens:
            (fx, fy), (cx, cy) = np.multiply([(lens.fx, lens.fy), (lens.cx, lens.cy)], size).tolist()
            # Some tools divide both rows by the longer side, and then pixels would not come out square.
            if not (lens.is_normalised and min(size) >= 16 and 0.95 * fy < fx < 1.05 * fy):
                cause = "its intrinsics look normalised (fx {:g}, cx {:g}), but not by the width and height of {}x{}"
                raise Endo4dError(self.subject, cause.format(lens.fx, lens.cx, *size), "give them in pixels")
            return replace(lens, fx=fx, fy=fy, cx=cx - 0.5, cy=cy - 0.5, skew=lens.skew * size[0])

        left, right = scale_lens(self.left), self.right and scale_lens(self.right)
        note = "{}: its intrinsics are normalised, and were multiplied by {}x{} (focal length {:.1f} px)"
        warnings.append(note.format(self.subject, *size, left.fx))
        return replace(self, left=left, right=right, size=size)


@dataclass(frozen=True, eq=False)
class Pinhole:
    """The pinhole camera at the source's size, and the warps that bring recorded images into it."""

    camera: Camera
    about: str
    """Where the camera came from, in words."""
    eyes: tuple[StoredEye, ...] = ()
    """The lens and rectifying rotation of each stored eye; empty if the images need no warping."""
    turn: Float[np.ndarray, "3 3"] = field(default_factory=lambda: np.eye(3))
    """The rectifying rotation, from the physical left camera's axes to the pinhole's."""
    baseline: float | None = None
    """The stereo baseline: in mm if there is a `stated_unit`, or else in the calibration's; negative if swapped."""
    focal_is_assumed: bool = False
    stated_unit: float | None = None
    """Millimetres per unit, if the calibration states a unit."""
    is_relative: bool = False
    """Whether the calibration says that its unit was never measured."""
    rig: Calibration | None = None
    """The stereo calibration as it was read, to be checked against the footage."""

    @cached_property
    def maps(self) -> tuple[PixelMap, ...]:
        """For each of `eyes`, the stored pixel of every pinhole pixel, as `cv2.remap` takes it."""
        return tuple(eye.lens.map_from(self.camera, np.array(eye.turn, np.float64)) for eye in self.eyes)

    @property
    def stored_eye(self) -> StoredEye | None:
        """The eye in whose pixels users give and get points; None if those are the pinhole's own."""
        return self.eyes[0] if self.eyes else None

    def left_from_pinhole(self, baseline: float | None) -> Float[np.ndarray, "4 4"]:
        """Return the pinhole's pose in the calibration's left camera, which is the camera that given poses describe."""
        pose, is_swapped = np.eye(4), (self.baseline or 0) < 0
        pose[:3, :3] = np.transpose(self.eyes[1].turn if is_swapped and self.eyes else self.turn)
        pose[:3, 3] = pose[:3, 0] * -min(baseline or 0, 0)
        return pose

    def baseline_mm(self, mm_per_unit: float | None) -> float | None:
        """Return the signed baseline in mm, or None without a metric one.

        `mm_per_unit` is the user's `--depth-scale`. It never multiplies a stated unit, and replaces only a unit that
        gives an implausible baseline.
        """
        if self.baseline is None or (self.is_relative and not mm_per_unit):
            return None
        if not (self.stated_unit and mm_per_unit):
            return self.baseline * (mm_per_unit or 1)
        length = abs(self.baseline)
        if DECODING.lens.min_baseline_mm <= length <= DECODING.lens.max_baseline_mm and not math.isclose(
            mm_per_unit, self.stated_unit
        ):
            cause = f"{mm_per_unit:g} contradicts the calibration's own unit, with a baseline of {length:.4g} mm"
            raise Endo4dError("--depth-scale", cause, "drop the flag")
        return self.baseline * (mm_per_unit / self.stated_unit)

    def color(self, image: UInt8[np.ndarray, "row col 3"], eye: int = 0) -> UInt8[np.ndarray, "row col 3"]:
        """Warp a recorded image of the first (0) or second (1) eye into the pinhole camera."""
        if not self.maps:
            return image
        x, y = np.moveaxis(self.maps[min(eye, len(self.maps) - 1)], 2, 0)
        # Masks mark where the first eye's image ends. The second has none, so it is padded with unmatchable black.
        return cv2.remap(image, x, y, cv2.INTER_LINEAR, borderMode=cv2.BORDER_CONSTANT if eye else cv2.BORDER_REPLICATE)

    def tissue(self, tissue: Bool[np.ndarray, "row col"]) -> Bool[np.ndarray, "row col"]:
        """Warp a tissue mask into the pinhole camera. Pixels that the recorded image does not cover are False."""
        if not self.maps:
            return tissue
        return cv2.remap(tissue.view(np.uint8), *np.moveaxis(self.maps[0], 2, 0), cv2.INTER_NEAREST) > 0  # type: ignore[call-overload]

    def depth(self, depth: Float32[np.ndarray, "row col"]) -> Float32[np.ndarray, "row col"]:
        """Warp a depth map into the pinhole camera, and convert it to depth along the pinhole's z."""
        if not self.maps:
            return depth
        rays = self.camera.unproject(self.camera.pixel_grid(), np.ones(depth.shape))
        return remap_depth(depth, self.maps[0]) / (rays @ self.turn[:, 2]).astype(np.float32)


def compute_assumed_focal(width: int, height: int, pixel_aspect: float) -> float:
    """Return the focal length, in pixels, that is assumed without a calibration."""
    return max(width, height / pixel_aspect) / 2 / math.tan(math.radians(DECODING.lens.assumed_field_of_view_deg / 2))


def check_focal(subject: str | Path, focal: float, size: Size) -> None:
    """Refuse a focal length that is too short to be in pixels."""
    if focal < max(size) / 2 / math.tan(math.radians(DECODING.lens.max_field_of_view_deg / 2)):
        cause = (
            f"a focal length of {focal:g} px would see over {DECODING.lens.max_field_of_view_deg:g} degrees "
            f"of a {size[0]}x{size[1]} image, so it may be normalised, or in mm"
        )
        raise Endo4dError(subject, cause, "give it in pixels, which for a normalised one is times the image's width")


def make_assumed_pinhole(
    subject: Path, size: Size, focal: float | None, pixel_aspect: float, warnings: list[str]
) -> Pinhole:
    """Return the camera of an uncalibrated source: centred, with `focal` or else a typical field of view.

    `pixel_aspect` is a pixel's width over its height.
    """
    width, height = size
    about, is_assumed = "from --focal", focal is None
    if focal is None:
        focal = compute_assumed_focal(width, height, pixel_aspect)
        about = f"assumed: {DECODING.lens.assumed_field_of_view_deg:g} degrees across"
        warnings.append(
            f"{subject}: no calibration, so a field of view of {DECODING.lens.assumed_field_of_view_deg:g} degrees "
            f"is assumed (focal length {focal:.0f} px); give --calibration or --focal"
        )
    check_focal("--focal", focal, size)
    camera = Camera(width, height, focal, focal * pixel_aspect, (width - 1) / 2, (height - 1) / 2)
    return Pinhole(camera, about, focal_is_assumed=is_assumed)


def make_calibrated_pinhole(
    calibration: Calibration, size: Size, stereo: bool, focal: float | None, warnings: list[str]
) -> Pinhole:
    """Return the undistorted and, for stereo, rectified camera, framed as OpenCV and the public data sets frame it."""
    rig = calibration.for_size(size, warnings)
    warnings += [f"{rig.subject}: {note}" for note in rig.notes]
    about = f"from {rig.subject.name}" + (f" ({rig.format})" if rig.format else "")
    if stereo and rig.right:
        if focal:
            raise Endo4dError("--focal", f"contradicts the stereo calibration {rig.subject}", "drop the flag")
        _check_stereo_pair(rig, rig.right)
        return replace(make_rectified_pinhole(rig, size, about), rig=calibration)
    camera = rig.left.camera(size)
    if focal:
        check_focal("--focal", focal, size)
        camera, about = replace(camera, fx=focal, fy=focal * camera.fy / camera.fx), about + " and --focal"
    if rig.left.is_pinhole:
        return Pinhole(camera, about)
    return Pinhole(camera, about + ", undistorted", (StoredEye(rig.left),))


def _check_stereo_pair(rig: Calibration, right: Lens) -> None:
    translation = np.ravel(rig.translation)
    if not (np.abs(rig.rotation - np.eye(3)).max() < 0.5 and -translation[0] > 0.7 * np.linalg.norm(translation) > 0):
        cause = f"R and T = {np.round(translation, 4).tolist()} do not put the second camera to the right of the first"
        raise Endo4dError(rig.subject, cause, "give R and T that take left-camera points into the right camera")
    if "omnidirectional" in (rig.left.model, right.model):
        raise Endo4dError(rig.subject, "is an omnidirectional stereo pair", "rectify it first")


def make_rectified_pinhole(rig: Calibration, size: Size, about: str = "") -> Pinhole:
    """Rectify a stereo `rig` whose intrinsics are in the pixels of `size`. Its second eye may lie on either side."""
    assert rig.right
    left, right, translation = rig.left, rig.right, rig.translation.astype(np.float64).reshape(3, 1)
    baseline = math.copysign(np.linalg.norm(translation), -translation[0, 0])
    view = Pinhole(left.camera(size), "", baseline=baseline, stated_unit=rig.stated_unit, is_relative=rig.is_relative)
    parallel = np.allclose(rig.rotation, np.eye(3), rtol=0, atol=1e-7) and np.allclose(translation[1:], 0, atol=1e-7)
    if parallel and left.is_pinhole and right.is_pinhole and np.allclose(left.matrix, right.matrix):
        return replace(view, about=about + ", already rectified")
    if parallel and left.is_pinhole and right.is_pinhole and rig.keeps_left:
        about += ", with the right eye moved to the left's centre"
        return replace(view, about=about, eyes=(StoredEye(left), StoredEye(right)))
    # OpenCV frames the view with its standard distortion model, so a fisheye is framed as if it were undistorted.
    terms = [lens.coefficients if lens.model == "opencv" else np.zeros(4) for lens in (left, right)]
    # Alpha 0 with equal principal points is the convention in which public data sets issue masks and labels.
    lenses = left.matrix, terms[0], right.matrix, terms[1]
    rotation, right_rotation, projection, *_ = cv2.stereoRectify(*lenses, size, rig.rotation, translation, alpha=0)
    eyes = StoredEye.of(left, rotation), StoredEye.of(right, right_rotation)
    return replace(
        view, camera=Lens.of_matrix(projection).camera(size), about=about + ", rectified", eyes=eyes, turn=rotation
    )
