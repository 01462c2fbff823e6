"""What every reader returns."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
from jaxtyping import Bool, Float, Float32, Int, UInt8

from endo4d.data.lens import StoredEye, to_pinhole
from endo4d.data.provenance import LengthUnit, Provenance, Unit
from endo4d.geometry.camera import Camera
from endo4d.imaging.sampling import rescaled

_PER_FRAME = (
    "color",
    "tissue",
    "depth",
    "world_from_camera",
    "frames",
    "confidence",
    "right",
    "seconds",
    "clock",
    "tracks",
    "deformation",
)


@dataclass(frozen=True, eq=False)
class DecodedClip:
    """Frames with their pinhole cameras, at the working size. For stereo, of the rectified left eye."""

    color: UInt8[np.ndarray, "frame row col 3"]
    """sRGB."""
    tissue: Bool[np.ndarray, "frame row col"]
    """False on tools and outside the field of view."""
    depth: Float32[np.ndarray, "frame row col"] | None
    """Along z, in `unit`; 0 = unknown."""
    unit: Unit
    lens: Camera
    """Size and intrinsics; its pose is unused."""
    world_from_camera: Float[np.ndarray, "frame 4 4"]
    frames: Int[np.ndarray, " frame"]
    """Each frame's position in the source, from 0, rising."""
    depth_is_prior: bool = False
    """Depth has no scale. Unless it is from parallax, each frame holds only up to an affine map of disparity."""
    warnings: tuple[str, ...] = ()
    """What the reader assumed or found odd."""
    confidence: UInt8[np.ndarray, "frame row col"] | None = None
    """In depth, from 0 to 255; with none, all known depth counts alike."""
    right: UInt8[np.ndarray, "frame row col 3"] | None = None
    """The right eye, rectified."""
    baseline: float | None = None
    """The right eye lies this far along x: in mm from a calibration, or in `unit` once depth has been checked by it."""
    seconds: Float[np.ndarray, " frame"] | None = None
    """Timestamps, where the source has them."""
    clock: Float[np.ndarray, " frame"] | None = None
    """See `times`."""
    source_lens: Camera | None = None
    """The same view at the source's size, if that is not the working size."""
    points: Float[np.ndarray, "point 3"] | None = None
    """Sparse points in the world, from structure from motion."""
    has_masks: bool = True
    """If not, tools are still to be found."""
    has_poses: bool = True
    """If not, the poses are identities that stand in for estimates."""
    rigid: bool = False
    """The data set says that nothing in the scene moves."""
    is_prepared: bool = False
    """Its parts were estimated, and perhaps corrected, before."""
    is_part: bool = False
    """It is one window of a longer source."""
    aperture: Bool[np.ndarray, "row col"] | None = None
    """The field of view, where it is known to be less than the image."""
    about: Mapping[str, str] = field(default_factory=dict)
    """Where each part came from, in words. Nothing is decided by them."""
    provenance: Provenance = field(default_factory=Provenance)
    tracks: Float32[np.ndarray, "frame track 2"] | None = None
    """The user's own, in pixels; NaN where a point is not seen."""

    stored_eye: StoredEye | None = None
    """How the source's frames were undistorted and rectified, if they were."""
    deformation: Float32[np.ndarray, "frame r c"] | None = None
    """With parallax, and coarse: how far tissue moves beyond a rigid scene's flow, in shares of the longer side."""

    def __len__(self) -> int:
        return len(self.frames)

    @property
    def times(self) -> Float[np.ndarray, " frame"]:
        """The model's time, in frames of the usual length. It differs from `frames` only when they are uneven."""
        return self.frames.astype(np.float64) if self.clock is None else self.clock

    @property
    def length_unit(self) -> LengthUnit:
        return self.provenance.length_unit(self.unit)

    @property
    def has_measured_depth(self) -> bool:
        return self.depth is not None and not self.depth_is_prior

    @property
    def depth_is_guess(self) -> bool:
        """A prior that parallax has not put right."""
        return self.depth_is_prior and self.provenance.parallax is None

    @property
    def camera_moves(self) -> bool:
        return not np.allclose(self.world_from_camera, self.world_from_camera[0], rtol=0, atol=1e-9)

    def from_stored(self, pixels: Float[np.ndarray, "*n 2"]) -> Float32[np.ndarray, "*n 2"]:
        """Return the clip's pixels for (x, y) of the source's frames as they are stored."""
        lens = self.source_lens or self.lens
        pinhole = to_pinhole(self.stored_eye, lens, pixels)
        return rescaled(pinhole, (lens.width, lens.height), (self.lens.width, self.lens.height))

    def camera(self, index: int) -> Camera:
        return self.lens.moved_to(self.world_from_camera[index])

    @cached_property
    def distances(self) -> Float[np.ndarray, " frame"]:
        """The tissue's median depth; where a frame has none, the others'. Some frame must."""
        assert self.depth is not None
        known = (depth[tissue & (depth > 0)][::16] for depth, tissue in zip(self.depth, self.tissue, strict=True))
        medians = np.array([np.median(values) if len(values) else np.nan for values in known], float)
        return np.where(np.isnan(medians), np.nanmedian(medians), medians)

    def select(self, keep: Bool[np.ndarray, " frame"]) -> "DecodedClip":
        if keep.all():
            return self
        return replace(self, **{name: part[keep] for name in _PER_FRAME if (part := getattr(self, name)) is not None})

    def spread(self, most: int) -> Int[np.ndarray, " n"]:
        """Indices of frames that lie evenly from the first to the last."""
        return np.unique(np.linspace(0, len(self) - 1, most).round().astype(int))

    def noting(self, *warnings: str, **about: str) -> "DecodedClip":
        return replace(self, warnings=tuple(dict.fromkeys((*self.warnings, *warnings))), about={**self.about, **about})


def is_held_out(frames: Int[np.ndarray, " frame"], holdout: int) -> Bool[np.ndarray, " frame"]:
    """The field's split: with `holdout` 8, source positions 1, 9, 17, ...; with 0, none."""
    return frames % holdout == 1 if holdout else np.zeros(len(frames), bool)
