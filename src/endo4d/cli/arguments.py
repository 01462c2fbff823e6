"""The commands and their flags, which `main.py` parses. Nothing heavy is imported, so that `--help` is quick."""

import argparse
from importlib.metadata import version
from pathlib import Path
from typing import NoReturn

from endo4d.cli.source_arguments import add_source_flag, add_source_flags, parse_frame_range

_SOURCE = "a video, a folder of frames, a prepared clip or a data set's folder"
_RUN, _MOVED = "a folder that `fit` or `live` wrote", "where the clip is now, if it has moved"
_REFERENCE = "the frame that changes, displacement and strain are taken against (default: the first)"


class _Parser(argparse.ArgumentParser):
    def __init__(self, **options: object) -> None:
        super().__init__(allow_abbrev=False, **options)  # type: ignore[arg-type]

    def error(self, message: str) -> NoReturn:
        self.exit(2, f"{self.prog}: {message}; see `{self.prog} --help`\n")


def _parse_frame_choice(text: str) -> str | tuple[int | None, int | None]:
    return text.lower() if text.lower() in ("all", "held-out") else parse_frame_range(text)


def _parse_setting(text: str) -> tuple[str, str]:
    key, equals, value = text.partition("=")
    if not equals:
        raise argparse.ArgumentTypeError(f"{text!r} is not KEY=VALUE")
    return key.strip().lower(), value


def build_parser() -> argparse.ArgumentParser:
    """Return the parser of all commands. Each flag's destination is the keyword that the public function takes."""
    top = _Parser(
        prog="endo4d", description="4D models of deforming tissue from endoscopic video. Not a medical device."
    )
    top.add_argument("--version", action="version", version=f"endo4d {version('endo4d')}")
    commands = top.add_subparsers(dest="command", metavar="COMMAND", required=True)

    def add_command(name: str, meaning: str) -> argparse.ArgumentParser:
        return commands.add_parser(name, help=meaning, description=meaning[0].upper() + meaning[1:] + ".")

    demo = add_command("demo", "fit the built-in phantom, score it against its truth, and write RUN/demo.mp4")
    demo.add_argument("--out", type=Path, metavar="RUN", help="a new folder (default: the first free runs/demo*)")
    demo.add_argument("--overwrite", action="store_true", help="replace a run that is already there")
    _add_backend_flags(demo)
    _add_inspect_flags(
        add_command("inspect", "say what is read and assumed, list the windows and gaps, and write a contact sheet")
    )
    _add_prepare_flags(
        add_command("prepare", "estimate a source's masks, depth and poses, and save them as a clip that you can edit")
    )
    _add_calibrate_flags(add_command("calibrate", "find a lens or a stereo rig from a recording of a board"))
    _add_fit_flags(add_command("fit", "fit a 4D model to a video or clip"))
    _add_live_flags(
        add_command(
            "live", "follow points and keep a 4D model while the frames arrive, from a file, a device or a stream"
        )
    )
    _add_batch_flags(add_command("batch", "fit and score many sources, into one table"))
    _add_bench_flags(
        add_command("bench", "fit a folder of clips, and score each against its truth and beside baselines")
    )
    _add_render_flags(
        add_command("render", "write a run's colour and depth from any side, and maps of evidence, motion and strain")
    )
    _add_track_flags(add_command("track", "follow points through a run, in 2D and 3D, also under tools"))
    _add_measure_flags(
        add_command("measure", "measure lengths, areas, motion or strain over time, as a CSV file and a plot")
    )
    _add_eval_flags(add_command("eval", "score runs against their source, beside two model-free blends"))
    _add_view_flags(add_command("view", "replay a run in the browser, from any angle, and measure it"))
    _add_export_flags(add_command("export", "write a run as a web page, splats, a mesh, a video or another format"))
    _add_import_flags(add_command("import", "make a run of one still frame from a 3DGS PLY file"))
    settings = add_command("settings", "list every key of --set with a preset's value and its meaning")
    _add_preset_flags(settings)
    settings.add_argument("--stages", action="store_true", help="list each stage's fixed thresholds instead")
    add_command("doctor", "list the back ends, check each against the reference, and time it")
    return top


def _add_backend_flags(command: argparse.ArgumentParser) -> None:
    add = command.add_argument_group("what computes").add_argument
    add("--device", type=str.lower, choices=["cpu", "cuda"], help="default: an NVIDIA GPU if there is one")
    meaning = "cpu, triton or gsplat (default: triton on a GPU); `endo4d doctor` says which work here"
    add("--backend", type=str.lower, metavar="NAME", help=meaning)


def _add_tool_width_flags(command: argparse.ArgumentParser, *, draws: str = "") -> None:
    add = command.add_argument_group("millimetres from one lens").add_argument
    meaning = "a straight shaft's diameter, usually 5, 8 or 10; or by side, such as left=8 right=5. It checks stereo"
    add("--tool-width", nargs="+", action="extend", metavar="[SIDE=]MM", help=meaning)
    meaning = "frames in which a tip touches the tissue, beside those that the tissue's motion shows"
    add("--contact", nargs="+", action="extend", metavar="[SIDE=]FRAME", help=meaning)
    if draws:
        add("--draw-tools", action="store_true", help=f"{draws}draw the tools back in, as cylinders")


def _add_meshes_flags(command: argparse.ArgumentParser, *, exports: bool = False) -> None:
    add = command.add_argument_group("under the surface" + exports * ": solid, overlay and web").add_argument
    meaning = "STL, OBJ, PLY, GLB or VTP, in mm, such as a tumour and its organ; in the run's world without --landmarks"
    add("--mesh", type=Path, nargs="+", action="extend", metavar="FILE", help=meaning)
    meaning = "point,frame,x,y,X,Y,Z of three or more; or 3D Slicer's markups and a table of point,frame,x,y"
    add("--landmarks", type=Path, nargs="+", action="extend", metavar="FILE", help=meaning)
    if exports:
        add("--thickness", type=float, metavar="MM", help="of the solid, unless it fills an organ (default: 40)")
        add("--stiffness", type=float, metavar="KPA", help="Young's modulus in the MuJoCo scene (default: 5)")


def _add_preset_flags(command: argparse.ArgumentParser) -> None:
    meaning = "default: the best images; fast: about half the time; paper: the published method; static: no motion"
    command.add_argument("--preset", type=str.lower, choices=["default", "fast", "paper", "static"], help=meaning)


def _add_fit_flags(fit: argparse.ArgumentParser) -> None:
    fit.add_argument("source", metavar="SOURCE", nargs="?", default="phantom", help=f"{_SOURCE} (default: phantom)")
    fit.add_argument("--out", type=Path, metavar="RUN", required=True, help="a new folder for the run")
    fit.add_argument("--view", action="store_true", help="show the fit live in the browser")
    meaning = "a run that `live` made of this source: refine it, in its world and with its source flags"
    fit.add_argument("--start-from", type=Path, metavar="LIVE_RUN", help=meaning)
    _add_fitting_flags(fit)
    _add_address_flags(fit)


def _add_live_flags(live: argparse.ArgumentParser) -> None:
    add = live.add_argument
    add(
        "source",
        metavar="SOURCE",
        help="what `fit` reads; a capture device, such as 0 or /dev/video0; or a stream's URL",
    )
    add("--out", type=Path, metavar="RUN", required=True, help="a new folder for the run and its tracks.csv")
    add("--points", type=Path, metavar="IN.csv", help="point,frame,x,y; each point starts in its own frame")
    add("--errors", action="store_true", help="add *_error columns to tracks.csv: half of each 90%% interval")
    add("--view", action="store_true", help="show it in the browser, where a click adds a point")
    add("--send", metavar="igtl://HOST:PORT", help="send points and pose to this OpenIGTLink server, unencrypted")
    add("--send-depth", action="store_true", help="send the depth map too")
    add("--overwrite", action="store_true", help="replace a run that is already there")
    add_source_flags(live, estimates=True, live=True)
    _add_address_flags(live)


def _add_batch_flags(batch: argparse.ArgumentParser) -> None:
    batch.add_argument("sources", metavar="SOURCE", nargs="+", help=_SOURCE)
    batch.add_argument("--out", type=Path, metavar="DIR", required=True, help="gets a run per source, and results.csv")
    _add_fitting_flags(batch)


def _add_bench_flags(bench: argparse.ArgumentParser) -> None:
    add = bench.add_argument
    meaning = "clips, each beside any of truth_tracks.csv, truth_masks/, truth_depth/ and truth_pose.txt"
    add("folder", type=Path, metavar="DIR", help=meaning)
    add("--out", type=Path, metavar="OUT", required=True, help="gets a run per clip, results.csv and index.html")
    add("--predictions", type=Path, metavar="DIR", help="score another method's tracks, CLIP.csv for each, with no fit")
    _add_fitting_flags(bench)


def _add_fitting_flags(fit: argparse.ArgumentParser) -> None:
    add = fit.add_argument
    _add_preset_flags(fit)
    add("--steps", type=int, metavar="N", help="training steps of each window; every phase scales with it")
    add("--seed", type=int, metavar="N", help="one seed gives one result (default: 0)")
    _add_backend_flags(fit)
    add(
        "--ray", metavar="local|ADDRESS", help="run the windows as Ray tasks; the cluster must see the source and --out"
    )
    add("--resume", action="store_true", help="go on from the run's last checkpoint")
    add("--overwrite", action="store_true", help="replace a run that is already there")
    add(
        "--no-report",
        dest="report",
        action="store_false",
        help="skip the verdict, and RUN/report.html and replay.mp4, which hold source frames",
    )
    add(
        "--set",
        dest="settings",
        type=_parse_setting,
        metavar="KEY=VALUE",
        nargs="+",
        action="extend",
        default=[],
        help="see `endo4d settings`",
    )
    add_source_flags(fit, estimates=True)


def _add_inspect_flags(inspect: argparse.ArgumentParser) -> None:
    inspect.add_argument("source", metavar="SOURCE", help=_SOURCE)
    meaning = "the contact sheet (default: the first free contact-sheet*.png here)"
    inspect.add_argument("--out", type=Path, metavar="FILE.png", help=meaning)
    add_source_flags(inspect, estimates=False)


def _add_prepare_flags(prepare: argparse.ArgumentParser) -> None:
    prepare.add_argument("source", metavar="SOURCE", help=_SOURCE)
    prepare.add_argument("--out", type=Path, metavar="CLIP", required=True, help="a new folder for the clip")
    meaning = "where the networks run (default: an NVIDIA GPU if there is one)"
    prepare.add_argument("--device", type=str.lower, choices=["cpu", "cuda"], help=meaning)
    add_source_flags(prepare, estimates=True)


def _add_calibrate_flags(command: argparse.ArgumentParser) -> None:
    add = command.add_argument
    add("source", metavar="VIDEO", help="a recording of the board, with one eye or two, in any form that `fit` reads")
    meaning = "such as chessboard:9x6, counting inner corners, or charuco:11x8, counting squares"
    add("--board", metavar="KIND:COLUMNSxROWS", required=True, help=meaning)
    add("--out", type=Path, metavar="FILE", required=True, help="a new .yaml, .json or .xml file, for --calibration")
    add("--square", type=float, metavar="MM", help="a square's side, as measured, which makes stereo lengths mm")
    meaning = "default: opencv, with radial and tangential distortion; fisheye is for very wide lenses"
    add("--model", type=str.lower, choices=["opencv", "fisheye"], help=meaning)
    add_source_flag(command, "stereo")
    add_source_flag(command, "frames")


def _add_render_flags(render: argparse.ArgumentParser) -> None:
    _add_backend_flags(render)
    add = render.add_argument
    add("run", type=Path, metavar="RUN", help=_RUN)
    add("--out", type=Path, metavar="DIR", required=True, help="gets color/NNNNNN.png and depth/NNNNNN.tiff")
    add("--frames", type=_parse_frame_choice, metavar="all|held-out|A:B", help="default: all, unless --time is given")
    add("--time", type=float, metavar="T", nargs="+", action="extend", default=[], help="in frames, such as 12.5")
    add("--camera", type=Path, metavar="PATH.json", help="one camera for all frames, or a list of them")
    add("--eye", type=str.lower, choices=["left", "right"], default="left", help="right needs calibrated stereo")
    meaning = "look from this far round the tissue, such as 25: to the endoscope's right, or its left if negative"
    add("--orbit", type=float, metavar="DEGREES", help=meaning)
    maps = ["depth", "evidence", "normal", "displacement", "strain"]
    meaning = "each as a PNG with a legend and a TIFF of values"
    add("--maps", type=str.lower, choices=maps, nargs="+", action="extend", default=[], help=meaning)
    add("--reference", type=float, metavar="N", help=_REFERENCE)
    add("--overwrite", action="store_true", help="replace images that endo4d wrote there, if unchanged")


def _add_view_flags(view: argparse.ArgumentParser) -> None:
    view.add_argument("run", type=Path, metavar="RUN", help=_RUN)
    view.add_argument("--source", help=_MOVED)
    _add_tool_width_flags(view, draws="also ")
    _add_meshes_flags(view)
    _add_address_flags(view)
    _add_backend_flags(view)


def _add_address_flags(command: argparse.ArgumentParser) -> None:
    add = command.add_argument_group("where the viewer listens").add_argument
    add(
        "--host",
        default="127.0.0.1",
        help="default: 127.0.0.1, which only this machine can reach; any other gets a token in its URL",
    )
    add("--port", type=int, default=8080, metavar="N", help="default: 8080, or the next free one")


def _add_export_flags(export: argparse.ArgumentParser) -> None:
    _add_backend_flags(export)
    add = export.add_argument
    add("run", type=Path, metavar="RUN", help=_RUN)
    meaning = (
        "web: one page that plays and measures it, offline; ply: splats, a file per frame; spz: the same, compressed; "
        "mesh: an animated GLB and a VTK series; video: H.264; "
        "overlay: the source with --points, --strain and --mesh drawn on it; tum: the camera's path; "
        "coverage: the surface that was never seen; tools: each tool's tip, axis and width; "
        "solid: tetrahedra for ParaView, SOFA and MuJoCo"
    )
    formats = ["web", "ply", "spz", "mesh", "video", "overlay", "tum", "coverage", "tools", "solid"]
    add("--format", type=str.lower, choices=formats, required=True, help=meaning)
    add("--out", type=Path, metavar="DIR", required=True, help="the folder for the files")
    add("--frames", type=_parse_frame_choice, default="all", metavar="all|held-out|A:B", help="default: all")
    add("--overwrite", action="store_true", help="replace files that endo4d wrote there, if unchanged")
    add(
        "--degree",
        type=int,
        choices=range(4),
        help="ply and spz: of the harmonics, for loaders that want 3 (default: the run's)",
    )
    add("--reference", type=float, metavar="N", help="web, mesh, overlay and solid: the frame of rest, for strain")
    add("--points", type=Path, metavar="IN.csv", help="web and overlay: point,frame,x,y; overlay outlines each `group`")
    meaning = "video and web: do not grey tissue that was never seen; ply: leave out the property never_seen"
    add("--no-mark", action="store_true", help=meaning)
    add("--strain", action="store_true", help="overlay: colour the regions, or else all tissue, by strain")
    meaning = (
        "video: without tools (the default), circling, a left and right eye, or beside the source; "
        "web: beside puts the source's frames in the page"
    )
    add("--view", type=str.lower, choices=["endoscope", "orbit", "stereo", "beside"], help=meaning)
    add("--slow", type=float, metavar="N", help="video: this many times slower, by rendering between frames")
    add(
        "--fps",
        type=float,
        metavar="N",
        help="all but ply, spz and coverage: the clip's frame rate (default: the run's, or 25)",
    )
    add("--source", help=f"web, video, overlay, tools and --tool-width: {_MOVED}")
    _add_tool_width_flags(export, draws="video and web: ")
    _add_meshes_flags(export, exports=True)


def _add_import_flags(command: argparse.ArgumentParser) -> None:
    add = command.add_argument
    add("file", type=Path, metavar="FILE.ply", help="as 3D Gaussian splatting writes it")
    add("--out", type=Path, metavar="RUN", required=True, help="a new folder for the run")
    add("--camera", type=Path, metavar="PATH.json", help="its view (default: the file's own, or along z at the whole)")
    add("--overwrite", action="store_true", help="replace a run that is already there")


def _add_track_flags(track: argparse.ArgumentParser) -> None:
    _add_points_flags(track, "gets point,frame,x,y,X,Y,Z,state; the unit goes in OUT.about.json")


def _add_measure_flags(measure: argparse.ArgumentParser) -> None:
    _add_points_flags(measure, "gets a row per item and frame; the plot goes in OUT.png")
    add, kinds = (
        measure.add_argument,
        ["distance", "geodesic", "length", "area", "displacement", "velocity", "strain", "region"],
    )
    meaning = (
        "distance and geodesic: of every two points; length: through all; area and region: inside all; "
        "a `group` column sets groups apart"
    )
    add("--what", type=str.lower, choices=kinds, required=True, help=meaning)
    add("--reference", type=float, metavar="N", help=_REFERENCE)
    meaning = "the straight length between two of the points, on tissue or on a tool that rests on it; it sets a scale"
    add("--known-length", nargs=3, metavar=("POINT", "POINT", "MM"), help=meaning)
    add("--fps", type=float, metavar="N", help="the clip's frame rate, for times in seconds (default: the run's)")


def _add_points_flags(command: argparse.ArgumentParser, out: str) -> None:
    add = command.add_argument
    add("run", type=Path, metavar="RUN", help=_RUN)
    add(
        "--points",
        type=Path,
        metavar="IN.csv",
        required=True,
        help="point,frame,x,y in the source's pixels, or point,frame,X,Y,Z beneath the surface",
    )
    add("--out", type=Path, metavar="OUT.csv", required=True, help=out)
    add("--errors", action="store_true", help="add a *_error column for each figure: half of its 90%% interval")
    add("--overwrite", action="store_true", help="replace files that endo4d wrote there, if unchanged")
    add("--source", help=f"for --tool-width: {_MOVED}")
    _add_tool_width_flags(command)


def _add_eval_flags(evaluate: argparse.ArgumentParser) -> None:
    _add_backend_flags(evaluate)
    add = evaluate.add_argument
    add("runs", type=Path, metavar="RUN", nargs="+", help="several are compared in one table")
    add("--json", dest="as_json", action="store_true", help="print one JSON object, or a list of them for several runs")
    add("--source", help=_MOVED)
    add("--masks", type=Path, metavar="DIR", help="score with these masks instead of the clip's")
    add("--truth-depth", type=Path, metavar="DIR", help="true depth in mm, one file per frame")
    add("--truth-tracks", type=Path, metavar="CSV", help="point,frame,x,y, and optionally X,Y,Z in mm and visible")
    _add_tool_width_flags(evaluate)
