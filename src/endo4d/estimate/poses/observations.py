"""The tracks that the camera's path is found from."""

from dataclasses import dataclass

import numpy as np
from jaxtyping import Bool, Float32

from endo4d.data.clip import DecodedClip
from endo4d.estimate.tracks.paths import Paths
from endo4d.geometry.camera import Camera
from endo4d.imaging.sampling import lands_on, nearest, reduced, rescaled, shrink_mask, size_within

_SIDE = 320
_MOST_PER_FRAME = 900
_SURE = 4.0  # a variance, in pixels of that size
_TOOL_BAND = 1 / 64  # of the width: tissue this near a tool is pushed by it, and has its depth


@dataclass(frozen=True, eq=False)
class Observations:
    lens: Camera
    """At the origin, and at the size of `pixels`."""
    pixels: Float32[np.ndarray, "frame point 2"]
    """NaN where a point is not seen."""
    depth: Float32[np.ndarray, "frame point"]
    """NaN where it is unknown too. Every point has it in some frame."""

    @classmethod
    def of(cls, clip: DecodedClip, paths: Paths) -> "Observations":
        """Take the tracks that are sure in each frame or, where few are, all that are seen. `clip` has depth."""
        assert clip.depth is not None
        own, size = clip.tissue.shape[:0:-1], size_within(clip.tissue.shape[1:], _SIDE)
        share = _MOST_PER_FRAME / max(np.median(paths.seen.sum(1)), 1)
        some = np.flatnonzero(np.random.default_rng(0).random(len(paths.births)) < share)
        pixels, depth = rescaled(paths.pixels[:, some], own, size), np.empty((len(clip), len(some)), np.float32)
        for index, now in enumerate(pixels):
            clear = shrink_mask(reduced(clip.tissue[index].view(np.uint8), *size) > 0, _TOOL_BAND * size[0])
            seen = paths.seen[index, some] & ~paths.at_edge[index, some] & lands_on(clear, now)
            variance = (paths.variance[index, some] + paths.drift[index, some] ** 2) * (size[0] / own[0]) ** 2
            sure = seen & (variance < _SURE)
            seen = sure if sure.sum() >= seen.sum() / 4 else seen
            depth[index], now[~seen] = nearest(clip.depth[index], paths.pixels[index, some]) * seen, np.nan
        lens = clip.lens.moved_to(np.eye(4)).resized(*size)
        return cls(lens, pixels, np.where(depth > 0, depth, np.float32(np.nan))).in_frames(np.s_[:])

    @property
    def seen(self) -> Bool[np.ndarray, "frame point"]:
        return np.isfinite(self.pixels[..., 0])

    def in_frames(self, frames: "Bool[np.ndarray, ' frame'] | slice") -> "Observations":
        """Return those of some frames."""
        placed = np.isfinite(self.depth[frames]).any(0)
        return Observations(self.lens, self.pixels[frames][:, placed], self.depth[frames][:, placed])

    def longest(self, most: int) -> "Observations":
        """Return an even draw from those that last a few frames."""
        lasting = np.flatnonzero(self.seen.sum(0) >= 2)
        lengths = self.seen.sum(0)[lasting]
        order = np.argsort(-np.minimum(lengths, 8) - np.random.default_rng(0).random(len(lasting)) * 4)
        kept = np.sort(lasting[order[:most]])
        return Observations(self.lens, self.pixels[:, kept], self.depth[:, kept])
