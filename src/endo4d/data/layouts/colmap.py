"""Read a COLMAP project: images/ and a sparse model, with optional masks/, and depth/ or 3DGS's depths/."""

from functools import partial
from pathlib import Path

import numpy as np
from jaxtyping import Float

from endo4d.data import pixels
from endo4d.data.clip import is_held_out
from endo4d.data.footage import Footage, StoredPoses, choose_pinhole, find_frame_files, open_depth_maps, open_masks
from endo4d.data.images import open_image_files
from endo4d.data.layouts.colmap_model import read_model
from endo4d.data.layouts.one_camera import choose_shared_camera
from endo4d.data.layouts.options import LAYOUT_READING
from endo4d.data.numbering import find_child, index_by_frame_number, list_image_files
from endo4d.data.optics import Pinhole
from endo4d.data.options import ReadOptions
from endo4d.data.rigid import make_poses_from_quaternions
from endo4d.errors import Endo4dError


def matches(root: Path) -> bool:
    """Return whether the folder has images/ and a sparse model."""
    return bool(_find_model_folder(root) and find_child(root, "images"))


def _find_model_folder(root: Path) -> Path | None:
    sparse = find_child(root, "sparse") or find_child(find_child(root, "colmap"), "sparse")
    return next(
        (each for each in (find_child(sparse, "0"), sparse, root) if find_child(each, "cameras.bin", "cameras.txt")),
        None,
    )


def read(root: Path, options: ReadOptions, warnings: list[str]) -> Footage:
    """Read the registered frames with their poses. Depth maps that hold inverse depth become a prior with no scale."""
    model, folder = read_model(_find_model_folder(root) or root), find_child(root, "images") or root
    registered = {folder / image.name.replace("\\", "/"): image for image in model.images}
    if absent := [path for path in registered if not path.is_file()]:
        raise Endo4dError(absent[0], f"is missing, though {model.images_file.name} lists it", "add it")
    files = index_by_frame_number(sorted({*registered, *list_image_files(folder)}), folder, warnings)
    all_paths, requested = list(files.values()), options.positions(len(files))
    positions = np.array([position for position in requested if all_paths[position] in registered])
    if not len(positions):
        raise Endo4dError(model.images_file, "has no pose for any chosen frame", "choose others with --frames")
    if len(positions) < len(requested):
        warnings.append(
            f"{model.images_file}: {len(requested) - len(positions)} frames are not registered, and are left out"
        )
    images = open_image_files([all_paths[position] for position in positions], list(files), positions, options)
    image_records = [registered[all_paths[position]] for position in positions]

    if unknown := [image for image in image_records if image.camera not in model.cameras]:
        cause = f"gives {unknown[0].name} camera {unknown[0].camera}, which the model lacks"
        raise Endo4dError(model.images_file, cause, "export the whole model again")
    cameras, remedy = (
        [model.cameras[image.camera] for image in image_records],
        "run COLMAP with --ImageReader.single_camera 1",
    )
    view = choose_pinhole(
        images, partial(choose_shared_camera, cameras, model.images_file, remedy, warnings), options, warnings
    )
    stored = np.array([image.pose for image in image_records])
    to_camera = make_poses_from_quaternions(stored[:, [1, 2, 3, 0]], stored[:, 4:], positions, model.images_file)
    masks = find_frame_files(find_child(root, "masks"), images, warnings)
    paths = find_frame_files(find_child(root, "depth", "depths", "monodepth"), images, warnings)
    depth, prior = open_depth_maps(paths, images.size), None
    if depth:
        training = np.flatnonzero(~is_held_out(positions, options.holdout))
        checked = training[:: 1 + len(training) // LAYOUT_READING.depth_check_frames]
        correlations = [_correlate_with_points(paths[index], view, to_camera[index], model.points) for index in checked]
        if reason := _explain_inverse_depth(depth.subject, model.images_file.parent, correlations):
            warnings.append(f"{depth.subject}: it is taken as inverse depth, a prior with no scale, since {reason}")
            depth, prior = None, open_depth_maps(paths, images.size, partial(pixels.read_depth, inverse=True))
    return Footage(
        "COLMAP",
        images,
        view,
        StoredPoses(model.images_file, np.linalg.inv(to_camera)),
        open_masks(masks, images.size, options.mask_white or "tissue"),
        depth,
        prior=prior,
        points=model.points if len(model.points) else None,
    )


def _explain_inverse_depth(folder: Path, model: Path, correlations: list[float]) -> str | None:
    """Return why the maps in `folder` are taken as inverse depth, or None if they hold depth itself.

    Their `correlations` with the depth of the sparse points take precedence over the folder's name.
    """
    name, correlation = folder.name.lower(), np.median(correlations)
    if correlation < -LAYOUT_READING.min_depth_rank_correlation:
        return "its values fall as the model's points get farther"
    if name == "monodepth":
        return "its name says so"
    if name == "depths" and find_child(model, "depth_params.json"):
        return "the model has 3DGS's depth_params.json"
    if name == "depths" and correlation < LAYOUT_READING.min_depth_rank_correlation:
        return "3DGS keeps that under this name; if it holds depth itself, name it depth"
    return None


def _correlate_with_points(
    path: Path, view: Pinhole, to_camera: Float[np.ndarray, "4 4"], points: Float[np.ndarray, "n 3"]
) -> float:
    """Return the rank correlation of a map's values with the depth of the points in view; 0 if too few are in view."""
    size = view.camera.width, view.camera.height
    values = view.depth(pixels.resize_depth(pixels.read_depth(path), *size))
    with np.errstate(all="ignore"):
        projected, depth = view.camera.moved_to(np.linalg.inv(to_camera)).project(points)
    inside = (depth > 0) & ((projected >= 0) & (projected <= np.subtract(size, 1))).all(1)
    x, y = np.rint(projected[inside]).astype(int).T
    pairs = np.stack([values[y, x], depth[inside]])[:, values[y, x] > 0]
    if pairs.shape[1] < LAYOUT_READING.min_depth_check_points or not np.ptp(pairs, axis=1).all():
        return 0.0
    return float(np.corrcoef([np.sort(each).searchsorted(each) for each in pairs]).flat[1])
