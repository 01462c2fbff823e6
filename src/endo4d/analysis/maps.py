"""Evidence, normals, displacement and strain at every pixel of a view."""

from collections.abc import Iterable
from typing import Literal, get_args

import cv2
import numpy as np
from jaxtyping import Float32, UInt8

from endo4d.analysis.evidence import ANOTHER_TIME, EVIDENCE, NEVER, NOW, SEEN, Visibility
from endo4d.analysis.measuring import reference_frame
from endo4d.analysis.sight import Sight, principal_strains, tangents
from endo4d.errors import Endo4dError
from endo4d.geometry.camera import Camera
from endo4d.legends import Picture, colored, with_color_bar, with_key
from endo4d.prepare.pixels import size_within
from endo4d.scene.run import Run

MapKind = Literal["evidence", "normal", "displacement", "strain"]
Values = Float32[np.ndarray, "row col *channel"]

EVIDENCE_COLORS = np.array([[0, 158, 115], [240, 228, 66], [213, 94, 0]], np.uint8)  # apart for colour-blind eyes too
_NORMAL_KEY = {"right": (255, 128, 128), "up": (128, 255, 128), "towards you": (128, 128, 255)}
_SIDES = {"normal": 256, "displacement": 128, "strain": 64}  # samples along the longer side


class Maps:
    def __init__(self, run: Run, reference: float | None = None) -> None:
        self.run, self.reference, self.visibility = run, reference_frame(run, reference), Visibility(run)

    def values(self, kind: MapKind, time: float, camera: Camera | None = None) -> Values:
        """NaN where nothing is drawn. `endo4d.render_map` says what each kind holds."""
        if kind not in get_args(MapKind):
            raise Endo4dError("--maps", f"{kind!r} is not known", f"give any of {', '.join(get_args(MapKind))}")
        sight = Sight.of(self.run, time, camera)
        size = sight.camera.width, sight.camera.height
        across, down = size_within(size[::-1], _SIDES.get(kind, max(self.run._record.working_size)))
        pixels = (sight.camera.resized(across, down).pixel_grid() + 0.5) * size / (across, down) - 0.5
        found = self._evidence(sight, pixels, time) if kind == "evidence" else getattr(self, f"_{kind}")(sight, pixels)
        how = cv2.INTER_NEAREST_EXACT if kind == "evidence" else cv2.INTER_LINEAR
        values = cv2.resize(found.astype(np.float32), size, interpolation=how)
        if kind == "normal":
            values = values / np.maximum(np.linalg.norm(values, axis=2, keepdims=True), 1e-12)
        values[~sight.drawn()] = np.nan
        return values

    def span(self, kind: MapKind, views: Iterable[tuple[float, Camera | None]]) -> tuple[float, float]:
        """One colour scale for several views."""
        if kind in ("evidence", "normal"):
            return 0, 1
        found = np.concatenate([_first(self.values(kind, *view))[::4, ::4].ravel() for view in views])
        low, high = np.percentile(np.append(found[np.isfinite(found)], 0), [1, 99])
        return min(float(low), 0), max(float(high), 0.01 if kind == "strain" else 1e-3 * self.run._scene.extent)

    def picture(self, kind: MapKind, values: Values, span: tuple[float, float]) -> Picture:
        """With its legend below. Black where nothing is drawn."""
        drawn, known = np.isfinite(_first(values))[..., None], np.nan_to_num(values)
        if kind == "evidence":
            key = dict(zip(EVIDENCE.tolist(), EVIDENCE_COLORS.tolist(), strict=True))
            return with_key(EVIDENCE_COLORS[known.astype(int)] * drawn, key)
        if kind == "normal":
            return with_key(np.rint(127.5 + 127.5 * known * (1, -1, -1)).astype(np.uint8) * drawn, _NORMAL_KEY)
        title = "largest strain" if kind == "strain" else f"displacement, {self.run.unit},"
        return with_color_bar(colored(_first(known), *span) * drawn, *span, f"{title} since frame {self.reference:g}")

    def _evidence(self, sight: Sight, pixels: np.ndarray, time: float) -> UInt8[np.ndarray, "row col"]:
        ever = sight.paint(self.visibility.ever_seen.astype(np.float32), pixels) > 0.5
        now = self.visibility.state(sight.surface(pixels), time) == SEEN
        return np.where(now, NOW, np.where(ever, ANOTHER_TIME, NEVER))

    def _normal(self, sight: Sight, pixels: np.ndarray) -> Values:
        local = ((sight.surface(pixels) - sight.camera.position) @ sight.camera.rotation).astype(np.float32)
        down, right = (cv2.Sobel(local, -1, dx, 1 - dx, None, 5, 1, 0, cv2.BORDER_REPLICATE) for dx in (0, 1))
        normals = np.cross(down, right)
        return normals / np.maximum(np.linalg.norm(normals, axis=2, keepdims=True), 1e-30)

    def _displacement(self, sight: Sight, pixels: np.ndarray) -> Values:
        now, before = sight.material(pixels).at([sight.time, self.run._model_time(self.reference)])
        return np.linalg.norm(now - before, axis=2)

    def _strain(self, sight: Sight, pixels: np.ndarray) -> Values:
        now, before = sight.material(sight.ring(pixels)).at([sight.time, self.run._model_time(self.reference)])
        return principal_strains(tangents(before), tangents(now))


def _first(values: Values) -> Float32[np.ndarray, "row col"]:
    return np.atleast_3d(values)[..., 0]
