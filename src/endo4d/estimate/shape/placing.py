"""The pose of a frame between two key frames."""

from bisect import bisect_right

import cv2
import numpy as np

from endo4d.data.clip import DecodedClip
from endo4d.estimate.shape.keys import KeyFrames
from endo4d.estimate.shape.links import Look, linked
from endo4d.estimate.shape.reconstruction import rigid_part
from endo4d.estimate.shape.structure import Motion, Structure, rigid_flow
from endo4d.estimate.shape.terms import EXPOSURE, MISS, terms_of
from endo4d.geometry.rotation import small_motions
from endo4d.imaging.sampling import resize


def placed_frame(
    clip: DecodedClip, index: int, keys: KeyFrames, structure: Structure, looks: list[Look]
) -> tuple[Motion, dict[int, float]]:
    """A frame's camera from world, and the shares of the key frames on either side, the larger first."""
    before = bisect_right(keys.indices, index) - 1
    if keys.indices[before] == index:
        return structure.views[before], {before: 1.0}
    later = (index - keys.indices[before]) / (keys.indices[before + 1] - keys.indices[before])
    shares = dict(sorted({before: 1 - later, before + 1: later}.items(), key=lambda pair: -pair[1]))
    if clip.has_poses:
        return np.linalg.inv(clip.world_from_camera[index]), shares
    lens, look, logs = structure.lens, Look.of(clip.color[index], clip.tissue[index], looks[0].size), structure.logs
    chained = cv2.resize(keys.chained[index], look.grid) * np.float32(look.grid[0] / keys.chained[index].shape[1])
    view = (
        rigid_part(lens, logs[before], chained, resize(looks[before].planes[..., 2], *look.grid))
        @ structure.views[before]
    )
    links = {
        key: linked(looks[key], look, rigid_flow(lens, logs[key], structure.motion(key, view))[0]) for key in shares
    }
    damping = np.diag([1, 1, 1, *[np.exp(-2 * logs[before].mean())] * 3])
    for _ in range(3):
        terms = [
            np.sqrt(shares[key]) * terms_of(structure, key, structure.motion(key, view), links[key]).rows
            for key in shares
        ]
        rows = np.concatenate(terms, 2)[:, :2].reshape(len(terms[0]), -1)
        slopes = rows[:EXPOSURE]
        view = small_motions(np.linalg.solve(slopes @ slopes.T + damping, slopes @ rows[MISS])) @ view
    return view, shares
