"""Find text, logos and icons: sharp edges that stay fixed on the screen while the tissue round them moves.

They are masked together with the tools.
"""

from collections.abc import Sequence

import cv2
import numpy as np

from endo4d.estimate.masks.options import TOOLS
from endo4d.estimate.masks.shapes import Mask, close_gaps, fill_holes
from endo4d.imaging.legends import RgbImage
from endo4d.imaging.sampling import grow_mask


def find_overlays(colors: Sequence[RgbImage], view: Mask) -> Mask:
    """Return the mask of what is drawn over nearly all of these frames, which should lie well apart in time.

    `view` must exclude the frames' tools, whose motion would pass for the tissue's.
    """
    if len(colors) < TOOLS.overlay_min_frames:
        return np.zeros_like(view)
    greys, side = [color[..., 1].astype(np.float32) for color in colors], max(view.shape)
    gradients = np.stack([[cv2.Sobel(grey, -1, x, 1 - x, scale=1 / 8) for x in (0, 1)] for grey in greys])
    mean_gradient = gradients.mean(0)
    strong = view & (np.hypot(*mean_gradient) > TOOLS.overlay_edge_levels)
    deviations = np.linalg.norm(gradients[..., strong] - mean_gradient[:, strong], axis=1)
    fixed = np.zeros_like(view)
    fixed[strong] = np.percentile(deviations, 75, axis=0) < 0.2 * np.hypot(*mean_gradient[:, strong])
    if not fixed.any():
        return fixed
    box, tissue = (
        (2 * round(TOOLS.overlay_radius_fraction * side) + 1,) * 2,
        (view & ~grow_mask(strong, 3)).astype(np.float32),
    )
    textures = np.stack([cv2.GaussianBlur(grey, (0, 0), 1) - cv2.blur(grey, (7, 7)) for grey in greys])
    variance, energy = (cv2.blur(each, (7, 7)) for each in (textures.var(0), np.square(textures).mean(0)))
    # Tissue at rest has fixed edges too, so an edge counts only if the texture round it changes between the frames.
    changes = (variance > TOOLS.overlay_tissue_levels**2) & (variance > 0.4 * energy)
    moves = cv2.blur(changes * tissue, box) > 0.5 * np.maximum(cv2.blur(tissue, box), 0.2)
    # Where some letters lie over moving tissue, the rest of their line is text too.
    count, labels = cv2.connectedComponents(
        close_gaps(fixed, TOOLS.overlay_letter_gap_fraction * side).astype(np.uint8)
    )
    moving, total = (np.bincount(labels[where], minlength=count) for where in (fixed & moves, fixed))
    return (
        fill_holes(((moving > 0.25 * total) & (total > TOOLS.overlay_radius_fraction * side))[labels] & (labels > 0))
        & view
    )
