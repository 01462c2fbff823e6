"""The scoreboard's columns on lengths from one lens, with a tool's known width as the scale."""

import re
from pathlib import Path

import numpy as np
from jaxtyping import Float

from endo4d.data.text import read_text
from endo4d.errors import Endo4dError
from endo4d.evaluation.options import EVALUATION
from endo4d.evaluation.truth_tracks import TrueTracks
from endo4d.geometry.timeline import pick_evenly
from endo4d.measurement.points import Points
from endo4d.measurement.quantities import measure_tracked
from endo4d.measurement.tools.choices import ToolChoices
from endo4d.measurement.tools.instruments import Instruments
from endo4d.measurement.tracking import TrackedPoints
from endo4d.runs.fitted import FittedRun


def score_lengths(run: FittedRun, truth: TrueTracks, width_file: Path, notes: list[str]) -> dict[str, float]:
    """Score distances between labels, in the last frame that has true X, Y, Z. `width_file` holds `--tool-width`."""
    known = truth.visible & np.isfinite(truth.positions).all(2)
    if run.has_scale or not (known.sum(1) > 1).any():
        notes.append(f"{width_file.name} is not used: it needs a run without a scale, and truth with X, Y and Z")
        return {}
    try:
        choices = ToolChoices.parse(re.findall(r"(?:[a-z-]+\s*=\s*)?[-\d.,]*\d", read_text(width_file).lower()), None)
    except Endo4dError as error:
        raise Endo4dError(width_file, error.cause, error.remedy) from None
    if not choices.widths:
        raise Endo4dError(width_file, "has no width", "write the shaft's diameter in millimetres, such as 8")
    try:
        scaled = (instruments := Instruments(run, choices, None)).scaled_run
    except Endo4dError as error:
        notes.append(f"lengths are not scored: {error.cause}")
        return {}
    if not (scaled.ruler and scaled.ruler.contacts):
        notes.append("lengths are not scored: no tool was seen to touch the tissue")
        return {}
    index = int(np.flatnonzero(known.sum(1) > 1)[-1])
    points = pick_evenly(np.flatnonzero(known[index]), EVALUATION.bench.max_length_points)
    pairs = points[np.column_stack(np.triu_indices(len(points), 1))]
    true_lengths = np.linalg.norm(np.diff(truth.positions[index, pairs], axis=1)[:, 0], axis=1)
    if not len(
        chosen := pick_evenly(
            np.flatnonzero(
                (true_lengths >= EVALUATION.truth.min_length_mm) & (true_lengths <= EVALUATION.truth.max_length_mm)
            ),
            EVALUATION.bench.max_length_pairs,
        )
    ):
        return {}
    pixels, true_lengths = truth.pixels[index, pairs[chosen]], true_lengths[chosen]
    measured, half_widths = measure_pairs(scaled, pixels, run.frames[index])
    return {
        "length_error": float(np.median(np.abs(measured / true_lengths - 1))),
        "shaft_length_error": float(np.median(np.abs(measure_against_shaft(instruments, pixels) / true_lengths - 1))),
        "lengths_inside_bars": float((np.abs(measured - true_lengths) <= half_widths).mean()),
    }


def measure_pairs(
    run: FittedRun, pixels: Float[np.ndarray, "pair 2 2"], frame: int
) -> tuple[Float[np.ndarray, " pair"], Float[np.ndarray, " pair"]]:
    """Return each pair's distance in the frame where it was picked, and the half-width of its error bar."""
    points = Points.from_array(
        pixels.reshape(-1, 2), frame, None, [str(index // 2) for index in range(2 * len(pixels))]
    )
    measurement = measure_tracked(TrackedPoints(run, points), "distance", errors=True)
    assert measurement.errors
    return measurement.values[run.nearest(frame)], measurement.errors["distance"][run.nearest(frame)]


def measure_against_shaft(
    instruments: Instruments, pixels: Float[np.ndarray, "pair 2 2"]
) -> Float[np.ndarray, " pair"]:
    """Return the baseline's lengths in mm: pixels counted against the width of the shaft's far end, as by eye."""
    record, widths = instruments.run.record, instruments.widths_of(instruments.sampled_tools)
    scale = np.median([width / each.widths[1] for tool, (width, _) in widths.items() for each in tool.outlines])
    return np.linalg.norm(pixels[:, 0] - pixels[:, 1], axis=1) * scale * record.working_size[0] / record.lens.width
