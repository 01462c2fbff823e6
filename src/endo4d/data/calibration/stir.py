"""STIR's calib.json: OpenCV's values under names of its own, in metres."""

from dataclasses import replace
from pathlib import Path

from endo4d.data.calibration import opencv
from endo4d.data.calibration.parts import MM_PER_METRE
from endo4d.data.calibration.values import NamedValues
from endo4d.data.optics import Calibration


def matches(values: NamedValues) -> bool:
    """The keys of 2024, or of 2026."""
    return values.has("leftcameramat", "tlefttoright")


def read(path: Path, values: NamedValues) -> Calibration:
    """Its labels are in the left eye's pixels, so those must not move."""
    return replace(opencv.read(path, values, MM_PER_METRE), keeps_left=True)
