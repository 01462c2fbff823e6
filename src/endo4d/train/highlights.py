"""Separate the specular highlights that the colour curves have learnt from the tissue's diffuse colour.

This runs once, when a fit ends. Views from the side then fade the highlights out.
"""

import numpy as np
import torch

from endo4d.backends.gaussians import COLOR
from endo4d.backends.rows import project_centres
from endo4d.backends.threads import map_in_parallel
from endo4d.data.clip import DecodedClip
from endo4d.estimate.tracks.surfaces import Surfaces
from endo4d.imaging.glare import find_glare
from endo4d.imaging.inpainting import inpaint_smoothly
from endo4d.imaging.points import is_on_mask, rescale_pixels, sample_bilinear
from endo4d.imaging.sampling import downsample, grow_mask
from endo4d.model.scene import Scene
from endo4d.model.side_appearance import SideAppearance
from endo4d.train.appearance import find_occluded
from endo4d.train.options import TRAINING


@torch.no_grad()
def find_highlights(scene: Scene, clip: DecodedClip, surfaces: Surfaces | None) -> SideAppearance | None:
    """Return which Gaussians lie in a highlight in each frame, and their diffuse colours; None if none ever does.

    A Gaussian's diffuse colour comes from the frames in which a highlight only grazes it, or else from the clean pixels
    beside the highlight.
    """
    options = TRAINING.highlights
    size = clip.lens.width, clip.lens.height
    half_size = max(size[0] // 2, 1), max(size[1] // 2, 1)

    def examine_frame(index: int) -> tuple[np.ndarray, ...]:
        """Return the Gaussians under glare, which of them are part of it, and their diffuse colours with weights."""
        (glare, added_white), tissue = find_glare(image := clip.color[index]), clip.tissue[index]
        pixels = project_centres(rows := scene.rows_at(float(clip.times[index])), clip.camera(index))
        in_glare = np.flatnonzero(
            is_on_mask(glare & grow_mask(tissue, options.masked_core_fraction * max(size)), pixels)
        )
        in_glare = in_glare[~find_occluded(rows[in_glare], surfaces, index, 1)]
        ringing = grow_mask(added_white > options.min_ringing_levels, max(size) / 320)
        clean = tissue & ~(glare & ((added_white > options.max_clean_levels) | ringing))
        glare_pixels = pixels[in_glare]
        known = downsample(clean * np.uint8(255), *half_size) == 255
        inpainted = sample_bilinear(
            inpaint_smoothly(downsample(image, *half_size).astype(np.float32), known),
            rescale_pixels(glare_pixels, size, half_size),
        )
        clean_fraction = sample_bilinear(clean * np.uint8(255), glare_pixels)[:, None] / np.float32(255)
        diffuse = inpainted + clean_fraction**2 * (sample_bilinear(image, glare_pixels) - inpainted)
        is_specular = (clean_fraction[:, 0] < 1) | (
            np.abs(255 * rows[in_glare, COLOR].numpy() - diffuse).max(1) > options.rim_tolerance_levels
        )
        return in_glare, is_specular, diffuse, clean_fraction + np.float32(0.02)

    per_frame = list(map_in_parallel(examine_frame, range(len(clip))))
    total, weights = np.zeros((len(scene), 3), np.float32), np.full((len(scene), 1), 1e-9, np.float32)
    for in_glare, _, diffuse, weight in per_frame:
        total[in_glare] += weight * diffuse
        weights[in_glare] += weight
    colors, lit = total / weights, np.zeros((len(clip), len(scene)), bool)
    for frame_lit, (in_glare, is_specular, diffuse, _) in zip(lit, per_frame, strict=True):
        frame_lit[in_glare] = is_specular & (
            np.abs(colors[in_glare] - diffuse).max(1) < options.max_diffuse_change_levels
        )
    return SideAppearance.of(clip, lit, colors / np.float32(255)) if lit.any() else None
