"""Measure one quantity of tracked points over time, and add its unit, scale, evidence and warnings.

`endo4d.measure` and the viewer call `measure_tracked`. The quantities themselves are in `lengths.py` and `regions.py`.
"""

from collections.abc import Callable, Collection
from dataclasses import dataclass, field
from math import isfinite
from typing import TYPE_CHECKING, Literal, NamedTuple

import numpy as np
from jaxtyping import Float, Int, Shaped

from endo4d.data.numbers import parse_ungrouped_number
from endo4d.errors import Endo4dError, check_choice
from endo4d.estimate.tracks.states import LOST, OUTSIDE, STDS_PER_INTERVAL
from endo4d.measurement.context import MeasurementContext, Readings
from endo4d.measurement.evidence import EVIDENCE, NEVER_SEEN, SEEN_ANOTHER_TIME
from endo4d.measurement.lengths import (
    measure_displacements,
    measure_distances,
    measure_geodesics,
    measure_line_lengths,
    measure_strains,
    measure_velocities,
)
from endo4d.measurement.material import Material
from endo4d.measurement.options import MEASUREMENT
from endo4d.measurement.regions import measure_areas, measure_regions
from endo4d.measurement.summary import summarise
from endo4d.measurement.tables import build_dataframe, format_html
from endo4d.measurement.tracking import TrackedPoints
from endo4d.measurement.uncertainty import Columns
from endo4d.runs.fitted import FittedRun

if TYPE_CHECKING:
    import pandas

Quantity = Literal["distance", "geodesic", "length", "area", "displacement", "velocity", "strain", "region"]


KnownLength = tuple[str, str, float | str]
"""Two points' names, and the millimetres between them in the frame where the first was picked."""


_PRIOR_DEPTH_WARNING = (
    "the run's depth is a guess, as in monocular video, so 3D lengths, areas and strains are unvalidated; "
    "move the camera for parallax, or fit calibrated stereo or metric depth to rely on them"
)
_LENGTH_ON_TOOL_WARNING = (
    "the known length is on a tool, which is taken to rest on the tissue in that frame; "
    "if it hovers, every length is larger than this says"
)
_TOOL_SCALE_WARNING = "away from the tool's tip the shape is a guess, and one eye misses motion along its rays"
_MONOCULAR_WARNING = "one eye misses motion along its rays, so displacements and strains may read low"


@dataclass(frozen=True, eq=False, repr=False)
class Measurement:
    """One quantity over time. It is NaN in frames that are not fitted, or that lie in another shot."""

    what: Quantity
    names: list[str]
    """The name of each item: a point, pair, line or region."""
    frames: Int[np.ndarray, " frame"]
    seconds: Float[np.ndarray, " frame"] | None
    columns: dict[str, Float[np.ndarray, "frame item"]]
    """The columns of the CSV file. The first is also `values`."""
    unit: str
    """The unit of the first column. Only a region's columns differ in unit; see `units`."""
    evidence: Shaped[np.ndarray, "frame item"]
    """The weakest evidence of any tissue behind each value: "seen", "seen at another time" or "never seen"."""
    reference: float
    """The frame that changes, displacements and strains are measured against."""
    warnings: list[str]
    depth_is_prior: bool = False
    """Whether the run's depth is a monocular guess, so that these values are unvalidated."""
    errors: dict[str, Float[np.ndarray, "frame item"]] | None = None
    """The half-width of each column's 90% interval, if errors were asked for."""
    units: dict[str, str] = field(default_factory=dict)
    """The unit of each column."""
    shape_evidence: str = ""
    """A phrase that says how the run's depth was obtained."""
    picked_in: list[float] = field(default_factory=list)
    """For each item, the frame in which the last of its points was picked."""

    @property
    def values(self) -> Float[np.ndarray, "frame item"]:
        """The first column, as (frame, item)."""
        return next(iter(self.columns.values()))

    @property
    def unit_cell(self) -> str:
        """The text of the table's `unit` column. It names each column's unit if they differ."""
        if len(set(self.units.values())) < 2:
            return self.unit
        return " / ".join(f"{column}: {words}" for column, words in self.units.items() if words != "ratio")

    def to_dataframe(self) -> "pandas.DataFrame":
        """Return the rows and columns of `measure`'s CSV file. It needs pandas."""
        seconds = np.nan if self.seconds is None else self.seconds[:, None]
        columns = {"seconds": seconds, **self.columns, "unit": self.unit_cell, "evidence": self.evidence}
        errors = {f"{name}_error": values for name, values in (self.errors or {}).items()}
        return build_dataframe("name", self.names, self.frames, columns | errors)

    def __repr__(self) -> str:
        return "\n".join([f"Measurement of {self.what}", *summarise(self), *map("Warning: {}".format, self.warnings)])

    def _repr_html_(self) -> str:
        from endo4d.measurement.plot import draw_svg_plot  # only a plot waits for Matplotlib

        plot = draw_svg_plot(self, 10, width=6.5)
        return format_html(f"Measurement of {self.what}", summarise(self), self.warnings, plot)


class _KnownScale(NamedTuple):
    """The scale that a known length gives, with the length's two ends."""

    scale: float
    """Millimetres for each unit of the run."""
    ends: Material
    is_on_tool: bool


_QUANTITIES: dict[str, Callable[[MeasurementContext], Readings]] = {
    "distance": measure_distances,
    "geodesic": measure_geodesics,
    "length": measure_line_lengths,
    "area": measure_areas,
    "displacement": measure_displacements,
    "velocity": measure_velocities,
    "strain": measure_strains,
    "region": measure_regions,
}


def measure_tracked(
    tracked: TrackedPoints,
    what: Quantity,
    reference: float | None = None,
    known_length: KnownLength | None = None,
    *,
    errors: bool = False,
    fps: float | None = None,
    groups: Collection[str] | None = None,
) -> Measurement:
    """Return one quantity over all frames, with its unit, evidence and warnings, for all `groups` or only these."""
    run = tracked.run
    check_choice("--what", what or "", _QUANTITIES)
    if fps is not None and not 0.01 <= fps <= 1000:
        raise Endo4dError("--fps", f"{fps:g} is out of range", "give a rate from 0.01 to 1000")
    if what == "strain":
        tracked.require_surface()
    if errors:
        tracked.uncertainty.require_known()
    reference = resolve_reference_frame(
        run, run.stretch_start(tracked.points.frames[0]) if reference is None else reference
    )
    scale, ruler, is_on_tool = _compute_known_scale(tracked, *known_length) if known_length else (1.0, None, False)
    length_unit = "approximate mm" if known_length else run.unit
    seconds = run.frames / fps if fps else run.seconds
    readings = _QUANTITIES[what](context := MeasurementContext(tracked, reference, seconds, errors, ruler, groups))
    warnings = context.group_warnings + tracked.warnings() + readings.warnings
    warnings += list_shape_caveats(run) + [_LENGTH_ON_TOOL_WARNING] * is_on_tool
    for name, error in readings.errors.items() if is_on_tool else ():
        readings.errors[name] = np.hypot(
            error,
            STDS_PER_INTERVAL
            * MEASUREMENT.known_length.on_tool_std_fraction
            * readings.units[name].length_power
            * readings.columns[name],
        )
    if (readings.evidence == NEVER_SEEN).any() and not (tracked.evidence == NEVER_SEEN).any():
        warnings.append("some values rest on tissue that no frame shows; their evidence is `never seen`")
    if run.gap_at(reference) or tracked.material.lost([reference]).any():
        warnings.append(
            f"frame {reference:g} is not fitted, or lies in another shot, so nothing compares with it; see --reference"
        )
    if "change" in readings.columns and (readings.evidence[run.nearest(reference)] == SEEN_ANOTHER_TIME).any():
        warnings.append(f"`change` is against frame {reference:g}, where some of this is filled in; see --reference")

    is_unknown = np.column_stack([(tracked.states[:, members] == LOST).any(1) for members in readings.members])
    is_unknown |= np.array([[run.gap_at(frame) is not None] for frame in run.frames])

    def apply_scale(columns: Columns) -> Columns:
        return {
            name: np.where(is_unknown, np.nan, values.astype(np.float64) * scale ** readings.units[name].length_power)
            for name, values in columns.items()
        }

    time_unit = "frame" if seconds is None else "s"
    units = {name: unit.template.format(length=length_unit, time=time_unit) for name, unit in readings.units.items()}
    return Measurement(
        what=what,
        names=readings.names,
        frames=run.frames,
        seconds=seconds,
        columns=apply_scale(readings.columns),
        unit=units[next(iter(readings.columns))],
        evidence=EVIDENCE.astype(object)[readings.evidence],
        reference=reference,
        warnings=warnings,
        depth_is_prior=run.record.depth_is_prior and not (run.record.provenance.parallax or run.ruler),
        errors=apply_scale(readings.errors) if errors else None,
        units=units,
        shape_evidence=run.shape_evidence,
        picked_in=[float(tracked.points.frames[members[-1]]) for members in readings.members],
    )


def list_shape_caveats(run: FittedRun) -> list[str]:
    """Return the warnings that go with any 3D figure of this run. There are none if its depth was measured."""
    if (record := run.record).provenance.parallax:
        return [f"the shape comes from {record.shape_evidence}; {_MONOCULAR_WARNING}"]
    return [_TOOL_SCALE_WARNING if run.ruler else _PRIOR_DEPTH_WARNING] if record.depth_is_prior else []


def resolve_reference_frame(run: FittedRun, given: float | None) -> float:
    """Return the given reference frame after checking it, or by default the first fitted frame."""
    first, last = run.frames[[0, -1]]
    if given is not None and not first <= given <= last:
        raise Endo4dError("--reference", f"the run has no frame {given:g}", f"give one from {first} to {last}")
    return run.stretch_start() if given is None else float(given)


def _compute_known_scale(tracked: TrackedPoints, first: str, second: str, length: float | str) -> _KnownScale:
    """Check `--known-length`, and return the scale at which the two named points lie `length` millimetres apart."""
    run, points, flag = tracked.run, tracked.points, "--known-length"
    try:
        millimetres = parse_ungrouped_number(length.lower().removesuffix("mm")) if isinstance(length, str) else length
    except ValueError:
        raise Endo4dError(flag, f"{length!r} is not a number", "give POINT POINT MM") from None
    if run.unit == "mm":
        raise Endo4dError(flag, "the run's scale was measured, and its lengths are millimetres already", "drop it")
    if not (isfinite(millimetres) and millimetres > 0):
        raise Endo4dError(flag, f"{millimetres:g} is not a length", "give millimetres above 0")
    if missing := [name for name in (str(first), str(second)) if name not in points.names]:
        raise Endo4dError(flag, f"{points.subject} has no point {missing[0]}", "name two of its points")
    pair = [points.names.index(str(name)) for name in (first, second)]
    frame = points.frames[pair[0]]
    ends = tracked.at(frame)[pair]
    if not run.record.is_imported and ((tracked.visibility.state(ends, frame) == OUTSIDE).any() or run.gap_at(frame)):
        raise Endo4dError(flag, f"frame {frame:g} does not show both", "pick two points in view there")
    if np.linalg.norm(np.diff(run.camera(frame).project(ends)[0], axis=0)) < MEASUREMENT.known_length.min_length_px:
        raise Endo4dError(
            flag, f"its ends are under {MEASUREMENT.known_length.min_length_px} pixels apart", "use a longer length"
        )
    is_on_tool = bool(tracked.on_tools[pair].any())
    if is_on_tool:  # jaws are held across the view, whatever the slope of the tissue beneath
        pixels, depths = run.camera(frame).project(ends)
        ends = run.camera(frame).unproject(pixels, np.full(2, depths.mean()))
    ruler = tracked.bind(lambda visible, pixels: pixels, pair)
    return _KnownScale(millimetres / float(np.linalg.norm(ends[1] - ends[0])), ruler, is_on_tool)
