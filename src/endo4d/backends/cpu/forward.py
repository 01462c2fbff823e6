"""The CPU renderer's forward pass (project, bin, composite) on NumPy arrays, for callers without PyTorch too."""

import numpy as np
from jaxtyping import Float32, UInt64

from endo4d.backends.cpu.binning import Bins, bin_splats
from endo4d.backends.cpu.composite import composite
from endo4d.backends.cpu.project import project
from endo4d.backends.cpu.simd.launch import aligned_empty, launch
from endo4d.backends.gaussians import COLUMNS, MIN_COVERAGE, PLANES, RowArray, pack_view
from endo4d.geometry.camera import Camera


def render_planes(rows: RowArray, camera: Camera) -> Float32[np.ndarray, "5 row col"]:
    """Return the image of Gaussians without harmonics. Colour is divided by coverage wherever anything is drawn."""
    if rows.shape[1:] != (COLUMNS,):
        raise ValueError(f"expected rows of {COLUMNS}, got {rows.shape}")
    return blend_splats(*to_splats(np.ascontiguousarray(rows, np.float32), camera), camera, MIN_COVERAGE)[0]


def to_splats(
    rows: RowArray, camera: Camera, *, in_place: bool = False, for_backward: bool = False
) -> tuple[RowArray, Bins]:
    """Project the Gaussians, and return their splats and the tiles that these touch.

    With `in_place`, the splats overwrite `rows`, which saves a pass over memory.
    """
    splats, boxes = rows if in_place else aligned_empty(*rows.shape), np.empty((5, len(rows)), np.float32)
    launch(project, rows, pack_view(camera), splats, boxes)
    return splats, bin_splats(boxes, camera.width, camera.height, for_backward=for_backward)


def blend_splats(
    splats: RowArray, bins: Bins, camera: Camera, coverage_floor: float
) -> tuple[Float32[np.ndarray, "5 row col"], UInt64[np.ndarray, " pair"]]:
    """Composite the splats. Return the image, and for the backward pass the blocks that each pair visited."""
    visited, image = np.empty(len(bins.members), np.uint64), aligned_empty(PLANES, camera.height, camera.width)
    launch(composite, splats, bins.starts, bins.members, coverage_floor, visited, image)
    return image, visited
