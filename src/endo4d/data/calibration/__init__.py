"""Calibration files. `reading.py` has the table of formats, and each format has a module."""

from endo4d.data.calibration.reading import from_mapping, read_calibration
from endo4d.data.calibration.ros import ros_calibration
from endo4d.data.calibration.siblings import find_calibration
from endo4d.data.calibration.syntax import parse_yaml

__all__ = ["find_calibration", "from_mapping", "parse_yaml", "read_calibration", "ros_calibration"]
