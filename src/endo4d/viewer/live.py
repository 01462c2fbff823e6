"""What the viewer shows of a live run, apart from any browser."""

from collections import deque
from dataclasses import dataclass
from itertools import count
from typing import Literal

import cv2
import numpy as np
import torch
from jaxtyping import Float

from endo4d.backends.cpu.backend import CPU
from endo4d.backends.gaussians import COLOR, COVERAGE, DEPTH, Rows
from endo4d.backends.threads import one_torch_thread
from endo4d.data.lens import to_stored
from endo4d.data.provenance import UNIT_WORDS
from endo4d.geometry.camera import Camera
from endo4d.imaging.legends import RgbImage, labelled
from endo4d.imaging.sampling import resize, size_within
from endo4d.model.splats import LIVE_COVERAGE_FLOOR, round_rows
from endo4d.pipeline.live.answer import LiveFrame, measure_distance
from endo4d.pipeline.live.engine import MAX_LIVE_POINTS, LiveEngine, Shown
from endo4d.viewer.trails import POINT_COLORS, SUBPIXEL_BITS, fixed_point

LiveLayer = Literal["video", "model"]
_SIDE = 640
_OTHER_POINTS = 255, 255, 255


@dataclass(frozen=True)
class LiveView:
    layer: LiveLayer
    canvas: tuple[int, int]
    pose: tuple[float, ...]
    """See `ViewState`."""

    @property
    def is_turned(self) -> bool:
        return not np.allclose(np.reshape(self.pose, (4, 4)), np.eye(4), atol=1e-3)


class LiveStage:
    """The live loop hands it each answer and takes its clicks; tabs draw the newest answer."""

    def __init__(self) -> None:
        self.newest: Shown | None = None
        self.status = "Waiting for the first frame."
        self._clicks: deque[tuple[Float[np.ndarray, "2"], list[str]]] = deque()
        self._numbers = count(1)

    def show(self, shown: Shown, rate: float, dropped: int) -> None:
        answer, self.newest = shown.answer, shown
        self.status = f"Live: frame {answer.frame}, {rate:.0f} FPS" + f", {dropped} dropped" * bool(dropped)
        self.status += f". Lengths are {UNIT_WORDS[answer.unit]}."

    def hand_clicks_to(self, engine: LiveEngine) -> None:
        while self._clicks and engine.position is not None and len(engine.names) < MAX_LIVE_POINTS:
            pixel, picks = self._clicks.popleft()
            name = next(name for number in self._numbers if (name := f"click {number}") not in engine.names)
            engine.add_points([name], pixel[None], np.array([engine.position]))
            picks[:] = [*picks, name] if len(picks) < 2 else [name]

    def click(self, view: LiveView, at: tuple[float, float], picks: list[str]) -> None:
        """`at` is in shares of the canvas. The point's name joins `picks` once it has started."""
        if (shown := self.newest) is None or shown.answer.fault:
            return
        camera, endoscope = _camera(shown, view), shown.answer.camera
        pixel, depth = np.multiply(at, (camera.width, camera.height)) - 0.5, 1.0
        if view.is_turned:
            x, y = np.rint(pixel).astype(int).clip(0, (camera.width - 1, camera.height - 1))
            with torch.no_grad(), one_torch_thread():
                drawn = CPU.render(*_gaussians(shown), camera, coverage_floor=LIVE_COVERAGE_FLOOR)[:, y, x]
            if drawn[COVERAGE] < 0.1:
                return
            depth = float(drawn[DEPTH])
        else:
            camera = camera.moved_to(endoscope.world_from_camera)
        pixel, distance = endoscope.project(camera.unproject(pixel, np.array(depth)))
        x, y = np.rint(pixel).astype(int).clip(0, (endoscope.width - 1, endoscope.height - 1))
        in_sight = not view.is_turned or distance < 1.05 * (shown.answer.depth[y, x] or np.inf)
        if endoscope.contains(pixel, distance) and in_sight:
            self._clicks.append((to_stored(shown.eye, endoscope, pixel), picks))

    def image(self, shown: Shown, view: LiveView, picks: list[str]) -> RgbImage:
        answer, camera = shown.answer, _camera(shown, view)
        if view.layer == "model" or view.is_turned:
            with torch.no_grad():
                image = CPU.draw(*_gaussians(shown), camera, coverage_floor=LIVE_COVERAGE_FLOOR).copy()
        else:
            image, lens = np.zeros((camera.height, camera.width, 3), np.uint8), _lens(answer)
            left, top = (camera.width - lens.width) // 2, (camera.height - lens.height) // 2
            image[top : top + lens.height, left : left + lens.width] = resize(shown.color, lens.width, lens.height)
        places, mine = fixed_point(camera, answer.positions), _indices(answer, picks)
        for index in np.flatnonzero(answer.state != "outside").tolist():
            color = POINT_COLORS[mine.index(index)] if index in mine else _OTHER_POINTS
            radius, thickness = (5 if index in mine else 2) << SUBPIXEL_BITS, -1 if answer.state[index] == "seen" else 1
            cv2.circle(image, places[index].tolist(), radius, color, thickness, cv2.LINE_AA, SUBPIXEL_BITS)
        if len(mine) == 2 and (answer.state[mine] != "outside").all():
            cv2.polylines(image, [places[mine]], False, _OTHER_POINTS, 1, cv2.LINE_AA, SUBPIXEL_BITS)
        return labelled(image // 2, f"not seen: {answer.fault}") if answer.fault else image


def reading(answer: LiveFrame, picks: list[str]) -> list[str]:
    """The picked points' states, and the distance between two."""
    mine = _indices(answer, picks)
    lines = [f"{answer.names[index]}: {answer.state[index]}" for index in mine]
    if len(mine) == 2:
        length, error = measure_distance(answer, *mine)
        caveat = "" if (answer.state[mine] == "seen").all() else " (a guess: not both are seen)"
        lines.append(f"Distance: {length:.4g} ± {error:.2g} {answer.unit}{caveat}")
    return lines


def _indices(answer: LiveFrame, picks: list[str]) -> list[int]:
    return [answer.names.index(name) for name in picks[:] if name in answer.names]


def _lens(answer: LiveFrame) -> Camera:
    return answer.camera.resized(*size_within((answer.camera.height, answer.camera.width), _SIDE))


def _camera(shown: Shown, view: LiveView) -> Camera:
    """In the canvas's shape, with the endoscope's whole image in its middle."""
    lens, pose = _lens(shown.answer), np.reshape(view.pose, (4, 4)).copy()
    shape = float(np.clip(view.canvas[0] / view.canvas[1], 0.2, 5))
    width, height = max(round(lens.height * shape), lens.width), max(round(lens.width / shape), lens.height)
    pose[:3, 3] *= shown.distance
    centre = lens.cx + (width - lens.width) // 2, lens.cy + (height - lens.height) // 2
    return Camera(width, height, lens.fx, lens.fy, *centre, lens.world_from_camera @ pose)


def _gaussians(shown: Shown) -> tuple[Rows, torch.Tensor]:
    rows = round_rows(np.empty((0, 3)), np.empty(0))
    if model := shown.model:
        parts = model.means(), model.gaussians.sizes, model.gaussians.colors / np.float32(255)
        means, sizes, colors = (each.compress(model.gaussians.alive, 0) for each in parts)
        rows = round_rows(means, sizes)
        rows[:, COLOR] = colors
    return torch.from_numpy(rows), torch.empty(len(rows), 3, 0)
