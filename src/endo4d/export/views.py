"""Draws the images of `export --format video`: from the endoscope, in an orbit, as two eyes, or beside the source."""

from collections.abc import Iterator
from typing import Literal

import numpy as np
from jaxtyping import Float
from scipy.spatial.transform import Rotation

from endo4d.backends.threads import map_in_parallel
from endo4d.data.source import SourceSpec
from endo4d.errors import Endo4dError
from endo4d.evaluation.original import open_original
from endo4d.export.marked import draw_marked, has_marks
from endo4d.export.options import EXPORT
from endo4d.export.tools import DrawnTools
from endo4d.geometry.camera import Camera
from endo4d.geometry.cutaway import add_cutaway
from endo4d.imaging.legends import RgbImage, add_label
from endo4d.measurement.evidence import NEVER_SEEN_LABEL, Visibility
from endo4d.runs.fitted import FittedRun

VideoView = Literal["endoscope", "orbit", "stereo", "beside"]

_MIN_LABELLED_WIDTH_PX = 300  # in a narrower image the label would hide the tissue


def draw_video_images(
    run: FittedRun,
    view: VideoView,
    times: Float[np.ndarray, " image"],
    source: SourceSpec | None,
    notes: list[str],
    *,
    is_marked: bool = True,
    tools: DrawnTools | None = None,
) -> Iterator[RgbImage]:
    """Return an image for each time, with never-seen tissue greyed if `is_marked`. Warnings are appended to `notes`."""
    distance, visibility = measure_tissue_distance(run, times[0]), Visibility(run)

    def draw(time: float, camera: Camera) -> RgbImage:
        is_greyed = is_marked and has_marks(run, visibility, time, camera)
        image = draw_marked(run, visibility, time, camera) if is_greyed else run.draw(time, camera)
        image = tools.draw_on(image, time, camera) if tools else image
        return add_label(image, NEVER_SEEN_LABEL) if is_greyed and camera.width >= _MIN_LABELLED_WIDTH_PX else image

    if view == "orbit":
        cameras = [orbit_camera(run.camera(time), distance, 2 * np.pi * k / len(times)) for k, time in enumerate(times)]
        return map_in_parallel(lambda k: draw(times[k], cameras[k]), range(len(times)))
    if view == "stereo":
        if not run.record.baseline:
            notes.append("the run has no measured baseline, so the eyes are a twentieth of the tissue's distance apart")
        baseline = abs(run.record.baseline or 0) or EXPORT.video.assumed_baseline_fraction * distance
        return map_in_parallel(lambda t: np.hstack([draw(t, run.camera(t).beside(x)) for x in (0, baseline)]), times)
    images = run.backend.map(lambda time: draw(time, run.camera(time)), times)
    if view == "beside":
        if not (opened := open_original(run, source, notes)):
            raise Endo4dError(run.record.source, "is gone or has no frames, and this view shows them", "give --source")
        shown, repeats = np.unique([run.nearest(time) for time in times], return_counts=True)
        frames = (color for color, count in zip(opened.colors(shown), repeats, strict=True) for _ in range(count))
        return (np.hstack(pair) for pair in zip(frames, images, strict=True))
    return images


def measure_tissue_distance(run: FittedRun, frame: float) -> float:
    """Return the median depth that the endoscope sees in this frame or, in a gap, in the nearest fitted frame."""
    window = run.window_at(frame)
    depth = run.render(window.frames[np.abs(window.frames - frame).argmin()] if run.gap_at(frame) else frame).depth
    return float(np.median(depth[depth > 0])) if depth.any() else window.extent


def orbit_camera(camera: Camera, distance: float, phase: float) -> Camera:
    """Return the camera at `phase` radians of a loop round the point `distance` ahead, from a little further back."""
    rotation = Rotation.from_rotvec(
        EXPORT.video.orbit_deg * np.array([0.5 * np.cos(phase), np.sin(phase), 0]), degrees=True
    )
    step = np.eye(4)
    step[:3, :3], step[:3, 3] = (
        rotation.as_matrix(),
        np.array([0, 0, distance]) - rotation.apply([0, 0, 1.15 * distance]),
    )
    return add_cutaway(camera.moved_to(camera.world_from_camera @ step), camera, distance)
