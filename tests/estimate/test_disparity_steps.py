"""Steps in stereo depth lie on the outlines of what stands in front, and slopes stay slopes."""

import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from endo4d.data.phantom import Phantom
from endo4d.estimate.depth import matcher, steps
from endo4d.estimate.depth.matcher import StereoMatcher


def errors_of(motion, seed, noise, baseline=4):
    """The relative errors of confident disparities on tissue: near a step, and elsewhere."""
    phantom, random = Phantom(320, 256, frames=5, seed=seed, motion=motion), np.random.default_rng(seed)
    left, right = phantom.view(3), phantom.view(3, phantom.camera(3).beside(baseline))
    eyes = [
        (eye.color + random.normal(0, noise, eye.color.shape)).clip(0, 255).astype(np.uint8) for eye in (left, right)
    ]
    found = StereoMatcher(is_swapped=baseline < 0).match(eyes[0], eyes[1][..., 1].copy())
    depth = left.depth[::2, ::2]
    is_step = cv2.morphologyEx(depth, cv2.MORPH_GRADIENT, np.ones((3, 3))) > 0.06 * depth
    is_near = cv2.dilate(is_step.astype(np.uint8), np.ones((13, 13))) > 0
    errors = np.abs(found.disparity * depth / (phantom.camera(3).fx * baseline) - 1)
    counts = left.tissue[::2, ::2] & (found.confidence > 0.1)
    return errors[counts & is_near], errors[counts & ~is_near]


@pytest.mark.parametrize(("seed", "noise", "baseline"), [(11, 0, 4), (12, 3, 4), (13, 1, -4)])
def test_a_lifted_organ_does_not_spread_over_the_tissue_behind_it(monkeypatch, seed, noise, baseline):
    near, elsewhere = errors_of("lift", seed, noise, baseline)
    monkeypatch.setattr(matcher, "sharpen_steps", lambda disparity, *_: disparity)
    plain_near, plain_elsewhere = errors_of("lift", seed, noise, baseline)
    assert near.mean() < 0.8 * plain_near.mean() and len(near) > 0.9 * len(plain_near)
    assert elsewhere.mean() < 1.02 * plain_elsewhere.mean()


def test_noise_cuts_no_terraces_into_a_slope():
    random = np.random.default_rng(0)
    slope = np.tile(np.linspace(4, 20, 80, dtype=np.float32)[:, None], (1, 120))
    left, right = (random.normal(100, 2, slope.shape).astype(np.uint8) for _ in range(2))
    assert (steps.sharpen_steps(slope, left, right) != slope).mean() < 0.01


@given(st.integers(0, 999), st.integers(1, 9), st.integers(1, 30))
def test_the_kernels_match_plain_code(seed, rows, columns):
    random = np.random.default_rng(seed)
    candidates = random.uniform(-8, 8, (rows, columns, 3)).astype(np.float32)
    left, right = random.normal(size=(2, rows, columns)).astype(np.float32)
    x = np.arange(columns)
    wanted = np.abs(
        [np.interp(x[:, None] - d, x, row) for d, row in zip(candidates, right, strict=True)] - left[..., None]
    )
    np.testing.assert_allclose(steps._measure_costs(candidates, left, right), wanted, atol=1e-4)

    costs, is_near_step = random.random(candidates.shape, np.float32), random.random((rows, columns)) < 0.7
    best = (costs.argmin(2) * is_near_step * (costs.min(2) < 0.75 * costs[..., 0]))[..., None]
    chosen, cost = (np.take_along_axis(each, best, 2)[..., 0] for each in (candidates, costs))
    column = np.floor(x - chosen + 0.5).clip(0, columns - 1)
    winner = np.where(column[:, :, None] == column[:, None], cost[:, None], np.inf).argmin(2)
    hides = is_near_step & (chosen > np.take_along_axis(chosen, winner, 1) + 0.5)
    found = steps._choose_layers(candidates, costs, is_near_step, np.float32(0.75))
    assert (found == np.where(hides, candidates[..., 1], chosen)).all()
