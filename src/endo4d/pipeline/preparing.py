"""`endo4d prepare`: a source as a clip folder."""

from pathlib import Path
from tempfile import TemporaryDirectory

from endo4d.data.clip import DecodedClip
from endo4d.data.layouts import prepared as layout
from endo4d.data.options import ReadOptions
from endo4d.data.source import Named, open_source
from endo4d.errors import Endo4dError
from endo4d.estimate.stages import prepared, screened
from endo4d.files import PARTIAL
from endo4d.progress import Progress, Warn


def prepare_folder(source: Named, out: Path, options: ReadOptions, report: Progress, warn: Warn) -> DecodedClip:
    """A clip is never replaced, since its owner may have corrected it."""
    _check_free(out)
    opened = open_source(source, options)
    read = opened.clip
    clip = prepared(str(source), screened(str(source), read, options.holdout), options, report).completed()
    for message in clip.warnings:
        warn(message)
    given = {"masks": read.has_masks, "poses": read.has_poses, "depth": read.has_measured_depth or bool(read.baseline)}
    out.mkdir(parents=True, exist_ok=True)
    with TemporaryDirectory(PARTIAL, ".", out) as scratch:
        layout.write(
            clip,
            opened.colors(range(len(clip))),
            Path(scratch),
            holdout=options.holdout,
            estimated=[part for part, there in given.items() if not there],
            done=lambda done: report("Writing the clip", done, len(clip), None),
        )
        _check_free(out)
        for path in sorted(Path(scratch).iterdir(), key=lambda path: path.name == layout.RECORD):
            path.rename(out / path.name)
    return clip


def _check_free(out: Path) -> None:
    if out.exists() and (not out.is_dir() or any(not path.name.startswith(".") for path in out.iterdir())):
        raise Endo4dError(out, "already exists, and is not an empty folder", "give --out a new folder")
