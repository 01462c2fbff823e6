"""Writes a run's report: one self-contained HTML page with the verdict and its evidence, and the replay video."""

import shlex
from base64 import b64encode
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict
from functools import partial
from importlib.resources import files
from typing import Any

import numpy as np
from jinja2 import Environment, StrictUndefined

from endo4d.backends.threads import limit_opencv_threads
from endo4d.data.options import ReadOptions, range_text
from endo4d.data.provenance import UNIT_WORDS
from endo4d.data.recording import Recording
from endo4d.data.source import PHANTOM, SourceSpec
from endo4d.evaluation.limits import Use, make_pixel_limit
from endo4d.evaluation.original import Original, open_original
from endo4d.evaluation.probe import Probe, choose_probed_frames
from endo4d.evaluation.scoring import count_run_gaussians, score_against_source
from endo4d.evaluation.verdict import Verdict, compute_verdict
from endo4d.export.guard import claim_companion, collect_inputs
from endo4d.export.privacy import redact_names
from endo4d.export.replay import choose_replay_frames, write_replay
from endo4d.export.report_charts import Chart, make_chart
from endo4d.export.report_pictures import (
    TRACK_COLORS,
    describe_coverage,
    draw_best_and_worst,
    draw_orbit,
    draw_side_views,
    draw_tracks,
    encode_webp,
    find_best_and_worst,
)
from endo4d.files import write_text
from endo4d.overrides import limit_blas_threads, return_free_memory
from endo4d.runs.companions import REPLAY
from endo4d.runs.fitted import FittedRun
from endo4d.runs.record import REPORT, Record
from endo4d.train.config import Config
from endo4d.train.presets import iter_settings, make_config

_PLACEHOLDERS = {"calibration": "CALIBRATION", "tool_points": "POINTS"}
_PLACEHOLDERS |= dict.fromkeys(["depth_model", "sam_model", "tool_model"], "MODEL")
_SECTION_BY_FINDING = {
    **dict.fromkeys(["shape", "truth", "scale", "focal", "side"], "sides"),
    **dict.fromkeys(["lost", "slips", "torn", "seams", "shots", "sampled"], "tracks"),
    **dict.fromkeys(["placement", "holes"], "worst"),
    "gaps": "gaps",
    "fit": "curves",
}
"""The section of the page that illustrates each finding, by the finding's key. Any other links to the replay."""
_OPTIONS_WITHOUT_FLAG = "skips_other_sizes", "rig_check", "framing"  # read options that a run stores, but no flag sets
_WITHHELD_ABOUT = "pictures", "start"  # `about` texts with bare file names, which cannot be redacted


@limit_blas_threads()
def write_report(
    run: FittedRun,
    source: SourceSpec | None = None,
    scores: dict[str, Any] | None = None,
    recording: Recording | None = None,
) -> Verdict:
    """Write the report and the replay in the run's folder, and return the verdict.

    `scores` are `evaluate_run`'s and `recording` is the opened source, if the caller has them. The page is meant to be
    passed on, so it names neither the source nor the run: such names are often a patient's.
    """
    inputs = collect_inputs(run.record, source=source)
    claim_companion(run.folder, REPORT, inputs)  # so that a refusal comes before the work
    notes: list[str] = list(scores["notes"]) if scores else []
    opened, record = (
        Original(recording, notes, is_just_fitted=True) if recording else open_original(run, source, notes),
        run.record,
    )
    frames = run.windows[len(run.windows) // 2].frames
    middle = int(frames[len(frames) // 2])
    with limit_opencv_threads(most_cores=2), ThreadPoolExecutor(1) as background:
        # These pictures need no footage, so they are drawn while it is read.
        pictures = background.submit(_draw_pictures, run, middle)
        if not opened:
            scores = None
        elif not scores:
            scores = score_against_source(run, opened, notes, for_report=True)
            return_free_memory()
        if opened and scores:
            probed = [frames for _, frames in choose_probed_frames(run)]
            extremes = [row["frame"] for row in find_best_and_worst(scores).values()]
            opened.read_ahead(run.frames.searchsorted(np.concatenate([*probed, choose_replay_frames(run), extremes])))
        verdict = compute_verdict(run, opened, scores)
    probes, max_error_px = verdict.probes, make_pixel_limit(max(record.lens.width, record.lens.height)).no
    worst = max(
        probes,
        key=lambda probe: probe.is_lost_or_slipping(max_error_px).sum() / max(probe.in_view.sum(), 1),
        default=None,
    )
    with claim_companion(run.folder, REPLAY, inputs):
        still = write_replay(run.folder / REPLAY, run, opened)
    unit = "relative units" if run.unit == "relative" else run.unit
    paths = [source, record.source, run.folder, *(getattr(record.read_options, name) for name in _PLACEHOLDERS)]
    redact = partial(redact_names, paths=paths)
    template = files(__package__).joinpath("report.html").read_text("utf-8")
    page = (
        Environment(autoescape=True, undefined=StrictUndefined)
        .from_string(template)
        .render(
            record=record,
            unit=unit,
            lengths=UNIT_WORDS[run.unit],
            windows=len(run.windows),
            gaussians=count_run_gaussians(run),
            verdict=verdict,
            uses=list(Use),
            scores=scores,
            notes=list(dict.fromkeys(map(redact, [*record.warnings, *notes]))),
            gaps=[redact(str(gap)) for gap in record.gaps],
            about={part: redact(text) for part, text in record.about.items() if part not in _WITHHELD_ABOUT},
            charts=_make_geometry_charts(probes, unit) | _make_fit_charts(record, scores),
            medians={name: _pool_median(probes, name) for name in ("bars", "depth_bars", "slips")},
            tracks=draw_tracks(worst, run) if worst else {},
            track_colors=TRACK_COLORS,
            extremes=draw_best_and_worst(run, opened, scores) if opened and scores else [],
            middle=middle,
            replay=b64encode((run.folder / REPLAY).read_bytes()).decode(),
            still=encode_webp([still], 80),
            picture_of=_SECTION_BY_FINDING,
            **pictures.result(),
            command=shlex.join(reconstruct_command(record)),
        )
    )
    with claim_companion(run.folder, REPORT, inputs):
        write_text(run.folder / REPORT, page)
    return verdict


def _draw_pictures(run: FittedRun, frame: int) -> dict[str, Any]:
    coverage = describe_coverage(run) if run.camera_moves else None
    return {"sides": draw_side_views(run, frame), "turning": draw_orbit(run, frame), "coverage": coverage}


def reconstruct_command(record: Record) -> list[str]:
    """Return the `fit` command that reproduces this run, with a placeholder in capitals for each path."""
    source = PHANTOM if record.source == PHANTOM else "SOURCE"
    words, defaults = ["endo4d", "fit", source, "--out", "RUN", "--preset", record.preset], asdict(ReadOptions())
    for name, value in asdict(record.read_options).items():
        if value != defaults[name] and name not in _OPTIONS_WITHOUT_FLAG:
            spans = [value] if name == "frames" else value if name in ("keep", "skip") else None
            value = value if value == "shading" else _PLACEHOLDERS.get(name, value)
            words += [f"--{name.replace('_', '-')}", *(map(range_text, spans) if spans else [str(value)])]
    words += ["--start-from", "LIVE_RUN"] if record.started_from else []
    preset = {key: value for key, value, _ in iter_settings(make_config(record.preset))}
    used = {key: value for key, value, _ in iter_settings(Config())} | record.settings  # older runs lack some
    changed = [f"{key}={value}" for key, value in used.items() if not np.array_equal(value, preset.get(key, []))]
    return [*words, "--set", *changed] if changed else words


def _make_geometry_charts(probes: list[Probe], unit: str) -> dict[str, Chart | None]:
    def concatenate(values_of: Callable[[Probe], Any]) -> list[float]:
        """Concatenate the values of all windows' probes, with a NaN after each to break the line."""
        return [value for probe in probes for value in (*values_of(probe), np.nan)]

    def percentile(name: str, rank: int) -> list[float]:
        return concatenate(lambda probe: [_finite_percentile(row, rank) for row in getattr(probe, name)])

    frames = concatenate(lambda probe: probe.frames)
    depths = {"nearest tenth": 0, "median": 1, "farthest tenth": 2}
    errors = {
        "median slip": percentile("slips", 50),
        "median error bar": percentile("bars", 50),
        "widest tenth of bars": percentile("bars", 90),
    }
    return {
        "depth": make_chart(
            f"The tissue's depth, {unit}",
            "A jump that the footage does not show is an error.",
            frames,
            {name: concatenate(lambda probe, k=k: probe.depths[:, k]) for name, k in depths.items()},  # type: ignore[misc]
        ),
        "tracks": make_chart("Track error, px", "A line that keeps rising is drift.", frames, errors),
    }


def _make_fit_charts(record: Record, scores: dict[str, Any] | None) -> dict[str, Chart | None]:
    rows = scores["per_frame"] if scores else []
    keys = {"model": "psnr", "flow blend": "flow_blend_psnr", "neighbour blend": "neighbour_blend_psnr"}
    losses = {"image" if name == "picture" else name: values for name, values in record.losses.items()}
    return {
        "psnr": make_chart(
            "PSNR per frame, dB",
            "Masked pixels zeroed. A dip marks a frame to look at.",
            [row["frame"] for row in rows],
            {name: [row[key] for row in rows] for name, key in keys.items()},
        ),
        "loss": make_chart(
            "Loss",
            "What the fit lowers. If it still falls steeply at the end, more steps would help.",
            losses.pop("step", []),
            losses,
            across="step",
            log=True,
        ),
    }


def _pool_median(probes: list[Probe], name: str) -> float | None:
    """Return the median of the probes' array of this name, without the frames in which the points were picked."""
    median = _finite_percentile(np.concatenate([[], *(getattr(probe, name)[1:].ravel() for probe in probes)]), 50)
    return None if np.isnan(median) else median


def _finite_percentile(values: np.ndarray, rank: int) -> float:
    known = values[np.isfinite(values)]
    return float(np.percentile(known, rank)) if len(known) else np.nan
