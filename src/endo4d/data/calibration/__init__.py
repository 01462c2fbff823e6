"""Read and write camera calibration files, for the layout readers and `--calibration`.

`reading.py` is the entry point and holds the table of formats. Each format has a module of its own.
"""

from endo4d.data.calibration.reading import from_mapping, read_calibration
from endo4d.data.calibration.ros import read_camera_info
from endo4d.data.calibration.siblings import find_calibration
from endo4d.data.calibration.syntax import parse_yaml

__all__ = ["find_calibration", "from_mapping", "parse_yaml", "read_calibration", "read_camera_info"]
