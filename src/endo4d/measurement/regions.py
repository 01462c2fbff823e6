"""The area, strain and rhythm of the tissue inside a polygon, for `measure --what area` and `--what region`.

Strain is measured on small rings of tissue points. Paths end with an extra time, which is the reference frame.
"""

from dataclasses import dataclass

import numpy as np
from jaxtyping import Float, Int, UInt8

from endo4d.errors import Endo4dError
from endo4d.estimate.tracks.path_uncertainty import PointPaths
from endo4d.estimate.tracks.states import STDS_PER_INTERVAL
from endo4d.measurement import surface
from endo4d.measurement.context import (
    LENGTH,
    RATE,
    RATIO,
    SQUARE,
    MeasurementContext,
    Readings,
    build_change_columns,
    check_limit,
    describe_implausible_strain,
    find_item_evidence,
    format_names,
    is_implausible_strain,
    limit_evidence_to_reference,
    locate_in_pick_frame,
    stack_columns,
)
from endo4d.measurement.lengths import MAX_CORNERS, MAX_SURFACE_ITEMS, compute_strain_columns
from endo4d.measurement.options import MEASUREMENT
from endo4d.measurement.rhythm import estimate_amplitude, estimate_cycle_rate, estimate_rate_variation
from endo4d.measurement.uncertainty import Columns
from endo4d.measurement.visible_surface import VisibleSurface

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
    """A polygon that is triangulated in the pixels of the frame where it was picked."""

    name: str
    members: list[int]
    visible: VisibleSurface
    pixels: Float[np.ndarray, "node 2"]
    triangles: Int[np.ndarray, "triangle 3"]

    def compute_area_columns(self, nodes_over_time: PointPaths) -> Columns:
        """Return the area at each time, and its change since the reference frame."""
        return build_change_columns(
            "area", np.array([surface.measure_mesh_area(nodes, self.triangles) for nodes in nodes_over_time])
        )

    def sample_pixels(self) -> Float[np.ndarray, "sample 2"]:
        """Return pixels that are spread evenly over the region's area."""
        corners = self.pixels[self.triangles]
        corners = corners[np.lexsort(corners.mean(1).T)]
        cumulative_areas = np.abs(np.linalg.det(corners[:, 1:] - corners[:, :1])).cumsum()
        return corners[
            cumulative_areas.searchsorted(
                (np.arange(MEASUREMENT.strain.region_samples) + 0.5)
                / MEASUREMENT.strain.region_samples
                * cumulative_areas[-1]
            )
        ].mean(1)


def measure_areas(context: MeasurementContext) -> Readings:
    """Measure the surface area inside each group's points."""
    outlines = _triangulate_regions(context)
    names, items, errors, evidence = zip(*(_measure_region_area(context, region) for region in outlines), strict=True)
    columns, error_columns = stack_columns(list(items)), stack_columns(list(errors))
    members, units = [region.members for region in outlines], dict.fromkeys(columns, SQUARE)
    return Readings(list(names), members, columns, error_columns, units, np.column_stack(evidence))


def measure_regions(context: MeasurementContext) -> Readings:
    """Measure each region's larger principal strain, its area, and the rate and amplitude of its periodic motion."""
    names, items, errors, evidence, is_implausible = [], [], [], [], []
    for region in (outlines := _triangulate_regions(context)):
        name, area, area_errors, area_evidence = _measure_region_area(context, region)
        material = region.visible.material(region.visible.ring(region.sample_pixels()))
        rings, strain, strain_errors = context.evaluate(
            material, lambda rings: _compute_strain_and_rhythm(context, rings), in_world=True
        )
        if strain_errors:
            rate_std = estimate_rate_variation(_find_motion_modes(rings[:-1]), context.clock)
            strain_errors["rate"] = np.hypot(strain_errors["rate"], STDS_PER_INTERVAL * rate_std)
        names.append(name)
        items.append({column: (strain | area)[column] for column in _UNITS})
        errors.append({column: (strain_errors | area_errors)[column] for column in _UNITS if context.with_errors})
        evidence.append(limit_evidence_to_reference(context.tracked.run, context.reference, area_evidence))
        is_implausible.append(is_implausible_strain(np.stack(list(compute_strain_columns(rings).values()), -1)).any())
    warnings = (
        [describe_implausible_strain(f"in part of {format_names(names, np.array(is_implausible))}")]
        if any(is_implausible)
        else []
    )
    columns, error_columns = stack_columns(items), stack_columns(errors)
    members = [region.members for region in outlines]
    return Readings(names, members, columns, error_columns, _UNITS, np.column_stack(evidence), warnings)


def _triangulate_regions(context: MeasurementContext) -> list[_Region]:
    points = context.tracked.points

    def prepare(name: str, members: list[int]) -> _Region:
        visible, corners = locate_in_pick_frame(context.tracked, members)
        if not surface.is_simple_polygon(corners):
            cause = "encloses nothing or crosses itself" if len(members) > 2 else "has fewer than three points"
            remedy = "list a region's corners in order round it; a `group` column sets regions apart"
            raise Endo4dError(points.subject, f"{f'group {name}' if name else 'its outline'} {cause}", remedy)
        return _Region(name or "region", members, visible, *surface.triangulate_polygon(corners, visible.camera))

    check_limit(points, len(groups := points.members_by_group()), MAX_SURFACE_ITEMS, "regions")
    check_limit(points, max(map(len, groups.values())), MAX_CORNERS, "corners in a region")
    return context.prepare_groups(prepare)


def _measure_region_area(
    context: MeasurementContext, region: _Region
) -> tuple[str, Columns, Columns, UInt8[np.ndarray, " frame"]]:
    nodes_over_time, columns, errors = context.evaluate(
        region.visible.material(region.pixels), region.compute_area_columns
    )
    return region.name, columns, errors, find_item_evidence(context.tracked, nodes_over_time[:-1], region.members)


def _compute_strain_and_rhythm(context: MeasurementContext, rings: PointPaths) -> Columns:
    strains, motion = compute_strain_columns(rings)["strain_max"], _find_motion_modes(rings[:-1])
    mean, rate = strains.mean(1), estimate_cycle_rate(motion, context.clock)
    constant = {
        "rate": rate,
        "amplitude": estimate_amplitude(motion[:, 0], context.clock, rate),
        "strain_amplitude": estimate_amplitude(mean, context.clock, rate),
    }
    return {
        "strain_mean": mean,
        "strain_spread": strains.std(1),
        "strain_peak": strains.max(1),
        "strain_rate": context.differentiate(mean),
    } | {name: np.full(len(mean), value) for name, value in constant.items()}


def _find_motion_modes(rings: PointPaths) -> Float[np.ndarray, "frame mode"]:
    """Return the time courses of the four largest PCA modes of motion, scaled to the points' RMS displacement."""
    paths = rings.mean(2).reshape(len(rings), -1)
    time_courses, singular_values, _ = np.linalg.svd(paths - paths.mean(0), full_matrices=False)
    return (time_courses * singular_values)[:, :4] / rings.shape[1] ** 0.5
