"""Render the viewer's pictures of a fitted run. Nothing here talks to a browser; `Session` does."""

from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import lru_cache
from threading import Lock

import numpy as np

from endo4d.errors import Endo4dError
from endo4d.evaluation.scoring import judge_run
from endo4d.evaluation.verdict import Verdict
from endo4d.export.drawn_meshes import DrawnMeshes
from endo4d.export.marked import draw_marked, has_marks
from endo4d.export.replay import MASK_COLOR, tint_masks
from endo4d.export.tools import DrawnTools
from endo4d.export.views import measure_tissue_distance
from endo4d.geometry.camera import Camera
from endo4d.geometry.timeline import pick_evenly
from endo4d.imaging.legends import Legend, RgbImage, add_hatching
from endo4d.measurement.evidence import NEVER_SEEN_LABEL
from endo4d.measurement.maps import MapKind, Maps
from endo4d.measurement.quantities import list_shape_caveats
from endo4d.runs.fitted import FittedRun
from endo4d.viewer.messages import Pane, ViewState
from endo4d.viewer.options import VIEWER
from endo4d.viewer.panes import build_pane_camera, pad_frame
from endo4d.viewer.source_frames import SourceFrames
from endo4d.viewer.tab import PaneImage, Picture
from endo4d.viewer.trails import Trails

_MOTION_LAYERS = "displacement", "strain"
_NEVER_SEEN_COLOR = 154, 132, 130


@dataclass(frozen=True, eq=False)
class _RenderedLayer:
    """The model as one of the page's layers shows it, such as colour, depth or strain."""

    image: RgbImage
    legend: Legend | None = None
    alert: str = ""
    warnings: list[str] = field(default_factory=list)


class RunDisplay:
    """A fitted run, with its source, tools and meshes. All tabs share one, and draw from it at the same time."""

    def __init__(
        self,
        run: FittedRun,
        source: SourceFrames,
        status: str,
        tools: DrawnTools | None = None,
        meshes: DrawnMeshes | None = None,
    ) -> None:
        self.tools, self.meshes = tools, meshes
        self.run, self.source, self.status, self.maps = run, source, status, Maps(run)
        self.distance = measure_tissue_distance(run, run.frames[0])
        self.verdict: Verdict | None = None
        """How far the run can be trusted; None until `find_verdict` has run."""
        self._colour_range, self._judging, self._is_judged = lru_cache(self._find_colour_range), Lock(), False

    def find_verdict(self) -> None:
        """Compute a finished run's verdict, once. It takes seconds."""
        with self._judging, suppress(Endo4dError, OSError):  # a picture will say what is wrong
            if self.run.finished and not self._is_judged:
                self._is_judged = True
                self.verdict = judge_run(self.run, self.source.moved_to)

    def camera(self, view: ViewState, pane: Pane) -> Camera:
        """Return a pane's camera. The source pane uses the nearest whole frame."""
        frame = view.frame if pane == "model" else self.run.frames[self.run.nearest(view.frame)]
        lens = self.run.camera(frame).resized(*self.run.record.working_size)
        return build_pane_camera(lens, view, self.distance if pane == "model" else None)

    def picture(self, view: ViewState, trails: Trails) -> Picture:
        """Draw the requested panes. The model stands in for a source that cannot be read."""
        run, index = self.run, self.run.nearest(view.frame)
        color, panes = self.source.read_frame(index) if "source" in view.panes else None, dict[Pane, PaneImage]()

        def add(pane: Pane, image: RgbImage, frame: float, label: str) -> None:
            trails.draw(image, frame, camera := self.camera(view, pane))
            panes[pane] = PaneImage(image, label, trails.list_markers(run, frame, camera))

        layer = None
        if "model" in view.panes or color is None:
            layer = self._draw_model(view)
            add("model", layer.image, view.frame, f"Model, {view.layer}")
        legend = (layer and layer.legend) or Legend()
        if color is not None:
            frame = int(run.frames[index])
            if view.shows_masks:
                color, legend = (
                    tint_masks(color, run, frame),
                    replace(legend, colors={**legend.colors, "masked": MASK_COLOR}),
                )
            add(
                "source",
                pad_frame(color, run.camera(frame), self.camera(view, "source")),
                frame,
                f"Video, frame {frame}",
            )
        return Picture(view.frame, panes, legend, *((layer.alert, layer.warnings) if layer else ("", [])))

    def blank_picture(self, view: ViewState, alert: str) -> Picture:
        """Return an empty picture whose `alert` says why nothing could be drawn."""
        return Picture(view.frame, {"model": PaneImage(np.zeros((2, 2, 3), np.uint8), "Model", [])}, alert=alert)

    def _draw_model(self, view: ViewState) -> _RenderedLayer:
        layer = self._draw_layer(view, camera := self.camera(view, "model"))
        if self.meshes and view.shows_meshes and view.layer == "colour" and not layer.alert:
            legend = replace(self.meshes.legend, colors=layer.legend.colors if layer.legend else {})
            layer = _RenderedLayer(
                self.meshes.draw_on(layer.image, view.frame, camera), legend, "", self.meshes.warnings
            )
        if self.tools and view.shows_tools:
            layer = replace(layer, image=self.tools.draw_on(layer.image, view.frame, camera))
        return layer

    def _draw_layer(self, view: ViewState, camera: Camera) -> _RenderedLayer:
        run, layer, frame = self.run, view.layer, view.frame
        if gap := run.gap_at(frame):
            return _draw_hatched_alert(camera, f"Not fitted: {gap.reason}")
        if layer == "colour" and view.is_marked and run.finished:  # a fit's Gaussians change all the time
            legend = (
                Legend(colors={NEVER_SEEN_LABEL: _NEVER_SEEN_COLOR})
                if has_marks(run, self.maps.visibility, frame, camera)
                else None
            )
            return _RenderedLayer(draw_marked(run, self.maps.visibility, frame, camera).copy(), legend)
        if layer == "colour":
            return _RenderedLayer(run.draw(frame, camera).copy())
        maps = self.maps.with_reference(view.reference)
        reference = maps.reference(frame)
        if layer in _MOTION_LAYERS and run.window_at(reference).shot != run.window_at(frame).shot:
            return _draw_hatched_alert(camera, f"The reference, frame {reference:g}, lies in another shot")
        if layer in _MOTION_LAYERS and run.gap_at(reference):
            return _draw_hatched_alert(camera, f"The reference, frame {reference:g}, is not fitted")
        # Depth is measured from the viewpoint, so its colour range depends on the view; that of motion does not.
        depth_view = view.model_copy(update={"frame": 0, "reference": None}) if layer == "depth" else None
        span, values = (
            self._colour_range(layer, run.window_index(frame), reference, depth_view),
            maps.values(layer, frame, camera),
        )
        warnings = maps.warnings(layer, values, frame) + ([] if layer == "evidence" else list_shape_caveats(run))
        return _RenderedLayer(
            maps.picture(layer, values, span, frame, camera), maps.legend(layer, span, frame), "", warnings
        )

    def _find_colour_range(
        self, layer: MapKind, window: int, reference: float, view: ViewState | None
    ) -> tuple[float, float]:
        frames = pick_evenly(self.run.windows[window].frames, VIEWER.drawing.colour_range_frames).tolist()
        cameras = [self.camera(view.model_copy(update={"frame": frame}), "model") if view else None for frame in frames]
        return self.maps.with_reference(reference).span(layer, zip(frames, cameras, strict=True))


def _draw_hatched_alert(camera: Camera, alert: str) -> _RenderedLayer:
    everywhere = np.ones((camera.height, camera.width), bool)
    return _RenderedLayer(add_hatching(np.full((*everywhere.shape, 3), 40, np.uint8), everywhere), alert=alert)
