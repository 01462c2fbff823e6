"""Find the two straight edges of each instrument's shaft in one frame, and its tip.

The tool mask's contour proposes pairs of edges. The image then locates them to sub-pixel accuracy, or shows that they
are not straight. `cylinders.py` lifts them to 3D. The port is where a shaft enters the body, outside the view.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import combinations
from typing import NamedTuple

import cv2
import numpy as np
from jaxtyping import Bool, Float, Float32, UInt8
from scipy.ndimage import uniform_filter1d

from endo4d.imaging.legends import RgbImage
from endo4d.imaging.points import is_on_mask, sample_bilinear
from endo4d.imaging.sampling import shrink_mask, shrink_view
from endo4d.measurement.tools.options import INSTRUMENTS

Pixel = Float[np.ndarray, "2"]
Mask = Bool[np.ndarray, "row col"]


@dataclass(frozen=True, eq=False)
class Outline:
    """A shaft as the image shows it, in pixels."""

    edges: Float[np.ndarray, "side end 2"]
    """The end points of the two straight edges. The end nearer the port comes first."""
    tip: Pixel | None
    """The tip's pixel; None if it is out of view, or touches another tool."""
    width_std: float
    """The standard deviation of the width at either end."""
    roughness: float
    """How much the log colour changes along the shaft, where it enters the view."""

    @property
    def ends(self) -> Float[np.ndarray, "end 2"]:
        """The two ends of the centre line."""
        return self.edges.mean(0)

    @property
    def widths(self) -> Float[np.ndarray, " end"]:
        """The width at each end."""
        return np.linalg.norm(self.edges[0] - self.edges[1], axis=1)

    @property
    def length(self) -> float:
        """The length of the centre line."""
        return float(np.linalg.norm(self.ends[1] - self.ends[0]))

    @property
    def direction(self) -> Pixel:
        """The unit vector towards the tip."""
        return (self.ends[1] - self.ends[0]) / self.length


@dataclass(frozen=True, eq=False)
class _Strip:
    """A proposed shaft, as a coordinate system: `along` runs from the port to the tip, and `across` at right angles."""

    origin: Pixel
    direction: Pixel
    half_width: float
    """Half the width at the origin, in pixels."""
    taper: float
    """The change of `half_width` for each pixel along."""
    start: float
    """The value of `along` at which the axis enters the view."""
    stop: float
    """The value of `along` at which the mask's straight edges end."""

    def to_pixels(self, along: np.ndarray, across: np.ndarray) -> Float[np.ndarray, "*n 2"]:
        """Return the pixels at these coordinates of the strip."""
        (left, top), (x, y) = self.origin, self.direction
        return np.stack([left + along * x - across * y, top + along * y + across * x], -1)

    def contains(self, pixel: Pixel) -> bool:
        """Return whether a pixel lies between the edges, or their continuations."""
        x, y = pixel - self.origin
        along, across = x * self.direction[0] + y * self.direction[1], y * self.direction[0] - x * self.direction[1]
        return bool(abs(across) < max(self.half_width + self.taper * along, self.half_width / 2))


def find_outlines(color: RgbImage, tools: Mask, view: Mask) -> list[Outline]:
    """Return the shafts in the `tools` mask that enter the field of `view` and show two straight edges."""
    side = max(tools.shape)
    inner_view = shrink_view(view, INSTRUMENTS.outlines.border_fraction * side)
    tools = tools & inner_view
    found: list[tuple[Outline, _Strip]] = []
    for strip in sorted(_propose_strips(tools, inner_view), key=lambda strip: strip.start - strip.stop):
        is_new = not any(other.contains(strip.origin) and other.direction @ strip.direction > 0 for _, other in found)
        if is_new and (outline := _fit_outline(color, tools, inner_view, strip)):
            found.append((outline, strip))
    return [outline for outline, _ in found]


def _propose_strips(tool_mask: Mask, inner_view: Mask) -> Iterator[_Strip]:
    """Yield each pair of the mask's straight edges that may be a shaft's."""
    side, away_from_border = max(tool_mask.shape), shrink_mask(inner_view, 2)
    for contour in cv2.findContours(tool_mask.astype(np.uint8), cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_NONE)[0]:
        corners = cv2.approxPolyDP(contour, INSTRUMENTS.outlines.straightness_fraction * side, True)[:, 0].astype(float)
        pieces = np.stack([corners, np.roll(corners, -1, 0)], 1)
        is_long = np.linalg.norm(pieces[:, 1] - pieces[:, 0], axis=1) > INSTRUMENTS.outlines.min_edge_fraction * side
        for one, other in combinations(pieces[is_long & is_on_mask(away_from_border, pieces.mean(1))], 2):
            if strip := _pair_edges(one, other[::-1], tool_mask, inner_view):
                yield strip


def _pair_edges(
    one: Float[np.ndarray, "end 2"], other: Float[np.ndarray, "end 2"], tool_mask: Mask, inner_view: Mask
) -> _Strip | None:
    """Return the strip between two edges if they are nearly parallel, enclose tool, and lead out of the view."""
    directions = np.array([(edge[1] - edge[0]) / np.linalg.norm(edge[1] - edge[0]) for edge in (one, other)])
    if directions[0] @ directions[1] < np.cos(np.radians(INSTRUMENTS.outlines.max_taper_deg)):
        return None
    direction = directions.sum(0) / np.linalg.norm(directions.sum(0))
    normal = np.array([-direction[1], direction[0]])
    start, stop = max(one[0] @ direction, other[0] @ direction), min(one[1] @ direction, other[1] @ direction)
    if stop <= start:
        return None
    offsets = np.array([np.interp([start, stop], edge @ direction, edge @ normal) for edge in (one, other)])
    half_widths, origin = np.abs(offsets[0] - offsets[1]) / 2, (start + stop) / 2 * direction + offsets.mean() * normal
    taper = (half_widths[1] - half_widths[0]) / (stop - start)
    half_length = (stop - start) / 2
    extents = [((np.vstack([one, other]) - origin) @ direction * sign).max() for sign in (1, -1)]
    strips = [
        _Strip(origin, sign * direction, half_widths.mean(), sign * taper, 0, extent)
        for sign, extent in zip((1, -1), extents, strict=True)
    ]
    along, across = np.meshgrid(np.linspace(-0.8, 0.8, 5) * half_length, np.linspace(-0.7, 0.7, 5) * half_widths.min())
    if half_widths.min() < 2 or is_on_mask(tool_mask, strips[0].to_pixels(along, across).reshape(-1, 2)).mean() < 0.9:
        return None
    along, entering = (
        -np.arange(half_length + 2 * INSTRUMENTS.outlines.max_entry_gap_widths * half_widths.max() + 3),
        [],
    )
    for strip in strips:
        pixels = strip.to_pixels(along, 0 * along)
        if (
            not (covered := is_on_mask(tool_mask, pixels)).all()
            and not is_on_mask(inner_view, pixels[covered.argmin() :][:3]).all()
        ):
            entering.append(replace(strip, start=along[covered.argmin()]))
    return min(entering, key=lambda strip: strip.taper, default=None)  # a shaft narrows away from the lens


def _find_tip(strip: _Strip, tool_mask: Mask, inner_view: Mask) -> Pixel | None:
    """Return where the tool's mask ends, unless that is at the edge of the view or it runs into another tool."""
    radius = round(2 * INSTRUMENTS.outlines.max_jaw_offset_widths * strip.half_width)
    (x, y), first = strip.direction, strip.to_pixels(np.array(0), np.array(-radius))
    to_image, size = (
        np.array([[x, -y, first[0]], [y, x, first[1]]]),
        (round(1.3 * max(tool_mask.shape)), 2 * radius + 1),
    )
    covered = cv2.warpAffine(tool_mask.view(np.uint8), to_image, size, flags=cv2.INTER_NEAREST | cv2.WARP_INVERSE_MAP)
    cv2.floodFill(covered, None, (0, radius), (2,))
    last = int((connected := covered == 2).any(0).nonzero()[0][-1])
    tip = to_image @ (last, connected[:, last].nonzero()[0].mean(), 1)
    is_clear = (
        is_on_mask(inner_view, (tip + 3 * strip.direction)[None])[0] and not connected[[0, -1], last // 2 :].any()
    )
    return tip if is_clear else None


class _Edge(NamedTuple):
    """One straight edge, in a strip's coordinates."""

    line: Float[np.ndarray, "2"]
    """The coefficients of `across` as a linear polynomial in `along`."""
    ends: tuple[float, float]
    std: float
    """The standard deviation of `across` at either end, in pixels."""


def _fit_outline(color: RgbImage, tool_mask: Mask, inner_view: Mask, strip: _Strip) -> Outline | None:
    """Fit both edges of a proposed shaft in the image, and find its tip. Return None if either edge fails."""
    roughness, stop = _find_plain_part(color, inner_view, strip)
    plain = replace(strip, stop=stop)
    if not ((one := _fit_edge(color, inner_view, plain, 1)) and (other := _fit_edge(color, inner_view, plain, -1))):
        return None
    ends = np.mean([one.ends, other.ends], 0)
    across = np.array([np.polyval(edge.line, ends) for edge in (one, other)])
    if (widths := across[0] - across[1]).min() < 3:
        return None
    if (tip := _find_tip(strip, tool_mask, inner_view)) is not None:  # the mask overshoots the tip as it does the sides
        tip = tip - strip.direction * max(strip.half_width + strip.taper * ends.mean() - widths.mean() / 2, 0)
    std = np.linalg.norm([one.std, other.std, INSTRUMENTS.outlines.width_std_fraction * max(tool_mask.shape)])
    return Outline(strip.to_pixels(ends[None] + 0 * across, across), tip, float(std), roughness)


def _find_plain_part(color: RgbImage, inner_view: Mask, strip: _Strip) -> tuple[float, float]:
    """Return the tool's roughness where it enters the view, and how far along the strip it stays about as smooth.

    A wrist or jaws can continue a shaft's edges, but are narrower, and would make it seem to point more steeply away.
    """
    options = INSTRUMENTS.outlines
    step = strip.half_width / 8
    along = np.arange(strip.start, strip.stop + strip.half_width / 2, step)
    pixels = strip.to_pixels(
        along[:, None], np.outer(strip.half_width + strip.taper * along, np.linspace(-0.6, 0.6, 12))
    )
    shown = is_on_mask(inner_view, pixels.reshape(-1, 2)).reshape(pixels.shape[:2]).all(1)
    if shown.sum() < 2 * options.roughness_lag_samples:
        return np.inf, strip.start
    logs = np.log(sample_bilinear(color, pixels[shown].reshape(-1, 2)).reshape(shown.sum(), -1) + 25.0)
    changes = uniform_filter1d(
        np.percentile(
            np.abs(logs[options.roughness_lag_samples :] - logs[: -options.roughness_lag_samples]), 70, axis=1
        ),
        options.roughness_lag_samples,
    )
    roughness = float(np.median(changes[: 2 * options.roughness_lag_samples]))
    is_rough = np.append(changes > max(2 * roughness, options.max_plain_roughness), True)
    return roughness, float(along[shown][is_rough.argmax() + options.roughness_lag_samples - 1])


def _fit_edge(color: RgbImage, inner_view: Mask, strip: _Strip, sign: int) -> _Edge | None:
    """Return the longest straight edge near one side of the strip that begins at the port's end.

    A Hough vote finds the line roughly, and a parabola through each piece's peak refines it below a pixel.
    """
    options = INSTRUMENTS.outlines
    width = 2 * strip.half_width
    along = np.arange(strip.start - width, strip.stop)
    along = along[is_on_mask(inner_view, strip.to_pixels(along, sign * (strip.half_width + strip.taper * along)))]
    if (count := min(int(len(along) / (options.piece_length_widths * width)), options.max_pieces)) < options.min_pieces:
        return None
    along = np.linspace(along[0], along[-1], count * options.samples_per_piece)
    blur, side = max(options.blur_widths * width, 0.8), max(*inner_view.shape, 200)
    outward = np.arange(
        -min(options.search_inward_fraction * side, 0.75 * strip.half_width),
        options.search_outward_fraction * side,
        options.search_step_px,
    )
    proposed = strip.half_width + strip.taper * along
    pixels = strip.to_pixels(along[:, None] + 0 * outward, sign * (proposed[:, None] + outward))
    steps = _compute_edge_strength(
        sample_bilinear(color, pixels.reshape(-1, 2)).reshape(*pixels.shape[:2], 3), blur / options.search_step_px
    )

    # Each candidate line is a pair of indices into `outward`, one at each end of the edge.
    ends, fractions, rows = np.arange(1, len(outward) - 1, 2), np.linspace(0, 1, len(along)), np.arange(len(along))
    rises = np.rint(np.arange(-ends[-1], ends[-1] + 1)[:, None] * fractions).astype(np.int32)
    lines = ends[:, None, None].astype(np.int32) + rises[ends[-1] + ends - ends[:, None]]
    strength = steps.clip(0) / (steps.max(1, keepdims=True).clip(0) + options.min_step_levels)
    votes = strength.take(lines + len(outward) * rows) @ (1.5 - fractions)  # the shaft is the part nearest the port
    index = lines[np.unravel_index(votes.argmax(), votes.shape)]

    near = np.arange(-round(3 * blur / options.search_step_px), round(3 * blur / options.search_step_px) + 1)
    profiles = (
        steps[rows[:, None], (index[:, None] + near).clip(0, len(outward) - 1)].reshape(count, -1, len(near)).mean(1)
    )
    peaks = profiles[:, 1:-1].argmax(1) + 1
    before, peak, after = (profiles[np.arange(count), peaks + step] for step in (-1, 0, 1))
    offset = near[peaks] + ((after - before) / (2 * np.maximum(2 * peak - before - after, 1e-6))).clip(-1, 1)
    middles, across = (each.reshape(count, -1).mean(1) for each in (along, proposed + outward[index]))
    is_edge = (peak > options.min_step_levels) & (peak >= np.maximum(before, after))
    return _fit_line(
        middles,
        sign * (across + options.search_step_px * offset),
        is_edge,
        max(options.inlier_distance_widths * width, 0.5),
    )


def _compute_edge_strength(
    colors: UInt8[np.ndarray, "along across 3"], blur: float
) -> Float32[np.ndarray, "along across"]:
    """Return the step in grey levels across the edge, where the tool's colour gives way to the tissue's.

    Brightness locates an edge sharply, but also responds to streaks of light. Hue is blurred by codecs, but tells tool
    from tissue, so Fisher's discriminant between the strip's two sides says roughly where a step counts.
    """
    options = INSTRUMENTS.outlines
    values, quarter = (
        cv2.blur(colors.astype(np.float32), (1, options.samples_per_piece // 2 + 1)),
        max(colors.shape[1] // 4, 1),
    )
    sides = values[:, :quarter], values[:, -quarter:]
    means = (cv2.reduce(each, 1, cv2.REDUCE_AVG)[:, 0] for each in sides)
    inside, outside = (cv2.blur(mean, (1, 2 * options.samples_per_piece + 1)) for mean in means)
    deviations = [(each - mean[:, None]).reshape(-1, 3) for each, mean in zip(sides, (inside, outside), strict=True)]
    weights = (outside - inside) @ np.linalg.inv(np.cov(np.vstack(deviations).T) + options.noise_levels**2 * np.eye(3))
    weights /= np.einsum("nc,nc->n", weights, outside - inside)[:, None] + 1e-9
    weights = weights.astype(np.float32)[..., None]
    is_tissue = (values @ weights - inside[:, None] @ weights)[..., 0].clip(0, 1)

    def differentiate(image: np.ndarray, sigma: float) -> np.ndarray:
        smooth = cv2.GaussianBlur(image, (0, 1), sigma, borderType=cv2.BORDER_REPLICATE)
        scale = sigma * (np.pi / 2) ** 0.5  # a sharp step then reads as its height
        return cv2.Sobel(smooth, -1, 1, 0, ksize=1, scale=scale, borderType=cv2.BORDER_REPLICATE)

    change = cv2.blur(differentiate(is_tissue, 4 * blur), (1, 2 * options.samples_per_piece + 1)).clip(0)
    steps = differentiate(values, blur)
    return np.sqrt(np.einsum("nkc,nkc->nk", steps, steps) * change / (change.max(1, keepdims=True) + 1e-6))


def _fit_line(
    along: Float[np.ndarray, " piece"],
    across: Float[np.ndarray, " piece"],
    is_edge: Bool[np.ndarray, " piece"],
    tolerance: float,
) -> _Edge | None:
    """Fit the line with the most inliers, trying every pair of pieces as in RANSAC.

    The inliers must start at the port's end. A third of the pieces up to the last inlier may be outliers, as from
    glare.
    """
    first, second = np.triu_indices(len(along), 1)
    slopes = (across[second] - across[first]) / (along[second] - along[first])
    residuals = np.abs(across - across[first, None] - slopes[:, None] * (along - along[first, None]))
    on_line = is_edge & (residuals < tolerance)
    on_line &= np.maximum.accumulate((on_line & (3 * on_line.cumsum(1) >= 2 * np.arange(len(along))))[:, ::-1], 1)[
        :, ::-1
    ]
    on_line &= on_line[:, :2].any(1, keepdims=True)
    best = on_line[(on_line * (1.5 - residuals / tolerance / 2)).sum(1).argmax()]
    if (count := best.sum()) < INSTRUMENTS.outlines.min_pieces:
        return None
    line, half = np.polyfit(along[best], across[best], 1), (along[1] - along[0]) / 2
    std = np.sqrt(((across - np.polyval(line, along))[best] ** 2).sum() / (count - 2) * 4 / count)
    return _Edge(line, (along[best][0] - half, along[best][-1] + half), float(std))
