"""An image's even and odd rows: two moments in interlaced video, and two eyes in row-interleaved stereo."""

from dataclasses import replace
from itertools import pairwise

import cv2
import numpy as np
from jaxtyping import Float32, UInt8

from endo4d.data.clip import is_held_out
from endo4d.data.images import Images
from endo4d.data.optics import Calibration, Lens

COMBED = 1.15
"""In a whole image, neighbouring rows differ less than rows two apart."""
_PROBES, _LEAST_PROBES = 8, 4
_WIDTH = 320
_LEAST_DISPARITY = 1.5  # pixels at `_WIDTH`


def combing(image: UInt8[np.ndarray, "row col 3"]) -> float:
    """To compare with `COMBED`."""
    green = image[..., 1].astype(np.int16)
    if len(green) < 8:
        return 0.0
    return float(np.abs(green[1:] - green[:-1]).mean() / (np.abs(green[2:] - green[:-2]).mean() + 0.05))


def one_field(image: UInt8[np.ndarray, "row col 3"], first_row: int = 0) -> UInt8[np.ndarray, "row col 3"]:
    """Every second row stays where it is, and those between are interpolated, so both fields share one grid.

    From this frame alone: the usual filters would mix a held-out frame into its neighbours.
    """
    whole = image.copy()
    if len(image) > 1:
        padded, other = np.concatenate([image[1:2], image, image[-2:-1]]), 1 - first_row
        whole[other::2] = cv2.addWeighted(padded[other:-2:2], 0.5, padded[other + 2 :: 2], 0.5, 0)
    return whole


def first_is_combed(images: Images, holdout: int) -> bool:
    """Of the frames that are not held out."""
    first = np.flatnonzero(~is_held_out(images.positions, holdout))[:1]
    return any(combing(image) > COMBED for image, *_ in images.read(first))


def fields_are_eyes(images: Images, holdout: int) -> bool:
    """Whether the fields, read as two eyes, stay apart along the rows while the scene stays put.

    An interlaced pan also shifts its fields, but then each frame moves on by twice that shift.
    """
    indices = np.flatnonzero(~is_held_out(images.positions, holdout))[:_PROBES]
    if len(indices) < _LEAST_PROBES or min(images.size) < 64:
        return False
    fields = [(_grey(even), _grey(odd)) for even, odd in images.read(indices)]
    if np.array_equal(fields[0][0], fields[-1][0]):  # a frozen frame shows nothing
        return False
    flow = cv2.DISOpticalFlow.create(cv2.DISOPTICAL_FLOW_PRESET_MEDIUM)

    def moves(one: np.ndarray, other: np.ndarray) -> Float32[np.ndarray, "pixel 2"]:
        return flow.calc(one, other, None).reshape(-1, 2)  # type: ignore[call-overload]

    along, across = np.array([np.median(np.abs(moves(even, odd)), 0) for even, odd in fields]).T
    # Frames that look alike show that the scene stays put even where it moves too fast for the flow.
    apart = min(cv2.absdiff(even, odd).mean() for even, odd in fields)
    changes = [cv2.absdiff(one[0], other[0]).mean() for one, other in pairwise(fields)]
    is_steady = along.min() > max(_LEAST_DISPARITY, 0.7 * along.max()) and (across < 0.5 * along).all()
    return bool(is_steady and max(changes) < 0.7 * apart)


def _grey(image: UInt8[np.ndarray, "row col 3"]) -> UInt8[np.ndarray, "r c"]:
    height, width = image.shape[:2]
    size = _WIDTH, max(round(height * _WIDTH / width), 32)
    return cv2.resize(image[..., 1], size, interpolation=cv2.INTER_AREA)


def on_whole_rows(calibration: Calibration, size: tuple[int, int], warnings: list[str]) -> Calibration:
    """For interleaved frames of `size`, a calibration that was made on each eye's own rows. Others stay as they are."""
    if calibration.size != (size[0], size[1] // 2):
        return calibration
    warnings.append(
        f"{calibration.subject}: it is for half the rows, so it is taken to be made on each eye's own rows, unscaled"
    )

    def spread(lens: Lens, first_row: int) -> Lens:
        return replace(lens, fy=2 * lens.fy, cy=2 * lens.cy + first_row)

    right = calibration.right and spread(calibration.right, 1)
    return replace(calibration, left=spread(calibration.left, 0), right=right, size=size)
