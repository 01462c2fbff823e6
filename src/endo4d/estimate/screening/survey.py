"""One pass over a recording's training frames, as thumbnails: which can be used, and how each follows the last.

Frames are judged against the recording's own good ones, so footage that is dark or grey throughout is kept whole.
"""

import hashlib
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cache
from itertools import pairwise

import cv2
import numpy as np
from jaxtyping import Bool, Float, Int, Shaped, UInt8

from endo4d.data.clip import is_held_out
from endo4d.data.recording import Recording
from endo4d.imaging.optical_flow import optical_flow
from endo4d.imaging.sampling import resize, size_within, warp
from endo4d.progress import Done

COVERED, SMOKE, NO_TISSUE = "the lens is covered", "smoke or fog", "no tissue in view, as outside the body"
MASKED, BRIEF = "fully masked", "too brief or blurred to follow"

_SIDE, _MARGIN = 128, 0.12  # the margin holds borders and text, which outlast a shot change
_UNLIKE, _FOLLOWED = (
    0.45,
    0.7,
)  # a correlation: of one step, and of the usual step, without which shot changes cannot be told
_LEAST_STRETCH = 4
_FEATURE_SIDE, _LEAST_FEATURES = 320, 10

Thumbnail = UInt8[np.ndarray, "row col 3"]


@dataclass(frozen=True, eq=False)
class Survey:
    """Of the frames that are not held out."""

    indices: Int[np.ndarray, " frame"]
    """Into the recording's frames."""
    faults: Shaped[np.ndarray, " frame"]
    """Why each cannot be used; empty if it can."""
    shot_changes: Bool[np.ndarray, " frame"]
    """Whether it shows something else than the last usable frame."""
    motions: Float[np.ndarray, "frame 3 3"]
    """Of the image since that frame, on a square from -1 to 1."""
    digest: str


def survey(recording: Recording, done: Done, *, screen: bool, by_masks: bool, is_short: bool = False) -> Survey:
    """`by_masks` leaves out fully masked frames. A clip that `is_short` is decoded whole, for its fit to use too."""
    indices = np.flatnonzero(~is_held_out(recording.frames, recording.options.holdout))
    looks, likeness, motions = (
        np.empty((len(indices), 5)),
        np.ones(len(indices)),
        np.tile(np.eye(3), (len(indices), 1, 1)),
    )
    digest, before = hashlib.sha256(recording.frames.astype(np.int64).data), None
    thumbnails: Iterable[Thumbnail] = map(_thumbnail, recording.colors(indices))
    if is_short:
        every = recording.decode_ahead(_thumbnail)
        thumbnails = [every[index] for index in indices]
    for place, now in enumerate(thumbnails):
        digest.update(now.tobytes())
        if before is not None:
            likeness[place], motions[place] = _step(before, now)
        looks[place], before = _look(now), now
        done(place + 1, len(indices))
    faults = _faults(looks) if screen else np.full(len(indices), "", object)
    if by_masks:
        faults[~recording.contents(digest.hexdigest()).has_tissue[indices]] = MASKED
    if (faults != "").all():
        faults[:] = ""

    def changes_among_the_usable() -> Bool[np.ndarray, " frame"]:
        for pair in pairwise(np.flatnonzero(faults == "")):
            if pair[1] - pair[0] > 1:
                likeness[pair[1]], motions[pair[1]] = _step(*map(_thumbnail, recording.colors(indices[list(pair)])))
        usable = np.flatnonzero(faults == "")[1:]
        # Poses that move tie any two views together.
        judged = (
            screen
            and len(usable)
            and np.median(likeness[usable]) > _FOLLOWED
            and not np.ptp(recording.poses, axis=0).any()
        )
        pairs = [pair for pair in pairwise(np.flatnonzero(faults == "")) if judged and likeness[pair[1]] < _UNLIKE]
        return np.isin(range(len(indices)), [b for a, b in pairs if not share_features(indices[a], indices[b])])

    @cache
    def share_features(*pair: int) -> bool:
        return _share_features(*recording.colors(pair))

    stretch = changes_among_the_usable().cumsum()
    brief = (np.bincount(stretch, faults == "")[stretch] < _LEAST_STRETCH) & (faults == "")
    if (brief == (faults == "")).all():
        return Survey(indices, faults, np.zeros(len(indices), bool), motions, digest.hexdigest())
    faults[brief] = BRIEF
    return Survey(indices, faults, changes_among_the_usable(), motions, digest.hexdigest())


def _thumbnail(color: UInt8[np.ndarray, "r c 3"]) -> Thumbnail:
    small = resize(color, *size_within(color.shape, _SIDE))
    down, across = (int(_MARGIN * side) for side in small.shape[:2])
    return small[down : len(small) - down, across : small.shape[1] - across]


def _bands(image: Thumbnail) -> Float[np.ndarray, "row col"]:
    """Detail, without noise or shading."""
    grey = cv2.cvtColor(image, cv2.COLOR_RGB2GRAY).astype(np.float32)
    return cv2.GaussianBlur(grey, (0, 0), 0.8) - cv2.GaussianBlur(grey, (0, 0), 2.5)


def _look(image: Thumbnail) -> tuple[float, ...]:
    """Brightness, detail, the level that haze lifts the darkest colour to, saturation, and the share that is red."""
    red, green, blue = image[::2, ::2].astype(np.float32).reshape(-1, 3).T
    high, low = np.maximum.reduce([red, green, blue]), np.minimum.reduce([red, green, blue])
    lit = high >= min(high.max(), 20)
    reddish = (red > 1.15 * green + 2) & (red > 0.9 * blue)
    saturation = np.percentile(1 - low[lit] / np.maximum(high[lit], 1), 75)
    return (
        *np.percentile(high, [75]),
        np.percentile(np.abs(_bands(image)), 75),
        np.percentile(low[lit], 10),
        saturation,
        reddish[lit].mean(),
    )


def _faults(looks: Float[np.ndarray, "frame 5"]) -> Shaped[np.ndarray, " frame"]:
    brightness, detail, haze, saturation, red = looks.T
    reddest = np.percentile(red[detail >= 0.2 * np.percentile(detail, 90)], 90)
    good = (red >= reddest / 2) & (detail >= 0.2 * np.percentile(detail[red >= reddest / 2], 95))
    hazy = (haze > np.median(haze[good]) + 40) & (saturation < 0.6 * np.median(saturation[good]))
    tests = {
        SMOKE: hazy & (detail < 0.65 * np.median(detail[good])),
        COVERED: (detail < 0.2 * np.median(detail[good])) | (brightness < min(0.15 * np.median(brightness[good]), 25)),
        NO_TISSUE: (red < 0.15 * reddest) & (reddest > 0.25),
    }
    return np.select(list(tests.values()), list(tests), "").astype(object)


def _share_features(*colors: UInt8[np.ndarray, "r c 3"]) -> bool:
    """Flow also fails when the camera jerks or a tool leaps. Then some features still match, and move alike."""
    found, sift = [], cv2.SIFT.create(contrastThreshold=0.02)
    for color in colors:
        grey = cv2.cvtColor(resize(color, *size_within(color.shape, _FEATURE_SIDE)), cv2.COLOR_RGB2GRAY)
        down, across = (int(_MARGIN / 2 * side) for side in grey.shape)
        found.append(sift.detectAndCompute(grey[down : len(grey) - down, across : grey.shape[1] - across], None))
    (ours, one), (theirs, other) = found
    if min(len(ours), len(theirs)) < _LEAST_FEATURES:
        return False
    matches = [
        best for best, second in cv2.BFMatcher().knnMatch(one, other, 2) if best.distance < 0.8 * second.distance
    ]
    pairs = np.array([(ours[each.queryIdx].pt, theirs[each.trainIdx].pt) for each in matches], np.float32).reshape(
        -1, 2, 2
    )
    pairs = pairs[np.unique(pairs[:, 1].round(), axis=0, return_index=True)[1]]
    if len(pairs) < _LEAST_FEATURES:
        return False
    agreeing = cv2.estimateAffinePartial2D(pairs[:, 0].copy(), pairs[:, 1].copy(), ransacReprojThreshold=6)[1]
    return bool(agreeing.sum() >= _LEAST_FEATURES)


def _step(before: Thumbnail, after: Thumbnail) -> tuple[float, Float[np.ndarray, "3 3"]]:
    """How alike two frames are once flow has laid one on the other, and the flow's rigid part."""
    flow, (height, width) = optical_flow(before, after, "quick"), before.shape[:2]
    # Capped, so that neither a highlight nor a tool's edge outweighs the tissue.
    one, other = (
        np.tanh(bands / (np.abs(bands).mean() + 0.05)) for bands in (_bands(before), warp(_bands(after), flow))
    )
    likeness = float((one * other).sum() / max(np.sqrt((one * one).sum() * (other * other).sum()), 1e-6))
    grid = np.stack(np.meshgrid(np.arange(width), np.arange(height)), 2)[::6, ::6].reshape(-1, 2).astype(np.float32)
    found = (
        cv2.estimateAffinePartial2D(grid, grid + flow[::6, ::6].reshape(-1, 2), method=cv2.LMEDS)[0]
        if len(grid) > 3
        else None
    )
    half = np.array([width, height]) / 2
    to_pixels = np.vstack([np.column_stack([np.diag(half / (1 - 2 * _MARGIN)), half]), (0, 0, 1)])
    motion = np.eye(3) if found is None or np.linalg.det(found[:, :2]) < 0.1 else np.vstack([found, (0, 0, 1)])
    return likeness, np.linalg.inv(to_pixels) @ motion @ to_pixels
