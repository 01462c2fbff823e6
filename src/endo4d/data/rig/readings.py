"""The readings of a stereo calibration: hypotheses of how the frames relate to it, each with a camera and a prior.

The frames may be as calibrated, swapped, already rectified, resized or cropped. `check.py` chooses among these.
"""

from dataclasses import replace

import numpy as np

from endo4d.data.lens import Lens, Size
from endo4d.data.optics import Calibration, Pinhole, make_rectified_pinhole
from endo4d.data.rig.options import RigCheckOptions
from endo4d.errors import Endo4dError
from endo4d.source_flags import RigReading

READING_DESCRIPTIONS: dict[RigReading, str] = {
    "as-given": "the frames are as the calibration says",
    "swapped": "the eyes are swapped",
    "rectified": "the frames are rectified already",
    "resized": "the frames were resized",
    "cropped": "the frames were cut from the middle of the calibrated image",
}


def crop_rig(rig: Calibration, size: Size) -> Calibration:
    """Return the calibration of a central crop of `size` from the calibrated image."""
    if not (rig.right and can_be_cropped(rig, size)):
        cause = "states no size that is larger than the {}x{} frames, so they are no crop of it".format(*size)
        raise Endo4dError(rig.subject, cause, "add image_width and image_height, or drop --rig")
    assert rig.size
    uncropped, (left, top) = rig.for_size(rig.size, []), (np.subtract(rig.size, size) / 2).tolist()
    assert uncropped.right
    first, second = (replace(lens, cx=lens.cx - left, cy=lens.cy - top) for lens in (uncropped.left, uncropped.right))
    return replace(uncropped, left=first, right=second, size=size)


def can_be_cropped(rig: Calibration, size: Size) -> bool:
    """Return whether frames of `size` fit inside the image that the calibration states, and are smaller."""
    return bool(rig.size and rig.size != size and rig.size[0] >= size[0] and rig.size[1] >= size[1])


def apply_reading(view: Pinhole, reading: RigReading | None) -> Pinhole:
    """Return the camera for frames whose eyes are swapped or already rectified. Other readings leave it as it is.

    A crop is applied to the calibration instead, by `crop_rig`.
    """
    assert view.rig
    size = view.camera.width, view.camera.height
    if reading == "rectified" and view.eyes:
        about = f"{view.about} by someone else, whose focal length is assumed"
        return replace(view, about=about, eyes=(), focal_is_assumed=True)
    if reading != "swapped":
        return view
    # The first stored eye stays the model's, so that points, masks and depth still belong to it.
    rig = view.rig.for_size(size, [])
    assert rig.right
    inverse_rotation = rig.rotation.T
    rig = replace(
        rig, left=rig.right, right=rig.left, rotation=inverse_rotation, translation=-inverse_rotation @ rig.translation
    )
    return replace(make_rectified_pinhole(rig, size), about=f"{view.about}, with the eyes swapped", rig=view.rig)


def list_likely_readings(view: Pinhole, options: RigCheckOptions) -> dict[RigReading, tuple[Pinhole, float]]:
    """Return each reading's camera and its negative log prior. The first is what the calibration says."""
    assert view.rig
    rig, size = view.rig, (view.camera.width, view.camera.height)
    off_centre = _score_principal_point(rig.for_size(size, []), size, options) if rig.size is None else 0.0
    is_resized = rig.size not in (None, size)
    readings: dict[RigReading, tuple[Pinhole, float]] = {"resized" if is_resized else "as-given": (view, off_centre)}
    readings["swapped"] = apply_reading(view, "swapped"), off_centre + options.priors.swapped_cost
    if view.eyes:
        readings["rectified"] = apply_reading(view, "rectified"), off_centre + options.priors.rectified_cost
    if rig.size and can_be_cropped(rig, size):
        is_simple = np.isclose(np.divide(size, rig.size)[:, None], options.priors.simple_ratios, rtol=0.01).any()
        readings["cropped"] = (
            make_rectified_pinhole(crop_rig(rig, size), size),
            options.priors.simple_ratio_cost * is_simple,
        )
    if rig.size is None and not rig.left.is_normalised and min(made_for := infer_calibrated_size(rig, size)) > 0:
        guessed = replace(rig, size=made_for).for_size(size, [])
        readings["resized"] = (
            make_rectified_pinhole(guessed, size),
            options.priors.resized_cost + _score_principal_point(guessed, size, options),
        )
    return readings


def infer_calibrated_size(rig: Calibration, size: Size) -> Size:
    """Return the image size, with the aspect ratio of `size`, whose middle is nearest to the principal points."""
    scale = float(np.mean((2 * _average_principal_points(rig) + 1) / size))
    return round(scale * size[0]), round(scale * size[1])


def _average_principal_points(rig: Calibration) -> np.ndarray:
    lenses: list[Lens] = [rig.left, rig.right or rig.left]
    return np.mean([(lens.cx, lens.cy) for lens in lenses], 0)


def _score_principal_point(rig: Calibration, size: Size, options: RigCheckOptions) -> float:
    """Return the negative log prior of the principal points' offset from the middle of the image.

    The prior is Student's t with three degrees of freedom, since some real lenses lie far off.
    """
    offset = ((_average_principal_points(rig) + 0.5) / size - 0.5) / options.priors.centre_std_fraction
    return 2.5 * float(np.log1p(offset @ offset / 3))
