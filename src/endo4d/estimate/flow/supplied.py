"""Flow estimators that wrap the caller's own flow function, or interpolate the caller's tracks."""

from contextlib import suppress
from threading import Lock

import numpy as np
from jaxtyping import Bool, Float32
from scipy.spatial import QhullError

from endo4d.data.clip import DecodedClip
from endo4d.estimate.flow.options import FLOW
from endo4d.estimate.flow.protocol import FlowEstimator
from endo4d.estimate.supplied import FlowFunction, make_frame, to_checked_array
from endo4d.imaging.inpainting import inpaint_smoothly
from endo4d.imaging.optical_flow import Flow, resize_flow
from endo4d.imaging.points import rescale_pixels
from endo4d.imaging.sampling import limit_size


class SuppliedFlow:
    """A `FlowEstimator` that calls the caller's function once per pair of frames, from one thread at a time."""

    def __init__(self, function: FlowFunction) -> None:
        self._function, self._lock = function, Lock()
        self._cache: dict[tuple[int, int], Flow] = {}

    def between(self, clip: DecodedClip, first: int, second: int, size: tuple[int, int] | None = None) -> Flow:
        """Return the flow from index `first` to index `second`, at `size`. Non-finite values are inpainted."""
        shape, key = clip.tissue.shape[1:], (int(clip.frames[first]), int(clip.frames[second]))
        with self._lock:
            if key not in self._cache:
                found = self._function(make_frame(clip, first), make_frame(clip, second))
                flow = to_checked_array("flow", found, (*shape, 2)).astype(np.float32)
                known = np.isfinite(flow.sum(2))
                self._cache[key] = resize_flow(
                    inpaint_smoothly(np.nan_to_num(flow), known), *limit_size(shape, FLOW.cached_side_px)
                )
        return resize_flow(self._cache[key], *size or (shape[1], shape[0]))

    def on_grid(self, clip: DecodedClip, first: int, second: int, expected: Flow) -> Flow:
        """Return the flow at the size of `expected`, whose values are unused."""
        return self.between(clip, first, second, (expected.shape[1], expected.shape[0]))

    def forget(self) -> None:
        """Free the cache."""
        self._cache.clear()


class FlowOfTracks:
    """A `FlowEstimator` that interpolates the clip's given tracks. Frames that share no track use `fallback`."""

    def __init__(self, fallback: FlowEstimator) -> None:
        self._fallback = fallback

    def between(self, clip: DecodedClip, first: int, second: int, size: tuple[int, int] | None = None) -> Flow:
        """Return the flow from index `first` to index `second`, at `size` (by default the clip's)."""
        if not (shared := _find_shared_tracks(clip, first, second)).any():
            return self._fallback.between(clip, first, second, size)
        assert clip.tracks is not None
        clip_size = clip.lens.width, clip.lens.height
        starts, ends = (
            rescale_pixels(clip.tracks[index, shared], clip_size, size or clip_size) for index in (first, second)
        )
        return _interpolate_steps(starts, ends - starts, clip.lens.resized(*size or clip_size).pixel_grid())

    def on_grid(self, clip: DecodedClip, first: int, second: int, expected: Flow) -> Flow:
        """Return the flow at the size of `expected`, the flow that the camera's motion alone would cause."""
        if not _find_shared_tracks(clip, first, second).any():
            return self._fallback.on_grid(clip, first, second, expected)
        return self.between(clip, first, second, (expected.shape[1], expected.shape[0]))

    def forget(self) -> None:
        """Free the fallback's cache."""
        self._fallback.forget()


def _find_shared_tracks(clip: DecodedClip, first: int, second: int) -> Bool[np.ndarray, " track"]:
    return np.zeros(0, bool) if clip.tracks is None else np.isfinite(clip.tracks[[first, second]]).all((0, 2))


def _interpolate_steps(positions: Float32[np.ndarray, "n 2"], steps: Float32[np.ndarray, "n 2"], grid: Flow) -> Flow:
    """Interpolate sparse displacements onto `grid`: linearly inside their convex hull, by nearest neighbour outside."""
    from scipy.interpolate import LinearNDInterpolator, NearestNDInterpolator  # slow to import, and seldom needed

    flow = np.full(grid.shape, np.nan)
    with suppress(QhullError):  # too few points, or all collinear
        flow = LinearNDInterpolator(positions, steps)(grid)
    outside_hull = np.isnan(flow[..., 0])
    flow[outside_hull] = NearestNDInterpolator(positions, steps)(grid[outside_hull])
    return flow.astype(np.float32)
