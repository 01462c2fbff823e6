"""What each command calls."""

import json
from argparse import Namespace
from dataclasses import fields
from itertools import count
from pathlib import Path
from typing import Any

from endo4d.analysis.evaluation import evaluate_run
from endo4d.analysis.inspection import inspect_source
from endo4d.analysis.measuring import UNVALIDATED
from endo4d.cli import show
from endo4d.cli.measuring import measure, track
from endo4d.clips.options import ReadOptions
from endo4d.clips.phantom import Phantom
from endo4d.clips.source import PHANTOM
from endo4d.errors import Endo4dError
from endo4d.export.camera_path import Viewpoint, read_viewpoints
from endo4d.export.frames import Shot, name_at, write_frames, write_png
from endo4d.fit.fitting import fit_run
from endo4d.fit.presets import make_config, settings_of
from endo4d.prepare.folder import prepare_folder
from endo4d.scene.run import Run


def _reading(args: Namespace) -> dict[str, Any]:
    return {part.name: value for part in fields(ReadOptions) if (value := getattr(args, part.name, None)) is not None}


def _first_free(stem: str, suffix: str = "") -> Path:
    return next(path for n in count(1) if not (path := Path(stem + f"-{n}" * (n > 1) + suffix)).exists())


def inspect(args: Namespace) -> None:
    out = args.out or _first_free("contact-sheet", ".png")
    if out.is_dir() or not out.suffix:
        out = _first_free(str(out / "contact-sheet"), ".png")
    if out.suffix.lower() != ".png" or out.exists():
        raise Endo4dError(out, "already exists" if out.exists() else "is not a PNG's name", "give --out a new FILE.png")
    found = inspect_source(args.source, ReadOptions(**_reading(args)))
    show.facts(found.facts)
    for message in found.warnings:
        show.warn(message)
    out.parent.mkdir(parents=True, exist_ok=True)
    write_png(out, found.sheet)
    print(f"Contact sheet: {out}")


def prepare(args: Namespace) -> None:
    with show.progress() as report:
        clip = prepare_folder(args.source, args.out, ReadOptions(**_reading(args)), report, show.warn)
    show.facts({part.capitalize(): clip.about[part] for part in ("masks", "depth", "poses") if part in clip.about})
    print(f"Wrote {len(clip)} frames to {args.out}; lengths are {show.UNITS[clip.unit]}")


def fit(args: Namespace) -> None:
    given = {name: value for name, value in vars(args).items() if value is not None}
    with show.progress() as report:
        fit_run(
            args.source,
            args.out,
            preset=args.preset,
            settings=dict(args.set) | {name: given[name] for name in ("steps", "seed") if name in given},
            reading=_reading(args),
            resume=args.resume,
            overwrite=args.overwrite,
            report=report,
            warn=show.warn,
        )
    show.fitted(args.out)


def demo(args: Namespace) -> None:
    from endo4d.export.demo import SLOW_MOTION, demo_pictures  # only the demo waits for the video library
    from endo4d.export.video import write_video

    out = args.out or _first_free("runs/demo")
    with show.progress() as report:
        fit_run(
            PHANTOM, out, preset="default", settings={}, reading={"holdout": 8}, overwrite=args.overwrite, report=report
        )
    run = Run(out)
    write_video(out / "demo.mp4", demo_pictures(run, Phantom()), 8 * SLOW_MOTION)
    show.scores([evaluate_run(run)])
    print(f"Video: {out / 'demo.mp4'}")


def render(args: Namespace) -> None:
    run = Run(args.run)
    if not run.finished:
        show.warn(f"{run.folder} is unfinished, so this is its last checkpoint")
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
    if run._record.depth_is_prior and set(args.maps) - {"evidence"}:
        show.warn(UNVALIDATED)
    if "evidence" not in args.maps and (args.camera or run._masks.tissue_share() < 1):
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
        times = list(dict.fromkeys([*_frames(run, args.frames or (None if args.time else "all")), *args.time]))
        names = [name_at(time) for time in times]
        if len(viewpoints) not in (1, len(times)):
            cause = f"has {len(viewpoints)} cameras for {len(times)} frames"
            raise Endo4dError(args.camera, cause, "give one camera, one per frame, or a time in each")
        viewpoints *= len(times) // len(viewpoints)
    return [
        Shot(name, time, view.camera(run.camera(time, args.eye)))
        for name, time, view in zip(names, times, viewpoints, strict=True)
    ]


def _frames(run: Run, choice: str | tuple[int | None, int | None] | None) -> list[float]:
    if choice == "held-out" and not len(run.held_out):
        raise Endo4dError(run.folder, "has no held-out frames", "fit with --holdout 8, or give --frames all")
    if not isinstance(choice, tuple):
        return {"all": run.frames.tolist(), "held-out": run.held_out.tolist(), None: []}[choice]
    first, end = int(run.frames[0]), int(run.frames[-1]) + 1
    start, stop = first if choice[0] is None else choice[0], end if choice[1] is None else choice[1]
    if not first <= start < stop <= end:
        raise Endo4dError(
            "--frames", f"{start}:{stop} is not a range of the run's frames", f"stay within {first}:{end}"
        )
    return list(range(start, stop))


def evaluate(args: Namespace) -> None:
    results = [
        evaluate_run(Run(folder), args.source, args.masks, args.truth_depth, args.truth_tracks) for folder in args.runs
    ]
    if args.json:
        print(json.dumps(results if len(results) > 1 else results[0], indent=1))
    else:
        show.scores(results)


def settings(args: Namespace) -> None:
    for key, value, meaning in settings_of(make_config(args.preset or "default")):
        print(f"{key}={json.dumps(value, separators=(',', ':')).strip('[]' + chr(34))}\n    {meaning}")


COMMANDS = {
    "demo": demo,
    "inspect": inspect,
    "prepare": prepare,
    "fit": fit,
    "render": render,
    "track": track,
    "measure": measure,
    "eval": evaluate,
    "settings": settings,
}
