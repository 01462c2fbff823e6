"""The comparison that kernel tests share."""

import torch


def assert_near(got, want, tolerance=1e-4, floor=1e-12):
    """Within `tolerance` of the largest wanted value."""
    scale = float(want.detach().abs().max()) if want.numel() else 0
    torch.testing.assert_close(got.cpu().double(), want.double(), rtol=0, atol=tolerance * scale + floor)
