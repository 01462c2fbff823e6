"""Resolves what a user names as a source to its reader or the phantom, and hashes decoded content.

It also defines `Source`, a decoded clip that can still read its frames at full size.
"""

import hashlib
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
from jaxtyping import Bool, Float, Float32, UInt8

from endo4d.data import arrays
from endo4d.data.clip import DecodedClip
from endo4d.data.footage import Footage, open_depth_maps, open_masks
from endo4d.data.images import Indices
from endo4d.data.layouts import find_reader, plain
from endo4d.data.load import full_colors, read_depth_maps, read_tissue_masks
from endo4d.data.numbering import pair_files_with_frames
from endo4d.data.optics import Pinhole
from endo4d.data.options import ReadOptions
from endo4d.errors import Endo4dError
from endo4d.geometry.camera import Camera
from endo4d.imaging.sampling import resize
from endo4d.source_flags import MaskWhite

if TYPE_CHECKING:
    from endo4d.data.phantom import Phantom


SourceSpec = str | Path | arrays.Clip
"""What a user gives as a source: a path, the word "phantom", or arrays."""
PHANTOM = "phantom"
_SOURCE_REMEDY = "give a video, a folder of numbered frames, or a data set's folder"


@dataclass(frozen=True, eq=False)
class Source:
    """A decoded clip, with the footage from which its frames can be read again at the source's size."""

    clip: DecodedClip
    footage: Footage | None
    """The footage that the clip was decoded from; None for the phantom."""

    def colors(self, indices: Indices) -> Iterator[UInt8[np.ndarray, "row col 3"]]:
        """Yield the left eye's images in the pinhole camera, at the source's size."""
        if self.footage and self.clip.source_lens:
            return full_colors(self.footage, indices)
        return (self.clip.color[index] for index in indices)

    def tissue(
        self,
        indices: Indices,
        folder: str | Path | None = None,
        white: MaskWhite | None = None,
        warnings: list[str] | None = None,
    ) -> Iterator[Bool[np.ndarray, "row col"]]:
        """Yield tissue masks at the source's size, from the source's own masks or from those in `folder`."""
        lens = self.clip.source_lens or self.clip.lens
        size = lens.width, lens.height
        if folder is not None:
            return read_tissue_masks(
                open_masks(self._pair_files(folder, warnings), size, white or "tool"), self._view, indices, size
            )
        if self.footage and self.clip.source_lens:
            return read_tissue_masks(self.footage.masks, self.footage.view, indices, size)
        return (self.clip.tissue[index] for index in indices)

    def depths(self, folder: str | Path, warnings: list[str] | None = None) -> Float32[np.ndarray, "frame row col"]:
        """Read the stored frames' depth from `folder`, onto the pinhole's grid at the working size; 0 = unknown."""
        lens = self.clip.source_lens or self.clip.lens
        series = open_depth_maps(self._pair_files(folder, warnings), (lens.width, lens.height))
        if not (
            series and ((depth := read_depth_maps(series, self._view, self.clip.tissue)).any() or self.clip.is_part)
        ):
            raise Endo4dError(folder, "has no known depth in any frame", "store positive depths, with 0 for unknown")
        return depth

    def without(self, *, masks: bool, depth: bool) -> DecodedClip:
        """Return the clip as if the source had no masks or no depth, so that they can be estimated instead."""
        clip, footage, all_indices = self.clip, self.footage, range(len(self.clip))
        size = clip.lens.width, clip.lens.height
        if masks:
            clip = replace(
                clip, tissue=np.stack(list(read_tissue_masks(None, self._view, all_indices, size))), has_masks=False
            )
        if depth:
            clip = replace(clip, depth=None, confidence=None, depth_is_prior=False, deformation=None)
            clip = replace(clip, provenance=replace(clip.provenance, parallax=None))
        if depth and footage and footage.images.stereo and clip.right is None:
            right = [resize(footage.view.color(eyes[1], 1), *size) for eyes in footage.images.read(all_indices)]
            clip = replace(clip, right=np.stack(right))
        return clip

    @property
    def _view(self) -> Pinhole:
        return self.footage.view if self.footage else Pinhole(self.clip.lens, "")

    def _pair_files(self, folder: str | Path, warnings: list[str] | None) -> list[Path]:
        numbers = self.footage.images.numbers if self.footage else range(self.clip.frames[-1] + 1)
        return pair_files_with_frames(Path(folder), numbers, self.clip.frames, [] if warnings is None else warnings)


def find_footage(source: SourceSpec, options: ReadOptions, warnings: list[str]) -> Footage:
    """Open a source with the reader that recognises it. The frames are decoded later, on demand."""
    if isinstance(source, arrays.Clip):
        return arrays.read_arrays(source, options, warnings)
    if (read := find_reader(root := Path(source))) is None:
        raise _make_unknown_source_error(root)
    return replace(read(root, options, warnings), has_standard_layout=read is not plain.read)


def find_phantom(source: SourceSpec) -> "Phantom | None":
    """Return the built-in synthetic scene if `source` names it. A real clip of that name takes precedence."""
    if str(source) != PHANTOM or find_reader(Path(PHANTOM)):
        return None
    from endo4d.data.phantom import Phantom  # reading a folder need not wait for this import

    return Phantom()


def hash_clip(clip: DecodedClip) -> str:
    """Return the SHA-256 of the decoded content, so that a moved, renamed or losslessly re-encoded copy matches."""
    digest = hashlib.sha256(f"{clip.color.shape} {clip.unit} {clip.depth is None} {clip.depth_is_prior}".encode())
    cameras = round_camera_parameters(clip.world_from_camera, clip.lens)
    shape_from = clip.right if clip.depth is None else clip.depth
    for values in (clip.frames.astype(np.int64), cameras, clip.color, clip.tissue, shape_from):
        if values is not None:
            digest.update(np.ascontiguousarray(values).data)
    return digest.hexdigest()


def hash_image(color: UInt8[np.ndarray, "row col 3"]) -> str:
    """Return the SHA-256 of an image. A live run's window stores its first frame's, in place of a clip's hash."""
    return hashlib.sha256(np.ascontiguousarray(color).data).hexdigest()


def round_camera_parameters(poses: Float[np.ndarray, "frame 4 4"], lens: Camera) -> Float[np.ndarray, " n"]:
    """Return poses and intrinsics rounded for hashing, since their last bits depend on the linear algebra library."""
    return np.round(np.append(poses, (lens.fx, lens.fy, lens.cx, lens.cy)), 6) + 0.0  # adding 0 turns -0 into 0


def read_phantom(phantom: "Phantom", options: ReadOptions) -> DecodedClip:
    """Return the phantom's clip. Only `--frames`, `--holdout` and `--fps` apply; other flags bring a warning."""
    clip = phantom.clip().with_notes(format="the built-in phantom")
    if options.fps:
        clip = replace(clip, seconds=clip.frames / options.fps)
    if options != ReadOptions(frames=options.frames, holdout=options.holdout, fps=options.fps):
        clip = clip.with_notes(
            f"{PHANTOM}: it is exact, so every flag for reading but --frames, --holdout and --fps is ignored"
        )
    return clip.select(np.isin(clip.frames, options.positions(phantom.frames)))


@contextmanager
def explain_read_errors(source: SourceSpec) -> Iterator[None]:
    """Turn an `OSError` or a `MemoryError` into an error that names the source."""
    root = str(source)
    try:
        yield
    except OSError as error:
        raise Endo4dError(error.filename or root, f"cannot be read ({error.strerror})", "check the path") from error
    except MemoryError as error:
        raise Endo4dError(root, "does not fit in memory", "choose fewer frames with --frames") from error


def _make_unknown_source_error(root: Path) -> Endo4dError:
    if not root.exists() and (url := re.search(r"\b[a-zA-Z][\w+]+:(?=/)", str(root))):  # the rest may hold a password
        return Endo4dError(f"{url[0]}//...", "is a URL, which only `endo4d live` reads", _SOURCE_REMEDY)
    if not root.exists():
        return Endo4dError(root, "does not exist", f"{_SOURCE_REMEDY}, or the word {PHANTOM}")
    inside = (
        (path for path in sorted(root.iterdir()) if path.is_dir() and find_reader(path)) if root.is_dir() else iter(())
    )
    suggestion = next(inside, None)
    return Endo4dError(
        root, "holds no footage that endo4d knows", _SOURCE_REMEDY + (f", such as {suggestion}" if suggestion else "")
    )
