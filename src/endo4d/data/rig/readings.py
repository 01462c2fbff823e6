"""The ways in which frames may relate to the stereo calibration that came with them."""

from dataclasses import replace

import numpy as np

from endo4d.data.lens import Lens, Size
from endo4d.data.optics import Calibration, Pinhole, rectified_view
from endo4d.data.options import RigReading
from endo4d.data.rig.options import RigCheckOptions
from endo4d.errors import Endo4dError

WORDS: dict[RigReading, str] = {
    "as-given": "the frames are as the calibration says",
    "swapped": "the eyes are swapped",
    "rectified": "the frames are rectified already",
    "resized": "the frames were resized",
    "cropped": "the frames were cut from the middle of the calibrated image",
}
_SIMPLE_RATIOS = 1 / 4, 1 / 3, 1 / 2, 2 / 3


def crop_rig(rig: Calibration, size: Size) -> Calibration:
    """Return the rig of the middle of the calibrated image."""
    if not (rig.right and can_be_cropped(rig, size)):
        cause = "states no size that is larger than the {}x{} frames, so they are no crop of it".format(*size)
        raise Endo4dError(rig.subject, cause, "add image_width and image_height, or drop --rig")
    assert rig.size
    whole, (left, top) = rig.for_size(rig.size, []), (np.subtract(rig.size, size) / 2).tolist()
    assert whole.right
    first, second = (replace(lens, cx=lens.cx - left, cy=lens.cy - top) for lens in (whole.left, whole.right))
    return replace(whole, left=first, right=second, size=size)


def can_be_cropped(rig: Calibration, size: Size) -> bool:
    """Return whether frames of `size` fit inside the image that the calibration states, and are smaller."""
    return bool(rig.size and rig.size != size and rig.size[0] >= size[0] and rig.size[1] >= size[1])


def apply_reading(view: Pinhole, reading: RigReading | None) -> Pinhole:
    """Return the view of frames whose eyes are swapped or rectified. A crop is allowed for before there is a view."""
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
    back = rig.rotation.T
    rig = replace(rig, left=rig.right, right=rig.left, rotation=back, translation=-back @ rig.translation)
    return replace(rectified_view(rig, size), about=f"{view.about}, with the eyes swapped", rig=view.rig)


def likely_readings(view: Pinhole, options: RigCheckOptions) -> dict[RigReading, tuple[Pinhole, float]]:
    """Return each reading's view, and its cost before any frame is seen. The first is what the calibration says."""
    assert view.rig
    rig, size = view.rig, (view.camera.width, view.camera.height)
    off_centre = _off_centre_cost(rig.for_size(size, []), size, options) if rig.size is None else 0.0
    is_resized = rig.size not in (None, size)
    found: dict[RigReading, tuple[Pinhole, float]] = {"resized" if is_resized else "as-given": (view, off_centre)}
    found["swapped"] = apply_reading(view, "swapped"), off_centre + options.swapped_cost
    if view.eyes:
        found["rectified"] = apply_reading(view, "rectified"), off_centre + options.rectified_cost
    if rig.size and can_be_cropped(rig, size):
        is_simple = np.isclose(np.divide(size, rig.size)[:, None], _SIMPLE_RATIOS, rtol=0.01).any()
        found["cropped"] = rectified_view(crop_rig(rig, size), size), options.simple_ratio_cost * is_simple
    if rig.size is None and not rig.left.is_normalised and min(made_for := implied_size(rig, size)) > 0:
        guessed = replace(rig, size=made_for).for_size(size, [])
        found["resized"] = (
            rectified_view(guessed, size),
            options.other_size_cost + _off_centre_cost(guessed, size, options),
        )
    return found


def implied_size(rig: Calibration, size: Size) -> Size:
    """Return the size, in the shape of `size`, whose middle the principal points lie nearest to."""
    scale = float(np.mean((2 * _mean_centre(rig) + 1) / size))
    return round(scale * size[0]), round(scale * size[1])


def _mean_centre(rig: Calibration) -> np.ndarray:
    lenses: list[Lens] = [rig.left, rig.right or rig.left]
    return np.mean([(lens.cx, lens.cy) for lens in lenses], 0)


def _off_centre_cost(rig: Calibration, size: Size, options: RigCheckOptions) -> float:
    """Student's t with three degrees of freedom, since some real lenses lie far off."""
    offset = ((_mean_centre(rig) + 0.5) / size - 0.5) / options.centre_std
    return 2.5 * float(np.log1p(offset @ offset / 3))
