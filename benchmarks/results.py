"""Run the studies beyond the scoreboard and print their tables. Those that docs/results.md shows are put there.

Run it on an idle machine. DATA holds the real clips that `footage.py` names; without it
only the phantom's tables are made. Times and memory are those of the whole `endo4d fit` process.
"""

import argparse
from collections.abc import Callable
from pathlib import Path
from tempfile import TemporaryDirectory

from fitted import COST_HEADER, GEOMETRY_HEADER, beside_blends, costs, fitted, fitted_clip, geometry, images, timed
from footage import depth_sources
from hidden import out_of_view, under_tools
from landmarks import error_bars, hard, landmarks
from layers import incisions, organs
from live import live_length, live_speed, live_start, live_tracks
from motion import monocular, prior_cost, priors, tracking
from moving import camera_path, length
from one_eye import bare_video, fold_bars, left_eyes, tubes
from real_images import benchmark, without_curves
from rulers import ruler_phantom, ruler_real
from sharing import mesh, sharing, web
from solids import solid_block, solid_real
from tables import markdown, publish
from waits import fit_times, playback, waits

from endo4d.data.phantom import Phantom
from endo4d.train.presets import PRESETS

ABLATIONS = {
    "nothing": "seed=0",
    "flow, as start and guide": "flow.enabled=false",
    "baking the field": "field.bake=false",
    "the depth loss": "loss.depth=0 loss.metric_depth=0 loss.prior_depth=0",
    "all curves": "curves.enabled=false",
    "textured discs as the start": "start.method=holistic",
    "density control": "density.start=1",
    "dividing colour by coverage": "coverage_floor=1",
    "cubic motion between frames": "flow.max_bend=0",
    "the compact file": "compact=false",
}


def pulling(data: Path) -> str:
    runs = {f"`{preset}`": fitted(data / "pulling", preset) for preset in ("paper", "static")}
    rows = [[name, *costs(scores)] for name, scores in runs.items()]
    return beside_blends(runs) + "\n\n" + markdown(["", *COST_HEADER], rows)


def ablations(data: Path) -> str:
    rows = []
    for name, settings in ABLATIONS.items():
        real, made = (fitted(source, "fast", settings) for source in (data / "pulling", "phantom"))
        rows.append([name, images(real)[0], costs(real)[-1], *geometry(made)[:2]])
    return markdown(["Switched off", "PSNR", "Saved, MB", "Phantom depth, mm", "Phantom track, mm"], rows)


def phantom() -> str:
    runs = {f"`{preset}`": fitted("phantom", preset) for preset in PRESETS}
    rows = [[name, images(scores)[2], *geometry(scores)] for name, scores in runs.items()]
    return markdown(["", "Tissue PSNR", *GEOMETRY_HEADER], rows)


def demo() -> str:
    with TemporaryDirectory() as out:
        return f"`endo4d demo` takes {timed('demo', '--out', out)['seconds']:.0f} s."


def scaling() -> str:
    rows = []
    for size in (320, 256, 33), (640, 512, 33):
        scores = fitted_clip(Phantom(*size).clip(), "fast")
        rows.append(["{}x{}, {} frames".format(*size), images(scores)[2], *costs(scores)])
    return markdown(["", "Tissue PSNR", *COST_HEADER], rows)


def main() -> None:
    real: dict[str, Callable[[Path], str]] = {
        table.__name__: table
        for table in (
            landmarks,
            under_tools,
            out_of_view,
            error_bars,
            live_speed,
            live_tracks,
            live_length,
            live_start,
            pulling,
            benchmark,
            playback,
            waits,
            fit_times,
            without_curves,
            prior_cost,
            depth_sources,
            monocular,
            bare_video,
            left_eyes,
            ruler_real,
            solid_real,
            sharing,
            web,
            ablations,
        )
    }
    made: dict[str, Callable[[], str]] = {
        table.__name__: table
        for table in (
            hard,
            organs,
            incisions,
            phantom,
            demo,
            scaling,
            camera_path,
            length,
            tracking,
            priors,
            mesh,
            tubes,
            fold_bars,
            ruler_phantom,
            solid_block,
        )
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, nargs="?", metavar="DATA")
    parser.add_argument("--only", nargs="+", choices=[*real, *made], help="make just these tables")
    args = parser.parse_args()
    if not args.data and set(args.only or ()) & set(real):
        parser.error("those tables need DATA")
    for preset in "fast", "paper":  # warm Numba's cache
        with TemporaryDirectory() as out:
            timed("fit", "--out", out, "--preset", preset, "--steps", 3, "--frames", "0:3")
    for name in args.only or [*(real if args.data else ()), *made]:
        publish(name, real[name](args.data) if name in real else made[name](), write=True)


if __name__ == "__main__":
    main()
