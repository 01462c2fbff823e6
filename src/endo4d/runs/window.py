"""One window of a run: a scene with its frames and cameras, placed in the run's world.

`FittedRun` holds one for each fitted folder. Large parts are read on demand, and cached. Only drawing in colour needs
PyTorch, which takes seconds to load, so that is imported where it is first used.
"""

from collections import OrderedDict
from collections.abc import Callable
from copy import copy
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from threading import RLock
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np
from jaxtyping import Float, Float32
from numpy.typing import ArrayLike
from scipy.sparse import csr_array

from endo4d.backends.gaussians import LOG_SCALE, MEAN, RowArray
from endo4d.geometry.rotation import interpolate_pose
from endo4d.geometry.similarity import Easing, Similarity
from endo4d.geometry.timeline import bracket_time
from endo4d.model.motion import MotionTable
from endo4d.model.splats import MovingSplats
from endo4d.runs.masks import Masks
from endo4d.runs.options import RUNS
from endo4d.runs.record import ANCHORING, CHECKPOINT, MODEL, Record
from endo4d.runs.stored import StoredModel, holds_deviations

if TYPE_CHECKING:
    from endo4d.backends.interface import Backend
    from endo4d.model.player import Player
    from endo4d.model.scene import Scene

Part = TypeVar("Part")
_CACHE_SIZES = dict(RUNS.cached_windows)


class PartCache:
    """A thread-safe LRU cache of the large parts of a run's windows, with a limit for each kind of part."""

    def __init__(self) -> None:
        self._parts: dict[str, OrderedDict[Path, Any]] = {kind: OrderedDict() for kind in _CACHE_SIZES}
        self._lock = RLock()

    def get(self, kind: str, folder: Path, make: Callable[[], Part]) -> Part:
        """Return this part of the window in `folder`, calling `make` if it is not cached."""
        with self._lock:
            if folder not in (parts := self._parts[kind]):
                if len(parts) == _CACHE_SIZES[kind]:
                    parts.popitem(last=False)
                parts[folder] = make()
            parts.move_to_end(folder)
            return parts[folder]


class Window:
    """A range of frames that was fitted as one scene.

    A `frame` is a position in the source, and may be fractional. `model_time` converts it to the scene's own time.
    """

    placement: Similarity
    """The transform from the coordinates that the window was fitted in to the run's world."""
    shot: int
    """The number of its chain of overlapping windows. Between two chains, the camera's motion is unknown."""

    def __init__(self, folder: Path, record: Record, cache: PartCache) -> None:
        self.folder, self.record, self._cache = folder, record, cache
        self.frames, self.finished = np.array(record.frames), (folder / MODEL).exists()
        self.placement, self.shot = Similarity(), 0
        self.easing: Easing | None = None
        """The part of a loop correction that varies in time. It moves the cameras as well as the tissue."""
        self._scene_override: Scene | None = None
        self._log_ratios: Callable[[np.ndarray], np.ndarray] | None = None

    def rescaled(self, scale: float, log_ratios: Callable[[np.ndarray], np.ndarray], cache: PartCache) -> "Window":
        """Return a copy whose lengths are multiplied by `scale`, and whose tissue is moved along the endoscope's rays.

        `log_ratios` gives the logarithm of the change of depth at canonical positions. The window must have a table.
        """
        window, scaling = copy(self), Similarity(scale=scale)
        window.placement, window._log_ratios, window._cache = scaling.after(self.placement), log_ratios, cache
        if self.easing:
            first, last = (scaling.after(end).after(scaling.inverse()) for end in self.easing.ends)
            window.easing = replace(self.easing, ends=(first, last))
        return window

    @property
    def has_table(self) -> bool:
        """Whether the window is finished, has error bars, and is moved by its table of motion alone."""
        return self.finished and self.is_anchored and not self.stored.has_field

    @cached_property
    def is_anchored(self) -> bool:
        """Whether the window's motion has standard deviations, from the anchored tracker, and so error bars."""
        return self.finished and ((self.folder / ANCHORING).exists() or holds_deviations(self.model_file))

    @property
    def model_file(self) -> Path:
        """The path of the model, or else of the checkpoint. It is looked up each time, since the fit may have ended."""
        return self.folder / (MODEL if (self.folder / MODEL).exists() else CHECKPOINT)

    @property
    def stored(self) -> StoredModel:
        """The model file's arrays, in the coordinates that the window was fitted in."""
        return self._cache.get("stored", self.folder, lambda: StoredModel(self.model_file))

    @property
    def scene(self) -> "Scene":
        """The PyTorch scene, placed in the run's world."""
        return self._cache.get("scene", self.folder, self._read_scene)

    @property
    def motion(self) -> MotionTable:
        """The table of motion, placed in the run's world, but without the `easing`."""
        return self._cache.get("motion", self.folder, self._read_motion)

    @property
    def masks(self) -> Masks:
        return self._cache.get("masks", self.folder, lambda: Masks.read(self.folder))

    @property
    def extent(self) -> float:
        """Half the diagonal of the scene's bounding box, in the run's unit."""
        return (self._scene_override or self.stored).extent * self.placement.scale

    @property
    def canonical_means(self) -> Float32[np.ndarray, "gaussian 3"]:
        return (self._splats.rest if self._splats else self.scene.rows.detach().numpy())[:, MEAN]

    def shape_at(self, frame: float) -> RowArray:
        """Return a fresh copy of the Gaussians' parameters in a frame, one row each. Their colours are not valid."""
        time = self.model_time(frame)
        if not (splats := self._splats):
            return self.scene.shape_at(time)
        rows = splats.rows_at(time)
        if self.easing:
            rows[:, MEAN] = self.easing.at(time).transform_points(rows[:, MEAN])
        return rows

    def nodes_at(self, frame: float) -> Float[np.ndarray, "node 3"]:
        """Return where the table's nodes are in a frame."""
        nodes = self.motion.places + self.motion.offsets_at(time := self.model_time(frame))
        return self.easing.at(time).transform_points(nodes) if self.easing else nodes

    def carry(
        self, canonical: Float[np.ndarray, "n 3"], frames: ArrayLike, blend: csr_array | None = None
    ) -> Float32[np.ndarray, "time n 3"]:
        """Return where canonical points are in these frames. `blend` weighs the nodes; by default, the nearest."""
        times = [self.model_time(frame) for frame in np.asarray(frames)]
        paths = self.motion.carry(canonical, times, blend)
        if easing := self.easing:
            for path, time in zip(paths, times, strict=True):
                path[:] = easing.at(time).transform_points(path)
        return paths

    def holding(self, scene: "Scene") -> "Window":
        """Return a copy that shows this scene, given in the fit's coordinates, in place of the stored one."""
        window = copy(self)
        window._scene_override, window._cache = scene, PartCache()
        return window

    def renderer(self, backend: "Backend") -> "Scene | Player":
        """Return the object that draws this window on `backend`."""
        from endo4d.model.player import Player

        if backend == self.scene.backend:
            return self.scene
        return self._cache.get("player", self.folder, lambda: Player(self.scene, backend))

    def model_time(self, frame: float) -> float:
        """Return the scene's own time for a frame, clamped to the window's ends."""
        times, (before, after, fraction) = self.record.times, bracket_time(self.record.frames, frame)
        return times[before] + fraction * (times[after] - times[before])

    def pose(self, frame: float) -> Float[np.ndarray, "4 4"]:
        """Return the camera-to-world matrix in the run's world, interpolated between frames."""
        poses, (before, after, fraction) = self.record.world_from_camera, bracket_time(self.record.frames, frame)
        pose = interpolate_pose(np.array(poses[before]), np.array(poses[after]), fraction)
        pose = self.placement.transform_poses(pose)
        return self.easing.at(self.model_time(frame)).transform_poses(pose) if self.easing else pose

    @property
    def _splats(self) -> MovingSplats | None:
        """The moving Gaussians without PyTorch; None if only the `scene` can say where they are."""

        def read() -> MovingSplats | None:
            if self._scene_override or self.stored.has_field:
                return None
            splats = self.stored.splats(self.motion, self.placement)
            return replace(splats, rest=self._correct_sizes(splats.rest))

        return self._cache.get("splats", self.folder, read)

    def _correct_depth(self, table: MotionTable) -> MotionTable:
        """Return the table with its nodes moved along the endoscope's rays, if the window was `rescaled`."""
        if not self._log_ratios:
            return table
        relative_changes = np.expm1(self._log_ratios(table.places)).astype(np.float32)[:, None]
        camera_positions = self.placement.transform_poses(np.array(self.record.world_from_camera))[:, :3, 3]
        camera_positions = np.column_stack(
            [np.interp(table.timeline.times, self.record.times, axis) for axis in camera_positions.T]
        )
        rays = table.places + table.offsets - camera_positions[:, None].astype(np.float32)
        return replace(table, offsets=table.offsets + relative_changes * rays)

    def _correct_sizes(self, rows: RowArray) -> RowArray:
        """Scale the Gaussians with the correction of their depth, so that they cover the same pixels."""
        if self._log_ratios:
            rows = rows.copy()
            rows[:, LOG_SCALE] += self._log_ratios(rows[:, MEAN])[:, None]
        return rows

    def _read_scene(self) -> "Scene":
        from endo4d.model.transforming import transform_scene
        from endo4d.runs.saved import read_scene

        scene = transform_scene(self._scene_override or read_scene(self.stored), self.placement)
        if self._log_ratios and scene.skin:
            rows, offsets = self._correct_sizes(scene.rows.numpy()), scene.rows.new_tensor(self.motion.offsets)
            scene = replace(
                scene, rows=scene.rows.new_tensor(rows), motion=self.motion, skin=replace(scene.skin, changes=offsets)
            )
        return replace(scene, easing=self.easing) if self.easing else scene

    def _read_motion(self) -> MotionTable:
        if not self._scene_override and (table := self.stored.motion()):
            return self._correct_depth(table.transform(self.placement))
        from endo4d.runs.saved import tabulate_field
        from endo4d.train.baking import get_motion_table

        times = self.record.times
        return (
            get_motion_table(self._scene_override, times)
            if self._scene_override
            else tabulate_field(self.stored, times)
        ).transform(self.placement)
