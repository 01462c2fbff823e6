"""From what the user names to a `DecodedClip`."""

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
from endo4d.data.footage import Footage, depth_layer, mask_layer
from endo4d.data.images import Indices
from endo4d.data.layouts import plain, reader_for
from endo4d.data.load import depth_maps, full_colors, tissue_maps
from endo4d.data.numbering import paired_files
from endo4d.data.optics import Pinhole
from endo4d.data.options import MaskWhite, ReadOptions
from endo4d.errors import Endo4dError
from endo4d.geometry.camera import Camera
from endo4d.imaging.sampling import resize

if TYPE_CHECKING:
    from endo4d.data.phantom import Phantom


Named = str | Path | arrays.Clip
"""What a user gives as a source."""
PHANTOM = "phantom"
_SOURCES = "give a video, a folder of numbered frames, or a data set's folder"


@dataclass(frozen=True, eq=False)
class Source:
    """A clip, and the way back to its frames at the source's size."""

    clip: DecodedClip
    footage: Footage | None
    """None for the phantom."""

    def colors(self, indices: Indices) -> Iterator[UInt8[np.ndarray, "row col 3"]]:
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
        """By the source's own masks, or by those in `folder`."""
        lens = self.clip.source_lens or self.clip.lens
        size = lens.width, lens.height
        if folder is not None:
            return tissue_maps(
                mask_layer(self._files(folder, warnings), size, white or "tool"), self._view, indices, size
            )
        if self.footage and self.clip.source_lens:
            return tissue_maps(self.footage.masks, self.footage.view, indices, size)
        return (self.clip.tissue[index] for index in indices)

    def depths(self, folder: str | Path, warnings: list[str] | None = None) -> Float32[np.ndarray, "frame row col"]:
        """Other depth of the stored frames, on the pinhole's grid at the working size; 0 = unknown."""
        lens = self.clip.source_lens or self.clip.lens
        layer = depth_layer(self._files(folder, warnings), (lens.width, lens.height))
        if not (layer and ((depth := depth_maps(layer, self._view, self.clip.tissue)).any() or self.clip.is_part)):
            raise Endo4dError(folder, "has no known depth in any frame", "store positive depths, with 0 for unknown")
        return depth

    def without(self, *, masks: bool, depth: bool) -> DecodedClip:
        """The clip as if the source lacked these parts."""
        clip, footage, every = self.clip, self.footage, range(len(self.clip))
        size = clip.lens.width, clip.lens.height
        if masks:
            clip = replace(clip, tissue=np.stack(list(tissue_maps(None, self._view, every, size))), has_masks=False)
        if depth:
            clip = replace(clip, depth=None, confidence=None, depth_is_prior=False, deformation=None)
            clip = replace(clip, provenance=replace(clip.provenance, parallax=None))
        if depth and footage and footage.images.stereo and clip.right is None:
            right = [resize(footage.view.color(eyes[1], 1), *size) for eyes in footage.images.read(every)]
            clip = replace(clip, right=np.stack(right))
        return clip

    @property
    def _view(self) -> Pinhole:
        return self.footage.view if self.footage else Pinhole(self.clip.lens, "")

    def _files(self, folder: str | Path, warnings: list[str] | None) -> list[Path]:
        numbers = self.footage.images.numbers if self.footage else range(self.clip.frames[-1] + 1)
        return paired_files(Path(folder), numbers, self.clip.frames, [] if warnings is None else warnings)


def find_footage(source: Named, options: ReadOptions, warnings: list[str]) -> Footage:
    """By the reader that recognises it. Nothing is decoded yet."""
    if isinstance(source, arrays.Clip):
        return arrays.read(source, options, warnings)
    if (read := reader_for(root := Path(source))) is None:
        raise _unknown(root)
    return replace(read(root, options, warnings), is_issued=read is not plain.read)


def phantom_of(source: Named) -> "Phantom | None":
    """The phantom, with its truth, if `source` names it. A real clip of that name comes first."""
    if str(source) != PHANTOM or reader_for(Path(PHANTOM)):
        return None
    from endo4d.data.phantom import Phantom  # reading a folder need not wait for this import

    return Phantom()


def clip_digest(clip: DecodedClip) -> str:
    """SHA-256 of the decoded content, so that a moved, renamed or losslessly re-encoded copy matches."""
    digest = hashlib.sha256(f"{clip.color.shape} {clip.unit} {clip.depth is None} {clip.depth_is_prior}".encode())
    cameras = rounded_cameras(clip.world_from_camera, clip.lens)
    shape_from = clip.right if clip.depth is None else clip.depth
    for values in (clip.frames.astype(np.int64), cameras, clip.color, clip.tissue, shape_from):
        if values is not None:
            digest.update(np.ascontiguousarray(values).data)
    return digest.hexdigest()


def image_digest(color: UInt8[np.ndarray, "row col 3"]) -> str:
    """What a window of a live run keeps in the place of `clip_digest`, of its first frame."""
    return hashlib.sha256(np.ascontiguousarray(color).data).hexdigest()


def rounded_cameras(poses: Float[np.ndarray, "frame 4 4"], lens: Camera) -> Float[np.ndarray, " n"]:
    """For a digest: the last bits of a pose depend on the linear algebra library."""
    return np.round(np.append(poses, (lens.fx, lens.fy, lens.cx, lens.cy)), 6) + 0.0  # adding 0 turns -0 into 0


def read_phantom(phantom: "Phantom", options: ReadOptions) -> DecodedClip:
    """With the flags that apply to it."""
    clip = phantom.clip().noting(format="the built-in phantom")
    if options.fps:
        clip = replace(clip, seconds=clip.frames / options.fps)
    if options != ReadOptions(frames=options.frames, holdout=options.holdout, fps=options.fps):
        clip = clip.noting(
            f"{PHANTOM}: it is exact, so every flag for reading but --frames, --holdout and --fps is ignored"
        )
    return clip.select(np.isin(clip.frames, options.positions(phantom.frames)))


@contextmanager
def named_failures(source: Named) -> Iterator[None]:
    """Turn a failure of the system into a message that names the source."""
    root = str(source)
    try:
        yield
    except OSError as error:
        raise Endo4dError(error.filename or root, f"cannot be read ({error.strerror})", "check the path") from error
    except MemoryError as error:
        raise Endo4dError(root, "does not fit in memory", "choose fewer frames with --frames") from error


def _unknown(root: Path) -> Endo4dError:
    if not root.exists() and (url := re.search(r"\b[a-zA-Z][\w+]+:(?=/)", str(root))):  # the rest may hold a password
        return Endo4dError(f"{url[0]}//...", "is a URL, which only `endo4d live` reads", _SOURCES)
    if not root.exists():
        return Endo4dError(root, "does not exist", f"{_SOURCES}, or the word {PHANTOM}")
    inside = (
        (path for path in sorted(root.iterdir()) if path.is_dir() and reader_for(path)) if root.is_dir() else iter(())
    )
    meant = next(inside, None)
    return Endo4dError(root, "holds no footage that endo4d knows", _SOURCES + (f", such as {meant}" if meant else ""))
