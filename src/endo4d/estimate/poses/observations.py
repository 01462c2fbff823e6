"""Selects the 2D tracks, and samples the depths, that the camera's path is estimated from."""

from dataclasses import dataclass

import numpy as np
from jaxtyping import Bool, Float32

from endo4d.data.clip import DecodedClip
from endo4d.estimate.poses.options import POSES
from endo4d.estimate.tracks.paths import PixelTracks
from endo4d.geometry.camera import Camera
from endo4d.imaging.points import is_on_mask, rescale_pixels, sample_nearest
from endo4d.imaging.sampling import downsample, limit_size, shrink_mask


@dataclass(frozen=True, eq=False)
class Observations:
    """The pixel and depth of each tracked point in each frame."""

    lens: Camera
    """The camera at the origin, at the image size that `pixels` refer to."""
    pixels: Float32[np.ndarray, "frame point 2"]
    """The (x, y) of each point, or NaN where it is not seen."""
    depth: Float32[np.ndarray, "frame point"]
    """The depth of each point, or NaN where it is unseen or unknown. Every point has a depth in some frame."""

    @classmethod
    def of(cls, clip: DecodedClip, tracks: PixelTracks) -> "Observations":
        """Take the tracks that are confident in each frame or, where few are, all that are seen. `clip` has depth."""
        options = POSES.observations
        assert clip.depth is not None
        clip_size, size = clip.tissue.shape[:0:-1], limit_size(clip.tissue.shape[1:], options.side_px)
        fraction = options.tracks_per_frame / max(np.median(tracks.seen.sum(1)), 1)
        chosen = np.flatnonzero(np.random.default_rng(0).random(len(tracks.births)) < fraction)
        pixels, depth = (
            rescale_pixels(tracks.pixels[:, chosen], clip_size, size),
            np.empty((len(clip), len(chosen)), np.float32),
        )
        for index, now in enumerate(pixels):
            clear = shrink_mask(
                downsample(clip.tissue[index].view(np.uint8), *size) > 0, options.tool_margin_fraction * size[0]
            )
            seen = tracks.seen[index, chosen] & ~tracks.at_edge[index, chosen] & is_on_mask(clear, now)
            variance = (tracks.variance[index, chosen] + tracks.drift[index, chosen] ** 2) * (
                size[0] / clip_size[0]
            ) ** 2
            confident = seen & (variance < options.max_variance)
            seen = confident if confident.sum() >= seen.sum() / 4 else seen
            depth[index], now[~seen] = sample_nearest(clip.depth[index], tracks.pixels[index, chosen]) * seen, np.nan
        lens = clip.lens.moved_to(np.eye(4)).resized(*size)
        return cls(lens, pixels, np.where(depth > 0, depth, np.float32(np.nan))).select_frames(np.s_[:])

    @property
    def seen(self) -> Bool[np.ndarray, "frame point"]:
        """Whether each point is seen in each frame."""
        return np.isfinite(self.pixels[..., 0])

    def select_frames(self, frames: "Bool[np.ndarray, ' frame'] | slice") -> "Observations":
        """Return the observations in these frames, without the points that have no depth in any of them."""
        has_depth = np.isfinite(self.depth[frames]).any(0)
        return Observations(self.lens, self.pixels[frames][:, has_depth], self.depth[frames][:, has_depth])

    def sample_long_tracks(self, max_count: int) -> "Observations":
        """Return a random sample of at most `max_count` points, preferring those that are seen in several frames."""
        lasting = np.flatnonzero(self.seen.sum(0) >= 2)
        lengths = self.seen.sum(0)[lasting]
        order = np.argsort(-np.minimum(lengths, 8) - np.random.default_rng(0).random(len(lasting)) * 4)
        kept = np.sort(lasting[order[:max_count]])
        return Observations(self.lens, self.pixels[:, kept], self.depth[:, kept])
