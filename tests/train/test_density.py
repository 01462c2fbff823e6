import numpy as np
import pytest
import torch

from endo4d.backends.gaussians import COLOR, LOG_SCALE, MEAN, OPACITY, ROTATION, pack_view
from endo4d.geometry.camera import Camera
from endo4d.geometry.timeline import Timeline
from endo4d.model.scene import Curves, Scene
from endo4d.pipeline.random_inputs import make_noise
from endo4d.train import density
from endo4d.train.config import DensityConfig
from endo4d.train.optimiser import Optimiser


def adapted(most=100, curves=None):
    """In a scene of extent 10: content, small and needy, large and needy, faint, huge."""
    rows = torch.zeros(5, 16)
    rows[:, COLOR], rows[:, MEAN], rows[:, ROTATION] = (
        torch.arange(5.0)[:, None],
        make_noise(5, 3),
        torch.tensor([1.0, 0, 0, 1]),
    )
    rows[:, LOG_SCALE] = torch.tensor([[0.2, 0.05, 0.5, 0.2, 1.5], [1e-6] * 5, [1e-6] * 5]).T.log()
    rows[3, OPACITY] = -6
    scene = Scene(rows.clone(), rows[:, COLOR, None].clone(), None, curves, 10.0, 1.0)
    optimiser = Optimiser({"rows": torch.stack([rows, rows])})
    statistics = torch.tensor([[2e-3, 7e-4, 9e-4, 1, 1], [4, 1, 1, 1, 1]])
    density.adapt_density(scene, optimiser, statistics, DensityConfig(absgrad=6e-4), most, np.random.default_rng(0))
    return rows, scene, optimiser


def test_clone_split_and_prune():
    before, scene, optimiser = adapted()
    parents = [0, 1, 1, 2, 2]
    assert scene.harmonics[:, 0, 0].tolist() == parents
    assert torch.equal(optimiser.moments["rows"][1], before[parents])
    assert torch.equal(scene.rows[:3], before[parents[:3]])
    children = scene.rows[3:]
    torch.testing.assert_close(children[:, LOG_SCALE].exp(), before[[2, 2], LOG_SCALE].exp() / 1.6)
    torch.testing.assert_close(children[:, MEAN].mean(0), before[2, MEAN])
    x, y, z = (children[0, MEAN] - before[2, MEAN]).abs()
    assert y > 1000 * max(x, z)  # the parent's long axis, turned a quarter


def test_under_a_budget_the_neediest_grow():
    assert adapted(most=4)[1].harmonics[:, 0, 0].tolist() == [0, 1, 2, 2]


def test_a_gaussian_that_shows_at_some_time_is_kept():
    knots = torch.zeros(2, 5, 4)
    knots[1, 3, OPACITY] = 6
    scene = adapted(most=4, curves=Curves(Timeline((0, 1), 2, 1), knots))[1]
    assert scene.harmonics[:, 0, 0].tolist() == [0, 1, 2, 3]
    assert scene.curves.knots[1, :, OPACITY].tolist() == [0, 0, 0, 6]


def test_gaussians_on_tools_or_not_drawn_gather_nothing():
    rows, clear, statistics = torch.zeros(4, 16), np.ones((4, 8), bool), torch.zeros(2, 4)
    rows[:, MEAN], clear[:, 4:] = torch.tensor([[1.0, 1, 1], [6, 1, 1], [2, 2, 1], [-3, 1, 1]]), False
    view = torch.tensor(pack_view(Camera(8, 4, 1, 1, 0, 0)))
    statistics += density.gather_statistics(torch.tensor([0.5, 0.5, 0, 0.5]), rows, view, torch.tensor(clear))
    assert statistics.numpy() == pytest.approx(np.array([[0.5, 0, 0, 0], [1, 0, 0, 0]]))
