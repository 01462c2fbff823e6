"""What a layout's reader finds, before any frame is decoded: the parts, and the conventions that they follow."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np
from jaxtyping import Float, Int

from endo4d.data import pixels
from endo4d.data.calibration import read_calibration
from endo4d.data.decode import in_order
from endo4d.data.images import Images, Indices
from endo4d.data.numbering import paired_files, visible_files
from endo4d.data.optics import Calibration, Pinhole, assumed_view, calibrated_view
from endo4d.data.options import MaskWhite, PoseAxes, ReadOptions
from endo4d.errors import Endo4dError


@dataclass(frozen=True, eq=False)
class Layer:
    """One map per chosen frame, at any resolution with the pictures' aspect."""

    subject: Path
    read: Callable[[Indices], Iterator[np.ndarray]]
    about: str
    recorded: bool = True
    """On the grid of the recorded pictures, rather than the pinhole's."""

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


@dataclass(eq=False)
class Footage:
    layout: str
    pictures: Images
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
    points: Float[np.ndarray, "point 3"] | None = None
    rigid: bool = False
    prepared: bool = False
    """Its parts were estimated, and perhaps corrected, before; they are taken as they are."""
    about: dict[str, str] = field(default_factory=dict)

    def only(self, keep: Int[np.ndarray, " kept"]) -> "Footage":
        """Some of its frames, by rising index."""
        layers = {name: layer.only(keep) for name, layer in vars(self).items() if isinstance(layer, Layer)}
        poses = self.poses and replace(self.poses, world_from_camera=self.poses.world_from_camera[keep])
        return replace(self, pictures=self.pictures.only(keep), poses=poses, **layers)  # type: ignore[arg-type]


def view_of(
    pictures: Images, found: Callable[[], Calibration] | None, options: ReadOptions, warnings: list[str]
) -> Pinhole:
    """From `--calibration`, or else the layout's own, or else `--focal`, or else a usual lens."""
    if options.calibration is None and found is None:
        return assumed_view(pictures.subject, pictures.size, options.focal, pictures.pixel_aspect, warnings)
    calibration = (
        found() if found and options.calibration is None else read_calibration(Path(options.calibration or ""))
    )
    if calibration.right and not pictures.stereo and options.stereo is None and options.calibration:
        warnings.append(
            f"{calibration.subject}: it is for stereo, but one eye was found; if there are two, set --stereo"
        )
    return calibrated_view(calibration, pictures.size, pictures.stereo, options.focal, warnings)


def files_for(folder: Path | None, pictures: Images, warnings: list[str]) -> list[Path]:
    """Each chosen frame's file; none if the folder is absent or empty."""
    if folder is None or not visible_files(folder):
        return []
    return paired_files(folder, pictures.numbers, pictures.positions, warnings)


def mask_layer(paths: list[Path], size: tuple[int, int], white: MaskWhite) -> Layer | None:
    if not paths:
        return None
    _check_shape(paths, size, "masks")
    return Layer.of_files(paths, lambda path: pixels.read_white(path) == (white == "tissue"), f"white is {white}; ")


def depth_layer(
    paths: list[Path], size: tuple[int, int], read: Callable[[Path], np.ndarray] = pixels.read_depth
) -> Layer | None:
    if not paths:
        return None
    _check_shape(paths, size, "depth maps")
    return Layer.of_files(paths, read)


def _check_shape(paths: list[Path], size: tuple[int, int], kind: str) -> None:
    if not pixels.same_aspect(stored := pixels.common_size(paths), size):
        cause = "is {}x{}, which is not the shape of the {}x{} images".format(*stored, *size)
        raise Endo4dError(paths[0], cause, f"crop or resize the {kind} to cover the same view")
