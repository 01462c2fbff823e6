"""Start points come from different frames, each with its own error in depth. Together they make a thick shell."""

from dataclasses import replace

import numpy as np
import torch

from endo4d.backends.gaussians import COLUMNS, MEAN
from endo4d.data.clip import DecodedClip
from endo4d.estimate.tracks.surfaces import Surfaces
from endo4d.imaging.sampling import lands_on
from endo4d.model.scene import Scene
from endo4d.train.init.start_points import StartPoints

_FRAMES = 24
_SAME_SURFACE = 0.05  # of the depth, where no step between layers is known
_OFTEN = 0.2
_UNSEEN = 0.02  # the weight of depth that was filled in


@torch.no_grad()
def settled(start: StartPoints, moving: Scene, clip: DecodedClip, surfaces: Surfaces) -> StartPoints:
    """Canonical points, each moved along its rays to where the surface lies on average over the frames.

    Floaters are left out: points that often lie in front of the measured surface. `moving` gives only the motion.
    """
    rows = torch.zeros(len(start.positions), COLUMNS)
    rows[:, MEAN] = torch.from_numpy(start.positions)
    scene = replace(moving, rows=rows, _binding=None)
    total, weights = np.zeros((len(scene), 3)), np.full(len(scene), 1e-3)
    in_front, judged = np.zeros((2, len(scene)))
    for index in clip.spread(_FRAMES):
        camera, relief = surfaces.cameras[index], surfaces.relief(index)
        points = scene.rows_at(float(clip.times[index]))[:, MEAN].numpy()
        pixels, depth = camera.project(points)
        share, known = relief.depth_at(pixels) / depth.clip(1e-9) - 1, lands_on(relief.known & ~relief.edges, pixels)
        weight = (np.abs(share) < min(surfaces.step, _SAME_SURFACE)) * np.where(known, 1, _UNSEEN)
        total += (points - camera.position) * (weight * share)[:, None]
        weights += weight
        in_front += known & (share > surfaces.step)
        judged += known
    start = replace(start, positions=rows[:, MEAN].numpy() + total / weights[:, None])
    floats = in_front > _OFTEN * judged + 1
    return start.take(np.flatnonzero(~floats)) if floats.mean() < 0.5 else start  # or the motion is at fault
