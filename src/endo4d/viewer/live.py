"""Draw a live run, and pass clicked points to its tracker. Nothing here talks to a browser; `LiveSession` does.

A `picks` list names the points that one tab has clicked. Each two in a row are a pair, whose distance is shown.
"""

from collections import deque
from collections.abc import Callable
from itertools import count

import numpy as np
import torch
from jaxtyping import Float

from endo4d.backends.cpu.backend import CPU
from endo4d.backends.gaussians import COLOR, COVERAGE, DEPTH, Rows
from endo4d.backends.threads import limit_torch_threads
from endo4d.data.lens import pinhole_to_stored
from endo4d.data.provenance import UNIT_WORDS
from endo4d.errors import Endo4dError
from endo4d.geometry.camera import Camera
from endo4d.imaging.sampling import limit_size
from endo4d.model.options import MODEL
from endo4d.model.splats import make_isotropic_rows
from endo4d.pipeline.live.answer import LiveFrame, measure_distance
from endo4d.pipeline.live.engine import LiveEngine, LiveSnapshot
from endo4d.viewer.marks import MAX_MARKS, Mark
from endo4d.viewer.messages import Gesture, Pane, ViewState
from endo4d.viewer.options import VIEWER
from endo4d.viewer.panes import build_pane_camera, is_viewpoint_moved, pad_frame
from endo4d.viewer.tab import Marker, PaneImage, Picture
from endo4d.viewer.trails import POINT_COLORS, WHITE, draw_line, project_to_pane


class LiveDisplay:
    """The state that the live loop and the tabs share: the newest result, and the tabs' queued requests."""

    def __init__(self, groups: dict[str, str]) -> None:
        """`groups` maps the name of each point that was given at the start to its group."""
        self._groups = groups
        self.newest: LiveSnapshot | None = None
        self.status = "Waiting for the first frame."
        self._requests: deque[Callable[[LiveEngine], None]] = deque()
        self._starts: dict[str, Mark] = {}
        self._numbers = count(1)

    def show(self, shown: LiveSnapshot, rate: float, dropped: int) -> None:
        """Publish the newest frame's result, with the frame rate and the count of dropped frames."""
        answer, self.newest = shown.answer, shown
        self.status = f"Live: frame {answer.frame}, {rate:.0f} FPS" + f", {dropped} dropped" * bool(dropped)
        self.status += f". Lengths are {UNIT_WORDS[answer.unit]}."
        for index in range(len(self._starts), len(answer.names)):
            (x, y), name = answer.pixels[index].round(2).tolist(), answer.names[index]
            self._starts[name] = Mark(name, answer.frame, x, y, self._groups.get(name, name))

    def hand_requests_to(self, engine: LiveEngine) -> None:
        """Add and remove the points that tabs have asked for. Only the live loop's thread may change the engine."""
        while self._requests:
            self._requests.popleft()(engine)

    def add_point(
        self, frame: int, pixel: Float[np.ndarray, "2"], picks: list[str], refuse: Callable[[str], None]
    ) -> None:
        """Queue a request to track this pixel of a past frame. The point's name joins `picks` once tracking starts."""

        def start(engine: LiveEngine) -> None:
            name = next(name for number in self._numbers if (name := f"click {number}") not in engine.names)
            try:
                engine.add_late_point(name, pixel, frame)
                picks.append(name)
            except Endo4dError as error:
                refuse(str(error))

        self._requests.append(start)

    def remove_points(self, picks: list[str], names: Callable[[], list[str]]) -> None:
        """Queue the removal of those `picks` that `names` returns, which is called once earlier clicks are added."""

        def stop(engine: LiveEngine) -> None:
            engine.remove_points(gone := set(names()) & set(picks))
            picks[:] = [name for name in picks if name not in gone]
            self._starts = {name: mark for name, mark in self._starts.items() if name not in gone}

        self._requests.append(stop)

    def list_marks(self, picks: list[str]) -> list[Mark]:
        """Return each point's first position, for viewing the saved run. Each pair of `picks` becomes a group."""
        picked = [self._starts[name] for name in picks if name in self._starts]
        picked = [mark._replace(group=f"clicks {index // 2 + 1}") for index, mark in enumerate(picked)]
        return [*(mark for name, mark in self._starts.items() if name not in picks), *picked][-MAX_MARKS:]


def find_clicked_pixel(shown: LiveSnapshot, view: ViewState, gesture: Gesture) -> Float[np.ndarray, "2"]:
    """Return the pixel, in the stored frame that was on the screen, of the tissue that was clicked."""
    if shown.answer.fault:
        raise Endo4dError("That frame", f"cannot be used ({shown.answer.fault})", "click in another")
    camera, endoscope, depth = _find_camera(shown, view, gesture.pane), shown.answer.camera, 1.0
    pixel = np.multiply(gesture.places[-1], (camera.width, camera.height)) - 0.5
    if is_off_axis := gesture.pane == "model" and is_viewpoint_moved(view):
        x, y = np.rint(pixel).astype(int).clip(0, (camera.width - 1, camera.height - 1))
        with torch.no_grad(), limit_torch_threads():
            drawn = CPU.render(*_build_gaussians(shown), camera, coverage_floor=MODEL.growing.coverage_floor)[:, y, x]
        depth = float(drawn[DEPTH]) if drawn[COVERAGE] > 0.1 else -1.0
    pixel, distance = endoscope.project(camera.unproject(pixel, np.array(depth)))
    x, y = np.rint(pixel).astype(int).clip(0, (endoscope.width - 1, endoscope.height - 1))
    is_occluded = is_off_axis and distance > 1.05 * (shown.answer.depth[y, x] or np.inf)
    if depth < 0 or is_occluded or not endoscope.contains(pixel, distance):
        raise Endo4dError("That place", "shows no tissue that the endoscope faces", "click on such tissue")
    return pinhole_to_stored(shown.eye, endoscope, pixel)


def draw_live(shown: LiveSnapshot, view: ViewState, picks: list[str]) -> Picture:
    """Return the requested panes, with a marker for every point and a line between each pair of `picks`."""
    answer, panes, picked = shown.answer, {}, _find_indices(shown.answer, picks)
    inside = answer.state != "outside"
    marked = [*picked, *np.setdiff1d(np.arange(len(inside)), picked)[: VIEWER.live.max_markers].tolist()]
    for pane in view.panes:
        camera = _find_camera(shown, view, pane)
        if pane == "model":
            with torch.no_grad():
                image = CPU.draw(*_build_gaussians(shown), camera, coverage_floor=MODEL.growing.coverage_floor).copy()
        else:
            image = pad_frame(shown.color, answer.camera, camera)
        for pair in _pair_up(picked):
            if inside[pair].all():
                draw_line(image, camera, answer.positions[pair], WHITE, is_closed=False)
        markers = [
            Marker(
                answer.names[index], position, color, bool(answer.state[index] == "seen"), "fixed", order < len(picked)
            )
            for order, (index, position) in enumerate(
                zip(marked, project_to_pane(camera, answer.positions[marked]), strict=True)
            )
            if inside[index]
            for color in [POINT_COLORS[order % len(POINT_COLORS)] if order < len(picked) else WHITE]
        ]
        panes[pane] = PaneImage(image // 2 if answer.fault else image, "Model" if pane == "model" else "Video", markers)
    return Picture(answer.frame, panes, alert=answer.fault and f"Not seen: {answer.fault}")


def describe_live_points(answer: LiveFrame, picks: list[str]) -> list[str]:
    """Return lines of text with the distance between each pair of `picks`, and each point's state."""
    picked, lines = _find_indices(answer, picks), []
    for pair in _pair_up(picked)[::-1]:
        (length, error), names = measure_distance(answer, *pair), " to ".join(answer.names[index] for index in pair)
        caveat = "" if (answer.state[pair] == "seen").all() else " (a guess: not both are seen)"
        lines.append(f"Distance, {names}: {length:.4g} ± {error:.2g} {answer.unit}{caveat}")
    return lines + ["; ".join(f"{answer.names[index]}: {answer.state[index]}" for index in picked)] * bool(picked)


def _find_indices(answer: LiveFrame, picks: list[str]) -> list[int]:
    return [answer.names.index(name) for name in picks if name in answer.names]


def _pair_up(indices: list[int]) -> list[list[int]]:
    return [indices[first : first + 2] for first in range(0, len(indices) - 1, 2)]


def _find_camera(shown: LiveSnapshot, view: ViewState, pane: Pane) -> Camera:
    camera = shown.answer.camera
    lens = camera.resized(*limit_size((camera.height, camera.width), VIEWER.live.max_side_px))
    return build_pane_camera(lens, view, shown.distance if pane == "model" else None)


def _build_gaussians(shown: LiveSnapshot) -> tuple[Rows, torch.Tensor]:
    rows = make_isotropic_rows(np.empty((0, 3)), np.empty(0))
    if model := shown.model:
        parts = model.means(), model.gaussians.sizes, model.gaussians.colors / np.float32(255)
        means, sizes, colors = (each.compress(model.gaussians.alive, 0) for each in parts)
        rows = make_isotropic_rows(means, sizes)
        rows[:, COLOR] = colors
    return torch.from_numpy(rows), torch.empty(len(rows), 3, 0)
