"""Each command calls the public function that it mirrors. A flag is the keyword of the same name."""

import json
import sys
from collections.abc import Callable
from contextlib import nullcontext, suppress
from itertools import count
from pathlib import Path
from threading import Event
from typing import Any

import endo4d
from endo4d.cli import show


def demo(out: Path | None, **flags: Any) -> None:
    with show.progress():
        scores = endo4d.run_demo(out or _find_free_path("runs/demo"), **flags)
        show.scores([scores])


def inspect(out: Path | None, **flags: Any) -> None:
    if out is None or out.is_dir() or not out.suffix:
        out = _find_free_path(str((out or Path()) / "contact-sheet"), ".png")
    with show.progress():
        facts = endo4d.inspect_source(out=out, **flags)
    show.facts(facts)
    print(f"Contact sheet: {out}")


def prepare(**flags: Any) -> None:
    with show.progress():
        endo4d.prepare_clip(**flags)


def calibrate(**flags: Any) -> None:
    with show.progress():
        endo4d.calibrate(**flags)


def fit(view: bool, host: str, port: int, **flags: Any) -> None:
    with endo4d.Viewer(host, port) if view else nullcontext() as viewer:
        if viewer:
            print(f"Viewer: {viewer.url}", flush=True)
        with show.progress(), show.warnings_on_failure() if flags["report"] else nullcontext():
            run = endo4d.fit_clip(viewer=viewer, **flags)
        if viewer:
            viewer.show(run, flags["source"])
        if viewer and sys.stdin.isatty():  # a script must not be left waiting
            _serve_until_interrupted()


def live(view: bool, host: str, port: int, **flags: Any) -> None:
    with endo4d.Viewer(host, port) if view else nullcontext() as viewer:
        if viewer:
            print(f"Viewer: {viewer.url}", flush=True)
        with show.progress():
            summary = endo4d.run_live(viewer=viewer, **flags)
        if viewer and sys.stdin.isatty() and not summary.interrupted and summary.frames > summary.unusable:
            viewer.show(endo4d.Run(flags["out"]))
            _serve_until_interrupted()


def batch(**flags: Any) -> None:
    with show.progress():
        rows = endo4d.fit_batch(**flags)
        show.batch(rows)
    _raise_for_failed_rows(rows, flags["out"])


def bench(**flags: Any) -> None:
    with show.progress():
        rows = endo4d.run_bench(**flags)
        show.bench(rows)
    _raise_for_failed_rows(rows[:-1], flags["out"])


def render(run: Path, device: Any, backend: str | None, **flags: Any) -> None:
    with show.progress():
        endo4d.render_frames(_open_run(run, device, backend), **flags)


def track(run: Path, **flags: Any) -> None:
    endo4d.track(endo4d.Run(run), **flags)


def measure(run: Path, **flags: Any) -> None:
    endo4d.measure(endo4d.Run(run), **flags)


def evaluate(runs: list[Path], as_json: bool, device: Any, backend: str | None, **flags: Any) -> None:
    warned: list[str] = []

    def warn(message: str) -> None:
        show.warn(message)
        warned.append(message)

    with show.progress(), endo4d.monitored(warn=warn):
        opened = [_open_run(run, device, backend) for run in runs]
        _refuse_shared_truth(opened, flags)
        results = [endo4d.evaluate(opened.pop(0), **flags) for _ in runs]  # so that only one model is in memory
    if as_json:
        print(json.dumps(results if len(results) > 1 else results[0], indent=1))
    else:
        show.scores(results, warned)


def view(run: Path, host: str, port: int, device: Any, backend: str | None, **flags: Any) -> None:
    opened = _open_run(run, device, backend)
    with endo4d.Viewer(host, port) as viewer:
        viewer.show(opened, **flags)
        print(f"Viewer: {viewer.url}", flush=True)
        _serve_until_interrupted()


def export(run: Path, device: Any, backend: str | None, **flags: Any) -> None:
    with show.progress():
        endo4d.export_as(_open_run(run, device, backend), **flags)


def settings(preset: str | None, stages: bool) -> None:
    for key, value, meaning in endo4d.list_settings(preset, stages=stages):
        print(f"{key}={json.dumps(value, separators=(',', ':')).strip('[]' + chr(34))}\n    {meaning}")


COMMANDS: dict[str, Callable[..., object]] = {
    "demo": demo,
    "inspect": inspect,
    "prepare": prepare,
    "calibrate": calibrate,
    "fit": fit,
    "live": live,
    "batch": batch,
    "bench": bench,
    "render": render,
    "track": track,
    "measure": measure,
    "eval": evaluate,
    "view": view,
    "export": export,
    "import": lambda **flags: endo4d.import_ply(**flags),
    "settings": settings,
    "doctor": lambda: endo4d.check_backends(),
}


def _open_run(folder: Path, device: Any, backend: str | None) -> "endo4d.Run":
    return endo4d.Run(folder, device=device or "auto", backend=backend)


def _raise_for_failed_rows(rows: list[dict[str, Any]], out: Path) -> None:
    if failed := [row["name"] for row in rows if row["error"]]:
        cause = f"{len(failed)} of {len(rows)} failed: {', '.join(failed)}"
        raise endo4d.Endo4dError(out, cause, "mend them, then --resume")


def _refuse_shared_truth(runs: list["endo4d.Run"], flags: dict[str, Any]) -> None:
    """Refuse one file of truth for runs of different footage, which it would score wrongly without complaint."""
    given = [name for name in ("truth_tracks", "truth_depth", "masks", "source") if flags[name] is not None]
    if given and (other := next((run for run in runs[1:] if not run.has_same_footage(runs[0])), None)):
        cause = f"is for one recording, but {runs[0].folder} and {other.folder} were fitted to different footage"
        raise endo4d.Endo4dError("--" + given[0].replace("_", "-"), cause, "run eval once for each")


def _find_free_path(stem: str, suffix: str = "") -> Path:
    paths = (Path(f"{stem}-{number}{suffix}" if number > 1 else stem + suffix) for number in count(1))
    return next(path for path in paths if not path.exists())


def _serve_until_interrupted() -> None:
    print("Ctrl-C stops it.", flush=True)
    with suppress(KeyboardInterrupt):
        Event().wait()
