"""Test a run's shape by rendering the right eye and comparing it with the recorded one, the only real second view."""

import numpy as np

from endo4d.data.clip import DecodedClip
from endo4d.data.provenance import EyeOffsets
from endo4d.estimate.depth.right_eye import align_right_rows, depth_to_disparity, find_shared_tissue, find_valid_pixels
from endo4d.evaluation.scores import Scores
from endo4d.imaging.optical_flow import compute_optical_flow
from endo4d.runs.fitted import FittedRun
from endo4d.runs.window import Window


def score_right_eye(run: FittedRun, window: Window, clip: DecodedClip, index: int) -> Scores | None:
    """Measure the optical flow from the rendered right eye to the recorded one, on tissue that both eyes see.

    Pixels are those of the working size. `depth_share` is the median flow over the median disparity, which is the
    relative error of depth. `scale_ratio` is the run's scale over the calibration's. Returns None if the frame has no
    right eye that can be compared.
    """
    offsets = window.record.provenance.right_eye or EyeOffsets()
    frame = float(clip.frames[index] + offsets.lead)  # the time that the right eye shows, if the eyes are not in sync
    if clip.right is None or not window.record.baseline or not window.frames[0] <= frame <= window.frames[-1]:
        return None
    if run.window_at(frame) is not window or run.gap_at(frame):
        return None
    is_in_mm = clip.unit == window.record.unit == "mm"
    left, baseline = run.camera(frame).resized(*window.record.working_size), window.record.baseline
    baseline *= window.placement.scale
    disparity = depth_to_disparity(run.render(frame, left).depth, baseline * left.fx)
    recorded = align_right_rows(clip.right[index], offsets)
    scored = find_shared_tissue(window.masks.tissue(window.model_time(frame)), disparity)[0] & find_valid_pixels(
        recorded
    )
    if not scored.any():
        return None
    rendered = run.draw(frame, left.beside(baseline))
    flow = compute_optical_flow(np.where(scored[..., None], rendered, recorded), recorded)[scored]
    median, p90 = np.percentile(np.linalg.norm(flow, axis=1), [50, 90]).tolist()
    errors = {"median_px": median, "p90_px": p90, "depth_share": median / max(abs(float(np.median(disparity))), 1e-9)}
    return errors | ({"scale_ratio": window.record.baseline / clip.baseline} if clip.baseline and is_in_mm else {})
