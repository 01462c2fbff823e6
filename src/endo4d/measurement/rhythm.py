"""The rate and amplitude of periodic motion, such as a heartbeat or breathing, for `measure --what region`."""

import numpy as np
import scipy  # its parts load on first use, and `signal` takes half a second
from jaxtyping import Float

from endo4d.measurement.options import MEASUREMENT

Signal = Float[np.ndarray, " time"]
Signals = Float[np.ndarray, "time *mode"]


def estimate_cycle_rate(signal: Signals, clock: Signal) -> float:
    """Return the cycles per unit of `clock`, or NaN if the signal does not repeat.

    Autocorrelation finds the period, and with enough cycles the spectrum's nearest peak refines it. If a heartbeat
    rides on breathing, the result is the heartbeat's rate.
    """
    options = MEASUREMENT.rhythm
    count, (times, distinct) = len(signal), np.unique(clock, return_index=True)
    if len(distinct) < options.min_cycles * options.min_samples_per_cycle or not np.ptp(signal):
        return np.nan
    resampled = scipy.interpolate.make_interp_spline(times, signal.reshape(count, -1)[distinct], 1)(
        np.linspace(clock[0], clock[-1], count)
    )
    for smoothing in options.smoothing_sigmas_frames:
        # Differencing keeps a slow trend from hiding a cycle or passing for one.
        differences = np.diff(scipy.ndimage.gaussian_filter1d(resampled, smoothing, axis=0, mode="nearest"), axis=0)
        if lag := _find_period(differences := differences - differences.mean(0), smoothing):
            if count < options.min_spectral_cycles * lag:
                return float((count - 1) / np.ptp(clock) / lag)
            spectrum = np.fft.rfft(
                differences * np.hanning(len(differences))[:, None], options.fft_padding * count, axis=0
            )
            rates = np.fft.rfftfreq(options.fft_padding * count)
            near = np.abs(rates * lag - 1) < options.rate_search_fraction + 0.5 / lag
            return float(rates[near][(np.abs(spectrum[near]) ** 2).sum(1).argmax()] * (count - 1) / np.ptp(clock))
    return np.nan


def estimate_amplitude(signal: Signal, clock: Signal, rate: float) -> float:
    """Return the median half-range of the whole cycles, after removing motion that is slower than `rate`."""
    if np.isnan(rate):
        return np.nan
    cycles, detrended = ((clock - clock[0]) * rate).astype(int), scipy.signal.detrend(signal)
    detrended -= scipy.ndimage.uniform_filter1d(detrended, max(round((len(clock) - 1) / np.ptp(clock) / rate), 1))
    return float(np.median([np.ptp(detrended[cycles == cycle]) for cycle in np.unique(cycles)[:-1]]) / 2)


def estimate_rate_variation(signal: Signals, clock: Signal) -> float:
    """Return half the difference between the rates of the signal's two halves, or 0 if either has no rate."""
    first, second = map(estimate_cycle_rate, np.array_split(signal, 2), np.array_split(clock, 2))
    return float(np.nan_to_num(abs(first - second) / 2))


def _find_period(differences: Float[np.ndarray, "time mode"], smoothing: float) -> float | None:
    """Return the shortest lag with a strong autocorrelation peak, or None if no peak is significant (Fisher's z)."""
    options = MEASUREMENT.rhythm
    count, energy = len(differences), (differences**2).sum(1)
    products = scipy.signal.fftconvolve(differences, differences[::-1], axes=0)[count - 1 :].sum(1)
    correlation = products / (np.sqrt(energy.cumsum()[::-1] * energy[::-1].cumsum()[::-1]) + 1e-300)
    lags = scipy.signal.find_peaks(correlation[: int(count / options.min_cycles) + 2], height=options.min_correlation)[
        0
    ]
    lags = lags[
        (lags >= max(options.min_samples_per_cycle, 4 * smoothing)) & (np.minimum.accumulate(correlation)[lags] < 0)
    ]
    # A parabola through each peak and its neighbours finds a period that lies between two frames.
    gradients = (correlation[lags + 1] - correlation[lags - 1]) / 2
    shifts = gradients / (2 * correlation[lags] - correlation[lags - 1] - correlation[lags + 1] + 1e-12)
    peaks = correlation[lags] + gradients * shifts / 2
    bartlett_factor = 1 + 2 * (correlation[1 : (correlation < 0).argmax()] ** 2).sum()
    z_scores = np.arctanh(peaks.clip(0, 0.999)) * np.sqrt((count - lags) / bartlett_factor)
    if not (z_scores > options.min_z_score).any():
        return None
    return float((lags + shifts)[peaks >= options.min_peak_fraction * peaks.max()][0])
