"""The colour of tissue while a tool hides it, which is set when a fit ends.

Tissue that other frames show clearly keeps its look from those, in the light of the present frame. Tissue that only
shows beside a tool keeps its fine pattern but not the tool's shadow. The rest borrows a pattern from nearby.
"""

from dataclasses import dataclass
from itertools import product

import cv2
import numpy as np
import torch
from jaxtyping import Bool, Float, Float32

from endo4d.backends.gaussians import COLOR
from endo4d.backends.rows import centres
from endo4d.backends.threads import side_by_side
from endo4d.data.clip import DecodedClip
from endo4d.estimate.tracks.texture import blurred
from endo4d.imaging.bridging import bridge
from endo4d.imaging.glare import glare_mask
from endo4d.imaging.sampling import fill, lands_on, rescaled, sample, shrink_mask, size_within, splat
from endo4d.model.scene import Scene


@dataclass(frozen=True)
class HiddenTissueOptions:
    reach_px: int = 6
    """A Gaussian that is centred this far inside a tool still shows beside it."""
    halo: float = 0.04
    """As a share of the longer side. A tool's blur and shadow reach this far past its mask."""
    light_samples: int = 24
    """The light is matched on a grid with this longer side."""
    dark: float = 0.02
    """From 0 to 1. This is added to colours before their ratio is taken for the light's."""
    color_samples: int = 64
    """And broad colour is continued on this one."""
    pooled_gaussians: int = 6000
    """So many are enough to fill those grids."""
    detail_knots: int = 16
    """Tissue that only shows beside a tool takes its fine pattern from this many times."""
    max_detail: float = 0.06
    """From 0 to 1. A stronger pattern is more likely a highlight, or the edge of the tool."""
    donor_steps: tuple[float, ...] = (0.08, 0.16, 0.28, 0.45)
    """As shares of the longer side. A pattern is borrowed from the first of these distances that shows tissue."""


HIDDEN_TISSUE = HiddenTissueOptions()
Colors = Float32[np.ndarray, "n 3"]


@torch.no_grad()
def paint_hidden_tissue(scene: Scene, clip: DecodedClip) -> None:
    """Set the colour knots of the times when a Gaussian lies under a tool, in place."""
    assert scene.curves
    options, size = HIDDEN_TISSUE, (clip.lens.width, clip.lens.height)

    def look(index: int) -> tuple[np.ndarray, ...]:
        tissue, pixels = clip.tissue[index], centres(scene.rows_at(float(clip.times[index])), clip.camera(index))
        masks = shrink_mask(~tissue, options.reach_px), tissue, shrink_mask(tissue, options.halo * max(size))
        return np.nan_to_num(pixels, nan=-1).clip(-1, size).astype(np.float16), *(lands_on(m, pixels) for m in masks)

    pixels, *states = map(np.stack, zip(*side_by_side(look, range(len(clip))), strict=True))
    basis = scene.curves.timeline.matrix(clip.times)
    hidden, seen, clean = ((basis / basis.sum(0)).T @ each.astype(np.float32) > 0.9 for each in states)
    if not len(mine := np.flatnonzero(hidden.any(0))):
        return
    frames, offsets = basis.argmax(0), scene.curves.knots.numpy()[..., COLOR]
    own_color, some = scene.rows.detach().numpy()[:, COLOR], np.s_[:: len(scene) // options.pooled_gaussians + 1]

    def spread(knot: int, values: Colors, known: np.ndarray, to: np.ndarray, side: int) -> Colors:
        """Return a smooth blend of the `known` values of some Gaussians, at the others' places."""
        grid, now = size_within(size[::-1], side), pixels[frames[knot]]
        total, weight = splat(values, known * np.float32(1), rescaled(now[some].astype(np.float32), size, grid), grid)
        image = fill(blurred(total, 0.8) / (blurred(weight, 0.8)[..., None] + np.float32(1e-9)), weight > 0)
        return sample(image, rescaled(now[to].astype(np.float32), size, grid))

    knots, own = range(len(frames)), own_color[mine]
    usual = _usual_colors(own_color[some] + offsets[:, some], clean[:, some])

    def match_light(knot: int) -> Colors:
        both = np.hstack([own_color[some] + offsets[knot, some], usual])
        now, mostly = np.hsplit(spread(knot, both, clean[knot, some], mine, options.light_samples).clip(0), 2)
        return (now + np.float32(options.dark)) / (mostly + np.float32(options.dark))

    light, sources = np.stack(list(side_by_side(match_light, knots))), clean[:, mine]
    values = (own + offsets[:, mine]) / light
    # A highlight would stand still under the tool, so it counts only if no other look is known.
    matte = sources & ((values - _mean_where(values, sources)).min(2) < options.max_detail)
    bridge(values, np.where(matte.any(0), matte, sources), hidden[:, mine])
    offsets[:, mine] = np.where((hidden[:, mine] & sources.any(0))[..., None], values * light - own, offsets[:, mine])

    is_clean = clean.any(0)
    if not len(rest := mine[~is_clean[mine]]) or not is_clean[some].any():
        return
    colors = [own_color[some] + offsets[k, some] for k in knots]
    few = np.s_[:: len(knots) // options.detail_knots + 1]
    beside = np.stack([spread(k, colors[k], seen[k, some], rest, options.color_samples) for k in knots[few]])
    detail = _mean_where(own_color[rest] + offsets[few, rest] - beside, seen[few, rest])
    never, middle = ~states[1][:, rest].any(0), len(clip) // 2
    detail[never] = _borrow_pattern(clip, middle, pixels[middle, rest[never]].astype(np.float32))
    detail = detail.clip(-options.max_detail, options.max_detail)

    def continue_colors(knot: int) -> None:
        now = hidden[knot, rest]
        known = is_clean[some] & (clean[knot, some] | hidden[knot, some])
        if known.any():
            broad = spread(knot, colors[knot], known, rest[now], options.color_samples)
            offsets[knot, rest[now]] = broad + detail[now] - own_color[rest[now]]

    list(side_by_side(continue_colors, knots))


def _usual_colors(colors: Float32[np.ndarray, "knot n 3"], clean: Bool[np.ndarray, "knot n"]) -> Colors:
    """Return each Gaussian's colour at one exposure. A plain mean would depend on when a tool had passed over it."""
    usual, total = _mean_where(colors, clean), np.einsum("kn,knc->kc", clean.astype(np.float32), colors)
    for _ in range(3):
        exposures = (total + HIDDEN_TISSUE.dark) / (clean.astype(np.float32) @ usual + HIDDEN_TISSUE.dark)
        usual = _mean_where(colors / exposures.clip(HIDDEN_TISSUE.dark)[:, None], clean)
    return usual


def _mean_where(values: Float32[np.ndarray, "knot n 3"], where: Bool[np.ndarray, "knot n"]) -> Colors:
    return np.einsum("kn,knc->nc", where.astype(np.float32), values) / np.maximum(where.sum(0), 1)[:, None].astype("f4")


def _borrow_pattern(clip: DecodedClip, index: int, pixels: Float[np.ndarray, "n 2"]) -> Colors:
    """Return the fine pattern of matte tissue near each pixel. Neighbours borrow from neighbours, so vessels run on."""
    image, side = clip.color[index], max(clip.tissue.shape[1:])
    usable = shrink_mask(clip.tissue[index], HIDDEN_TISSUE.halo * side) & shrink_mask(~glare_mask(image), side / 64)
    values = cv2.blur(image, (2, 2)) * np.float32(1 / 255)
    pattern = values - blurred(values, side / HIDDEN_TISSUE.color_samples)
    found, is_open = np.zeros((len(pixels), 3), np.float32), np.ones(len(pixels), bool)
    for step, angle in product(HIDDEN_TISSUE.donor_steps, np.arange(8) * 3 * np.pi / 4):
        donors = pixels + step * side * np.array([np.cos(angle), np.sin(angle)])
        taken = is_open & lands_on(usable, donors)
        found[taken], is_open = sample(pattern, donors[taken]), is_open & ~taken
    return found
