"""Protects the user's files from being overwritten. Every command that writes asks here before it does any work.

The guard refuses to write over an input, or where a source's reader would find the file (`data/footprint.py`), and it
lets `--overwrite` replace only files that are still as endo4d wrote them, by the hashes in the folder's `Manifest`.
"""

from collections.abc import Sequence
from pathlib import Path

from endo4d.data.footprint import Footprint, has_frames
from endo4d.data.layouts import endonerf, prepared
from endo4d.data.numbering import find_child, list_image_files
from endo4d.errors import Endo4dError
from endo4d.files import Claim, Manifest
from endo4d.progress import Warn
from endo4d.runs.companions import (
    LIVE_FILES,
    is_unsealed_live,
    list_companion_paths,
    list_own_companions,
    name_kept_folder,
)
from endo4d.runs.folder import holds_run
from endo4d.runs.record import RECORD, Record
from endo4d.runs.replacing import REPLACEMENT, finish_replacement


def collect_inputs(record: Record, *files: object, source: object = None) -> Footprint:
    """Return the paths that a run was made from, with a command's own input `files` and any new `source` path."""
    return Footprint.of([record.source, source], record.read_options, record.source, *files)


def claim_files(out: Path, paths: Sequence[Path], inputs: Footprint, *, overwrite: bool | None) -> Claim:
    """Return the right to write these files in the folder `out`, as a context manager.

    `overwrite` is None for a command without that flag.
    """
    inputs.refuse(paths)
    return Claim(out, paths, overwrite=overwrite)


def claim_export(out: Path, paths: Sequence[Path], inputs: Footprint, *, overwrite: bool) -> Claim:
    """Do as `claim_files`, and also keep out of any clip, since the run's own source may have moved."""
    if endonerf.matches(out) or prepared.matches(out) or find_child(out, "images", "frames", "left"):
        raise Endo4dError(out, "is a clip, which could take the files for its own", "choose another --out")
    return claim_files(out, paths, inputs, overwrite=overwrite)


def claim_renders(out: Path, paths: Sequence[Path], inputs: Footprint, *, overwrite: bool) -> Claim:
    """Do as `claim_export`, and keep out of any folder of frames, which would take rendered depth as measured."""
    claim, manifest = claim_export(out, paths, inputs, overwrite=overwrite), Manifest(out)
    if has_frames(out) or not all(map(manifest.lists, list_image_files(out / "color"))):
        raise Endo4dError(
            out, "holds frames, which would take the rendered depth for their own", "choose another --out"
        )
    return claim


def claim_companion(folder: Path, name: str, inputs: Footprint) -> Claim:
    """Return the right to write a file that belongs with the run in `folder`, such as its report."""
    inputs.refuse([folder / name])
    return Claim(folder, [folder / name], overwrite=True, known=list_own_companions(folder))


def check_clip_folder(out: Path, inputs: Footprint) -> None:
    """Refuse `out` for a prepared clip if it lies among the inputs. `pipeline/scratch.py` checks that it is empty."""
    inputs.refuse([out / prepared.RECORD_FILE])


def check_run_folder(
    out: Path, inputs: Footprint, companions: Sequence[str], warn: Warn, *, overwrite: bool, resume: bool = False
) -> None:
    """Refuse `out` for a run if writing it, or its `companions` such as the report, would harm a user's file.

    `runs/folder.py` checks that the folder is empty, or holds a run that may be replaced or resumed.
    """
    finish_replacement(out)
    if not (holds_run(out) and (overwrite or resume)):
        inputs.refuse([out / RECORD])
        return
    written, own, manifest = [out / name for name in companions], list_own_companions(out), Manifest(out)
    outdated = list(filter(manifest.lists, list_companion_paths(out))) if overwrite else []
    # A live run that was killed or failed may hold the only copy of its footage, so it is moved aside.
    moved = [out / name for name in LIVE_FILES] if overwrite and is_unsealed_live(out) else []
    inputs.refuse([out / RECORD, *written, *outdated, *moved, *own])
    for path in (*inputs.sources, *inputs.files) if overwrite else ():
        if path.is_relative_to((out / REPLACEMENT).resolve()):
            raise Endo4dError(path, f"is an input, and lies where the new {out} is written", "choose another --out")
    Claim(out, [*written, *outdated], overwrite=True, known=[*moved, *own])  # raises if a user's file is in the way
    for folder in filter(is_unsealed_live, (out, out / REPLACEMENT) if overwrite else ()):
        warn(
            f"{folder} holds a live recording that is not known to have ended well, so it is not deleted: "
            f"it moves to {name_kept_folder(out, folder)}"
        )
