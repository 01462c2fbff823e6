"""The thresholds used in reading ROS bags."""

from dataclasses import dataclass


@dataclass(frozen=True)
class BagOptions:
    """Which timestamps a bag is read by, and when its reader seeks."""

    min_increasing_stamps_fraction: float = 0.9
    """If a smaller fraction of an eye's header stamps increases, the times of recording are used instead."""
    max_skipped_messages: int = 30
    """To skip more messages than this, seeking is cheaper than reading on."""


BAGS = BagOptions()
