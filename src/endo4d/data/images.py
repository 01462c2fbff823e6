"""A source's colour frames, read on demand."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from jaxtyping import Float, Int, UInt8

from endo4d.data import pixels
from endo4d.data.decode import in_order
from endo4d.data.options import ReadOptions
from endo4d.data.video_pairs import StampedVideo, find_partners
from endo4d.errors import Endo4dError

MAX_FRAMES = 1_000_000
"""Of a recording: over nine hours at 30 a second."""
MAX_CLIP_PIXELS = 2_000_000_000
"""Of a window, at the working size. At 8 bytes a pixel, with depth, this is 16 GB."""
Indices = Sequence[int] | Int[np.ndarray, " n"]
"""Rising indices into `Images.positions`."""
Eyes = tuple[UInt8[np.ndarray, "row col 3"], ...]
"""The left eye, and the right if there is one."""
DAMAGED, UNPAIRED = "the video is damaged, as by a lost packet", "the right eye has no frame of that instant"


def _no_fault(position: int) -> None:
    return None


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
    stamped: StampedVideo | None = None
    """Of one eye's video, if it has timestamps to pair it by."""
    fault_at: Callable[[int], str | None] = _no_fault
    """Why the frame at a position cannot be used, whatever it looks like. Damage shows only once it has been read."""

    def only(self, keep: Int[np.ndarray, " kept"]) -> "Images":
        seconds = None if self.seconds is None else self.seconds[keep]
        return replace(self, positions=self.positions[keep], seconds=seconds, read=lambda i: self.read(keep[list(i)]))

    def beside(self, right: "Images", warnings: list[str] | None = None) -> "Images":
        """Join the right eye to this, the left, whose positions are kept.

        Videos are paired by their stamps, and the rest by their order. Frames that the right eye lacks at either end
        are left out, and those between have the fault `UNPAIRED`.
        """
        if right.size != self.size:
            cause = "is {}x{}, but the left eye is {}x{}".format(*right.size, *self.size)
            raise Endo4dError(right.subject, cause, "give both eyes at one size")
        if self.stamped and right.stamped:
            pair, note = _join_by_time(self, right, self.stamped, right.stamped)
        else:
            pair, note = _join_in_order(self, right)
        if note and warnings is not None:
            warnings.append(f"{right.subject}: {note}")
        about = f"{self.about}; right eye: {right.subject.name}" + (f" ({note})" if note else "")
        return replace(pair, stereo=True, about=about, stamped=None)


def _join_by_time(left: Images, right: Images, ours: StampedVideo, theirs: StampedVideo) -> tuple[Images, str]:
    partners, note = find_partners(ours, theirs)
    if not len(found := np.flatnonzero(partners.found[left.positions])):
        remedy = "give two videos of the same time, or choose other --frames"
        raise Endo4dError(right.subject, "has no frame at the time of any that is read of the left eye", remedy)
    kept = left.only(np.arange(found[0], found[-1] + 1))
    if lost := len(left.positions) - len(kept.positions):
        ends = (
            f"it covers only the left eye's frames {kept.positions[0]} to {kept.positions[-1]}, so {lost} are left out"
        )
        note = "; ".join(filter(None, [note, ends]))

    def read(indices: Indices) -> Iterator[Eyes]:
        rights = partners.read(theirs, kept.positions[list(indices)])
        return ((*eyes, image) for eyes, image in zip(kept.read(indices), rights, strict=True))

    def fault_at(position: int) -> str | None:
        of_right = right.fault_at(partners.nearest[position]) or right.fault_at(partners.towards[position])
        return left.fault_at(position) or (of_right if partners.found[position] else UNPAIRED)

    return replace(kept, read=read, fault_at=fault_at), note


def _join_in_order(left: Images, right: Images) -> tuple[Images, str]:
    kept, note = left.only(np.arange(min(len(left.positions), len(right.positions)))), ""
    if len(left.numbers) != len(right.numbers):
        cause = (
            f"it has {len(right.numbers)} frames and the left eye {len(left.numbers)}, with no stamps to pair them by"
        )
        note = f"{cause}; they are paired in their order, which puts depth wrong if any were lost before the end"

    def read(indices: Indices) -> Iterator[Eyes]:
        return (a + b for a, b in zip(kept.read(indices), right.read(indices), strict=True))

    return replace(kept, read=read, fault_at=lambda position: left.fault_at(position) or right.fault_at(position)), note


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
