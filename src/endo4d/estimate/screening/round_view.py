"""Track a round field of view frame by frame, by fitting an ellipse to the edge of the lit area.

The circle moves when the scope shifts in its coupler, and grows with the zoom. What lies outside it is masked, in
addition to the fixed borders that `aperture.py` finds.
"""

from dataclasses import dataclass

import cv2
import numpy as np
from jaxtyping import Bool, Float, Float32, UInt8

from endo4d.backends.threads import map_in_parallel
from endo4d.estimate.screening.aperture import find_status_bars
from endo4d.estimate.screening.options import SCREENING
from endo4d.geometry.timeline import bracket_time
from endo4d.imaging.points import sample_bilinear
from endo4d.imaging.sampling import limit_size, resize

Ellipse = Float[np.ndarray, " 4"]
"""The centre's x and y, and the radii along x and y, in pixels. The radii differ if pixels are not square."""
Brightness = Float32[np.ndarray, "row col"]
"""The brightest channel, in grey levels above the frame's black."""

_ANGLES = np.linspace(0, 2 * np.pi, SCREENING.round_view.ray_count, endpoint=False)
_RAYS = np.stack([np.cos(_ANGLES), np.sin(_ANGLES)], 1)
"""The unit directions along which the edge is searched."""


@dataclass(frozen=True, eq=False)
class RoundView:
    """The round field of view in each frame of a clip, without its dark, blurred rim."""

    times: Float[np.ndarray, " frame"]
    ellipses: Float[np.ndarray, "frame 4"]
    """An `Ellipse` for each frame; NaN in a frame that the image fills."""
    shape: tuple[int, int]
    """The frames' height and width."""

    def at(self, time: float) -> Bool[np.ndarray, "row col"]:
        """Return the mask of the view at this time. Between two frames, it is what both show."""
        (before, after, _), inside = bracket_time(self.times, time), np.ones(self.shape, bool)
        rows, columns = np.ogrid[: self.shape[0], : self.shape[1]]
        for x, y, radius_x, radius_y in self.ellipses[before : after + 1]:
            if np.isfinite(x):
                inside &= ((columns - x) / radius_x) ** 2 <= 1 - ((rows - y) / radius_y) ** 2
        return inside


def find_round_view(
    color: UInt8[np.ndarray, "frame row col 3"], times: Float[np.ndarray, " frame"]
) -> RoundView | None:
    """Fit the round field of view in each frame, or return None if the view is not round."""
    options = SCREENING.round_view
    shape, size = (color.shape[1], color.shape[2]), limit_size(color.shape[1:], options.side_px)
    if all(_measure_black_level(frame) > options.max_black_levels for frame in color):
        return None
    clear = resize(find_status_bars(color).astype(np.float32), *size) == 0
    ellipses, rims = np.full((len(color), 4), np.nan), []

    def fit_frame(frame: np.ndarray) -> tuple[Brightness | None, Ellipse | None]:
        return (brightness := _measure_brightness(frame, clear)), None if brightness is None else _fit_outline(
            brightness
        )

    for index, (brightness, ellipse) in enumerate(map_in_parallel(fit_frame, color)):
        if brightness is not None and ellipse is not None:
            ellipses[index] = ellipse
            if _measure_black_fraction(brightness, ellipse) > options.min_black_fraction and (
                rim := _measure_rim_width(brightness, ellipse)
            ):
                rims.append(rim)
    # The dark edge of an organ can pass for a rim in a frame or two.
    if len(rims) < max(min(3, len(color)), 0.1 * len(color)):
        return None
    found = np.isfinite(ellipses[:, 0])
    for index in np.flatnonzero(~found).tolist():  # a frame may be too dark to show its rim
        guess = np.array([np.interp(times[index], times[found], each) for each in ellipses[found].T])
        if (brightness := _measure_brightness(color[index], clear)) is not None and _measure_black_fraction(
            brightness, guess
        ) > 0.5:
            ellipses[index] = guess
    ellipses[:, 2:] -= np.percentile(rims, 75) + options.margin_px
    scale = np.divide(shape[::-1], size)
    return RoundView(times, np.hstack([(ellipses[:, :2] + 0.5) * scale - 0.5, ellipses[:, 2:] * scale]), shape)


def _measure_black_level(frame: UInt8[np.ndarray, "row col 3"]) -> float:
    """Return the grey level of the darkest corner."""
    corner_px = max(min(frame.shape[:2]) // 50, 1)
    ends = slice(corner_px), slice(-corner_px, None)
    return min(float(np.median(frame[rows, columns].max(2))) for rows in ends for columns in ends)


def _measure_brightness(frame: UInt8[np.ndarray, "r c 3"], clear: Bool[np.ndarray, "row col"]) -> Brightness | None:
    """Return the reduced brightness, without text, icons and the bars outside `clear`; None if no corner is black."""
    if (black := _measure_black_level(frame)) > SCREENING.round_view.max_black_levels:
        return None
    brightest = cv2.blur(np.maximum.reduce(cv2.split(resize(frame, *clear.shape[::-1]))), (3, 3)) * clear
    return cv2.morphologyEx(brightest, cv2.MORPH_OPEN, np.ones((5, 5), np.uint8)).astype(np.float32) - black


def _fit_outline(brightness: Brightness) -> Ellipse | None:
    """Return the ellipse at which the light ends, or None. Shadows and dark tools hide parts of it, hence RANSAC."""
    options = SCREENING.round_view
    size = np.array(brightness.shape[::-1])
    middle, steps = (size - 1) / 2, np.arange(np.hypot(*size) / 2)
    points = middle + _RAYS[:, None] * steps[:, None]
    lit = (_sample_rays(brightness, points) > options.lit_levels) & _is_in_box(points, 0, size - 1)
    edge_points = points[np.arange(len(_RAYS)), len(steps) - 1 - lit[:, ::-1].argmax(1)][lit.any(1)]
    if not len(edge_points):
        return None
    # The image's own edges, and those of black bars, are straight.
    first, last = edge_points.min(0) + 2, edge_points.max(0) - 2
    edge_points = edge_points[_is_in_box(edge_points, first, last)]
    if len(edge_points) < options.min_edge_points:
        return None
    (circle, on_circle), (oval, on_oval) = (
        _fit_ellipse_ransac(edge_points - middle, is_round) for is_round in (True, False)
    )
    ellipse, support = (oval, on_oval) if on_oval > 1.25 * on_circle else (circle, on_circle)
    if support < options.min_edge_points or np.hypot(*ellipse[:2]) > 0.5 * ellipse[2:].min():
        return None
    ellipse[:2] += middle
    visible = _is_in_box(_make_ring_points(ellipse, np.zeros(1))[:, 0], first, last).sum()
    fits = support > options.min_inlier_fraction * visible and ellipse[2:].min() > 0.25 * size.min()
    return ellipse if fits and _measure_black_fraction(brightness, ellipse) > 0.8 else None


def _fit_ellipse_ransac(points: Float[np.ndarray, "point 2"], is_circle: bool) -> tuple[Ellipse, int]:
    """Return the circle or axis-aligned ellipse that most points lie on, and the number of those inliers."""
    x, y = points.T
    terms = np.stack([x, y, np.ones_like(x), *([] if is_circle else [x * x - y * y])], 1)
    squares, count = x * x + y * y, terms.shape[1]
    picks = np.random.default_rng(0).integers(len(points), size=(SCREENING.round_view.ransac_trials, count))
    trials = (np.linalg.pinv(terms[picks]) @ squares[picks, None])[..., 0]

    def to_ellipses(fits: np.ndarray) -> np.ndarray:
        weights = 1 + (0 * fits[:, :1] if is_circle else fits[:, 3:].clip(-0.4, 0.4)) * [-1, 1]
        centres = fits[:, :2] / (2 * weights)
        squared = fits[:, 2:3] + (weights * centres**2).sum(1, keepdims=True)
        return np.hstack([centres, np.sqrt(np.maximum(squared, 1) / weights)])

    def find_inliers(each: np.ndarray) -> np.ndarray:
        radii = np.hypot((x - each[:, :1]) / each[:, 2:3], (y - each[:, 1:2]) / each[:, 3:])
        return np.abs(radii - 1) * each[:, 2:].mean(1, keepdims=True) < SCREENING.round_view.inlier_tolerance_px

    votes = find_inliers(to_ellipses(trials))
    inliers = votes[votes.sum(1).argmax()]
    for _ in range(2):
        best = to_ellipses(np.linalg.lstsq(terms[inliers], squares[inliers])[0][None])
        inliers = find_inliers(best)[0]
    return best[0], int(inliers.sum())


def _measure_black_fraction(brightness: Brightness, ellipse: Ellipse) -> float:
    """Return the fraction of the ellipse's surround that is black."""
    points = _make_ring_points(ellipse, np.array([3, 6, 12, 24]))
    outside = _sample_rays(brightness, points)[_is_in_box(points, 0, np.array(brightness.shape[::-1]) - 1)]
    return float(np.sum(outside <= SCREENING.round_view.lit_levels) / max(len(outside), 1))


def _measure_rim_width(brightness: Brightness, ellipse: Ellipse) -> int | None:
    """Return how many pixels inwards the light still rises steeply; None if it only fades, as a shadow does."""
    options = SCREENING.round_view
    points = _make_ring_points(ellipse, -np.arange(options.max_rim_px + 4))
    profiles = _sample_rays(brightness, points[_is_in_box(points[:, 0], 0, np.array(brightness.shape[::-1]) - 1)])
    profiles = profiles[profiles.max(1) > 3 * options.lit_levels]
    if len(profiles) < options.min_edge_points:
        return None
    rises = np.median(np.log(np.maximum(profiles[:, 3:], 1) / np.maximum(profiles[:, :-3], 1)), 0) / 3
    flat = np.flatnonzero(rises[rises.argmax() :] < options.min_rim_gradient) + rises.argmax()
    width = int(flat[0]) + 1 if len(flat) else options.max_rim_px
    return width if np.median(profiles[:, width]) > 3 * options.lit_levels else None


def _make_ring_points(ellipse: Ellipse, outwards: Float[np.ndarray, " step"]) -> Float[np.ndarray, "ray step 2"]:
    """Return points on each ray, at these distances outside the ellipse."""
    return ellipse[:2] + _RAYS[:, None] * (ellipse[2:] + outwards[:, None])


def _sample_rays(brightness: Brightness, points: Float[np.ndarray, "ray step 2"]) -> Float32[np.ndarray, "ray step"]:
    return sample_bilinear(brightness, points.reshape(-1, 2)).reshape(points.shape[:2])


def _is_in_box(points: Float[np.ndarray, "*n 2"], first: np.ndarray | int, last: np.ndarray) -> Bool[np.ndarray, "*n"]:
    inside = (points >= first) & (points <= last)
    return inside[..., 0] & inside[..., 1]
