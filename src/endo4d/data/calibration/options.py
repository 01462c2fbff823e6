"""Tolerances for reading calibration files."""

from dataclasses import dataclass


@dataclass(frozen=True)
class CalibrationFileOptions:
    identity_tolerance: float = 1e-5
    """A rotation is the identity if no entry differs by more. That is 0.01 px at a focal length of 1,000 px."""
    orthonormality_tolerance: float = 0.02
    """A stereo rig's R is refused if an entry of R times its transpose is further than this from the identity's."""
    repeat_tolerance_fraction: float = 1e-4
    """An unread number this close to a lens parameter is taken as a repeat of that parameter, and is not reported."""
    max_listed_keys: int = 8
    """A message about unread keys names at most this many."""


CALIBRATION_FILES = CalibrationFileOptions()
