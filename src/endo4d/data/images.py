"""`Images`, a source's colour frames decoded on demand, and the limits on how many there may be.

Every reader (of image files, videos, bags and DICOM) builds one, and puts it in its `Footage`.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from jaxtyping import Float, Int, UInt8

from endo4d.data import pixels
from endo4d.data.decode import read_in_parallel
from endo4d.data.options import ReadOptions
from endo4d.data.video_pairs import StampedVideo, pair_videos
from endo4d.errors import Endo4dError

MAX_FRAMES = 1_000_000
"""The most frames in a recording: over nine hours at 30 a second."""
MAX_CLIP_PIXELS = 2_000_000_000
"""The most pixels in a window, at the working size. At 8 bytes a pixel, with depth, this is 16 GB."""
Indices = Sequence[int] | Int[np.ndarray, " n"]
"""Increasing indices into `Images.positions`."""
Eyes = tuple[UInt8[np.ndarray, "row col 3"], ...]
"""One frame's images: the left eye's, and the right eye's if there is one."""
DAMAGED, UNPAIRED = "the video is damaged, as by a lost packet", "the right eye has no frame of that instant"


def _report_no_fault(position: int) -> None:
    return None


@dataclass(frozen=True, eq=False)
class Images:
    """The chosen frames of a source, as they were recorded. A frame's position is its index in the whole source."""

    subject: Path
    """The file or folder that messages name."""
    numbers: Sequence[int]
    """For every position in the source, the frame number in the names of that frame's other files."""
    positions: Int[np.ndarray, " frame"]
    """The positions of the frames that were asked for."""
    size: tuple[int, int]
    """The width and height of one eye."""
    read: Callable[[Indices], Iterator[Eyes]]
    """Yields the images of the frames at some indices into `positions`."""
    about: str
    """Where the images came from, in words."""
    stereo: bool = False
    seconds: Float[np.ndarray, " frame"] | None = None
    pixel_aspect: float = 1.0
    """A pixel's width over its height."""
    stamped: StampedVideo | None = None
    """The whole video with its timestamps, if it is one eye's and can be paired with the other by time."""
    fault_at: Callable[[int], str | None] = _report_no_fault
    """Returns why the frame at a position cannot be used, if so. Damage is known only once the frame was read."""

    left: "Images | None" = None
    """The left eye alone, if it is stored apart and so is quicker to read."""

    def only(self, keep: Int[np.ndarray, " kept"]) -> "Images":
        """Return the images of the frames at the increasing indices `keep`."""
        seconds = None if self.seconds is None else self.seconds[keep]
        return replace(
            self,
            positions=self.positions[keep],
            seconds=seconds,
            read=lambda indices: self.read(keep[list(indices)]),
            left=self.left and self.left.only(keep),
        )

    def read_left(self, indices: Indices) -> Iterator[UInt8[np.ndarray, "row col 3"]]:
        """Yield the left eye's images. Damage to a right eye that is stored apart goes unnoticed."""
        return (eyes[0] for eyes in (self.left or self).read(indices))

    def join_right_eye(self, right: "Images", warnings: list[str] | None = None) -> "Images":
        """Return stereo images with these as the left eye, whose positions are kept.

        Videos are paired by their timestamps, and anything else by order. Frames that the right eye lacks at either end
        are left out, and those that it lacks in between have the fault `UNPAIRED`.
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


def _join_by_time(
    left: Images, right: Images, left_video: StampedVideo, right_video: StampedVideo
) -> tuple[Images, str]:
    """Pair two videos by their timestamps. Return the stereo images, and a note for the user."""
    pairing, note = pair_videos(left_video, right_video)
    if not len(found := np.flatnonzero(pairing.found[left.positions])):
        remedy = "give two videos of the same time, or choose other --frames"
        raise Endo4dError(right.subject, "has no frame at the time of any that is read of the left eye", remedy)
    kept = left.only(np.arange(found[0], found[-1] + 1))
    if dropped := len(left.positions) - len(kept.positions):
        range_note = (
            f"it covers only the left eye's frames {kept.positions[0]} to {kept.positions[-1]}, "
            f"so {dropped} are left out"
        )
        note = "; ".join(filter(None, [note, range_note]))

    def read(indices: Indices) -> Iterator[Eyes]:
        rights = pairing.read(right_video, kept.positions[list(indices)])
        return ((*eyes, image) for eyes, image in zip(kept.read(indices), rights, strict=True))

    def fault_at(position: int) -> str | None:
        right_fault = right.fault_at(pairing.nearest[position]) or right.fault_at(pairing.second_nearest[position])
        return left.fault_at(position) or (right_fault if pairing.found[position] else UNPAIRED)

    return replace(kept, read=read, fault_at=fault_at, left=kept), note


def _join_in_order(left: Images, right: Images) -> tuple[Images, str]:
    """Pair two eyes frame by frame. Return the stereo images, and a note for the user."""
    kept, note = left.only(np.arange(min(len(left.positions), len(right.positions)))), ""
    if len(left.numbers) != len(right.numbers):
        cause = (
            f"it has {len(right.numbers)} frames and the left eye {len(left.numbers)}, with no stamps to pair them by"
        )
        note = f"{cause}; they are paired in their order, which puts depth wrong if any were lost before the end"

    def read(indices: Indices) -> Iterator[Eyes]:
        return (a + b for a, b in zip(kept.read(indices), right.read(indices), strict=True))

    def fault_at(position: int) -> str | None:
        return left.fault_at(position) or right.fault_at(position)

    return replace(kept, read=read, fault_at=fault_at, left=kept), note


def open_numbered_images(files: dict[int, Path], options: ReadOptions) -> Images:
    """Open the frames that `options` chooses among `files`, which maps increasing frame numbers to images."""
    positions, all_paths = options.positions(len(files)), list(files.values())
    return open_image_files([all_paths[position] for position in positions], list(files), positions, options)


def open_image_files(paths: list[Path], numbers: Sequence[int], positions: np.ndarray, options: ReadOptions) -> Images:
    """Open image files as frames. `paths` has one file for each of `positions`."""
    check_frame_count(paths[0].parent, len(paths))

    def read(indices: Indices) -> Iterator[Eyes]:
        return read_in_parallel(lambda index: (pixels.read_color(paths[index]),), indices)

    about = paths[0].name if len(paths) == 1 else f"{paths[0].name} to {paths[-1].name}"
    size = pixels.read_common_size(paths[:1] if options.skips_other_sizes else paths)
    return Images(paths[0].parent, numbers, positions, size, read, about)


def check_frame_count(subject: Path, count: int) -> None:
    """Refuse more than `MAX_FRAMES` frames."""
    if count > MAX_FRAMES:
        raise Endo4dError(
            subject, f"{count:,} frames are past the limit of {MAX_FRAMES:,}", "choose fewer with --frames"
        )


def check_window_size(subject: str, count: int, size: tuple[int, int]) -> None:
    """Refuse a fit whose longest window, `count` frames at the working `size`, is too large, before any decoding."""
    if count > (max_frames := MAX_CLIP_PIXELS // (size[0] * size[1])):
        cause = f"a window of {count} frames of {size[0]}x{size[1]} is past the limit of"
        remedy = f"choose at most {max_frames} with --frames or --set windows.frames={max_frames}, or lower --size"
        raise Endo4dError(subject, f"{cause} {MAX_CLIP_PIXELS / 1e9:g} billion pixels", remedy)


def check_clip_size(images: Images, options: ReadOptions) -> None:
    """Refuse to decode more than `MAX_CLIP_PIXELS` at once."""
    (width, height), count = options.working_size(*images.size), len(images.positions)
    if count * width * height > MAX_CLIP_PIXELS:
        raise Endo4dError(
            images.subject,
            f"{count} frames of {width}x{height} are past the limit of {MAX_CLIP_PIXELS / 1e9:g} billion pixels a clip",
            f"choose at most {MAX_CLIP_PIXELS // (width * height)} with --frames, or lower --size",
        )
