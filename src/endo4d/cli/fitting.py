"""The commands that fit."""

import sys
from argparse import Namespace
from dataclasses import replace
from functools import partial

from endo4d.cli import show
from endo4d.cli.common import backend_of, first_free, reading_of, serve, viewer_of
from endo4d.data.phantom import Phantom
from endo4d.data.source import PHANTOM
from endo4d.errors import Endo4dError
from endo4d.evaluation.scoring import evaluate_run
from endo4d.export.batch import RESULTS, fit_batch
from endo4d.pipeline.fitting import Watch
from endo4d.pipeline.planning import Request
from endo4d.pipeline.running import fit_run
from endo4d.runs.record import REPORT
from endo4d.runs.run import Run


def fit(args: Namespace) -> None:
    if not args.view:
        return _fit(args, lambda folder, scene, step, steps: None)
    with viewer_of(args) as viewer:
        print(f"Viewer: {viewer.url}", flush=True)
        if args.ray:
            viewer.follow(args.out, args.source)
        _fit(args, partial(viewer.watch, args.out, args.source))
        if sys.stdin.isatty():  # a script must not be left waiting
            viewer.show(Run(args.out), args.source)
            serve()


def _request(args: Namespace, source: str) -> Request:
    """A cluster's workers choose their own back end."""
    settings = dict(args.set) | {
        name: value for name in ("steps", "seed") if (value := getattr(args, name)) is not None
    }
    request = Request(
        source,
        args.out,
        args.preset,
        settings,
        reading_of(args),
        args.device,
        args.backend,
        args.resume,
        args.overwrite,
    )
    return request if args.ray else replace(request, device=None, backend=backend_of(args))


def _fit(args: Namespace, watch: Watch) -> None:
    request = _request(args, args.source)
    with show.progress() as report:
        fit_run(request, args.ray, report, show.warn, watch)
    run = Run(args.out, backend=None if args.ray else request.backend)
    show.fitted(run)
    if not args.no_report:
        _report(run, args.source)


def _report(run: Run, source: str) -> None:
    from endo4d.export.report import write_report  # a fit without one need not wait for Matplotlib

    write_report(run, source)
    print(f"Report: {run.folder / REPORT} (it contains footage)")


def batch(args: Namespace) -> None:
    like = _request(args, "")
    with show.progress() as report:
        rows = fit_batch(args.sources, like, args.ray, not args.no_report, report, show.warn)
    show.batch(rows)
    print(f"Table: {args.out / RESULTS}")
    if failed := [row["name"] for row in rows if row["error"]]:
        raise Endo4dError(
            args.out, f"{len(failed)} of {len(rows)} failed: {', '.join(failed)}", "mend them, then --resume"
        )


def demo(args: Namespace) -> None:
    from endo4d.export.demo import SLOW_MOTION, demo_pictures  # only the demo waits for the video library
    from endo4d.export.video import write_video

    out, backend = args.out or first_free("runs/demo"), backend_of(args)
    with show.progress() as report:
        fit_run(Request(PHANTOM, out, reading={"holdout": 8}, backend=backend, overwrite=args.overwrite), None, report)
    run = Run(out, backend=backend)
    write_video(out / "demo.mp4", demo_pictures(run, Phantom()), 8 * SLOW_MOTION)
    show.scores([evaluate_run(run)])
    _report(run, PHANTOM)
    print(f"Video: {out / 'demo.mp4'}")
