"""Each frame's surface, coarse and without holes, for tracks and start points to lie on."""

from dataclasses import dataclass

import numpy as np
from jaxtyping import Bool, Float32

from endo4d.data.clip import DecodedClip
from endo4d.estimate.tracks.noise import denoised, without_outliers
from endo4d.geometry.camera import Camera
from endo4d.imaging.sampling import fill, resize

_GRID_PIXELS = 20_000  # flow and depth are kept at about this many samples a frame


@dataclass(frozen=True, eq=False)
class Surfaces:
    """Each frame's depth on a coarse grid, filled in where it is unknown or on a tool."""

    cameras: list[Camera]
    """Of the grid."""
    depth: Float32[np.ndarray, "frame row col"]
    known: Bool[np.ndarray, "frame row col"]
    tissue: Bool[np.ndarray, "frame row col"]

    @classmethod
    def of(cls, clip: DecodedClip) -> "Surfaces":
        assert clip.depth is not None
        step = max((clip.lens.width * clip.lens.height / _GRID_PIXELS) ** 0.5, 1)
        size = max(round(clip.lens.width / step), 1), max(round(clip.lens.height / step), 1)
        depths, knowns = [], []
        for depth, tissue in zip(clip.depth, clip.tissue, strict=True):
            usable, noise = tissue & (depth > 0), 0.0
            if not clip.depth_is_prior:
                usable, noise = without_outliers(depth, usable)
            share = resize(usable.astype(np.float32), *size)
            knowns.append(share > min(0.5, share.max() / 2))
            coarse = fill(resize(depth * usable, *size) / np.maximum(share, 1e-6), knowns[-1])
            depths.append(denoised(coarse, noise / step, clip.lens.fx / step))
        known = np.stack(knowns)
        with_depth = np.flatnonzero(known.any((1, 2)))
        for index in np.setdiff1d(range(len(clip)), with_depth):
            between = np.interp(index, with_depth, range(len(with_depth)))
            before, after = (depths[with_depth[int(end(between))]] for end in (np.floor, np.ceil))
            depths[index] = before + np.float32(between % 1) * (after - before)
        return cls(
            cameras=[clip.camera(index).resized(*size) for index in range(len(clip))],
            depth=np.stack(depths),
            known=known,
            tissue=np.stack([resize(tissue.astype(np.float32), *size) > 0.99 for tissue in clip.tissue]),
        )
