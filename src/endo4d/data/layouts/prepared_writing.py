"""Write the clip folder that `prepared.py` reads. The pipeline calls this for `endo4d prepare`, and to join windows."""

import json
from collections.abc import Callable, Iterable
from pathlib import Path

import numpy as np
import tifffile
from jaxtyping import Float, Float32, Int, UInt8
from PIL import Image

from endo4d.data import pixels
from endo4d.data.clip import DecodedClip
from endo4d.data.layouts.prepared import POINTS_FILE, RECORD_FILE, TRACKS_FILE, ClipRecord, FrameLine
from endo4d.files import write_atomically
from endo4d.geometry.camera import Intrinsics
from endo4d.imaging.points import rescale_pixels

_SUFFIXES = dict.fromkeys(["images", "masks", "confidence", "right"], ".png") | dict.fromkeys(
    ["depth", "deformation"], ".tiff"
)
_BLANK_VALUES = {"masks": 255, "depth": 0, "confidence": 255, "right": 0}
"""The fill value of a placeholder file: all tool, unknown depth, full confidence (as without a map), and black."""


def write_files(
    clip: DecodedClip, colors: Iterable[UInt8[np.ndarray, "row col 3"]], folder: Path, done: Callable[[int], None]
) -> None:
    """Write every file but clip.json. `colors` are the frames at the source's size, and `done` reports progress."""
    lens = clip.source_lens or clip.lens
    for index, (frame, color) in enumerate(zip(clip.frames, colors, strict=True)):
        tool = ~pixels.resize_tissue(clip.tissue[index], (lens.width, lens.height))
        write_map(folder, "images", frame, color)
        write_map(folder, "masks", frame, tool * np.uint8(255))
        for kind in "depth", "confidence", "deformation", "right":
            if (maps := getattr(clip, kind)) is not None:
                write_map(folder, kind, frame, maps[index])
        done(index + 1)
    if clip.points is not None:
        np.save(folder / POINTS_FILE, clip.points)
    if clip.tracks is not None:
        tracks = np.full((clip.frames[-1] + 1, *clip.tracks.shape[1:]), np.nan, np.float32)
        tracks[clip.frames] = rescale_tracks_to_source(clip)
        np.save(folder / TRACKS_FILE, tracks)


def write_map(folder: Path, kind: str, frame: int, values: np.ndarray) -> None:
    """Write one frame's image or map into the subfolder `kind`, such as "images" or "depth"."""
    (folder / kind).mkdir(exist_ok=True)
    if (path := _build_path(folder, kind, frame)).suffix == ".png":
        Image.fromarray(values).save(path, compress_level=1)
    else:
        tifffile.imwrite(path, values, photometric="minisblack")


def read_stored_depth(folder: Path, frame: int) -> Float32[np.ndarray, "row col"]:
    """Read back a frame's depth map as `write_map` stored it."""
    return tifffile.imread(_build_path(folder, "depth", frame))


def move_frame(source: Path, folder: Path, frame: int, kinds: set[str]) -> None:
    """Move a frame's files of these `kinds` from `source` to `folder`, skipping those that do not exist."""
    for kind in kinds & _SUFFIXES.keys():
        if (path := _build_path(source, kind, frame)).exists():
            (folder / kind).mkdir(exist_ok=True)
            path.rename(_build_path(folder, kind, frame))


class BlankFrames:
    """Writes placeholder files, since each subfolder of a clip must have a file for every frame.

    A placeholder has the size and type of the first file of its kind in the folders `like`.
    """

    def __init__(self, like: list[Path], folder: Path, kinds: set[str]) -> None:
        self._folder, self._blanks = folder, dict[str, np.ndarray]()
        for kind in kinds & _BLANK_VALUES.keys():
            path = next(path for each in like for path in each.glob(f"{kind}/*"))
            values = np.asarray(Image.open(path)) if path.suffix == ".png" else tifffile.imread(path)
            self._blanks[kind] = np.full_like(values, _BLANK_VALUES[kind])

    def complete(self, frame: int) -> None:
        """Write a placeholder for each file that the frame lacks."""
        for kind, blank in self._blanks.items():
            if not _build_path(self._folder, kind, frame).exists():
                write_map(self._folder, kind, frame, blank)


def rescale_tracks_to_source(clip: DecodedClip) -> Float32[np.ndarray, "frame track 2"]:
    """Return the clip's tracks in the source's pixels, in which they are stored."""
    assert clip.tracks is not None
    lens = clip.source_lens or clip.lens
    return rescale_pixels(clip.tracks, (clip.lens.width, clip.lens.height), (lens.width, lens.height))


def join_tracks(parts: list[tuple[Int[np.ndarray, " frame"], Path]], folder: Path) -> None:
    """Write one tracks file from `parts`: each window's frames, and its folder with a row of tracks for each frame.

    Windows alternate between two sets of columns, or the file would grow with the square of the frame count. Between
    two windows a set holds infinity, by which the reader tells their points apart.
    """
    if not (paths := [(frames, each / TRACKS_FILE) for frames, each in parts if (each / TRACKS_FILE).exists()]):
        return
    width = max(np.load(path, mmap_mode="r").shape[1] for _, path in paths)
    header = {"descr": "<f4", "fortran_order": False, "shape": (int(parts[-1][0][-1]) + 1, 2 * width, 2)}
    by_first_frame = {int(frames[0]): (index % 2, frames, path) for index, (frames, path) in enumerate(paths)}
    active: dict[int, tuple[Int[np.ndarray, " frame"], Float32[np.ndarray, "frame track 2"]]] = {}
    with (folder / TRACKS_FILE).open("wb") as file:
        np.lib.format.write_array_header_1_0(file, header)
        for position in range(parts[-1][0][-1] + 1):
            if position in by_first_frame:
                column_set, frames, path = by_first_frame[position]
                active[column_set] = frames, np.load(path)
            row = np.full((2, width, 2), np.nan, "<f4")
            for column_set, (frames, tracks) in active.items():
                if position > frames[-1]:
                    row[column_set] = np.inf
                elif position in frames:
                    row[column_set, : tracks.shape[1]] = tracks[frames.searchsorted(position)]
            file.write(row.tobytes())


def make_clip_record(clip: DecodedClip, holdout: int, estimated: list[str]) -> ClipRecord:
    """Return the content of clip.json for a clip. `estimated` names the parts that `prepare` estimated."""
    return ClipRecord(
        unit=clip.unit,
        depth_is_prior=clip.depth_is_prior,
        lens=Intrinsics.of(clip.source_lens or clip.lens),
        focal_is_assumed=clip.provenance.focal_is_assumed,
        focal_error=clip.provenance.focal_error,
        parallax=clip.provenance.parallax,
        baseline=clip.baseline,
        tools_are_rough=clip.provenance.tools_are_rough,
        shared_motion_is_open=clip.provenance.shared_motion_is_open,
        rigid=clip.rigid,
        holdout=holdout,
        estimated=estimated,
        about=dict(clip.about),
        warnings=list(clip.warnings),
        frames=make_frame_lines(clip.frames, clip.seconds, clip.world_from_camera),
    )


def make_frame_lines(
    frames: Int[np.ndarray, " frame"],
    seconds: Float[np.ndarray, " frame"] | None,
    world_from_camera: Float[np.ndarray, "frame 4 4"],
) -> list[FrameLine]:
    """Return the entries of `ClipRecord.frames`."""
    times = [None] * len(frames) if seconds is None else seconds.tolist()
    return [
        FrameLine(position=position, seconds=second, world_from_camera=pose.tolist())
        for position, second, pose in zip(frames.tolist(), times, world_from_camera, strict=True)
    ]


def write_record(record: ClipRecord, folder: Path) -> None:
    """Write clip.json atomically, with one line for each frame so that it is easy to edit.

    It is written last, so a folder that has one is complete.
    """
    left_out = {"frames", *(name for name in ("keep", "skip") if not getattr(record, name))}
    with write_atomically(folder / RECORD_FILE) as partial, partial.open("w", encoding="utf-8") as file:
        file.write(json.dumps(record.model_dump(mode="json", exclude=left_out), indent=1)[:-2] + ',\n "frames": [')
        for index, frame in enumerate(record.frames):
            file.write(f"{',' * bool(index)}\n  {json.dumps(frame.model_dump(mode='json'))}")
        file.write("\n ]\n}\n")


def _build_path(folder: Path, kind: str, frame: int) -> Path:
    return folder / kind / f"{frame:06}{_SUFFIXES[kind]}"
