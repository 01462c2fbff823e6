"""Read STIR's calib.json, which holds OpenCV's values under names of its own, with lengths in metres."""

from dataclasses import replace
from pathlib import Path

from endo4d.data.calibration import opencv
from endo4d.data.calibration.common import MM_PER_METRE
from endo4d.data.calibration.values import NamedValues
from endo4d.data.optics import Calibration


def matches(values: NamedValues) -> bool:
    """Return whether the values have the keys of STIR's 2024 or 2026 release."""
    return values.has("leftcameramat", "tlefttoright")


def read(path: Path, values: NamedValues) -> Calibration:
    """Read the rig, and keep the left image's pixels where they are, since STIR's labels refer to them."""
    return replace(opencv.read(path, values, MM_PER_METRE), keeps_left=True)
