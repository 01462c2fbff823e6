"""The commands and their flags. Nothing heavy is imported here, so that help is quick."""

import argparse
from importlib.metadata import version
from pathlib import Path
from typing import NoReturn

from endo4d.cli.calibrating import calibrate_flags

_SOURCE = "a video, a folder of frames, a prepared clip or a data set's folder"
_RUN, _MOVED = "a folder that `fit` or `live` wrote", "where the clip is now, if it has moved"
_REFERENCE = "the frame that changes, displacement and strain are taken against (default: the first)"


class _Parser(argparse.ArgumentParser):
    def __init__(self, **options: object) -> None:
        super().__init__(allow_abbrev=False, **options)  # type: ignore[arg-type]

    def error(self, message: str) -> NoReturn:
        self.exit(2, f"{self.prog}: {message}; see `{self.prog} --help`\n")


def frame_range(text: str) -> tuple[int | None, int | None]:
    try:
        start, stop = (int(end) if end.strip() else None for end in text.split(":"))
    except ValueError:
        raise argparse.ArgumentTypeError(f"{text!r} is not a range A:B, such as 0:40") from None
    return start, stop


def _frame_choice(text: str) -> str | tuple[int | None, int | None]:
    return text.lower() if text.lower() in ("all", "held-out") else frame_range(text)


def _setting(text: str) -> tuple[str, str]:
    key, equals, value = text.partition("=")
    if not equals:
        raise argparse.ArgumentTypeError(f"{text!r} is not KEY=VALUE")
    return key.strip().lower(), value


def parser() -> argparse.ArgumentParser:
    """Each flag's destination is the keyword that the public function takes."""
    top = _Parser(
        prog="endo4d", description="4D models of deforming tissue from endoscopic video. Not a medical device."
    )
    top.add_argument("--version", action="version", version=f"endo4d {version('endo4d')}")
    commands = top.add_subparsers(dest="command", metavar="COMMAND", required=True)

    def command(name: str, about: str) -> argparse.ArgumentParser:
        return commands.add_parser(name, help=about, description=about[0].upper() + about[1:] + ".")

    demo = command("demo", "fit the built-in phantom, score it against its truth, and write RUN/demo.mp4")
    demo.add_argument("--out", type=Path, metavar="RUN", help="a new folder (default: the first free runs/demo*)")
    demo.add_argument("--overwrite", action="store_true", help="replace a run that is already there")
    _backend(demo)
    _inspect(command("inspect", "say what is read and assumed, list the windows and gaps, and write a contact sheet"))
    _prepare(
        command("prepare", "estimate a source's masks, depth and poses, and save them as a clip that you can edit")
    )
    calibrate_flags(command("calibrate", "find a lens or a stereo rig from a recording of a board"), frame_range)
    _fit(command("fit", "fit a 4D model to a video or clip"))
    _live(
        command("live", "follow points and keep a 4D model while the frames arrive, from a file, a device or a stream")
    )
    _batch(command("batch", "fit and score many sources, into one table"))
    _bench(command("bench", "fit a folder of clips, and score each against its truth and beside baselines"))
    _render(command("render", "write a run's colour and depth from any side, and maps of evidence, motion and strain"))
    _track(command("track", "follow points through a run, in 2D and 3D, also under tools"))
    _measure(command("measure", "measure lengths, areas, motion or strain over time, as a CSV file and a plot"))
    _eval(command("eval", "score runs against their source, beside two model-free blends"))
    _view(command("view", "replay a run in the browser, from any angle, and measure it"))
    _export(command("export", "write a run as a web page, splats, a mesh, a video, the camera's path or its coverage"))
    _import(command("import", "make a run of one still frame from a 3DGS PLY file"))
    _preset(command("settings", "list every key of --set with a preset's value and its meaning"))
    command("doctor", "list the back ends, check each against the reference, and time it")
    return top


def _backend(command: argparse.ArgumentParser) -> None:
    add = command.add_argument_group("what computes").add_argument
    add("--device", type=str.lower, choices=["cpu", "cuda"], help="default: an NVIDIA GPU if there is one")
    about = "cpu, triton or gsplat (default: triton on a GPU); `endo4d doctor` says which work here"
    add("--backend", type=str.lower, metavar="NAME", help=about)


def _tool_width(command: argparse.ArgumentParser, *, draws: str = "") -> None:
    add = command.add_argument_group("millimetres from one lens").add_argument
    about = "a straight shaft's diameter, usually 5, 8 or 10; or by side, such as left=8 right=5. It checks stereo"
    add("--tool-width", nargs="+", action="extend", metavar="[SIDE=]MM", help=about)
    about = "frames in which a tip touches the tissue, beside those that the tissue's motion shows"
    add("--contact", nargs="+", action="extend", metavar="[SIDE=]FRAME", help=about)
    if draws:
        add("--draw-tools", action="store_true", help=f"{draws}draw the tools back in, as cylinders")


def _meshes(command: argparse.ArgumentParser, *, exports: bool = False) -> None:
    add = command.add_argument_group("under the surface" + exports * ": solid, overlay and web").add_argument
    about = "STL, OBJ, PLY, GLB or VTP, in mm, such as a tumour and its organ; in the run's world without --landmarks"
    add("--mesh", type=Path, nargs="+", action="extend", metavar="FILE", help=about)
    about = "point,frame,x,y,X,Y,Z of three or more; or 3D Slicer's markups and a table of point,frame,x,y"
    add("--landmarks", type=Path, nargs="+", action="extend", metavar="FILE", help=about)
    if exports:
        add("--thickness", type=float, metavar="MM", help="of the solid, unless it fills an organ (default: 40)")
        add("--stiffness", type=float, metavar="KPA", help="Young's modulus in the MuJoCo scene (default: 5)")


def _preset(command: argparse.ArgumentParser) -> None:
    about = "default: the best images; fast: a quarter of the time; paper: the published method; static: no motion"
    command.add_argument("--preset", type=str.lower, choices=["default", "fast", "paper", "static"], help=about)


def _fit(fit: argparse.ArgumentParser) -> None:
    fit.add_argument("source", metavar="SOURCE", nargs="?", default="phantom", help=f"{_SOURCE} (default: phantom)")
    fit.add_argument("--out", type=Path, metavar="RUN", required=True, help="a new folder for the run")
    fit.add_argument("--view", action="store_true", help="show the fit live in the browser")
    about = "a run that `live` made of this source: refine it, in its world and with its source flags"
    fit.add_argument("--start-from", type=Path, metavar="LIVE_RUN", help=about)
    _fitting(fit)
    _address(fit)


def _live(live: argparse.ArgumentParser) -> None:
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
    add("--fps", type=float, metavar="N", help="the frame rate, for times in seconds (default: the source's)")
    _reading(live, estimates=True, live=True)
    _address(live)


def _batch(batch: argparse.ArgumentParser) -> None:
    batch.add_argument("sources", metavar="SOURCE", nargs="+", help=_SOURCE)
    batch.add_argument("--out", type=Path, metavar="DIR", required=True, help="gets a run per source, and results.csv")
    _fitting(batch)


def _bench(bench: argparse.ArgumentParser) -> None:
    add = bench.add_argument
    about = "clips, each beside any of truth_tracks.csv, truth_masks/, truth_depth/ and truth_pose.txt"
    add("folder", type=Path, metavar="DIR", help=about)
    add("--out", type=Path, metavar="OUT", required=True, help="gets a run per clip, results.csv and index.html")
    add("--predictions", type=Path, metavar="DIR", help="score another method's tracks, CLIP.csv for each, with no fit")
    _fitting(bench)


def _fitting(fit: argparse.ArgumentParser) -> None:
    add = fit.add_argument
    _preset(fit)
    add("--steps", type=int, metavar="N", help="training steps of each window; every phase scales with it")
    add("--seed", type=int, metavar="N", help="one seed gives one result (default: 0)")
    _backend(fit)
    add(
        "--ray", metavar="local|ADDRESS", help="run the windows as Ray tasks; the cluster must see the source and --out"
    )
    add("--resume", action="store_true", help="go on from the run's last checkpoint")
    add("--overwrite", action="store_true", help="replace a run that is already there")
    add(
        "--no-report",
        dest="report",
        action="store_false",
        help="skip RUN/report.html, the one file that holds source frames",
    )
    add(
        "--set",
        dest="settings",
        type=_setting,
        metavar="KEY=VALUE",
        nargs="+",
        action="extend",
        default=[],
        help="see `endo4d settings`",
    )
    add("--fps", type=float, metavar="N", help="the clip's frame rate, for times in seconds (default: the video's)")
    _reading(fit, estimates=True)


def _inspect(inspect: argparse.ArgumentParser) -> None:
    inspect.add_argument("source", metavar="SOURCE", help=_SOURCE)
    about = "the contact sheet (default: the first free contact-sheet*.png here)"
    inspect.add_argument("--out", type=Path, metavar="FILE.png", help=about)
    inspect.add_argument("--fps", type=float, metavar="N", help="the frame rate, for times (default: the video's)")
    _reading(inspect, estimates=False)


def _prepare(prepare: argparse.ArgumentParser) -> None:
    prepare.add_argument("source", metavar="SOURCE", help=_SOURCE)
    prepare.add_argument("--out", type=Path, metavar="CLIP", required=True, help="a new folder for the clip")
    prepare.add_argument(
        "--fps", type=float, metavar="N", help="the frame rate, kept with the clip (default: the video's)"
    )
    about = "where the networks run (default: an NVIDIA GPU if there is one)"
    prepare.add_argument("--device", type=str.lower, choices=["cpu", "cuda"], help=about)
    _reading(prepare, estimates=True)


def _reading(command: argparse.ArgumentParser, *, estimates: bool, live: bool = False) -> None:
    add = command.add_argument_group("which frames").add_argument
    add("--frames", type=frame_range, metavar="A:B", help="only these positions in the source, from 0, without B")
    if not live:
        for flag, about in ("--keep", "fit these, though they look unusable"), ("--skip", "make these a gap"):
            add(flag, type=frame_range, metavar="A:B", nargs="+", action="extend", help=f"{about}; without B")
    add("--holdout", type=int, metavar="N", help="learn nothing from frames 1, 1+N, 1+2N, ...; papers use 8")
    add("--size", type=int, metavar="PX", help="the longer side to work at (default: about 640x512 for large frames)")

    add = command.add_argument_group("what the source's files do not say").add_argument
    add("--calibration", metavar="FILE", help="from OpenCV, ROS, Kalibr, MATLAB and others, for one eye or two")
    add("--focal", type=float, metavar="PX", help="the focal length, in pixels of the source")
    about = "how two eyes share an image (default: as it looks)"
    add("--stereo", type=str.lower, choices=["none", "side-by-side", "top-bottom", "interleaved"], help=about)
    about = "how the frames relate to the stereo calibration (default: as they show)"
    add("--rig", type=str.lower, choices=["as-given", "swapped", "rectified", "resized", "cropped"], help=about)
    add("--topics", metavar="LEFT[,RIGHT]", help="a ROS bag's image topics for the eyes (default: by their names)")
    add("--depth-scale", type=float, metavar="MM_PER_UNIT", help="the unit of stored depth, which makes lengths mm")
    add("--mask-white", type=str.lower, choices=["tool", "tissue"], help="what white means (default: the format's)")
    add("--pose-lag", type=float, metavar="FRAMES", help="by which the source's poses are late; default: found")
    add("--right-lead", type=float, metavar="FRAMES", help="by which the right eye is ahead; default: found")
    add("--pose-axes", type=str.lower, choices=["opencv", "llff", "opengl"], help="default: those that fit the images")
    if not estimates:
        return
    add = command.add_argument_group("what the source lacks").add_argument
    about = "learned (the default), sam to have SAM outline its finds, classical to download nothing, or none"
    add("--tools", type=str.lower, metavar="NAME", help="learned (the default), classical or none" if live else about)
    about = "a folder with DINOv2-small's model.safetensors, for a machine that is offline"
    add("--tool-model", metavar="DIR", help=about)
    # Live, these are taken only to be refused with a reason.
    about = "frame,x,y of points on tools that were missed, for SAM to add"
    add("--tool-points", metavar="FILE.csv", help=argparse.SUPPRESS if live else about)
    about = "a folder with SAM 2.1's config.json and model.safetensors, for a machine that is offline"
    add("--sam-model", metavar="DIR", help=argparse.SUPPRESS if live else about)
    about = "Depth Anything's folder or hub name, or `shading` (default: V2 Small if it can be had)"
    add("--depth-model", metavar="NAME", help=argparse.SUPPRESS if live else about)
    about = "the camera's path: flow (the default), still for a fixed scope, or colmap (rigid scenes; needs its extra)"
    about = "the camera's path: flow (the default), or still for a fixed scope" if live else about
    add("--poses", type=str.lower, metavar="NAME", help=about)


def _render(render: argparse.ArgumentParser) -> None:
    _backend(render)
    add = render.add_argument
    add("run", type=Path, metavar="RUN", help=_RUN)
    add("--out", type=Path, metavar="DIR", required=True, help="gets color/NNNNNN.png and depth/NNNNNN.tiff")
    add("--frames", type=_frame_choice, metavar="all|held-out|A:B", help="default: all, unless --time is given")
    add("--time", type=float, metavar="T", nargs="+", action="extend", default=[], help="in frames, such as 12.5")
    add("--camera", type=Path, metavar="PATH.json", help="one camera for all frames, or a list of them")
    add("--eye", type=str.lower, choices=["left", "right"], default="left", help="right needs calibrated stereo")
    about = "look from this far round the tissue, such as 25: to the endoscope's right, or its left if negative"
    add("--orbit", type=float, metavar="DEGREES", help=about)
    maps = ["depth", "evidence", "normal", "displacement", "strain"]
    about = "each as a PNG with a legend and a TIFF of values"
    add("--maps", type=str.lower, choices=maps, nargs="+", action="extend", default=[], help=about)
    add("--reference", type=float, metavar="N", help=_REFERENCE)
    add("--overwrite", action="store_true", help="replace images that endo4d wrote there, if unchanged")


def _view(view: argparse.ArgumentParser) -> None:
    view.add_argument("run", type=Path, metavar="RUN", help=_RUN)
    view.add_argument("--source", help=_MOVED)
    _tool_width(view, draws="also ")
    _meshes(view)
    _address(view)
    _backend(view)


def _address(command: argparse.ArgumentParser) -> None:
    add = command.add_argument_group("where the viewer listens").add_argument
    add(
        "--host",
        default="127.0.0.1",
        help="default: 127.0.0.1, which only this machine can reach; any other gets a token in its URL",
    )
    add("--port", type=int, default=8080, metavar="N", help="default: 8080, or the next free one")


def _export(export: argparse.ArgumentParser) -> None:
    _backend(export)
    add = export.add_argument
    add("run", type=Path, metavar="RUN", help=_RUN)
    about = (
        "web: one page that plays and measures it, offline; ply: splats, a file per frame; spz: the same, compressed; "
        "mesh: an animated GLB and a VTK series; video: H.264; "
        "overlay: the source with --points, --strain and --mesh drawn on it; tum: the camera's path; "
        "coverage: the surface that was never seen; tools: each tool's tip, axis and width; "
        "solid: tetrahedra for ParaView, SOFA and MuJoCo"
    )
    formats = ["web", "ply", "spz", "mesh", "video", "overlay", "tum", "coverage", "tools", "solid"]
    add("--format", type=str.lower, choices=formats, required=True, help=about)
    add("--out", type=Path, metavar="DIR", required=True, help="the folder for the files")
    add("--frames", type=_frame_choice, default="all", metavar="all|held-out|A:B", help="default: all")
    add("--overwrite", action="store_true", help="replace files that endo4d wrote there, if unchanged")
    add(
        "--degree",
        type=int,
        choices=range(4),
        help="ply and spz: of the harmonics, for loaders that want 3 (default: the run's)",
    )
    add("--reference", type=float, metavar="N", help="web, mesh, overlay and solid: the frame of rest, for strain")
    add("--points", type=Path, metavar="IN.csv", help="web and overlay: point,frame,x,y; overlay outlines each `group`")
    about = "video and web: do not grey tissue that was never seen; ply: leave out the property never_seen"
    add("--no-mark", action="store_true", help=about)
    add("--strain", action="store_true", help="overlay: colour the regions, or else all tissue, by strain")
    about = (
        "video: without tools (the default), circling, a left and right eye, or beside the source; "
        "web: beside puts the source's frames in the page"
    )
    add("--view", type=str.lower, choices=["endoscope", "orbit", "stereo", "beside"], help=about)
    add("--slow", type=float, metavar="N", help="video: this many times slower, by rendering between frames")
    add(
        "--fps",
        type=float,
        metavar="N",
        help="all but ply, spz and coverage: the clip's frame rate (default: the run's, or 25)",
    )
    add("--source", help=f"web, video, overlay, tools and --tool-width: {_MOVED}")
    _tool_width(export, draws="video and web: ")
    _meshes(export, exports=True)


def _import(command: argparse.ArgumentParser) -> None:
    add = command.add_argument
    add("file", type=Path, metavar="FILE.ply", help="as 3D Gaussian splatting writes it")
    add("--out", type=Path, metavar="RUN", required=True, help="a new folder for the run")
    add("--camera", type=Path, metavar="PATH.json", help="its view (default: the file's own, or along z at the whole)")
    add("--overwrite", action="store_true", help="replace a run that is already there")


def _track(track: argparse.ArgumentParser) -> None:
    _points(track, "gets point,frame,x,y,X,Y,Z,state; the unit goes in OUT.about.json")


def _measure(measure: argparse.ArgumentParser) -> None:
    _points(measure, "gets a row per item and frame; the plot goes in OUT.png")
    add, kinds = (
        measure.add_argument,
        ["distance", "geodesic", "length", "area", "displacement", "velocity", "strain", "region"],
    )
    about = (
        "distance and geodesic: of every two points; length: through all; area and region: inside all; "
        "a `group` column sets groups apart"
    )
    add("--what", type=str.lower, choices=kinds, required=True, help=about)
    add("--reference", type=float, metavar="N", help=_REFERENCE)
    about = "the straight length between two of the points, on tissue or on a tool that rests on it; it sets a scale"
    add("--known-length", nargs=3, metavar=("POINT", "POINT", "MM"), help=about)
    add("--fps", type=float, metavar="N", help="the clip's frame rate, for times in seconds (default: the run's)")


def _points(command: argparse.ArgumentParser, out: str) -> None:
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
    _tool_width(command)


def _eval(evaluate: argparse.ArgumentParser) -> None:
    _backend(evaluate)
    add = evaluate.add_argument
    add("runs", type=Path, metavar="RUN", nargs="+", help="several are compared in one table")
    add("--json", dest="as_json", action="store_true", help="print one JSON object, or a list of them for several runs")
    add("--source", help=_MOVED)
    add("--masks", type=Path, metavar="DIR", help="score with these masks instead of the clip's")
    add("--truth-depth", type=Path, metavar="DIR", help="true depth in mm, one file per frame")
    add("--truth-tracks", type=Path, metavar="CSV", help="point,frame,x,y, and optionally X,Y,Z in mm and visible")
    _tool_width(evaluate)
