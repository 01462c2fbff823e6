"""A window's nodes for the page, frame by frame. `player/carrier.js` binds any point to those of the table."""

from dataclasses import asdict

import numpy as np
import torch
from jaxtyping import Float, Int

from endo4d.backends.cpu.backend import CPU
from endo4d.backends.gaussians import COLUMNS, MEAN
from endo4d.backends.replay import fed
from endo4d.export.web.coding import Coded, PageSeries
from endo4d.model.motion import BINDING, in_neighbourly_order
from endo4d.runs.window import Window

_PLACE_STEP, _MOTION_STEP = 0.1, 0.2  # pixels


class PageNodes:
    """Where the Gaussians follow other nodes than the table's, as a field's do, those come first."""

    def __init__(self, window: Window, times: list[float], pixel: float) -> None:
        scene, table = window.scene, window.motion
        self._table, self._pixel, own = table, pixel, scene.binding.nodes.numpy()
        places, changes = table.places, np.zeros((len(times), len(table.places), COLUMNS), np.float32)
        changes[..., MEAN] = [table.offsets_at(time) for time in times]
        self._first, self._table_order = 0, in_neighbourly_order(places)
        order = self._table_order
        if not np.array_equal(own, places):
            with torch.no_grad():
                of_own = [scene.changes_of(fed(scene.time_inputs(time), CPU.device)).numpy() for time in times]
            places, changes, self._first = np.concatenate([own, places]), np.concatenate([of_own, changes], 1), len(own)
            order = np.concatenate([in_neighbourly_order(own), len(own) + order])
        self.origin = np.median(np.nan_to_num(scene.rows[:, MEAN].numpy()), axis=0)
        self.changes = changes[:, order]
        """Of a row: (time, node, column)."""
        self.corners: Int[np.ndarray, "gaussian tap"] = order.argsort()[scene.binding.corners.numpy()]
        self.weights: Float[np.ndarray, "gaussian tap"] = scene.binding.weights.numpy()
        self.places = PageSeries((places[order] - self.origin)[None], _PLACE_STEP * pixel)
        self.motion = PageSeries(self.changes[..., MEAN], _MOTION_STEP * pixel)

    def coded(self) -> Coded:
        courses = PageSeries(self._table.courses[None, self._table_order], _MOTION_STEP * self._pixel).coded()
        table = asdict(BINDING) | {
            "first": self._first,
            "taps": self._table.taps,
            "spacing": self._table.spacing,
            "courses": courses,
        }
        return {
            "origin": self.origin.tolist(),
            "places": self.places.coded(),
            "motion": self.motion.coded(),
            "table": table,
        }
