"""Convert a gesture on the viewer's picture to a frame and pixels of the source, as a point file has them.

Those are stored pixels: positions in the source's own image, before undistortion or rectification.
"""

import numpy as np
from jaxtyping import Bool, Float

from endo4d.errors import Endo4dError
from endo4d.estimate.tracks.states import SEEN
from endo4d.geometry.camera import Camera
from endo4d.imaging.points import is_on_mask
from endo4d.measurement.material import Material
from endo4d.measurement.surface import is_simple_polygon
from endo4d.measurement.visible_surface import VisibleSurface
from endo4d.runs.fitted import FittedRun
from endo4d.viewer.messages import Gesture, ViewState
from endo4d.viewer.options import VIEWER
from endo4d.viewer.panes import is_viewpoint_moved
from endo4d.viewer.run_display import RunDisplay

Pixels = Float[np.ndarray, "n 2"]


def pick_pixel(display: RunDisplay, view: ViewState, gesture: Gesture) -> tuple[int, Float[np.ndarray, "2"]]:
    """Return the whole frame nearest to the picture's time, and the pixel in it where the gesture ended."""
    frame, pixels, is_visible = _to_source_pixels(display, view, gesture, np.array(gesture.places[-1:]))
    if not is_visible[0]:
        raise Endo4dError("That place", f"is not in the endoscope's view in frame {frame}", "choose one that is")
    return frame, pixels[0]


def pick_tissue(display: RunDisplay, view: ViewState, gesture: Gesture) -> tuple[int, Float[np.ndarray, "2"]]:
    """Return the clicked tissue's frame and pixel.

    If the endoscope does not see it now, use a nearby frame that does.
    """
    run, pane_positions = display.run, np.array(gesture.places[-1:])
    frame, pixels, is_visible = _to_source_pixels(display, view, gesture, pane_positions)
    if is_visible[0]:
        return frame, pixels[0]
    material, drawn = _find_material(run, view.frame, display.camera(view, "model"), pane_positions)
    if gesture.pane == "source" or not drawn[0]:
        raise Endo4dError("That place", "shows no tissue", "click on the tissue")
    seen = (display.maps.visibility.states(material.at(run.frames)) == SEEN) & ~material.lost(run.frames)
    for other in sorted(run.frames[seen[:, 0]].tolist(), key=lambda each: abs(each - frame))[
        : VIEWER.picking.fallback_frames
    ]:
        pixels, is_visible = _project_unoccluded(run, material, other)
        if is_visible[0]:
            return other, pixels[0]
    raise Endo4dError("That tissue", "is not in the endoscope's view in any frame", "pick tissue that it faces")


def pick_stroke(display: RunDisplay, view: ViewState, gesture: Gesture) -> tuple[int, Pixels]:
    """Return a frame, and evenly spaced pixels along a line or round a region that was drawn by hand."""
    stroke = np.array(gesture.places)
    arc_lengths = np.append(0, np.linalg.norm(np.diff(stroke * view.canvas, axis=0), axis=1).cumsum())
    count = int(
        np.clip(
            arc_lengths[-1] / VIEWER.picking.stroke_step_px + 1,
            2 if gesture.type == "line" else 8,
            VIEWER.picking.max_stroke_points,
        )
    )
    pane_positions = np.column_stack(
        [np.interp(np.linspace(0, arc_lengths[-1], count), arc_lengths, axis) for axis in stroke.T]
    )
    frame, pixels, is_visible = _to_source_pixels(display, view, gesture, pane_positions)
    if not (is_visible[0] and is_visible[-1] and is_visible.mean() > 0.8):  # a few may fall on a step in depth
        raise Endo4dError("That stroke", "leaves the tissue that the endoscope faces", "draw it within that")
    pixels = pixels[is_visible].round(2)
    if gesture.type == "line":
        return frame, pixels
    for kept in range(len(pixels), 2 * len(pixels) // 3, -1):  # a hand overshoots the start
        if is_simple_polygon(pixels[:kept]):
            return frame, pixels[:kept]
    raise Endo4dError("That stroke", "encloses nothing or crosses itself", "draw once round the region")


def _to_source_pixels(
    display: RunDisplay, view: ViewState, gesture: Gesture, pane_positions: Pixels
) -> tuple[int, Pixels, Bool[np.ndarray, " n"]]:
    """Return the nearest whole frame, these pane positions as its stored pixels, and which the endoscope sees."""
    run, camera = display.run, display.camera(view, gesture.pane)
    frame = int(run.frames[run.nearest(view.frame)])
    if gap := run.gap_at(frame):
        raise Endo4dError(f"Frame {frame}", f"is not fitted ({gap.reason})", "pick in another")
    if gesture.pane == "model" and (view.frame != frame or is_viewpoint_moved(view)):
        material, drawn = _find_material(run, view.frame, camera, pane_positions)
        pixels, is_visible = _project_unoccluded(run, material, frame)
        return frame, pixels, is_visible & drawn
    rays = camera.unproject(pane_positions * (camera.width, camera.height) - 0.5, np.ones(len(pane_positions)))
    return frame, *_project_to_source(run, rays, frame)


def _find_material(
    run: FittedRun, time: float, camera: Camera, pane_positions: Pixels
) -> tuple[Material, Bool[np.ndarray, " n"]]:
    """Return the tissue at these positions of a pane, and whether any is drawn there."""
    visible, pixels = VisibleSurface(run, time, camera), pane_positions * (camera.width, camera.height) - 0.5
    return visible.material(pixels), is_on_mask(visible.drawn(), pixels)


def _project_to_source(
    run: FittedRun, positions: Float[np.ndarray, "n 3"], frame: int
) -> tuple[Pixels, Bool[np.ndarray, " n"]]:
    """Return the stored pixels of world positions in a frame, and whether each is inside the image."""
    pixels, depths = (camera := run.camera(frame)).project(positions)
    stored = run.to_stored(pixels)
    return stored, camera.contains(pixels, depths) & camera.contains(stored, depths)


def _project_unoccluded(run: FittedRun, material: Material, frame: int) -> tuple[Pixels, Bool[np.ndarray, " n"]]:
    """Return the tissue's stored pixels in a frame, and whether each is inside the image and not occluded."""
    visible, positions = VisibleSurface(run, frame), material.at([frame])[0]
    (pixels, depths), (stored, inside) = visible.camera.project(positions), _project_to_source(run, positions, frame)
    return stored, inside & (
        np.linalg.norm(visible.surface(pixels) - positions, axis=1) < VIEWER.picking.on_surface_fraction * depths
    )
