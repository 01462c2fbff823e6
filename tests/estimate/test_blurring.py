"""The weighted blurs, on values whose means are known."""

import numpy as np
import pytest

from endo4d.imaging.blurring import average_points, weighted_blur


@pytest.mark.parametrize("channels", [1, 2, 5])
def test_a_weighted_blur_ignores_what_has_no_weight(channels):
    wanted, weight = np.arange(1, channels + 1, dtype=np.float32), np.ones((20, 30), np.float32)
    weight[8:12, 10:14] = 0
    blurred = weighted_blur(np.where(weight[..., None] > 0, wanted, np.float32(99)), weight, 1)
    np.testing.assert_allclose(blurred, np.broadcast_to(wanted, (20, 30, channels)), rtol=0.01)


def test_points_are_averaged_by_weight_and_only_nearby():
    values, weights = np.array([[1.0], [5.0], [9.0], [7.0]]), np.array([3, 1, 2, 1])
    mean, density = average_points(values, weights, np.array([[5, 5], [5, 5], [25, 5], [np.nan, 5]]), (31, 11), 0.7)
    np.testing.assert_allclose(mean[5, [5, 6, 15, 25], 0], [2, 2, 0, 9], atol=1e-5)
    assert density.sum() == pytest.approx(6)
