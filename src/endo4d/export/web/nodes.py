"""Encodes the nodes that move a window's Gaussians, frame by frame, for the page.

`player/carrier.js` also binds any clicked point to the nodes of the table of motion.
"""

from dataclasses import asdict

import numpy as np
import torch
from jaxtyping import Float, Int

from endo4d.backends.cpu.backend import CPU
from endo4d.backends.gaussians import COLUMNS, MEAN
from endo4d.backends.replay import upload_inputs
from endo4d.export.web.coding import Coded, PageSeries
from endo4d.export.web.options import WEB_PAGE
from endo4d.model.motion import order_by_locality
from endo4d.model.options import MODEL
from endo4d.runs.window import Window


class PageNodes:
    """The nodes of the table of motion, in spatial order.

    If the Gaussians follow other nodes, as those of a deformation field do, those are listed first. `pixel` is a
    pixel's length on near tissue.
    """

    def __init__(self, window: Window, times: list[float], pixel: float) -> None:
        scene, table = window.scene, window.motion
        self._table, self._pixel, scene_nodes = table, pixel, scene.binding.nodes.numpy()
        positions, changes = table.places, np.zeros((len(times), len(table.places), COLUMNS), np.float32)
        changes[..., MEAN] = [table.offsets_at(time) for time in times]
        self._first_table_node, self._table_order = 0, order_by_locality(positions)
        order = self._table_order
        if not np.array_equal(scene_nodes, positions):
            with torch.no_grad():
                scene_changes = [
                    scene.changes_of(upload_inputs(scene.time_inputs(time), CPU.device)).numpy() for time in times
                ]
            positions, changes, self._first_table_node = (
                np.concatenate([scene_nodes, positions]),
                np.concatenate([scene_changes, changes], 1),
                len(scene_nodes),
            )
            order = np.concatenate([order_by_locality(scene_nodes), len(scene_nodes) + order])
        self.origin = np.median(np.nan_to_num(scene.rows[:, MEAN].numpy()), axis=0)
        self.changes = changes[:, order]
        """What each node adds to the rows of its Gaussians, as (time, node, column)."""
        self.corners: Int[np.ndarray, "gaussian tap"] = order.argsort()[scene.binding.corners.numpy()]
        """The indices of the nodes that move each Gaussian, with these `weights`."""
        self.weights: Float[np.ndarray, "gaussian tap"] = scene.binding.weights.numpy()
        self.positions = PageSeries(
            (positions[order] - self.origin)[None], WEB_PAGE.quantisation.node_position_step_px * pixel
        )
        self.motion = PageSeries(self.changes[..., MEAN], WEB_PAGE.quantisation.node_motion_step_px * pixel)

    def encode(self) -> Coded:
        """Return the nodes' data for the page, with the rules by which a point is bound to them."""
        courses = PageSeries(
            self._table.courses[None, self._table_order], WEB_PAGE.quantisation.node_motion_step_px * self._pixel
        ).encode()
        table = asdict(MODEL.binding) | {
            "first": self._first_table_node,
            "taps": self._table.taps,
            "spacing": self._table.spacing,
            "courses": courses,
        }
        return {
            "origin": self.origin.tolist(),
            "places": self.positions.encode(),
            "motion": self.motion.encode(),
            "table": table,
        }
