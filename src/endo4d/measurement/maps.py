"""Depth, evidence, normals, displacement and strain at every pixel of a view."""

from collections.abc import Iterable
from copy import copy
from functools import cached_property
from typing import Literal, get_args

import cv2
import numpy as np
from jaxtyping import Bool, Float32, UInt8

from endo4d.errors import Endo4dError
from endo4d.estimate.tracks.states import SEEN
from endo4d.geometry.camera import Camera
from endo4d.imaging.legends import GREY, Legend, RgbImage, colored, hatched, with_legend
from endo4d.measurement.evidence import ANOTHER_TIME, EVIDENCE, NEVER, NOW, Visibility
from endo4d.measurement.gauge import MOST_STRETCH, beyond_tissue, is_beyond_tissue
from endo4d.measurement.lengths import strain_columns
from endo4d.measurement.quantities import reference_frame
from endo4d.measurement.uncertainty import UNCHECKED, Uncertainty
from endo4d.measurement.visible_surface import VisibleSurface, principal_strains, tangents
from endo4d.runs.fitted import FittedRun

MapKind = Literal["depth", "evidence", "normal", "displacement", "strain"]
Values = Float32[np.ndarray, "row col *channel"]

EVIDENCE_COLORS = np.array([[0, 158, 115], [240, 228, 66], [213, 94, 0]], np.uint8)  # apart for colour-blind eyes too
_NORMAL_KEY = {"right": (255, 128, 128), "up": (128, 255, 128), "towards you": (128, 128, 255)}
_ERROR_SIDE, _MUCH = 24, 0.05
_SIDES = {"normal": 256, "displacement": 128, "strain": 64}  # samples along the longer side


class Maps:
    def __init__(self, run: FittedRun, reference: float | None = None) -> None:
        self.run, self._reference = run, reference if reference is None else reference_frame(run, reference)

    def since(self, reference: float | None) -> "Maps":
        """With another reference frame, and all that is known of what the footage shows."""
        other = copy(self)
        other._reference, other.visibility = Maps(self.run, reference)._reference, self.visibility
        return other

    def reference(self, time: float) -> float:
        """By default, the first frame since the last shot change."""
        return self.run.stretch_start(time) if self._reference is None else self._reference

    @cached_property
    def visibility(self) -> Visibility:
        return Visibility(self.run)

    def values(self, kind: MapKind, time: float, camera: Camera | None = None) -> Values:
        """NaN where nothing is drawn. `endo4d.render_map` says what each kind holds."""
        if kind not in get_args(MapKind):
            raise Endo4dError("--maps", f"{kind!r} is not known", f"give any of {', '.join(get_args(MapKind))}")
        if kind == "depth":
            depth = self.run.render(time, camera).depth
            return np.where(depth > 0, depth, np.float32(np.nan))
        visible = VisibleSurface(self.run, time, camera)
        size = visible.camera.width, visible.camera.height
        pixels = visible.grid(_SIDES.get(kind, max(self.run.record.working_size)))
        found = (
            self._evidence(visible, pixels, time) if kind == "evidence" else getattr(self, f"_{kind}")(visible, pixels)
        )
        how = cv2.INTER_NEAREST_EXACT if kind == "evidence" else cv2.INTER_LINEAR
        values = cv2.resize(found.astype(np.float32), size, interpolation=how)
        if kind == "normal":
            values = values / np.maximum(np.linalg.norm(values, axis=2, keepdims=True), 1e-12)
        values[~visible.drawn()] = np.nan
        in_another_shot = self.run.window_at(self.reference(time)).stretch != visible.window.stretch
        if self.run.gap_at(time) or (in_another_shot and kind in ("displacement", "strain")):
            values[:] = NEVER if kind == "evidence" else np.nan
        return values

    def span(self, kind: MapKind, views: Iterable[tuple[float, Camera | None]]) -> tuple[float, float]:
        """One colour scale for several views."""
        if kind in ("evidence", "normal"):
            return 0, 1
        if kind == "strain":
            return strain_span(np.concatenate([self.seen_strains(*view)[::4, ::4].ravel() for view in views]))
        found = np.concatenate([_first(self.values(kind, *view))[::4, ::4].ravel() for view in views])
        if kind == "depth":
            return _depth_span(found[np.isfinite(found)])
        low, high = np.percentile(np.append(found[np.isfinite(found)], 0), [1, 99])
        return min(float(low), 0), max(float(high), 1e-3 * self.run.windows[0].extent)

    def seen_strains(self, time: float, camera: Camera | None = None) -> Float32[np.ndarray, "row col"]:
        """Return the larger principal strain, and NaN where the tissue is filled in or it is within its error."""
        strains, camera = self.values("strain", time, camera)[..., 0], camera or self.run.camera(time)
        is_unsure = self.uncertainty.is_known and np.abs(strains) <= self.strain_errors(time, camera)
        return np.where(self._filled_in("strain", time, camera) | is_unsure, np.float32(np.nan), strains)

    @cached_property
    def uncertainty(self) -> Uncertainty:
        return Uncertainty(self.run)

    def strain_errors(self, time: float, camera: Camera | None = None) -> Float32[np.ndarray, "row col"]:
        """Of the larger principal strain: the half-width of its 90% interval."""
        visible, times = VisibleSurface(self.run, time, camera), [time, self.reference(time)]
        material = visible.material(visible.ring(visible.grid(_ERROR_SIDE)))
        found = self.uncertainty.errors(material, times, material.at(times), strain_columns, draws=16)["strain_max"][0]
        return cv2.resize(found.astype(np.float32), (visible.camera.width, visible.camera.height))

    def warnings(self, kind: MapKind, values: Values, time: float) -> list[str]:
        """What the user should know of a map of motion. The words do not depend on the frame."""
        if kind not in ("displacement", "strain") or self.run.record.is_imported:
            return []
        found = []
        if kind == "strain" and is_beyond_tissue(values).mean() > _MUCH:
            found.append(beyond_tissue(f"in over {_MUCH:.0%} of a map"))
        if self.uncertainty.is_known and not self.run.gap_at(time):
            visible, times = VisibleSurface(self.run, time), [self.reference(time)]
            material = visible.material(visible.grid(_ERROR_SIDE))
            if self.uncertainty.is_lost(self.uncertainty.spread(material, times, material.at(times))).mean() > _MUCH:
                found.append(f"over {_MUCH:.0%} of the tissue in a map was lost on the way from the reference frame")
        elif self.run.finished and not self.uncertainty.is_known:
            found.append(UNCHECKED)
        return found

    def colors(self, kind: MapKind, values: Values, span: tuple[float, float], time: float, camera: Camera) -> RgbImage:
        """Of depth, displacement or strain. Strain that is not above its error is grey."""
        first = _first(np.nan_to_num(values))
        colors = colored(first, *span)
        if kind == "strain" and self.uncertainty.is_known:
            colors[np.abs(first) <= self.strain_errors(time, camera)] = GREY
        return colors

    def _filled_in(self, kind: MapKind, time: float, camera: Camera) -> Bool[np.ndarray, "row col"]:
        """Where a map rests on tissue that is not seen now, or was not at the reference."""
        visible = VisibleSurface(self.run, time, camera)
        states = [self.visibility.state(visible.surface(pixels := visible.grid(_SIDES["displacement"])), time)]
        if kind in ("displacement", "strain"):
            reference = self.reference(time)
            states.append(self.visibility.state(visible.material(pixels).at([reference])[0], reference))
        return cv2.resize(np.any(states, 0).astype(np.float32), (visible.camera.width, visible.camera.height)) > 0.5

    def image(self, kind: MapKind, values: Values, span: tuple[float, float], time: float, camera: Camera) -> RgbImage:
        """The `picture`, with its `legend` below."""
        return with_legend(self.picture(kind, values, span, time, camera), self.legend(kind, span, time))

    def picture(
        self, kind: MapKind, values: Values, span: tuple[float, float], time: float, camera: Camera
    ) -> RgbImage:
        """Black where nothing is drawn, and hatched where it is filled in."""
        drawn, known = np.isfinite(_first(values))[..., None], np.nan_to_num(values)
        if kind == "evidence":
            return EVIDENCE_COLORS[known.astype(int)] * drawn
        if kind == "normal":
            colors = np.rint(127.5 + 127.5 * known * (1, -1, -1)).astype(np.uint8)
        else:
            colors = self.colors(kind, values, span, time, camera)
        return hatched(colors * drawn, self._filled_in(kind, time, camera) & drawn[..., 0])

    def legend(self, kind: MapKind, span: tuple[float, float], time: float) -> Legend:
        if kind == "evidence":
            return Legend(colors=dict(zip(EVIDENCE.tolist(), EVIDENCE_COLORS.tolist(), strict=True)))
        if kind == "normal":
            return Legend(colors=_NORMAL_KEY, is_hatched=True)
        since = f"since frame {self.reference(time):g}"
        titles = {"depth": f"depth, {self.run.unit}", "displacement": f"displacement, {self.run.unit}, {since}"}
        grey = "within its error" if kind == "strain" and self.uncertainty.is_known else ""
        span = (100 * span[0], 100 * span[1]) if kind == "strain" else span
        return Legend(titles.get(kind, f"largest strain {since}, %"), span, grey=grey, is_hatched=True)

    def _evidence(self, visible: VisibleSurface, pixels: np.ndarray, time: float) -> UInt8[np.ndarray, "row col"]:
        ever = visible.paint(self.visibility.ever_seen(visible.window).astype(np.float32), pixels) > 0.5
        now = self.visibility.state(visible.surface(pixels), time) == SEEN
        return np.where(now, NOW, np.where(ever, ANOTHER_TIME, NEVER))

    def _normal(self, visible: VisibleSurface, pixels: np.ndarray) -> Values:
        local = ((visible.surface(pixels) - visible.camera.position) @ visible.camera.rotation).astype(np.float32)
        down, right = (cv2.Sobel(local, -1, dx, 1 - dx, None, 5, 1, 0, cv2.BORDER_REPLICATE) for dx in (0, 1))
        normals = np.cross(down, right)
        return normals / np.maximum(np.linalg.norm(normals, axis=2, keepdims=True), 1e-30)

    def _displacement(self, visible: VisibleSurface, pixels: np.ndarray) -> Values:
        now, before = visible.material(pixels).at([visible.frame, self.reference(visible.frame)])
        return np.linalg.norm(now - before, axis=2)

    def _strain(self, visible: VisibleSurface, pixels: np.ndarray) -> Values:
        now, before = visible.material(visible.ring(pixels)).at([visible.frame, self.reference(visible.frame)])
        return principal_strains(tangents(before), tangents(now))


def strain_span(strains: Float32[np.ndarray, " n"]) -> tuple[float, float]:
    """Return a colour scale, in whole percent, for the bulk of these. Folds and lost tracks read far higher."""
    low, high = np.percentile(np.append(strains[np.abs(strains) < MOST_STRETCH - 1], 0), [5, 95])
    return min(float(np.round(low, 2)), 0) + 0.0, max(float(np.ceil(100 * high - 0.01) / 100), 0.01)


def _depth_span(depths: Float32[np.ndarray, " n"]) -> tuple[float, float]:
    """Without stray splats, and wide enough that rounding on a flat surface does not look like shape."""
    near, far = np.percentile(depths, [1, 99]) if len(depths) else (0, 1)
    return float(near), float(max(far, 1.02 * near))


def _first(values: Values) -> Float32[np.ndarray, "row col"]:
    return np.atleast_3d(values)[..., 0]
