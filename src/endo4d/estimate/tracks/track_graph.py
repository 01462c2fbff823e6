"""Which tracks lie on one piece of tissue, so that a hidden one moves with its own layer and not with its cover."""

import numpy as np
from jaxtyping import Bool, Float32, Int
from scipy import sparse
from scipy.sparse.csgraph import dijkstra, laplacian
from scipy.sparse.linalg import splu

from endo4d.geometry.nearest import build_tree

_NEIGHBOURS = 8
_JUDGED_FRAMES = 24
_PARTED, _PARTED_PIXELS = 2.5, 3.0  # a pair has parted if it moves apart this many times as far as is usual there
_STEPPED = 0.25  # or if a step in depth lies between them in this share of the frames that show both
_LOOSE = 1e-5


class TrackGraph:
    """Each track is joined to its neighbours in the frame of its birth, unless they ever part."""

    def __init__(
        self,
        points: Float32[np.ndarray, "frame track 3"],
        pixels: Float32[np.ndarray, "frame track 2"],
        depth: Float32[np.ndarray, "frame track"],
        seen: Bool[np.ndarray, "frame track"],
        covered: Bool[np.ndarray, "frame track"],
        births: Int[np.ndarray, " track"],
        step: float,
    ) -> None:
        """`step` is the least one between layers, in log depth."""
        pairs = []
        for birth in np.unique(births):
            new, there = np.flatnonzero(births == birth), np.flatnonzero((births <= birth) & ~covered[birth])
            if len(there) < 2:
                continue
            ranks = list(range(2, min(_NEIGHBOURS + 1, len(there)) + 1))
            near = there[build_tree(points[birth, there]).query(points[birth, new], ranks)[1]]
            frames = np.unique(np.linspace(birth, len(points) - 1, _JUDGED_FRAMES).round().astype(int))
            apart = pixels[frames][:, near] - pixels[frames][:, new, None]
            moved = np.linalg.norm(apart - apart[0], axis=3).max(0)
            parted = moved > _PARTED * np.median(moved, 1, keepdims=True) + _PARTED_PIXELS
            both = seen[frames][:, near] & seen[frames][:, new, None]
            stepped = np.abs(np.log(depth[frames][:, near] / depth[frames][:, new, None])) > 1.5 * step
            joined = ~parted & ~(stepped[0] & both[0]) & ((stepped & both).sum(0) <= _STEPPED * both.sum(0))
            pairs.append(np.stack([np.broadcast_to(new[:, None], near.shape)[joined], near[joined]]))
        one, other = np.concatenate([np.empty((2, 0), np.int32), *pairs], 1).astype(np.int32)
        links = sparse.csr_array((np.ones(len(one)), (one, other)), (len(births), len(births)))
        self._links = links.maximum(links.T)

    @property
    def degrees(self) -> Int[np.ndarray, " track"]:
        return np.diff(self._links.indptr)

    def near(self, tracks: Bool[np.ndarray, " track"], links: int) -> Bool[np.ndarray, " track"]:
        """Those within this many links of these."""
        if not tracks.any():
            return tracks
        return np.isfinite(dijkstra(self._links, indices=np.flatnonzero(tracks), min_only=True, limit=links))

    def filled(
        self,
        values: Float32[np.ndarray, "track 3"],
        known: Bool[np.ndarray, " track"],
        wanted: Bool[np.ndarray, " track"],
    ) -> Float32[np.ndarray, "track 3"]:
        """Each wanted value as the mean of its neighbours'. One that is joined to nothing known keeps its own."""
        values, rows = values.copy(), self._links[np.flatnonzero(wanted)]
        if wanted.any():
            to_known = rows[:, np.flatnonzero(known)]
            system = laplacian(rows[:, np.flatnonzero(wanted)]) + sparse.diags_array(to_known.sum(1) + _LOOSE)
            solver = splu(system.tocsc(), "MMD_AT_PLUS_A", diag_pivot_thresh=0, options={"SymmetricMode": True})
            values[wanted] = solver.solve(to_known @ values[known] + _LOOSE * values[wanted])
        return values
