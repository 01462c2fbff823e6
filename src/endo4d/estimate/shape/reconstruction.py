"""From key frames to their poses and depth: match, adjust, and match again by what was found."""

from dataclasses import replace
from functools import cached_property
from itertools import pairwise

import cv2
import numpy as np
from jaxtyping import Float32

from endo4d.backends.threads import side_by_side
from endo4d.data.clip import DecodedClip
from endo4d.estimate.poses.rigid_motion import AT_REST, LEAST_POINTS, robust_pose
from endo4d.estimate.shape.adjustment import Adjusted, Freedom, Links, adjusted
from endo4d.estimate.shape.keys import COARSE, FINE, KeyFrames, inverted, look_size
from endo4d.estimate.shape.links import CELL, Link, Look, linked
from endo4d.estimate.shape.structure import Motion, Structure, node_rays, rigid_flow
from endo4d.estimate.tracks.texture import Plane
from endo4d.geometry.camera import Camera
from endo4d.imaging.optical_flow import Flow
from endo4d.imaging.robust import median
from endo4d.imaging.sampling import fill, resize, warp

_STEPS = (1, 2, 4, 8)  # between linked key frames
_RETURNS, _RETURNED = 2, 0.08  # further links of each; of the longer side, within which a view has come back
_LEAST_SHARED, _TRUSTED = 0.25, 0.3
# The share of the motion that may go unexplained rises with the motion, as a share of the longer side. A rigid scene
# mimics a small deformation well, and no tissue drags the whole view far.
_MOTIONS, _MOST_UNEXPLAINED = (0.02, 0.11), (0.05, 0.16)
_LEAST_MOTION = 0.002  # of the longer side, which even the tissue most at rest goes
_HOPELESS = 2.5  # times what is allowed, which further links will not mend


class Reconstruction:
    """`clip` holds training frames only, with a prior for depth. Poses that it has are kept."""

    def __init__(self, clip: DecodedClip, keys: KeyFrames) -> None:
        self._clip, self._keys, self._freedom = clip, keys, Freedom(poses=not clip.has_poses)

    @cached_property
    def coarse(self) -> Adjusted | None:
        """None if deformation explains the motion better than a camera does."""
        looks = self._looks(COARSE)
        found = adjusted(*self._started(looks), 5, self._freedom)
        for reach, steps in (2, 3), (_STEPS[-1], 4):
            found = adjusted(found.structure, _relinked(found.structure, looks, reach), steps, self._freedom)
            if (doubt := _doubt(found)) > _HOPELESS:
                break
        return found if doubt < 1 else None

    def fine(self, *, free_focal: bool = False) -> Adjusted:
        """From `coarse`, which there must be."""
        assert self.coarse
        structure, freedom, looks = self.coarse.structure, replace(self._freedom, focal=free_focal), self.fine_looks
        if free_focal:
            structure = adjusted(structure, self.coarse.links, 4, freedom).structure
        priors = self._priors(looks[0].grid)
        logs = np.stack([cv2.resize(each, looks[0].grid) for each in structure.logs - structure.priors]) + priors
        structure = replace(
            structure, lens=structure.lens.resized(*looks[0].size), logs=logs, priors=priors, shades=_shades(looks)
        )
        return adjusted(structure, _relinked(structure, looks, _STEPS[-1]), 2 + free_focal, freedom)

    @cached_property
    def fine_looks(self) -> list[Look]:
        return self._looks(FINE)

    def _looks(self, side: int) -> list[Look]:
        clip, size = self._clip, look_size(self._clip, side)
        return list(
            side_by_side(lambda index: Look.of(clip.color[index], clip.tissue[index], size), self._keys.indices)
        )

    def _priors(self, grid: tuple[int, int]) -> Float32[np.ndarray, "key row col"]:
        clip, maps = self._clip, []
        assert clip.depth is not None
        for index in self._keys.indices:
            known = resize((clip.tissue[index] & (clip.depth[index] > 0)).astype(np.float32), *grid) > 0.99
            logs = np.log(resize(clip.depth[index], *grid).clip(1e-9))
            maps.append(fill(logs, known) if known.any() else np.full_like(logs, np.log(clip.distances[index])))
        return np.stack(maps)

    def _started(self, looks: list[Look]) -> tuple[Structure, Links]:
        clip, indices, priors = self._clip, self._keys.indices, self._priors(looks[0].grid)
        lens, views = (
            clip.lens.moved_to(np.eye(4)).resized(*looks[0].size),
            np.linalg.inv(clip.world_from_camera[indices]),
        )
        structure = Structure(lens, views, priors.copy(), priors, _shades(looks), np.zeros(len(indices)))
        if clip.has_poses:
            return structure, _relinked(structure, looks, 1)
        guesses = {(key, key + 1): self._keys.chained[index] for key, index in enumerate(indices[1:])}
        guesses |= {(second, first): inverted(flow) for (first, second), flow in guesses.items()}
        found = side_by_side(lambda pair: linked(looks[pair[0]], looks[pair[1]], guesses[pair]), guesses)
        links, logs = dict(zip(guesses, found, strict=True)), structure.logs
        for before, after in pairwise(range(len(indices))):
            link = links[before, after]
            motion = rigid_part(lens, logs[before], link.flow, link.trust)
            views[after], (flow, depth) = motion @ views[before], rigid_flow(lens, logs[before], motion)
            logs[after] += median(np.log(depth) - warp(logs[after], flow / CELL))
        return structure, links


def rigid_part(lens: Camera, logs: Plane, flow: Flow, trust: Plane) -> Motion:
    """Of the nodes' flow; none if too few are trusted."""
    which = np.flatnonzero(trust > _TRUSTED)
    if len(which := which[:: len(which) // 400 + 1]) < LEAST_POINTS:
        return np.eye(4)
    points = (node_rays(lens) * np.exp(logs.ravel())).T[which]
    return robust_pose(lens, points, lens.project(points)[0] + flow.reshape(-1, 2)[which], None, np.eye(4), 8)[0]


def unexplained_share(found: Adjusted) -> tuple[float, float]:
    """Over the longest third of the links: that of their motion, and the motion as a share of the longer side."""
    side, rows = max(found.structure.lens.width, found.structure.lens.height), []
    for pair, link in found.links.items():
        if (trusted := link.trust > _TRUSTED).sum() >= LEAST_POINTS:
            moves = np.linalg.norm(link.flow[trusted], axis=1)
            rows.append([median(found.unexplained[pair]), *np.percentile(moves, [AT_REST, 50])])
    if not rows:
        return np.inf, 0
    table = np.array(rows) / side
    unexplained, at_rest, moved = table[table[:, 2] >= np.percentile(table[:, 2], 67)].T
    if median(at_rest) < _LEAST_MOTION:
        return np.inf, 0
    return median(unexplained / np.sqrt(at_rest * moved + 1e-12)), median(moved)


def _shades(looks: list[Look]) -> Float32[np.ndarray, "key row col"]:
    coarse = [resize(look.planes, *look.grid) for look in looks]
    return np.stack(
        [fill(np.nan_to_num(each[..., 1]), (each[..., 2] > 0.99) & np.isfinite(each[..., 1])) for each in coarse]
    )


def _doubt(found: Adjusted) -> float:
    """Below 1, the motion is a camera's."""
    share, motion = unexplained_share(found)
    return share / float(np.interp(motion, _MOTIONS, _MOST_UNEXPLAINED))


def _relinked(structure: Structure, looks: list[Look], reach: int) -> Links:
    """Up to `reach` key frames apart, and at the most also wherever the view has come back, which closes loops."""
    pairs = []
    for key in range(len(structure)):
        steps, apart = np.abs(np.arange(len(structure)) - key), structure.apart(key)
        returns = [each for each in np.argsort(apart) if steps[each] > _STEPS[2] and apart[each] < _RETURNED]
        others = {*np.flatnonzero(np.isin(steps, _STEPS) & (steps <= reach)), *returns[: _RETURNS * (reach > 2)]}
        pairs += [(key, int(other)) for other in sorted(others)]

    def link(pair: tuple[int, int]) -> Link | None:
        flow, visible = structure.expected(*pair)
        if visible.mean() < _LEAST_SHARED and abs(pair[0] - pair[1]) > 1:
            return None
        return linked(looks[pair[0]], looks[pair[1]], flow, visible)

    return {pair: found for pair, found in zip(pairs, side_by_side(link, pairs), strict=True) if found}
