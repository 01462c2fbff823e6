"""Play back a finished scene on a GPU, replaying a recorded CUDA graph for each image where the back end can.

A graph needs fixed sizes, so the renderer's (splat, tile) pairs go in a `PairBuffer` that is resized between images.
"""

from collections.abc import Callable
from threading import Lock

import numpy as np
import torch
from jaxtyping import UInt8
from torch import Tensor

from endo4d.backends.gaussians import ImagePlanes, pack_view
from endo4d.backends.interface import Backend
from endo4d.backends.pair_buffer import PairBuffer
from endo4d.backends.replay import DeviceInputs, GraphReplay
from endo4d.backends.rows import to_srgb8_on_device
from endo4d.geometry.camera import Camera
from endo4d.model.options import MODEL
from endo4d.model.scene import GreyedMask, Scene

_GRAPH_LOCK = Lock()  # a graph has one set of inputs and one result, and a viewer has a thread per browser


class Player:
    """The equivalents of `Scene.render` and `Scene.draw`, on a copy of the scene that stays on the device."""

    def __init__(self, scene: Scene, backend: Backend) -> None:
        self._scene, self._buffer = scene.on(backend), PairBuffer(backend.device)
        self._replay: GraphReplay[Tensor] = GraphReplay(
            backend.device, graphed=backend.graphed, kept=MODEL.max_cached_graphs
        )

    def render(self, time: float, camera: Camera) -> ImagePlanes:
        """Return the image planes (colour, depth and coverage) at this time, on the CPU."""
        return self._render_and_convert(time, camera, torch.Tensor.detach)

    def draw(self, time: float, camera: Camera, marked: GreyedMask = None) -> UInt8[np.ndarray, "row col 3"]:
        """Return an 8-bit image at this time, with the `marked` Gaussians greyed."""
        return self._render_and_convert(time, camera, to_srgb8_on_device, marked).numpy()

    @torch.no_grad()
    def _render_and_convert(
        self, time: float, camera: Camera, convert: Callable[[ImagePlanes], Tensor], marked: GreyedMask = None
    ) -> Tensor:
        """Render, apply `convert` on the device, and copy the result back. Repeat if the pair buffer overflowed."""
        scene, buffer = self._scene, self._buffer

        def work(feed: DeviceInputs) -> Tensor:
            render = scene.backend.replayable_renderer(feed["view"], buffer)
            return convert(render(scene.rows_of(feed), scene.harmonics, camera, coverage_floor=scene.coverage_floor))

        arrays = scene.view_inputs(time, camera, marked) | {"view": pack_view(camera)}
        device = scene.backend.device  # a new thread starts on the first GPU; -1 changes nothing
        with _GRAPH_LOCK, torch.cuda.device(device.index if device.type == "cuda" else -1):
            while True:
                image = self._replay((convert, camera.width, camera.height, buffer.size), arrays, work).cpu()
                if not buffer.adjust():
                    return image
