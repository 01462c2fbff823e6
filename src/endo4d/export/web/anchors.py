"""What the page needs beside the nodes to track a click as `track` does: corrections, deviations and seams."""

import numpy as np

from endo4d.export.web.coding import Coded, PageSeries, in_neighbourly_order
from endo4d.geometry.camera import Intrinsics
from endo4d.measurement.material import Anchor, DepthRatios, Material, seam_step
from endo4d.measurement.uncertainty import Uncertainty
from endo4d.runs.anchoring import NEIGHBOURS
from endo4d.runs.fitted import FittedRun
from endo4d.runs.window import Window

_PLACE_STEP, _CORRECTION_STEP = 0.2, 0.2  # pixels
_OCTAVE_STEP, _RATIO_STEP = 0.7, 0.002


def coded_corrections(window: Window, frames: list[float], pixel: float) -> Coded | None:
    """See `Window.correction`."""
    if not window.is_anchored or window.record.is_live:
        return None
    anchoring, by = window.anchoring, window.placement
    order = in_neighbourly_order(anchoring.places)
    corrections = np.stack([anchoring.corrections_at(window.model_time(frame))[order] for frame in frames])
    return {
        "places": PageSeries(by.of_points(anchoring.places)[None, order], _PLACE_STEP * pixel).coded(),
        "values": PageSeries(by.scale * corrections @ by.rotation.T, _CORRECTION_STEP * pixel).coded(),
        "sigma": by.scale * anchoring.sigma,
        "neighbours": NEIGHBOURS,
    }


def coded_deviations(run: FittedRun, window: Window, frames: list[float], uncertainty: Uncertainty) -> Coded | None:
    """At the places that the run keeps them for, as octaves of a pixel."""
    if not uncertainty.is_known:
        return None
    places, pixel = window.placement.of_points(window.anchoring.deviations_at(0)[0]), window.anchoring.pixel
    places, pixel = places[in_neighbourly_order(places)], pixel * window.placement.scale
    home = next(frame for frame in window.frames if run.window_at(frame) is window)
    material = Material.picked(run, home, Anchor(places, np.zeros_like(places)), places.shape[:1])
    variances = uncertainty.variances(material, np.array(frames, float), material.at(frames))
    return {
        "places": PageSeries(places[None], pixel).coded(),
        "octaves": PageSeries(np.log2(variances / pixel**2 + 1e-3) / 2, _OCTAVE_STEP).coded(),
        "pixel": float(pixel),
    }


def coded_handover(run: FittedRun, giver: Window, taker: Window, frame: float) -> Coded:
    """See `Material._handed`."""
    coded: Coded = {"frame": frame, "step": seam_step(run, giver, taker, frame).T.ravel().tolist()}
    if ratios := DepthRatios.between(run, giver, taker, frame):
        coded |= {
            "ratios": PageSeries(ratios.image.reshape(1, -1, 1), _RATIO_STEP).coded(),
            "lens": Intrinsics.of(ratios.camera).model_dump(),
            "pose": ratios.camera.world_from_camera.T.ravel().tolist(),
            "holdsOutside": ratios.holds_outside,
        }
    return coded
