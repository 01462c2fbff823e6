"""Text, logos and icons: sharp edges that stay fixed on the screen while the tissue round them moves."""

from collections.abc import Sequence

import cv2
import numpy as np

from endo4d.estimate.masks.options import TOOLS
from endo4d.estimate.masks.shapes import Mask, closed, filled
from endo4d.imaging.legends import RgbImage
from endo4d.imaging.sampling import grow_mask

_LEAST_FRAMES = 4
_AROUND, _LETTER = 0.03, 0.012  # of the longer side: the tissue that is asked, and the gaps within a word


def find_overlays(colors: Sequence[RgbImage], view: Mask) -> Mask:
    """Return what is drawn over nearly all of these frames, which should lie well apart.

    `view` must leave out their tools, whose motion would pass for the tissue's.
    """
    if len(colors) < _LEAST_FRAMES:
        return np.zeros_like(view)
    greys, side = [color[..., 1].astype(np.float32) for color in colors], max(view.shape)
    gradients = np.stack([[cv2.Sobel(grey, -1, x, 1 - x, scale=1 / 8) for x in (0, 1)] for grey in greys])
    usual = gradients.mean(0)
    strong = view & (np.hypot(*usual) > TOOLS.overlay_edge_levels)
    departures = np.linalg.norm(gradients[..., strong] - usual[:, strong], axis=1)
    fixed = np.zeros_like(view)
    fixed[strong] = np.percentile(departures, 75, axis=0) < 0.2 * np.hypot(*usual[:, strong])
    if not fixed.any():
        return fixed
    box, tissue = (2 * round(_AROUND * side) + 1,) * 2, (view & ~grow_mask(strong, 3)).astype(np.float32)
    patterns = np.stack([cv2.GaussianBlur(grey, (0, 0), 1) - cv2.blur(grey, (7, 7)) for grey in greys])
    change, size = (cv2.blur(each, (7, 7)) for each in (patterns.var(0), np.square(patterns).mean(0)))
    changes = (change > TOOLS.overlay_tissue_levels**2) & (change > 0.4 * size)
    moves = cv2.blur(changes * tissue, box) > 0.5 * np.maximum(cv2.blur(tissue, box), 0.2)
    # Where some letters lie over moving tissue, the rest of their line is text too.
    count, labels = cv2.connectedComponents(closed(fixed, _LETTER * side).astype(np.uint8))
    moving, every = (np.bincount(labels[where], minlength=count) for where in (fixed & moves, fixed))
    return filled(((moving > 0.25 * every) & (every > _AROUND * side))[labels] & (labels > 0)) & view
