"""What each command calls."""

import json
from argparse import Namespace
from dataclasses import fields

from endo4d.backends.choice import BACKENDS, choose
from endo4d.cli import show
from endo4d.cli.common import backend_of, first_free, reading_of, serve, viewer_of
from endo4d.cli.fitting import batch, demo, fit
from endo4d.cli.measuring import measure, track
from endo4d.data.options import ReadOptions
from endo4d.errors import Endo4dError
from endo4d.evaluation.inspection import inspect_source
from endo4d.evaluation.scoring import evaluate_run
from endo4d.export.camera_path import Viewpoint, read_viewpoints
from endo4d.export.frames import Shot, chosen_frames, name_at, write_frames, write_png
from endo4d.export.splats import import_splats
from endo4d.measurement.quantities import UNVALIDATED
from endo4d.pipeline.doctor import examine
from endo4d.pipeline.preparing import prepare_folder
from endo4d.runs.record import Record
from endo4d.runs.run import Run
from endo4d.train.presets import make_config, settings_of


def inspect(args: Namespace) -> None:
    out = args.out or first_free("contact-sheet", ".png")
    if out.is_dir() or not out.suffix:
        out = first_free(str(out / "contact-sheet"), ".png")
    if out.suffix.lower() != ".png" or out.exists():
        raise Endo4dError(out, "already exists" if out.exists() else "is not a PNG's name", "give --out a new FILE.png")
    with show.progress() as report:
        found = inspect_source(args.source, ReadOptions(**reading_of(args)), report)
    show.facts(found.facts)
    for message in found.warnings:
        show.warn(message)
    out.parent.mkdir(parents=True, exist_ok=True)
    write_png(out, found.sheet)
    print(f"Contact sheet: {out}")


def prepare(args: Namespace) -> None:
    with show.progress() as report:
        clip = prepare_folder(args.source, args.out, ReadOptions(**reading_of(args)), report, show.warn)
    show.facts({part.capitalize(): clip.about[part] for part in ("masks", "depth", "poses") if part in clip.about})
    print(f"Wrote {len(clip)} frames to {args.out}; lengths are {show.UNITS[clip.unit]}")


def render(args: Namespace) -> None:
    run = _opened(args)
    shots = _shots(run, args)
    with show.progress() as report:
        write_frames(
            run,
            shots,
            args.out,
            kinds=list(dict.fromkeys(args.maps)),
            reference=args.reference,
            overwrite=args.overwrite,
            done=lambda done: report("Rendering", done, len(shots), None),
        )
    print(f"Wrote {len(shots)} frames to {args.out}; depth is {show.UNITS[run.unit]}")
    if unseen := sum(run._gap(shot.time) is not None for shot in shots):
        show.warn(f"{unseen} of them are not fitted, and are marked as never seen")
    if run._record.depth_is_prior and set(args.maps) - {"evidence"}:
        show.warn(UNVALIDATED)
    if "evidence" not in args.maps and (args.camera or run._window(shots[0].time).masks.tissue_share() < 1):
        print("Tissue that the endoscope does not see is filled in; --maps evidence marks it")


def _shots(run: Run, args: Namespace) -> list[Shot]:
    viewpoints = read_viewpoints(args.camera) if args.camera else [Viewpoint()]
    if any(viewpoint.time is not None for viewpoint in viewpoints):
        times = [viewpoint.time for viewpoint in viewpoints if viewpoint.time is not None]
        if args.frames or args.time or len(times) < len(viewpoints):
            raise Endo4dError(
                args.camera, "sets times of its own", "give every camera a time, and drop --frames and --time"
            )
        names = [name_at(index) for index in range(len(times))]
    else:
        times = list(dict.fromkeys([*chosen_frames(run, args.frames or (None if args.time else "all")), *args.time]))
        names = [name_at(time) for time in times]
        if len(viewpoints) not in (1, len(times)):
            cause = f"has {len(viewpoints)} cameras for {len(times)} frames"
            raise Endo4dError(args.camera, cause, "give one camera, one per frame, or a time in each")
        viewpoints *= len(times) // len(viewpoints)
    return [
        Shot(name, time, view.camera(run.camera(time, args.eye)))
        for name, time, view in zip(names, times, viewpoints, strict=True)
    ]


def export(args: Namespace) -> None:
    from endo4d.export.formats import ExportOptions, export_run  # only this command waits for the video library

    run = _opened(args)
    options = ExportOptions(**{part.name: getattr(args, part.name) for part in fields(ExportOptions)})
    with show.progress() as report:
        paths = export_run(
            run, args.format, chosen_frames(run, args.frames), args.out, options, args.overwrite, report, show.warn
        )
    what = paths[0] if len(paths) == 1 else f"{len(paths)} files to {args.out}"
    print(f"Wrote {what}" + f"; lengths are {show.UNITS[run.unit]}" * (args.format != "video"))


def import_ply(args: Namespace) -> None:
    import_splats(
        args.file, args.out, read_viewpoints(args.camera)[0] if args.camera else None, overwrite=args.overwrite
    )
    print(f"Wrote {args.out}, with one frame; lengths are {show.UNITS[Record.read(args.out).unit]}")


def view(args: Namespace) -> None:
    run = _opened(args)
    with viewer_of(args) as viewer:
        for note in viewer.show(run, args.source):
            show.warn(note)
        if not run.finished:
            viewer.follow(args.run, args.source, run._backend.name)
        print(f"Viewer: {viewer.url}", flush=True)
        serve()


def _opened(args: Namespace) -> Run:
    if not (run := Run(args.run, backend=backend_of(args))).finished:
        show.warn(f"{run.folder} is unfinished, so this is its last checkpoint")
    return run


def evaluate(args: Namespace) -> None:
    backend = backend_of(args)
    results = [
        evaluate_run(Run(folder, backend=backend), args.source, args.masks, args.truth_depth, args.truth_tracks)
        for folder in args.runs
    ]
    if args.json:
        print(json.dumps(results if len(results) > 1 else results[0], indent=1))
    else:
        show.scores(results)


def settings(args: Namespace) -> None:
    for key, value, meaning in settings_of(make_config(args.preset or "default")):
        print(f"{key}={json.dumps(value, separators=(',', ':')).strip('[]' + chr(34))}\n    {meaning}")


def doctor(args: Namespace) -> None:
    failed = []
    for name in BACKENDS:
        finding = examine(name)
        show.facts({name: finding.text})
        failed += [name] * finding.failed
    print(f"`fit` uses {choose(None, None)}.")
    if failed:
        remedy = "choose another with --backend, and report the lines above"
        raise Endo4dError(" and ".join(failed), "failed the check against the reference", remedy)


COMMANDS = {
    "demo": demo,
    "inspect": inspect,
    "prepare": prepare,
    "fit": fit,
    "batch": batch,
    "render": render,
    "track": track,
    "measure": measure,
    "eval": evaluate,
    "view": view,
    "export": export,
    "import": import_ply,
    "settings": settings,
    "doctor": doctor,
}
