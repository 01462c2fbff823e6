"""Distances, geodesics, motion and strain of points."""

from functools import partial
from itertools import combinations
from math import comb

import numpy as np
from jaxtyping import Float, Int

from endo4d.errors import Endo4dError
from endo4d.estimate.tracks.spread import Paths
from endo4d.measurement import surface
from endo4d.measurement.gauge import (
    LENGTH,
    RATIO,
    SPEED,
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
    weakest_evidence,
    with_change,
)
from endo4d.measurement.points import Points
from endo4d.measurement.uncertainty import Columns
from endo4d.measurement.visible_surface import VisibleSurface, principal_strains, tangents

MAX_PAIRS, MAX_NETS, MAX_STRAINS, MAX_CORNERS = 20_000, 300, 10_000, 2000


def distances(gauge: Gauge) -> Readings:
    """Straight, between every two points of a group."""
    tracked = gauge.tracked
    names, pairs = _pairs(gauge, MAX_PAIRS)
    one, other = pairs

    def compute(paths: Paths) -> Columns:
        return with_change("distance", np.stack([np.linalg.norm(now[one] - now[other], axis=1) for now in paths]))

    _, columns, errors = gauge.read(tracked.material, compute)
    evidence = np.maximum(tracked.evidence[:, one], tracked.evidence[:, other])
    return Readings(names, pairs.T.tolist(), columns, errors, dict.fromkeys(columns, LENGTH), evidence)


def geodesics(gauge: Gauge) -> Readings:
    """Along the surface. The error is that of the line which runs straight through the image."""
    tracked = gauge.tracked
    names, pairs = _pairs(gauge, MAX_NETS)
    along_the_line = partial(_sum_steps, "geodesic")
    items, errors, evidence = [], [], []
    for pair in pairs.T:
        visible, ends = picked_together(tracked, pair.tolist())
        pixels = surface.path_net(ends, visible.camera)
        items.append(with_change("geodesic", surface.shortest_path(visible.material(pixels).at(gauge.times))))
        line, _, error = gauge.read(visible.material(pixels[:, pixels.shape[1] // 2]), along_the_line)
        errors.append(error)
        evidence.append(evidence_with_points(tracked, line[:-1], pair.tolist()))
    columns, bars, units = side_by_side_columns(items), side_by_side_columns(errors), dict.fromkeys(items[0], LENGTH)
    return Readings(names, pairs.T.tolist(), columns, bars, units, np.column_stack(evidence))


def line_lengths(gauge: Gauge) -> Readings:
    """Return the length of the line that runs over the tissue through each group's points, in their order."""
    tracked = gauge.tracked

    def prepare(name: str, members: list[int]) -> tuple[str, list[int], VisibleSurface, np.ndarray]:
        return name or "line", _refuse_lone_point(tracked.points, members), *picked_together(tracked, members)

    refuse_past(tracked.points, len(groups := tracked.points.grouped()), MAX_NETS, "lines")
    refuse_past(tracked.points, max(map(len, groups.values())), MAX_CORNERS, "points in a line")
    lines, items, errors, evidence = gauge.prepare_groups(prepare), [], [], []
    for _, members, visible, corners in lines:
        material = visible.material(surface.sample_line(corners, visible.camera))
        line, lengths, error = gauge.read(material, partial(_sum_steps, "length"))
        items.append(lengths)
        errors.append(error)
        evidence.append(evidence_with_points(tracked, line[:-1], members))
    columns, bars, units = side_by_side_columns(items), side_by_side_columns(errors), dict.fromkeys(items[0], LENGTH)
    return Readings(
        [line[0] for line in lines], [line[1] for line in lines], columns, bars, units, np.column_stack(evidence)
    )


def displacements(gauge: Gauge) -> Readings:
    """Since the reference."""
    tracked = gauge.tracked
    _, columns, errors = gauge.read(
        tracked.material, lambda paths: _with_parts("displacement", "d", paths[:-1] - paths[-1]), in_world=True
    )
    evidence = evidence_since(tracked.run, gauge.reference, tracked.evidence)
    return Readings(*_each_point(tracked.points), columns, errors, dict.fromkeys(columns, LENGTH), evidence)


def velocities(gauge: Gauge) -> Readings:
    """By central differences."""
    tracked = gauge.tracked
    _, columns, errors = gauge.read(
        tracked.material, lambda paths: _with_parts("speed", "v", gauge.rate_of(paths[:-1])), in_world=True
    )
    padded = np.pad(tracked.evidence, [(1, 1), (0, 0)], "edge")
    evidence = np.maximum.reduce([padded[:-2], padded[1:-1], padded[2:]])
    return Readings(*_each_point(tracked.points), columns, errors, dict.fromkeys(columns, SPEED), evidence)


def strains(gauge: Gauge) -> Readings:
    """The two principal ones of the surface, since the reference."""
    tracked, names = gauge.tracked, gauge.tracked.points.names
    refuse_past(tracked.points, len(names), MAX_STRAINS, "points")
    rings, columns, errors = gauge.read(tracked.tie(VisibleSurface.ring), strain_columns)
    evidence = np.maximum(weakest_evidence(tracked, rings[:-1]), tracked.evidence)
    beyond = np.asarray(is_beyond_tissue(np.stack(list(columns.values()), -1)).any(0))
    warnings = [beyond_tissue(f"at {first_names(names, beyond)}")] if beyond.any() else []
    evidence = evidence_since(tracked.run, gauge.reference, evidence)
    return Readings(*_each_point(tracked.points), columns, errors, dict.fromkeys(columns, RATIO), evidence, warnings)


def strain_columns(rings: Float[np.ndarray, "time *n ring 3"]) -> Columns:
    """Against the last time."""
    found = principal_strains(tangents(rings[-1]), np.stack([tangents(now) for now in rings[:-1]]))
    return {"strain_max": found[..., 0], "strain_min": found[..., 1]}


def _sum_steps(name: str, line: Paths) -> Columns:
    return with_change(name, np.linalg.norm(np.diff(line, axis=1), axis=2).sum(1))


def _each_point(points: Points) -> tuple[list[str], list[list[int]]]:
    return points.names, [[index] for index in range(len(points.names))]


def _refuse_lone_point(points: Points, members: list[int]) -> list[int]:
    if len(members) < 2:
        cause = f"point {points.names[members[0]]} has no other to be measured to"
        raise Endo4dError(points.subject, cause, "give at least two points, in each group if there are groups")
    return members


def _pairs(gauge: Gauge, most: int) -> tuple[list[str], Int[np.ndarray, "2 pair"]]:
    """Return every two points of a group, and their names."""
    points = gauge.tracked.points
    groups = gauge.prepare_groups(lambda name, members: _refuse_lone_point(points, members))
    refuse_past(points, sum(comb(len(members), 2) for members in groups), most, "pairs")
    pairs = [pair for members in groups for pair in combinations(members, 2)]
    return [f"{points.names[one]} to {points.names[other]}" for one, other in pairs], np.array(pairs).T


def _with_parts(name: str, prefix: str, vectors: Float[np.ndarray, "frame item 3"]) -> dict[str, np.ndarray]:
    return {name: np.linalg.norm(vectors, axis=2)} | {prefix + axis: vectors[..., k] for k, axis in enumerate("XYZ")}
