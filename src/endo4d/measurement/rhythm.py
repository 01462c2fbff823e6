"""The rate and amplitude of motion that repeats, such as a heartbeat or breathing."""

import numpy as np
import scipy  # its parts load on first use, and `signal` takes half a second
from jaxtyping import Float

Signal = Float[np.ndarray, " time"]
Courses = Float[np.ndarray, "time *mode"]

_LEAST_CYCLES, _LEAST_SAMPLES = 1.8, 3  # in the signal, and in one cycle
_REPEATS, _CERTAINTY = 0.35, 4.1  # its correlation with itself one cycle later; that in standard errors
_AS_GOOD = 0.75  # of the best correlation: a shorter cycle that has this much is the true one
_SMOOTHINGS = 0.7, 2, 6, 18  # samples; a slow cycle shows only once the noise is smoothed away
_PADDING, _NEAR = 32, 0.12


def cycle_rate(signal: Courses, clock: Signal) -> float:
    """Cycles per unit of `clock`; NaN if the signal does not repeat. Of a beat that rides on breathing, the beat's."""
    count, (moments, distinct) = len(signal), np.unique(clock, return_index=True)
    if len(distinct) < _LEAST_CYCLES * _LEAST_SAMPLES or not np.ptp(signal):
        return np.nan
    even = scipy.interpolate.make_interp_spline(moments, signal.reshape(count, -1)[distinct], 1)(
        np.linspace(clock[0], clock[-1], count)
    )
    for smoothing in _SMOOTHINGS:
        # Steps, so that a slow swell does not hide a cycle or pass for one.
        steps = np.diff(scipy.ndimage.gaussian_filter1d(even, smoothing, axis=0, mode="nearest"), axis=0)
        if lag := _first_repeat(steps := steps - steps.mean(0), smoothing):
            spectrum = np.fft.rfft(steps * np.hanning(len(steps))[:, None], _PADDING * count, axis=0)
            rates = np.fft.rfftfreq(_PADDING * count)
            near = np.abs(rates * lag - 1) < _NEAR + 0.5 / lag
            return float(rates[near][(np.abs(spectrum[near]) ** 2).sum(1).argmax()] * (count - 1) / np.ptp(clock))
    return np.nan


def amplitude(signal: Signal, clock: Signal, rate: float) -> float:
    """Half of the range within one cycle, without slower motion: the median over the whole ones."""
    if np.isnan(rate):
        return np.nan
    cycles, level = ((clock - clock[0]) * rate).astype(int), scipy.signal.detrend(signal)
    level -= scipy.ndimage.uniform_filter1d(level, max(round((len(clock) - 1) / np.ptp(clock) / rate), 1))
    return float(np.median([np.ptp(level[cycles == cycle]) for cycle in np.unique(cycles)[:-1]]) / 2)


def rate_unsteadiness(signal: Courses, clock: Signal) -> float:
    """How far the rates of its two halves are from their mean; 0 if they are too short to tell."""
    first, second = map(cycle_rate, np.array_split(signal, 2), np.array_split(clock, 2))
    return float(np.nan_to_num(abs(first - second) / 2))


def _first_repeat(steps: Float[np.ndarray, "time mode"], smoothing: float) -> int | None:
    """The shortest lag at which they are like themselves, beyond chance."""
    count, energy = len(steps), (steps**2).sum(1)
    products = scipy.signal.fftconvolve(steps, steps[::-1], axes=0)[count - 1 :].sum(1)
    likeness = products / (np.sqrt(energy.cumsum()[::-1] * energy[::-1].cumsum()[::-1]) + 1e-300)
    lags = scipy.signal.find_peaks(likeness[: int(count / _LEAST_CYCLES) + 2], height=_REPEATS)[0]
    lags = lags[(lags >= max(_LEAST_SAMPLES, 4 * smoothing)) & (np.minimum.accumulate(likeness)[lags] < 0)]
    independent = (count - lags) / (1 + 2 * (likeness[1 : (likeness < 0).argmax()] ** 2).sum())  # Bartlett's formula
    if not (np.arctanh(likeness[lags].clip(0, 0.999)) * np.sqrt(independent) > _CERTAINTY).any():
        return None
    return int(lags[likeness[lags] >= _AS_GOOD * likeness[lags].max()][0])
