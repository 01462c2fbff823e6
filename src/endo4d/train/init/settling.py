"""Start points come from different frames, each with its own error in depth. Together they make a thick shell."""

from dataclasses import replace

import numpy as np

from endo4d.data.clip import DecodedClip
from endo4d.estimate.tracks.surfaces import Surfaces
from endo4d.imaging.sampling import lands_on
from endo4d.model.motion import Carry
from endo4d.train.init.start_points import StartPoints

_FRAMES = 24
_SAME_SURFACE = 0.05  # of the depth, where no step between layers is known
_OFTEN = 0.2
_UNSEEN = 0.02  # the weight of depth that was filled in


def settled(start: StartPoints, carry: Carry, clip: DecodedClip, surfaces: Surfaces) -> StartPoints:
    """Canonical points, each moved along its rays to where the surface lies on average over the frames.

    Floaters are left out: points that often lie in front of the measured surface.
    """
    count, indices = len(start.positions), clip.spread(_FRAMES)
    total, weights = np.zeros((count, 3)), np.full(count, 1e-3)
    in_front, judged = np.zeros((2, count))
    for index, points in zip(indices, carry(start.positions, clip.times[indices]), strict=True):
        camera, relief = surfaces.cameras[index], surfaces.relief(index)
        pixels, depth = camera.project(points)
        share, known = relief.depth_at(pixels) / depth.clip(1e-9) - 1, lands_on(relief.known & ~relief.edges, pixels)
        weight = (np.abs(share) < min(surfaces.step, _SAME_SURFACE)) * np.where(known, 1, _UNSEEN)
        total += (points - camera.position) * (weight * share)[:, None]
        weights += weight
        in_front += known & (share > surfaces.step)
        judged += known
    start = replace(start, positions=start.positions + total / weights[:, None])
    floats = in_front > _OFTEN * judged + 1
    return start.take(np.flatnonzero(~floats)) if floats.mean() < 0.5 else start  # or the motion is at fault
