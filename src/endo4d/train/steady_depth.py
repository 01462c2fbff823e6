"""Stereo depth, made steady in time by the tracks, since each frame's has noise of its own."""

from dataclasses import dataclass

import cv2
import numpy as np
from jaxtyping import Bool, Float32

from endo4d.backends.threads import side_by_side
from endo4d.data.clip import DecodedClip
from endo4d.estimate.tracks.surfaces import Surfaces
from endo4d.estimate.tracks.texture import Plane
from endo4d.imaging.sampling import nearest, shrink_mask, splat
from endo4d.train.guide import Guide

_SAME_SURFACE = 0.05  # of the depth
_TOOL_BAND = 0.02  # of the longer side: the matcher spreads a tool's depth this far


@dataclass(frozen=True, eq=False)
class SteadySurfaces:
    """The surface that the tracks lie on in each frame, on a coarse grid."""

    depth: list[Plane]
    holds: list[Bool[np.ndarray, "row col"]]
    """Where tracks lie near, and no step in depth does."""

    @classmethod
    def of(cls, clip: DecodedClip, surfaces: Surfaces | None, guide: Guide | None) -> "SteadySurfaces | None":
        """Return None unless there is matched depth, and tracks that are steadier."""
        if not (surfaces and guide) or clip.confidence is None or clip.depth_is_prior or guide.deviations is None:
            return None

        def surface_of(index: int) -> tuple[Plane, np.ndarray]:
            relief, size = surfaces.relief(index), surfaces.depth.shape[:0:-1]
            pixels, depth = surfaces.cameras[index].project((guide.canonical + guide.offsets[index]).numpy())
            shown, known = relief.depth_at(pixels), relief.known & _is_clear(surfaces.tissue[index])
            apart = (shown / depth.clip(1e-9) - 1) / _SAME_SURFACE
            weights = np.where(nearest(known, pixels), 1 / (1 + apart**2) ** 2, 0.3) * (depth > 0)
            weights *= relief.joins(shown, depth.clip(1e-9)) | ~nearest(known | relief.edges, pixels)
            total, weight = splat(depth[:, None], weights, pixels, size)
            total, weight = cv2.split(relief.cuts.blurred(np.dstack([total, weight]), 1.2))
            return total / (weight + np.float32(1e-9)), (weight > 0.02) & ~relief.edges

        return cls(*map(list, zip(*side_by_side(surface_of, range(len(clip))), strict=True)))

    def steady(self, depth: Float32[np.ndarray, "frame r c"], tissue: Bool[np.ndarray, "frame r c"]) -> None:
        """Put them in the place of measured maps of any size, where those lie near. What is unknown stays so."""

        def steady_frame(index: int) -> None:
            measured, size = depth[index], depth.shape[:0:-1]
            surface = cv2.resize(self.depth[index], size)
            holds = (cv2.resize(self.holds[index] * np.uint8(255), size) == 255) & (measured > 0)
            apart = np.square((measured - surface) / (np.float32(_SAME_SURFACE) * surface + np.float32(1e-9))).clip(
                max=1e6
            )
            measured += (surface - measured) * holds / (1 + apart * apart * _is_clear(tissue[index]))

        list(side_by_side(steady_frame, range(len(depth))))


def _is_clear(tissue: Bool[np.ndarray, "row col"]) -> Bool[np.ndarray, "row col"]:
    return shrink_mask(tissue, _TOOL_BAND * max(tissue.shape))
