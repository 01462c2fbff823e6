"""The back ends' tunable values. Those that compiled kernels read are constants in the modules that use them."""

from dataclasses import dataclass


@dataclass(frozen=True)
class BackendOptions:
    """Choices that the host's side of rendering and training makes."""

    view_margin_fraction: float = 0.15
    """The projection's Jacobian is frozen beyond this fraction of the image outside it, where it would explode."""
    pair_buffer_headroom: float = 1.5
    """The GPU's buffer of (splat, tile) pairs grows to this multiple of the most that an image has needed."""
    sync_every_steps: int = 10
    """A GPU may run this many training steps ahead before the host waits for it."""
    finite_difference_rad: float = 1e-4
    """The step of the central difference that differentiates spherical harmonics with respect to a rotation."""
    disparity_gain_range: tuple[float, float] = (0.25, 4.0)
    """The bounds of the gain that aligns rendered disparity with a depth prior's. Past them an alignment is noise, or
    would turn the surface inside out."""
    disparity_alignment_samples: int = 48
    """The gain and its offset are fitted on a grid with about this many samples along the image's shorter side."""


BACKEND = BackendOptions()
