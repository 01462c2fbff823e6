"""A run whose surface and motion are known in closed form, without a fit."""

import numpy as np
import torch

import endo4d
from endo4d.api.run import fitted_of
from endo4d.backends import gaussians as spec
from endo4d.geometry.timeline import KeyTimes
from endo4d.model.motion import MotionTable
from endo4d.model.scene import Scene
from endo4d.model.skin import Skin
from endo4d.runs.masks import Masks

WIDTH, HEIGHT, FOCAL, DEPTH, FRAMES = 128, 96, 100, 50, 11


def flat_run(like, move, tissue=None, **record):
    """A sheet 50 mm away, where a pixel is half a millimetre. `move(points, share of the clip)` gives new points."""
    public = endo4d.Run(like.folder)
    run = fitted_of(public)
    lens = {"width": WIDTH, "height": HEIGHT, "fx": FOCAL, "fy": FOCAL, "cx": 63.5, "cy": 47.5}
    still = {"working_size": (WIDTH, HEIGHT), "world_from_camera": [np.eye(4).tolist()] * FRAMES}
    run.record = run.record.model_copy(update={"lens": run.record.lens.model_copy(update=lens)} | still | record)
    x, y = np.random.default_rng(0).permutation(np.mgrid[-40:40:0.4, -30:30:0.4].reshape(2, -1), axis=1)
    rows = torch.zeros(len(x), spec.COLUMNS)
    rows[:, spec.MEAN] = torch.tensor(np.column_stack([x, y, np.full_like(x, DEPTH)])).float()
    rows[:, spec.LOG_SCALE], rows[:, spec.ROTATION.start], rows[:, spec.OPACITY] = np.log(0.25), 1, 1
    places, times = rows[:, spec.MEAN].numpy().copy(), np.arange(FRAMES, dtype=float)
    offsets = np.float32([move(places.astype(float), time / 10) - places for time in times])
    table = MotionTable(KeyTimes(tuple(times)), places, offsets)
    skin = Skin.of(table, np.arange(len(rows), dtype=np.int32)[:, None], np.ones((len(rows), 1), np.float32))
    scene = Scene(rows, torch.empty(len(rows), 3, 0), None, None, 50.0, 0.05, motion=table, skin=skin)
    run.windows = [window := run.windows[0].holding(scene)]
    window.is_anchored, window.record = False, run.record
    tissue, trained = (
        np.ones((FRAMES, HEIGHT, WIDTH), bool) if tissue is None else tissue,
        run.record.trained,
    )
    masks = Masks(np.array(trained, float), np.packbits(tissue[trained], axis=2), np.ones((HEIGHT, WIDTH), bool))
    window._cache.get("masks", window.folder, lambda: masks)
    return public


def stretched(points, share):
    return points * (1 + 0.2 * share, 1 - 0.1 * share, 1)


def sliding(points, share):
    return points + np.array([10 * share, 0, 0])


def rolled(points, share):
    """Onto a cylinder, with no stretch."""
    radius = 30 / max(share, 1e-6)
    angle = points[:, 0] / radius
    return np.column_stack([radius * np.sin(angle), points[:, 1], points[:, 2] + radius * (1 - np.cos(angle))])
