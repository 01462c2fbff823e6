"""What the footage shows of a piece of tissue, as against what the model fills in."""

from functools import lru_cache
from threading import Lock

import cv2
import numpy as np
from jaxtyping import Bool, Float, Float32, UInt8

from endo4d.backends.cpu.forward import render_planes
from endo4d.backends.gaussians import COVERAGE, DEPTH, MEAN
from endo4d.backends.threads import side_by_side
from endo4d.estimate.tracks.states import HIDDEN, LOST, OUTSIDE, SEEN
from endo4d.geometry.camera import Camera
from endo4d.imaging.sampling import lands_on, sample, size_within
from endo4d.runs.fitted import FittedRun
from endo4d.runs.window import Window

NOW, ANOTHER_TIME, NEVER = range(3)
EVIDENCE = np.array(["seen", "seen at another time", "never seen"])
MARK_WORDS = "greyed: never seen"

_COARSE_SIDE, _DRAWN_SIDE = 160, 320
_KEPT_WINDOWS = 64
_BEHIND = 1.03  # times the surface's depth: past this, other tissue covers a point


class Visibility:
    """Judges by the run's tool masks and by its own surface. Frames are the source's."""

    def __init__(self, run: FittedRun) -> None:
        self._run, record = run, run.record
        self._furthest = lru_cache(1024)(self._draw_furthest)
        self.ever_seen = lru_cache(_KEPT_WINDOWS)(self._ever_seen)
        """For each Gaussian of a window."""
        self._finding = Lock()
        self._trained = np.isin(record.frames, record.trained)
        self._times = np.array(record.times)
        self._fully_masked = set(self._times) - set(self._times[self._trained | np.isin(record.frames, run.held_out)])

    def state(self, points: Float[np.ndarray, "*n 3"], frame: float) -> UInt8[np.ndarray, "*n"]:
        """An index into `STATES`."""
        run, window = self._run, self._run.window_at(frame)
        masks, time, index = window.masks, window.model_time(frame), run.nearest(frame)
        blind = run.gap_at(frame) is not None or (
            frame == run.record.frames[index] and self._times[index] in self._fully_masked
        )
        camera, coarse, furthest = self._furthest(float(frame))
        pixels, depth = camera.project(points.reshape(-1, 3))
        size = np.array([camera.width, camera.height])
        inside = camera.contains(pixels, depth)
        pixels = pixels.clip(0, size - 1)
        clear = lands_on(masks.tissue(time), pixels) & (not blind)
        clear &= depth < _BEHIND * sample(furthest, (pixels + 0.5) * (coarse.width, coarse.height) / size - 0.5)
        states = np.where(inside & lands_on(masks.aperture, pixels), np.where(clear, SEEN, HIDDEN), OUTSIDE)
        return states.astype(np.uint8).reshape(points.shape[:-1])

    def states(self, paths: Float[np.ndarray, "frame *n 3"]) -> UInt8[np.ndarray, "frame *n"]:
        """Over all the run's frames."""
        return np.stack(list(side_by_side(lambda now: self.state(*now), zip(paths, self._run.frames, strict=True))))

    def evidence(self, states: UInt8[np.ndarray, "frame *n"]) -> UInt8[np.ndarray, "frame *n"]:
        """An index into `EVIDENCE`. Only frames that trained can vouch for tissue."""
        return self.evidence_given(states, (states[self._trained] == SEEN).any(0))

    @staticmethod
    def evidence_given(states: UInt8[np.ndarray, "*n"], ever: Bool[np.ndarray, "..."]) -> UInt8[np.ndarray, "*n"]:
        return np.where(ever & (states != LOST), np.where(states == SEEN, NOW, ANOTHER_TIME), NEVER).astype(np.uint8)

    def never_seen(self, window: Window) -> Bool[np.ndarray, " gaussian"] | None:
        """Return a window's Gaussians that no frame showed; None if there are none, or if nothing is known of that."""
        if self._run.record.is_imported:
            return None
        with self._finding:  # frames are drawn side by side, and each would work it out
            never = ~self.ever_seen(window)
        return never if never.any() else None

    def _ever_seen(self, window: Window) -> Bool[np.ndarray, " gaussian"]:
        ever = np.zeros(len(window.canonical_means), bool)
        for frame in window.record.trained:
            means = window.shape_at(frame)[:, MEAN]
            ever[~ever] = self.state(means[~ever], frame) == SEEN
        return ever

    def _draw_furthest(self, frame: float) -> tuple[Camera, Camera, Float32[np.ndarray, "row col"]]:
        """The endoscope at the masks' size and a coarse one, and the latter's greatest depth round each pixel."""
        camera = self._run.camera(frame).resized(*self._run.record.working_size)
        coarse = camera.resized(*size_within((camera.height, camera.width), _COARSE_SIDE))
        # On the coarse grid itself every splat would grow, and a stray one in front would cover its neighbours.
        drawn = camera.resized(
            *size_within((camera.height, camera.width), max(_DRAWN_SIDE, max(camera.width, camera.height) // 2))
        )
        image = render_planes(self._run.window_at(frame).shape_at(frame), drawn)
        depth = np.where(image[COVERAGE] > 0.1, image[DEPTH], np.float32(1e30))
        reach = np.ones((2 * -(-drawn.width // coarse.width) + 1,) * 2, np.uint8)
        size = coarse.width, coarse.height
        return camera, coarse, cv2.resize(cv2.dilate(depth, reach), size, interpolation=cv2.INTER_NEAREST_EXACT)
