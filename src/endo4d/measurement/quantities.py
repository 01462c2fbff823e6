"""Lengths, areas, motion and strain of tissue, over time."""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import combinations
from math import comb, isfinite
from typing import Literal, NamedTuple, get_args

import numpy as np
from jaxtyping import Float, Int, Shaped, UInt8

from endo4d.data.numbers import parse_lone_number
from endo4d.errors import Endo4dError
from endo4d.measurement import surface
from endo4d.measurement.evidence import ANOTHER_TIME, EVIDENCE, LOST, NEVER
from endo4d.measurement.points import Points
from endo4d.measurement.tracking import TrackedPoints
from endo4d.measurement.visible_surface import VisibleSurface, principal_strains, tangents
from endo4d.runs.fitted import FittedRun

Quantity = Literal["distance", "geodesic", "area", "displacement", "velocity", "strain"]
KnownLength = tuple[str, str, float | str]
"""Two points' names, and the millimetres between them in the frame where the first was picked."""

MAX_PAIRS, MAX_NETS, MAX_CORNERS, MAX_STRAINS = 20_000, 300, 2000, 10_000
UNVALIDATED = (
    "the run's depth is a guess, as in monocular video, so 3D lengths, areas and strains are unvalidated; "
    "fit calibrated stereo or metric depth to rely on them"
)
_LEAST_KNOWN_PIXELS = 5
_OFF_SURFACE = 0.03  # of the depth


@dataclass(frozen=True, eq=False)
class Measurement:
    what: Quantity
    names: list[str]
    """Of each point, pair or region."""
    frames: Int[np.ndarray, " frame"]
    seconds: Float[np.ndarray, " frame"] | None
    columns: dict[str, Float[np.ndarray, "frame item"]]
    """As in the CSV file; the first is `values`."""
    unit: str
    """Of every column."""
    evidence: Shaped[np.ndarray, "frame item"]
    """The weakest of all the tissue that went into each value: "seen", "seen at another time" or "never seen"."""
    reference: float
    warnings: list[str]
    depth_is_prior: bool = False
    """The run's depth is a guess, so these values are unvalidated."""

    @property
    def values(self) -> Float[np.ndarray, "frame item"]:
        return next(iter(self.columns.values()))


class _Found(NamedTuple):
    """In the run's unit."""

    names: list[str]
    columns: dict[str, Float[np.ndarray, "frame item"]]
    evidence: UInt8[np.ndarray, "frame item"]


def measure_tracked(
    tracked: TrackedPoints, what: Quantity, reference: float | None = None, known_length: KnownLength | None = None
) -> Measurement:
    """One quantity over all frames, with its unit, evidence and warnings."""
    run = tracked.run
    if what not in _QUANTITIES:
        raise Endo4dError("--what", f"{what!r} is not known", f"give one of {', '.join(get_args(Quantity))}")
    reference = reference_frame(run, run.stretch_start(tracked.points.frames[0]) if reference is None else reference)
    scale, length = (_scale(tracked, *known_length), "approximate mm") if known_length else (1.0, run.unit)
    compute, power, unit = _QUANTITIES[what]
    found = compute(tracked, reference)
    warnings = tracked.warnings()
    if run.record.depth_is_prior:
        warnings.append(UNVALIDATED)
    if (found.evidence == NEVER).any() and not (tracked.evidence == NEVER).any():
        warnings.append("some values rest on tissue that no frame shows; their evidence is `never seen`")
    if run.gap_at(reference) or tracked.material.lost([reference]).any():
        warnings.append(
            f"frame {reference:g} is not fitted, or lies in another shot, so nothing compares with it; see --reference"
        )
    if "change" in found.columns and (found.evidence[run.nearest(reference)] == ANOTHER_TIME).any():
        warnings.append(f"`change` is against frame {reference:g}, where some of this is filled in; see --reference")
    return Measurement(
        what=what,
        names=found.names,
        frames=run.frames,
        seconds=run.seconds,
        columns={name: values.astype(np.float64) * scale**power for name, values in found.columns.items()},
        unit=unit.format(length=length, time="frame" if run.seconds is None else "s"),
        evidence=EVIDENCE.astype(object)[found.evidence],
        reference=reference,
        warnings=warnings,
        depth_is_prior=run.record.depth_is_prior,
    )


def reference_frame(run: FittedRun, given: float | None) -> float:
    """`given`, checked, or else the first fitted frame."""
    first, last = run.frames[[0, -1]]
    if given is not None and not first <= given <= last:
        raise Endo4dError("--reference", f"the run has no frame {given:g}", f"give one from {first} to {last}")
    return run.stretch_start() if given is None else float(given)


def _scale(tracked: TrackedPoints, first: str, second: str, length: float | str) -> float:
    run, points, flag = tracked.run, tracked.points, "--known-length"
    try:
        millimetres = parse_lone_number(length.lower().removesuffix("mm")) if isinstance(length, str) else length
    except ValueError:
        raise Endo4dError(flag, f"{length!r} is not a number", "give POINT POINT MM") from None
    if run.unit == "mm":
        raise Endo4dError(flag, "the run's scale was measured, and its lengths are millimetres already", "drop it")
    if run.record.provenance.focal_is_assumed:
        cause = "the run's focal length was assumed, so one length does not give the others"
        raise Endo4dError(flag, cause, "fit again with --calibration or --focal")
    if not (isfinite(millimetres) and millimetres > 0):
        raise Endo4dError(flag, f"{millimetres:g} is not a length", "give millimetres above 0")
    if missing := [name for name in (str(first), str(second)) if name not in points.names]:
        raise Endo4dError(flag, f"{points.subject} has no point {missing[0]}", "name two of its points")
    pair = [points.names.index(str(name)) for name in (first, second)]
    frame = points.frames[pair[0]]
    ends = tracked.at(frame)[pair]
    if not run.record.is_imported and tracked.visibility.state(ends, frame).any():
        raise Endo4dError(flag, f"frame {frame:g} does not show both as tissue", "pick two points on tissue there")
    if np.linalg.norm(np.diff(run.camera(frame).project(ends)[0], axis=0)) < _LEAST_KNOWN_PIXELS:
        raise Endo4dError(flag, f"its ends are under {_LEAST_KNOWN_PIXELS} pixels apart", "use a longer length")
    return millimetres / float(np.linalg.norm(ends[1] - ends[0]))


def _distance(tracked: TrackedPoints, reference: float) -> _Found:
    names, (one, other) = _pairs(tracked.points, MAX_PAIRS)
    paths = np.concatenate([tracked.paths, tracked.at(reference)[None]])
    lengths = np.stack([np.linalg.norm(now[one] - now[other], axis=1) for now in paths])
    evidence = np.maximum(tracked.evidence[:, one], tracked.evidence[:, other])
    return _Found(names, _with_change("distance", lengths), evidence)


def _geodesic(tracked: TrackedPoints, reference: float) -> _Found:
    names, pairs = _pairs(tracked.points, MAX_NETS)
    lengths, evidence = [], []
    for pair in pairs.T:
        visible, ends = _together(tracked, pair.tolist())
        net = visible.material(surface.path_net(ends, visible.camera)).at(_times(tracked.run, reference))
        lengths.append(surface.shortest_path(net))
        evidence.append(np.maximum(_weakest(tracked, net[:-1, :, net.shape[2] // 2]), _lost(tracked, pair)))
    return _Found(names, _with_change("geodesic", np.column_stack(lengths)), np.column_stack(evidence))


def _area(tracked: TrackedPoints, reference: float) -> _Found:
    points, areas, evidence = tracked.points, [], []
    _refuse_past(points, len(regions := points.grouped()), MAX_NETS, "regions")
    for name, members in regions.items():
        _refuse_past(points, len(members), MAX_CORNERS, "corners in a region")
        visible, corners = _together(tracked, members)
        if not surface.is_simple(corners):
            cause = "encloses nothing or crosses itself" if len(members) > 2 else "has fewer than three points"
            remedy = "list a region's corners in order round it; a `group` column sets regions apart"
            raise Endo4dError(points.subject, f"{f'group {name}' if name else 'its outline'} {cause}", remedy)
        pixels, triangles = surface.region_net(corners, visible.camera)
        net = visible.material(pixels).at(_times(tracked.run, reference))
        areas.append([surface.area(nodes, triangles) for nodes in net])
        evidence.append(np.maximum(_weakest(tracked, net[:-1]), _lost(tracked, members)))
    names = [name or "region" for name in regions]
    return _Found(names, _with_change("area", np.column_stack(areas)), np.column_stack(evidence))


def _displacement(tracked: TrackedPoints, reference: float) -> _Found:
    columns = _with_parts("displacement", "d", tracked.paths - tracked.at(reference))
    return _Found(tracked.points.names, columns, _since(tracked.run, reference, tracked.evidence))


def _velocity(tracked: TrackedPoints, reference: float) -> _Found:
    run, paths = tracked.run, tracked.paths.astype(np.float64)
    # A repeated frame shares its original's time, and would read as a stop and a leap.
    _, distinct, original = np.unique(run.record.times, return_index=True, return_inverse=True)
    clock = (run.frames if run.seconds is None else run.seconds)[distinct]
    rates = np.gradient(paths[distinct], clock, axis=0)[original] if len(distinct) > 1 else np.zeros_like(paths)
    padded = np.pad(tracked.evidence, [(1, 1), (0, 0)], "edge")
    evidence = np.maximum.reduce([padded[:-2], padded[1:-1], padded[2:]])
    return _Found(tracked.points.names, _with_parts("speed", "v", rates), evidence)


def _strain(tracked: TrackedPoints, reference: float) -> _Found:
    _refuse_past(tracked.points, len(tracked.points.names), MAX_STRAINS, "points")
    rings = tracked.tie(VisibleSurface.ring).at(_times(tracked.run, reference))
    strains = principal_strains(tangents(rings[-1]), np.stack([tangents(now) for now in rings[:-1]]))
    evidence = _since(tracked.run, reference, np.maximum(_weakest(tracked, rings[:-1]), tracked.evidence))
    return _Found(tracked.points.names, {"strain_max": strains[..., 0], "strain_min": strains[..., 1]}, evidence)


_QUANTITIES: dict[str, tuple[Callable[[TrackedPoints, float], _Found], int, str]] = {
    "distance": (_distance, 1, "{length}"),
    "geodesic": (_geodesic, 1, "{length}"),
    "area": (_area, 2, "{length}^2"),
    "displacement": (_displacement, 1, "{length}"),
    "velocity": (_velocity, 1, "{length}/{time}"),
    "strain": (_strain, 0, "ratio"),
}
"""How each is found, the power of length in it, and its unit."""


def _pairs(points: Points, most: int) -> tuple[list[str], Int[np.ndarray, "2 pair"]]:
    """Every two points of a group."""
    groups = points.grouped()
    if alone := [members[0] for members in groups.values() if len(members) < 2]:
        cause = f"point {points.names[alone[0]]} has no other to be measured to"
        raise Endo4dError(points.subject, cause, "give at least two points, in each group if there are groups")
    _refuse_past(points, sum(comb(len(members), 2) for members in groups.values()), most, "pairs")
    pairs = [pair for members in groups.values() for pair in combinations(members, 2)]
    return [f"{points.names[one]} to {points.names[other]}" for one, other in pairs], np.array(pairs).T


def _refuse_past(points: Points, count: int, most: int, things: str) -> None:
    if count > most:
        remedy = "split the file, or set groups apart with a `group` column"
        raise Endo4dError(points.subject, f"gives {count:,} {things}, and the limit is {most:,}", remedy)


def _together(tracked: TrackedPoints, members: list[int]) -> tuple[VisibleSurface, Float[np.ndarray, "member 2"]]:
    """The frame where the first was picked, and where they all lie in it."""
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
    return visible, np.where(picked_here[:, None], points.pixels[members], pixels)


def _times(run: FittedRun, reference: float) -> list[float]:
    """Every frame, and last the reference."""
    return [*run.record.frames, reference]


def _weakest(
    tracked: TrackedPoints, paths: Float[np.ndarray, "frame *item part 3"]
) -> UInt8[np.ndarray, "frame *item"]:
    return tracked.visibility.evidence(tracked.visibility.states(paths)).max(-1)


def _lost(tracked: TrackedPoints, members: "list[int] | np.ndarray") -> UInt8[np.ndarray, " frame"]:
    return NEVER * (tracked.states[:, members] == LOST).any(1).astype(np.uint8)


def _since(
    run: FittedRun, reference: float, evidence: UInt8[np.ndarray, "frame item"]
) -> UInt8[np.ndarray, "frame item"]:
    """A value against the reference is no surer than the reference is."""
    return np.maximum(evidence, evidence[run.nearest(reference)])


def _with_change(name: str, values: Float[np.ndarray, "time item"]) -> dict[str, np.ndarray]:
    return {name: values[:-1], "change": values[:-1] - values[-1]}


def _with_parts(name: str, prefix: str, vectors: Float[np.ndarray, "frame item 3"]) -> dict[str, np.ndarray]:
    return {name: np.linalg.norm(vectors, axis=2)} | {prefix + axis: vectors[..., k] for k, axis in enumerate("XYZ")}
