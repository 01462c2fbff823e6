"""Links tracks on the same piece of tissue, so that a hidden track moves with its own layer and not its occluder.

`lifting.py` builds the graph for clips that have layers or tears.
"""

import numpy as np
from jaxtyping import Bool, Float, Float32, Int
from scipy import sparse
from scipy.sparse.csgraph import dijkstra, reverse_cuthill_mckee

from endo4d.compiling import kernel
from endo4d.estimate.tracks.options import TRACKING
from endo4d.geometry.nearest import build_tree
from endo4d.imaging.banded import solve_banded


class TrackGraph:
    """A graph that links each track to its nearest neighbours in its first frame, unless they ever separate."""

    def __init__(
        self,
        points: Float32[np.ndarray, "frame track 3"],
        pixels: Float32[np.ndarray, "frame track 2"],
        depth: Float32[np.ndarray, "frame track"],
        seen: Bool[np.ndarray, "frame track"],
        covered: Bool[np.ndarray, "frame track"],
        births: Int[np.ndarray, " track"],
        min_step: float,
    ) -> None:
        """`births` is each track's first frame, and `min_step` the smallest step in log depth between layers."""
        options = TRACKING.graph
        pairs = []
        for birth in np.unique(births):
            new, existing = np.flatnonzero(births == birth), np.flatnonzero((births <= birth) & ~covered[birth])
            if len(existing) < 2:
                continue
            ranks = list(range(2, min(options.neighbours + 1, len(existing)) + 1))
            near = existing[build_tree(points[birth, existing]).query(points[birth, new], ranks)[1]]
            frames = np.unique(np.linspace(birth, len(points) - 1, options.sampled_frames).round().astype(int))
            apart = pixels[frames][:, near] - pixels[frames][:, new, None]
            moved = np.linalg.norm(apart - apart[0], axis=3).max(0)
            separated = (
                moved > options.separation_factor * np.median(moved, 1, keepdims=True) + options.separation_margin_px
            )
            both = seen[frames][:, near] & seen[frames][:, new, None]
            across_edge = np.abs(np.log(depth[frames][:, near] / depth[frames][:, new, None])) > 1.5 * min_step
            linked = (
                ~separated
                & ~(across_edge[0] & both[0])
                & ((across_edge & both).sum(0) <= options.max_edge_fraction * both.sum(0))
            )
            pairs.append(np.stack([np.broadcast_to(new[:, None], near.shape)[linked], near[linked]]))
        one, other = np.concatenate([np.empty((2, 0), np.int32), *pairs], 1).astype(np.int32)
        links = sparse.csr_array((np.ones(len(one)), (one, other)), (len(births), len(births)))
        self._links = links.maximum(links.T)

    @property
    def degrees(self) -> Int[np.ndarray, " track"]:
        """The number of links of each track."""
        return np.diff(self._links.indptr)

    def find_within(self, tracks: Bool[np.ndarray, " track"], max_links: int) -> Bool[np.ndarray, " track"]:
        """Return the tracks within `max_links` links of the given ones."""
        if not tracks.any():
            return tracks
        return np.isfinite(dijkstra(self._links, indices=np.flatnonzero(tracks), min_only=True, limit=max_links))

    def inpaint(
        self,
        values: Float32[np.ndarray, "track 3"],
        known: Bool[np.ndarray, " track"],
        wanted: Bool[np.ndarray, " track"],
    ) -> Float32[np.ndarray, "track 3"]:
        """Return `values` with each `wanted` one set to the mean of its neighbours' (harmonic interpolation).

        A track that is linked to nothing known keeps its own value.
        """
        values, links = values.copy(), self._links
        if len(unknown := np.flatnonzero(wanted)):
            unknown = unknown[reverse_cuthill_mckee(links[unknown][:, unknown], symmetric_mode=True)]
            bands, sums = _build_harmonic_system(
                links.indptr, links.indices, unknown, known & ~wanted, values, TRACKING.graph.regularisation
            )
            values[unknown] = solve_banded(bands, sums)
        return values


@kernel
def _build_harmonic_system(
    starts: np.ndarray, linked: np.ndarray, unknown: np.ndarray, known: np.ndarray, values: np.ndarray, pull: float
) -> tuple[Float[np.ndarray, "unknown band"], Float[np.ndarray, "unknown 3"]]:
    """Return the Laplacian of the `unknown` tracks in banded form, and the sums of their known neighbours' values.

    `starts` and `linked` are the graph in CSR form. `pull` holds each track to its own value.
    """
    rank, width = np.full(len(known), -1), 0
    for row, track in enumerate(unknown):
        rank[track] = row
    for row, track in enumerate(unknown):
        for other in linked[starts[track] : starts[track + 1]]:
            width = max(width, rank[other] - row)
    bands, sums = np.zeros((len(unknown), width + 1)), np.zeros((len(unknown), values.shape[1]))
    for row, track in enumerate(unknown):
        bands[row, 0] = pull
        for axis in range(values.shape[1]):
            sums[row, axis] = pull * values[track, axis]
        for other in linked[starts[track] : starts[track + 1]]:
            bands[row, 0] += other != track and (known[other] or rank[other] >= 0)
            if rank[other] > row:
                bands[row, rank[other] - row] = -1
            for axis in range(values.shape[1] if known[other] else 0):
                sums[row, axis] += values[other, axis]
    return bands, sums
