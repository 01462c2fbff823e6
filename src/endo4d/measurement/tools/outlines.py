"""The two straight edges of each instrument's shaft in one frame, and its tip.

The tool mask proposes pairs of edges. The image then places them below a pixel, or shows that they are not straight.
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
from endo4d.imaging.sampling import lands_on, sample, shrink_mask

Pixel = Float[np.ndarray, "2"]
Mask = Bool[np.ndarray, "row col"]


@dataclass(frozen=True)
class OutlineOptions:
    """Shares are of the image's longer side."""

    border_share: float = 0.02
    """This near the edge of the view, a mask follows that edge and not a tool."""
    straight_share: float = 0.008
    """A mask's outline counts as straight while it keeps this near a line."""
    min_edge_share: float = 0.04
    """Shorter straight pieces belong to jaws."""
    max_taper_degrees: float = 40.0
    """The edges of a shaft that points into the scene meet at no more than this."""
    inward_share: float = 0.045
    outward_share: float = 0.02
    """The edge in the image is sought this far from the mask's. Masks are drawn wide, and round off steps."""
    max_gap: float = 1.0
    """In widths. The shaft is the part that enters the view; straight edges that begin further in are jaws."""
    piece_length: float = 0.2
    """In widths. The edge is placed in pieces of this length, which averages out the tissue's pattern."""
    min_pieces: int = 4
    """So many must lie on one line, on each side. A wrist is not straight for as long."""
    blur: float = 0.012
    """In widths, and at least about a pixel. A shaft that is near the lens is out of focus."""
    on_line: float = 0.012
    """In widths, and at least half a pixel. A piece belongs to the edge if it lies this near the line."""
    min_step_levels: float = 6.0
    """A fainter edge is noise."""
    noise_levels: float = 2.0
    """The least standard deviation of a colour."""
    plain_roughness: float = 0.15
    """As a logarithm of colour. A shaft ends where its surface changes by more within a quarter of a width."""
    edge_std_share: float = 0.0011
    """The standard deviation of a width that blur and shadow cause, which no number of samples removes."""
    jaw_reach: float = 1.2
    """In widths. Jaws open, and wrists bend, no further from the shaft's axis."""


OUTLINES = OutlineOptions()
_STEP, _PIECE_SAMPLES, _MOST_PIECES = 0.5, 8, 16  # the first is the pixels between samples across an edge
_LAG = 4  # sixteenths of a width, over which roughness is judged


@dataclass(frozen=True, eq=False)
class Outline:
    """A shaft as the image shows it, in pixels."""

    edges: Float[np.ndarray, "side end 2"]
    """The ends of its two straight edges, first those towards the port."""
    tip: Pixel | None
    """None if it is out of view, or touches another tool."""
    width_std: float
    """The standard deviation of the width at either end."""
    roughness: float
    """How much its surface changes along it where it enters the view, as a logarithm of colour."""

    @property
    def ends(self) -> Float[np.ndarray, "end 2"]:
        """The two ends of its middle line."""
        return self.edges.mean(0)

    @property
    def widths(self) -> Float[np.ndarray, " end"]:
        return np.linalg.norm(self.edges[0] - self.edges[1], axis=1)

    @property
    def length(self) -> float:
        return float(np.linalg.norm(self.ends[1] - self.ends[0]))

    @property
    def direction(self) -> Pixel:
        """The unit vector towards the tip."""
        return (self.ends[1] - self.ends[0]) / self.length


@dataclass(frozen=True, eq=False)
class _Strip:
    """Axes along a proposed shaft: `along` runs from the port to the tip, and `across` to its left."""

    origin: Pixel
    direction: Pixel
    half_width: float
    """At the origin."""
    taper: float
    """The change of `half_width` for each pixel along."""
    start: float
    """Where the axis enters the view."""
    stop: float
    """Where the mask's straight edges end."""

    def to_pixels(self, along: np.ndarray, across: np.ndarray) -> Float[np.ndarray, "*n 2"]:
        (left, top), (x, y) = self.origin, self.direction
        return np.stack([left + along * x - across * y, top + along * y + across * x], -1)

    def contains(self, pixel: Pixel) -> bool:
        """Return whether a pixel lies between the edges, or their continuations."""
        x, y = pixel - self.origin
        along, across = x * self.direction[0] + y * self.direction[1], y * self.direction[0] - x * self.direction[1]
        return bool(abs(across) < max(self.half_width + self.taper * along, self.half_width / 2))


def find_outlines(color: RgbImage, tools: Mask, view: Mask) -> list[Outline]:
    """Return the shafts that enter the field of `view` and show two straight edges."""
    side = max(tools.shape)
    inner = shrink_mask(np.pad(view, 1), OUTLINES.border_share * side)[1:-1, 1:-1]
    tools = tools & inner
    found: list[tuple[Outline, _Strip]] = []
    for strip in sorted(_propose_strips(tools, inner), key=lambda strip: strip.start - strip.stop):
        is_new = not any(other.contains(strip.origin) and other.direction @ strip.direction > 0 for _, other in found)
        if is_new and (outline := _fit_outline(color, tools, inner, strip)):
            found.append((outline, strip))
    return [outline for outline, _ in found]


def _propose_strips(tools: Mask, inner: Mask) -> Iterator[_Strip]:
    """Yield each pair of the mask's straight edges that may be a shaft's."""
    side, away_from_border = max(tools.shape), shrink_mask(inner, 2)
    for contour in cv2.findContours(tools.astype(np.uint8), cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_NONE)[0]:
        corners = cv2.approxPolyDP(contour, OUTLINES.straight_share * side, True)[:, 0].astype(float)
        pieces = np.stack([corners, np.roll(corners, -1, 0)], 1)
        is_long = np.linalg.norm(pieces[:, 1] - pieces[:, 0], axis=1) > OUTLINES.min_edge_share * side
        for one, other in combinations(pieces[is_long & lands_on(away_from_border, pieces.mean(1))], 2):
            if strip := _pair_edges(one, other[::-1], tools, inner):
                yield strip


def _pair_edges(
    one: Float[np.ndarray, "end 2"], other: Float[np.ndarray, "end 2"], tools: Mask, inner: Mask
) -> _Strip | None:
    ways = np.array([(edge[1] - edge[0]) / np.linalg.norm(edge[1] - edge[0]) for edge in (one, other)])
    if ways[0] @ ways[1] < np.cos(np.radians(OUTLINES.max_taper_degrees)):
        return None
    direction = ways.sum(0) / np.linalg.norm(ways.sum(0))
    normal = np.array([-direction[1], direction[0]])
    start, stop = max(one[0] @ direction, other[0] @ direction), min(one[1] @ direction, other[1] @ direction)
    if stop <= start:
        return None
    offsets = np.array([np.interp([start, stop], edge @ direction, edge @ normal) for edge in (one, other)])
    halves, origin = np.abs(offsets[0] - offsets[1]) / 2, (start + stop) / 2 * direction + offsets.mean() * normal
    taper = (halves[1] - halves[0]) / (stop - start)
    half = (stop - start) / 2
    reaches = [((np.vstack([one, other]) - origin) @ direction * sign).max() for sign in (1, -1)]
    strips = [
        _Strip(origin, sign * direction, halves.mean(), sign * taper, 0, reach)
        for sign, reach in zip((1, -1), reaches, strict=True)
    ]
    along, across = np.meshgrid(np.linspace(-0.8, 0.8, 5) * half, np.linspace(-0.7, 0.7, 5) * halves.min())
    if halves.min() < 2 or lands_on(tools, strips[0].to_pixels(along, across).reshape(-1, 2)).mean() < 0.9:
        return None
    along, entering = -np.arange(half + 2 * OUTLINES.max_gap * halves.max() + 3), []
    for strip in strips:
        pixels = strip.to_pixels(along, 0 * along)
        if not (covered := lands_on(tools, pixels)).all() and not lands_on(inner, pixels[covered.argmin() :][:3]).all():
            entering.append(replace(strip, start=along[covered.argmin()]))
    return min(entering, key=lambda strip: strip.taper, default=None)  # a shaft narrows away from the lens


def _find_tip(strip: _Strip, tools: Mask, inner: Mask) -> Pixel | None:
    """Return where the tool's mask ends, unless that is at the edge of the view or it runs into another tool."""
    reach = round(2 * OUTLINES.jaw_reach * strip.half_width)
    (x, y), first = strip.direction, strip.to_pixels(np.array(0), np.array(-reach))
    to_image, size = np.array([[x, -y, first[0]], [y, x, first[1]]]), (round(1.3 * max(tools.shape)), 2 * reach + 1)
    covered = cv2.warpAffine(tools.view(np.uint8), to_image, size, flags=cv2.INTER_NEAREST | cv2.WARP_INVERSE_MAP)
    cv2.floodFill(covered, None, (0, reach), (2,))
    last = int((own := covered == 2).any(0).nonzero()[0][-1])
    tip = to_image @ (last, own[:, last].nonzero()[0].mean(), 1)
    is_clear = lands_on(inner, (tip + 3 * strip.direction)[None])[0] and not own[[0, -1], last // 2 :].any()
    return tip if is_clear else None


class _Edge(NamedTuple):
    line: Float[np.ndarray, "2"]
    """`across` as a polynomial in `along`."""
    ends: tuple[float, float]
    std: float
    """In pixels, at either end."""


def _fit_outline(color: RgbImage, tools: Mask, inner: Mask, strip: _Strip) -> Outline | None:
    roughness, stop = _find_plain_part(color, inner, strip)
    plain = replace(strip, stop=stop)
    if not ((one := _fit_edge(color, inner, plain, 1)) and (other := _fit_edge(color, inner, plain, -1))):
        return None
    ends = np.mean([one.ends, other.ends], 0)
    across = np.array([np.polyval(edge.line, ends) for edge in (one, other)])
    if (widths := across[0] - across[1]).min() < 3:
        return None
    if (tip := _find_tip(strip, tools, inner)) is not None:  # the mask is as much too long as it is too wide
        tip = tip - strip.direction * max(strip.half_width + strip.taper * ends.mean() - widths.mean() / 2, 0)
    std = np.linalg.norm([one.std, other.std, OUTLINES.edge_std_share * max(tools.shape)])
    return Outline(strip.to_pixels(ends[None] + 0 * across, across), tip, float(std), roughness)


def _find_plain_part(color: RgbImage, inner: Mask, strip: _Strip) -> tuple[float, float]:
    """Return the roughness of the tool where it enters the view, and how far along it stays about as plain.

    A wrist or jaws can continue a shaft's edges, but are narrower, and would make it seem to dive more steeply.
    """
    step = strip.half_width / 8
    along = np.arange(strip.start, strip.stop + strip.half_width / 2, step)
    pixels = strip.to_pixels(
        along[:, None], np.outer(strip.half_width + strip.taper * along, np.linspace(-0.6, 0.6, 12))
    )
    shown = lands_on(inner, pixels.reshape(-1, 2)).reshape(pixels.shape[:2]).all(1)
    if shown.sum() < 2 * _LAG:
        return np.inf, strip.start
    logs = np.log(sample(color, pixels[shown].reshape(-1, 2)).reshape(shown.sum(), -1) + 25.0)
    changes = uniform_filter1d(np.percentile(np.abs(logs[_LAG:] - logs[:-_LAG]), 70, axis=1), _LAG)
    roughness = float(np.median(changes[: 2 * _LAG]))
    is_rough = np.append(changes > max(2 * roughness, OUTLINES.plain_roughness), True)
    return roughness, float(along[shown][is_rough.argmax() + _LAG - 1])


def _fit_edge(color: RgbImage, inner: Mask, strip: _Strip, sign: int) -> _Edge | None:
    """Return the longest straight edge near one side of the strip that begins at the port's end."""
    width = 2 * strip.half_width
    along = np.arange(strip.start - width, strip.stop)
    along = along[lands_on(inner, strip.to_pixels(along, sign * (strip.half_width + strip.taper * along)))]
    if (count := min(int(len(along) / (OUTLINES.piece_length * width)), _MOST_PIECES)) < OUTLINES.min_pieces:
        return None
    along = np.linspace(along[0], along[-1], count * _PIECE_SAMPLES)
    blur, side = max(OUTLINES.blur * width, 0.8), max(*inner.shape, 200)
    outward = np.arange(
        -min(OUTLINES.inward_share * side, 0.75 * strip.half_width), OUTLINES.outward_share * side, _STEP
    )
    proposed = strip.half_width + strip.taper * along
    pixels = strip.to_pixels(along[:, None] + 0 * outward, sign * (proposed[:, None] + outward))
    steps = _find_steps(sample(color, pixels.reshape(-1, 2)).reshape(*pixels.shape[:2], 3), blur / _STEP)

    ends, shares, rows = np.arange(1, len(outward) - 1, 2), np.linspace(0, 1, len(along)), np.arange(len(along))
    rises = np.rint(np.arange(-ends[-1], ends[-1] + 1)[:, None] * shares).astype(np.int32)
    lines = ends[:, None, None].astype(np.int32) + rises[ends[-1] + ends - ends[:, None]]
    strength = steps.clip(0) / (steps.max(1, keepdims=True).clip(0) + OUTLINES.min_step_levels)
    votes = strength.take(lines + len(outward) * rows) @ (1.5 - shares)  # the shaft is the part nearest the port
    index = lines[np.unravel_index(votes.argmax(), votes.shape)]

    near = np.arange(-round(3 * blur / _STEP), round(3 * blur / _STEP) + 1)
    profiles = (
        steps[rows[:, None], (index[:, None] + near).clip(0, len(outward) - 1)].reshape(count, -1, len(near)).mean(1)
    )
    peaks = profiles[:, 1:-1].argmax(1) + 1
    before, peak, after = (profiles[np.arange(count), peaks + step] for step in (-1, 0, 1))
    shift = near[peaks] + ((after - before) / (2 * np.maximum(2 * peak - before - after, 1e-6))).clip(-1, 1)
    middles, across = (each.reshape(count, -1).mean(1) for each in (along, proposed + outward[index]))
    is_edge = (peak > OUTLINES.min_step_levels) & (peak >= np.maximum(before, after))
    return _fit_line(middles, sign * (across + _STEP * shift), is_edge, max(OUTLINES.on_line * width, 0.5))


def _find_steps(colors: UInt8[np.ndarray, "along across 3"], blur: float) -> Float32[np.ndarray, "along across"]:
    """Return the step in grey levels across the edge, where the tool's colour gives way to the tissue's.

    Brightness places an edge sharply, but a streak of light has that too. Hue is blurred by codecs, but tells the two
    apart, so Fisher's discriminant between the strip's two sides says roughly where the step counts.
    """
    values, quarter = cv2.blur(colors.astype(np.float32), (1, _PIECE_SAMPLES // 2 + 1)), max(colors.shape[1] // 4, 1)
    sides = values[:, :quarter], values[:, -quarter:]
    means = (cv2.reduce(each, 1, cv2.REDUCE_AVG)[:, 0] for each in sides)
    inside, outside = (cv2.blur(mean, (1, 2 * _PIECE_SAMPLES + 1)) for mean in means)
    spreads = [(each - mean[:, None]).reshape(-1, 3) for each, mean in zip(sides, (inside, outside), strict=True)]
    weights = (outside - inside) @ np.linalg.inv(np.cov(np.vstack(spreads).T) + OUTLINES.noise_levels**2 * np.eye(3))
    weights /= np.einsum("nc,nc->n", weights, outside - inside)[:, None] + 1e-9
    weights = weights.astype(np.float32)[..., None]
    is_tissue = (values @ weights - inside[:, None] @ weights)[..., 0].clip(0, 1)

    def differentiate(image: np.ndarray, sigma: float) -> np.ndarray:
        smooth = cv2.GaussianBlur(image, (0, 1), sigma, borderType=cv2.BORDER_REPLICATE)
        scale = sigma * (np.pi / 2) ** 0.5  # a sharp step then reads as its height
        return cv2.Sobel(smooth, -1, 1, 0, ksize=1, scale=scale, borderType=cv2.BORDER_REPLICATE)

    change = cv2.blur(differentiate(is_tissue, 4 * blur), (1, 2 * _PIECE_SAMPLES + 1)).clip(0)
    steps = differentiate(values, blur)
    return np.sqrt(np.einsum("nkc,nkc->nk", steps, steps) * change / (change.max(1, keepdims=True) + 1e-6))


def _fit_line(
    along: Float[np.ndarray, " piece"],
    across: Float[np.ndarray, " piece"],
    is_edge: Bool[np.ndarray, " piece"],
    tolerance: float,
) -> _Edge | None:
    """Return the line through the most pieces. A third of those up to its last may be spoilt, as by glare."""
    first, second = np.triu_indices(len(along), 1)
    slopes = (across[second] - across[first]) / (along[second] - along[first])
    residuals = np.abs(across - across[first, None] - slopes[:, None] * (along - along[first, None]))
    on_line = is_edge & (residuals < tolerance)
    on_line &= np.maximum.accumulate((on_line & (3 * on_line.cumsum(1) >= 2 * np.arange(len(along))))[:, ::-1], 1)[
        :, ::-1
    ]
    on_line &= on_line[:, :2].any(1, keepdims=True)
    best = on_line[(on_line * (1.5 - residuals / tolerance / 2)).sum(1).argmax()]
    if (count := best.sum()) < OUTLINES.min_pieces:
        return None
    line, half = np.polyfit(along[best], across[best], 1), (along[1] - along[0]) / 2
    std = np.sqrt(((across - np.polyval(line, along))[best] ** 2).sum() / (count - 2) * 4 / count)
    return _Edge(line, (along[best][0] - half, along[best][-1] + half), float(std))
