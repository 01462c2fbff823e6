"""A run's report: one page that needs nothing else."""

import shlex
from base64 import b64encode
from dataclasses import asdict
from importlib.resources import files
from io import BytesIO
from typing import Any

import numpy as np
from jinja2 import Environment, StrictUndefined
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator
from PIL import Image

from endo4d.backends.threads import side_by_side
from endo4d.data.options import ReadOptions
from endo4d.data.provenance import UNIT_WORDS
from endo4d.data.source import Named
from endo4d.evaluation.original import Original, original_source
from endo4d.evaluation.scoring import gaussian_count, source_scores, tissue_for
from endo4d.export.coverage import MEANING, coverage_image
from endo4d.export.side_view import SideView
from endo4d.export.views import orbit, tissue_distance
from endo4d.files import atomically
from endo4d.imaging.legends import RgbImage, colored, with_color_bar
from endo4d.imaging.sampling import resize, size_within
from endo4d.measurement.coverage import run_coverage
from endo4d.measurement.maps import Maps
from endo4d.runs.fitted import FittedRun
from endo4d.runs.record import REPORT, Record
from endo4d.train.presets import make_config, settings_of

_FEWEST_FRAMES, _MOST_FRAMES, _SCORED_PIXELS = 4, 20, 12_000_000  # to keep it quick; `eval` scores all
_SIDE, _TURN_SIDE, _TURN_IMAGES = 640, 400, 30
_ASIDE_DEGREES = 25
_WORST_ERROR = 25  # grey levels, at the top of the colour bar


def write_report(run: FittedRun, source: Named | None = None, scores: dict[str, Any] | None = None) -> None:
    """`scores` are `evaluate_run`'s, if the caller has them; else a few frames are scored here."""
    notes: list[str] = list(scores["notes"]) if scores else []
    opened, record = original_source(run, source, notes), run.record
    most = min(max(_SCORED_PIXELS // (record.lens.width * record.lens.height), _FEWEST_FRAMES), _MOST_FRAMES)
    if not opened:
        scores = None
    elif not scores:
        scores = source_scores(run, opened, notes, most_frames=most)
    frames = run.windows[len(run.windows) // 2].frames
    middle = int(frames[len(frames) // 2])
    template = files(__package__).joinpath("report.html").read_text("utf-8")
    page = (
        Environment(autoescape=True, undefined=StrictUndefined)
        .from_string(template)
        .render(
            name=run.folder.resolve().name,
            record=record,
            lengths=UNIT_WORDS[run.unit],
            windows=len(run.windows),
            gaussians=gaussian_count(run),
            scores=scores,
            notes=list(dict.fromkeys([*record.warnings, *notes])),
            plots=_plots(record, scores),
            extremes=_extremes(run, opened, scores) if opened and scores else [],
            middle=middle,
            sides=_sides(run, middle),
            turning=_turning(run, middle),
            coverage=_coverage(run) if run.camera_moves else None,
            command=shlex.join(command_of(record)),
        )
    )
    with atomically(run.folder / REPORT) as partial:
        partial.write_text(page, "utf-8", errors="replace")


def command_of(record: Record) -> list[str]:
    """The `fit` that gives this run again."""
    words, usual = ["endo4d", "fit", record.source, "--out", "RUN", "--preset", record.preset], asdict(ReadOptions())
    for name, value in asdict(record.read_options).items():
        if value != usual[name]:
            text = ":".join("" if end is None else str(end) for end in value) if name == "frames" else str(value)
            words += [f"--{name.replace('_', '-')}", text]
    words += ["--start-from", record.started_from] if record.started_from else []
    preset = {key: value for key, value, _ in settings_of(make_config(record.preset))}
    changed = [
        f"{key}={value}" for key, value in record.settings.items() if not np.array_equal(value, preset.get(key, []))
    ]
    return [*words, "--set", *changed] if changed else words


def _plots(record: Record, scores: dict[str, Any] | None) -> str:
    figure = Figure((11, 3.4))
    figure.subplots_adjust(0.07, 0.15, 0.99, 0.9, 0.22)
    left, right = figure.subplots(1, 2)
    rows = scores["per_frame"] if scores else []
    for key, label in {
        "psnr": "model",
        "flow_blend_psnr": "flow blend",
        "neighbour_blend_psnr": "neighbour blend",
    }.items():
        left.plot([row["frame"] for row in rows], np.array([row[key] for row in rows], float), ".-", label=label)
    _describe(left, "PSNR per frame, masked pixels zeroed", "frame", "dB")
    for name, values in record.losses.items():
        if name != "step" and any(value > 0 for value in values):
            right.semilogy(record.losses["step"], values, label="image" if name == "picture" else name)
    right.yaxis.set_major_formatter("{x:g}")
    right.yaxis.set_minor_formatter("")
    _describe(right, "Loss", "step", "")
    figure.savefig(image := BytesIO(), format="png", dpi=110)
    return _uri(image, "png")


def _describe(axes: Axes, title: str, across: str, up: str) -> None:
    axes.set(title=title, xlabel=across, ylabel=up)
    axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    axes.grid(alpha=0.3)
    if axes.lines:
        axes.legend()


def _extremes(run: FittedRun, original: Original, scores: dict[str, Any]) -> list[dict[str, Any]]:
    found, ranked = [], sorted(scores["per_frame"], key=lambda row: row["psnr_tissue"])
    for title, row in {"Best": ranked[-1], "Worst": ranked[0]}.items():
        window = run.window_at(row["frame"])
        source, index = original.part(window), np.flatnonzero(window.frames == row["frame"])
        ours, truth = run.render(row["frame"]).color, next(source.colors(index))
        error = np.abs(ours.astype(np.float32) - truth).mean(2)
        heat = _small(colored(error, 0, _WORST_ERROR) * next(tissue_for(window, source, index, None, []))[..., None])
        heat = with_color_bar(heat, 0, _WORST_ERROR, "grey levels")
        images = {"Render": _small(ours), "Source": _small(truth), "Error, on tissue": heat}
        found.append(row | {"title": title, "images": {name: _webp([each]) for name, each in images.items()}})
    return found


def _sides(run: FittedRun, frame: float) -> list[dict[str, str]]:
    """Colour and depth from the left, the endoscope and the right, with one colour scale."""
    maps, lens = Maps(run), run.record.lens
    size = size_within((lens.height, lens.width), _TURN_SIDE)
    turns = {
        f"{_ASIDE_DEGREES}° to the left": -_ASIDE_DEGREES,
        "The endoscope": 0,
        f"{_ASIDE_DEGREES}° to the right": _ASIDE_DEGREES,
    }
    cameras = {title: SideView(run, degrees).camera(frame).resized(*size) for title, degrees in turns.items()}
    span = maps.span("depth", [(frame, camera) for camera in cameras.values()])
    return [
        {
            "title": title,
            "color": _webp([run.draw(frame, camera)]),
            "depth": _webp([maps.image("depth", maps.values("depth", frame, camera), span, frame, camera)]),
        }
        for title, camera in cameras.items()
    ]


def _coverage(run: FittedRun) -> dict[str, Any]:
    coverage, frames = run_coverage(run, run.frames)
    return {
        "share": coverage.never_seen_share,
        "frames": frames,
        "meaning": MEANING,
        "image": _webp([coverage_image(coverage)]),
    }


def _turning(run: FittedRun, frame: float) -> str:
    camera, distance = run.camera(frame), tissue_distance(run, frame)
    camera = camera.resized(*size_within((camera.height, camera.width), _TURN_SIDE))
    phases = np.linspace(0, 2 * np.pi, _TURN_IMAGES, endpoint=False)
    return _webp(list(side_by_side(lambda phase: run.draw(frame, orbit(camera, distance, phase)), phases)), 70)


def _small(image: RgbImage) -> RgbImage:
    return resize(image, *size_within(image.shape, _SIDE))


def _webp(images: list[RgbImage], quality: int = 92) -> str:
    first, *others = map(Image.fromarray, images)
    first.save(data := BytesIO(), "WEBP", save_all=True, append_images=others, duration=100, quality=quality, method=0)
    return _uri(data, "webp")


def _uri(data: BytesIO, kind: str) -> str:
    return f"data:image/{kind};base64,{b64encode(data.getvalue()).decode()}"
