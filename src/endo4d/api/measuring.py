"""The public functions that take numbers from a run: scores, tracks, measurements and maps."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from jaxtyping import Float32
from numpy.typing import ArrayLike

from endo4d.api.monitor import note, progress, warn
from endo4d.api.run import Run, fitted_of
from endo4d.api.scaling import scale_run
from endo4d.data.source import SourceSpec
from endo4d.errors import Endo4dError
from endo4d.export.csv_files import write_measurement, write_tracks
from endo4d.export.guard import claim_files, collect_inputs
from endo4d.files import Claim
from endo4d.geometry.camera import Camera
from endo4d.measurement.maps import MapKind, Maps
from endo4d.measurement.points import Points
from endo4d.measurement.quantities import KnownLength, Measurement, Quantity, measure_tracked
from endo4d.measurement.summary import summarise
from endo4d.measurement.tracking import TrackedPoints, Tracks

if TYPE_CHECKING:
    from endo4d.measurement.tools.choices import PerTool

_MAX_POINTS_WITH_PRINTED_BARS = 200  # error bars for more points are slow, so they need `errors=True`


def evaluate(
    run: Run,
    *,
    source: SourceSpec | None = None,
    masks: str | Path | None = None,
    truth_depth: str | Path | None = None,
    truth_tracks: str | Path | None = None,
    tool_width: "PerTool | None" = None,
    contact: "PerTool | None" = None,
) -> dict[str, Any]:
    """Return the scores and the verdict that `endo4d eval --json` prints."""
    from endo4d.evaluation.scoring import evaluate_run  # tracks need not wait for the readers of footage
    from endo4d.evaluation.untrained import describe_untrained

    scaled = scale_run(run, tool_width, contact, source)
    scores = evaluate_run(
        fitted_of(run), source, masks, truth_depth, truth_tracks, with_vgg=True, scaled=scaled, progress=progress
    )
    untrained = scores["untrained"]
    if untrained and (message := describe_untrained(untrained, scores["psnr_tissue"], other_masks=masks is not None)):
        warn(f"{run.folder}: {message}")
    return scores


def track(
    run: Run,
    points: str | Path | ArrayLike,
    frame: ArrayLike | None = None,
    *,
    names: Sequence[str] | None = None,
    tool_width: "PerTool | None" = None,
    contact: "PerTool | None" = None,
    source: SourceSpec | None = None,
    errors: bool = False,
    out: str | Path | None = None,
    overwrite: bool = False,
) -> Tracks:
    """Follow points through a run, as `endo4d track` does.

    `points` is a CSV file, or rows of (x, y) pixels with one `frame` for all or one for each. Rows of (X, Y, Z) are
    positions beneath the surface, in the run's world.

    `tool_width` is a shaft's diameter in millimetres, or one for each side, such as `{"left": 8, "right": 5}`.
    `contact` is likewise a frame in which a tip touches the tissue. Both read the footage; give `source` if it moved.
    """
    claim = None if out is None else _claim_outputs(run, Path(out), ".about.json", points, overwrite)
    picked, scaled = _read_points(points, frame, names, None), scale_run(run, tool_width, contact, source)
    tracks = TrackedPoints(scaled, picked).tracks(errors)
    for message in tracks.warnings:
        warn(message)
    if claim and out is not None:
        with claim:
            write_tracks(tracks, Path(out), run.folder)
        count = f"{len(tracks.names)} points over {len(tracks.frames)} frames"
        note(f"Wrote {count} to {out}; X, Y, Z are {scaled.unit_words}")
    return tracks


def measure(
    run: Run,
    points: str | Path | ArrayLike,
    frame: ArrayLike | None = None,
    *,
    what: Quantity,
    names: Sequence[str] | None = None,
    groups: Sequence[str] | None = None,
    reference: float | None = None,
    known_length: KnownLength | None = None,
    tool_width: "PerTool | None" = None,
    contact: "PerTool | None" = None,
    source: SourceSpec | None = None,
    errors: bool = False,
    fps: float | None = None,
    out: str | Path | None = None,
    overwrite: bool = False,
) -> Measurement:
    """Measure the quantity `what` in every frame, as `endo4d measure` does.

    The points and tools are given as for `track`. Changes are taken against the frame `reference`, by default the
    first. `known_length` is (name, name, millimetres), a distance between two of the points that sets the scale.
    """
    claim = None if out is None else _claim_outputs(run, Path(out), ".png", points, overwrite)
    if known_length and tool_width is not None:
        raise Endo4dError("--known-length", "and --tool-width would each set the scale", "give one of them")
    picked = _read_points(points, frame, names, groups)
    tracked = TrackedPoints(scale_run(run, tool_width, contact, source), picked)
    prints_bars = (
        out is not None and tracked.uncertainty.is_known and len(picked.names) <= _MAX_POINTS_WITH_PRINTED_BARS
    )
    printed = measure_tracked(tracked, what, reference, known_length, errors=errors or prints_bars, fps=fps)
    found = printed if errors else replace(printed, errors=None)
    for message in found.warnings:
        warn(message)
    if claim and out is not None:
        from endo4d.measurement.plot import write_plot  # only a plot waits for Matplotlib

        with claim:
            write_measurement(found, Path(out))
            write_plot(found, plot := Path(out).with_suffix(".png"))
        list(map(note, [*summarise(printed), f"Wrote {out} and {plot}"]))
    return found


def render_map(
    run: Run, kind: MapKind, time: float, camera: Camera | None = None, *, reference: float | None = None
) -> Float32[np.ndarray, "row col *channel"]:
    """Return the values that `endo4d render --maps` writes as a TIFF, with NaN where nothing is drawn.

    - `depth` is along the camera's z, in `run.unit`.
    - `evidence` is 0 for seen, 1 for seen at another time and 2 for never seen.
    - `normal` has unit vectors in the camera's axes.
    - `displacement` is the distance moved since `reference`, in `run.unit`.
    - `strain` has the two principal strains since then, the larger first.
    """
    maps = Maps(fitted_of(run), reference)
    values = maps.values(kind, time, camera)
    for message in maps.warnings(kind, values, time):
        warn(message)
    return values


def _read_points(
    points: str | Path | ArrayLike, frame: ArrayLike | None, names: Sequence[str] | None, groups: Sequence[str] | None
) -> Points:
    if isinstance(points, str | Path):
        if any(given is not None for given in (frame, names, groups)):
            raise Endo4dError(points, "has its own frames, names and groups", "give no others beside a file")
        return Points.read(Path(points), with_corrections=True)
    if frame is None:
        raise Endo4dError("frame", "is missing", "give the frame that the pixels were picked in")
    return Points.from_array(points, frame, names, groups, or_world=True)


def _claim_outputs(run: Run, out: Path, suffix_beside: str, points: object, overwrite: bool) -> Claim:
    if out.is_dir() or out.suffix.lower() not in (".csv", ".txt", ""):
        raise Endo4dError(out, "is not a CSV file's name", "give --out FILE.csv")
    inputs = collect_inputs(fitted_of(run).record, points)
    return claim_files(out.parent, [out, out.with_suffix(suffix_beside)], inputs, overwrite=overwrite)
