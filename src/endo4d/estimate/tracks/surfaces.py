"""Builds a coarse depth map without holes for each frame, on which 3D tracks and the initial Gaussians lie."""

from dataclasses import dataclass, field

import numpy as np
from jaxtyping import Bool, Float32

from endo4d.backends.threads import map_in_parallel
from endo4d.data.clip import DecodedClip
from endo4d.estimate.tracks.depth_edges import Relief, estimate_min_step, sharpen_depth_edges
from endo4d.estimate.tracks.noise import denoise_depth, reject_depth_outliers
from endo4d.estimate.tracks.options import TRACKING
from endo4d.geometry.camera import Camera
from endo4d.imaging.inpainting import inpaint_smoothly
from endo4d.imaging.sampling import resize, shrink_mask
from endo4d.shared_options import SHARED


@dataclass(frozen=True, eq=False)
class Surfaces:
    """Each frame's depth on a coarse grid, inpainted where it is unknown or on a tool."""

    cameras: list[Camera]
    """Each frame's camera, at the size of the grid."""
    depth: Float32[np.ndarray, "frame row col"]
    known: Bool[np.ndarray, "frame row col"]
    """Where the depth comes from the clip, and is not inpainted."""
    tissue: Bool[np.ndarray, "frame row col"]
    step: float = np.inf
    """The smallest step in log depth that is an edge between layers. It is infinite for a depth prior."""
    reliefs: dict[int, Relief] = field(default_factory=dict)
    """The cache of `relief`, so that a frame's edges are found only once."""

    def relief(self, index: int) -> Relief:
        """Return one frame's depth with its edges."""
        return self.reliefs.setdefault(index, Relief(self.depth[index], self.known[index], self.step))

    @classmethod
    def of(cls, clip: DecodedClip) -> "Surfaces":
        """Downsample, denoise and inpaint a clip's depth. A frame without any is interpolated from its neighbours."""
        size = grid_size(clip.lens)
        pixels_per_sample = clip.lens.width / size[0]

        def coarsen(index: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
            depth, tissue = clip.depth_at(index), clip.tissue[index]
            usable, noise, clear = tissue & (depth > 0), 0.0, resize(tissue.astype(np.float32), *size) > 0.99
            if not clip.depth_is_prior:
                usable, noise = reject_depth_outliers(depth, usable)
            usable_fraction = resize(usable.astype(np.float32), *size)
            known = usable_fraction > min(0.5, usable_fraction.max() / 2)
            coarse = inpaint_smoothly(resize(depth * usable, *size) / np.maximum(usable_fraction, 1e-6), known)
            if clip.confidence is not None and not clip.depth_is_prior:  # the depth is from stereo
                coarse, known = _remove_tool_depth(coarse, known, clear)
            return denoise_depth(coarse, noise / pixels_per_sample, clip.lens.fx / pixels_per_sample), known, clear

        depths, knowns, tissues = map(list, zip(*map_in_parallel(coarsen, range(len(clip))), strict=True))
        known = np.stack(knowns)
        with_depth = np.flatnonzero(known.any((1, 2)))
        for index in np.setdiff1d(range(len(clip)), with_depth):
            between = np.interp(index, with_depth, range(len(with_depth)))
            before, after = (depths[with_depth[int(end(between))]] for end in (np.floor, np.ceil))
            depths[index] = before + np.float32(between % 1) * (after - before)
        min_step = np.inf if clip.depth_is_prior else estimate_min_step(np.stack(depths), known)
        if not clip.depth_is_prior:
            depths = list(map_in_parallel(lambda depth: sharpen_depth_edges(depth, min_step), depths))
        return cls(
            cameras=[clip.camera(index).resized(*size) for index in range(len(clip))],
            depth=np.stack(depths),
            step=min_step,
            known=known,
            tissue=np.stack(tissues),
        )


def grid_size(lens: Camera) -> tuple[int, int]:
    """Return the width and height of the coarse grid for images of this lens."""
    pixels_per_sample = max((lens.width * lens.height / TRACKING.surfaces.grid_samples) ** 0.5, 1)
    return max(round(lens.width / pixels_per_sample), 1), max(round(lens.height / pixels_per_sample), 1)


def _remove_tool_depth(
    depth: Float32[np.ndarray, "row col"], known: Bool[np.ndarray, "row col"], tissue: Bool[np.ndarray, "row col"]
) -> tuple[Float32[np.ndarray, "row col"], Bool[np.ndarray, "row col"]]:
    """Inpaint depth that stereo matching has spread from a tool onto the tissue. Return it with the new `known`."""
    if not (reliable := known & shrink_mask(tissue, TRACKING.surfaces.tool_margin_samples)).any():
        return depth, known
    known = known & (depth >= (1 - SHARED.same_surface_fraction) * inpaint_smoothly(depth, reliable))
    return inpaint_smoothly(depth, known), known
