"""Each frame's surface, coarse and without holes, for tracks and start points to lie on."""

from dataclasses import dataclass, field

import numpy as np
from jaxtyping import Bool, Float32

from endo4d.backends.threads import side_by_side
from endo4d.data.clip import DecodedClip
from endo4d.estimate.tracks.depth_edges import Relief, least_step, sharpened
from endo4d.estimate.tracks.noise import denoised, without_outliers
from endo4d.geometry.camera import Camera
from endo4d.imaging.sampling import fill, resize, shrink_mask

_GRID_PIXELS = 160 * 128  # flow and depth are kept at about this many samples a frame
_TOOL_BAND, _GHOST = 3, 0.95  # samples; a share of the depth around


@dataclass(frozen=True, eq=False)
class Surfaces:
    """Each frame's depth on a coarse grid, filled in where it is unknown or on a tool."""

    cameras: list[Camera]
    """Of the grid."""
    depth: Float32[np.ndarray, "frame row col"]
    known: Bool[np.ndarray, "frame row col"]
    tissue: Bool[np.ndarray, "frame row col"]
    step: float = np.inf
    """See `Relief`."""
    reliefs: dict[int, Relief] = field(default_factory=dict)
    """Those that were asked for, which keep their edges."""

    def relief(self, index: int) -> Relief:
        return self.reliefs.setdefault(index, Relief(self.depth[index], self.known[index], self.step))

    @classmethod
    def of(cls, clip: DecodedClip) -> "Surfaces":
        assert clip.depth is not None
        size = grid_size(clip.lens)
        step = clip.lens.width / size[0]

        def coarsened(index: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
            assert clip.depth is not None
            depth, tissue = clip.depth[index], clip.tissue[index]
            usable, noise, clear = tissue & (depth > 0), 0.0, resize(tissue.astype(np.float32), *size) > 0.99
            if not clip.depth_is_prior:
                usable, noise = without_outliers(depth, usable)
            share = resize(usable.astype(np.float32), *size)
            known = share > min(0.5, share.max() / 2)
            coarse = fill(resize(depth * usable, *size) / np.maximum(share, 1e-6), known)
            if clip.confidence is not None and not clip.depth_is_prior:
                coarse, known = _without_ghosts(coarse, known, clear)
            return denoised(coarse, noise / step, clip.lens.fx / step), known, clear

        depths, knowns, tissues = map(list, zip(*side_by_side(coarsened, range(len(clip))), strict=True))
        known = np.stack(knowns)
        with_depth = np.flatnonzero(known.any((1, 2)))
        for index in np.setdiff1d(range(len(clip)), with_depth):
            between = np.interp(index, with_depth, range(len(with_depth)))
            before, after = (depths[with_depth[int(end(between))]] for end in (np.floor, np.ceil))
            depths[index] = before + np.float32(between % 1) * (after - before)
        least = np.inf if clip.depth_is_prior else least_step(np.stack(depths), known)
        return cls(
            cameras=[clip.camera(index).resized(*size) for index in range(len(clip))],
            depth=np.stack(depths if clip.depth_is_prior else [sharpened(depth, least) for depth in depths]),
            step=least,
            known=known,
            tissue=np.stack(tissues),
        )


def grid_size(lens: Camera) -> tuple[int, int]:
    """Return the width and height of the grid for images of this lens."""
    step = max((lens.width * lens.height / _GRID_PIXELS) ** 0.5, 1)
    return max(round(lens.width / step), 1), max(round(lens.height / step), 1)


def _without_ghosts(
    depth: Float32[np.ndarray, "row col"], known: Bool[np.ndarray, "row col"], tissue: Bool[np.ndarray, "row col"]
) -> tuple[Float32[np.ndarray, "row col"], Bool[np.ndarray, "row col"]]:
    """Matching spreads a tool's depth past its outline. There, depth that stands out of the tissue's is unknown."""
    if not (sure := known & shrink_mask(tissue, _TOOL_BAND)).any():
        return depth, known
    known = known & (depth >= _GHOST * fill(depth, sure))
    return fill(depth, known), known
