"""Find the clips in a benchmark's folder, and the ground truth beside each. docs/bench.md lists the files."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from endo4d.data.layouts import find_reader, plain, stir
from endo4d.data.numbering import find_child
from endo4d.errors import Endo4dError
from endo4d.evaluation.options import EVALUATION


@dataclass(frozen=True)
class BenchClip:
    """A source, and whatever truth lies beside it."""

    name: str
    source: Path
    tracks: Path | None = None
    """The true tracks: a table, VL-SurgPT's labels.json, or STIR's segmentation folder."""
    masks: Path | None = None
    depth: Path | None = None
    poses: Path | None = None
    tool_width: Path | None = None

    @property
    def truth(self) -> list[Path]:
        """The clip's files and folders of ground truth."""
        return [path for path in (self.tracks, self.masks, self.depth, self.poses, self.tool_width) if path]


def find_clips(folder: Path, out: Path, reserved: list[str]) -> list[BenchClip]:
    """Return the clips in `folder` and below, or the folder itself if it is one. Each is named by its relative path.

    Nothing in `out` is a clip, and a name that repeats or is one of the `reserved` is refused.
    """
    if not folder.is_dir():
        raise Endo4dError(folder, "is not a folder", "give a folder of clips, each beside its truth")
    paths = [path for path in _walk(folder, out.resolve(), EVALUATION.bench.max_folder_depth) if path != out]
    if not paths:
        raise Endo4dError(folder, "holds no clip", "give each video, or folder of frames, a folder of its own in it")
    names = ["-".join(path.relative_to(folder).parts) or folder.resolve().name for path in paths]
    counts = Counter(name.casefold() for name in [*names, *reserved])
    if clash := next((path for path, name in zip(paths, names, strict=True) if counts[name.casefold()] > 1), None):
        raise Endo4dError(clash, "would have the same name in the results as another clip or file", "rename it")
    return [_attach_truth(name, path) for name, path in zip(names, paths, strict=True)]


def _walk(folder: Path, out: Path, depth: int) -> Iterator[Path]:
    """Yield the folder if it is one clip, and else its loose videos and the clips up to `depth` levels below."""
    if sequences := stir.find_sequences(folder):
        yield from (folder / each.relative_to(folder.resolve()) for each in sequences)
        return
    read, videos = find_reader(folder), plain.find_videos(folder)
    has_truth, has_eyes = find_child(folder, "truth_*"), find_child(folder, "left*") and find_child(folder, "right*")
    children = [path for path in sorted(folder.glob("[!.]*/")) if path.resolve() != out] if depth else []
    inner = (
        []
        if has_truth or (read and not videos)
        else [clip for each in children for clip in _walk_subfolder(each, out, depth)]
    )
    if has_truth or (read and (has_eyes or not videos or (len(videos) == 1 and not inner))):
        yield folder
    else:
        yield from (*videos, *inner)


def _walk_subfolder(folder: Path, out: Path, depth: int) -> Iterator[Path]:
    """Walk a subfolder, unless it holds the masks or depth of the videos beside it."""
    return iter(()) if folder.name.lower() in plain.MAP_FOLDERS else _walk(folder, out, depth - 1)


def _attach_truth(name: str, path: Path) -> BenchClip:
    """Return the clip at `path`, with the ground truth that lies in its folder."""
    labels = find_child(find_child(path, "annotation"), "labels.json")
    segmentation = (
        find_child(path, "segmentation") if find_child(find_child(path, "segmentation"), "icgstartseg.png") else None
    )
    # VL-SurgPT has STIR's folders, but only the left eye.
    source = plain.find_single_video(frames) if labels and (frames := find_child(path, "frames")) else path
    tracks = find_child(path, "truth_tracks.csv") or labels or segmentation
    return BenchClip(
        name,
        source,
        tracks,
        *(find_child(path, each) for each in ("truth_masks", "truth_depth", "truth_pose.txt", "truth_tool_width.txt")),
    )
