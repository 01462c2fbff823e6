"""Read and write the EndoNeRF layout: images/, images_right/, masks/, depth/ and poses_bounds.npy."""

from functools import partial
from pathlib import Path

import numpy as np
import tifffile
from PIL import Image

from endo4d.data import pixels
from endo4d.data.clip import DecodedClip, is_held_out
from endo4d.data.footage import (
    Footage,
    StoredPoses,
    choose_pinhole,
    find_frame_files,
    open_depth_maps,
    open_masks,
    open_right_images,
)
from endo4d.data.images import open_numbered_images
from endo4d.data.layouts.plain import add_right_eye
from endo4d.data.llff import make_pose_table, read_llff_intrinsics, read_pose_table
from endo4d.data.numbering import find_child, find_numbered_images, list_visible_files
from endo4d.data.optics import Pinhole, check_focal
from endo4d.data.options import ReadOptions
from endo4d.data.rigid import make_rigid_poses
from endo4d.errors import Endo4dError

POSE_FILES = ("poses_bounds.npy", "pose_bounds.npy")  # the data set's README has the second spelling


def matches(root: Path) -> bool:
    """Return whether the folder has images/ and an LLFF pose table."""
    return bool(find_child(root, *POSE_FILES) and find_child(root, "images"))


def read(root: Path, options: ReadOptions, warnings: list[str]) -> Footage:
    """Read the clip. The right eye is used only with `--calibration`, or beside given depth."""
    files, path = (
        find_numbered_images(find_child(root, "images") or root, warnings),
        find_child(root, *POSE_FILES) or root,
    )
    table, images = read_pose_table(path, files), open_numbered_images(files, options)
    right = None
    if options.stereo != "none" and (folder := find_child(root, "images_right")) and list_visible_files(folder):
        try:
            if options.calibration:
                images = add_right_eye(images, folder, "*", options, warnings)
            elif find_child(root, "depth"):
                right = open_right_images(find_frame_files(folder, images, warnings), images.size)
        except Endo4dError as error:
            warnings.append(f"{folder}: it is not used, since it {error.cause}")
    poses = StoredPoses(path, make_rigid_poses(table[images.positions], images.positions, path), axes=None)
    if options.calibration:
        view = choose_pinhole(images, None, options, warnings)
    else:
        training = images.positions[~is_held_out(images.positions, options.holdout)]
        lens = read_llff_intrinsics(table[training, :, 4], *images.size, options.focal, path, warnings)
        check_focal("--focal" if options.focal else path, lens.fx, images.size)
        view = Pinhole(lens, "from --focal" if options.focal else f"from {path.name}")

    def find_files(name: str) -> list[Path]:
        return find_frame_files(find_child(root, name), images, warnings)

    masks = open_masks(find_files("masks") or find_files("gt_masks"), images.size, options.mask_white or "tool")
    depth = open_depth_maps(find_files("depth"), images.size)
    prior = (
        None
        if depth
        else open_depth_maps(find_files("monodepth"), images.size, partial(pixels.read_depth, inverse=True))
    )
    return Footage("EndoNeRF", images, view, poses, masks, depth, prior=prior, right=right)


def write_endonerf(clip: DecodedClip, folder: str | Path) -> None:
    """Write a clip into a new or empty folder, with poses in OpenCV's axes and masks that are white on tools.

    The layout records no unit, so read millimetres back with `depth_scale=1`.
    """
    folder = Path(folder)
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise Endo4dError(folder, "is not an empty folder", "name a new one")
    if not np.isclose(clip.lens.fx, clip.lens.fy, rtol=1e-3):
        raise Endo4dError(folder, "the EndoNeRF layout has one focal length, but fx and fy differ", "resample the clip")

    def make_path(name: str, frame: int, suffix: str) -> Path:
        (folder / name).mkdir(parents=True, exist_ok=True)
        return folder / name / f"{frame:06}{suffix}"

    for index, frame in enumerate(clip.frames):
        Image.fromarray(clip.color[index]).save(make_path("images", frame, ".png"), compress_level=1)
        Image.fromarray(~clip.tissue[index] * np.uint8(255)).save(make_path("masks", frame, ".png"))
        if clip.depth is not None:
            depth = clip.depth[index]
            if clip.depth_is_prior:
                depth = np.divide(pixels.INVERSE_DEPTH_SCALE, depth, out=np.zeros_like(depth), where=depth > 0)
            tifffile.imwrite(make_path("monodepth" if clip.depth_is_prior else "depth", frame, ".tiff"), depth)
    far = np.ones(len(clip)) if clip.depth is None else clip.depth.max(axis=(1, 2))
    np.save(folder / POSE_FILES[0], make_pose_table(clip.lens, clip.world_from_camera, far))
