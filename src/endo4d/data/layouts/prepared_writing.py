"""Writing the clip folder that `prepared.py` reads."""

import json
from collections.abc import Callable, Iterable
from pathlib import Path

import numpy as np
import tifffile
from jaxtyping import Float, Float32, Int, UInt8
from PIL import Image

from endo4d.data import pixels
from endo4d.data.clip import DecodedClip
from endo4d.data.layouts.prepared import POINTS, RECORD, TRACKS, ClipRecord, FrameLine
from endo4d.files import atomically
from endo4d.geometry.camera import Intrinsics
from endo4d.imaging.sampling import rescaled

_SUFFIXES = dict.fromkeys(["images", "masks", "confidence", "right"], ".png") | dict.fromkeys(
    ["depth", "deformation"], ".tiff"
)
_BLANKS = {"masks": 255, "depth": 0, "confidence": 255, "right": 0}  # all tool; unknown; as if there were none; black


def write_files(
    clip: DecodedClip, colors: Iterable[UInt8[np.ndarray, "row col 3"]], folder: Path, done: Callable[[int], None]
) -> None:
    """All but the record. `colors` are the frames at the source's size."""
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
        np.save(folder / POINTS, clip.points)
    if clip.tracks is not None:
        tracks = np.full((clip.frames[-1] + 1, *clip.tracks.shape[1:]), np.nan, np.float32)
        tracks[clip.frames] = tracks_as_stored(clip)
        np.save(folder / TRACKS, tracks)


def write_map(folder: Path, kind: str, frame: int, values: np.ndarray) -> None:
    """`kind` is the name of one of the clip's folders."""
    (folder / kind).mkdir(exist_ok=True)
    if (path := _path(folder, kind, frame)).suffix == ".png":
        Image.fromarray(values).save(path, compress_level=1)
    else:
        tifffile.imwrite(path, values, photometric="minisblack")


def stored_depth(folder: Path, frame: int) -> Float32[np.ndarray, "row col"]:
    """As `write_map` left it."""
    return tifffile.imread(_path(folder, "depth", frame))


def move_frame(source: Path, folder: Path, frame: int, kinds: set[str]) -> None:
    """Those of its files that are there."""
    for kind in kinds & _SUFFIXES.keys():
        if (path := _path(source, kind, frame)).exists():
            (folder / kind).mkdir(exist_ok=True)
            path.rename(_path(folder, kind, frame))


class BlankFrames:
    """A folder of a clip has a file for every frame. This writes one that says nothing, at the size of the others."""

    def __init__(self, like: list[Path], folder: Path, kinds: set[str]) -> None:
        self._folder, self._blanks = folder, dict[str, np.ndarray]()
        for kind in kinds & _BLANKS.keys():
            path = next(path for each in like for path in each.glob(f"{kind}/*"))
            values = np.asarray(Image.open(path)) if path.suffix == ".png" else tifffile.imread(path)
            self._blanks[kind] = np.full_like(values, _BLANKS[kind])

    def complete(self, frame: int) -> None:
        for kind, blank in self._blanks.items():
            if not _path(self._folder, kind, frame).exists():
                write_map(self._folder, kind, frame, blank)


def tracks_as_stored(clip: DecodedClip) -> Float32[np.ndarray, "frame track 2"]:
    """In the source's pixels."""
    assert clip.tracks is not None
    lens = clip.source_lens or clip.lens
    return rescaled(clip.tracks, (clip.lens.width, clip.lens.height), (lens.width, lens.height))


def join_tracks(parts: list[tuple[Int[np.ndarray, " frame"], Path]], folder: Path) -> None:
    """From each window's frames, and its folder with a row of tracks for each.

    Windows take turns in two sets of columns, or the file would grow with the square of the frames. Between two
    windows a set holds infinity, by which the reader tells its points apart.
    """
    if not (paths := [(frames, each / TRACKS) for frames, each in parts if (each / TRACKS).exists()]):
        return
    width = max(np.load(path, mmap_mode="r").shape[1] for _, path in paths)
    header = {"descr": "<f4", "fortran_order": False, "shape": (int(parts[-1][0][-1]) + 1, 2 * width, 2)}
    coming = {int(frames[0]): (index % 2, frames, path) for index, (frames, path) in enumerate(paths)}
    held: dict[int, tuple[Int[np.ndarray, " frame"], Float32[np.ndarray, "frame track 2"]]] = {}
    with (folder / TRACKS).open("wb") as file:
        np.lib.format.write_array_header_1_0(file, header)
        for position in range(parts[-1][0][-1] + 1):
            if position in coming:
                turn, frames, path = coming[position]
                held[turn] = frames, np.load(path)
            row = np.full((2, width, 2), np.nan, "<f4")
            for turn, (frames, tracks) in held.items():
                if position > frames[-1]:
                    row[turn] = np.inf
                elif position in frames:
                    row[turn, : tracks.shape[1]] = tracks[frames.searchsorted(position)]
            file.write(row.tobytes())


def record_of(clip: DecodedClip, holdout: int, estimated: list[str]) -> ClipRecord:
    """For `write_record`."""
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
        frames=frame_lines(clip.frames, clip.seconds, clip.world_from_camera),
    )


def frame_lines(
    frames: Int[np.ndarray, " frame"],
    seconds: Float[np.ndarray, " frame"] | None,
    world_from_camera: Float[np.ndarray, "frame 4 4"],
) -> list[FrameLine]:
    """As `ClipRecord.frames` holds them."""
    times = [None] * len(frames) if seconds is None else seconds.tolist()
    return [
        FrameLine(position=position, seconds=second, world_from_camera=pose.tolist())
        for position, second, pose in zip(frames.tolist(), times, world_from_camera, strict=True)
    ]


def write_record(record: ClipRecord, folder: Path) -> None:
    """It comes last, so a folder that has one is whole. Each frame has one line, for editing."""
    left_out = {"frames", *(name for name in ("keep", "skip") if not getattr(record, name))}
    with atomically(folder / RECORD) as partial, partial.open("w", encoding="utf-8") as file:
        file.write(json.dumps(record.model_dump(mode="json", exclude=left_out), indent=1)[:-2] + ',\n "frames": [')
        for index, frame in enumerate(record.frames):
            file.write(f"{',' * bool(index)}\n  {json.dumps(frame.model_dump(mode='json'))}")
        file.write("\n ]\n}\n")


def _path(folder: Path, kind: str, frame: int) -> Path:
    return folder / kind / f"{frame:06}{_SUFFIXES[kind]}"
