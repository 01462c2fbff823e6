"""What a layout's reader finds, before any frame is decoded: the parts, and the conventions that they follow."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np
from jaxtyping import Float, Float32, Int

from endo4d.data import pixels
from endo4d.data.calibration import read_calibration
from endo4d.data.decode import in_order
from endo4d.data.fields import on_whole_rows
from endo4d.data.images import Images, Indices
from endo4d.data.numbering import paired_files, visible_files
from endo4d.data.optics import Calibration, Pinhole, assumed_view, calibrated_view
from endo4d.data.options import FrameRange, MaskWhite, ReadOptions
from endo4d.data.provenance import Parallax, PoseAxes
from endo4d.data.rig.readings import crop_rig
from endo4d.errors import Endo4dError


@dataclass(frozen=True, eq=False)
class Layer:
    """One map per chosen frame, at any resolution with the images' aspect."""

    subject: Path
    read: Callable[[Indices], Iterator[np.ndarray]]
    about: str
    recorded: bool = True
    """On the grid of the recorded images, rather than the pinhole's."""
    white: MaskWhite | None = None
    """Of masks from files: what white was taken to mean."""

    @classmethod
    def of_files(cls, paths: Sequence[Path], read: Callable[[Path], np.ndarray], about: str = "") -> "Layer":
        pairing = f"{paths[0].parent.name}/{paths[0].name} goes with the first frame"
        return cls(paths[0].parent, lambda indices: in_order(lambda i: read(paths[i]), indices), about + pairing)

    def only(self, keep: Int[np.ndarray, " kept"]) -> "Layer":
        return replace(self, read=lambda indices: self.read(keep[list(indices)]))


@dataclass(frozen=True, eq=False)
class StoredPoses:
    subject: Path
    world_from_camera: Float[np.ndarray, "frame 4 4"]
    """Of the recording left camera, in the file's own axes and unit."""
    axes: PoseAxes | None = "opencv"
    """None if the format does not say."""
    mm_per_unit: float | None = None
    """None if they share the depth's unit."""
    are_estimated: bool = False
    """By `prepare`, so they know no more than the images do."""
    leave_motion_open: bool = False
    """See `Provenance.shared_motion_is_open`."""


@dataclass(eq=False)
class Footage:
    layout: str
    images: Images
    view: Pinhole
    poses: StoredPoses | None = None
    masks: Layer | None = None
    """True on tissue."""
    depth: Layer | None = None
    """As stored; 0 = unknown."""
    mm_per_depth: float | None = None
    prior: Layer | None = None
    """Guessed depth, for when `depth` has none."""
    confidence: Layer | None = None
    right: Layer | None = None
    """The right eye, already rectified, where `images` holds the left alone."""
    points: Float[np.ndarray, "point 3"] | None = None
    rigid: bool = False
    keep: tuple[FrameRange, ...] = ()
    skip: tuple[FrameRange, ...] = ()
    """Those that a clip was prepared with."""
    is_issued: bool = False
    """It has a data set's or a program's layout, which fixes the order of the eyes and how they are rectified."""
    prepared: bool = False
    """Its parts were estimated, and perhaps corrected, before; they are taken as they are."""
    about: dict[str, str] = field(default_factory=dict)
    tracks: Float32[np.ndarray, "frame track 2"] | None = None
    """In the pinhole's pixels, at the source's size; NaN where a point is not seen."""
    focal_error: float | None = None
    tools_are_rough: bool = False
    parallax: Parallax | None = None
    """Of a prepared clip's `prior`."""
    deformation: Layer | None = None

    def seconds(self, fps: float | None) -> Float[np.ndarray, " frame"] | None:
        """By `fps`, or else by the source's timestamps."""
        return self.images.positions / fps if fps else self.images.seconds

    def only(self, keep: Int[np.ndarray, " kept"]) -> "Footage":
        """Some of its frames, by rising index."""
        layers = {name: layer.only(keep) for name, layer in vars(self).items() if isinstance(layer, Layer)}
        poses = self.poses and replace(self.poses, world_from_camera=self.poses.world_from_camera[keep])
        tracks = None if self.tracks is None else self.tracks[keep]
        return replace(self, images=self.images.only(keep), poses=poses, tracks=tracks, **layers)  # type: ignore[arg-type]


class WithoutLens(ReadOptions):
    """For footage whose lens is yet to be found: no calibration is read, and none is missed."""


def view_of(
    images: Images, found: Callable[[], Calibration] | None, options: ReadOptions, warnings: list[str]
) -> Pinhole:
    """From `--calibration`, or else the layout's own, or else `--focal`, or else a usual lens."""
    if isinstance(options, WithoutLens):
        return assumed_view(images.subject, images.size, None, images.pixel_aspect, [])
    if options.calibration is None and found is None:
        return assumed_view(images.subject, images.size, options.focal, images.pixel_aspect, warnings)
    if found and options.calibration is None:
        calibration = found()
    else:
        calibration = read_calibration(Path(options.calibration or ""), stereo=images.stereo)
    if options.stereo == "interleaved":
        calibration = on_whole_rows(calibration, images.size, warnings)
    if options.rig == "cropped" and calibration.right and images.stereo:  # it may have another shape than the frames
        view = calibrated_view(crop_rig(calibration, images.size), images.size, True, options.focal, warnings)
        return replace(view, rig=calibration)
    if calibration.right and not images.stereo and options.stereo is None and options.calibration:
        warnings.append(
            f"{calibration.subject}: it is for stereo, but one eye was found; if there are two, set --stereo"
        )
    return calibrated_view(calibration, images.size, images.stereo, options.focal, warnings)


def files_for(folder: Path | None, images: Images, warnings: list[str]) -> list[Path]:
    """Each chosen frame's file; none if the folder is absent or empty."""
    if folder is None or not visible_files(folder):
        return []
    return paired_files(folder, images.numbers, images.positions, warnings)


def mask_layer(paths: list[Path], size: tuple[int, int], white: MaskWhite) -> Layer | None:
    """True on tissue; None without files. `size` is that of the images."""
    if not paths:
        return None
    _check_shape(paths, size, "masks")
    layer = Layer.of_files(paths, lambda path: pixels.read_white(path) == (white == "tissue"), f"white is {white}; ")
    return replace(layer, white=white)


def depth_layer(
    paths: list[Path], size: tuple[int, int], read: Callable[[Path], np.ndarray] = pixels.read_depth
) -> Layer | None:
    """As stored; None without files. `size` is that of the images."""
    if not paths:
        return None
    _check_shape(paths, size, "depth maps")
    return Layer.of_files(paths, read)


def _check_shape(paths: list[Path], size: tuple[int, int], kind: str) -> None:
    if not pixels.same_aspect(stored := pixels.common_size(paths), size):
        cause = "is {}x{}, which is not the shape of the {}x{} images".format(*stored, *size)
        raise Endo4dError(paths[0], cause, f"crop or resize the {kind} to cover the same view")


def right_eye_layer(paths: list[Path], size: tuple[int, int]) -> Layer | None:
    """None without files. `size` is that of the left eye."""
    if not paths:
        return None
    _check_shape(paths, size, "right images")
    return Layer.of_files(paths, pixels.read_color)
