"""Parse the text form of ROS's camera_info (ost.txt, gscam's .ini), in which each name has its numbers beneath it.

`syntax.py` calls this, and `ros.py` reads the result.
"""

import re
from typing import Any

from endo4d.data.text import parse_numbers, strip_comment

_IMAGE_SECTION = re.compile(r"^\s*\[image\]", re.IGNORECASE | re.MULTILINE)
_NAME_THEN_NUMBERS = re.compile(r"([A-Za-z][A-Za-z ]*)?([^A-Za-z].*)?")
_YAML_KEYS = {"rectification": "rectification_matrix", "projection": "projection_matrix"}
_YAML_KEYS |= {"distortion": "distortion_coefficients"}


def matches(text: str) -> bool:
    """Return whether the text has an [image] section, and a "camera matrix" that no equals sign or colon follows."""
    return bool(_IMAGE_SECTION.search(text) and re.search(r"(?im)^\s*camera\s+matrix(?!\s*[=:])", text))


def parse(text: str) -> dict[str, Any]:
    """Return one camera under the keys of ROS's YAML, or a stereo pair's two under `left` and `right`."""
    cameras = [_parse_camera(part) for part in _IMAGE_SECTION.split(text)[1:]]
    if len(cameras) > 2:
        raise ValueError(f"it has {len(cameras)} cameras")
    return cameras[0] if len(cameras) == 1 else dict(zip(("left", "right"), cameras, strict=True))


def _parse_camera(text: str) -> dict[str, list[float]]:
    """Collect the numbers that follow each name in one camera's section."""
    camera: dict[str, list[float]] = {}
    name = ""
    for line in text.splitlines():
        line = " ".join(strip_comment(line).split())
        if line.startswith("[") or not (match := _NAME_THEN_NUMBERS.fullmatch(line)):
            continue
        name = (match[1] or name).strip().lower()
        try:
            camera.setdefault(_YAML_KEYS.get(name, name), []).extend(parse_numbers(match[2] or ""))
        except ValueError:
            raise ValueError(f"{line!r} is not all numbers") from None
    # ROS's calibrator writes five or eight terms for its usual models and four for a fisheye, but not the model.
    if (count := len(camera.get("distortion_coefficients", []))) < 5:
        raise ValueError(f"it has {count} distortion terms and names no lens model, which ROS's YAML file does")
    return camera
