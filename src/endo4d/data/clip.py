"""The decoded clip, which `load.py` produces and every estimator and the fit work on."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
from jaxtyping import Bool, Float, Float32, Int, UInt8

from endo4d.data.lens import StoredEye, stored_to_pinhole
from endo4d.data.provenance import LengthUnit, Provenance, Unit
from endo4d.geometry.camera import Camera
from endo4d.imaging.points import rescale_pixels
from endo4d.imaging.sampling import resize

_PER_FRAME_FIELDS = (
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
    """Frames with their pinhole cameras, at the working size. For stereo, the camera is the rectified left eye."""

    color: UInt8[np.ndarray, "frame row col 3"]
    """The frames, in sRGB."""
    tissue: Bool[np.ndarray, "frame row col"]
    """True on tissue; False on tools and outside the field of view. Frames without masks may share one, read-only."""
    depth: Float32[np.ndarray, "frame row col"] | None
    """Depth along z, in `unit`; 0 = unknown. While a fit trains, a guess may be smaller than the frames, so training
    reads it through `depth_at`."""
    unit: Unit
    lens: Camera
    """The image size and intrinsics; its pose is unused."""
    world_from_camera: Float[np.ndarray, "frame 4 4"]
    frames: Int[np.ndarray, " frame"]
    """Each frame's position in the source, counted from 0, in increasing order."""
    depth_is_prior: bool = False
    """Whether depth is monocular, with no scale. Without parallax, inverse depth also has an unknown offset."""
    warnings: tuple[str, ...] = ()
    """What the reader assumed or found odd."""
    confidence: UInt8[np.ndarray, "frame row col"] | None = None
    """The confidence in each depth, from 0 to 255. Without it, all known depth has equal weight."""
    right: UInt8[np.ndarray, "frame row col 3"] | None = None
    """The right eye's frames, rectified."""
    baseline: float | None = None
    """The right eye's offset along x: in mm from a calibration, or in `unit` once depth was checked against it."""
    seconds: Float[np.ndarray, " frame"] | None = None
    """Timestamps, where the source has them."""
    clock: Float[np.ndarray, " frame"] | None = None
    """Each frame's time in typical frame periods, if the timestamps are uneven. Read it through `times`."""
    source_lens: Camera | None = None
    """The same camera at the source's size, if that is not the working size."""
    points: Float[np.ndarray, "point 3"] | None = None
    """Sparse points in the world, from structure from motion."""
    has_masks: bool = True
    """Whether `tissue` excludes tools. If not, tools are still to be found."""
    has_poses: bool = True
    """Whether the poses are known. If not, they are identities that stand in for estimates."""
    rigid: bool = False
    """Whether the data set says that nothing in the scene moves."""
    is_prepared: bool = False
    """Whether `prepare` wrote the source, so that its inputs are already estimated and perhaps corrected."""
    is_part: bool = False
    """Whether the clip is one window of a longer source."""
    aperture: Bool[np.ndarray, "row col"] | None = None
    """A mask of the field of view, where that is known to be smaller than the image."""
    about: Mapping[str, str] = field(default_factory=dict)
    """Where each input came from, in words. They are only shown; decisions read `provenance`."""
    provenance: Provenance = field(default_factory=Provenance)
    tracks: Float32[np.ndarray, "frame track 2"] | None = None
    """Point tracks that the user supplied, in pixels; NaN where a point is not seen."""

    stored_eye: StoredEye | None = None
    """How the source's frames were undistorted and rectified, if they were."""
    deformation: Float32[np.ndarray, "frame r c"] | None = None
    """A coarse map of the flow that a rigid scene leaves unexplained, as a fraction of the longer side.

    Only clips whose depth comes from parallax have it.
    """

    def __len__(self) -> int:
        return len(self.frames)

    @property
    def times(self) -> Float[np.ndarray, " frame"]:
        """Each frame's time in typical frame periods. It differs from `frames` only if the timestamps are uneven."""
        return self.frames.astype(np.float64) if self.clock is None else self.clock

    @property
    def length_unit(self) -> LengthUnit:
        """The unit of lengths in any direction, which also depends on whether the focal length was assumed."""
        return self.provenance.length_unit(self.unit)

    @property
    def has_measured_depth(self) -> bool:
        """Whether there is depth that is more than a monocular prior."""
        return self.depth is not None and not self.depth_is_prior

    @property
    def depth_is_guess(self) -> bool:
        """Whether depth is a monocular prior that parallax has not corrected."""
        return self.depth_is_prior and self.provenance.parallax is None

    @property
    def field_of_view(self) -> Bool[np.ndarray, "row col"]:
        """The `aperture`, or the whole image if there is none."""
        return np.ones(self.tissue.shape[1:], bool) if self.aperture is None else self.aperture

    @property
    def camera_moves(self) -> bool:
        """Whether any pose differs from the first."""
        return not np.allclose(self.world_from_camera, self.world_from_camera[0], rtol=0, atol=1e-9)

    def from_stored(self, pixels: Float[np.ndarray, "*n 2"]) -> Float32[np.ndarray, "*n 2"]:
        """Convert (x, y) in the source's frames as they are stored to this clip's pixels."""
        lens = self.source_lens or self.lens
        pinhole = stored_to_pinhole(self.stored_eye, lens, pixels)
        return rescale_pixels(pinhole, (lens.width, lens.height), (self.lens.width, self.lens.height))

    def camera(self, index: int) -> Camera:
        """Return the posed camera of the frame at `index`."""
        return self.lens.moved_to(self.world_from_camera[index])

    def depth_at(self, index: int) -> Float32[np.ndarray, "row col"]:
        """Return the depth of the frame at `index`, at the frame's size."""
        assert self.depth is not None
        depth = self.depth[index]
        return depth if depth.shape == self.tissue.shape[1:] else resize(depth, self.lens.width, self.lens.height)

    @cached_property
    def distances(self) -> Float[np.ndarray, " frame"]:
        """Each frame's median tissue depth. A frame without any takes the others' median, so some frame needs depth."""
        depths = map(self.depth_at, range(len(self)))
        known = (depth[tissue & (depth > 0)][::16] for depth, tissue in zip(depths, self.tissue, strict=True))
        medians = np.array([np.median(values) if len(values) else np.nan for values in known], float)
        return np.where(np.isnan(medians), np.nanmedian(medians), medians)

    def select(self, keep: Bool[np.ndarray, " frame"]) -> "DecodedClip":
        """Return the clip with only the frames where `keep` is true."""
        if keep.all():
            return self
        return replace(
            self, **{name: part[keep] for name in _PER_FRAME_FIELDS if (part := getattr(self, name)) is not None}
        )

    def sample_indices(self, max_count: int) -> Int[np.ndarray, " n"]:
        """Return the indices of at most `max_count` frames, evenly spaced from the first to the last."""
        return np.unique(np.linspace(0, len(self) - 1, max_count).round().astype(int))

    def with_notes(self, *warnings: str, **about: str) -> "DecodedClip":
        """Return a copy with these warnings added, without duplicates, and these entries of `about` set."""
        return replace(self, warnings=tuple(dict.fromkeys((*self.warnings, *warnings))), about={**self.about, **about})


def is_held_out(frames: Int[np.ndarray, " frame"], holdout: int) -> Bool[np.ndarray, " frame"]:
    """Return which frames are held out. As is usual, `holdout` 8 gives positions 1, 9, 17, ...; 0 gives none."""
    return frames % holdout == 1 if holdout else np.zeros(len(frames), bool)
