"""When a bag's images were taken, and which of two eyes' images belong together."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
from jaxtyping import Int

from endo4d.data.pairing import IN_STEP, frame_period, pair_by_time
from endo4d.errors import Endo4dError

Nanoseconds = Int[np.ndarray, " message"]
_USABLE = 0.9  # the share of stamps that must rise


def frames_of(
    bag: Path, stamps: Sequence[Nanoseconds], recorded: Sequence[Nanoseconds], warnings: list[str]
) -> tuple[Nanoseconds, list[Int[np.ndarray, " frame"]]]:
    """Each frame's time, and for each eye which of its messages it is. `stamps` are those of the headers."""
    if min(len(_rising(times)) / len(times) for times in stamps) < _USABLE:
        warnings.append(f"{bag}: its images' stamps do not rise, so the times at which they were recorded are used")
        stamps = recorded
    chosen = [_rising(times) for times in stamps]
    if len(chosen) == 2:
        pairs = _paired(bag, stamps[0][chosen[0]], stamps[1][chosen[1]], warnings)
        chosen = [messages[pair] for messages, pair in zip(chosen, pairs, strict=True)]
    if lost := sum(map(len, stamps)) - sum(map(len, chosen)):
        why = "no partner in the other eye, or " * (len(chosen) - 1) + "a stamp that does not rise"
        warnings.append(f"{bag}: {lost} of its {sum(map(len, stamps))} images are left out, for {why}")
    return stamps[0][chosen[0]], chosen


def _rising(times: Nanoseconds) -> Int[np.ndarray, " kept"]:
    return np.flatnonzero(np.r_[True, times[1:] > np.maximum.accumulate(times)[:-1]])


def _paired(bag: Path, left: Nanoseconds, right: Nanoseconds, warnings: list[str]) -> list[Int[np.ndarray, " frame"]]:
    ours, theirs = ((times - left[0]) / 1e9 for times in (left, right))
    kept, partners = pair_by_time(ours, theirs)
    if not len(kept):
        raise Endo4dError(bag, "its eyes have no stamps in common", "stamp both by one clock, or give --stereo none")
    period = frame_period(ours, theirs)
    if (usual := np.percentile(np.abs(theirs[partners] - ours[kept]), 90)) > IN_STEP * period:
        warnings.append(
            f"{bag}: its eyes are stamped up to {usual * 1e3:.0f} ms apart ({usual / period:.1f} of a frame); "
            "if they were exposed so, depth is less sure where tissue moves"
        )
    return [kept, partners]
