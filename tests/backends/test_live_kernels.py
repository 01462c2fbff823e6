"""The tracker's and the live model's kernels against plain PyTorch. Nothing is learnt through them, so no gradients."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.nn.functional import avg_pool2d, conv2d, grid_sample, pad

from endo4d.backends.cpu.matching import compute_correlation_means, compute_lucas_kanade_means
from endo4d.backends.cpu.painting import BEHIND_A_TOOL, DETACHED, IN_SIGHT, UNSEEN, classify_and_paint

SHAPES = st.integers(1, 6), st.integers(1, 6), st.integers(2, 5), st.integers(0, 99)


def cell_means(planes, cell):
    return avg_pool2d(torch.stack(planes), cell).permute(1, 2, 0)


def bilinear(image, shares, outside):
    return grid_sample(image.permute(2, 0, 1)[None], 2 * shares[None] - 1, "bilinear", outside, False)[0]


@given(*SHAPES)
def test_the_means_that_compare_two_patterns(down, across, cell, seed):
    planes = np.random.default_rng(seed).random((3, down * cell, across * cell))
    ours, theirs, weight = torch.tensor(planes)
    a, b = ours * weight, theirs * weight
    np.testing.assert_allclose(
        compute_correlation_means(*planes, cell), cell_means([a * b, a * a, b * b, weight], cell), atol=1e-5
    )

    sobel = torch.outer(*torch.tensor([[1, 2, 1], [-1, 0, 1]], dtype=torch.float64)) / 8
    x, y = conv2d(pad((ours + theirs)[None] / 2, (1,) * 4, "reflect"), torch.stack([sobel, sobel.T])[:, None])
    miss = ours - theirs
    robust = [weight / (1 + 4 * miss**2) * each for each in (x * x, x * y, y * y, x * miss, y * miss)]
    plainly = cell_means([*robust, weight * miss**2, weight], cell)
    np.testing.assert_allclose(compute_lucas_kanade_means(*planes, cell), plainly, atol=1e-5)


def painted_plainly(means, corners, weights, slack, nearest, offsets, projection, bounds, tissue, image, colors):
    moves = (offsets[corners] * weights[..., None]).sum(1)
    seen = (means + moves) @ projection[:, :3].T + projection[:, 3]
    shares, depth = seen[:, :2] / seen[:, 2:], seen[:, 2]

    def at(values):
        x, y = (shares.clamp(0, 0.9999) * torch.tensor(values.shape[1::-1])).long().T
        return values[y, x]

    inside, (free, shown) = ((shares >= 0) & (shares <= 0.9999)).all(1), at(bounds).T
    kinds = torch.where(inside & (at(tissue) > 0), IN_SIGHT, BEHIND_A_TOOL)
    kinds[inside & (depth < free) | (depth < nearest * slack)] = DETACHED
    kinds[(depth <= 0) | ((shares - 0.5).abs() >= 1.5).any(1) | (depth > shown)] = UNSEEN
    kinds[(moves - offsets[corners[:, 0]]).norm(dim=1) > slack] = DETACHED
    kinds[slack <= 0] = UNSEEN
    found = bilinear(image.float(), shares[None], "border")[:, 0].T
    return kinds, shares, torch.where((kinds == IN_SIGHT)[:, None], found, colors)


def gaussians(seed, count=400):
    random = np.random.default_rng(seed)
    means, offsets = np.float32(random.normal((0, 0, 5), 2, (count, 3))), np.float32(random.normal(0, 0.3, (9, 3)))
    corners, weights = random.integers(0, 9, (count, 4)), np.float32(random.dirichlet([1] * 4, count))
    projection = np.float32([[1, 0, 0.5, 0.1], [0, 1, 0.5, 0], [0, 0, 1, 0.2]])
    maps = np.float32(random.random((5, 6, 2)) * 3 + (1, 6)), np.uint8(random.random((7, 9)) < 0.7)
    colored = (random.integers(0, 256, shape, np.uint8) for shape in ((11, 14, 3), (count, 3)))
    return [
        means,
        corners,
        weights,
        np.float32(random.uniform(-0.2, 2, count)),
        1.5,
        offsets,
        projection,
        *maps,
        *colored,
    ]


@given(st.integers(0, 99))
def test_painting(seed):
    parts = gaussians(seed)
    kinds, shares, colors = painted_plainly(*map(torch.tensor, parts))
    found, places = classify_and_paint(*parts)
    assert (found == kinds.numpy()).all() and len(set(found)) == 4
    np.testing.assert_allclose(places[found == IN_SIGHT], shares[kinds == IN_SIGHT], atol=1e-5)
    np.testing.assert_allclose(parts[-1], colors, atol=0.51)


def test_they_stay_inside_their_arrays():
    parts = gaussians(0)
    parts[0][:3], parts[5][0] = [[np.nan], [np.inf], [1e30]], np.nan
    assert IN_SIGHT not in classify_and_paint(*parts)[0][:3]
    parts[1][0, 0] = 9
    with pytest.raises(ValueError, match="do not fit"):
        classify_and_paint(*parts)
    with pytest.raises(ValueError, match="one shape"):
        compute_lucas_kanade_means(np.ones((4, 4)), np.ones((4, 5)), np.ones((4, 4)), 2)
