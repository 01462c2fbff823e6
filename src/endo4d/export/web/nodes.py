"""A window's motion for the page: a table of its nodes, frame by frame, and what binds any point to them.

The field itself is left behind, so every kind of run plays alike. `player/carrier.js` does the binding.
"""

import numpy as np
import torch
from jaxtyping import Float, Int

from endo4d.backends.cpu.backend import CPU
from endo4d.backends.gaussians import MEAN
from endo4d.backends.replay import fed
from endo4d.export.web.coding import Coded, PageSeries, coded_integers, in_neighbourly_order
from endo4d.model.breaks import Breaks
from endo4d.model.scene import Scene

_PLACE_STEP, _MOTION_STEP = 0.1, 0.2  # pixels


class PageNodes:
    """Those of the lattice come first, then those of the breaks."""

    def __init__(self, scene: Scene, times: list[float], surface: Float[np.ndarray, "n 3"], pixel: float) -> None:
        """`surface` is canonical points that may be clicked; some lie in cells that no Gaussian does."""
        self._scene, self._pixel, binding, count = scene, pixel, scene.binding, len(scene)
        self._breaks = scene.table.nodes if scene.table else scene.breaks
        if scene.field and scene.field.shape.lattice_steps:
            binding = scene.bound(torch.cat([scene.rows[:, MEAN], torch.tensor(surface, dtype=torch.float32)]))
        changes = []
        for time in times:
            feed = fed(scene.time_inputs(time), CPU.device)
            own = scene.field.blended(binding.nodes, feed["time_weights"]) if scene.field else None
            changes.append(scene.changes_of(feed, own).numpy())
        places = binding.nodes.numpy()
        self._on_lattice = len(places) - (len(self._breaks.shares) if self._breaks else 0)
        lattice, breaks = (in_neighbourly_order(part) for part in np.split(places, [self._on_lattice]))
        order, self._break_order = np.concatenate([lattice, self._on_lattice + breaks]), breaks
        self.origin = np.median(np.nan_to_num(scene.rows[:, MEAN].numpy()), axis=0)
        self.changes = np.stack(changes)[:, order]
        """Of a row: (time, node, column)."""
        self.corners: Int[np.ndarray, "gaussian tap"] = order.argsort()[binding.corners.numpy()[:count]]
        self.weights: Float[np.ndarray, "gaussian tap"] = binding.weights.numpy()[:count]
        self._places = places[order]
        self.places = PageSeries((self._places - self.origin)[None], _PLACE_STEP * pixel)
        self.motion = PageSeries(self.changes[..., MEAN], _MOTION_STEP * pixel)

    def coded(self) -> Coded:
        coded = {"origin": self.origin.tolist(), "places": self.places.coded(), "motion": self.motion.coded()}
        return coded | {"lattice": self._coded_lattice(), "breaks": self._breaks and self._coded_breaks(self._breaks)}

    def _coded_lattice(self) -> Coded | None:
        if not (field := self._scene.field) or not field.shape.lattice_steps:
            return None
        to_cells = np.linalg.inv(field.shape.lattice_steps)
        cells = np.rint((self._places[: self._on_lattice] - field.shape.lattice_origin) @ to_cells).astype(int)
        changes = coded_integers(np.diff(cells.T.ravel(), prepend=0))
        return {"toCells": to_cells.tolist(), "origin": field.shape.lattice_origin, "cells": changes}

    def _coded_breaks(self, breaks: Breaks) -> Coded:
        _, _, spacing, courses = breaks.index
        markers, step = breaks.places.numpy()[len(breaks.shares) :], _PLACE_STEP * self._pixel
        return Breaks.rules() | {
            "first": self._on_lattice,
            "spacing": spacing,
            "markers": PageSeries((markers[in_neighbourly_order(markers)] - self.origin)[None], 4 * step).coded(),
            "courses": PageSeries(courses[None, self._break_order], step).coded(),
            "shares": PageSeries(breaks.shares.numpy()[None, self._break_order, None], 0.01).coded(),
        }
