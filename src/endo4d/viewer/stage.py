"""What the viewer shows, apart from any browser."""

from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Literal

import cv2
import numpy as np
from jaxtyping import Float

from endo4d.estimate.tracks.states import SEEN
from endo4d.evaluation.original import Original
from endo4d.export.views import tissue_distance
from endo4d.geometry.camera import Camera
from endo4d.imaging.legends import RgbImage, colored, labelled, with_color_bar
from endo4d.imaging.sampling import resize
from endo4d.measurement.maps import MapKind, Maps
from endo4d.measurement.material import Material
from endo4d.measurement.points import Points
from endo4d.measurement.tracking import TrackedPoints
from endo4d.measurement.visible_surface import VisibleSurface
from endo4d.runs.fitted import FittedRun

Layer = Literal["colour", "depth", "normal", "displacement", "strain", "evidence"]

POINT_NAMES, POINT_COLORS = "AB", [(0, 255, 255), (120, 255, 0)]
_SPAN_FRAMES = 5
SUBPIXEL_BITS = 4


@dataclass(frozen=True)
class ViewState:
    """All that an image depends on, besides the picked points."""

    frame: float
    layer: Layer
    canvas: tuple[int, int]
    beside: bool
    pose: tuple[float, ...]
    """The eye in the endoscope's axes, as 16 numbers, in units of the tissue's distance."""


@dataclass(frozen=True, eq=False)
class Pick:
    frame: float
    material: Material


class Stage:
    def __init__(self, run: FittedRun, source: Original | None) -> None:
        self.run, self.source, self.maps = run, source, Maps(run)
        self.distance = tissue_distance(run, run.frames[0])
        self._span = lru_cache(self._find_span)

    def layout(self, view_state: ViewState) -> tuple[tuple[int, int], Camera]:
        """The size of the whole image, in the canvas's shape, and the camera of its first pane."""
        lens, panes = self.run.camera(view_state.frame).resized(*self.run.record.working_size), 1 + view_state.beside
        zoom = min(view_state.canvas[0] / panes / lens.width, view_state.canvas[1] / lens.height)
        # At the fit's size, which the browser scales, unless the canvas is far smaller.
        width, height = (max(round(side / max(zoom, 0.5)), panes) for side in view_state.canvas)
        lens = lens.resized(*(max(round(side * min(2 * zoom, 1)), 1) for side in (lens.width, lens.height)))
        pose = np.array(view_state.pose).reshape(4, 4)
        pose[:3, 3] *= self.distance
        centre = lens.cx + (width // panes - lens.width) // 2, lens.cy + (height - lens.height) // 2
        camera = Camera(width // panes, height, lens.fx, lens.fy, *centre, lens.world_from_camera @ pose)
        return (width, height), camera

    def image(self, view_state: ViewState, tracked: TrackedPoints | None) -> RgbImage:
        size, camera = self.layout(view_state)
        whole, pane = np.zeros((size[1], size[0], 3), np.uint8), self._layer(view_state.layer, view_state.frame, camera)
        if legend := len(pane) - camera.height:  # over the bottom rows, so that the image keeps its place
            pane = np.vstack([pane[: max(camera.height - legend, 0)], pane[-legend:]])[-camera.height :]
        if tracked:
            self._draw_trails(pane, tracked, view_state.frame, camera)
        whole[:, : camera.width] = pane
        if view_state.beside and self.source:
            index = self.run.nearest(view_state.frame)
            color, lens = self.source.small(index), self.run.record.lens
            scale = camera.fx / (lens.fx * color.shape[1] / lens.width)
            width, height = min(round(color.shape[1] * scale), camera.width), min(round(len(color) * scale), size[1])
            left, top = camera.width + (camera.width - width) // 2, (size[1] - height) // 2
            color = resize(color, max(width, 1), max(height, 1))[:height, :width]
            whole[top : top + height, left : left + width] = labelled(color, f"source, frame {self.run.frames[index]}")
        return whole

    def pick(self, view_state: ViewState, at: tuple[float, float]) -> Pick | None:
        """`at` is in shares of the canvas. A click on the source picks the tissue that the endoscope faces there."""
        size, camera = self.layout(view_state)
        pixel = np.array([at]) * size - 0.5
        if view_state.beside and pixel[0, 0] >= camera.width:
            pixel[0, 0] -= camera.width
            camera = replace(camera, world_from_camera=self.run.camera(view_state.frame).world_from_camera)
        visible = VisibleSurface(self.run, view_state.frame, camera)
        x, y = np.rint(pixel[0]).astype(int).clip(0, (camera.width - 1, camera.height - 1))
        return Pick(view_state.frame, visible.material(pixel)) if visible.drawn()[y, x] else None

    def follow(self, picks: list[Pick]) -> TrackedPoints:
        places = [pick.material.at([pick.frame])[0, 0] for pick in picks]
        pixels = [self.run.camera(pick.frame).project(place)[0] for pick, place in zip(picks, places, strict=True)]
        points = Points.of(pixels, [pick.frame for pick in picks], POINT_NAMES[: len(picks)])
        return TrackedPoints(self.run, points, self.maps.visibility, Material.joined([pick.material for pick in picks]))

    def _layer(self, layer: Layer, frame: float, camera: Camera) -> RgbImage:
        if layer == "colour":
            return self.run.draw(frame, camera)
        if layer == "depth":
            depth, span = self.run.render(frame, camera).depth, self._span(layer)
            return with_color_bar(colored(depth, *span) * (depth > 0)[..., None], *span, f"depth, {self.run.unit}")
        return self.maps.image(layer, self.maps.values(layer, frame, camera), self._span(layer), frame, camera)

    def _find_span(self, layer: MapKind) -> tuple[float, float]:
        frames = np.percentile(self.run.windows[0].frames, np.linspace(0, 100, _SPAN_FRAMES), method="nearest")
        return self.maps.span(layer, [(frame, None) for frame in frames])

    def _draw_trails(self, pane: RgbImage, tracked: TrackedPoints, frame: float, camera: Camera) -> None:
        """Thick where the point is seen and thin where it is filled in; its marker is solid or hollow likewise."""
        index = self.run.nearest(frame)
        now = fixed_point(camera, tracked.at(frame))
        for point, (name, color) in enumerate(zip(tracked.points.names, POINT_COLORS, strict=False)):
            trail, seen = fixed_point(camera, tracked.paths[:, point]), tracked.states[:, point] == SEEN
            steps = np.stack([trail[:-1], trail[1:]], 1)
            for which, thickness in (seen[:-1] & seen[1:], 2), (~(seen[:-1] & seen[1:]), 1):
                cv2.polylines(pane, list(steps[which]), False, color, thickness, cv2.LINE_AA, SUBPIXEL_BITS)
            centre = now[point].tolist()
            cv2.circle(pane, centre, 5 << SUBPIXEL_BITS, color, -1 if seen[index] else 1, cv2.LINE_AA, SUBPIXEL_BITS)
            corner = (now[point] >> SUBPIXEL_BITS) + np.array([8, -8])
            cv2.putText(pane, name, corner.tolist(), cv2.FONT_HERSHEY_SIMPLEX, 0.6, color, 2, cv2.LINE_AA)
        if len(now) == 2:
            cv2.polylines(pane, [now], False, (255, 255, 255), 1, cv2.LINE_AA, SUBPIXEL_BITS)


def fixed_point(camera: Camera, points: Float[np.ndarray, "n 3"]) -> np.ndarray:
    """Their pixels, as OpenCV draws them with `SUBPIXEL_BITS`."""
    pixels, depth = camera.project(points)
    return (np.where(depth[:, None] > 0, pixels, -1e4).clip(-1e4, 1e4) * (1 << SUBPIXEL_BITS)).astype(np.int32)
