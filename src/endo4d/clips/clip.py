"""What every reader returns."""

from dataclasses import dataclass, replace
from typing import Literal

import numpy as np
from jaxtyping import Bool, Float, Float32, Int, UInt8

from endo4d.geometry.camera import Camera

Unit = Literal["mm", "relative"]


@dataclass(frozen=True, eq=False)
class Clip:
    """Frames with their cameras. A frame's time is its position in the source."""

    color: UInt8[np.ndarray, "frame row col 3"]
    """sRGB."""
    tissue: Bool[np.ndarray, "frame row col"]
    """False on tools."""
    depth: Float32[np.ndarray, "frame row col"] | None
    """Along z, in `unit`; 0 = unknown."""
    unit: Unit
    """Of depth and poses; "mm" only when the scale was measured."""
    lens: Camera
    """Size and intrinsics; its pose is unused."""
    world_from_camera: Float[np.ndarray, "frame 4 4"]
    frames: Int[np.ndarray, " frame"]
    """Each frame's position in the source, from 0, rising."""
    depth_is_prior: bool = False
    """Depth was guessed from one image, so each frame holds only up to an affine map of disparity."""
    warnings: tuple[str, ...] = ()
    """What the reader assumed or found odd."""

    def __len__(self) -> int:
        return len(self.frames)

    def camera(self, index: int) -> Camera:
        return self.lens.moved_to(self.world_from_camera[index])

    def select(self, keep: Bool[np.ndarray, " frame"]) -> "Clip":
        return replace(
            self,
            color=self.color[keep],
            tissue=self.tissue[keep],
            depth=None if self.depth is None else self.depth[keep],
            world_from_camera=self.world_from_camera[keep],
            frames=self.frames[keep],
        )


def is_held_out(frames: Int[np.ndarray, " frame"], holdout: int) -> Bool[np.ndarray, " frame"]:
    """The field's split: with `holdout` 8, source positions 1, 9, 17, ...; with 0, none."""
    return frames % holdout == 1 if holdout else np.zeros(len(frames), bool)
