"""The area, strain and rhythm of the tissue inside a polygon."""

from dataclasses import dataclass

import numpy as np
from jaxtyping import Float, Int, UInt8

from endo4d.errors import Endo4dError
from endo4d.estimate.tracks.spread import Paths
from endo4d.estimate.tracks.states import INTERVAL
from endo4d.measurement import surface
from endo4d.measurement.gauge import (
    LENGTH,
    RATE,
    RATIO,
    SQUARE,
    Gauge,
    Readings,
    beyond_tissue,
    evidence_since,
    evidence_with_points,
    first_names,
    is_beyond_tissue,
    picked_together,
    refuse_past,
    side_by_side_columns,
    with_change,
)
from endo4d.measurement.lengths import MAX_CORNERS, MAX_NETS, strain_columns
from endo4d.measurement.rhythm import amplitude, cycle_rate, rate_unsteadiness
from endo4d.measurement.uncertainty import Columns
from endo4d.measurement.visible_surface import VisibleSurface

_STRAIN_SAMPLES = 64
_UNITS = {
    "strain_mean": RATIO,
    "strain_spread": RATIO,
    "strain_peak": RATIO,
    "strain_rate": RATE,
    "area": SQUARE,
    "change": SQUARE,
    "rate": RATE,
    "amplitude": LENGTH,
    "strain_amplitude": RATIO,
}


@dataclass(frozen=True, eq=False)
class _Region:
    name: str
    members: list[int]
    visible: VisibleSurface
    pixels: Float[np.ndarray, "node 2"]
    triangles: Int[np.ndarray, "triangle 3"]

    def area(self, net: Paths) -> Columns:
        return with_change("area", np.array([surface.area(nodes, self.triangles) for nodes in net]))

    def samples(self) -> Float[np.ndarray, "sample 2"]:
        """Pixels that lie evenly over it."""
        corners = self.pixels[self.triangles]
        corners = corners[np.lexsort(corners.mean(1).T)]
        sizes = np.abs(np.linalg.det(corners[:, 1:] - corners[:, :1])).cumsum()
        return corners[sizes.searchsorted((np.arange(_STRAIN_SAMPLES) + 0.5) / _STRAIN_SAMPLES * sizes[-1])].mean(1)


def areas(gauge: Gauge) -> Readings:
    """Of the surface inside each group's points."""
    outlines = _regions(gauge)
    names, items, errors, evidence = zip(*(_area(gauge, region) for region in outlines), strict=True)
    columns, error_columns = side_by_side_columns(list(items)), side_by_side_columns(list(errors))
    members, units = [region.members for region in outlines], dict.fromkeys(columns, SQUARE)
    return Readings(list(names), members, columns, error_columns, units, np.column_stack(evidence))


def regions(gauge: Gauge) -> Readings:
    """The larger principal strain over each region, its area, and the rate and amplitude of what repeats."""
    names, items, errors, evidence, beyond = [], [], [], [], []
    for region in (outlines := _regions(gauge)):
        name, area, area_errors, seen = _area(gauge, region)
        material = region.visible.material(region.visible.ring(region.samples()))
        rings, found, found_errors = gauge.read(material, lambda rings: _strain_and_rhythm(gauge, rings), in_world=True)
        if found_errors:
            unsteady = rate_unsteadiness(_main_motion(rings[:-1]), gauge.clock)
            found_errors["rate"] = np.hypot(found_errors["rate"], INTERVAL * unsteady)
        names.append(name)
        items.append({column: (found | area)[column] for column in _UNITS})
        errors.append({column: (found_errors | area_errors)[column] for column in _UNITS if gauge.with_errors})
        evidence.append(evidence_since(gauge.tracked.run, gauge.reference, seen))
        beyond.append(is_beyond_tissue(np.stack(list(strain_columns(rings).values()), -1)).any())
    warnings = [beyond_tissue(f"in part of {first_names(names, np.array(beyond))}")] if any(beyond) else []
    columns, error_columns = side_by_side_columns(items), side_by_side_columns(errors)
    members = [region.members for region in outlines]
    return Readings(names, members, columns, error_columns, _UNITS, np.column_stack(evidence), warnings)


def _regions(gauge: Gauge) -> list[_Region]:
    points = gauge.tracked.points

    def prepare(name: str, members: list[int]) -> _Region:
        visible, corners = picked_together(gauge.tracked, members)
        if not surface.is_simple(corners):
            cause = "encloses nothing or crosses itself" if len(members) > 2 else "has fewer than three points"
            remedy = "list a region's corners in order round it; a `group` column sets regions apart"
            raise Endo4dError(points.subject, f"{f'group {name}' if name else 'its outline'} {cause}", remedy)
        return _Region(name or "region", members, visible, *surface.region_net(corners, visible.camera))

    refuse_past(points, len(groups := points.grouped()), MAX_NETS, "regions")
    refuse_past(points, max(map(len, groups.values())), MAX_CORNERS, "corners in a region")
    return gauge.prepare_groups(prepare)


def _area(gauge: Gauge, region: _Region) -> tuple[str, Columns, Columns, UInt8[np.ndarray, " frame"]]:
    net, columns, errors = gauge.read(region.visible.material(region.pixels), region.area)
    return region.name, columns, errors, evidence_with_points(gauge.tracked, net[:-1], region.members)


def _strain_and_rhythm(gauge: Gauge, rings: Paths) -> Columns:
    strains, motion = strain_columns(rings)["strain_max"], _main_motion(rings[:-1])
    mean, rate = strains.mean(1), cycle_rate(motion, gauge.clock)
    constant = {
        "rate": rate,
        "amplitude": amplitude(motion[:, 0], gauge.clock, rate),
        "strain_amplitude": amplitude(mean, gauge.clock, rate),
    }
    return {
        "strain_mean": mean,
        "strain_spread": strains.std(1),
        "strain_peak": strains.max(1),
        "strain_rate": gauge.rate_of(mean),
    } | {name: np.full(len(mean), value) for name, value in constant.items()}


def _main_motion(rings: Paths) -> Float[np.ndarray, "frame mode"]:
    """The largest modes of motion, each as the root mean square of the points' displacement along it."""
    paths = rings.mean(2).reshape(len(rings), -1)
    courses, sizes, _ = np.linalg.svd(paths - paths.mean(0), full_matrices=False)
    return (courses * sizes)[:, :4] / rings.shape[1] ** 0.5
