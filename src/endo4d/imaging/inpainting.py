"""Fill the unknown pixels of an image from its own Gaussian pyramid (pull-push interpolation)."""

import numpy as np
from jaxtyping import Bool, Float32

from endo4d.compiling import inline, kernel, to_plain_array

_ZERO, _ONE, _TWO, _FOUR, _SIX = map(np.float32, (0, 1, 2, 4, 6))
_MIN_WEIGHT = np.float32(1e-12)


def inpaint_smoothly(
    image: Float32[np.ndarray, "row col *channel"], known: Bool[np.ndarray, "row col"]
) -> Float32[np.ndarray, "row col *channel"]:
    """Return the image with its unknown pixels set to a smooth blend of the known ones; zeros if none is known."""
    if image.shape[:2] != known.shape:
        raise ValueError(f"a mask of {known.shape} does not fit an image of {image.shape}")
    if known.all():
        return image
    channels = to_plain_array(image, np.float32).reshape(*known.shape, -1)
    return _pull_and_push(channels, to_plain_array(known, bool)).reshape(image.shape)


@kernel
def _pull_and_push(image: np.ndarray, known: np.ndarray) -> np.ndarray:
    """Each level holds the channels, multiplied by their weight, and then that weight."""
    height, width, channels = image.shape
    fine = np.empty((channels + 1, height, width), np.float32)
    for i in range(height):
        for channel in range(channels):
            for j in range(width):
                fine[channel, i, j] = image[i, j, channel] if known[i, j] else _ZERO
        for j in range(width):
            fine[channels, i, j] = _ONE if known[i, j] else _ZERO
    levels = [fine]
    rows, columns = height, width
    while rows * columns > 1:
        rows, columns = (rows + 1) // 2, (columns + 1) // 2
        levels.append(np.empty((channels + 1, rows, columns), np.float32))
        _pull(levels[-2], levels[-1])
    for channel in range(channels):
        levels[-1][channel, 0, 0] /= max(levels[-1][channels, 0, 0], _MIN_WEIGHT)
    for level in range(len(levels) - 1, 0, -1):
        _push(levels[level], levels[level - 1])
    filled = np.empty_like(image)
    for i in range(height):
        for channel in range(channels):
            for j in range(width):
                filled[i, j, channel] = fine[channel, i, j]
    return filled


@inline
def _mirror(index: int, count: int) -> int:
    return max(min(abs(index), 2 * count - 2 - abs(index)), 0)


@inline
def _pull(fine: np.ndarray, coarse: np.ndarray) -> None:
    """Fill the level of half the size, by a binomial filter. Its weights grow, so near pixels outweigh far ones."""
    planes, height, width = fine.shape
    line, boost = np.empty(width + 4, np.float32), np.empty(coarse.shape[2], np.float32)
    for i in range(coarse.shape[1]):
        for plane in range(planes):
            a, b = fine[plane, _mirror(2 * i - 2, height)], fine[plane, _mirror(2 * i - 1, height)]
            d, e = fine[plane, _mirror(2 * i + 1, height)], fine[plane, _mirror(2 * i + 2, height)]
            c, out = fine[plane, 2 * i], coarse[plane, i]
            for j in range(width):
                line[j + 2] = a[j] + e[j] + _FOUR * (b[j] + d[j]) + _SIX * c[j]
            for j in (-2, -1, width, width + 1):
                line[j + 2] = line[_mirror(j, width) + 2]
            for j in range(len(out)):
                total = line[2 * j] + line[2 * j + 4] + _FOUR * (line[2 * j + 1] + line[2 * j + 3])
                out[j] = (total + _SIX * line[2 * j + 2]) * np.float32(1 / 256)
        for j in range(len(boost)):
            boost[j] = min(_TWO, _ONE / max(coarse[planes - 1, i, j], _MIN_WEIGHT))
        for plane in range(planes):
            for j in range(len(boost)):
                coarse[plane, i, j] *= boost[j]


@inline
def _push(coarse: np.ndarray, fine: np.ndarray) -> None:
    """Make up what each pixel of `fine` lacks in weight from the enlarged `coarse`, which is already filled."""
    planes, height, width = coarse.shape
    line, enlarged = np.empty(width + 2, np.float32), np.empty(2 * width, np.float32)
    for i in range(fine.shape[1]):
        of_above, of_own, of_below = (_ZERO, _FOUR, _FOUR) if i % 2 else (_ONE, _SIX, _ONE)
        for plane in range(planes - 1):
            above, below = coarse[plane, _mirror(i // 2 - 1, height)], coarse[plane, min(i // 2 + 1, height - 1)]
            own, out, weight = coarse[plane, i // 2], fine[plane, i], fine[planes - 1, i]
            for j in range(width):
                line[j + 1] = (of_above * above[j] + of_own * own[j] + of_below * below[j]) * np.float32(1 / 64)
            line[0], line[width + 1] = line[_mirror(-1, width) + 1], line[width]
            for j in range(width):
                enlarged[2 * j] = line[j] + _SIX * line[j + 1] + line[j + 2]
                enlarged[2 * j + 1] = _FOUR * (line[j + 1] + line[j + 2])
            for j in range(len(out)):
                out[j] += enlarged[j] * (_ONE - weight[j])
