"""Finding the discs that are put out in views from the side. This runs when a fit ends.

Little trains a disc that lies behind a lifted organ. It may hang between the layers, or have taken the organ's colour.
That does no harm in the endoscope's view, which stays as it is, but from the side it is a shred.
"""

from dataclasses import dataclass

import cv2
import numpy as np
import torch
from jaxtyping import Bool, Float, Float32

from endo4d.backends.cpu.forward import render_planes
from endo4d.backends.gaussians import COLOR, COVERAGE, DEPTH, MEAN, OPACITY, RowArray
from endo4d.backends.threads import side_by_side
from endo4d.data.clip import DecodedClip
from endo4d.estimate.tracks.texture import blurred
from endo4d.geometry.camera import Camera
from endo4d.imaging.sampling import fill, grow_mask, lands_on, nearest, size_within, splat
from endo4d.model.scene import Scene
from endo4d.model.side_look import SideLook


@dataclass(frozen=True)
class ShredOptions:
    grid_side: int = 128
    """The longer side of the grid on which each frame's layers are told apart."""
    same_layer: float = 0.05
    """As a logarithm of depth. A disc that lies this near a layer belongs to it."""
    least_lift: float = 0.1
    """The same for an organ above the tissue behind. Putting out discs under a lower bump would only open holes."""
    widest_layer: float = 0.6
    """Of the longer side. The tissue behind is taken to go on under organs up to this wide."""
    color_tolerance: float = 0.07
    """From 0 to 1. A covered disc that is further from the colour that it has in sight has taken the organ's."""
    island_samples: float = 2.5
    """A covered disc goes too if most within this standard deviation do, since it would float alone."""
    sampled_frames: int = 10
    """Those colours are taken from this many frames."""
    least_share: float = 0.005
    """Of the discs. If fewer are shreds in those frames, the others are not searched."""
    least_organ: float = 0.01
    """Of the image. If less is lifted in those frames, there is no gap worth filling."""


SHREDS = ShredOptions()
_OUT, _FAINT = -12.0, -5.0  # logits of opacity: nothing is drawn at the first, and hardly anything below the second


@dataclass(frozen=True, eq=False)
class _Placed:
    """The Gaussians in one frame, against what the endoscope sees of them."""

    pixels: Float[np.ndarray, "gaussian 2"]
    """On the grid."""
    colors: Float32[np.ndarray, "gaussian 3"]
    is_shown: Bool[np.ndarray, " gaussian"]
    is_covered: Bool[np.ndarray, " gaussian"]
    is_in_back: Bool[np.ndarray, " gaussian"]
    """Whether it lies in the layer that goes on behind the organs."""
    lifted_share: float
    """Of the image."""


@torch.no_grad()
def find_shreds(scene: Scene, clip: DecodedClip) -> SideLook | None:
    """Return None if nothing is lifted, or if depth was not measured, since its steps then mean nothing."""
    if clip.depth_is_prior:
        return None

    size = size_within((clip.lens.height, clip.lens.width), SHREDS.grid_side)

    def place(index: int) -> _Placed:
        return _place(scene.rows_at(float(clip.times[index])).numpy(), clip.camera(index), size)

    some = clip.spread(SHREDS.sampled_frames).tolist()
    sampled = dict(zip(some, side_by_side(place, some), strict=True))
    counts = np.sum([each.is_shown for each in sampled.values()], 0)[:, None]
    totals = np.sum([each.colors * each.is_shown[:, None] for each in sampled.values()], 0)
    own_colors = totals / np.where(counts, counts, np.nan)

    def judge(index: int) -> Bool[np.ndarray, " gaussian"]:
        now = sampled.get(index) or place(index)
        is_shred, which = now.is_covered.copy(), np.flatnonzero(now.is_covered & now.is_in_back)
        is_shred[which] = ~(np.abs(now.colors[which] - own_colors[which]).max(1) < SHREDS.color_tolerance)
        covered = np.flatnonzero(now.is_covered)
        shreds, count = splat(is_shred[covered, None], np.ones(len(covered)), now.pixels[covered], size)
        among_shreds = blurred(shreds[..., 0], SHREDS.island_samples) > blurred(count, SHREDS.island_samples) / 2
        is_shred[covered] |= lands_on(among_shreds, now.pixels[covered])
        return is_shred

    if np.mean(list(map(judge, some))) >= SHREDS.least_share:
        are_shreds = np.stack(list(side_by_side(judge, range(len(clip)))))
    elif np.mean([each.lifted_share for each in sampled.values()]) >= SHREDS.least_organ:
        are_shreds = np.zeros((len(clip), len(scene)), bool)  # the look then only says when the gap shows
    else:
        return None
    return SideLook.of(clip, are_shreds, np.full((len(scene), 1), _OUT))


def _place(rows: RowArray, lens: Camera, size: tuple[int, int]) -> _Placed:
    tolerance = SHREDS.same_layer
    image = render_planes(rows, lens.resized(2 * size[0], 2 * size[1]))[:, ::2, ::2]
    drawn = image[COVERAGE] > 0.2
    surface = cv2.medianBlur(fill(np.log(image[DEPTH].clip(1e-9)), drawn), 3)
    widest, around = np.ones((round(SHREDS.widest_layer * max(size)) | 1,) * 2, np.uint8), np.ones((5, 5), np.uint8)
    is_raised = cv2.morphologyEx(surface, cv2.MORPH_BLACKHAT, widest) > tolerance
    back = np.maximum(fill(surface, ~grow_mask(is_raised, 1)), surface)
    pixels, depth = lens.resized(*size).project(rows[:, MEAN])
    logs, is_drawn = np.log(depth.clip(1e-9)), lands_on(drawn, pixels) & (depth > 0) & (rows[:, OPACITY] > _FAINT)
    near, far, behind = nearest(cv2.merge([cv2.erode(surface, around), cv2.dilate(surface, around), back]), pixels).T
    # On a slope the surface spans from near to far, but at a rim only its near side is the organ.
    is_covered = is_drawn & (behind > near + SHREDS.least_lift) & (logs > np.minimum(far, near + tolerance) + tolerance)
    is_covered &= (logs < behind - tolerance) | (far < behind - tolerance)
    is_shown = is_drawn & ~is_covered & (rows[:, OPACITY] > 0)
    lifted_share = float(np.mean(drawn & (back > surface + SHREDS.least_lift)))
    return _Placed(pixels, rows[:, COLOR].copy(), is_shown, is_covered, logs > behind - 2 * tolerance, lifted_share)
