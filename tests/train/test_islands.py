"""Small groups of discs that touch no surface."""

import numpy as np
import pytest

from endo4d.train.shreds import find_islands

SIZE = 128, 96


def scatter(count, low=(0, 0), high=SIZE):
    return np.random.default_rng(0).uniform(low, high, (count, 2))


@pytest.mark.parametrize("count", [300, 3_000, 60_000])
@pytest.mark.parametrize("log_depth_per_sample", [0, 0.02])
def test_a_sheet_stays_however_coarse_or_steep(count, log_depth_per_sample):
    pixels = scatter(count)
    assert find_islands(pixels, 50 * np.exp(log_depth_per_sample * pixels[:, 0]), SIZE).mean() < 0.01


@pytest.mark.parametrize(("side", "is_island"), [(5, True), (25, False)])
def test_a_small_patch_off_the_sheet_goes_and_an_organ_stays(side, is_island):
    sheet, patch = scatter(20_000), scatter(4 * side**2, (40, 40), (40 + side, 40 + side))
    found = find_islands(np.vstack([sheet, patch]), np.repeat([60.0, 45.0], [len(sheet), len(patch)]), SIZE)
    assert not found[: len(sheet)].any() and (found[len(sheet) :] == is_island).all()


def test_an_empty_view_has_no_islands():
    assert find_islands(np.zeros((0, 2)), np.zeros(0), SIZE).shape == (0,)
