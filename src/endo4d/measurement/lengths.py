"""Distances, geodesics, line lengths, displacements, velocities and strains of tracked points.

`measure_tracked` calls one of these functions for each choice of `--what`. Paths end with an extra time, the reference
frame. Higher evidence is weaker, so a value takes the maximum over the tissue that it rests on.
"""

from functools import partial
from itertools import combinations
from math import comb

import numpy as np
from jaxtyping import Float, Int

from endo4d.errors import Endo4dError
from endo4d.estimate.tracks.path_uncertainty import PointPaths
from endo4d.measurement import surface
from endo4d.measurement.context import (
    LENGTH,
    RATIO,
    SPEED,
    MeasurementContext,
    Readings,
    build_change_columns,
    check_limit,
    describe_implausible_strain,
    find_item_evidence,
    find_weakest_evidence,
    format_names,
    is_implausible_strain,
    limit_evidence_to_reference,
    locate_in_pick_frame,
    stack_columns,
)
from endo4d.measurement.points import Points
from endo4d.measurement.uncertainty import Columns
from endo4d.measurement.visible_surface import VisibleSurface, compute_principal_strains, fit_tangents

MAX_PAIRS, MAX_SURFACE_ITEMS, MAX_STRAINS, MAX_CORNERS = 20_000, 300, 10_000, 2000


def measure_distances(context: MeasurementContext) -> Readings:
    """Measure the straight distance between every two points of each group."""
    tracked = context.tracked
    names, pairs = _list_pairs(context, MAX_PAIRS)
    one, other = pairs

    def compute(paths: PointPaths) -> Columns:
        return build_change_columns(
            "distance", np.stack([np.linalg.norm(now[one] - now[other], axis=1) for now in paths])
        )

    _, columns, errors = context.evaluate(tracked.material, compute)
    evidence = np.maximum(tracked.evidence[:, one], tracked.evidence[:, other])
    return Readings(names, pairs.T.tolist(), columns, errors, dict.fromkeys(columns, LENGTH), evidence)


def measure_geodesics(context: MeasurementContext) -> Readings:
    """Measure the shortest path along the surface between every two points of each group.

    The error bar and the evidence are those of the path that runs straight through the image.
    """
    tracked = context.tracked
    names, pairs = _list_pairs(context, MAX_SURFACE_ITEMS)
    along_the_line = partial(_measure_polyline, "geodesic")
    items, errors, evidence = [], [], []
    for pair in pairs.T:
        visible, ends = locate_in_pick_frame(tracked, pair.tolist())
        pixels = surface.build_path_grid(ends, visible.camera)
        items.append(
            build_change_columns("geodesic", surface.measure_shortest_path(visible.material(pixels).at(context.times)))
        )
        line, _, error = context.evaluate(visible.material(pixels[:, pixels.shape[1] // 2]), along_the_line)
        errors.append(error)
        evidence.append(find_item_evidence(tracked, line[:-1], pair.tolist()))
    columns, error_columns, units = stack_columns(items), stack_columns(errors), dict.fromkeys(items[0], LENGTH)
    return Readings(names, pairs.T.tolist(), columns, error_columns, units, np.column_stack(evidence))


def measure_line_lengths(context: MeasurementContext) -> Readings:
    """Measure the line that runs over the tissue through each group's points, in their order."""
    tracked = context.tracked

    def prepare(name: str, members: list[int]) -> tuple[str, list[int], VisibleSurface, np.ndarray]:
        return name or "line", _require_two_points(tracked.points, members), *locate_in_pick_frame(tracked, members)

    check_limit(tracked.points, len(groups := tracked.points.members_by_group()), MAX_SURFACE_ITEMS, "lines")
    check_limit(tracked.points, max(map(len, groups.values())), MAX_CORNERS, "points in a line")
    lines, items, errors, evidence = context.prepare_groups(prepare), [], [], []
    for _, members, visible, corners in lines:
        material = visible.material(surface.sample_line(corners, visible.camera))
        line, lengths, error = context.evaluate(material, partial(_measure_polyline, "length"))
        items.append(lengths)
        errors.append(error)
        evidence.append(find_item_evidence(tracked, line[:-1], members))
    columns, error_columns, units = stack_columns(items), stack_columns(errors), dict.fromkeys(items[0], LENGTH)
    return Readings(
        [line[0] for line in lines],
        [line[1] for line in lines],
        columns,
        error_columns,
        units,
        np.column_stack(evidence),
    )


def measure_displacements(context: MeasurementContext) -> Readings:
    """Measure each point's displacement since the reference frame."""
    tracked = context.tracked
    _, columns, errors = context.evaluate(
        tracked.material,
        lambda paths: _build_vector_columns("displacement", "d", paths[:-1] - paths[-1]),
        in_world=True,
    )
    evidence = limit_evidence_to_reference(tracked.run, context.reference, tracked.evidence)
    return Readings(*_list_point_items(tracked.points), columns, errors, dict.fromkeys(columns, LENGTH), evidence)


def measure_velocities(context: MeasurementContext) -> Readings:
    """Measure each point's velocity by central differences."""
    tracked = context.tracked
    _, columns, errors = context.evaluate(
        tracked.material,
        lambda paths: _build_vector_columns("speed", "v", context.differentiate(paths[:-1])),
        in_world=True,
    )
    padded = np.pad(tracked.evidence, [(1, 1), (0, 0)], "edge")
    evidence = np.maximum.reduce([padded[:-2], padded[1:-1], padded[2:]])
    return Readings(*_list_point_items(tracked.points), columns, errors, dict.fromkeys(columns, SPEED), evidence)


def measure_strains(context: MeasurementContext) -> Readings:
    """Measure the two principal surface strains round each point, since the reference frame."""
    tracked, names = context.tracked, context.tracked.points.names
    check_limit(tracked.points, len(names), MAX_STRAINS, "points")
    rings, columns, errors = context.evaluate(tracked.bind(VisibleSurface.ring), compute_strain_columns)
    evidence = np.maximum(find_weakest_evidence(tracked, rings[:-1]), tracked.evidence)
    is_implausible = np.asarray(is_implausible_strain(np.stack(list(columns.values()), -1)).any(0))
    warnings = (
        [describe_implausible_strain(f"at {format_names(names, is_implausible)}")] if is_implausible.any() else []
    )
    evidence = limit_evidence_to_reference(tracked.run, context.reference, evidence)
    return Readings(
        *_list_point_items(tracked.points), columns, errors, dict.fromkeys(columns, RATIO), evidence, warnings
    )


def compute_strain_columns(rings: Float[np.ndarray, "time *n ring 3"]) -> Columns:
    """Return the principal strains of rings of surface points at each time but the last, which is the reference."""
    strains = compute_principal_strains(fit_tangents(rings[-1]), np.stack([fit_tangents(now) for now in rings[:-1]]))
    return {"strain_max": strains[..., 0], "strain_min": strains[..., 1]}


def _measure_polyline(name: str, line: PointPaths) -> Columns:
    return build_change_columns(name, np.linalg.norm(np.diff(line, axis=1), axis=2).sum(1))


def _list_point_items(points: Points) -> tuple[list[str], list[list[int]]]:
    return points.names, [[index] for index in range(len(points.names))]


def _require_two_points(points: Points, members: list[int]) -> list[int]:
    if len(members) < 2:
        cause = f"point {points.names[members[0]]} has no other to be measured to"
        raise Endo4dError(points.subject, cause, "give at least two points, in each group if there are groups")
    return members


def _list_pairs(context: MeasurementContext, limit: int) -> tuple[list[str], Int[np.ndarray, "2 pair"]]:
    """Return the names and point indices of every pair within a group."""
    points = context.tracked.points
    groups = context.prepare_groups(lambda name, members: _require_two_points(points, members))
    check_limit(points, sum(comb(len(members), 2) for members in groups), limit, "pairs")
    pairs = [pair for members in groups for pair in combinations(members, 2)]
    return [f"{points.names[one]} to {points.names[other]}" for one, other in pairs], np.array(pairs).T


def _build_vector_columns(name: str, prefix: str, vectors: Float[np.ndarray, "frame item 3"]) -> dict[str, np.ndarray]:
    return {name: np.linalg.norm(vectors, axis=2)} | {prefix + axis: vectors[..., k] for k, axis in enumerate("XYZ")}
