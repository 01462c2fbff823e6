"""Lines through a group of points that lie on the tissue and move with it, for overlays, web pages and the viewer."""

from contextlib import suppress
from dataclasses import dataclass

import numpy as np
import scipy
from jaxtyping import Bool, Float
from scipy.ndimage import gaussian_filter1d, median_filter

from endo4d.errors import Endo4dError
from endo4d.estimate.tracks.states import SEEN
from endo4d.measurement import surface
from endo4d.measurement.context import locate_in_pick_frame
from endo4d.measurement.options import MEASUREMENT
from endo4d.measurement.tracking import TrackedPoints


@dataclass(frozen=True, eq=False)
class TissueLine:
    """A densely sampled line on the tissue, followed through all frames."""

    name: str
    is_closed: bool
    """Whether the line is a loop. If so, its last sample repeats its first."""
    paths: Float[np.ndarray, "frame sample 3"]
    """The samples' positions in the run's world and unit."""
    seen: Bool[np.ndarray, "frame sample"]
    """False where the tissue is hidden, or tracking has lost it."""

    @classmethod
    def from_points(cls, tracked: TrackedPoints, name: str, members: list[int]) -> "TissueLine":
        """Lay a line through these points in the frame where the first was picked. It closes if they form a polygon."""
        options = MEASUREMENT.lines
        run, (visible, corners) = tracked.run, locate_in_pick_frame(tracked, members)
        is_closed = surface.is_simple_polygon(corners)
        step = max(options.step_fraction * max(visible.camera.width, visible.camera.height), 3)
        material = visible.material(_sample_line(corners, is_closed, step))
        paths, rest = material.at(run.frames), material.at([visible.frame])
        seen = (tracked.visibility.states(paths) == SEEN) & ~material.lost(run.frames)
        if tracked.uncertainty.is_known:
            seen &= ~tracked.uncertainty.is_lost(tracked.uncertainty.compute_stds(material, run.frames, paths))
        if is_closed:
            # Twicing (2G - GG) smooths without shrinking a small loop that rotates.
            smoothed = gaussian_filter1d((paths - rest)[:, :-1], options.smoothing_samples, 1, mode="wrap")
            displacements = 2 * smoothed - gaussian_filter1d(smoothed, options.smoothing_samples, 1, mode="wrap")
            # Beside a tool the surface has spikes, which would show from the side.
            pixels, depth = visible.camera.project(rest[0, :-1])
            depth = median_filter(depth, round(4 * options.smoothing_samples) + 1, mode="wrap")
            paths = (
                visible.camera.unproject(pixels, gaussian_filter1d(depth, options.smoothing_samples / 2, mode="wrap"))
                + displacements
            )
            paths = np.concatenate([paths, paths[:, :1]], 1)
        return cls(name, is_closed, paths, seen)

    def pieces(self, index: int) -> Bool[np.ndarray, " sample-1"]:
        """Return which segments to draw in the frame with this index: solid where seen, and dashed elsewhere."""
        seen = self.seen[index]
        return (seen[:-1] & seen[1:]) | (np.arange(len(seen) - 1) % 2 == 0)


def trace_lines(tracked: TrackedPoints) -> list[TissueLine]:
    """Return a line for each named group of several points on the surface."""
    return [
        TissueLine.from_points(tracked, name, members)
        for name, members in tracked.points.members_by_group().items()
        if name and len(members) > 1 and not tracked.points.are_beneath[members].any()
    ]


def trace_closed_lines(tracked: TrackedPoints) -> list[TissueLine]:
    """Return a line for each named group that forms a closed polygon. Other groups may be points to measure between."""
    lines = []
    for name, members in tracked.points.members_by_group().items():
        with suppress(Endo4dError):  # no one frame shows them all
            lines += [TissueLine.from_points(tracked, name, members)] if name and len(members) > 2 else []
    return [line for line in lines if line.is_closed]


def _sample_line(corners: Float[np.ndarray, "corner 2"], is_closed: bool, step: float) -> Float[np.ndarray, "sample 2"]:
    """Return pixels about `step` apart: on a spline for a loop without sharp corners, else on straight edges."""
    corners = np.vstack([corners, corners[:1]]) if is_closed else corners
    corners = corners[np.append(True, np.diff(corners, axis=0).any(1))]
    edges = np.diff(corners, axis=0) @ (1, 1j)
    arc_lengths = np.append(0, np.abs(edges).cumsum())
    if (
        is_closed
        and np.abs(np.angle(edges / np.roll(edges, 1), deg=True)).max() < MEASUREMENT.lines.max_curve_angle_deg
    ):
        along = np.linspace(0, arc_lengths[-1], max(round(arc_lengths[-1] / step), 2 * len(edges)) + 1)
        return scipy.interpolate.CubicSpline(arc_lengths, corners, bc_type="periodic")(along)
    along = np.union1d(np.arange(0, arc_lengths[-1], step), arc_lengths)
    return np.column_stack([np.interp(along, arc_lengths, axis) for axis in corners.T])
