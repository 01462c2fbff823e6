"""Read the C3VD colonoscopy layout: N_color.png, NNNN_depth.tiff and pose.txt, seen through an omnidirectional lens."""

from pathlib import Path

from endo4d.data.calibration import omnidirectional, read_calibration
from endo4d.data.footage import Footage, StoredPoses, choose_pinhole, find_frame_files, open_depth_maps
from endo4d.data.images import Images, open_numbered_images
from endo4d.data.numbering import find_child, find_numbered_images, list_image_files, pair_files_with_frames
from endo4d.data.options import ReadOptions
from endo4d.data.rigid import make_rigid_poses
from endo4d.data.text import read_number_table
from endo4d.errors import Endo4dError

MM_PER_DEPTH = 100 / 65535
"""The 16-bit depth maps span 100 mm."""
FIRST_RELEASE_CALIBRATION = omnidirectional.from_row(
    Path("C3VD's published calibration"), omnidirectional.FIRST_RELEASE_ROW
)
_FIRST_LENS_FILE = "*omnidirectional*values.txt"
_LATER_LENS_FILE = "camera_intrinsics.txt"


def matches(root: Path) -> bool:
    """Return whether the folder has C3VD's frames, and either its poses or, for a still camera, its kind of lens."""
    if not find_child(root, "*_color.png", "rgb"):
        return False
    return bool(find_child(root, "pose.txt")) or _is_omnidirectional(_find_lens_file(root))


def _find_lens_file(root: Path) -> Path | None:
    # Both releases may lie in one folder, and each must get its own lens.
    in_parent = find_child(
        root.resolve().parent,
        *((_LATER_LENS_FILE, _FIRST_LENS_FILE) if find_child(root, "rgb") else (_FIRST_LENS_FILE,)),
    )
    return find_child(root, _LATER_LENS_FILE, _FIRST_LENS_FILE) or in_parent


def _is_omnidirectional(path: Path | None) -> bool:
    """Check the lens model, since other data sets also have rgb/ and camera_intrinsics.txt, with another depth unit."""
    try:
        return path is not None and read_calibration(path, stereo=False).left.model == "omnidirectional"
    except Endo4dError:  # the plain reader will then report what is wrong with the file
        return False


def read(root: Path, options: ReadOptions, warnings: list[str]) -> Footage:
    """Read a sequence of the first release, or of a later one, which keeps its frames in rgb/."""
    rgb_folder = find_child(root, "rgb")
    images = open_numbered_images(
        find_numbered_images(rgb_folder or root, warnings, "*" if rgb_folder else "*_color"), options
    )
    lens_file = _find_lens_file(root)
    if rgb_folder and not (lens_file or options.calibration):
        remedy = f"put its {_LATER_LENS_FILE} in the folder or beside it, or give that to --calibration"
        raise Endo4dError(root, "is from a later C3VD release, whose lens is not the first's", remedy)
    view = choose_pinhole(
        images, lambda: read_calibration(lens_file) if lens_file else FIRST_RELEASE_CALIBRATION, options, warnings
    )
    poses = _read_poses(path, images) if (path := find_child(root, "pose.txt")) else None

    if list_image_files(root, "*_depth"):
        paths = pair_files_with_frames(root, images.numbers, images.positions, warnings, "*_depth")
    else:
        paths = find_frame_files(find_child(root, "depth"), images, warnings)
    depth = open_depth_maps(paths, images.size)
    return Footage("C3VD", images, view, poses, depth=depth, mm_per_depth=MM_PER_DEPTH, rigid=not rgb_folder)


def _read_poses(path: Path, images: Images) -> StoredPoses:
    numbers = [images.numbers[position] for position in images.positions]
    table = read_number_table(path, 16, "the 16 numbers of one pose").reshape(-1, 4, 4)
    if numbers[-1] >= len(table):
        raise Endo4dError(path, f"has {len(table)} poses, so none for frame {numbers[-1]}", "choose fewer --frames")
    if table[:, 3, :3].any() or not table[:, :3, 3].any():  # C3VD lists each matrix by columns
        table = table.mT
    return StoredPoses(path, make_rigid_poses(table[numbers], images.positions, path), mm_per_unit=1)
