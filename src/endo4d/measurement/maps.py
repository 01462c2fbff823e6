"""Per-pixel maps of depth, evidence, normals, displacement and strain, for `render --maps` and the viewer."""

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
from endo4d.imaging.legends import GREY, Legend, RgbImage, add_hatching, add_legend, apply_colormap
from endo4d.measurement.context import describe_implausible_strain, is_implausible_strain
from endo4d.measurement.evidence import EVIDENCE, NEVER_SEEN, SEEN_ANOTHER_TIME, SEEN_NOW, Visibility
from endo4d.measurement.lengths import compute_strain_columns
from endo4d.measurement.options import MEASUREMENT
from endo4d.measurement.quantities import resolve_reference_frame
from endo4d.measurement.uncertainty import UNANCHORED_WARNING, Uncertainty
from endo4d.measurement.visible_surface import VisibleSurface, compute_principal_strains, fit_tangents
from endo4d.runs.fitted import FittedRun

MapKind = Literal["depth", "evidence", "normal", "displacement", "strain"]
Values = Float32[np.ndarray, "row col *channel"]

EVIDENCE_COLORS = np.array([[0, 158, 115], [240, 228, 66], [213, 94, 0]], np.uint8)  # safe for colour blindness
_NORMAL_LEGEND = {"right": (255, 128, 128), "up": (128, 255, 128), "towards you": (128, 128, 255)}
_GRID_SAMPLES = {
    "normal": MEASUREMENT.maps.normal_samples,
    "displacement": MEASUREMENT.maps.displacement_samples,
    "strain": MEASUREMENT.maps.strain_samples,
}


class Maps:
    """Computes and colours a run's maps from any camera. Motion is measured against a reference frame."""

    def __init__(self, run: FittedRun, reference: float | None = None) -> None:
        self.run, self._reference = run, reference if reference is None else resolve_reference_frame(run, reference)

    def with_reference(self, reference: float | None) -> "Maps":
        """Return a copy that has another reference frame, and shares the cached visibility."""
        other = copy(self)
        other._reference, other.visibility = Maps(self.run, reference)._reference, self.visibility
        return other

    def reference(self, time: float) -> float:
        """Return the reference frame for a time: the given one, or else the first frame since the last shot change."""
        return self.run.stretch_start(time) if self._reference is None else self._reference

    @cached_property
    def visibility(self) -> Visibility:
        """The run's visibility test, which caches what each frame shows."""
        return Visibility(self.run)

    def values(self, kind: MapKind, time: float, camera: Camera | None = None) -> Values:
        """Return a map's values, with NaN where nothing is drawn.

        Evidence indexes `EVIDENCE`, normals are in the camera's axes, and strain is both principal ones, larger first.
        """
        if kind not in get_args(MapKind):
            raise Endo4dError("--maps", f"{kind!r} is not known", f"give any of {', '.join(get_args(MapKind))}")
        if kind == "depth":
            depth = self.run.render(time, camera).depth
            return np.where(depth > 0, depth, np.float32(np.nan))
        visible = VisibleSurface(self.run, time, camera)
        size = visible.camera.width, visible.camera.height
        pixels = visible.grid(_GRID_SAMPLES.get(kind, max(self.run.record.working_size)))
        samples = (
            self._evidence(visible, pixels, time) if kind == "evidence" else getattr(self, f"_{kind}")(visible, pixels)
        )
        interpolation = cv2.INTER_NEAREST_EXACT if kind == "evidence" else cv2.INTER_LINEAR
        values = cv2.resize(samples.astype(np.float32), size, interpolation=interpolation)
        if kind == "normal":
            values = values / np.maximum(np.linalg.norm(values, axis=2, keepdims=True), 1e-12)
        values[~visible.drawn()] = np.nan
        in_another_shot = self.run.window_at(self.reference(time)).shot != visible.window.shot
        if self.run.gap_at(time) or (in_another_shot and kind in ("displacement", "strain")):
            values[:] = NEVER_SEEN if kind == "evidence" else np.nan
        return values

    def span(self, kind: MapKind, views: Iterable[tuple[float, Camera | None]]) -> tuple[float, float]:
        """Return one colour range for several views, each given as (time, camera)."""
        if kind in ("evidence", "normal"):
            return 0, 1
        if kind == "strain":
            return choose_strain_range(np.concatenate([self.seen_strains(*view)[::4, ::4].ravel() for view in views]))
        samples = np.concatenate([_get_first_channel(self.values(kind, *view))[::4, ::4].ravel() for view in views])
        if kind == "depth":
            return _choose_depth_range(samples[np.isfinite(samples)])
        low, high = np.percentile(np.append(samples[np.isfinite(samples)], 0), [1, 99])
        return min(float(low), 0), max(float(high), 1e-3 * self.run.windows[0].extent)

    def seen_strains(self, time: float, camera: Camera | None = None) -> Float32[np.ndarray, "row col"]:
        """Return the larger principal strain, with NaN where it is within its error or the tissue is unseen."""
        strains, camera = self.values("strain", time, camera)[..., 0], camera or self.run.camera(time)
        is_insignificant = self.uncertainty.is_known and np.abs(strains) <= self.strain_errors(time, camera)
        return np.where(self._find_filled_in("strain", time, camera) | is_insignificant, np.float32(np.nan), strains)

    @cached_property
    def uncertainty(self) -> Uncertainty:
        """The run's error model."""
        return Uncertainty(self.run)

    def strain_errors(self, time: float, camera: Camera | None = None) -> Float32[np.ndarray, "row col"]:
        """Return the half-width of the 90% interval of the larger principal strain."""
        visible, times = VisibleSurface(self.run, time, camera), [time, self.reference(time)]
        material = visible.material(visible.ring(visible.grid(MEASUREMENT.maps.error_samples)))
        errors = self.uncertainty.errors(material, times, material.at(times), compute_strain_columns, draws=16)[
            "strain_max"
        ][0]
        return cv2.resize(errors.astype(np.float32), (visible.camera.width, visible.camera.height))

    def warnings(self, kind: MapKind, values: Values, time: float) -> list[str]:
        """Return the warnings for a map of displacement or strain. Their text does not depend on the frame."""
        options = MEASUREMENT.maps
        if kind not in ("displacement", "strain") or self.run.record.is_imported:
            return []
        warnings = []
        if kind == "strain" and is_implausible_strain(values).mean() > options.warning_fraction:
            warnings.append(describe_implausible_strain(f"in over {options.warning_fraction:.0%} of a map"))
        if self.uncertainty.is_known and not self.run.gap_at(time):
            visible, times = VisibleSurface(self.run, time), [self.reference(time)]
            material = visible.material(visible.grid(options.error_samples))
            if (
                self.uncertainty.is_lost(self.uncertainty.compute_stds(material, times, material.at(times))).mean()
                > options.warning_fraction
            ):
                warnings.append(
                    f"over {options.warning_fraction:.0%} of the tissue in a map "
                    "was lost on the way from the reference frame"
                )
        elif self.run.finished and not self.uncertainty.is_known:
            warnings.append(UNANCHORED_WARNING)
        return warnings

    def colors(self, kind: MapKind, values: Values, span: tuple[float, float], time: float, camera: Camera) -> RgbImage:
        """Colour a map of depth, displacement or strain. Strain that is within its error is grey."""
        first = _get_first_channel(np.nan_to_num(values))
        colors = apply_colormap(first, *span)
        if kind == "strain" and self.uncertainty.is_known:
            colors[np.abs(first) <= self.strain_errors(time, camera)] = GREY
        return colors

    def _find_filled_in(self, kind: MapKind, time: float, camera: Camera) -> Bool[np.ndarray, "row col"]:
        """Return where the tissue is not seen now or, for a map of motion, at the reference frame."""
        visible = VisibleSurface(self.run, time, camera)
        states = [self.visibility.state(visible.surface(pixels := visible.grid(_GRID_SAMPLES["displacement"])), time)]
        if kind in ("displacement", "strain"):
            reference = self.reference(time)
            states.append(self.visibility.state(visible.material(pixels).at([reference])[0], reference))
        # `SEEN` is 0, so any other state counts as true.
        return cv2.resize(np.any(states, 0).astype(np.float32), (visible.camera.width, visible.camera.height)) > 0.5

    def image(self, kind: MapKind, values: Values, span: tuple[float, float], time: float, camera: Camera) -> RgbImage:
        """Return the coloured map with its legend below."""
        return add_legend(self.picture(kind, values, span, time, camera), self.legend(kind, span, time))

    def picture(
        self, kind: MapKind, values: Values, span: tuple[float, float], time: float, camera: Camera
    ) -> RgbImage:
        """Return the coloured map: black where nothing is drawn, and hatched where the tissue is not seen."""
        drawn, known = np.isfinite(_get_first_channel(values))[..., None], np.nan_to_num(values)
        if kind == "evidence":
            return EVIDENCE_COLORS[known.astype(int)] * drawn
        if kind == "normal":
            colors = np.rint(127.5 + 127.5 * known * (1, -1, -1)).astype(np.uint8)
        else:
            colors = self.colors(kind, values, span, time, camera)
        return add_hatching(colors * drawn, self._find_filled_in(kind, time, camera) & drawn[..., 0])

    def legend(self, kind: MapKind, span: tuple[float, float], time: float) -> Legend:
        """Return the legend for a map with this colour range."""
        if kind == "evidence":
            return Legend(colors=dict(zip(EVIDENCE.tolist(), EVIDENCE_COLORS.tolist(), strict=True)))
        if kind == "normal":
            return Legend(colors=_NORMAL_LEGEND, is_hatched=True)
        since = f"since frame {self.reference(time):g}"
        titles = {"depth": f"depth, {self.run.unit}", "displacement": f"displacement, {self.run.unit}, {since}"}
        grey = "within its error" if kind == "strain" and self.uncertainty.is_known else ""
        span = (100 * span[0], 100 * span[1]) if kind == "strain" else span
        return Legend(titles.get(kind, f"largest strain {since}, %"), span, grey=grey, is_hatched=True)

    def _evidence(self, visible: VisibleSurface, pixels: np.ndarray, time: float) -> UInt8[np.ndarray, "row col"]:
        ever = visible.paint(self.visibility.ever_seen(visible.window).astype(np.float32), pixels) > 0.5
        now = self.visibility.state(visible.surface(pixels), time) == SEEN
        return np.where(now, SEEN_NOW, np.where(ever, SEEN_ANOTHER_TIME, NEVER_SEEN))

    # `values` looks up the next three methods by the map's kind.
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
        return compute_principal_strains(fit_tangents(before), fit_tangents(now))


def choose_strain_range(strains: Float32[np.ndarray, " n"]) -> tuple[float, float]:
    """Return a colour range, in whole percent, for the bulk of these strains. Folds and lost tracks read far higher."""
    low, high = np.percentile(np.append(strains[np.abs(strains) < MEASUREMENT.strain.max_stretch - 1], 0), [5, 95])
    return min(float(np.round(low, 2)), 0) + 0.0, max(float(np.ceil(100 * high - 0.01) / 100), 0.01)


def _choose_depth_range(depths: Float32[np.ndarray, " n"]) -> tuple[float, float]:
    """Return a colour range that ignores stray splats, and is too wide for rounding errors to look like shape."""
    near, far = np.percentile(depths, [1, 99]) if len(depths) else (0, 1)
    return float(near), float(max(far, 1.02 * near))


def _get_first_channel(values: Values) -> Float32[np.ndarray, "row col"]:
    return np.atleast_3d(values)[..., 0]
