"""Parse COLMAP's sparse model (cameras, images and points3D) from text or binary files, for `colmap.py`."""

import struct
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
from jaxtyping import Float

from endo4d.data.numbering import find_child
from endo4d.data.optics import Calibration, Lens
from endo4d.data.text import read_text
from endo4d.errors import Endo4dError

MAX_SPARSE_POINTS = 1_000_000
_MIN_POINT_BYTES = 51
"""The size of a record of points3D.bin that has no observations."""
_CAMERA_MODELS = {
    "SIMPLE_PINHOLE": "f cx cy",
    "PINHOLE": "fx fy cx cy",
    "SIMPLE_RADIAL": "f cx cy k1",
    "RADIAL": "f cx cy k1 k2",
    "OPENCV": "fx fy cx cy k1 k2 p1 p2",
    "OPENCV_FISHEYE": "fx fy cx cy k1 k2 k3 k4",
    "FULL_OPENCV": "fx fy cx cy k1 k2 p1 p2 k3 k4 k5 k6",
}
"""The parameters of each supported camera model, in the order of COLMAP's model ids."""


@dataclass(frozen=True)
class ColmapImage:
    """A registered image."""

    name: str
    camera: int
    """The id of its camera in `ColmapModel.cameras`."""
    pose: tuple[float, ...]
    """The transform from world to camera, as qw, qx, qy, qz, tx, ty, tz."""


@dataclass(frozen=True, eq=False)
class ColmapModel:
    """A sparse reconstruction, in COLMAP's arbitrary unit."""

    cameras: dict[int, Calibration]
    images: list[ColmapImage]
    images_file: Path
    points: Float[np.ndarray, "point 3"]


def read_model(folder: Path) -> ColmapModel:
    """Read COLMAP's cameras, images and points from binary or text files. The points may be missing."""

    def read_records(name: str) -> tuple[Path, list[Any]]:
        if (path := find_child(folder, f"{name}.bin", f"{name}.txt")) is None:
            if name == "points3d":
                return folder, []
            raise Endo4dError(folder, f"has no {name}.bin or {name}.txt", "export the whole model again")
        try:
            return path, list((_parse_binary if path.suffix.lower() == ".bin" else _parse_text)(path, name))
        except (struct.error, ValueError, IndexError, OverflowError) as error:
            raise Endo4dError(path, f"is truncated or damaged ({error})", "export the model again") from error

    if cloud := find_child(folder, "points3d.bin", "points3d.txt"):
        _check_point_count(cloud)
    path, images = read_records("images")
    points = np.array(read_records("points3d")[1], np.float64).reshape(-1, 3)
    return ColmapModel(dict(read_records("cameras")[1]), images, path, points[np.isfinite(points).all(1)])


def _check_point_count(path: Path) -> None:
    """Refuse a point cloud that is too large, counting by its header or its lines before anything is parsed."""
    with path.open("rb") as file:
        if path.suffix.lower() == ".bin":  # a count too large for the file is damage, which parsing reports
            count = int.from_bytes(file.read(8), "little")
            count *= count * _MIN_POINT_BYTES <= path.stat().st_size
        else:
            points = (line for line in file if line.lstrip()[:1].isdigit())
            count = sum(1 for _ in islice(points, MAX_SPARSE_POINTS + 1))
    if count > MAX_SPARSE_POINTS:
        remedy = "thin them with `colmap point_filtering`, or move the file away"
        raise Endo4dError(path, f"has more than {MAX_SPARSE_POINTS:,} points, which is the limit", remedy)


def _make_calibration(
    path: Path, model: str | int, width: int, height: int, values: "list[float] | tuple[float, ...]"
) -> Calibration:
    named = dict(zip(_list_parameter_names(path, model), values, strict=True))
    fx, fy = named.get("fx") or named.get("f", 0), named.get("fy") or named.get("f", 0)
    distortion = tuple(value for name, value in named.items() if name[0] in "kp")
    kind = "fisheye" if model in ("OPENCV_FISHEYE", 5) else "opencv"
    # COLMAP's first pixel is centred on (0.5, 0.5).
    return Calibration(path, Lens(fx, fy, named["cx"] - 0.5, named["cy"] - 0.5, distortion, kind), size=(width, height))  # type: ignore[arg-type]


def _list_parameter_names(path: Path, model: str | int) -> list[str]:
    known = dict(enumerate(_CAMERA_MODELS.values())) if isinstance(model, int) else _CAMERA_MODELS
    if model not in known:
        raise Endo4dError(path, f"has the camera model {model}", "undistort with `colmap image_undistorter` first")
    return known[model].split()  # type: ignore[index]


def _parse_text(path: Path, name: str) -> Iterator[Any]:
    """Yield the records of a text file. `name` is "cameras", "images" or "points3d"."""
    for line in read_text(path).splitlines():
        if not (words := line.split()) or words[0].startswith("#"):
            continue
        if name == "cameras":
            yield (
                int(words[0]),
                _make_calibration(path, words[1].upper(), int(words[2]), int(words[3]), [*map(float, words[4:])]),
            )
        elif name == "points3d":
            yield float(words[1]), float(words[2]), float(words[3])
        elif not words[-1].lstrip("-").replace(".", "").isdigit():  # the line of key points, if any, ends in an id
            yield ColmapImage(line.split(None, 9)[9].strip(), int(words[8]), tuple(map(float, words[1:8])))


def _parse_binary(path: Path, name: str) -> Iterator[Any]:
    """Yield the records of a binary file. `name` is "cameras", "images" or "points3d"."""
    content, offset = path.read_bytes(), 0

    def unpack(layout: str) -> tuple[Any, ...]:
        nonlocal offset
        values, offset = struct.unpack_from(f"<{layout}", content, offset), offset + struct.calcsize(f"<{layout}")
        return values

    for _ in range(unpack("Q")[0]):
        if name == "cameras":
            number, model, width, height = unpack("iiQQ")
            yield (
                number,
                _make_calibration(path, model, width, height, unpack(f"{len(_list_parameter_names(path, model))}d")),
            )
        elif name == "points3d":
            _, x, y, z, observations = unpack("Q3d11xQ")
            offset += 8 * observations
            yield x, y, z
        else:
            _, *pose, camera = unpack("i7di")
            text, key_points = unpack(f"{content.index(0, offset) - offset}sxQ")
            offset += 24 * key_points
            yield ColmapImage(text.decode(errors="surrogateescape"), camera, tuple(pose))
