"""A run's companions: the report, videos and tracks that are written beside it, and go stale when it is replaced.

A manifest lists them, so that replacing a run never deletes the user's files. A live run is "sealed" by listing its
run.json there too, which marks that the recording ended well.
"""

import json
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path

from endo4d.data.source import PHANTOM
from endo4d.files import Manifest
from endo4d.runs.record import LIVE, RECORD, REPORT
from endo4d.runs.upgrades.report import predates_manifests

DEMO_VIDEO, REPLAY, TRACKS = "demo.mp4", "replay.mp4", "tracks.csv"
REPORT_FILES = REPLAY, REPORT
LIVE_FILES = TRACKS, "tracks.about.json"


def list_companion_paths(folder: Path) -> list[Path]:
    """Return every path at which this run may have a companion. Beside a fit, a tracks.csv is the user's."""
    return [
        folder / name
        for name in (*(LIVE_FILES if _read_record_field(folder, "preset") == LIVE else ()), DEMO_VIDEO, *REPORT_FILES)
    ]


def list_own_companions(folder: Path) -> list[Path]:
    """Return the companions that are still as endo4d wrote them, and so may be deleted.

    The report is last, since it is the evidence that an old demo's video is endo4d's own.
    """
    manifest, report = Manifest(folder), folder / REPORT
    if not manifest.lists(report) and predates_manifests(report):
        unlisted = {REPORT, DEMO_VIDEO} if _read_record_field(folder, "source") == PHANTOM else {REPORT}
    else:
        unlisted = set()
    return [path for path in list_companion_paths(folder) if path.name in unlisted or manifest.vouches_for(path)]


def seal_live(folder: Path, *names: str) -> None:
    """Mark that a live run ended well, with the companions of these `names`. Only then may the run be deleted."""
    manifest = Manifest(folder)
    for name in *names, RECORD:
        manifest.add(folder / name)


def is_unsealed_live(folder: Path) -> bool:
    """Return whether the folder holds a live run that was killed or failed. Its footage may exist nowhere else."""
    return _read_record_field(folder, "preset") == LIVE and not Manifest(folder).vouches_for(folder / RECORD)


def name_kept_folder(run: Path, live: Path) -> Path:
    """Return the folder in `run` to which the unsealed recording in `live` is moved, named by its last save."""
    saved = datetime.fromtimestamp((live / RECORD).stat().st_mtime, UTC)
    return run / f"kept-live-{saved:%Y%m%dT%H%M%S.%f}Z"


def _read_record_field(folder: Path, name: str) -> object:
    """Read one value of run.json, leniently: a run that is damaged, or of a later version, can still be replaced."""
    with suppress(OSError, ValueError, KeyError, TypeError):
        return json.loads((folder / RECORD).read_bytes())[name]
    return None
