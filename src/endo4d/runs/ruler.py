"""The scale that an instrument's known width gives a run, with the correction of its shape and the doubt that is left.

Both are one smooth field over the tissue: the logarithm of true depth over the run's. It is a sum of waves with
Gaussian weights, so contacts update it in closed form, and its error grows with the distance from them.
"""

from dataclasses import dataclass

import numpy as np
from jaxtyping import Float, Int

from endo4d.estimate.tracks.states import INTERVAL


@dataclass(frozen=True)
class RulerOptions:
    wave_lengths: tuple[float, ...] = (0.5, 0.1)
    """In widths of the view. Errors of a guessed shape are alike over these distances: its tilt, and its relief."""
    wave_shares: tuple[float, ...] = (0.5, 0.08)
    """Their standard deviations, as shares of the run's own for depth."""
    waves: int = 24
    """Of each length."""
    seam_std: float = 0.04
    """As a logarithm. The scale of one window differs from the next one's by this much."""
    unknown_std: float = 0.7
    """The same for a shot in which no tool touches the tissue."""
    unseen_motion: float = 1.0
    """One eye misses motion along its rays. Since a contact, that is about this many times the motion across them."""
    width_tolerance: float = 0.1
    """Stereo may measure a shaft this much wider or narrower than it is sold as, beyond its own error."""


RULER = RulerOptions()


@dataclass(frozen=True)
class Contact:
    """A place where a tool's tip is at the tissue's depth."""

    tool: str
    frame: int
    pixel: tuple[float, float]
    """In the source's pinhole image."""
    frames: tuple[int, ...]
    """All that show the tip there. `frame` is the clearest."""


@dataclass(frozen=True)
class WidthCheck:
    """A shaft's width in millimetres, as it was given and as calibrated stereo measures it."""

    tool: str
    given: float
    measured: float
    std: float

    @property
    def fails(self) -> bool:
        return abs(self.measured - self.given) > np.hypot(RULER.width_tolerance * self.given, INTERVAL * self.std)

    def __str__(self) -> str:
        found = f"stereo measures the {self.tool} tool's shaft as {self.measured:.1f} mm wide"
        return f"{found}, not {self.given:g}, so the calibration is in doubt" if self.fails else f"{found}, as given"


@dataclass(frozen=True, eq=False)
class DepthBasis:
    """Functions of place and window, each of which has a standard normal weight before any contact is known."""

    frequencies: Float[np.ndarray, "3 wave"]
    """In radians for each unit of length."""
    amplitudes: Float[np.ndarray, " wave"]
    steps: Float[np.ndarray, "window step"]

    @classmethod
    def of(cls, view_width: float, depth_std: float, shots: list[int]) -> "DepthBasis":
        """`depth_std` is a share of the depth, and `shots` has each window's stretch."""
        random, lengths = np.random.default_rng(0), np.repeat(RULER.wave_lengths, RULER.waves)
        amplitudes = depth_std * np.repeat(RULER.wave_shares, RULER.waves) / RULER.waves**0.5
        is_cut = np.diff(shots) > 0
        steps = np.tri(len(shots), len(is_cut), -1) * np.where(is_cut, RULER.unknown_std, RULER.seam_std)
        return cls(random.standard_normal((3, len(lengths))) / (lengths * view_width), amplitudes, steps)

    def of_places(self, places: Float[np.ndarray, "*n 3"]) -> Float[np.ndarray, "*n weight"]:
        """Return the waves, and 0 for the rest."""
        phases = places @ self.frequencies
        waves = [np.cos(phases) * self.amplitudes, np.sin(phases) * self.amplitudes]
        return np.concatenate([*waves, np.zeros((*phases.shape[:-1], self.steps.shape[1] + 1))], -1)

    def of_windows(self, windows: Int[np.ndarray, " n"]) -> Float[np.ndarray, "n weight"]:
        """Return the steps at seams and a constant, which comes last, and 0 for the waves."""
        return np.hstack(
            [np.zeros((len(windows), 2 * len(self.amplitudes))), self.steps[windows], np.ones((len(windows), 1))]
        )


@dataclass(frozen=True, eq=False)
class Ruler:
    scale: float
    """Millimetres for each unit of the run."""
    contacts: list[Contact]
    """Without any, `scale` is only a lower bound."""
    basis: DepthBasis
    """Of places in millimetres."""
    weights: Float[np.ndarray, " weight"]
    """They give the correction of depth that remains once `scale` is applied."""
    spread: Float[np.ndarray, "weight draw"]
    """Times standard normal numbers, it gives a draw of the weights' error."""

    @property
    def frames(self) -> list[int]:
        """The frames in which a tip touches the tissue."""
        return sorted({frame for contact in self.contacts for frame in contact.frames})

    @property
    def caveat(self) -> str:
        """What every figure in its unit must be read with."""
        if not self.contacts:
            return (
                "no tool was seen to touch the tissue, which may lie any distance behind the tools, so lengths are "
                "only lower bounds; name a frame in which one touches it with --contact"
            )
        return "lengths rest on the tool's width, and are surest near where it touches the tissue"

    def log_ratios(self, places: Float[np.ndarray, "n 3"], window: int) -> Float[np.ndarray, " n"]:
        """Return the logarithm of the factor by which tissue at these places slides along the endoscope's rays."""
        # Single precision is ample, and its sines are many times quicker for a whole scene's Gaussians.
        basis, count = self.basis, len(self.basis.amplitudes)
        phases = places.astype(np.float32) @ basis.frequencies.astype(np.float32)
        of_cosines, of_sines = (self.weights[: 2 * count].reshape(2, -1) * basis.amplitudes).astype(np.float32)
        shared = basis.of_windows(np.array([window])) @ self.weights
        return np.cos(phases) @ of_cosines + np.sin(phases) @ of_sines + shared

    def stds(self, places: Float[np.ndarray, "n 3"], windows: Int[np.ndarray, " time"]) -> Float[np.ndarray, "time n"]:
        """Return the standard deviation of depth, as a share of it."""
        own, shared = self.basis.of_places(places) @ self.spread, self.basis.of_windows(windows) @ self.spread
        return np.sqrt(((own**2).sum(1) + 2 * shared @ own.T + (shared**2).sum(1, keepdims=True)).clip(0))
