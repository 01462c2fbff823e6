"""A speed comparison is fair only if the baseline draws the same image."""

import torch
from scenes import assert_near
from tiled_baseline import make_renderer

from endo4d.backends.reference import render as reference
from endo4d.pipeline.random_inputs import make_noise, make_random_gaussians, make_tilted_camera


def test_the_benchmark_baseline_matches_the_reference():
    camera = make_tilted_camera()
    inputs = [part.requires_grad_() for part in make_random_gaussians(150, camera)]
    got, want = make_renderer(compiled=False)(*inputs, camera), reference.render(*inputs, camera)
    assert_near(got, want)
    upstream = make_noise(*got.shape)
    gradients = (torch.autograd.grad((image * upstream).sum(), inputs) for image in (got, want))
    for one, other in zip(*gradients, strict=True):
        assert_near(one, other, 1e-3)
