"""Drawing a finished scene on a GPU."""

from collections.abc import Callable
from threading import Lock

import numpy as np
import torch
from jaxtyping import UInt8
from torch import Tensor

from endo4d.backends.gaussians import ImagePlanes, pack_view
from endo4d.backends.interface import Backend
from endo4d.backends.pair_buffer import PairBuffer
from endo4d.backends.replay import Feed, Replay
from endo4d.backends.rows import srgb8_on_device
from endo4d.geometry.camera import Camera
from endo4d.model.scene import Marked, Scene

_ONE_AT_A_TIME = Lock()  # a graph has one feed and one result, and a viewer has a thread per browser
_KEPT_GRAPHS = 8  # each browser has its own size, and may draw both colour and depth


class Player:
    """`Scene.render` and `Scene.draw`, on a copy that stays on the device."""

    def __init__(self, scene: Scene, backend: Backend) -> None:
        self._scene, self._buffer = scene.on(backend), PairBuffer(backend.device)
        self._replay: Replay[Tensor] = Replay(backend.device, graphed=backend.graphed, kept=_KEPT_GRAPHS)

    def render(self, time: float, camera: Camera) -> ImagePlanes:
        return self._image(time, camera, torch.Tensor.detach)

    def draw(self, time: float, camera: Camera, marked: Marked = None) -> UInt8[np.ndarray, "row col 3"]:
        return self._image(time, camera, srgb8_on_device, marked).numpy()

    @torch.no_grad()
    def _image(
        self, time: float, camera: Camera, develop: Callable[[ImagePlanes], Tensor], marked: Marked = None
    ) -> Tensor:
        scene, buffer = self._scene, self._buffer

        def work(feed: Feed) -> Tensor:
            render = scene.backend.replayable_renderer(feed["view"], buffer)
            return develop(render(scene.rows_of(feed), scene.harmonics, camera, coverage_floor=scene.coverage_floor))

        arrays = scene.view_inputs(time, camera, marked) | {"view": pack_view(camera)}
        device = scene.backend.device  # a new thread starts on the first GPU; -1 changes nothing
        with _ONE_AT_A_TIME, torch.cuda.device(device.index if device.type == "cuda" else -1):
            while True:
                image = self._replay((develop, camera.width, camera.height, buffer.size), arrays, work).cpu()
                if not buffer.adjust():
                    return image
