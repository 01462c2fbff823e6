"""Closing loops between windows: tissue that comes back into view is the same tissue, so the path must not drift."""

from dataclasses import dataclass
from itertools import groupby
from pathlib import Path

import numpy as np
from jaxtyping import Float
from scipy.sparse import coo_array, eye_array
from scipy.sparse.linalg import spsolve

from endo4d.backends.threads import side_by_side
from endo4d.estimate.shape.links import CELL, Look, linked
from endo4d.estimate.shape.structure import node_rays, rigid_flow
from endo4d.estimate.tracks.texture import Plane
from endo4d.geometry.camera import Camera
from endo4d.geometry.rotation import small_motions
from endo4d.imaging.robust import median
from endo4d.imaging.sampling import fill, resize, warp
from endo4d.progress import Done, Warn
from endo4d.runs.fitted import FittedRun
from endo4d.runs.record import Correction, Record
from endo4d.runs.sight import sight_of

Points = Float[np.ndarray, "n 3"]

_PER_WINDOW, _PER_VIEW, _POINTS = 6, 2, 60  # views; earlier windows that each is matched to; points of a match
_NEAR, _TRUSTED, _LEAST_TRUSTED = 0.2, 0.5, 0.25  # of the longer side; a node's trust; the share of such nodes
_SEAM_WEIGHT = 20.0  # against one match, whose tissue has deformed meanwhile
_USUAL_MISS = 0.03  # of the distance
_UNKNOWNS = 7  # a turn, a shift and a scale


@dataclass(frozen=True, eq=False)
class _View:
    window: int
    camera: Camera
    """At the size of the look."""
    look: Look
    logs: Plane

    def points(self) -> Points:
        return (node_rays(self.camera) * np.exp(self.logs.ravel())).T @ self.camera.rotation.T + self.camera.position


@dataclass(frozen=True, eq=False)
class _Match:
    """The same tissue, as two windows place it."""

    windows: tuple[int, int]
    points: tuple[Points, Points]
    weight: float = 1.0


def close_loops(folder: Path, done: Done, warn: Warn) -> None:
    """Once all the windows of a run are fitted. If their poses were estimated, the plan gets their corrections."""
    if (plan := Record.read(folder)).seeks_loops:
        corrections, said = _corrected(FittedRun(folder), done) or ([], [])
        update = {"seeks_loops": False, "corrections": corrections, "warnings": [*plan.warnings, *said]}
        plan.model_copy(update=update).write(folder)
        list(map(warn, said))


def _corrected(run: FittedRun, done: Done) -> tuple[list[Correction], list[str]] | None:
    """With the warning that goes with them."""
    records = [window.record for window in run.windows]
    if not run.camera_moves or any(
        each.poses_were_given and not each.provenance.shared_motion_is_open for each in records
    ):
        return None
    corrections, count, step = [Correction() for _ in run.windows], 0, 0.0
    for _, group in groupby(range(len(run.windows)), lambda index: run.windows[index].stretch):
        members = list(group)
        if len(members) < 3 or not (loops := _loops(run, members, done)):
            continue
        seams = [_at_seam(run, index) for index in members[1:]]
        corrections[members[0] : members[-1] + 1] = _solved(run, members, seams + loops)
        count += len({match.windows for match in loops})
        for seam in seams:
            before, after = (corrections[index].similarity.of_points(seam.points[0]) for index in seam.windows)
            step = max(step, median(np.linalg.norm(after - before, axis=1)))
    if not count:
        return None
    size = (
        f"{step:.2g} mm" if run.has_scale else f"{step / np.median(run.windows[0].record.distances):.1%} of the depth"
    )
    return corrections, [
        f"tissue came back into view in {count} pairs of windows, and the path was corrected by that, by up to {size} "
        "a window; the correction is spread evenly over the frames"
    ]


def _view(run: FittedRun, frame: float) -> _View | None:
    sight = sight_of(run, frame)
    grid = sight.camera.width // CELL, sight.camera.height // CELL
    if min(grid) < 8 or not (known := resize((sight.depth > 0).astype(np.float32), *grid) > 0.99).any():
        return None
    size, logs = (CELL * grid[0], CELL * grid[1]), fill(np.log(resize(sight.depth, *grid).clip(1e-9)), known)
    look = Look.of(sight.color, sight.tissue & (sight.depth > 0), size)
    return _View(run.window_index(frame), sight.camera.resized(*size), look, logs)


def _loops(run: FittedRun, members: list[int], done: Done) -> list[_Match]:
    views, matches = list[_View](), list[_Match]()
    for place, index in enumerate(members):
        own = [frame for frame in run.windows[index].record.trained if run.window_index(frame) == index]
        frames = [own[int((k + 0.5) * len(own) / _PER_WINDOW)] for k in range(_PER_WINDOW)] if own else []
        new = [view for frame in dict.fromkeys(frames) if (view := _view(run, frame))]
        pairs = [(view, other) for view in new for other in _seen_before(view, views)]
        matches += filter(None, side_by_side(lambda pair: _matched(*pair), pairs))
        views += new
        done(place + 1, len(members))
    return matches


def _seen_before(view: _View, views: list[_View]) -> list[_View]:
    """The nearest view of each of the first windows that have one. A neighbour is joined by its seam already."""
    points, found = view.points()[::37], dict[int, tuple[float, _View]]()
    pixels = view.camera.project(points)[0]
    for other in views:
        if other.window >= view.window - 1 or (len(found) == _PER_VIEW and other.window not in found):
            break
        there, depth = other.camera.project(points)
        apart = float(np.linalg.norm(there - pixels, axis=1).mean()) / max(view.look.size)
        if (depth > 0).all() and apart < found.get(other.window, (_NEAR,))[0]:
            found[other.window] = apart, other
    return [other for _, other in found.values()]


def _matched(ours: _View, theirs: _View) -> _Match | None:
    motion = np.linalg.inv(theirs.camera.world_from_camera) @ ours.camera.world_from_camera
    link = linked(ours.look, theirs.look, rigid_flow(ours.camera, ours.logs, motion)[0])
    if (trusted := link.trust > _TRUSTED).mean() < _LEAST_TRUSTED:
        return None
    which = np.flatnonzero(trusted)[:: trusted.sum() // _POINTS + 1]
    points, depth = ours.points()[which], np.exp(warp(theirs.logs, link.flow / CELL)).ravel()[which]
    landed = theirs.camera.unproject(ours.camera.project(points)[0] + link.flow.reshape(-1, 2)[which], depth)
    return _Match((ours.window, theirs.window), (points, landed))


def _at_seam(run: FittedRun, index: int) -> _Match:
    camera, window = run.camera(run.seams[index - 1].frame).resized(8, 8), run.windows[index]
    depth = np.full((8, 8), np.median(window.record.distances) * window.placement.scale)
    points = camera.unproject(camera.pixel_grid(), depth).reshape(-1, 3)
    return _Match((index - 1, index), (points, points), _SEAM_WEIGHT)


def _solved(run: FittedRun, members: list[int], matches: list[_Match]) -> list[Correction]:
    """Robust least squares on a small similarity for each window. The first stays, and so does a measured scale."""
    size = np.median(run.windows[members[0]].record.distances) * run.windows[members[0]].placement.scale
    centres = {index: np.mean([m.points[0].mean(0) for m in matches if index in m.windows], 0) for index in members}
    is_free = np.array(
        [
            [index != members[0]] * 6 + [index != members[0] and run.windows[index].record.depth_is_prior]
            for index in members
        ]
    )
    blocks, columns, misses = [], [], []
    for match in matches:
        slopes = [
            sign * _slopes((points - centres[index]) / size) * is_free[index - members[0]]
            for sign, index, points in zip((1, -1), match.windows, match.points, strict=True)
        ]
        blocks.append(np.hstack(slopes))
        columns.append(((np.array(match.windows)[:, None] - members[0]) * _UNKNOWNS + np.arange(_UNKNOWNS)).ravel())
        misses.append((match.points[1] - match.points[0]).ravel() / size)
    moves, places = np.zeros(is_free.size), np.array(columns)
    for _ in range(5):
        normals, wanted = [], np.zeros_like(moves)
        for match, block, own, miss in zip(matches, blocks, columns, misses, strict=True):
            weight = (
                match.weight / len(miss) / np.sqrt(1 + 3 * np.mean((miss - block @ moves[own]) ** 2) / _USUAL_MISS**2)
            )
            normals.append(weight * block.T @ block)
            wanted[own] += weight * block.T @ miss
        indices = places.repeat(places.shape[1]), np.tile(places, places.shape[1]).ravel()
        normal = coo_array((np.ravel(normals), indices), (len(moves),) * 2) + 1e-7 * eye_array(len(moves))
        moves = spsolve(normal.tocsc(), wanted)
    corrections = []
    for index, move in zip(members, moves.reshape(-1, _UNKNOWNS), strict=True):
        motion, scale = small_motions(move[:6]), float(np.exp(move[6]))
        motion[:3, 3] = size * move[3:6] + centres[index] - scale * motion[:3, :3] @ centres[index]
        corrections.append(Correction(motion=motion.tolist(), scale=scale))
    return corrections


def _slopes(points: Points) -> Float[np.ndarray, "3n 7"]:
    shifts = np.broadcast_to(np.eye(3), (len(points), 3, 3))
    return np.concatenate([np.cross(shifts, points[:, None]).mT, shifts, points[..., None]], 2).reshape(-1, _UNKNOWNS)
