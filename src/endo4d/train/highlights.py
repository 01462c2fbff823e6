"""Setting apart the highlights that the colour curves have painted."""

from dataclasses import dataclass

import numpy as np
import torch

from endo4d.backends.gaussians import COLOR
from endo4d.backends.rows import centres
from endo4d.backends.threads import side_by_side
from endo4d.data.clip import DecodedClip
from endo4d.estimate.tracks.surfaces import Surfaces
from endo4d.imaging.glare import find_glare
from endo4d.imaging.sampling import fill, grow_mask, lands_on, reduced, rescaled, sample
from endo4d.model.scene import Scene
from endo4d.model.side_look import SideLook
from endo4d.train.appearance import covered


@dataclass(frozen=True)
class HighlightOptions:
    masked_core: float = 0.012
    """Of the longer side. Data sets mask the cores of highlights, where their stereo failed, and those still count."""
    clean_levels: int = 30
    """A pixel with less white than this added shows the tissue, whose own pattern has as much."""
    ringed_levels: int = 100
    """Cameras and codecs draw a dark or coloured ring round a highlight that adds this much."""
    rim_levels: int = 30
    """On a highlight's rim, a Gaussian that is this near its matte colour has no part in it."""
    same_levels: int = 25
    """Where a frame's matte colour departs further from the usual one, as under smoke, that would be a blot."""


HIGHLIGHTS = HighlightOptions()


@torch.no_grad()
def find_highlights(scene: Scene, clip: DecodedClip, surfaces: Surfaces | None) -> SideLook | None:
    """A Gaussian's matte colour comes from the frames in which a highlight only grazes it, or else from beside that."""
    size = clip.lens.width, clip.lens.height
    half = max(size[0] // 2, 1), max(size[1] // 2, 1)

    def look(index: int) -> tuple[np.ndarray, ...]:
        (glare, added), tissue = find_glare(image := clip.color[index]), clip.tissue[index]
        pixels = centres(rows := scene.rows_at(float(clip.times[index])), clip.camera(index))
        mine = np.flatnonzero(lands_on(glare & grow_mask(tissue, HIGHLIGHTS.masked_core * max(size)), pixels))
        mine = mine[~covered(rows[mine], surfaces, index, 1)]
        ringed = grow_mask(added > HIGHLIGHTS.ringed_levels, max(size) / 320)
        clean, at = tissue & ~(glare & ((added > HIGHLIGHTS.clean_levels) | ringed)), pixels[mine]
        known = reduced(clean * np.uint8(255), *half) == 255
        around = sample(fill(reduced(image, *half).astype(np.float32), known), rescaled(at, size, half))
        share = sample(clean * np.uint8(255), at)[:, None] / np.float32(255)
        matte = around + share**2 * (sample(image, at) - around)
        takes_part = (share[:, 0] < 1) | (
            np.abs(255 * rows[mine, COLOR].numpy() - matte).max(1) > HIGHLIGHTS.rim_levels
        )
        return mine, takes_part, matte, share + np.float32(0.02)

    looks = list(side_by_side(look, range(len(clip))))
    total, weights = np.zeros((len(scene), 3), np.float32), np.full((len(scene), 1), 1e-9, np.float32)
    for mine, _, matte, weight in looks:
        total[mine] += weight * matte
        weights[mine] += weight
    colors, lit = total / weights, np.zeros((len(clip), len(scene)), bool)
    for now, (mine, takes_part, matte, _) in zip(lit, looks, strict=True):
        now[mine] = takes_part & (np.abs(colors[mine] - matte).max(1) < HIGHLIGHTS.same_levels)
    return SideLook.of(clip, lit, colors / np.float32(255)) if lit.any() else None
