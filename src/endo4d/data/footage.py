"""`Footage`, which every layout's reader returns: a source's inputs and their conventions, not yet decoded.

A layout is an arrangement of files, such as a public data set's. The functions here help its reader to assemble the
`Footage`, and `load.py` decodes that into a `DecodedClip`.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np
from jaxtyping import Float, Float32, Int

from endo4d.data import pixels
from endo4d.data.calibration import read_calibration
from endo4d.data.decode import read_in_parallel
from endo4d.data.images import Images, Indices
from endo4d.data.interlacing import scale_calibration_to_full_height
from endo4d.data.numbering import list_visible_files, pair_files_with_frames
from endo4d.data.optics import Calibration, Pinhole, make_assumed_pinhole, make_calibrated_pinhole
from endo4d.data.options import ReadOptions
from endo4d.data.provenance import Parallax
from endo4d.data.rig.readings import crop_rig
from endo4d.errors import Endo4dError
from endo4d.source_flags import FrameRange, MaskWhite, PoseAxes


@dataclass(frozen=True, eq=False)
class MapSeries:
    """One map (such as a mask or depth) per chosen frame, read on demand, at any size with the images' aspect ratio."""

    subject: Path
    """The file or folder that messages name."""
    read: Callable[[Indices], Iterator[np.ndarray]]
    """Yields the maps at increasing indices into the chosen frames."""
    about: str
    """Where the maps came from, in words."""
    recorded: bool = True
    """Whether the maps lie on the recorded images' pixel grid, and so must be undistorted as those are."""
    white: MaskWhite | None = None
    """For masks from files, what white was taken to mean."""

    @classmethod
    def of_files(cls, paths: Sequence[Path], read: Callable[[Path], np.ndarray], about: str = "") -> "MapSeries":
        """Return the series that decodes one of `paths` for each frame, with `read`."""
        pairing = f"{paths[0].parent.name}/{paths[0].name} goes with the first frame"
        return cls(
            paths[0].parent, lambda indices: read_in_parallel(lambda i: read(paths[i]), indices), about + pairing
        )

    def only(self, keep: Int[np.ndarray, " kept"]) -> "MapSeries":
        """Return the series of the frames at the indices `keep`."""
        return replace(self, read=lambda indices: self.read(keep[list(indices)]))


@dataclass(frozen=True, eq=False)
class StoredPoses:
    """The camera poses that came with a source."""

    subject: Path
    world_from_camera: Float[np.ndarray, "frame 4 4"]
    """The poses of the physical left camera, before rectifying, in the file's own axes and unit."""
    axes: PoseAxes | None = "opencv"
    """The convention for the camera's axes; None if the format does not say."""
    mm_per_unit: float | None = None
    """Millimetres per unit of translation; None if the poses share the depth's unit."""
    are_estimated: bool = False
    """Whether `prepare` estimated the poses, so that they hold no more information than the images do."""
    leave_motion_open: bool = False
    """Whether motion that all the tissue shares may as well be the camera's as the tissue's."""


@dataclass(eq=False)
class Footage:
    """A source as its reader found it: the images, the pinhole camera, and whichever other inputs it has."""

    layout: str
    """The name of the source's format, to show."""
    images: Images
    view: Pinhole
    poses: StoredPoses | None = None
    masks: MapSeries | None = None
    """The masks, which are True on tissue."""
    depth: MapSeries | None = None
    """Measured depth in the stored unit; 0 = unknown."""
    mm_per_depth: float | None = None
    """Millimetres per stored unit of depth, if the format states it."""
    prior: MapSeries | None = None
    """Monocular depth without a scale, used if `depth` is absent or knows too little."""
    confidence: MapSeries | None = None
    right: MapSeries | None = None
    """The right eye, already rectified, where `images` holds the left alone."""
    points: Float[np.ndarray, "point 3"] | None = None
    """Sparse points in the world, from structure from motion."""
    rigid: bool = False
    """Whether the data set says that nothing in the scene moves."""
    keep: tuple[FrameRange, ...] = ()
    skip: tuple[FrameRange, ...] = ()
    """With `keep`, the ranges of `--keep` and `--skip` that a clip was prepared with."""
    has_standard_layout: bool = False
    """Whether a data set or a program defines the layout, and so the eyes' order and how they are rectified."""
    prepared: bool = False
    """Whether `prepare` wrote the source. Its inputs, perhaps corrected by the user, are then taken as they are."""
    about: dict[str, str] = field(default_factory=dict)
    """Where each input came from, in words."""
    tracks: Float32[np.ndarray, "frame track 2"] | None = None
    """Point tracks in the pinhole's pixels, at the source's size; NaN where a point is not seen."""
    focal_error: float | None = None
    """The relative standard deviation of an assumed focal length, if it was narrowed down."""
    tools_are_rough: bool = False
    """Whether the tool finder made the masks with its small network alone, without DINOv2, and so may miss tools."""
    parallax: Parallax | None = None
    """How well parallax determined a prepared clip's `prior`."""
    deformation: MapSeries | None = None
    """A prepared clip's coarse maps of the flow that a rigid scene leaves unexplained."""

    def seconds(self, fps: float | None) -> Float[np.ndarray, " frame"] | None:
        """Return each frame's time: from `fps` if it is given, or else the source's timestamps."""
        return self.images.positions / fps if fps else self.images.seconds

    def only(self, keep: Int[np.ndarray, " kept"]) -> "Footage":
        """Return the footage of the frames at the increasing indices `keep`."""
        maps = {name: series.only(keep) for name, series in vars(self).items() if isinstance(series, MapSeries)}
        poses = self.poses and replace(self.poses, world_from_camera=self.poses.world_from_camera[keep])
        tracks = None if self.tracks is None else self.tracks[keep]
        return replace(self, images=self.images.only(keep), poses=poses, tracks=tracks, **maps)  # type: ignore[arg-type]


class WithoutLens(ReadOptions):
    """Options for footage that is about to be calibrated: no calibration is read, and its absence brings no warning."""


def choose_pinhole(
    images: Images, read_own_calibration: Callable[[], Calibration] | None, options: ReadOptions, warnings: list[str]
) -> Pinhole:
    """Return the pinhole camera from `--calibration`, or else the layout's, or else `--focal`, or else a typical lens.

    `read_own_calibration` reads the layout's calibration, and is None if the layout has none.
    """
    if isinstance(options, WithoutLens):
        return make_assumed_pinhole(images.subject, images.size, None, images.pixel_aspect, [])
    if options.calibration is None and read_own_calibration is None:
        return make_assumed_pinhole(images.subject, images.size, options.focal, images.pixel_aspect, warnings)
    if read_own_calibration and options.calibration is None:
        calibration = read_own_calibration()
    else:
        calibration = read_calibration(Path(options.calibration or ""), stereo=images.stereo)
    if options.stereo == "interleaved":
        calibration = scale_calibration_to_full_height(calibration, images.size, warnings)
    if options.rig == "cropped" and calibration.right and images.stereo:  # a crop may change the aspect ratio
        view = make_calibrated_pinhole(crop_rig(calibration, images.size), images.size, True, options.focal, warnings)
        return replace(view, rig=calibration)
    if calibration.right and not images.stereo and options.stereo is None and options.calibration:
        warnings.append(
            f"{calibration.subject}: it is for stereo, but one eye was found; if there are two, set --stereo"
        )
    return make_calibrated_pinhole(calibration, images.size, images.stereo, options.focal, warnings)


def find_frame_files(folder: Path | None, images: Images, warnings: list[str]) -> list[Path]:
    """Return the file in `folder` for each chosen frame, or an empty list if the folder is absent or empty."""
    if folder is None or not list_visible_files(folder):
        return []
    return pair_files_with_frames(folder, images.numbers, images.positions, warnings)


def open_masks(paths: list[Path], size: tuple[int, int], white: MaskWhite) -> MapSeries | None:
    """Return the masks in `paths`, True on tissue, or None without files. `size` is that of the images."""
    if not paths:
        return None
    _check_aspect_ratio(paths, size, "masks")
    series = MapSeries.of_files(
        paths, lambda path: pixels.read_binary_mask(path) == (white == "tissue"), f"white is {white}; "
    )
    return replace(series, white=white)


def open_depth_maps(
    paths: list[Path], size: tuple[int, int], read: Callable[[Path], np.ndarray] = pixels.read_depth
) -> MapSeries | None:
    """Return the depth maps in `paths`, in their stored unit, or None without files. `size` is that of the images."""
    if not paths:
        return None
    _check_aspect_ratio(paths, size, "depth maps")
    return MapSeries.of_files(paths, read)


def _check_aspect_ratio(paths: list[Path], size: tuple[int, int], kind: str) -> None:
    if not pixels.has_same_aspect(stored := pixels.read_common_size(paths), size):
        cause = "is {}x{}, which is not the shape of the {}x{} images".format(*stored, *size)
        raise Endo4dError(paths[0], cause, f"crop or resize the {kind} to cover the same view")


def open_right_images(paths: list[Path], size: tuple[int, int]) -> MapSeries | None:
    """Return the right eye's images in `paths`, or None without files. `size` is that of the left eye."""
    if not paths:
        return None
    _check_aspect_ratio(paths, size, "right images")
    return MapSeries.of_files(paths, pixels.read_color)
