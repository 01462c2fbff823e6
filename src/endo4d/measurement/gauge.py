"""What every quantity shares: reading a piece of tissue through time, with its error and its evidence."""

from collections.abc import Callable, Collection
from dataclasses import dataclass, field
from typing import TypeVar

import numpy as np
from jaxtyping import Bool, Float, UInt8

from endo4d.errors import Endo4dError
from endo4d.estimate.tracks.spread import Paths
from endo4d.estimate.tracks.states import LOST
from endo4d.measurement.material import Material
from endo4d.measurement.points import Points
from endo4d.measurement.tracking import TrackedPoints
from endo4d.measurement.uncertainty import Columns
from endo4d.measurement.visible_surface import VisibleSurface
from endo4d.runs.fitted import FittedRun

Prepared = TypeVar("Prepared")
MOST_STRETCH = 1.5
"""Tissue is not believed to stretch by more than this factor, or to shrink by it."""
_OFF_SURFACE = 0.03  # of the depth


@dataclass(frozen=True)
class ColumnUnit:
    words: str
    """With `{length}` and `{time}` to fill in."""
    power: int
    """Of length."""


RATIO, LENGTH, SQUARE = ColumnUnit("ratio", 0), ColumnUnit("{length}", 1), ColumnUnit("{length}^2", 2)
SPEED, RATE = ColumnUnit("{length}/{time}", 1), ColumnUnit("1/{time}", 0)


@dataclass(frozen=True, eq=False)
class Readings:
    """In the run's unit, each as (frame, item)."""

    names: list[str]
    members: list[list[int]]
    """Each item's points."""
    columns: Columns
    errors: Columns
    """Empty unless they were asked for."""
    units: dict[str, ColumnUnit]
    evidence: UInt8[np.ndarray, "frame item"]
    warnings: list[str] = field(default_factory=list)


@dataclass(frozen=True, eq=False)
class Gauge:
    tracked: TrackedPoints
    reference: float
    seconds: Float[np.ndarray, " frame"] | None
    with_errors: bool
    ruler: Material | None = None
    """The two ends of a known length."""
    groups: Collection[str] | None = None
    """Those to measure, if not all."""
    left_out: list[str] = field(default_factory=list)
    """Gets a warning for each group that cannot be measured."""

    def prepare_groups(self, prepare: Callable[[str, list[int]], Prepared]) -> list[Prepared]:
        """Return what `prepare` makes of each group's name and points. One that it refuses is left out, unless all are.

        So one file can hold pairs, lines and regions, as the viewer saves it.
        """
        prepared, refusals = [], list[tuple[str, Endo4dError]]()
        for name, members in self.tracked.points.grouped().items():
            try:
                prepared += [prepare(name, members)] if self.groups is None or name in self.groups else []
            except Endo4dError as error:
                refusals.append((name, error))
        if not prepared:
            raise refusals[0][1]
        names = [name or "the unnamed group" for name, _ in refusals]
        if refusals:
            self.left_out.append(
                f"{first_names(names, np.ones(len(names), bool))}: left out, since {refusals[0][1].cause}"
            )
        return prepared

    @property
    def times(self) -> list[float]:
        """Every frame, and last the reference."""
        return [*self.tracked.run.record.frames, self.reference]

    def read(
        self, material: Material, compute: Callable[[Paths], Columns], *, in_world: bool = False
    ) -> tuple[Paths, Columns, Columns]:
        """Return the material's paths at `times`, what `compute` makes of them, and the errors of that.

        Columns that are `in_world` change when all the tissue moves alike.
        """
        paths, errors, uncertainty = material.at(self.times), {}, self.tracked.uncertainty
        if self.with_errors:
            errors = uncertainty.errors(material, self.times, paths, compute, in_world=in_world, ruler=self.ruler)
        return paths, compute(paths), errors

    def rate_of(self, values: Float[np.ndarray, "frame *n"]) -> Float[np.ndarray, "frame *n"]:
        """A central difference, per second or else per frame."""
        run = self.tracked.run
        # A repeated frame shares its original's time, and would read as a stop and a leap.
        _, distinct, original = np.unique(run.record.times, return_index=True, return_inverse=True)
        if len(distinct) < 2:
            return np.zeros_like(values)
        return np.gradient(values[distinct], self.clock[distinct], axis=0)[original]

    @property
    def clock(self) -> Float[np.ndarray, " frame"]:
        return self.tracked.run.frames if self.seconds is None else self.seconds


def side_by_side_columns(items: list[Columns]) -> Columns:
    """From one item's columns each, to columns of (frame, item)."""
    return {name: np.column_stack([item[name] for item in items]) for name in items[0]}


def is_beyond_tissue(strains: Float[np.ndarray, "*n 2"]) -> Bool[np.ndarray, "*n"]:
    """Of principal strains."""
    return (strains[..., 0] > MOST_STRETCH - 1) | (strains[..., 1] < 1 / MOST_STRETCH - 1)


def beyond_tissue(where: str) -> str:
    """The warning for `is_beyond_tissue`."""
    return (
        f"the strain {where} is past {1 / MOST_STRETCH - 1:.2f} or {MOST_STRETCH - 1:+.2f}, beyond what tissue does; "
        "it is likelier a fold, an incision or a lost track"
    )


def first_names(names: list[str], which: Bool[np.ndarray, " item"], most: int = 5) -> str:
    """The first few, for a warning."""
    chosen = [names[index] for index in np.flatnonzero(which)]
    return ", ".join(chosen[:most]) + (f" and {len(chosen) - most} more" if len(chosen) > most else "")


def refuse_past(points: Points, count: int, most: int, things: str) -> None:
    """Refuse more than `most` of these things."""
    if count > most:
        remedy = "split the file, or set groups apart with a `group` column"
        raise Endo4dError(points.subject, f"gives {count:,} {things}, and the limit is {most:,}", remedy)


def picked_together(tracked: TrackedPoints, members: list[int]) -> tuple[VisibleSurface, Float[np.ndarray, "member 2"]]:
    """The frame where the first was picked, and where they all lie in it."""
    tracked.require_surface(members)
    points, frame = tracked.points, tracked.points.frames[members[0]]
    visible = tracked.visible_in(frame)
    pixels, depth = visible.camera.project(tracked.at(frame)[members])
    picked_here = points.frames[members] == frame
    inside = visible.camera.contains(pixels, depth) | picked_here
    on_surface = np.abs(visible.camera.project(visible.surface(pixels))[1] - depth) < _OFF_SURFACE * depth
    inside &= tracked.states[tracked.run.nearest(frame), members] != LOST
    if not (fine := inside & on_surface).all():
        where = "behind other tissue" if inside[fine.argmin()] else "off the image"
        cause = f"point {points.names[members[fine.argmin()]]} is {where} in frame {frame:g}"
        raise Endo4dError(points.subject, cause, "pick the points of a path or region in one frame")
    return visible, np.where(picked_here[:, None], tracked.pixels[members], pixels)


def weakest_evidence(
    tracked: TrackedPoints, paths: Float[np.ndarray, "frame *item part 3"]
) -> UInt8[np.ndarray, "frame *item"]:
    """Of all the parts of each item."""
    return tracked.visibility.evidence(tracked.visibility.states(paths)).max(-1)


def evidence_with_points(
    tracked: TrackedPoints, paths: Float[np.ndarray, "frame part 3"], members: list[int]
) -> UInt8[np.ndarray, " frame"]:
    """Return the weakest evidence of a line or net, and of its points, which tracking may have lost."""
    return np.maximum(weakest_evidence(tracked, paths), tracked.evidence[:, members].max(1))


def evidence_since(
    run: FittedRun, reference: float, evidence: UInt8[np.ndarray, "frame item"]
) -> UInt8[np.ndarray, "frame item"]:
    """A value against the reference is no surer than the reference is."""
    return np.maximum(evidence, evidence[run.nearest(reference)])


def with_change(name: str, values: Float[np.ndarray, "time item"]) -> dict[str, np.ndarray]:
    """From values at `Gauge.times`."""
    return {name: values[:-1], "change": values[:-1] - values[-1]}
