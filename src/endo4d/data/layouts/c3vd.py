"""C3VD: N_color.png, NNNN_depth.tiff and pose.txt, through an omnidirectional lens."""

from pathlib import Path

from endo4d.data.calibration import read_calibration
from endo4d.data.footage import Footage, StoredPoses, depth_layer, files_for, view_of
from endo4d.data.images import image_files
from endo4d.data.numbering import by_frame_number, child, image_paths, paired_files
from endo4d.data.optics import Calibration, Lens
from endo4d.data.options import ReadOptions
from endo4d.data.rigid import rigid_poses
from endo4d.data.text import number_table
from endo4d.errors import Endo4dError

MM_PER_DEPTH = 100 / 65535
_TERMS = 769.2436, -8.12770624e-4, 6.25674245e-7, -1.19662182e-9, 0.999986882, 0.002882738, -0.002963165
FIRST_RELEASE = Calibration(
    Path("C3VD's published calibration"),
    Lens(_TERMS[0], _TERMS[0], 679.544839, 543.975888, _TERMS, "omnidirectional"),
    size=(1350, 1080),
)


def matches(root: Path) -> bool:
    return bool(child(root, "pose.txt") and child(root, "*_color.png", "rgb"))


def read(root: Path, options: ReadOptions, warnings: list[str]) -> Footage:
    later = child(root, "rgb")
    images = image_files(by_frame_number(later or root, warnings, "*" if later else "*_color"), options)
    own = child(root, "*omnidirectional*values.txt") or child(root.resolve().parent, "*omnidirectional*values.txt")
    if later and not (own or options.calibration):
        remedy = "give --calibration a text file of: width height cx cy a0 a2 a3 a4 c d e"
        raise Endo4dError(root, "is from a later C3VD release, whose lens is not the first's", remedy)
    view = view_of(images, lambda: read_calibration(own) if own else FIRST_RELEASE, options, warnings)

    path, numbers = child(root, "pose.txt") or root, [images.numbers[position] for position in images.positions]
    table = number_table(path, 16, "the 16 numbers of one pose").reshape(-1, 4, 4)
    if numbers[-1] >= len(table):
        raise Endo4dError(path, f"has {len(table)} poses, so none for frame {numbers[-1]}", "choose fewer --frames")
    if table[:, 3, :3].any() or not table[:, :3, 3].any():  # as issued, the position comes last
        table = table.mT
    poses = StoredPoses(path, rigid_poses(table[numbers], images.positions, path), mm_per_unit=1)

    if image_paths(root, "*_depth"):
        paths = paired_files(root, images.numbers, images.positions, warnings, "*_depth")
    else:
        paths = files_for(child(root, "depth"), images, warnings)
    depth = depth_layer(paths, images.size)
    return Footage("C3VD", images, view, poses, depth=depth, mm_per_depth=MM_PER_DEPTH, rigid=not later)
