"""Links tracks on the same piece of tissue, so that a hidden track moves with its own layer and not its occluder.

`lifting.py` builds the graph for clips that have layers or tears.
"""

import numpy as np
from jaxtyping import Bool, Float32, Int
from scipy import sparse
from scipy.sparse.csgraph import dijkstra, laplacian
from scipy.sparse.linalg import splu

from endo4d.estimate.tracks.options import TRACKING
from endo4d.geometry.nearest import build_tree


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
        values, rows = values.copy(), self._links[np.flatnonzero(wanted)]
        if wanted.any():
            to_known = rows[:, np.flatnonzero(known)]
            system = laplacian(rows[:, np.flatnonzero(wanted)]) + sparse.diags_array(
                to_known.sum(1) + TRACKING.graph.regularisation
            )
            solver = splu(system.tocsc(), "MMD_AT_PLUS_A", diag_pivot_thresh=0, options={"SymmetricMode": True})
            values[wanted] = solver.solve(to_known @ values[known] + TRACKING.graph.regularisation * values[wanted])
        return values
