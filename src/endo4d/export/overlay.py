"""`export --format overlay`: draws points, outlines, strain and the user's meshes on the source's own frames."""

from dataclasses import replace

import cv2
import numpy as np
from jaxtyping import Bool, Float

from endo4d.data.lens import make_map_to_pinhole
from endo4d.data.pixels import resize_tissue
from endo4d.export.drawn_meshes import DrawnMeshes
from endo4d.export.options import EXPORT
from endo4d.geometry.timeline import pick_evenly
from endo4d.imaging.legends import RgbImage, add_label, add_legend
from endo4d.imaging.lettering import write_name
from endo4d.imaging.points import is_on_mask, sample_nearest
from endo4d.measurement.lines import TissueLine, trace_lines
from endo4d.measurement.maps import Maps, choose_strain_range
from endo4d.measurement.points import Points
from endo4d.measurement.quantities import list_shape_caveats
from endo4d.measurement.tracking import TrackedPoints, Tracks
from endo4d.runs.fitted import FittedRun

_COLORS = [(0, 255, 255), (130, 255, 0), (255, 255, 0), (120, 170, 255), (255, 255, 255)]
_SUBPIXEL_BITS = 4  # OpenCV draws at fixed-point coordinates
_MAX_LABELLED_POINTS = 40
_STRAIN_OPACITY = 0.55


class Overlay:
    """Draws on a run's frames, one at a time.

    A point is solid where its tissue is seen, and dashed where it is not. A group of points is an outline.
    """

    def __init__(
        self,
        run: FittedRun,
        points: Points | None,
        strain: bool,
        reference: float | None,
        meshes: DrawnMeshes | None = None,
    ) -> None:
        self._run, self._side = run, max(run.record.lens.width, run.record.lens.height)
        self._tracks: Tracks | None = None
        self._outlines: list[TissueLine] = []
        self._meshes = meshes
        self.warnings: list[str] = []
        """The warnings so far. Drawing a frame may add to them."""
        if points:
            tracked = TrackedPoints(run, points)
            self._tracks, self._groups, self._outlines = tracked.tracks(), points.groups, trace_lines(tracked)
            self.warnings += self._tracks.warnings
        self._maps = Maps(run, reference) if strain else None
        eye = run.record.stored_eye
        self._to_pinhole = make_map_to_pinhole(eye, run.camera(run.frames[0])) if eye and (strain or meshes) else None
        if self._maps:
            sampled = pick_evenly(np.arange(len(run.frames)), EXPORT.overlay_scale_frames)
            shown = (
                self._to_stored(self._maps.seen_strains(run.frames[k]))[self._find_strain_region(k)] for k in sampled
            )
            self._span = choose_strain_range(np.concatenate([each[::16] for each in shown]))
            self.warnings += list_shape_caveats(run)

    def draw_on(self, color: RgbImage, index: int) -> RgbImage:
        """Return a copy of `color`, the run's frame at `index` as the video stores it, with the overlay."""
        frame, image = int(self._run.frames[index]), color.copy()
        if self._maps:
            image = self._draw_strain(self._maps, image, index)
        if self._meshes:
            image = self._draw_meshes(self._meshes, image, frame)
        thickness, colors_by_group = (
            max(round(self._side / 500), 1),
            {each.name: _COLORS[k % len(_COLORS)] for k, each in enumerate(self._outlines)},
        )
        for outline in self._outlines:
            ends = _to_fixed_point(pixels := self._project(outline, index))
            pieces = list(np.stack([ends[:-1], ends[1:]], 1)[outline.pieces(index)])
            cv2.polylines(image, pieces, False, colors_by_group[outline.name], thickness, cv2.LINE_AA, _SUBPIXEL_BITS)
            self._write_label(image, outline.name, pixels[0], colors_by_group[outline.name])
        if tracks := self._tracks:
            radius = (2 * thickness + 1) << _SUBPIXEL_BITS
            for name, group, pixel, state in zip(
                tracks.names, self._groups, tracks.pixels[index], tracks.state[index], strict=True
            ):
                centre, ink = _to_fixed_point(pixel).tolist(), colors_by_group.get(group, _COLORS[0])
                if state == "seen":
                    cv2.circle(image, centre, radius, ink, -1, cv2.LINE_AA, _SUBPIXEL_BITS)
                for start in range(0, 360, 90) if state != "seen" else ():
                    cv2.ellipse(
                        image,
                        centre,
                        (2 * radius,) * 2,
                        0,
                        start,
                        start + 45,
                        ink,
                        thickness,
                        cv2.LINE_AA,
                        _SUBPIXEL_BITS,
                    )
                if group not in colors_by_group and len(tracks.names) <= _MAX_LABELLED_POINTS:
                    self._write_label(image, name, pixel, ink)
        gap = self._run.gap_at(frame)
        label = f"frame {frame}, not fitted" if gap else f"frame {frame}; dashed: not seen"
        if self._meshes:
            image, label = add_legend(image, self._meshes.legend), label if gap else f"{label}; faint: lost"
        if not self._maps:
            return add_label(image, label)
        if self._maps.uncertainty.is_known:
            label += "; grey: within its error"
        return add_legend(add_label(image, label), replace(self._maps.legend("strain", self._span, frame), grey=""))

    def _project(self, line: TissueLine, index: int) -> Float[np.ndarray, "sample 2"]:
        pixels = self._run.camera(self._run.frames[index]).project(line.paths[index])[0]
        return self._run.to_stored(np.nan_to_num(pixels).clip(-1e6, 1e6))

    def _to_stored(self, image: np.ndarray) -> np.ndarray:
        """Return an image of the pinhole camera in the video's own pixels."""
        if self._to_pinhole is None:
            return image
        return sample_nearest(image, self._to_pinhole.reshape(-1, 2)).reshape(image.shape)

    def _find_tissue(self, frame: float) -> Bool[np.ndarray, "row col"]:
        """Return the video's pixels that no tool covers."""
        window, lens = self._run.window_at(frame), self._run.record.lens
        clear = resize_tissue(window.masks.tissue(window.model_time(frame)), (lens.width, lens.height))
        return (
            clear
            if self._to_pinhole is None
            else is_on_mask(clear, self._to_pinhole.reshape(-1, 2)).reshape(clear.shape)
        )

    def _find_strain_region(self, index: int) -> Bool[np.ndarray, "row col"]:
        """Return where strain is drawn: inside the closed outlines or, without any, on all tissue; never on a tool."""
        tissue = self._find_tissue(self._run.frames[index])
        if not (closed := [outline for outline in self._outlines if outline.is_closed]):
            return tissue
        inside = np.zeros(tissue.shape, np.uint8)
        for outline in closed:
            cv2.fillPoly(inside, [_to_fixed_point(self._project(outline, index))], (1,), shift=_SUBPIXEL_BITS)
        return tissue & (inside > 0)

    def _draw_meshes(self, meshes: DrawnMeshes, image: RgbImage, frame: float) -> RgbImage:
        """Return the image with the meshes drawn behind the tools."""
        drawn = meshes.draw_on(image, frame, self._run.camera(frame), self._run.to_stored)
        return np.where(self._find_tissue(frame)[..., None], drawn, image)

    def _draw_strain(self, maps: Maps, image: RgbImage, index: int) -> RgbImage:
        frame = float(self._run.frames[index])
        values = maps.values("strain", frame)
        colors = maps.colors("strain", values, self._span, frame, self._run.camera(frame))
        values, colors = self._to_stored(values), self._to_stored(colors)
        where = self._find_strain_region(index) & np.isfinite(values[..., 0])
        self.warnings += maps.warnings("strain", values[where], frame) if where.any() else []
        return np.where(
            where[..., None], cv2.addWeighted(colors, _STRAIN_OPACITY, image, 1 - _STRAIN_OPACITY, 0), image
        )

    def _write_label(self, image: RgbImage, text: str, pixel: np.ndarray, ink: tuple[int, int, int]) -> None:
        x, y = (_to_fixed_point(pixel) >> _SUBPIXEL_BITS).tolist()
        if 0 <= x < image.shape[1] and 0 <= y < len(image):
            write_name(image, text[:30], (x + 7, y - 4), max(round(self._side / 48), 12), ink)


def _to_fixed_point(pixels: Float[np.ndarray, "*n 2"]) -> np.ndarray:
    return np.rint(np.nan_to_num(pixels).clip(-1e4, 1e4) * (1 << _SUBPIXEL_BITS)).astype(np.int32)
