"""COLMAP: images/ and a sparse model, with optional masks/ and depth/."""

from pathlib import Path

import numpy as np

from endo4d.data.footage import Footage, StoredPoses, depth_layer, files_for, mask_layer, view_of
from endo4d.data.images import chosen_files
from endo4d.data.layouts.colmap_model import read_model
from endo4d.data.numbering import child, image_paths, numbered
from endo4d.data.options import ReadOptions
from endo4d.data.rigid import quaternion_poses
from endo4d.errors import Endo4dError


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

    cameras = [model.cameras.get(image.camera) for image in views]
    first = cameras[0]
    if first is None or not all(
        each and np.allclose(each.left.matrix, first.left.matrix, rtol=0.01) for each in cameras
    ):
        remedy = "run COLMAP with --ImageReader.single_camera 1"
        raise Endo4dError(model.images_file, "its frames do not share one camera", remedy)
    stored = np.array([image.pose for image in views])
    to_camera = quaternion_poses(stored[:, [1, 2, 3, 0]], stored[:, 4:], positions, model.images_file)
    masks = files_for(child(root, "masks"), images, warnings)
    return Footage(
        "COLMAP",
        images,
        view_of(images, lambda: first, options, warnings),
        StoredPoses(model.images_file, np.linalg.inv(to_camera)),
        mask_layer(masks, images.size, options.mask_white or "tissue"),
        depth_layer(files_for(child(root, "depth", "depths"), images, warnings), images.size),
        points=model.points if len(model.points) else None,
    )
