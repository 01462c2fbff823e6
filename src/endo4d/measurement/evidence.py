"""Decide whether the footage shows a piece of tissue, or the model fills it in.

A point's state says whether one frame shows it, and its evidence also whether any other does. Tracks, measurements,
maps and exports all label their values with these.
"""

from functools import lru_cache
from threading import Lock

import cv2
import numpy as np
from jaxtyping import Bool, Float, Float32, Int, UInt8

from endo4d.backends.cpu.forward import render_planes
from endo4d.backends.gaussians import COVERAGE, DEPTH, MEAN
from endo4d.backends.threads import map_in_parallel
from endo4d.estimate.tracks.states import HIDDEN, LOST, OUTSIDE, SEEN
from endo4d.geometry.camera import Camera
from endo4d.imaging.points import is_on_mask, sample_bilinear
from endo4d.imaging.sampling import limit_size
from endo4d.measurement.options import MEASUREMENT
from endo4d.runs.fitted import FittedRun
from endo4d.runs.window import Window

SEEN_NOW, SEEN_ANOTHER_TIME, NEVER_SEEN = range(3)
EVIDENCE = np.array(["seen", "seen at another time", "never seen"])
"""The users' words for each level of evidence, from strongest to weakest."""
NEVER_SEEN_LABEL = "greyed: never seen"
"""The legend's label for tissue that is greyed out."""


class Visibility:
    """Tests points against a run's tool masks and rendered depth. Frame numbers are the source's."""

    def __init__(self, run: FittedRun) -> None:
        self._run, record = run, run.record
        self._max_depth = lru_cache(1024)(self._render_max_depth)
        self.ever_seen = lru_cache(MEASUREMENT.visibility.cached_windows)(self._find_ever_seen)
        """Given a window, it returns whether any training frame shows each of its Gaussians."""
        self._ever_seen_lock = Lock()
        self._trained = np.isin(record.frames, record.trained)
        self._times = np.array(record.times)
        self._fully_masked = set(self._times) - set(self._times[self._trained | np.isin(record.frames, run.held_out)])

    def state(self, points: Float[np.ndarray, "*n 3"], frame: float) -> UInt8[np.ndarray, "*n"]:
        """Return `SEEN`, `HIDDEN` or `OUTSIDE` for each world point in one frame."""
        run, window = self._run, self._run.window_at(frame)
        masks, time, index = window.masks, window.model_time(frame), run.nearest(frame)
        shows_nothing = run.gap_at(frame) is not None or (
            frame == run.record.frames[index] and self._times[index] in self._fully_masked
        )
        camera, coarse, max_depth = self._max_depth(float(frame))
        pixels, depth = camera.project(points.reshape(-1, 3))
        size = np.array([camera.width, camera.height])
        inside = camera.contains(pixels, depth)
        pixels = pixels.clip(0, size - 1)
        is_visible = is_on_mask(masks.tissue(time), pixels) & (not shows_nothing)
        is_visible &= depth < MEASUREMENT.visibility.max_depth_ratio * sample_bilinear(
            max_depth, (pixels + 0.5) * (coarse.width, coarse.height) / size - 0.5
        )
        states = np.where(inside & is_on_mask(masks.aperture, pixels), np.where(is_visible, SEEN, HIDDEN), OUTSIDE)
        return states.astype(np.uint8).reshape(points.shape[:-1])

    def states(self, paths: Float[np.ndarray, "frame *n 3"]) -> UInt8[np.ndarray, "frame *n"]:
        """Return the state of each path in every frame of the run."""
        return np.stack(list(map_in_parallel(lambda now: self.state(*now), zip(paths, self._run.frames, strict=True))))

    def evidence(self, states: UInt8[np.ndarray, "frame *n"]) -> UInt8[np.ndarray, "frame *n"]:
        """Return an index into `EVIDENCE` for each state. Only training frames count as having shown tissue."""
        return self.evidence_given(states, (states[self._trained] == SEEN).any(0))

    @staticmethod
    def evidence_given(states: UInt8[np.ndarray, "*n"], ever: Bool[np.ndarray, "..."]) -> UInt8[np.ndarray, "*n"]:
        """Return an index into `EVIDENCE` for each state, given which points were `ever` seen."""
        return np.where(
            ever & (states != LOST), np.where(states == SEEN, SEEN_NOW, SEEN_ANOTHER_TIME), NEVER_SEEN
        ).astype(np.uint8)

    def never_seen(self, window: Window) -> Bool[np.ndarray, " gaussian"] | None:
        """Return a mask of a window's Gaussians that no frame shows; None if there are none, or the run is imported."""
        if self._run.record.is_imported:
            return None
        with self._ever_seen_lock:  # frames are drawn in parallel, and each would otherwise compute it
            never = ~self.ever_seen(window)
        return never if never.any() else None

    def _find_ever_seen(self, window: Window) -> Bool[np.ndarray, " gaussian"]:
        ever_seen = np.zeros(len(window.canonical_means), bool)

        def find_newly_seen(frame: int) -> Int[np.ndarray, " seen"]:
            unseen = np.flatnonzero(~ever_seen)
            return unseen[self.state(window.shape_at(frame)[unseen, MEAN], frame) == SEEN] if len(unseen) else unseen

        for seen in map_in_parallel(find_newly_seen, window.record.trained):
            ever_seen[seen] = True
        return ever_seen

    def _render_max_depth(self, frame: float) -> tuple[Camera, Camera, Float32[np.ndarray, "row col"]]:
        """Return the camera at the masks' size, a coarse copy, and the maximum depth round each coarse pixel."""
        camera = self._run.camera(frame).resized(*self._run.record.working_size)
        coarse = camera.resized(*limit_size((camera.height, camera.width), MEASUREMENT.visibility.coarse_side_px))
        # On the coarse grid itself every splat would grow, and a stray one in front would occlude its neighbours.
        render_camera = camera.resized(
            *limit_size(
                (camera.height, camera.width),
                max(MEASUREMENT.visibility.min_render_side_px, max(camera.width, camera.height) // 2),
            )
        )
        image = render_planes(self._run.window_at(frame).shape_at(frame), render_camera)
        depth = np.where(image[COVERAGE] > 0.1, image[DEPTH], np.float32(1e30))
        kernel = np.ones((2 * -(-render_camera.width // coarse.width) + 1,) * 2, np.uint8)
        size = coarse.width, coarse.height
        return camera, coarse, cv2.resize(cv2.dilate(depth, kernel), size, interpolation=cv2.INTER_NEAREST_EXACT)
