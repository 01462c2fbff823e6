"""Material points: fixed pieces of tissue, followed through all frames of a run.

A run is fitted in windows of frames, each with a table of motion that holds its nodes' positions over time. A point is
bound to nearby nodes of the window where it was picked, and bound again at each seam, the frame that two windows share.
`VisibleSurface.material` makes such points from pixels.
"""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import groupby, pairwise

import numpy as np
from jaxtyping import Bool, Float
from numpy.typing import ArrayLike

from endo4d.backends.cpu.forward import render_planes
from endo4d.backends.gaussians import COVERAGE, DEPTH, MEAN
from endo4d.errors import Endo4dError
from endo4d.geometry.camera import Camera
from endo4d.geometry.nearest import build_tree
from endo4d.imaging.blurring import weighted_blur
from endo4d.imaging.points import sample_bilinear
from endo4d.imaging.sampling import limit_size
from endo4d.measurement.options import MEASUREMENT
from endo4d.model.motion import PointBinding
from endo4d.runs.fitted import FittedRun
from endo4d.runs.window import Window

Positions = Float[np.ndarray, "n 3"]

MAX_POSITIONS = 200_000_000


@dataclass(eq=False)
class TableBinding:
    """The binding of some points to the nodes of one window's table of motion."""

    ties: PointBinding
    """Each point's nodes and their weights."""
    residual: Positions
    """The residual that the nodes leave. Adding it makes each path pass exactly through the position that was bound."""
    moves: "Bool[np.ndarray, 'n 1'] | bool" = True
    """Whether each point follows its nodes. One that does not stays fixed, and `residual` holds its position."""
    seam_offset: "Positions | float" = 0.0
    """The offset to the neighbouring window's surface at the seam. It fades out over the following frames."""
    seam: float = 0.0
    """The frame at which the points were handed over from the neighbouring window."""

    @classmethod
    def from_positions(cls, window: Window, frame: float, positions: Positions) -> "TableBinding":
        """Bind the tissue that lies at these world positions in this frame."""
        time = window.model_time(frame)
        uneased = window.easing.at(time).inverse().transform_points(positions) if window.easing else positions
        binding = cls(window.motion.bind(uneased, time), np.zeros(positions.shape))
        return cls(binding.ties, positions - binding.at(window, np.array([frame]))[0])

    def at(self, window: Window, frames: Float[np.ndarray, " time"]) -> Float[np.ndarray, "time n 3"]:
        """Return the points' world positions at frames of the window that they are bound to."""
        paths = window.carry(self.ties.canonical, frames, self.ties.blend(len(window.motion.places)))
        paths = np.where(self.moves, paths, 0) if self.moves is not True else paths
        paths = paths + self.residual
        if np.ndim(self.seam_offset):
            paths += (1 - np.abs(frames - self.seam) / MEASUREMENT.binding.settling_frames).clip(0)[
                :, None, None
            ] * self.seam_offset
        return paths


class Material:
    """An array of material points. Each is bound to a further window when a frame of that window is first asked for."""

    def __init__(
        self,
        run: FittedRun,
        chains: list[dict[int, TableBinding]],
        order: "np.ndarray | slice",
        picked_in: Float[np.ndarray, "*n"],
    ) -> None:
        """Each chain maps window indices to the bindings of some points, starting with the window of their pick.

        `order` takes the chains' points, laid end to end, to the flattened array.
        """
        self._run, self._chains, self._order, self._shape = run, chains, order, picked_in.shape
        self.picked_in = picked_in
        """The frame in which each point was picked."""

    @classmethod
    def picked(cls, run: FittedRun, frame: float, binding: TableBinding, shape: tuple[int, ...]) -> "Material":
        """Return an array of this shape from points that were all picked and bound in one frame."""
        return cls(run, [{run.window_index(frame): binding}], np.s_[:], np.full(shape, float(frame)))

    @classmethod
    def joined(cls, parts: "list[Material]", order: "np.ndarray | slice" = np.s_[:]) -> "Material":
        """Concatenate arrays along their first axis, and reorder them. Points of one window share one binding."""
        homes = [next(iter(chain.items())) for part in parts for chain in part._chains]
        starts = np.cumsum([0, *(part.picked_in.size for part in parts)])
        indices = np.concatenate(
            [np.arange(*ends)[part._order] for ends, part in zip(pairwise(starts), parts, strict=True)]
        )
        home_windows = np.concatenate([np.full(len(binding.residual), home) for home, binding in homes])
        chains = []
        for home in np.unique(home_windows).tolist():
            bindings = [binding for index, binding in homes if index == home]
            ties = PointBinding(*map(np.concatenate, zip(*(binding.ties for binding in bindings), strict=True)))
            chains.append({home: TableBinding(ties, np.concatenate([binding.residual for binding in bindings]))})
        flat = home_windows.argsort(kind="stable").argsort()[indices].reshape(-1, *parts[0]._shape[1:])[order]
        return cls(parts[0]._run, chains, flat.ravel(), np.concatenate([part.picked_in for part in parts])[order])

    def at(self, frames: ArrayLike) -> Float[np.ndarray, "time *n 3"]:
        """Return the points' world positions at these frames."""
        return self.gather(TableBinding.at, frames)

    def gather(
        self,
        read: Callable[[TableBinding, Window, np.ndarray], np.ndarray],
        frames: ArrayLike,
        by_window: int | None = None,
    ) -> Float[np.ndarray, "time *n 3"]:
        """Return the three numbers that `read` gives for each point and frame.

        Each frame uses its own window, unless `by_window` gives the index of another.
        """
        frames, count = np.asarray(frames, float), int(np.prod(self._shape))
        if len(frames) * count > MAX_POSITIONS:
            cause = (
                f"{count:,} points of tissue over {len(frames):,} frames are past the limit of {MAX_POSITIONS:,} places"
            )
            raise Endo4dError(self._run.folder, cause, "measure something smaller, or fit fewer --frames")
        paths = np.empty((len(frames), count, 3))
        indices = [self._run.window_index(frame) if by_window is None else by_window for frame in frames]
        for index, group in groupby(range(len(frames)), indices.__getitem__):
            which, window = list(group), self._run.windows[index]
            parts = [read(self._get_binding(chain, index), window, frames[which]) for chain in self._chains]
            paths[which] = np.concatenate(parts, 1)[:, self._order]
        return paths.reshape(len(frames), *self._shape, 3)

    def lost(self, frames: ArrayLike) -> Bool[np.ndarray, "time *n"]:
        """Return where a frame lies in another shot than the point's pick. There the point keeps its last position."""
        windows, shots = (
            self._run.windows,
            np.array([self._run.window_at(frame).shot for frame in np.asarray(frames)]),
        )
        homes = [
            np.full(len(binding.residual), windows[home].shot)
            for home, binding in (next(iter(chain.items())) for chain in self._chains)
        ]
        return np.not_equal.outer(shots, np.concatenate(homes)[self._order].reshape(self._shape))

    def _get_binding(self, chain: dict[int, TableBinding], index: int) -> TableBinding:
        """Return a chain's binding for a window, extending the chain seam by seam as needed."""
        while index not in chain:
            start = min(chain) if index < min(chain) else max(chain)
            neighbour, windows = start + (1 if index > start else -1), self._run.windows
            frame = float(self._run.seams[min(start, neighbour)].frame)
            positions = chain[start].at(windows[start], np.array([frame]))[0]
            if windows[neighbour].shot == windows[next(iter(chain))].shot:
                chain[neighbour] = self._bind_across_seam(positions, windows[start], windows[neighbour], frame)
            else:
                chain[neighbour] = TableBinding(
                    TableBinding.from_positions(windows[neighbour], frame, positions).ties, positions, False
                )
        return chain[index]

    def _bind_across_seam(self, positions: Positions, source: Window, target: Window, frame: float) -> TableBinding:
        """Bind points of the `source` window to the `target` window at their seam."""
        step = compute_seam_transform(self._run, source, target, frame)
        on_surface = positions = positions @ step[:3, :3].T + step[:3, 3]
        if ratios := DepthRatios.between(self._run, source, target, frame):
            on_surface = ratios.move_onto_surface(positions)
        binding = TableBinding.from_positions(target, frame, on_surface)
        moves = (
            build_tree(target.shape_at(frame)[:, MEAN]).query(on_surface)[0][:, None]
            < MEASUREMENT.binding.max_distance_fraction * target.extent
        )
        return TableBinding(
            binding.ties, np.where(moves, binding.residual, on_surface), moves, positions - on_surface, frame
        )


def compute_seam_transform(run: FittedRun, source: Window, target: Window, frame: float) -> Float[np.ndarray, "4 4"]:
    """Return the rigid transform of tissue across a seam.

    Where loop closure moved a window and the move was not blended in, the tissue jumps with the camera.
    """
    return target.pose(frame) @ np.linalg.inv(source.pose(frame)) if run.record.corrections else np.eye(4)


@dataclass(frozen=True, eq=False)
class DepthRatios:
    """How two windows' monocular surfaces differ at their seam: the target window's depth over the source window's."""

    camera: Camera
    image: Float[np.ndarray, "row col"]
    holds_outside: bool
    """Whether the ratios at the image's edge also apply to points outside the view."""

    @classmethod
    def between(cls, run: FittedRun, source: Window, target: Window, frame: float) -> "DepthRatios | None":
        """Render both windows at the seam and return their ratios; None if depth was measured or the run is live."""
        if not target.record.depth_is_prior or target.record.is_live:
            return None
        camera = run.camera(frame).moved_to(target.pose(frame))
        camera = camera.resized(*limit_size((camera.height, camera.width), MEASUREMENT.binding.depth_ratio_side_px))
        source_image, target_image = (
            render_planes(each.shape_at(frame), camera.moved_to(each.pose(frame))) for each in (source, target)
        )
        both = np.minimum(source_image[COVERAGE], target_image[COVERAGE]) > 0.1
        ratios = np.divide(target_image[DEPTH], source_image[DEPTH], out=np.ones_like(target_image[DEPTH]), where=both)
        if not (source.record.provenance.parallax and target.record.provenance.parallax):
            return cls(camera, ratios, False)
        # The surfaces' detail differs by noise, which would read as strain between neighbouring points.
        return cls(
            camera,
            1
            + weighted_blur(ratios[..., None] - 1, both.astype(np.float32), MEASUREMENT.binding.depth_ratio_blur_px)[
                ..., 0
            ],
            True,
        )

    def move_onto_surface(self, positions: Positions) -> Positions:
        """Move positions along their rays from the source window's surface to the target window's."""
        camera, (pixels, depth) = self.camera, self.camera.project(positions)
        ratios = np.where(camera.contains(pixels, depth) | self.holds_outside, sample_bilinear(self.image, pixels), 1)
        return camera.position + (positions - camera.position) * ratios[:, None]
