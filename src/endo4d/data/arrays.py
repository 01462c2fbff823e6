"""The public `Clip`, for frames that a program already holds in memory, and its conversion to `Footage`."""

from dataclasses import KW_ONLY, dataclass
from pathlib import Path

import numpy as np
from jaxtyping import Bool, Float, UInt8

from endo4d.data.footage import Footage, MapSeries, StoredPoses, choose_pinhole
from endo4d.data.images import Images, check_frame_count
from endo4d.data.optics import Calibration, Lens
from endo4d.data.options import ReadOptions
from endo4d.data.rigid import make_rigid_poses
from endo4d.errors import Endo4dError
from endo4d.geometry.camera import Camera

ARRAYS = "<arrays>"
"""The name that a run records as its source when it was given arrays."""


@dataclass(frozen=True, eq=False)
class Clip:
    """Frames from a pinhole camera. What is left out is estimated, as for a video."""

    color: UInt8[np.ndarray, "frame row col 3"]
    """The frames, in sRGB."""
    _: KW_ONLY
    camera: Camera | None = None
    """The image size and intrinsics; its pose is unused."""
    tissue: Bool[np.ndarray, "frame row col"] | None = None
    """True on tissue, and False on tools."""
    depth: Float[np.ndarray, "frame row col"] | None = None
    """Depth along z; 0 or NaN where unknown."""
    mm_per_unit: float | None = None
    """Millimetres per unit of `depth` and of the poses. Without it, lengths are relative."""
    world_from_camera: Float[np.ndarray, "frame 4 4"] | None = None
    """The camera poses, in OpenCV's axes."""
    seconds: Float[np.ndarray, " frame"] | None = None
    """Each frame's timestamp; they must increase."""

    def __post_init__(self) -> None:
        shape = np.shape(self.color)
        if len(shape) != 4 or shape[3] != 3 or 0 in shape or np.asarray(self.color).dtype != np.uint8:
            cause = f"is {np.asarray(self.color).dtype} {shape}"
            raise Endo4dError("color", cause, "give RGB as uint8, of shape (frames, rows, columns, 3)")
        shapes = {"tissue": shape[:3], "depth": shape[:3], "world_from_camera": (shape[0], 4, 4), "seconds": shape[:1]}
        for name, wanted in shapes.items():
            if (given := getattr(self, name)) is not None and np.shape(given) != wanted:
                raise Endo4dError(name, f"has shape {np.shape(given)}", f"give {wanted}, to match color")
        if self.tissue is not None and np.asarray(self.tissue).dtype != bool:
            raise Endo4dError("tissue", "is not boolean", "give True on tissue and False on tools")
        if self.seconds is not None and not (np.isfinite(self.seconds).all() and (np.diff(self.seconds) > 0).all()):
            raise Endo4dError("seconds", "do not rise", "give each frame a later time than the one before")
        if self.mm_per_unit is not None and not (self.depth is not None and 1e-9 <= self.mm_per_unit <= 1e9):
            raise Endo4dError("mm_per_unit", "needs depth and a positive value", "give both, or leave it out")
        if (lens := self.camera) and not (
            min(lens.fx, lens.fy) > 0 and np.isfinite([lens.fx, lens.fy, lens.cx, lens.cy]).all()
        ):
            raise Endo4dError("camera", "has a focal length or principal point that cannot be", "give them in pixels")

    def __str__(self) -> str:
        return ARRAYS


def read_arrays(arrays: Clip, options: ReadOptions, warnings: list[str]) -> Footage:
    """Wrap the arrays as `Footage`, as a layout's reader does for files."""
    subject, (count, height, width, _) = Path(ARRAYS), np.shape(arrays.color)
    positions = options.positions(count)
    check_frame_count(subject, len(positions))
    images = Images(
        subject,
        range(count),
        positions,
        (width, height),
        lambda indices: ((np.ascontiguousarray(arrays.color[positions[index]]),) for index in indices),
        f"{count} frames",
        seconds=None if arrays.seconds is None else np.asarray(arrays.seconds, float)[positions],
    )

    def wrap_maps(maps: np.ndarray | None, dtype: type) -> MapSeries | None:
        if maps is None:
            return None
        return MapSeries(
            subject, lambda indices: (np.nan_to_num(np.array(maps[positions[i]], dtype)) for i in indices), "given"
        )

    def make_calibration() -> Calibration:
        lens = arrays.camera
        assert lens
        return Calibration(subject, Lens(lens.fx, lens.fy, lens.cx, lens.cy), size=(lens.width, lens.height))

    poses = None
    if arrays.world_from_camera is not None:
        poses = StoredPoses(
            subject, make_rigid_poses(np.asarray(arrays.world_from_camera)[positions], positions, subject)
        )
    view = choose_pinhole(images, make_calibration if arrays.camera else None, options, warnings)
    masks, depth = wrap_maps(arrays.tissue, bool), wrap_maps(arrays.depth, np.float32)
    return Footage("arrays", images, view, poses, masks, depth, arrays.mm_per_unit)
