"""The files for people that are written with a run and go stale with it, and the seal of a live run that ended well."""

import json
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path

from endo4d.data.source import PHANTOM
from endo4d.files import Manifest
from endo4d.runs.record import LIVE, RECORD, REPORT

DEMO_VIDEO, REPLAY, TRACKS = "demo.mp4", "replay.mp4", "tracks.csv"
REPORT_FILES = REPLAY, REPORT
LIVE_FILES = TRACKS, "tracks.about.json"
_FIRST_REPORTS_TITLE = " · endo4d</title>".encode()


def companion_paths(folder: Path) -> list[Path]:
    """Return where a run of this kind has its companions. Beside a fit, a tracks.csv is the user's."""
    return [
        folder / name for name in (*(LIVE_FILES if _field(folder, "preset") == LIVE else ()), DEMO_VIDEO, *REPORT_FILES)
    ]


def own_companions(folder: Path) -> list[Path]:
    """Return those that are as endo4d wrote them. The report is last, since it vouches for an old demo's video."""
    manifest, report = Manifest(folder), folder / REPORT
    # Version 0.2 kept no manifest, and its runs must stay replaceable. Only its reports have this title.
    if not manifest.lists(report) and report.is_file() and _FIRST_REPORTS_TITLE in report.read_bytes():
        unlisted = {REPORT, DEMO_VIDEO} if _field(folder, "source") == PHANTOM else {REPORT}
    else:
        unlisted = set()
    return [path for path in companion_paths(folder) if path.name in unlisted or manifest.vouches_for(path)]


def seal_live(folder: Path, *names: str) -> None:
    """Note that a live run has ended well, with the companions of these `names`. Only then may it be deleted."""
    manifest = Manifest(folder)
    for name in *names, RECORD:
        manifest.add(folder / name)


def is_unsealed_live(folder: Path) -> bool:
    """Return whether it holds a live run that was killed or failed. Its footage may exist nowhere else."""
    return _field(folder, "preset") == LIVE and not Manifest(folder).vouches_for(folder / RECORD)


def kept_folder(run: Path, live: Path) -> Path:
    """Return where in `run` the unsealed recording in `live` is kept. It is named by when that was last saved."""
    saved = datetime.fromtimestamp((live / RECORD).stat().st_mtime, UTC)
    return run / f"kept-live-{saved:%Y%m%dT%H%M%S.%f}Z"


def _field(folder: Path, name: str) -> object:
    """Read one value of run.json, leniently: a run that is damaged, or of a later version, can still be replaced."""
    with suppress(OSError, ValueError, KeyError, TypeError):
        return json.loads((folder / RECORD).read_bytes())[name]
    return None
