"""Setting apart the highlights that the colour curves have painted."""

import numpy as np
import torch

from endo4d.backends.rows import centres
from endo4d.backends.threads import side_by_side
from endo4d.data.clip import DecodedClip
from endo4d.estimate.tracks.surfaces import Surfaces
from endo4d.imaging.glare import glare_mask
from endo4d.imaging.sampling import fill, grow_mask, lands_on, reduced, rescaled, sample
from endo4d.model.highlights import Highlights
from endo4d.model.scene import Scene
from endo4d.train.appearance import covered

_CORE = 0.012  # of the longer side
_COARSER = 3  # pixels to a sample of the matte colour


@torch.no_grad()
def find_highlights(scene: Scene, clip: DecodedClip, surfaces: Surfaces | None) -> Highlights | None:
    """A Gaussian's matte colour is that of the tissue round the highlights that it lies in."""
    size = clip.lens.width, clip.lens.height
    coarse = max(size[0] // _COARSER, 1), max(size[1] // _COARSER, 1)

    def look(index: int) -> tuple[np.ndarray, np.ndarray]:
        glare, tissue = glare_mask(clip.color[index]), clip.tissue[index]
        clean = reduced((tissue & ~grow_mask(glare, 1)) * np.uint8(255), *coarse) == 255
        matte = fill(reduced(clip.color[index], *coarse) / np.float32(255), clean)
        pixels = centres(rows := scene.rows_at(float(clip.times[index])), clip.camera(index))
        # Data sets mask the cores of highlights, where their stereo failed.
        mine = np.flatnonzero(lands_on(glare & grow_mask(tissue, _CORE * max(size)), pixels))
        mine = mine[~covered(rows[mine], surfaces, index, 1)]
        return mine, sample(matte, rescaled(pixels[mine], size, coarse))

    lit, total = np.zeros((len(clip), len(scene)), bool), np.zeros((len(scene), 3), np.float32)
    for index, (mine, matte) in enumerate(side_by_side(look, range(len(clip)))):
        lit[index, mine] = True
        total[mine] += matte
    eyes, axes = clip.world_from_camera[:, :3, 3], clip.world_from_camera[:, :3, 2]
    sights = np.stack([eyes, eyes + axes * clip.distances[:, None]], 1).astype(np.float32)
    if not (glossy := np.flatnonzero(lit.any(0))).size:
        return None
    colors = (total[glossy] / lit.sum(0)[glossy, None]).astype(np.float32)
    parts = glossy, colors, np.packbits(lit[:, glossy], axis=1), clip.times, sights
    return Highlights(*map(torch.tensor, parts))
