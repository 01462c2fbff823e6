"""A round field of view, frame by frame. It moves when the scope shifts in its coupler, and grows with the zoom."""

from dataclasses import dataclass

import cv2
import numpy as np
from jaxtyping import Bool, Float, Float32, UInt8

from endo4d.backends.threads import side_by_side
from endo4d.estimate.screening.aperture import status_bars
from endo4d.imaging.sampling import resize, sample, size_within

Ellipse = Float[np.ndarray, " 4"]
"""The centre's x and y, and the radii along them, in pixels. Pixels that are not square make it no circle."""
Level = Float32[np.ndarray, "row col"]
"""The brightest channel, in grey levels above the frame's black."""

_SIDE = 320  # lengths here are pixels of a frame with at most this many along its longer side
_MOST_BLACK, _LIT = 30, 8  # grey levels: of the surround, and of the image above it
_ANGLES = np.linspace(0, 2 * np.pi, 240, endpoint=False)
_RAYS = np.stack([np.cos(_ANGLES), np.sin(_ANGLES)], 1)
_TRIALS, _TOLERANCE = 64, 2.0
_LEAST_POINTS, _LEAST_SUPPORT = 16, 0.4  # of the rays, and of the part of the rim that lies in the image
_ALL_BLACK = 0.95  # of the surround: the corners of an octagonal view are lit
_WIDEST_RIM, _MARGIN = 28, 1
_FLAT = 0.015  # per pixel: a rim darkens faster than this, and the light's own fall-off slower


@dataclass(frozen=True, eq=False)
class RoundView:
    """Without its dark, blurred rim."""

    times: Float[np.ndarray, " frame"]
    ellipses: Float[np.ndarray, "frame 4"]
    """NaN in a frame that the image fills."""
    shape: tuple[int, int]

    def at(self, time: float) -> Bool[np.ndarray, "row col"]:
        """Between two frames, what both show."""
        place, inside = np.interp(time, self.times, range(len(self.times))), np.ones(self.shape, bool)
        rows, columns = np.ogrid[: self.shape[0], : self.shape[1]]
        for x, y, across, down in self.ellipses[list({int(np.floor(place)), int(np.ceil(place))})]:
            if np.isfinite(x):
                inside &= ((columns - x) / across) ** 2 <= 1 - ((rows - y) / down) ** 2
        return inside


def round_view(color: UInt8[np.ndarray, "frame row col 3"], times: Float[np.ndarray, " frame"]) -> RoundView | None:
    """None if the view is not round."""
    shape, size = (color.shape[1], color.shape[2]), size_within(color.shape[1:], _SIDE)
    if all(_black(frame) > _MOST_BLACK for frame in color):
        return None
    clear = resize(status_bars(color).astype(np.float32), *size) == 0
    ellipses, rims = np.full((len(color), 4), np.nan), []

    def look(frame: np.ndarray) -> tuple[Level | None, Ellipse | None]:
        return (level := _level(frame, clear)), None if level is None else _outline(level)

    for index, (level, ellipse) in enumerate(side_by_side(look, color)):
        if level is not None and ellipse is not None:
            ellipses[index] = ellipse
            if _black_outside(level, ellipse) > _ALL_BLACK and (rim := _rim(level, ellipse)):
                rims.append(rim)
    # The dark edge of an organ can pass for a rim in a frame or two.
    if len(rims) < max(min(3, len(color)), 0.1 * len(color)):
        return None
    found = np.isfinite(ellipses[:, 0])
    for index in np.flatnonzero(~found).tolist():  # a frame may be too dark to show its rim
        guess = np.array([np.interp(times[index], times[found], each) for each in ellipses[found].T])
        if (level := _level(color[index], clear)) is not None and _black_outside(level, guess) > 0.5:
            ellipses[index] = guess
    ellipses[:, 2:] -= np.percentile(rims, 75) + _MARGIN
    scale = np.divide(shape[::-1], size)
    return RoundView(times, np.hstack([(ellipses[:, :2] + 0.5) * scale - 0.5, ellipses[:, 2:] * scale]), shape)


def _black(frame: UInt8[np.ndarray, "row col 3"]) -> float:
    """The grey level of the darkest corner."""
    reach = max(min(frame.shape[:2]) // 50, 1)
    ends = slice(reach), slice(-reach, None)
    return min(float(np.median(frame[rows, columns].max(2))) for rows in ends for columns in ends)


def _level(frame: UInt8[np.ndarray, "r c 3"], clear: Bool[np.ndarray, "row col"]) -> Level | None:
    """Without bars, which are not `clear`, and text and icons. None if no corner is black."""
    if (black := _black(frame)) > _MOST_BLACK:
        return None
    brightest = cv2.blur(np.maximum.reduce(cv2.split(resize(frame, *clear.shape[::-1]))), (3, 3)) * clear
    return cv2.morphologyEx(brightest, cv2.MORPH_OPEN, np.ones((5, 5), np.uint8)).astype(np.float32) - black


def _outline(level: Level) -> Ellipse | None:
    """Where the light ends. Shadows and dark tools at the edge hide parts of that, so the points vote."""
    size = np.array(level.shape[::-1])
    middle, steps = (size - 1) / 2, np.arange(np.hypot(*size) / 2)
    points = middle + _RAYS[:, None] * steps[:, None]
    lit = (_along(level, points) > _LIT) & _within(points, 0, size - 1)
    ends = points[np.arange(len(_RAYS)), len(steps) - 1 - lit[:, ::-1].argmax(1)][lit.any(1)]
    if not len(ends):
        return None
    # The image's own edges, and those of black bars, are straight.
    first, last = ends.min(0) + 2, ends.max(0) - 2
    ends = ends[_within(ends, first, last)]
    if len(ends) < _LEAST_POINTS:
        return None
    (circle, on_circle), (oval, on_oval) = (_voted(ends - middle, is_round) for is_round in (True, False))
    ellipse, support = (oval, on_oval) if on_oval > 1.25 * on_circle else (circle, on_circle)
    if support < _LEAST_POINTS or np.hypot(*ellipse[:2]) > 0.5 * ellipse[2:].min():
        return None
    ellipse[:2] += middle
    visible = _within(_ring(ellipse, np.zeros(1))[:, 0], first, last).sum()
    fits = support > _LEAST_SUPPORT * visible and ellipse[2:].min() > 0.25 * size.min()
    return ellipse if fits and _black_outside(level, ellipse) > 0.8 else None


def _voted(points: Float[np.ndarray, "point 2"], is_round: bool) -> tuple[Ellipse, int]:
    """The circle or upright ellipse that most points lie on, and how many do."""
    x, y = points.T
    terms = np.stack([x, y, np.ones_like(x), *([] if is_round else [x * x - y * y])], 1)
    squares, count = x * x + y * y, terms.shape[1]
    picks = np.random.default_rng(0).integers(len(points), size=(_TRIALS, count))
    trials = (np.linalg.pinv(terms[picks]) @ squares[picks, None])[..., 0]

    def ellipses(fits: np.ndarray) -> np.ndarray:
        weights = 1 + (0 * fits[:, :1] if is_round else fits[:, 3:].clip(-0.4, 0.4)) * [-1, 1]
        centres = fits[:, :2] / (2 * weights)
        squared = fits[:, 2:3] + (weights * centres**2).sum(1, keepdims=True)
        return np.hstack([centres, np.sqrt(np.maximum(squared, 1) / weights)])

    def on(each: np.ndarray) -> np.ndarray:
        radii = np.hypot((x - each[:, :1]) / each[:, 2:3], (y - each[:, 1:2]) / each[:, 3:])
        return np.abs(radii - 1) * each[:, 2:].mean(1, keepdims=True) < _TOLERANCE

    votes = on(ellipses(trials))
    agree = votes[votes.sum(1).argmax()]
    for _ in range(2):
        best = ellipses(np.linalg.lstsq(terms[agree], squares[agree])[0][None])
        agree = on(best)[0]
    return best[0], int(agree.sum())


def _black_outside(level: Level, ellipse: Ellipse) -> float:
    """As a share of the surround."""
    points = _ring(ellipse, np.array([3, 6, 12, 24]))
    outside = _along(level, points)[_within(points, 0, np.array(level.shape[::-1]) - 1)]
    return float(np.sum(outside <= _LIT) / max(len(outside), 1))


def _rim(level: Level, ellipse: Ellipse) -> int | None:
    """How far inwards the light still rises steeply. None if it only fades, as a shadow does."""
    points = _ring(ellipse, -np.arange(_WIDEST_RIM + 4))
    profiles = _along(level, points[_within(points[:, 0], 0, np.array(level.shape[::-1]) - 1)])
    profiles = profiles[profiles.max(1) > 3 * _LIT]
    if len(profiles) < _LEAST_POINTS:
        return None
    rises = np.median(np.log(np.maximum(profiles[:, 3:], 1) / np.maximum(profiles[:, :-3], 1)), 0) / 3
    flat = np.flatnonzero(rises[rises.argmax() :] < _FLAT) + rises.argmax()
    width = int(flat[0]) + 1 if len(flat) else _WIDEST_RIM
    return width if np.median(profiles[:, width]) > 3 * _LIT else None


def _ring(ellipse: Ellipse, outwards: Float[np.ndarray, " step"]) -> Float[np.ndarray, "ray step 2"]:
    return ellipse[:2] + _RAYS[:, None] * (ellipse[2:] + outwards[:, None])


def _along(level: Level, points: Float[np.ndarray, "ray step 2"]) -> Float32[np.ndarray, "ray step"]:
    return sample(level, points.reshape(-1, 2)).reshape(points.shape[:2])


def _within(points: Float[np.ndarray, "*n 2"], first: np.ndarray | int, last: np.ndarray) -> Bool[np.ndarray, "*n"]:
    inside = (points >= first) & (points <= last)
    return inside[..., 0] & inside[..., 1]
