"""Turns a bag's image messages into frames, for `reading.py`: chooses their times, and pairs the two eyes."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
from jaxtyping import Int

from endo4d.data.bags.options import BAGS
from endo4d.data.decoding_options import DECODING
from endo4d.data.pairing import estimate_frame_period, pair_by_time
from endo4d.errors import Endo4dError

Nanoseconds = Int[np.ndarray, " message"]


def assemble_frames(
    bag: Path, stamps: Sequence[Nanoseconds], recorded: Sequence[Nanoseconds], warnings: list[str]
) -> tuple[Nanoseconds, list[Int[np.ndarray, " frame"]]]:
    """Return each frame's time and, for each eye, the index of its message in each frame.

    For each eye, `stamps` are the times in the messages' headers, and `recorded` those at which the bag received them.
    """
    if min(len(_find_increasing(times)) / len(times) for times in stamps) < BAGS.min_increasing_stamps_fraction:
        warnings.append(f"{bag}: its images' stamps do not rise, so the times at which they were recorded are used")
        stamps = recorded
    chosen = [_find_increasing(times) for times in stamps]
    if len(chosen) == 2:
        pairs = _pair_eyes(bag, stamps[0][chosen[0]], stamps[1][chosen[1]], warnings)
        chosen = [messages[pair] for messages, pair in zip(chosen, pairs, strict=True)]
    if dropped := sum(map(len, stamps)) - sum(map(len, chosen)):
        reason = "no partner in the other eye, or " * (len(chosen) - 1) + "a stamp that does not rise"
        warnings.append(f"{bag}: {dropped} of its {sum(map(len, stamps))} images are left out, for {reason}")
    return stamps[0][chosen[0]], chosen


def _find_increasing(times: Nanoseconds) -> Int[np.ndarray, " kept"]:
    """Return the indices of the times that are later than all before them."""
    return np.flatnonzero(np.r_[True, times[1:] > np.maximum.accumulate(times)[:-1]])


def _pair_eyes(
    bag: Path, left: Nanoseconds, right: Nanoseconds, warnings: list[str]
) -> list[Int[np.ndarray, " frame"]]:
    """Return the left and right indices of the pairs, and warn if the eyes' stamps are out of step."""
    left_seconds, right_seconds = ((times - left[0]) / 1e9 for times in (left, right))
    kept, partners = pair_by_time(left_seconds, right_seconds)
    if not len(kept):
        raise Endo4dError(bag, "its eyes have no stamps in common", "stamp both by one clock, or give --stereo none")
    period = estimate_frame_period(left_seconds, right_seconds)
    if (
        offset := np.percentile(np.abs(right_seconds[partners] - left_seconds[kept]), 90)
    ) > DECODING.timestamps.tolerance_frames * period:
        warnings.append(
            f"{bag}: its eyes are stamped up to {offset * 1e3:.0f} ms apart ({offset / period:.1f} of a frame); "
            "if they were exposed so, depth is less sure where tissue moves"
        )
    return [kept, partners]
