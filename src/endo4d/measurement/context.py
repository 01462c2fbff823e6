"""What all measured quantities share: the request, the result, error bars, evidence and warnings.

`measure_tracked` builds a `MeasurementContext`, and a function of `lengths.py` or `regions.py` returns its `Readings`.
Evidence is 0 for tissue that is seen, 1 if seen at another time and 2 if never, so the weakest is the maximum.
"""

from collections.abc import Callable, Collection
from dataclasses import dataclass, field
from typing import TypeVar

import numpy as np
from jaxtyping import Bool, Float, UInt8

from endo4d.errors import Endo4dError
from endo4d.estimate.tracks.path_uncertainty import PointPaths
from endo4d.estimate.tracks.states import LOST
from endo4d.measurement.material import Material
from endo4d.measurement.options import MEASUREMENT
from endo4d.measurement.points import Points
from endo4d.measurement.tracking import TrackedPoints
from endo4d.measurement.uncertainty import Columns
from endo4d.measurement.visible_surface import VisibleSurface
from endo4d.runs.fitted import FittedRun
from endo4d.shared_options import SHARED

Prepared = TypeVar("Prepared")


@dataclass(frozen=True)
class ColumnUnit:
    """The unit of one column of a measurement."""

    template: str
    """The unit as text, with `{length}` and `{time}` to fill in."""
    length_power: int
    """The power of length in the unit, which says how a scale factor applies."""


RATIO, LENGTH, SQUARE = ColumnUnit("ratio", 0), ColumnUnit("{length}", 1), ColumnUnit("{length}^2", 2)
SPEED, RATE = ColumnUnit("{length}/{time}", 1), ColumnUnit("1/{time}", 0)


@dataclass(frozen=True, eq=False)
class Readings:
    """One quantity in the run's own unit.

    Each column is (frame, item), and an item is a point, pair, line or region.
    """

    names: list[str]
    members: list[list[int]]
    """The indices of each item's points."""
    columns: Columns
    errors: Columns
    """The half-widths of the columns' 90% intervals; empty unless they were asked for."""
    units: dict[str, ColumnUnit]
    evidence: UInt8[np.ndarray, "frame item"]
    warnings: list[str] = field(default_factory=list)


@dataclass(frozen=True, eq=False)
class MeasurementContext:
    """A request to measure tracked points, with the helpers that every quantity needs."""

    tracked: TrackedPoints
    reference: float
    """The frame that changes, displacements and strains are measured against."""
    seconds: Float[np.ndarray, " frame"] | None
    with_errors: bool
    ruler: Material | None = None
    """The two ends of a known length, if one sets the scale."""
    groups: Collection[str] | None = None
    """The names of the groups to measure; None for all."""
    group_warnings: list[str] = field(default_factory=list)
    """It collects a warning for the groups that cannot be measured."""

    def prepare_groups(self, prepare: Callable[[str, list[int]], Prepared]) -> list[Prepared]:
        """Return `prepare(name, members)` for each group, leaving out those that it refuses, unless it refuses all.

        This lets one file hold pairs, lines and regions together, as the viewer saves them.
        """
        prepared, refusals = [], list[tuple[str, Endo4dError]]()
        for name, members in self.tracked.points.members_by_group().items():
            try:
                prepared += [prepare(name, members)] if self.groups is None or name in self.groups else []
            except Endo4dError as error:
                refusals.append((name, error))
        if not prepared:
            raise refusals[0][1]
        names = [name or "the unnamed group" for name, _ in refusals]
        if refusals:
            self.group_warnings.append(
                f"{format_names(names, np.ones(len(names), bool))}: left out, since {refusals[0][1].cause}"
            )
        return prepared

    @property
    def times(self) -> list[float]:
        """All frames of the run, followed by the reference frame."""
        return [*self.tracked.run.record.frames, self.reference]

    def evaluate(
        self, material: Material, compute: Callable[[PointPaths], Columns], *, in_world: bool = False
    ) -> tuple[PointPaths, Columns, Columns]:
        """Return these tissue points' paths at `times`, the columns that `compute` makes of them, and their errors.

        Set `in_world` for columns that change when all tissue moves rigidly, such as displacements.
        """
        paths, errors, uncertainty = material.at(self.times), {}, self.tracked.uncertainty
        if self.with_errors:
            errors = uncertainty.errors(material, self.times, paths, compute, in_world=in_world, ruler=self.ruler)
        return paths, compute(paths), errors

    def differentiate(self, values: Float[np.ndarray, "frame *n"]) -> Float[np.ndarray, "frame *n"]:
        """Return the time derivative by central differences, per second if times are known, and else per frame."""
        run = self.tracked.run
        # A repeated frame shares its original's time, and would read as a stop and a jump.
        _, distinct, original = np.unique(run.record.times, return_index=True, return_inverse=True)
        if len(distinct) < 2:
            return np.zeros_like(values)
        return np.gradient(values[distinct], self.clock[distinct], axis=0)[original]

    @property
    def clock(self) -> Float[np.ndarray, " frame"]:
        """Each frame's time in seconds or, if that is unknown, its number."""
        return self.tracked.run.frames if self.seconds is None else self.seconds


def stack_columns(items: list[Columns]) -> Columns:
    """Stack the columns of single items into columns of (frame, item)."""
    return {name: np.column_stack([item[name] for item in items]) for name in items[0]}


def is_implausible_strain(strains: Float[np.ndarray, "*n 2"]) -> Bool[np.ndarray, "*n"]:
    """Return where a pair of principal strains, larger first, is more than tissue can stretch or shrink."""
    return (strains[..., 0] > MEASUREMENT.strain.max_stretch - 1) | (
        strains[..., 1] < 1 / MEASUREMENT.strain.max_stretch - 1
    )


def describe_implausible_strain(where: str) -> str:
    """Return the warning for implausible strain. `where` is a phrase such as "at point A"."""
    return (
        f"the strain {where} is past {1 / MEASUREMENT.strain.max_stretch - 1:.2f} "
        f"or {MEASUREMENT.strain.max_stretch - 1:+.2f}, beyond what tissue does; "
        "it is likelier a fold, an incision or a lost track"
    )


def format_names(names: list[str], which: Bool[np.ndarray, " item"], limit: int = SHARED.max_names_in_warning) -> str:
    """Return the first few of the selected names, and a count of the rest, for a warning."""
    chosen = [names[index] for index in np.flatnonzero(which)]
    return ", ".join(chosen[:limit]) + (f" and {len(chosen) - limit} more" if len(chosen) > limit else "")


def check_limit(points: Points, count: int, limit: int, things: str) -> None:
    """Raise an error if the points give more than `limit` of these `things`, such as pairs or regions."""
    if count > limit:
        remedy = "split the file, or set groups apart with a `group` column"
        raise Endo4dError(points.subject, f"gives {count:,} {things}, and the limit is {limit:,}", remedy)


def locate_in_pick_frame(
    tracked: TrackedPoints, members: list[int]
) -> tuple[VisibleSurface, Float[np.ndarray, "member 2"]]:
    """Return the surface of the frame where the first of these points was picked, and all their pixels in that frame.

    A point that is off the image there, or behind other tissue, is refused.
    """
    tracked.require_surface(members)
    points, frame = tracked.points, tracked.points.frames[members[0]]
    visible = tracked.visible_in(frame)
    pixels, depth = visible.camera.project(tracked.at(frame)[members])
    picked_here = points.frames[members] == frame
    inside = visible.camera.contains(pixels, depth) | picked_here
    on_surface = (
        np.abs(visible.camera.project(visible.surface(pixels))[1] - depth)
        < MEASUREMENT.surface.max_depth_error_fraction * depth
    )
    inside &= tracked.states[tracked.run.nearest(frame), members] != LOST
    if not (is_valid := inside & on_surface).all():
        where = "behind other tissue" if inside[is_valid.argmin()] else "off the image"
        cause = f"point {points.names[members[is_valid.argmin()]]} is {where} in frame {frame:g}"
        raise Endo4dError(points.subject, cause, "pick the points of a path or region in one frame")
    return visible, np.where(picked_here[:, None], tracked.pixels[members], pixels)


def find_weakest_evidence(
    tracked: TrackedPoints, paths: Float[np.ndarray, "frame *item part 3"]
) -> UInt8[np.ndarray, "frame *item"]:
    """Return the weakest evidence among the parts of each item, in each frame."""
    return tracked.visibility.evidence(tracked.visibility.states(paths)).max(-1)


def find_item_evidence(
    tracked: TrackedPoints, paths: Float[np.ndarray, "frame part 3"], members: list[int]
) -> UInt8[np.ndarray, " frame"]:
    """Return the weakest evidence among a line's or grid's samples and its own points, which tracking may have lost."""
    return np.maximum(find_weakest_evidence(tracked, paths), tracked.evidence[:, members].max(1))


def limit_evidence_to_reference(
    run: FittedRun, reference: float, evidence: UInt8[np.ndarray, "frame item"]
) -> UInt8[np.ndarray, "frame item"]:
    """Weaken evidence to the reference frame's, since a value that is measured against that frame depends on it."""
    return np.maximum(evidence, evidence[run.nearest(reference)])


def build_change_columns(name: str, values: Float[np.ndarray, "time item"]) -> dict[str, np.ndarray]:
    """Return a column and its `change` since the reference, from values whose last row is the reference frame's."""
    return {name: values[:-1], "change": values[:-1] - values[-1]}
