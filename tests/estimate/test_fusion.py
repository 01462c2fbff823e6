"""The keyframes' depth maps are fused into one surface."""

import cv2
import numpy as np
import pytest

from endo4d.data.phantom import Phantom
from endo4d.estimate.shape.fusion import KeyframeSurfaces
from endo4d.estimate.shape.structure import Structure


def fuse(log_depths):
    """Of keyframes that stand in one place, so that a node is the same tissue in each."""
    count, log_depths = len(log_depths), np.float32(log_depths)
    views = np.tile(np.eye(4), (count, 1, 1))
    lens = Phantom(160, 128).camera(0).moved_to(np.eye(4))
    structure = Structure(lens, views, log_depths, log_depths, log_depths, np.zeros(count))
    fused, scatter = KeyframeSurfaces(structure, np.full_like(log_depths, 50)).fuse()
    return fused.structure.log_depths[:, 3:-3, 3:-3], scatter


def make_errors(seed, std):
    errors = np.stack([cv2.GaussianBlur(e, (0, 0), 4) for e in np.random.default_rng(seed).normal(size=(8, 32, 40))])
    return std * errors / errors.std()


@pytest.mark.parametrize("seed", range(3))
def test_keyframes_that_disagree_widely_become_one_smooth_sheet(seed):
    fused, _ = fuse(make_errors(seed, 0.25))
    assert np.ptp(fused, axis=0).max() < 0.01 and np.abs(np.diff(fused)).max() < 0.05 and fused.std() < 0.15


def test_the_scatter_is_that_of_the_keyframes_as_they_were_measured():
    assert fuse(errors := make_errors(0, 0.1))[1].mean() == pytest.approx(np.abs(errors - errors.mean(0)).mean(), 0.15)


def test_a_fold_that_the_keyframes_agree_on_stays_sharp():
    fold = np.repeat([0, 0.4], 16)[:, None] * np.ones(40)
    assert np.abs(fuse(fold + make_errors(0, 0.005))[0] - fold[3:-3, 3:-3]).max() < 0.03
