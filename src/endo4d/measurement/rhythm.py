"""The rate and amplitude of motion that repeats, such as a heartbeat or breathing."""

import numpy as np
from jaxtyping import Float
from scipy.signal import detrend

Signal = Float[np.ndarray, " time"]

_LEAST_CYCLES, _LEAST_SAMPLES = 2.5, 3  # in the signal, and in one cycle
_REPEATS = 0.4  # its correlation with itself one cycle later
_PADDING = 32


def cycle_rate(signal: Signal, clock: Signal) -> float:
    """Cycles per unit of `clock`; NaN if the signal does not repeat."""
    count = len(signal)
    if count < _LEAST_CYCLES * _LEAST_SAMPLES or not np.ptp(signal):
        return np.nan
    even = detrend(np.interp(np.linspace(clock[0], clock[-1], count), clock, signal))
    power, rates = np.abs(np.fft.rfft(even * np.hanning(count), _PADDING * count)), np.fft.rfftfreq(_PADDING * count)
    possible = (rates >= _LEAST_CYCLES / count) & (rates <= 1 / _LEAST_SAMPLES)
    if not possible.any():
        return np.nan
    peak = np.flatnonzero(possible)[power[possible].argmax()]
    if power[peak] < power[peak - 1]:  # only the flank of something slower
        return np.nan
    # A sharp beat can have more power at twice its rate.
    found = [
        (_repeats(even, divisor / rates[peak]) - 0.15 * (divisor - 1), rates[peak] / divisor) for divisor in (1, 2, 3)
    ]
    likeness, rate = max(each for each in found if each[1] >= _LEAST_CYCLES / count)
    return float(rate * (count - 1) / np.ptp(clock)) if likeness > _REPEATS else np.nan


def amplitude(signal: Signal, clock: Signal, rate: float) -> float:
    """Half of the range within one cycle: the median over the whole ones."""
    if np.isnan(rate):
        return np.nan
    cycles, level = ((clock - clock[0]) * rate).astype(int), detrend(signal)
    return float(np.median([np.ptp(level[cycles == cycle]) for cycle in np.unique(cycles)[:-1]]) / 2)


def rate_unsteadiness(signal: Signal, clock: Signal) -> float:
    """How far the rates of its two halves are from their mean; 0 if they are too short to tell."""
    first, second = map(cycle_rate, np.array_split(signal, 2), np.array_split(clock, 2))
    return float(np.nan_to_num(abs(first - second) / 2))


def _repeats(signal: Signal, lag: float) -> float:
    """By its steps, so that a slow swell does not pass for a cycle."""
    steps = np.diff(signal)
    places = np.arange(max(int(len(steps) - 1 - lag), 0))
    now, later = steps[places], np.interp(places + lag, range(len(steps)), steps)
    return float(now @ later / (np.linalg.norm(now) * np.linalg.norm(later) + 1e-300))
