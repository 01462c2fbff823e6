"""Points followed through a clip in the image, for as long as flow holds both ways."""

from dataclasses import dataclass

import cv2
import numpy as np
from jaxtyping import Bool, Float32

from endo4d.data.clip import DecodedClip
from endo4d.data.pixels import resize_depth
from endo4d.estimate.flow.protocol import FlowEstimator
from endo4d.geometry.camera import Camera
from endo4d.imaging.sampling import lands_on, reduced, sample, shrink_mask, size_within
from endo4d.progress import Done

_SIDE, _STRIDE = 320, 7  # pixels, at the size that points are followed at


@dataclass(frozen=True, eq=False)
class Observations:
    lens: Camera
    """At the origin, and at the size of `pixels`."""
    pixels: Float32[np.ndarray, "frame point 2"]
    """NaN before a point is found and after it is lost."""
    depth: Float32[np.ndarray, "frame point"]
    """NaN where it is unknown too. It is known where a point is found."""

    @property
    def seen(self) -> Bool[np.ndarray, "frame point"]:
        return np.isfinite(self.pixels[..., 0])

    def longest(self, most: int) -> "Observations":
        """An even draw from those that last a few frames."""
        lasting = np.flatnonzero(self.seen.sum(0) >= 2)
        lengths = self.seen.sum(0)[lasting]
        order = np.argsort(-np.minimum(lengths, 8) - np.random.default_rng(0).random(len(lasting)) * 4)
        kept = np.sort(lasting[order[:most]])
        return Observations(self.lens, self.pixels[:, kept], self.depth[:, kept])


def follow_points(clip: DecodedClip, flow: FlowEstimator, done: Done) -> Observations:
    """`clip` holds training frames only, with depth."""
    assert clip.depth is not None
    lens = clip.lens.moved_to(np.eye(4)).resized(*size_within(clip.tissue.shape[1:], _SIDE))
    size, stride = (lens.width, lens.height), max(round(_STRIDE * lens.width / _SIDE), 2)
    grid = lens.pixel_grid()[stride // 2 :: stride, stride // 2 :: stride].reshape(-1, 2)
    alive, now = np.empty(0, int), np.empty((0, 2), np.float32)
    count, found = 0, []
    for index in range(len(clip)):
        color, depth = reduced(clip.color[index], *size), resize_depth(clip.depth[index], *size)
        clear = shrink_mask(reduced(clip.tissue[index].astype(np.float32), *size) > 0.99, lens.width / 64)
        known = shrink_mask(depth > 0, 1)
        if index:
            ahead = sample(flow.between(clip, index - 1, index, size), now)
            back = sample(flow.between(clip, index, index - 1, size), now + ahead)
            kept = np.linalg.norm(ahead + back, axis=1) < 0.5 + 0.1 * np.linalg.norm(ahead, axis=1)
            kept &= lands_on(clear, now + ahead)
            alive, now = alive[kept], (now + ahead)[kept]
        born = grid[lands_on(_worth_following(color, clear & known) & _free(now, clear.shape, stride), grid)]
        alive, now = np.append(alive, count + np.arange(len(born))), np.concatenate([now, born])
        count += len(born)
        found.append((alive, now, np.where(lands_on(known, now), sample(depth, now), np.nan)))
        done(index + 1, len(clip))
    values = np.full((len(clip), count, 3), np.nan, np.float32)
    for row, (alive, now, depth) in zip(values, found, strict=True):
        row[alive] = np.column_stack([now, depth])
    return Observations(lens, values[..., :2], values[..., 2])


def _worth_following(color: np.ndarray, usable: Bool[np.ndarray, "row col"]) -> Bool[np.ndarray, "row col"]:
    """Flow on blank tissue is a guess, and glare moves with the light."""
    texture = cv2.blur(np.abs(cv2.Laplacian(cv2.blur(color[..., 1], (3, 3)), cv2.CV_32F)), (9, 9))
    usable = usable & (cv2.inRange(color, (230,) * 3, (255,) * 3) == 0)
    return usable & (texture >= np.percentile(texture[usable | ~usable.any()], 25))


def _free(pixels: Float32[np.ndarray, "n 2"], shape: tuple[int, ...], reach: int) -> Bool[np.ndarray, "row col"]:
    taken = np.zeros(shape, np.uint8)
    x, y = np.rint(pixels).astype(int).clip(0, (shape[1] - 1, shape[0] - 1)).T
    taken[y, x] = 1
    return cv2.dilate(taken, np.ones((2 * reach - 1,) * 2, np.uint8)) == 0
