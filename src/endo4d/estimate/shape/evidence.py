"""How well parallax has shown the shape, and how much the tissue deformed meanwhile."""

import numpy as np
from jaxtyping import Float32

from endo4d.data.clip import DecodedClip
from endo4d.data.provenance import Parallax
from endo4d.estimate.shape.adjustment import Adjusted
from endo4d.estimate.shape.fusion import KeySurfaces
from endo4d.estimate.shape.keys import KeyFrames
from endo4d.estimate.shape.reconstruction import unexplained_share
from endo4d.estimate.shape.terms import match_noise
from endo4d.estimate.tracks.states import GUESSED_DEPTH
from endo4d.estimate.tracks.texture import blurred
from endo4d.imaging.sampling import resize

_MEASURED = 2.0  # the precision around a node
_RIGID = 0.6  # of the match's nominal noise; rigid scenes leave 0.3 to 0.5
# Each kind of evidence times these is a standard deviation. They were set on the clips of docs/results.md.
_BY_SCATTER, _BY_WOBBLE, _BY_UNEXPLAINED, _LEAST_ERROR = 2.3, 6.0, 0.7, 0.02


def deformation_maps(found: Adjusted, keys: KeyFrames) -> Float32[np.ndarray, "frame r c"]:
    """See `DecodedClip.deformation`. Each frame takes the nearest key frame's."""
    maps, lens = [], found.structure.lens
    for key in range(len(found.structure)):
        own = [pair for pair in found.links if pair[0] == key]
        weights = np.stack([blurred(found.links[pair].trust, 2) + 0.01 for pair in own])
        excess = [found.unexplained[pair] ** 2 - _RIGID**2 * match_noise(found.links[pair]) for pair in own]
        maps.append(np.sqrt(np.average(excess, 0, weights).clip(0)))
    nearest = np.interp(range(keys.indices[-1] + 1), keys.indices, range(len(maps))).round().astype(int)
    return np.stack(maps)[nearest] / np.float32(max(lens.width, lens.height))


def parallax_evidence(
    clip: DecodedClip, keys: KeyFrames, found: Adjusted, surfaces: KeySurfaces, scatter: Float32[np.ndarray, "key r c"]
) -> Parallax:
    """`surfaces` are fused, and `scatter` is that of their key frames."""
    grid = scatter.shape[2], scatter.shape[1]
    tissue = np.stack([resize(clip.tissue[index].astype(np.float32), *grid) > 0 for index in keys.indices])
    share = float((np.stack([blurred(each, 4) for each in surfaces.precision]) > _MEASURED)[tissue].mean())
    parts = (
        _BY_SCATTER * scatter[tissue].mean(),
        _BY_WOBBLE * found.wobble,
        _BY_UNEXPLAINED * unexplained_share(found)[0],
    )
    error = np.sqrt(np.square([*parts, _LEAST_ERROR]).sum() + ((1 - share) * GUESSED_DEPTH) ** 2)
    return Parallax(round(share, 3), round(float(min(error, GUESSED_DEPTH)), 3))
