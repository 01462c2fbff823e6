"""One scene of a run, with its frames and cameras, in the run's world. What is large is read on demand."""

from collections import OrderedDict
from collections.abc import Callable
from copy import copy
from dataclasses import replace
from pathlib import Path
from threading import RLock
from typing import Any, TypeVar

import numpy as np
from jaxtyping import Float
from numpy.typing import ArrayLike

from endo4d.backends.cpu.backend import CPU
from endo4d.backends.interface import Backend
from endo4d.geometry.rotation import pose_between
from endo4d.geometry.similarity import Easing, Similarity
from endo4d.model.placing import placed
from endo4d.model.player import Player
from endo4d.model.scene import Scene
from endo4d.runs.anchoring import ANCHORING, Anchoring
from endo4d.runs.masks import Masks
from endo4d.runs.record import CHECKPOINT, MODEL, Record
from endo4d.runs.saved import read_scene

Part = TypeVar("Part")
_KEPT = {"scene": 2, "player": 2, "masks": 3, "anchoring": 8, "sketch": 32}  # a seam draws two scenes
_SKETCH_GAUSSIANS = 4000


class PartCache:
    """The parts of a run's windows that were used last."""

    def __init__(self) -> None:
        self._kept: dict[str, OrderedDict[Path, Any]] = {kind: OrderedDict() for kind in _KEPT}
        self._lock = RLock()

    def get(self, kind: str, folder: Path, make: Callable[[], Part]) -> Part:
        with self._lock:
            if folder not in (kept := self._kept[kind]):
                if len(kept) == _KEPT[kind]:
                    kept.popitem(last=False)
                kept[folder] = make()
            kept.move_to_end(folder)
            return kept[folder]


class Window:
    placement: Similarity
    """From the frame that it was fitted in to the run's."""
    stretch: int
    """Windows of one stretch share frames. Between stretches, nothing is known of how the camera moved."""

    def __init__(self, folder: Path, record: Record, cache: PartCache) -> None:
        self.folder, self.record, self._cache = folder, record, cache
        self.frames, self.finished = np.array(record.frames), (folder / MODEL).exists()
        self.is_anchored = self.finished and (folder / ANCHORING).exists()
        self.placement, self.stretch = Similarity(), 0
        self.easing: Easing | None = None
        """See `Scene.easing`. It moves the cameras too."""
        self.held: Scene | None = None
        """Takes the place of the scene on disk."""

    @property
    def model_file(self) -> Path:
        """The fit may have ended since this was opened."""
        return self.folder / (MODEL if (self.folder / MODEL).exists() else CHECKPOINT)

    @property
    def scene(self) -> Scene:
        return self.held or self._cache.get("scene", self.folder, self._read)

    @property
    def sketch(self) -> Scene:
        """The whole field, on a few large Gaussians without curves. It is small, and quick to read."""
        return self._cache.get(
            "sketch", self.folder, lambda: (self.held or self._read(curves=False)).thinned(_SKETCH_GAUSSIANS)
        )

    @property
    def masks(self) -> Masks:
        return self._cache.get("masks", self.folder, lambda: Masks.read(self.folder))

    @property
    def anchoring(self) -> Anchoring:
        """Only if it `is_anchored`."""
        return self._cache.get("anchoring", self.folder, lambda: Anchoring.read(self.folder))

    def correction(
        self, canonical: Float[np.ndarray, "n 3"], frames: ArrayLike
    ) -> Float[np.ndarray, "time n 3"] | float:
        """What takes points from where the field carries them to where the anchored tracks had them."""
        if not self.is_anchored or self.record.is_live:
            return 0.0
        times, by = [self.model_time(frame) for frame in np.asarray(frames)], self.placement
        if by.changes_nothing:
            return self.anchoring.correction(canonical, times)
        own = (canonical - by.motion[:3, 3]) @ by.rotation / by.scale
        return by.scale * self.anchoring.correction(own, times) @ by.rotation.T

    def holding(self, scene: Scene) -> "Window":
        """A copy with a scene that is in the frame it is fitted in."""
        window = copy(self)
        window.held, window._cache = self._placed(scene), PartCache()
        return window

    def renderer(self, backend: Backend) -> Scene | Player:
        """What draws this window on `backend`."""
        if backend == CPU:
            return self.scene
        return self._cache.get("player", self.folder, lambda: Player(self.scene, backend))

    def model_time(self, frame: float) -> float:
        """Past the window's ends, those hold."""
        return float(np.interp(frame, self.frames, self.record.times))

    def pose(self, frame: float) -> Float[np.ndarray, "4 4"]:
        poses, index = self.record.world_from_camera, float(np.interp(frame, self.frames, range(len(self.frames))))
        before, after = np.array(poses[int(index)]), np.array(poses[min(int(index) + 1, len(poses) - 1)])
        pose = self.placement.of_poses(pose_between(before, after, index % 1))
        return self.easing.at(self.model_time(frame)).of_poses(pose) if self.easing else pose

    def _read(self, curves: bool = True) -> Scene:
        return self._placed(read_scene(self.model_file, curves=curves)[0])

    def _placed(self, scene: Scene) -> Scene:
        scene = placed(scene, self.placement)
        return replace(scene, easing=self.easing) if self.easing else scene
