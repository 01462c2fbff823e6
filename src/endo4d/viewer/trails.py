"""Show a tab's points on a picture. Trails and outlines are drawn into the image, and the page draws the markers."""

from collections import Counter
from dataclasses import dataclass
from functools import lru_cache

import cv2
import numpy as np
from jaxtyping import Float

from endo4d.estimate.tracks.states import LOST, SEEN
from endo4d.geometry.camera import Camera
from endo4d.imaging.legends import RgbImage
from endo4d.measurement.lines import trace_closed_lines
from endo4d.measurement.tracking import TrackedPoints
from endo4d.runs.fitted import FittedRun
from endo4d.viewer.marks import MaskClick, choose_measures
from endo4d.viewer.messages import Measure, PanePosition
from endo4d.viewer.options import VIEWER
from endo4d.viewer.tab import Marker

POINT_COLORS = [(0, 255, 255), (120, 255, 0), (255, 255, 0), (120, 170, 255)]
WHITE = 255, 255, 255
_CLICK_COLORS = {True: (0, 120, 255), False: (255, 120, 200)}
_SUBPIXEL_BITS = 4
_closed_lines = lru_cache(4)(trace_closed_lines)


@dataclass(frozen=True)
class Trails:
    """A tab's tracked points and mask clicks, ready to draw. A trail is a point's path over all frames."""

    tracked: TrackedPoints | None
    clicks: tuple[MaskClick, ...]
    what: Measure

    def draw(self, image: RgbImage, frame: float, camera: Camera) -> None:
        """Draw lines, regions and, for distances, each point's trail, which is thick where the point is seen."""
        if not (tracked := self.tracked) or tracked.run.gap_at(frame):
            return
        now, index = tracked.at(frame), tracked.run.nearest(frame)
        kinds, trailed = choose_measures(tracked.points, self.what), []
        for name, members in tracked.points.members_by_group().items():
            kind = kinds.get(name, "distance")
            trailed += members if kind == "distance" else []
            if (kind != "distance" or len(members) == 2) and (tracked.states[index, members] != LOST).all():
                draw_line(image, camera, now[members], WHITE, is_closed=kind == "region")
        for line in (line for line in _closed_lines(tracked) if kinds.get(line.name) == "distance") if trailed else ():
            _draw_segments(image, camera, line.paths[index], line.pieces(index), POINT_COLORS[0], 1)
        for point in trailed:
            color, seen = POINT_COLORS[point % len(POINT_COLORS)], tracked.states[:, point] == SEEN
            for which, thickness in (seen[:-1] & seen[1:], 2), (~(seen[:-1] & seen[1:]), 1):
                _draw_segments(image, camera, tracked.paths[:, point], which, color, thickness)

    def list_markers(self, run: FittedRun, frame: float, camera: Camera) -> list[Marker]:
        """Return markers for the points, and for the mask clicks that were made in this frame."""
        markers, index = [], run.nearest(frame)
        for click in (click for click in self.clicks if click.frame == run.frames[index]):
            pixel, click_camera = run.to_pinhole(np.array([[click.x, click.y]])), run.camera(click.frame)
            if np.allclose(camera.position, click_camera.position, atol=1e-3 * run.windows[0].extent):
                (position,) = project_to_pane(camera, click_camera.unproject(pixel, np.full(1, run.windows[0].extent)))
                markers.append(Marker(click.name, position, _CLICK_COLORS[click.is_tool], kind="click"))
        if (tracked := self.tracked) and not run.gap_at(frame):
            points, states = tracked.points, tracked.states[tracked.run.nearest(frame)]
            sizes = Counter(points.groups)
            has_name = [sizes[group] <= VIEWER.drawing.max_labelled_group_size or not group for group in points.groups]
            for point, position in enumerate(project_to_pane(camera, tracked.at(frame))):
                is_named = has_name[point] and sum(has_name) <= VIEWER.drawing.max_labels
                color = POINT_COLORS[point * is_named % len(POINT_COLORS)]
                marker = Marker(points.names[point], position, color, bool(states[point] == SEEN), is_named=is_named)
                markers += [marker] if states[point] != LOST else []
        return markers


def project_to_pane(camera: Camera, positions: Float[np.ndarray, "n 3"]) -> list[PanePosition]:
    """Project world positions to fractions of the image's size. Those behind the camera land far outside."""
    return [(x, y) for x, y in ((_project(camera, positions) + 0.5) / (camera.width, camera.height)).round(5).tolist()]


def draw_line(
    image: RgbImage,
    camera: Camera,
    positions: Float[np.ndarray, "n 3"],
    color: tuple[int, int, int],
    *,
    is_closed: bool,
) -> None:
    """Draw a polyline through world positions into the image."""
    corners = np.vstack([positions, positions[:1]]) if is_closed else positions
    _draw_segments(image, camera, corners, np.ones(len(corners) - 1, bool), color, 1)


def _draw_segments(
    image: RgbImage,
    camera: Camera,
    positions: np.ndarray,
    which: np.ndarray,
    color: tuple[int, int, int],
    thickness: int,
) -> None:
    ends = (_project(camera, positions) * (1 << _SUBPIXEL_BITS)).astype(np.int32)
    cv2.polylines(
        image, list(np.stack([ends[:-1], ends[1:]], 1)[which]), False, color, thickness, cv2.LINE_AA, _SUBPIXEL_BITS
    )


def _project(camera: Camera, positions: Float[np.ndarray, "n 3"]) -> Float[np.ndarray, "n 2"]:
    pixels, depth = camera.project(positions)
    return np.nan_to_num(np.where(depth[:, None] > 0, pixels, -1e4), nan=-1e4).clip(-1e4, 1e4).astype(float)
