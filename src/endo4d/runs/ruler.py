"""The scale in millimetres that a tool of known width gives a monocular run, with a correction of its shape.

Both are one smooth function over the tissue: the logarithm of true depth over the run's. It is a Gaussian process in
random Fourier features, so each contact of a tool's tip with the tissue updates it in closed form, and its uncertainty
grows with the distance from the contacts. `measurement/tools/scaling.py` fits it, and `FittedRun` applies it.
"""

from dataclasses import dataclass

import numpy as np
from jaxtyping import Float, Int

from endo4d.estimate.tracks.states import STDS_PER_INTERVAL
from endo4d.runs.options import RUNS


@dataclass(frozen=True)
class Contact:
    """A point at which a tool's tip is at the tissue's depth."""

    tool: str
    frame: int
    pixel: tuple[float, float]
    """The tip's (x, y) in the source's undistorted image."""
    frames: tuple[int, ...]
    """All the frames that show the tip there. `frame` is the clearest of them."""


@dataclass(frozen=True)
class WidthCheck:
    """A shaft's width in millimetres, as it was given and as calibrated stereo measures it."""

    tool: str
    given: float
    measured: float
    std: float

    @property
    def fails(self) -> bool:
        """Whether the two widths differ by more than the tolerance and stereo's error bar allow."""
        return abs(self.measured - self.given) > np.hypot(
            RUNS.ruler.width_tolerance_fraction * self.given, STDS_PER_INTERVAL * self.std
        )

    def __str__(self) -> str:
        found = f"stereo measures the {self.tool} tool's shaft as {self.measured:.1f} mm wide"
        return f"{found}, not {self.given:g}, so the calibration is in doubt" if self.fails else f"{found}, as given"


@dataclass(frozen=True, eq=False)
class DepthBasis:
    """Basis functions of position and window for the log depth ratio. Each weight has a standard normal prior.

    The weights are ordered: cosines, sines, one for each seam between windows, and a constant.
    """

    frequencies: Float[np.ndarray, "3 wave"]
    """The random frequencies, in radians per unit of length."""
    amplitudes: Float[np.ndarray, " wave"]
    steps: Float[np.ndarray, "window step"]
    """For each window, the standard deviation of the jump in log scale at every seam before it, and 0 at the rest."""

    @classmethod
    def of(cls, view_width: float, depth_std: float, shots: list[int]) -> "DepthBasis":
        """Return a run's basis. `depth_std` is a fraction of the depth; `shots` numbers the windows, rising at cuts."""
        options = RUNS.ruler
        random = np.random.default_rng(0)
        lengths = np.repeat(options.length_scales_views, options.frequencies_per_scale)
        amplitudes = (
            depth_std
            * np.repeat(options.std_fractions, options.frequencies_per_scale)
            / options.frequencies_per_scale**0.5
        )
        is_cut = np.diff(shots) > 0
        steps = np.tri(len(shots), len(is_cut), -1) * np.where(is_cut, options.unknown_std, options.seam_std)
        return cls(random.standard_normal((3, len(lengths))) / (lengths * view_width), amplitudes, steps)

    def of_places(self, positions: Float[np.ndarray, "*n 3"]) -> Float[np.ndarray, "*n weight"]:
        """Return the features of these positions: the cosines and sines, and 0 for the seams and the constant."""
        phases = positions @ self.frequencies
        waves = [np.cos(phases) * self.amplitudes, np.sin(phases) * self.amplitudes]
        return np.concatenate([*waves, np.zeros((*phases.shape[:-1], self.steps.shape[1] + 1))], -1)

    def of_windows(self, windows: Int[np.ndarray, " n"]) -> Float[np.ndarray, "n weight"]:
        """Return the features of these windows: 0 for the cosines and sines, then the seams and the constant."""
        return np.hstack(
            [np.zeros((len(windows), 2 * len(self.amplitudes))), self.steps[windows], np.ones((len(windows), 1))]
        )


@dataclass(frozen=True, eq=False)
class Ruler:
    """A run's scale, and the posterior of the correction of its depth."""

    scale: float
    """The millimetres per unit of the run."""
    contacts: list[Contact]
    """The contacts that it was fitted to. Without any, `scale` is only a lower bound."""
    basis: DepthBasis
    """The basis functions, which take positions in millimetres."""
    weights: Float[np.ndarray, " weight"]
    """The posterior mean of the weights, which gives the correction of depth that remains after `scale`."""
    covariance_root: Float[np.ndarray, "weight draw"]
    """A square root of the weights' posterior covariance, which is this times its own transpose."""

    @property
    def frames(self) -> list[int]:
        """The frames in which a tip touches the tissue."""
        return sorted({frame for contact in self.contacts for frame in contact.frames})

    @property
    def caveat(self) -> str:
        """The warning that must accompany every length in the ruler's millimetres."""
        if not self.contacts:
            return (
                "no tool was seen to touch the tissue, which may lie any distance behind the tools, so lengths are "
                "only lower bounds; name a frame in which one touches it with --contact"
            )
        return "lengths rest on the tool's width, and are surest near where it touches the tissue"

    def log_ratios(self, positions: Float[np.ndarray, "n 3"], window: int) -> Float[np.ndarray, " n"]:
        """Return the logarithm of the factor by which tissue at these positions moves along the endoscope's rays."""
        # Single precision is ample, and its sines are many times quicker for a whole scene's Gaussians.
        basis, count = self.basis, len(self.basis.amplitudes)
        phases = positions.astype(np.float32) @ basis.frequencies.astype(np.float32)
        cosine_weights, sine_weights = (self.weights[: 2 * count].reshape(2, -1) * basis.amplitudes).astype(np.float32)
        per_window = basis.of_windows(np.array([window])) @ self.weights
        return np.cos(phases) @ cosine_weights + np.sin(phases) @ sine_weights + per_window

    def stds(
        self, positions: Float[np.ndarray, "n 3"], windows: Int[np.ndarray, " time"]
    ) -> Float[np.ndarray, "time n"]:
        """Return the standard deviation of depth, as a fraction of it, for each of these windows and positions."""
        per_position = self.basis.of_places(positions) @ self.covariance_root
        per_window = self.basis.of_windows(windows) @ self.covariance_root
        return np.sqrt(
            ((per_position**2).sum(1) + 2 * per_window @ per_position.T + (per_window**2).sum(1, keepdims=True)).clip(0)
        )
