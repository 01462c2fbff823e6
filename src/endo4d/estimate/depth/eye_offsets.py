"""Finding how far the right eye lies from the left's rows and instants.

Depth moves a point along its row only. So a step up or down between the eyes is the rig's error, or the tissue's
motion in the time by which one eye leads. Sideways motion in that time would read as depth.
"""

from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

import cv2
import numpy as np
from jaxtyping import Bool, Float, Float32
from scipy.interpolate import CubicSpline

from endo4d.backends.threads import side_by_side
from endo4d.data.clip import DecodedClip
from endo4d.data.provenance import EyeOffsets
from endo4d.estimate.depth.matcher import Grey, from_the_left, search
from endo4d.estimate.depth.right_eye import in_line, row_steps
from endo4d.imaging.optical_flow import optical_flow
from endo4d.imaging.robust import robust_fit
from endo4d.imaging.sampling import fill, reduced, resize, shrink_mask, size_within

_SIDE, _FRAMES, _EVERY = 320, 8, 4
_MOST_LEAD = 4  # frames; the best must lie within
_LEAST_LEAD = 0.25
_CLEARLY = 0.85  # a lead counts if it leaves this share of the rows' mismatch
_LEAST_SPEED = 0.03  # pixels a frame; less is the flow's noise
_MUCH, _MOST_SIDEWAYS_FRAMES = 0.02, 60
_LEAST_RISE = 0.01  # of the mismatch, a frame to either side; less shows nothing
_ROUGH_SIDE, _LEAST_FEATURES = 160, 12
_SCALE = 0.25  # pixels at `_SIDE`: larger mismatches count less and less


class FoundOffsets(NamedTuple):
    offsets: EyeOffsets
    doubt: float = 0.0
    """Where the motion cannot show a lead: the share by which each frame of one would change depth."""


def find_offsets(clip: DecodedClip, lead: float | None = None) -> EyeOffsets:
    """All but `x`, which only a known depth can show. A given `lead` is kept."""
    return offsets_with_doubt(clip, lead).offsets


def offsets_with_doubt(clip: DecodedClip, lead: float | None = None) -> FoundOffsets:
    """`find_offsets`, and what an unseen lead would cost."""
    assert clip.right is not None
    size, times = size_within(clip.tissue.shape[1:], _SIDE), clip.times
    left, right = ([reduced(cv2.extractChannel(image, 1), *size) for image in eye] for eye in (clip.color, clip.right))
    changes = [cv2.norm(left[max(k - 1, 0)], left[min(k + 1, len(clip) - 1)], cv2.NORM_L1) for k in range(len(clip))]
    most = min(_MOST_LEAD, len(clip) // 3)
    inner = np.arange(len(clip))[most:-most]
    parts = np.array_split(inner if len(inner) else np.arange(len(clip)), _FRAMES)
    chosen = [int(part[np.take(changes, part).argmax()]) for part in parts if len(part)]
    rows, columns = (np.indices(size[::-1]) - (np.array(size[::-1])[:, None, None] - 1) / 2)[:, ::_EVERY, ::_EVERY]

    steps: Sequence[float] = range(-most, most + 1) if lead is None and most > 1 else [lead or 0]
    start = match_rows(left[chosen[0]], right[chosen[0]])
    begun = row_steps(start, *size)[::_EVERY, ::_EVERY]

    def samples(index: int) -> dict[float, Float[np.ndarray, "n 6"]]:
        """For each lead: 1, x, y, the speed down the image, the step down between the eyes that is left, and the
        speed across as a share of the disparity."""
        used = textured_tissue(left[index], resize(clip.tissue[index].astype(np.float32), *size))[::_EVERY, ::_EVERY]

        disparity = _rough_disparity(left[index], in_line(right[index], start))

        def flow(to: np.ndarray) -> np.ndarray:
            return optical_flow(left[index], to, "brisk")[::_EVERY, ::_EVERY][used].T

        ends = max(index - 1, 0), min(index + 1, len(clip) - 1)
        across, speed = (flow(left[ends[1]]) - flow(left[ends[0]])) / max(times[ends[1]] - times[ends[0]], 1e-9)
        share, found = np.abs(across) / np.maximum(np.abs(disparity[::_EVERY, ::_EVERY][used]), 1), {}
        for step in steps:
            other = int(np.abs(times - (times[index] - step)).argmin())
            down = flow(from_the_left(in_line(right[other], start), disparity))[1] + begun[used]
            rest = down - speed * (times[other] + step - times[index])
            found[step] = np.column_stack([np.ones_like(speed), columns[used], rows[used], speed, rest, share])
        return found

    frames = list(side_by_side(samples, chosen))
    tables = {step: np.concatenate([each[step] for each in frames]) for step in steps}
    is_given, lead = lead is not None, lead or 0.0
    if not len(tables[lead]):
        return FoundOffsets(EyeOffsets(lead))
    fits = {step: robust_fit(table[:, :3], table[:, 4], _SCALE) for step, table in tables.items()}
    best, (plane, mismatch), is_seen = min(fits, key=lambda step: fits[step][1]), fits[lead], is_given
    if best - 1 in fits and best + 1 in fits:
        refined, left_over = robust_fit(tables[best][:, :4], tables[best][:, 4], _SCALE)
        beside = min(fits[best - 1][1], fits[best + 1][1])
        is_seen = left_over < beside - _LEAST_RISE and abs(refined[3]) < 0.75
        is_seen &= np.median(np.abs(tables[best][:, 3])) > _LEAST_SPEED
        is_sharp = is_seen and left_over < _CLEARLY * min(mismatch, beside)
        is_seen = is_sharp or (is_seen and best == 0)
        if is_sharp and abs(best + refined[3]) >= _LEAST_LEAD:
            plane, lead = refined, best + float(refined[3])
    doubt = 0.0 if is_seen else float(np.median(tables[0][:, 5]))
    if doubt > _MUCH and (sideways := _sideways_lead(left, right, times, most)) is not None:
        plane, lead, doubt = fits.get(round(sideways), fits[0])[0], sideways, 0.0
    offsets = EyeOffsets(round(lead, 2), 0.0, float(plane[0] / size[0]), (float(plane[1]), float(plane[2])))
    return FoundOffsets(offsets, doubt if doubt > _MUCH else 0.0)


def _sideways_lead(
    left: list[np.ndarray], right: list[np.ndarray], times: Float[np.ndarray, " frame"], most: int
) -> float | None:
    """Where nothing moves up or down, so depth does not change: both eyes speed up and slow down at the same instants.

    None if the speed is steady. A lead then looks exactly like a wider rig.
    """
    if most < 2:
        return None
    times = times[:_MOST_SIDEWAYS_FRAMES]
    ours, theirs = (
        np.cumsum([0, *(np.median(optical_flow(*pair, "brisk")[..., 0]) for pair in pairwise(eye[: len(times)]))])
        for eye in (left, right)
    )
    path, inner = CubicSpline(times, ours), slice(most, len(times) - most)
    leads = np.arange(1 - most, most - 0.99, 0.1).round(1)
    errors = np.array([np.std(np.diff(theirs[inner] - path(times[inner] + lead))) for lead in leads])
    best = errors.argmin()
    if len(times[inner]) < 5 or errors[np.abs(leads - leads[best]) > 0.95].min() < 2 * errors[best] + _LEAST_SPEED:
        return None
    return float(leads[best]) if abs(leads[best]) >= _LEAST_LEAD else 0.0


def match_rows(left: Grey, right: Grey) -> EyeOffsets:
    """Return how far down the right eye's features lie, by one pair. Calibrations age, and some pairs never had one."""
    finder, size = cv2.SIFT.create(600, contrastThreshold=0.01), size_within(left.shape, _SIDE)
    (here, ours), (there, theirs) = (finder.detectAndCompute(resize(eye, *size), None) for eye in (left, right))
    if min(len(here), len(there)) < _LEAST_FEATURES:
        return EyeOffsets()
    pairs = [a for a, b in cv2.BFMatcher().knnMatch(ours, theirs, 2) if a.distance < 0.75 * b.distance]
    if len(pairs) < _LEAST_FEATURES:
        return EyeOffsets()
    (_, y), (x, lower) = np.transpose([(here[pair.queryIdx].pt, there[pair.trainIdx].pt) for pair in pairs], (1, 2, 0))
    places, usual = np.column_stack([np.ones_like(x), x - size[0] / 2, y - size[1] / 2]), np.median(lower - y)
    plane = robust_fit(places, (lower - y - usual).clip(-_SIDE / 20, _SIDE / 20), _SCALE)[0]
    return EyeOffsets(0.0, 0.0, float((plane[0] + usual) / size[0]), (float(plane[1]), float(plane[2])))


def _rough_disparity(left: Grey, right: Grey) -> Float32[np.ndarray, "row col"]:
    """Return one that is smooth, and known everywhere."""
    size = size_within(left.shape, _ROUGH_SIDE)
    coarse = search(resize(left, *size), resize(right, *size))
    coarse = cv2.medianBlur(fill(np.nan_to_num(coarse), np.isfinite(coarse)), 5)
    return resize(cv2.GaussianBlur(coarse, (0, 0), 2), *left.shape[::-1]) * np.float32(left.shape[1] / size[0])


def textured_tissue(grey: Grey, tissue: Float32[np.ndarray, "row col"]) -> Bool[np.ndarray, "row col"]:
    """The half of the tissue that shows a step up or down most plainly."""
    texture = cv2.blur(np.abs(cv2.Sobel(grey, cv2.CV_32F, 0, 1)).clip(0, 40), (9, 9))
    used = shrink_mask(tissue > 0.99, 4)
    return used & (texture >= np.median(texture[used])) if used.any() else used
