"""What the viewer shows of a live run, and the points that its tabs ask for, apart from any browser."""

from collections import deque
from collections.abc import Callable
from itertools import count

import numpy as np
import torch
from jaxtyping import Float

from endo4d.backends.cpu.backend import CPU
from endo4d.backends.gaussians import COLOR, COVERAGE, DEPTH, Rows
from endo4d.backends.threads import one_torch_thread
from endo4d.data.lens import to_stored
from endo4d.data.provenance import UNIT_WORDS
from endo4d.errors import Endo4dError
from endo4d.geometry.camera import Camera
from endo4d.imaging.sampling import size_within
from endo4d.model.splats import LIVE_COVERAGE_FLOOR, round_rows
from endo4d.pipeline.live.answer import LiveFrame, measure_distance
from endo4d.pipeline.live.engine import LiveEngine, Shown
from endo4d.viewer.marks import MAX_MARKS, Mark
from endo4d.viewer.messages import Gesture, Pane, ViewState
from endo4d.viewer.panes import fit_camera, is_turned, pad_frame
from endo4d.viewer.tab import Marker, PaneImage, Picture
from endo4d.viewer.trails import POINT_COLORS, WHITE, draw_line, to_shares

_SIDE = 640
_MOST_MARKERS = 1000  # of the points that no tab clicked; a browser is slow with more


class LiveStage:
    """The live loop hands it each answer and takes its requests; tabs draw the newest answer."""

    def __init__(self, groups: dict[str, str]) -> None:
        """`groups` has those of the points that were given, by name."""
        self._groups = groups
        self.newest: Shown | None = None
        self.status = "Waiting for the first frame."
        self._requests: deque[Callable[[LiveEngine], None]] = deque()
        self._starts: dict[str, Mark] = {}
        self._numbers = count(1)

    def show(self, shown: Shown, rate: float, dropped: int) -> None:
        answer, self.newest = shown.answer, shown
        self.status = f"Live: frame {answer.frame}, {rate:.0f} FPS" + f", {dropped} dropped" * bool(dropped)
        self.status += f". Lengths are {UNIT_WORDS[answer.unit]}."
        for index in range(len(self._starts), len(answer.names)):
            (x, y), name = answer.pixels[index].round(2).tolist(), answer.names[index]
            self._starts[name] = Mark(name, answer.frame, x, y, self._groups.get(name, name))

    def hand_requests_to(self, engine: LiveEngine) -> None:
        """Start and stop the points that tabs have asked for. Only the live loop's thread may change the engine."""
        while self._requests:
            self._requests.popleft()(engine)

    def add_point(
        self, frame: int, pixel: Float[np.ndarray, "2"], picks: list[str], refuse: Callable[[str], None]
    ) -> None:
        """Follow the tissue at this pixel of a frame that has passed. Its name joins `picks` once it has started."""

        def start(engine: LiveEngine) -> None:
            name = next(name for number in self._numbers if (name := f"click {number}") not in engine.names)
            try:
                engine.add_late_point(name, pixel, frame)
                picks.append(name)
            except Endo4dError as error:
                refuse(str(error))

        self._requests.append(start)

    def remove_points(self, picks: list[str], names: Callable[[], list[str]]) -> None:
        """Stop following the points of `picks` that `names` gives, once all earlier clicks have started."""

        def stop(engine: LiveEngine) -> None:
            engine.remove_points(gone := set(names()) & set(picks))
            picks[:] = [name for name in picks if name not in gone]
            self._starts = {name: mark for name, mark in self._starts.items() if name not in gone}

        self._requests.append(stop)

    def list_marks(self, picks: list[str]) -> list[Mark]:
        """Return the points where they started, for the saved run's viewer. Each two of `picks` are a group."""
        mine = [self._starts[name] for name in picks if name in self._starts]
        mine = [mark._replace(group=f"clicks {index // 2 + 1}") for index, mark in enumerate(mine)]
        return [*(mark for name, mark in self._starts.items() if name not in picks), *mine][-MAX_MARKS:]


def find_clicked_pixel(shown: Shown, view: ViewState, gesture: Gesture) -> Float[np.ndarray, "2"]:
    """Return the stored frame's pixel of the tissue that was clicked, in the frame that was on the screen."""
    if shown.answer.fault:
        raise Endo4dError("That frame", f"cannot be used ({shown.answer.fault})", "click in another")
    camera, endoscope, depth = _find_camera(shown, view, gesture.pane), shown.answer.camera, 1.0
    pixel = np.multiply(gesture.places[-1], (camera.width, camera.height)) - 0.5
    if from_aside := gesture.pane == "model" and is_turned(view):
        x, y = np.rint(pixel).astype(int).clip(0, (camera.width - 1, camera.height - 1))
        with torch.no_grad(), one_torch_thread():
            drawn = CPU.render(*_gaussians(shown), camera, coverage_floor=LIVE_COVERAGE_FLOOR)[:, y, x]
        depth = float(drawn[DEPTH]) if drawn[COVERAGE] > 0.1 else -1.0
    pixel, distance = endoscope.project(camera.unproject(pixel, np.array(depth)))
    x, y = np.rint(pixel).astype(int).clip(0, (endoscope.width - 1, endoscope.height - 1))
    is_covered = from_aside and distance > 1.05 * (shown.answer.depth[y, x] or np.inf)
    if depth < 0 or is_covered or not endoscope.contains(pixel, distance):
        raise Endo4dError("That place", "shows no tissue that the endoscope faces", "click on such tissue")
    return to_stored(shown.eye, endoscope, pixel)


def draw_live(shown: Shown, view: ViewState, picks: list[str]) -> Picture:
    """Return the panes that are asked for, with every point, and a line between each two of `picks`."""
    answer, panes, mine = shown.answer, {}, _indices(shown.answer, picks)
    inside = answer.state != "outside"
    marked = [*mine, *np.setdiff1d(np.arange(len(inside)), mine)[:_MOST_MARKERS].tolist()]
    for pane in view.panes:
        camera = _find_camera(shown, view, pane)
        if pane == "model":
            with torch.no_grad():
                image = CPU.draw(*_gaussians(shown), camera, coverage_floor=LIVE_COVERAGE_FLOOR).copy()
        else:
            image = pad_frame(shown.color, answer.camera, camera)
        for pair in _pairs(mine):
            if inside[pair].all():
                draw_line(image, camera, answer.positions[pair], WHITE, is_closed=False)
        markers = [
            Marker(answer.names[index], place, color, bool(answer.state[index] == "seen"), "fixed", order < len(mine))
            for order, (index, place) in enumerate(
                zip(marked, to_shares(camera, answer.positions[marked]), strict=True)
            )
            if inside[index]
            for color in [POINT_COLORS[order % len(POINT_COLORS)] if order < len(mine) else WHITE]
        ]
        panes[pane] = PaneImage(image // 2 if answer.fault else image, "Model" if pane == "model" else "Video", markers)
    return Picture(answer.frame, panes, alert=answer.fault and f"Not seen: {answer.fault}")


def read_live(answer: LiveFrame, picks: list[str]) -> list[str]:
    """Return the distance between each two picked points, and their states."""
    mine, lines = _indices(answer, picks), []
    for pair in _pairs(mine)[::-1]:
        (length, error), names = measure_distance(answer, *pair), " to ".join(answer.names[index] for index in pair)
        caveat = "" if (answer.state[pair] == "seen").all() else " (a guess: not both are seen)"
        lines.append(f"Distance, {names}: {length:.4g} ± {error:.2g} {answer.unit}{caveat}")
    return lines + ["; ".join(f"{answer.names[index]}: {answer.state[index]}" for index in mine)] * bool(mine)


def _indices(answer: LiveFrame, picks: list[str]) -> list[int]:
    return [answer.names.index(name) for name in picks if name in answer.names]


def _pairs(indices: list[int]) -> list[list[int]]:
    return [indices[first : first + 2] for first in range(0, len(indices) - 1, 2)]


def _find_camera(shown: Shown, view: ViewState, pane: Pane) -> Camera:
    camera = shown.answer.camera
    lens = camera.resized(*size_within((camera.height, camera.width), _SIDE))
    return fit_camera(lens, view, shown.distance if pane == "model" else None)


def _gaussians(shown: Shown) -> tuple[Rows, torch.Tensor]:
    rows = round_rows(np.empty((0, 3)), np.empty(0))
    if model := shown.model:
        parts = model.means(), model.gaussians.sizes, model.gaussians.colors / np.float32(255)
        means, sizes, colors = (each.compress(model.gaussians.alive, 0) for each in parts)
        rows = round_rows(means, sizes)
        rows[:, COLOR] = colors
    return torch.from_numpy(rows), torch.empty(len(rows), 3, 0)
