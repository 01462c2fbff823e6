"""Distances, geodesics, motion and strain of points."""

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
    first_names,
    is_beyond_tissue,
    lost_evidence,
    picked_together,
    refuse_past,
    side_by_side_columns,
    weakest_evidence,
    with_change,
)
from endo4d.measurement.points import Points
from endo4d.measurement.uncertainty import Columns
from endo4d.measurement.visible_surface import VisibleSurface, principal_strains, tangents

MAX_PAIRS, MAX_NETS, MAX_STRAINS = 20_000, 300, 10_000


def distances(gauge: Gauge) -> Readings:
    """Straight, between every two points of a group."""
    tracked = gauge.tracked
    names, (one, other) = _pairs(tracked.points, MAX_PAIRS)

    def compute(paths: Paths) -> Columns:
        return with_change("distance", np.stack([np.linalg.norm(now[one] - now[other], axis=1) for now in paths]))

    _, columns, errors = gauge.read(tracked.material, compute)
    evidence = np.maximum(tracked.evidence[:, one], tracked.evidence[:, other])
    return Readings(names, columns, errors, dict.fromkeys(columns, LENGTH), evidence)


def geodesics(gauge: Gauge) -> Readings:
    """Along the surface. The error is that of the line which runs straight through the image."""
    tracked = gauge.tracked
    names, pairs = _pairs(tracked.points, MAX_NETS)

    def along_the_line(paths: Paths) -> Columns:
        return with_change("geodesic", np.linalg.norm(np.diff(paths, axis=1), axis=2).sum(1))

    items, errors, evidence = [], [], []
    for pair in pairs.T:
        visible, ends = picked_together(tracked, pair.tolist())
        pixels = surface.path_net(ends, visible.camera)
        items.append(with_change("geodesic", surface.shortest_path(visible.material(pixels).at(gauge.times))))
        line, _, error = gauge.read(visible.material(pixels[:, pixels.shape[1] // 2]), along_the_line)
        errors.append(error)
        evidence.append(np.maximum(weakest_evidence(tracked, line[:-1]), lost_evidence(tracked, pair)))
    units = dict.fromkeys(items[0], LENGTH)
    return Readings(names, side_by_side_columns(items), side_by_side_columns(errors), units, np.column_stack(evidence))


def displacements(gauge: Gauge) -> Readings:
    """Since the reference."""
    tracked = gauge.tracked
    _, columns, errors = gauge.read(
        tracked.material, lambda paths: _with_parts("displacement", "d", paths[:-1] - paths[-1]), in_world=True
    )
    evidence = evidence_since(tracked.run, gauge.reference, tracked.evidence)
    return Readings(tracked.points.names, columns, errors, dict.fromkeys(columns, LENGTH), evidence)


def velocities(gauge: Gauge) -> Readings:
    """By central differences."""
    tracked = gauge.tracked
    _, columns, errors = gauge.read(
        tracked.material, lambda paths: _with_parts("speed", "v", gauge.rate_of(paths[:-1])), in_world=True
    )
    padded = np.pad(tracked.evidence, [(1, 1), (0, 0)], "edge")
    evidence = np.maximum.reduce([padded[:-2], padded[1:-1], padded[2:]])
    return Readings(tracked.points.names, columns, errors, dict.fromkeys(columns, SPEED), evidence)


def strains(gauge: Gauge) -> Readings:
    """The two principal ones of the surface, since the reference."""
    tracked, names = gauge.tracked, gauge.tracked.points.names
    refuse_past(tracked.points, len(names), MAX_STRAINS, "points")
    rings, columns, errors = gauge.read(tracked.tie(VisibleSurface.ring), strain_columns)
    evidence = np.maximum(weakest_evidence(tracked, rings[:-1]), tracked.evidence)
    beyond = np.asarray(is_beyond_tissue(np.stack(list(columns.values()), -1)).any(0))
    warnings = [beyond_tissue(f"at {first_names(names, beyond)}")] if beyond.any() else []
    evidence = evidence_since(tracked.run, gauge.reference, evidence)
    return Readings(names, columns, errors, dict.fromkeys(columns, RATIO), evidence, warnings)


def strain_columns(rings: Float[np.ndarray, "time *n ring 3"]) -> Columns:
    """Against the last time."""
    found = principal_strains(tangents(rings[-1]), np.stack([tangents(now) for now in rings[:-1]]))
    return {"strain_max": found[..., 0], "strain_min": found[..., 1]}


def _pairs(points: Points, most: int) -> tuple[list[str], Int[np.ndarray, "2 pair"]]:
    """Every two points of a group."""
    groups = points.grouped()
    if alone := [members[0] for members in groups.values() if len(members) < 2]:
        cause = f"point {points.names[alone[0]]} has no other to be measured to"
        raise Endo4dError(points.subject, cause, "give at least two points, in each group if there are groups")
    refuse_past(points, sum(comb(len(members), 2) for members in groups.values()), most, "pairs")
    pairs = [pair for members in groups.values() for pair in combinations(members, 2)]
    return [f"{points.names[one]} to {points.names[other]}" for one, other in pairs], np.array(pairs).T


def _with_parts(name: str, prefix: str, vectors: Float[np.ndarray, "frame item 3"]) -> dict[str, np.ndarray]:
    return {name: np.linalg.norm(vectors, axis=2)} | {prefix + axis: vectors[..., k] for k, axis in enumerate("XYZ")}
