"""Loop closure between windows, which `running.py` calls once all the windows of a run are fitted.

Rendered views of windows that are not neighbours are matched by optical flow. A pose graph with one similarity for each
window is then solved, so that tissue that comes back into view lies where it was before.
"""

from dataclasses import dataclass
from itertools import groupby
from pathlib import Path

import numpy as np
from jaxtyping import Float
from scipy.sparse import coo_array, eye_array
from scipy.sparse.linalg import spsolve

from endo4d.backends.threads import map_in_parallel
from endo4d.estimate.shape.links import CELL_PX, MatchImage, match_frames
from endo4d.estimate.shape.structure import compute_node_rays, compute_rigid_flow
from endo4d.geometry.camera import Camera
from endo4d.geometry.rotation import twists_to_matrices
from endo4d.imaging.inpainting import inpaint_smoothly
from endo4d.imaging.robust import median
from endo4d.imaging.sampling import Plane, resize, warp
from endo4d.pipeline.options import PIPELINE
from endo4d.progress import StageProgress, Warn
from endo4d.runs.fitted import FittedRun
from endo4d.runs.record import Correction, Record
from endo4d.runs.thumbnail import render_view_thumbnail

Points = Float[np.ndarray, "n 3"]

_UNKNOWNS = 7  # for each window: a rotation vector, a translation and a log scale


@dataclass(frozen=True, eq=False)
class _View:
    """One frame of a window, rendered for matching."""

    window: int
    camera: Camera
    """The frame's camera, at the size of `image`."""
    image: MatchImage
    log_depth: Plane
    """The log of the depth, on a grid of one node for each cell of `CELL_PX` pixels."""

    def points(self) -> Points:
        """Return the grid's nodes in the world."""
        return (
            compute_node_rays(self.camera) * np.exp(self.log_depth.ravel())
        ).T @ self.camera.rotation.T + self.camera.position


@dataclass(frozen=True, eq=False)
class _Match:
    """Corresponding 3D points of the same tissue, as each of two windows places them."""

    windows: tuple[int, int]
    points: tuple[Points, Points]
    weight: float = 1.0


def close_loops(folder: Path, done: StageProgress, warn: Warn) -> None:
    """Store each window's correction in the run's record, if its plan asks for that and the poses were estimated."""
    if (plan := Record.read(folder)).seeks_loops:
        corrections, warnings = _find_corrections(FittedRun(folder), done) or ([], [])
        update = {"seeks_loops": False, "corrections": corrections, "warnings": [*plan.warnings, *warnings]}
        plan.model_copy(update=update).write(folder)
        list(map(warn, warnings))


def _find_corrections(run: FittedRun, done: StageProgress) -> tuple[list[Correction], list[str]] | None:
    """Return each window's correction and the warning that reports them, or None if no loop is closed."""
    records = [window.record for window in run.windows]
    if not run.camera_moves or any(
        record.poses_were_given and not record.provenance.shared_motion_is_open for record in records
    ):
        return None
    corrections, num_loops, max_step = [Correction() for _ in run.windows], 0, 0.0
    for _, group in groupby(range(len(run.windows)), lambda index: run.windows[index].shot):
        members = list(group)
        if len(members) < 3 or not (loops := _find_loops(run, members, done)):
            continue
        seams = [_make_seam_match(run, index) for index in members[1:]]
        corrections[members[0] : members[-1] + 1] = _solve_pose_graph(run, members, seams + loops)
        num_loops += len({match.windows for match in loops})
        for seam in seams:
            before, after = (corrections[index].similarity.transform_points(seam.points[0]) for index in seam.windows)
            max_step = max(max_step, median(np.linalg.norm(after - before, axis=1)))
    if not num_loops:
        return None
    size = (
        f"{max_step:.2g} mm"
        if run.has_scale
        else f"{max_step / np.median(run.windows[0].record.distances):.1%} of the depth"
    )
    return corrections, [
        f"tissue came back into view in {num_loops} pairs of windows, and the path was corrected by that, "
        f"by up to {size} a window; the correction is spread evenly over the frames"
    ]


def _render_view(run: FittedRun, frame: float) -> _View | None:
    """Return the frame's view, or None if it is too small or shows no tissue with depth."""
    thumbnail = render_view_thumbnail(run, frame)
    grid = thumbnail.camera.width // CELL_PX, thumbnail.camera.height // CELL_PX
    if min(grid) < 8 or not (known := resize((thumbnail.depth > 0).astype(np.float32), *grid) > 0.99).any():
        return None
    size, log_depth = (
        (CELL_PX * grid[0], CELL_PX * grid[1]),
        inpaint_smoothly(np.log(resize(thumbnail.depth, *grid).clip(1e-9)), known),
    )
    image = MatchImage.of(thumbnail.color, thumbnail.tissue & (thumbnail.depth > 0), size)
    return _View(run.window_index(frame), thumbnail.camera.resized(*size), image, log_depth)


def _find_loops(run: FittedRun, members: list[int], done: StageProgress) -> list[_Match]:
    """Return the matches between windows of one shot, whose indices are `members`."""
    views, matches = list[_View](), list[_Match]()
    for position, index in enumerate(members):
        own_frames = [frame for frame in run.windows[index].record.trained if run.window_index(frame) == index]
        count = PIPELINE.loops.views_per_window
        frames = [own_frames[int((k + 0.5) * len(own_frames) / count)] for k in range(count)] if own_frames else []
        new_views = [view for frame in dict.fromkeys(frames) if (view := _render_view(run, frame))]
        pairs = [(view, other) for view in new_views for other in _find_candidates(view, views)]
        matches += filter(None, map_in_parallel(lambda pair: _match_views(*pair), pairs))
        views += new_views
        done(position + 1, len(members))
    return matches


def _find_candidates(view: _View, views: list[_View]) -> list[_View]:
    """Return the most similar view from each of the earliest windows that has one near enough.

    The window just before is left out, since their seam joins the two already.
    """
    points, nearest = view.points()[::37], dict[int, tuple[float, _View]]()
    pixels = view.camera.project(points)[0]
    for other in views:
        if other.window >= view.window - 1 or (
            len(nearest) == PIPELINE.loops.max_windows_per_view and other.window not in nearest
        ):
            break
        other_pixels, depth = other.camera.project(points)
        offset = float(np.linalg.norm(other_pixels - pixels, axis=1).mean()) / max(view.image.size)
        if (depth > 0).all() and offset < nearest.get(other.window, (PIPELINE.loops.max_offset_fraction,))[0]:
            nearest[other.window] = offset, other
    return [other for _, other in nearest.values()]


def _match_views(view: _View, other: _View) -> _Match | None:
    """Match two views by optical flow, starting from the flow that their poses predict. Return None if that fails."""
    options = PIPELINE.loops
    motion = np.linalg.inv(other.camera.world_from_camera) @ view.camera.world_from_camera
    link = match_frames(view.image, other.image, compute_rigid_flow(view.camera, view.log_depth, motion)[0])
    if (is_confident := link.confidence > options.min_confidence).mean() < options.min_confident_fraction:
        return None
    nodes = np.flatnonzero(is_confident)[:: is_confident.sum() // options.max_points_per_match + 1]
    points, depth = view.points()[nodes], np.exp(warp(other.log_depth, link.flow / CELL_PX)).ravel()[nodes]
    other_points = other.camera.unproject(view.camera.project(points)[0] + link.flow.reshape(-1, 2)[nodes], depth)
    return _Match((view.window, other.window), (points, other_points))


def _make_seam_match(run: FittedRun, index: int) -> _Match:
    """Return a match that holds this window to the one before it, by a grid of points in front of the seam's camera."""
    camera, window = run.camera(run.seams[index - 1].frame).resized(8, 8), run.windows[index]
    depth = np.full((8, 8), np.median(window.record.distances) * window.placement.scale)
    points = camera.unproject(camera.pixel_grid(), depth).reshape(-1, 3)
    return _Match((index - 1, index), (points, points), PIPELINE.loops.seam_weight)


def _solve_pose_graph(run: FittedRun, members: list[int], matches: list[_Match]) -> list[Correction]:
    """Return a small similarity for each window, by iteratively reweighted least squares (IRLS) over the matches.

    The first window is held fixed, and so is the scale of any window whose depth was measured.
    """
    distance = np.median(run.windows[members[0]].record.distances) * run.windows[members[0]].placement.scale
    centres = {index: np.mean([m.points[0].mean(0) for m in matches if index in m.windows], 0) for index in members}
    is_free = np.array(
        [
            [index != members[0]] * 6 + [index != members[0] and run.windows[index].record.depth_is_prior]
            for index in members
        ]
    )
    blocks, columns, residuals = [], [], []
    for match in matches:
        jacobians = [
            sign * _compute_jacobian((points - centres[index]) / distance) * is_free[index - members[0]]
            for sign, index, points in zip((1, -1), match.windows, match.points, strict=True)
        ]
        blocks.append(np.hstack(jacobians))
        columns.append(((np.array(match.windows)[:, None] - members[0]) * _UNKNOWNS + np.arange(_UNKNOWNS)).ravel())
        residuals.append((match.points[1] - match.points[0]).ravel() / distance)
    solution, column_table = np.zeros(is_free.size), np.array(columns)
    for _ in range(5):
        normal_blocks, right_side = [], np.zeros_like(solution)
        for match, block, match_columns, residual in zip(matches, blocks, columns, residuals, strict=True):
            mean_square = np.mean((residual - block @ solution[match_columns]) ** 2)
            damping = np.sqrt(1 + 3 * mean_square / PIPELINE.loops.residual_scale_fraction**2)
            weight = match.weight / len(residual) / damping
            normal_blocks.append(weight * block.T @ block)
            right_side[match_columns] += weight * block.T @ residual
        indices = column_table.repeat(column_table.shape[1]), np.tile(column_table, column_table.shape[1]).ravel()
        normal = coo_array((np.ravel(normal_blocks), indices), (len(solution),) * 2) + 1e-7 * eye_array(len(solution))
        solution = spsolve(normal.tocsc(), right_side)
    corrections = []
    for index, parameters in zip(members, solution.reshape(-1, _UNKNOWNS), strict=True):
        motion, scale = twists_to_matrices(parameters[:6]), float(np.exp(parameters[6]))
        motion[:3, 3] = distance * parameters[3:6] + centres[index] - scale * motion[:3, :3] @ centres[index]
        corrections.append(Correction(motion=motion.tolist(), scale=scale))
    return corrections


def _compute_jacobian(points: Points) -> Float[np.ndarray, "3n 7"]:
    """Return the Jacobian of the moved points with respect to a similarity, at the identity."""
    identities = np.broadcast_to(np.eye(3), (len(points), 3, 3))
    return np.concatenate([np.cross(identities, points[:, None]).mT, identities, points[..., None]], 2).reshape(
        -1, _UNKNOWNS
    )
