"""Reads and builds LLFF's `poses_bounds.npy`, which EndoNeRF-style clips have.

Each row is a 3x5 matrix [rotation | position | intrinsics], followed by the near and far bounds.
"""

from pathlib import Path

import numpy as np
from jaxtyping import Float

from endo4d.data.numbering import find_first_gap, guess_file_name
from endo4d.data.pixels import has_same_aspect
from endo4d.errors import Endo4dError
from endo4d.geometry.camera import Camera


def read_pose_table(path: Path, images: dict[int, Path]) -> Float[np.ndarray, "source_frame 3 5"]:
    """Return the 3x5 matrix of each image. The near and far bounds are dropped, since nothing is clipped to them."""
    try:
        table = np.atleast_2d(np.lib.format.open_memmap(path, mode="r"))  # cannot unpickle; reads only the header
    except Exception as error:  # a damaged header raises anything from EOFError to tokenize.TokenError
        raise Endo4dError(path, f"is truncated or not a plain NumPy array ({error})", "write it again") from error
    if table.ndim != 2 or table.shape[1] != 17 or table.dtype.kind not in "fiu":
        raise Endo4dError(path, f"holds {table.dtype} values of shape {table.shape}", "store N x 17 numbers")
    if len(table) != len(images):
        cause = f"has {len(table)} poses for {len(images)} images"
        if len(table) > len(images) and (gap := find_first_gap(list(images))) is not None:
            cause += f", and images/{guess_file_name(gap, images)} (frame {gap}) seems to be missing"
        raise Endo4dError(path, cause, "give one row for each image, and one image for each row")
    return np.array(table[:, :15], np.float64).reshape(-1, 3, 5)


def read_llff_intrinsics(
    columns: Float[np.ndarray, "frame 3"], width: int, height: int, focal: float | None, path: Path, warnings: list[str]
) -> Camera:
    """Return the camera from the matrices' last column: (height, width, focal), or Deform3DGS's (cy, cx, focal).

    `width` and `height` are the images', and `focal` is the user's, which overrides the file's.
    """
    if focal is None:
        remedy = "correct the file, or give the focal length in pixels with --focal"
        if not (np.isfinite(columns) & (columns > 0)).all():
            raise Endo4dError(path, "has a height, width or focal length that is not a positive number", remedy)
        if not np.allclose(columns, columns[0], rtol=0.01):
            raise Endo4dError(path, "its height, width or focal length changes between frames", remedy)
    rows, cols, stored_focal = map(float, columns[0])
    focal_px = focal or stored_focal
    centred = Camera(width, height, focal_px, focal_px, (width - 1) / 2, (height - 1) / 2)
    if (cols, rows) == (width, height):
        return centred

    off_centre = np.max(np.abs([cols / width - 0.5, rows / height - 0.5]))
    is_size = rows.is_integer() and cols.is_integer() and min(rows, cols) > 0
    # The numbers could be half the image size or the principal point. The focal length decides: few endoscopes see more
    # than 80 degrees across.
    could_be_centre = off_centre < 0.05 and stored_focal >= 0.6 * width
    if is_size and has_same_aspect((cols, rows), (width, height)) and not could_be_centre:
        if focal is None:
            focal_px *= width / cols
            warnings.append(
                f"{path}: written for {cols:g}x{rows:g} images, but these are {width}x{height}; "
                f"the focal length is scaled to {focal_px:.6g} px (--focal overrides it)"
            )
        return Camera(width, height, focal_px, focal_px, centred.cx, centred.cy)
    if off_centre < 0.25:
        warnings.append(
            f"{path}: its last column is read as Deform3DGS's (cy, cx, focal), so the principal point is "
            f"({cols:g}, {rows:g}) and the focal length {focal_px:.6g} px (--focal overrides it); "
            "such clips often need --mask-white tissue"
        )
        return Camera(width, height, focal_px, focal_px, cols, rows)
    if focal is None:
        raise Endo4dError(
            path,
            f"was written for {cols:g}x{rows:g} images, but these are {width}x{height}, which is another shape",
            f"correct the file, or give the focal length with --focal ({stored_focal:.6g} if they were only cropped)",
        )
    return centred


def make_pose_table(
    lens: Camera, world_from_camera: Float[np.ndarray, "frame 4 4"], far: Float[np.ndarray, " frame"]
) -> Float[np.ndarray, "frame 17"]:
    """Return the rows to store, in OpenCV's axes. An off-centre principal point is written in Deform3DGS's form."""
    centred = np.allclose((lens.cx, lens.cy), ((lens.width - 1) / 2, (lens.height - 1) / 2))
    matrices = np.empty((len(far), 3, 5))
    matrices[..., :4] = world_from_camera[:, :3]
    matrices[..., 4] = (lens.height, lens.width, lens.fx) if centred else (lens.cy, lens.cx, lens.fx)
    return np.column_stack([matrices.reshape(-1, 15), np.zeros(len(far)), far])
