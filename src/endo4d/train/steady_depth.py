"""Matched or guessed depth, made steady in time by the tracks, since each frame's has errors of its own."""

from dataclasses import dataclass

import cv2
import numpy as np
from jaxtyping import Bool, Float32

from endo4d.backends.threads import side_by_side
from endo4d.data.clip import DecodedClip
from endo4d.estimate.tracks.surfaces import Surfaces
from endo4d.estimate.tracks.texture import Plane
from endo4d.imaging.sampling import fill, nearest, shrink_mask, splat
from endo4d.train.guide import Guide

_SAME_SURFACE = 0.05  # of the depth
_TOOL_BAND = 0.02  # of the longer side: the matcher spreads a tool's depth this far


@dataclass(frozen=True, eq=False)
class SteadySurfaces:
    """The surface that the tracks lie on in each frame, on a coarse grid."""

    depth: list[Plane]
    holds: list[Bool[np.ndarray, "row col"]]
    """Where tracks lie near, and no step in depth does."""
    reach: float
    """As a share of the depth. A measurement that lies further away is of another surface."""

    @classmethod
    def of(cls, clip: DecodedClip, surfaces: Surfaces | None, guide: Guide | None) -> "SteadySurfaces | None":
        """Return None unless depth was matched or guessed, and there are tracks that are steadier."""
        is_matched = clip.confidence is not None and not clip.depth_is_prior
        if not (surfaces and guide and guide.deviations is not None and (is_matched or clip.depth_is_guess)):
            return None

        def surface_of(index: int) -> tuple[Plane, np.ndarray]:
            relief, size = surfaces.relief(index), surfaces.depth.shape[:0:-1]
            pixels, depth = surfaces.cameras[index].project((guide.canonical + guide.offsets[index]).numpy())
            weights = 1.0 * (depth > 0)
            if is_matched:
                shown, known = relief.depth_at(pixels), relief.known & _is_clear(surfaces.tissue[index])
                apart = (shown / depth.clip(1e-9) - 1) / _SAME_SURFACE
                weights *= np.where(nearest(known, pixels), 1 / (1 + apart**2) ** 2, 0.3)
                weights *= relief.joins(shown, depth.clip(1e-9)) | ~nearest(known | relief.edges, pixels)
            total, weight = cv2.split(relief.cuts.blurred(np.dstack(splat(depth[:, None], weights, pixels, size)), 1.2))
            surface, holds = total / (weight + np.float32(1e-9)), (weight > 0.02) & ~relief.edges
            return (surface, holds) if is_matched else (fill(surface, holds), holds | holds.any())

        depth, holds = zip(*side_by_side(surface_of, range(len(clip))), strict=True)
        return cls(list(depth), list(holds), _SAME_SURFACE if is_matched else np.inf)

    def steady(self, depth: Float32[np.ndarray, "frame r c"], tissue: Bool[np.ndarray, "frame r c"]) -> None:
        """Put them in the place of measured maps of any size, where those lie near. What is unknown stays so."""

        def steady_frame(index: int) -> None:
            measured, size = depth[index], depth.shape[:0:-1]
            surface = cv2.resize(self.depth[index], size)
            holds = (cv2.resize(self.holds[index] * np.uint8(255), size) == 255) & (measured > 0)
            apart = np.square((measured - surface) / (np.float32(self.reach) * (surface + np.float32(1e-9)))).clip(
                max=1e6
            )
            measured += (surface - measured) * holds / (1 + apart * apart * _is_clear(tissue[index]))

        list(side_by_side(steady_frame, range(len(depth))))


def _is_clear(tissue: Bool[np.ndarray, "row col"]) -> Bool[np.ndarray, "row col"]:
    return shrink_mask(tissue, _TOOL_BAND * max(tissue.shape))
