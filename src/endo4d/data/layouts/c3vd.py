"""C3VD: N_color.png, NNNN_depth.tiff and pose.txt, through an omnidirectional lens."""

from pathlib import Path

from endo4d.data.calibration import omnidirectional, read_calibration
from endo4d.data.footage import Footage, StoredPoses, depth_layer, files_for, view_of
from endo4d.data.images import Images, image_files
from endo4d.data.numbering import by_frame_number, child, image_paths, paired_files
from endo4d.data.options import ReadOptions
from endo4d.data.rigid import rigid_poses
from endo4d.data.text import number_table
from endo4d.errors import Endo4dError

MM_PER_DEPTH = 100 / 65535
FIRST_RELEASE = omnidirectional.from_row(Path("C3VD's published calibration"), omnidirectional.FIRST_RELEASE)
_VALUES, _LATER_VALUES = "*omnidirectional*values.txt", "camera_intrinsics.txt"


def matches(root: Path) -> bool:
    """Recognise a sequence by its frames, with its poses or, as a still camera has none, with C3VD's kind of lens."""
    if not child(root, "*_color.png", "rgb"):
        return False
    return bool(child(root, "pose.txt")) or _is_omnidirectional(_lens_file(root))


def _lens_file(root: Path) -> Path | None:
    # Both releases may lie in one folder, and each must get its own lens.
    above = child(root.resolve().parent, *((_LATER_VALUES, _VALUES) if child(root, "rgb") else (_VALUES,)))
    return child(root, _LATER_VALUES, _VALUES) or above


def _is_omnidirectional(path: Path | None) -> bool:
    """Others also write rgb/ and camera_intrinsics.txt, and their depth is not in C3VD's unit."""
    try:
        return path is not None and read_calibration(path, stereo=False).left.model == "omnidirectional"
    except Endo4dError:  # as a plain folder's calibration, it is then refused
        return False


def read(root: Path, options: ReadOptions, warnings: list[str]) -> Footage:
    later = child(root, "rgb")
    images = image_files(by_frame_number(later or root, warnings, "*" if later else "*_color"), options)
    own = _lens_file(root)
    if later and not (own or options.calibration):
        remedy = f"put its {_LATER_VALUES} in the folder or beside it, or give that to --calibration"
        raise Endo4dError(root, "is from a later C3VD release, whose lens is not the first's", remedy)
    view = view_of(images, lambda: read_calibration(own) if own else FIRST_RELEASE, options, warnings)
    poses = _read_poses(path, images) if (path := child(root, "pose.txt")) else None

    if image_paths(root, "*_depth"):
        paths = paired_files(root, images.numbers, images.positions, warnings, "*_depth")
    else:
        paths = files_for(child(root, "depth"), images, warnings)
    depth = depth_layer(paths, images.size)
    return Footage("C3VD", images, view, poses, depth=depth, mm_per_depth=MM_PER_DEPTH, rigid=not later)


def _read_poses(path: Path, images: Images) -> StoredPoses:
    numbers = [images.numbers[position] for position in images.positions]
    table = number_table(path, 16, "the 16 numbers of one pose").reshape(-1, 4, 4)
    if numbers[-1] >= len(table):
        raise Endo4dError(path, f"has {len(table)} poses, so none for frame {numbers[-1]}", "choose fewer --frames")
    if table[:, 3, :3].any() or not table[:, :3, 3].any():  # as issued, the position comes last
        table = table.mT
    return StoredPoses(path, rigid_poses(table[numbers], images.positions, path), mm_per_unit=1)
