"""COLMAP: images/ and a sparse model, with optional masks/, and depth/ or 3DGS's depths/."""

from functools import partial
from pathlib import Path

import numpy as np
from jaxtyping import Float

from endo4d.data import pixels
from endo4d.data.clip import is_held_out
from endo4d.data.footage import Footage, StoredPoses, depth_layer, files_for, mask_layer, view_of
from endo4d.data.images import chosen_files
from endo4d.data.layouts.colmap_model import read_model
from endo4d.data.layouts.one_camera import shared_camera
from endo4d.data.numbering import child, image_paths, numbered
from endo4d.data.optics import Pinhole
from endo4d.data.options import ReadOptions
from endo4d.data.rigid import quaternion_poses
from endo4d.errors import Endo4dError

_PROBED_FRAMES, _LEAST_POINTS = 5, 20
_CLEAR_TREND = 0.5  # a rank correlation


def matches(root: Path) -> bool:
    return bool(_model_folder(root) and child(root, "images"))


def _model_folder(root: Path) -> Path | None:
    sparse = child(root, "sparse") or child(child(root, "colmap"), "sparse")
    return next(
        (each for each in (child(sparse, "0"), sparse, root) if child(each, "cameras.bin", "cameras.txt")), None
    )


def read(root: Path, options: ReadOptions, warnings: list[str]) -> Footage:
    model, folder = read_model(_model_folder(root) or root), child(root, "images") or root
    registered = {folder / image.name.replace("\\", "/"): image for image in model.images}
    if absent := [path for path in registered if not path.is_file()]:
        raise Endo4dError(absent[0], f"is missing, though {model.images_file.name} lists it", "add it")
    files = numbered(sorted({*registered, *image_paths(folder)}), folder, warnings)
    every, asked = list(files.values()), options.positions(len(files))
    positions = np.array([position for position in asked if every[position] in registered])
    if not len(positions):
        raise Endo4dError(model.images_file, "has no pose for any chosen frame", "choose others with --frames")
    if len(positions) < len(asked):
        warnings.append(
            f"{model.images_file}: {len(asked) - len(positions)} frames are not registered, and are left out"
        )
    images = chosen_files([every[position] for position in positions], list(files), positions, options)
    views = [registered[every[position]] for position in positions]

    if unknown := [image for image in views if image.camera not in model.cameras]:
        cause = f"gives {unknown[0].name} camera {unknown[0].camera}, which the model lacks"
        raise Endo4dError(model.images_file, cause, "export the whole model again")
    cameras, remedy = [model.cameras[image.camera] for image in views], "run COLMAP with --ImageReader.single_camera 1"
    view = view_of(images, partial(shared_camera, cameras, model.images_file, remedy, warnings), options, warnings)
    stored = np.array([image.pose for image in views])
    to_camera = quaternion_poses(stored[:, [1, 2, 3, 0]], stored[:, 4:], positions, model.images_file)
    masks = files_for(child(root, "masks"), images, warnings)
    paths = files_for(child(root, "depth", "depths", "monodepth"), images, warnings)
    depth, prior = depth_layer(paths, images.size), None
    if depth:
        training = np.flatnonzero(~is_held_out(positions, options.holdout))
        probed = training[:: 1 + len(training) // _PROBED_FRAMES]
        trends = [_trend(paths[index], view, to_camera[index], model.points) for index in probed]
        if reason := _why_inverse(depth.subject, model.images_file.parent, trends):
            warnings.append(f"{depth.subject}: it is taken as inverse depth, a prior with no scale, since {reason}")
            depth, prior = None, depth_layer(paths, images.size, partial(pixels.read_depth, inverse=True))
    return Footage(
        "COLMAP",
        images,
        view,
        StoredPoses(model.images_file, np.linalg.inv(to_camera)),
        mask_layer(masks, images.size, options.mask_white or "tissue"),
        depth,
        prior=prior,
        points=model.points if len(model.points) else None,
    )


def _why_inverse(folder: Path, model: Path, trends: list[float]) -> str | None:
    """None if it holds depth itself. The model's points outrank the folder's name."""
    name, trend = folder.name.lower(), np.median(trends)
    if trend < -_CLEAR_TREND:
        return "its values fall as the model's points get farther"
    if name == "monodepth":
        return "its name says so"
    if name == "depths" and child(model, "depth_params.json"):
        return "the model has 3DGS's depth_params.json"
    if name == "depths" and trend < _CLEAR_TREND:
        return "3DGS keeps that under this name; if it holds depth itself, name it depth"
    return None


def _trend(path: Path, view: Pinhole, to_camera: Float[np.ndarray, "4 4"], points: Float[np.ndarray, "n 3"]) -> float:
    """The rank correlation of a map's values with the depth of the points in view; 0 if too few are."""
    size = view.camera.width, view.camera.height
    values = view.depth(pixels.resize_depth(pixels.read_depth(path), *size))
    with np.errstate(all="ignore"):
        places, depth = view.camera.moved_to(np.linalg.inv(to_camera)).project(points)
    inside = (depth > 0) & ((places >= 0) & (places <= np.subtract(size, 1))).all(1)
    x, y = np.rint(places[inside]).astype(int).T
    pairs = np.stack([values[y, x], depth[inside]])[:, values[y, x] > 0]
    if pairs.shape[1] < _LEAST_POINTS or not np.ptp(pairs, axis=1).all():
        return 0.0
    return float(np.corrcoef([np.sort(each).searchsorted(each) for each in pairs]).flat[1])
