"""Remove frame-to-frame noise from stereo or guessed depth, by replacing it with the surface through the 3D tracks.

The result is used to place the first Gaussians, and as the target of the depth loss.
"""

from dataclasses import dataclass, replace

import cv2
import numpy as np
from jaxtyping import Bool, Float32

from endo4d.backends.threads import map_in_parallel
from endo4d.data.clip import DecodedClip
from endo4d.estimate.tracks.surfaces import Surfaces, grid_size
from endo4d.imaging.inpainting import inpaint_smoothly
from endo4d.imaging.points import sample_nearest, splat_points
from endo4d.imaging.sampling import Plane, resize, shrink_mask
from endo4d.shared_options import SHARED
from endo4d.train.guide import Guide
from endo4d.train.options import TRAINING


@dataclass(frozen=True, eq=False)
class SteadySurfaces:
    """The depth of the surface through the tracks in each frame, on a coarse grid."""

    depth: list[Plane]
    valid: list[Bool[np.ndarray, "row col"]]
    """Where that depth is valid: near tracks, and away from depth discontinuities."""
    tolerance: float
    """A measurement that differs by more than this fraction of the depth belongs to another surface."""

    @classmethod
    def of(cls, clip: DecodedClip, surfaces: Surfaces | None, guide: Guide | None) -> "SteadySurfaces | None":
        """Splat the tracks' depths into each frame.

        Return None unless the clip's depth is from stereo or a guess, and the tracks have standard deviations.
        """
        is_stereo = clip.confidence is not None and not clip.depth_is_prior
        if not (surfaces and guide and guide.deviations is not None and (is_stereo or clip.depth_is_guess)):
            return None

        def splat_frame(index: int) -> tuple[Plane, np.ndarray]:
            relief, size = surfaces.relief(index), surfaces.depth.shape[:0:-1]
            pixels, depth = surfaces.cameras[index].project((guide.canonical + guide.offsets[index]).numpy())
            weights = 1.0 * (depth > 0)
            if is_stereo:
                frame_depth, known = relief.depth_at(pixels), relief.known & _is_away_from_tools(surfaces.tissue[index])
                residual = (frame_depth / depth.clip(1e-9) - 1) / SHARED.same_surface_fraction
                # Under a tool the tracks know better than the inpainted depth, unless they belong to another layer.
                is_on_layer = np.abs(residual) < SHARED.inpainted_tolerance_factor
                weights *= np.where(sample_nearest(known, pixels), 1 / (1 + residual**2) ** 2, 0.3 * is_on_layer)
                weights *= relief.joins(frame_depth, depth.clip(1e-9)) | ~sample_nearest(known | relief.edges, pixels)
            total, weight = cv2.split(
                relief.cuts.blurred(np.dstack(splat_points(depth[:, None], weights, pixels, size)), 1.2)
            )
            surface, valid = total / (weight + np.float32(1e-9)), (weight > 0.02) & ~relief.edges
            return (surface, valid) if is_stereo else (inpaint_smoothly(surface, valid), valid | valid.any())

        depth, valid = zip(*map_in_parallel(splat_frame, range(len(clip))), strict=True)
        return cls(list(depth), list(valid), SHARED.same_surface_fraction if is_stereo else np.inf)

    def stabilise(self, depth: Float32[np.ndarray, "frame r c"], tissue: Bool[np.ndarray, "frame r c"]) -> None:
        """Replace depth maps of any size, in place, by these surfaces where the two agree. Unknown depth stays 0."""

        def steady_frame(index: int) -> None:
            measured, size = depth[index], depth.shape[:0:-1]
            surface = cv2.resize(self.depth[index], size)
            valid = (cv2.resize(self.valid[index] * np.uint8(255), size) == 255) & (measured > 0)
            if np.isinf(self.tolerance):
                np.copyto(measured, surface, where=valid)
                return
            squared_residual = np.square(
                (measured - surface) / (np.float32(self.tolerance) * (surface + np.float32(1e-9)))
            ).clip(max=1e6)
            measured += (
                (surface - measured)
                * valid
                / (1 + squared_residual * squared_residual * _is_away_from_tools(tissue[index]))
            )

        list(map_in_parallel(steady_frame, range(len(depth))))


def shrink_guessed_depth(clip: DecodedClip) -> DecodedClip:
    """Return the clip with a guess of depth at the size of the surfaces that will replace it.

    At full size it would take half of a monocular clip's memory. A guess with holes is kept, since they would blur.
    """
    if clip.depth is None or not clip.depth_is_guess or not clip.depth.all():
        return clip
    return replace(clip, depth=np.stack([resize(depth, *grid_size(clip.lens)) for depth in clip.depth]))


def _is_away_from_tools(tissue: Bool[np.ndarray, "row col"]) -> Bool[np.ndarray, "row col"]:
    return shrink_mask(tissue, TRAINING.steady_depth.tool_band_fraction * max(tissue.shape))
