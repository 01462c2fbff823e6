"""Codes what the page needs, besides the nodes, to track a click as `track` does: uncertainties, and seams."""

import numpy as np

from endo4d.export.web.coding import Coded, PageSeries, encode_integers
from endo4d.export.web.options import WEB_PAGE
from endo4d.geometry.camera import Intrinsics
from endo4d.measurement.material import DepthRatios, Material, TableBinding, compute_seam_transform
from endo4d.measurement.uncertainty import Uncertainty
from endo4d.model.motion import PointBinding, order_by_locality
from endo4d.runs.fitted import FittedRun
from endo4d.runs.window import Window


def encode_track_stds(run: FittedRun, window: Window, frames: list[float], uncertainty: Uncertainty) -> Coded | None:
    """Return the tracks' standard deviations in these frames, or None if the run has none.

    They are stored for only some nodes, as base-2 logarithms of pixels. "gauges" says, as differences, which of those
    stands for each of the page's nodes.
    """
    if not (uncertainty.is_known and (deviations := window.motion.deviations)):
        return None
    table, pixel = window.motion, deviations.pixel
    kept, gauges = np.unique(table.gauges[1][order_by_locality(table.places)], return_inverse=True)
    nodes, count = deviations.nodes[kept], len(kept)
    ties = PointBinding(
        table.places[nodes], nodes[:, None], np.ones((count, 1), np.float32), np.zeros(count, np.float32)
    )
    own_frame = next(frame for frame in window.frames if run.window_at(frame) is window)
    material = Material.picked(run, own_frame, TableBinding(ties, np.zeros((count, 3))), (count,))
    variances = uncertainty.variances(material, np.array(frames, float))
    return {
        "gauges": encode_integers(np.diff(gauges, prepend=0)),
        "octaves": PageSeries(
            np.log2(variances / pixel**2 + 1e-3) / 2, WEB_PAGE.quantisation.std_step_octaves
        ).encode(),
        "pixel": float(pixel),
    }


def encode_handover(run: FittedRun, source: Window, target: Window, frame: float) -> Coded:
    """Return what carries a tracked point from the `source` window into the `target` at their seam, `frame`.

    That is the rigid transform between the two windows' worlds and, where there are any, the ratios of their depths.
    """
    coded: Coded = {"frame": frame, "step": compute_seam_transform(run, source, target, frame).T.ravel().tolist()}
    if ratios := DepthRatios.between(run, source, target, frame):
        coded |= {
            "ratios": PageSeries(ratios.image.reshape(1, -1, 1), WEB_PAGE.quantisation.depth_ratio_step).encode(),
            "lens": Intrinsics.of(ratios.camera).model_dump(),
            "pose": ratios.camera.world_from_camera.T.ravel().tolist(),
            "holdsOutside": ratios.holds_outside,
        }
    return coded
