"""From a gesture on the viewer's picture to a frame and pixels of the source, as a point file has them."""

import numpy as np
from jaxtyping import Bool, Float

from endo4d.errors import Endo4dError
from endo4d.estimate.tracks.states import SEEN
from endo4d.geometry.camera import Camera
from endo4d.imaging.sampling import lands_on
from endo4d.measurement.material import Material
from endo4d.measurement.surface import is_simple
from endo4d.measurement.visible_surface import VisibleSurface
from endo4d.runs.fitted import FittedRun
from endo4d.viewer.messages import Gesture, ViewState
from endo4d.viewer.panes import is_turned
from endo4d.viewer.stage import Stage

Pixels = Float[np.ndarray, "n 2"]

_TRIED_FRAMES = 4
_SAME_PLACE = 0.01  # of the tissue's distance
_STROKE_STEP, _MOST_STROKE_POINTS = 16, 32  # the first is in CSS pixels


def pick_pixel(stage: Stage, view: ViewState, gesture: Gesture) -> tuple[int, Float[np.ndarray, "2"]]:
    """Return the whole frame nearest the picture's, and the pixel in it where the gesture ended."""
    frame, pixels, shown = _to_source(stage, view, gesture, np.array(gesture.places[-1:]))
    if not shown[0]:
        raise Endo4dError("That place", f"is not in the endoscope's view in frame {frame}", "choose one that is")
    return frame, pixels[0]


def pick_tissue(stage: Stage, view: ViewState, gesture: Gesture) -> tuple[int, Float[np.ndarray, "2"]]:
    """Do as `pick_pixel`, but look in other frames for tissue of the model that the endoscope does not face now."""
    run, shares = stage.run, np.array(gesture.places[-1:])
    frame, pixels, shown = _to_source(stage, view, gesture, shares)
    if shown[0]:
        return frame, pixels[0]
    material, drawn = _find_material(run, view.frame, stage.camera(view, "model"), shares)
    if gesture.pane == "source" or not drawn[0]:
        raise Endo4dError("That place", "shows no tissue", "click on the tissue")
    seen = (stage.maps.visibility.states(material.at(run.frames)) == SEEN) & ~material.lost(run.frames)
    for other in sorted(run.frames[seen[:, 0]].tolist(), key=lambda each: abs(each - frame))[:_TRIED_FRAMES]:
        pixels, shown = _project_faced(run, material, other)
        if shown[0]:
            return other, pixels[0]
    raise Endo4dError("That tissue", "is not in the endoscope's view in any frame", "pick tissue that it faces")


def pick_stroke(stage: Stage, view: ViewState, gesture: Gesture) -> tuple[int, Pixels]:
    """Return a frame, and evenly spaced pixels along a line or round a region that was drawn by hand."""
    stroke = np.array(gesture.places)
    reached = np.append(0, np.linalg.norm(np.diff(stroke * view.canvas, axis=0), axis=1).cumsum())
    count = int(np.clip(reached[-1] / _STROKE_STEP + 1, 2 if gesture.type == "line" else 8, _MOST_STROKE_POINTS))
    shares = np.column_stack([np.interp(np.linspace(0, reached[-1], count), reached, axis) for axis in stroke.T])
    frame, pixels, shown = _to_source(stage, view, gesture, shares)
    if not (shown[0] and shown[-1] and shown.mean() > 0.8):  # a few may fall on a step in depth
        raise Endo4dError("That stroke", "leaves the tissue that the endoscope faces", "draw it within that")
    pixels = pixels[shown].round(2)
    if gesture.type == "line":
        return frame, pixels
    for kept in range(len(pixels), 2 * len(pixels) // 3, -1):  # a hand overshoots the start
        if is_simple(pixels[:kept]):
            return frame, pixels[:kept]
    raise Endo4dError("That stroke", "encloses nothing or crosses itself", "draw once round the region")


def _to_source(
    stage: Stage, view: ViewState, gesture: Gesture, shares: Pixels
) -> tuple[int, Pixels, Bool[np.ndarray, " n"]]:
    """Return the frame, the stored pixels, and which of them the endoscope shows."""
    run, camera = stage.run, stage.camera(view, gesture.pane)
    frame = int(run.frames[run.nearest(view.frame)])
    if gap := run.gap_at(frame):
        raise Endo4dError(f"Frame {frame}", f"is not fitted ({gap.reason})", "pick in another")
    if gesture.pane == "model" and (view.frame != frame or is_turned(view)):
        material, drawn = _find_material(run, view.frame, camera, shares)
        pixels, shown = _project_faced(run, material, frame)
        return frame, pixels, shown & drawn
    rays = camera.unproject(shares * (camera.width, camera.height) - 0.5, np.ones(len(shares)))
    return frame, *_project(run, rays, frame)


def _find_material(
    run: FittedRun, time: float, camera: Camera, shares: Pixels
) -> tuple[Material, Bool[np.ndarray, " n"]]:
    visible, pixels = VisibleSurface(run, time, camera), shares * (camera.width, camera.height) - 0.5
    return visible.material(pixels), lands_on(visible.drawn(), pixels)


def _project(run: FittedRun, places: Float[np.ndarray, "n 3"], frame: int) -> tuple[Pixels, Bool[np.ndarray, " n"]]:
    pixels, depths = (camera := run.camera(frame)).project(places)
    stored = run.to_stored(pixels)
    return stored, camera.contains(pixels, depths) & camera.contains(stored, depths)


def _project_faced(run: FittedRun, material: Material, frame: int) -> tuple[Pixels, Bool[np.ndarray, " n"]]:
    """Do as `_project`, but tissue that lies behind other tissue is not shown."""
    visible, places = VisibleSurface(run, frame), material.at([frame])[0]
    (pixels, depths), (stored, inside) = visible.camera.project(places), _project(run, places, frame)
    return stored, inside & (np.linalg.norm(visible.surface(pixels) - places, axis=1) < _SAME_PLACE * depths)
