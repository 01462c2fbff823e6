"""Read a SCARED keyframe's folder, with its sequence in data/, as issued or as EndoGaussian preprocesses it."""

import io
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import tifffile
from jaxtyping import Float32

from endo4d.data import pixels
from endo4d.data.calibration import from_mapping, read_calibration
from endo4d.data.decode import decode_image, explain_decoding_errors
from endo4d.data.footage import Footage, MapSeries, StoredPoses, choose_pinhole, find_frame_files, open_depth_maps
from endo4d.data.images import Images, Indices, open_numbered_images
from endo4d.data.layouts.archive import NumberedFiles
from endo4d.data.layouts.plain import open_video
from endo4d.data.numbering import find_child, find_numbered_images
from endo4d.data.optics import Calibration, Pinhole, make_calibrated_pinhole
from endo4d.data.options import ReadOptions
from endo4d.data.rigid import make_rigid_poses
from endo4d.data.stacking import split_stacked_stereo
from endo4d.data.text import parse_json
from endo4d.errors import Endo4dError
from endo4d.geometry.camera import Camera

_CALIBRATION_FILE = "endoscope_calibration.yaml"


def matches(root: Path) -> bool:
    """Return whether the folder holds a SCARED sequence, or a keyframe with its calibration."""
    sequence = find_child(_find_data_folder(root), "frame_data*") and find_child(
        _find_data_folder(root), "rgb.mp4", "left_finalpass"
    )
    return bool(sequence or (find_child(root, _CALIBRATION_FILE) and find_child(root, "left_image.png")))


def read(root: Path, options: ReadOptions, warnings: list[str]) -> Footage:
    """Read the preprocessed frames, or else the video, or else the keyframe alone."""
    data = _find_data_folder(root)
    if folder := find_child(data, "left_finalpass"):
        return _read_preprocessed(
            data, open_numbered_images(find_numbered_images(folder, warnings), options), options, warnings
        )
    if video := find_child(data, "rgb.mp4"):
        images = split_stacked_stereo(open_video(video, options, warnings), options, "top-bottom")
        poses, calibration = _read_frame_data(data, images)
        view, depth = choose_pinhole(images, calibration, options, warnings), _read_scene_depth(data, images)
        return Footage("SCARED", images, view, poses, depth=depth, mm_per_depth=1, rigid=True)

    images = open_numbered_images({0: find_child(root, "left_image.png") or root}, options)
    if right := find_child(root, "right_image.png"):
        images = images.join_right_eye(open_numbered_images({0: right}, options))
    view = choose_pinhole(
        images, partial(read_calibration, find_child(root, _CALIBRATION_FILE) or root), options, warnings
    )
    points = find_child(root, "left_depth_map.tif*")
    depth = open_depth_maps(
        [points] if points else [], images.size, lambda path: pixels.zero_invalid_depth(decode_image(path)[..., -1])
    )
    return Footage("SCARED key frame", images, view, depth=depth, mm_per_depth=1, rigid=True)


def _find_data_folder(root: Path) -> Path:
    return find_child(root, "data") or root


def _read_preprocessed(data: Path, images: Images, options: ReadOptions, warnings: list[str]) -> Footage:
    """Read rectified frames. The reprojection matrix Q gives their lens, and converts their disparity to depth."""
    poses, calibration = _read_frame_data(data, images)
    name, content = next(
        NumberedFiles(_find_folder_or_archive(data, "reprojection_data")).read(images.numbers[images.positions[0]])
    )
    q = _read_matrix(parse_json(content, name), "reprojection-matrix", name)
    focal = options.focal or q[2, 3]
    # The images are rectified, but the poses are those of the camera before the rectifying rotation.
    rectification = make_calibrated_pinhole(calibration(), images.size, True, None, warnings).turn
    view = Pinhole(Camera(*images.size, focal, focal, -q[0, 3], -q[1, 3]), "from reprojection_data", turn=rectification)

    def read_depth(path: Path) -> Float32[np.ndarray, "row col"]:
        disparity = pixels.read_depth(path)
        with np.errstate(all="ignore"):
            return pixels.zero_invalid_depth(np.where(disparity > 0, q[2, 3] / (q[3, 2] * disparity + q[3, 3]), 0))

    if not (folder := find_child(data, "disparity")):
        raise Endo4dError(data / "disparity", "is missing", "add the folder, or unpack its archive")
    layer = open_depth_maps(find_frame_files(folder, images, warnings), images.size, read_depth)
    return Footage("SCARED, preprocessed", images, view, poses, depth=layer, mm_per_depth=1, rigid=True)


def _find_folder_or_archive(data: Path, name: str) -> Path:
    """Return the folder or tar archive with this name."""
    if (path := find_child(data, name, f"{name}.tar*")) is None:
        raise Endo4dError(data / name, "is missing", "add it, as a folder or the .tar.gz that SCARED issues")
    return path


def _read_matrix(content: Any, key: str, name: str) -> np.ndarray:
    try:
        return np.array(content[key], np.float64).reshape(4, 4)
    except (KeyError, TypeError, ValueError) as error:
        raise Endo4dError(name, f"has no 4x4 {key}", "copy it again") from error


def _read_frame_data(data: Path, images: Images) -> tuple[StoredPoses, Callable[[], Calibration]]:
    """Return the frames' poses, and a function that reads the calibration in the first frame's JSON file."""
    path, numbers = (
        _find_folder_or_archive(data, "frame_data"),
        [images.numbers[position] for position in images.positions],
    )
    frames = [(name, parse_json(content, name)) for name, content in NumberedFiles(path).read(*numbers)]
    to_camera = np.stack([_read_matrix(content, "camera-pose", name) for name, content in frames])

    def read_first_calibration() -> Calibration:
        try:
            return replace(from_mapping(Path(frames[0][0]), frames[0][1]), size=None)
        except (ValueError, TypeError) as error:
            raise Endo4dError(frames[0][0], f"has no calibration ({error})", "give --calibration") from error

    return StoredPoses(
        path, np.linalg.inv(make_rigid_poses(to_camera, images.positions, path)), mm_per_unit=1
    ), read_first_calibration


def _read_scene_depth(data: Path, images: Images) -> MapSeries | None:
    """Return the left eye's depth in mm, which is the Z channel of each frame's point map."""
    if (path := find_child(data, "scene_points", "scene_points.tar*")) is None:
        return None
    (width, height), files = images.size, NumberedFiles(path)

    def read(indices: Indices) -> Iterator[Float32[np.ndarray, "row col"]]:
        for name, content in files.read(*images.positions[list(indices)].tolist()):
            with explain_decoding_errors(Path(name)), tifffile.TiffFile(io.BytesIO(content)) as tiff:
                if (shape := tiff.pages.first.shape) not in ((height, width, 3), (2 * height, width, 3)):
                    raise Endo4dError(name, f"has shape {shape}", f"store X, Y, Z for two eyes of {width}x{height}")
                depth = tiff.pages.first.asarray()[:height, :, 2]
            yield pixels.zero_invalid_depth(depth)

    return MapSeries(path, read, f"Z of {path.name}, by frame number")
