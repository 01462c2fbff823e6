"""A source's colour frames, read on demand."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from jaxtyping import Float, Int, UInt8

from endo4d.data import pixels
from endo4d.data.decode import in_order
from endo4d.data.options import ReadOptions
from endo4d.errors import Endo4dError

MAX_FRAMES = 1_000_000
"""Of a recording: over nine hours at 30 a second."""
MAX_CLIP_PIXELS = 2_000_000_000
"""Of a window, at the working size. At 8 bytes a pixel, with depth, this is 16 GB."""
Indices = Sequence[int] | Int[np.ndarray, " n"]
"""Rising indices into `Images.positions`."""
Eyes = tuple[UInt8[np.ndarray, "row col 3"], ...]
"""The left eye, and the right if there is one."""


@dataclass(frozen=True, eq=False)
class Images:
    subject: Path
    numbers: Sequence[int]
    """For every position in the source, the number that other files for that frame carry."""
    positions: Int[np.ndarray, " frame"]
    """Those that were asked for."""
    size: tuple[int, int]
    """Of one eye."""
    read: Callable[[Indices], Iterator[Eyes]]
    about: str
    stereo: bool = False
    seconds: Float[np.ndarray, " frame"] | None = None
    pixel_aspect: float = 1.0
    """A pixel's width over its height."""

    def only(self, keep: Int[np.ndarray, " kept"]) -> "Images":
        seconds = None if self.seconds is None else self.seconds[keep]
        return replace(self, positions=self.positions[keep], seconds=seconds, read=lambda i: self.read(keep[list(i)]))

    def beside(self, right: "Images") -> "Images":
        """As the left eye of a pair. Frames that one eye lacks at the end are left out."""
        if right.size != self.size:
            cause = "is {}x{}, but the left eye is {}x{}".format(*right.size, *self.size)
            raise Endo4dError(right.subject, cause, "give both eyes at one size")
        left = self.only(np.arange(min(len(self.positions), len(right.positions))))
        return replace(
            left,
            stereo=True,
            about=f"{self.about}; right eye: {right.subject.name}",
            read=lambda indices: (a + b for a, b in zip(left.read(indices), right.read(indices), strict=True)),
        )


def image_files(files: dict[int, Path], options: ReadOptions) -> Images:
    """`files` maps frame numbers, in rising order, to images."""
    positions, every = options.positions(len(files)), list(files.values())
    return chosen_files([every[position] for position in positions], list(files), positions, options)


def chosen_files(paths: list[Path], numbers: Sequence[int], positions: np.ndarray, options: ReadOptions) -> Images:
    """`paths` has one file for each of `positions`."""
    check_length(paths[0].parent, len(paths))

    def read(indices: Indices) -> Iterator[Eyes]:
        return in_order(lambda index: (pixels.read_color(paths[index]),), indices)

    about = paths[0].name if len(paths) == 1 else f"{paths[0].name} to {paths[-1].name}"
    size = pixels.common_size(paths[:1] if options.skips_other_sizes else paths)
    return Images(paths[0].parent, numbers, positions, size, read, about)


def check_length(subject: Path, count: int) -> None:
    """Refuse more than `MAX_FRAMES`."""
    if count > MAX_FRAMES:
        raise Endo4dError(
            subject, f"{count:,} frames are past the limit of {MAX_FRAMES:,}", "choose fewer with --frames"
        )


def check_window(subject: str, count: int, size: tuple[int, int]) -> None:
    """Of a fit's longest window, with `count` frames at the working `size`, before the recording is looked through."""
    if count > (most := MAX_CLIP_PIXELS // (size[0] * size[1])):
        cause = f"a window of {count} frames of {size[0]}x{size[1]} is past the limit of"
        remedy = f"choose at most {most} with --frames or --set windows.frames={most}, or lower --size"
        raise Endo4dError(subject, f"{cause} {MAX_CLIP_PIXELS / 1e9:g} billion pixels", remedy)


def check_size(images: Images, options: ReadOptions) -> None:
    """Of what is decoded at once."""
    (width, height), count = options.working_size(*images.size), len(images.positions)
    if count * width * height > MAX_CLIP_PIXELS:
        raise Endo4dError(
            images.subject,
            f"{count} frames of {width}x{height} are past the limit of {MAX_CLIP_PIXELS / 1e9:g} billion pixels a clip",
            f"choose at most {MAX_CLIP_PIXELS // (width * height)} with --frames, or lower --size",
        )
