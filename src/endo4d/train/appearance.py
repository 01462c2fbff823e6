"""Initialise each Gaussian's colour and opacity curves in time, and tell which Gaussians a frame hides.

`init/start.py` calls this once the Gaussians and their motion exist. The trainer then refines the curves' knots.
"""

import cv2
import numpy as np
import torch
from jaxtyping import Bool

from endo4d.backends.gaussians import APPEARANCE, COLOR, MEAN, OPACITY, Rows
from endo4d.backends.rows import project_centres
from endo4d.backends.threads import map_in_parallel
from endo4d.data.clip import DecodedClip
from endo4d.estimate.tracks.depth_edges import Relief
from endo4d.estimate.tracks.surfaces import Surfaces
from endo4d.geometry.timeline import Timeline
from endo4d.imaging.gaps import interpolate_gaps
from endo4d.imaging.points import is_on_mask, sample_bilinear
from endo4d.imaging.sampling import grow_mask, shrink_mask
from endo4d.model.scene import Curves, Scene
from endo4d.train.options import TRAINING


def find_occluded(rows: Rows, surfaces: Surfaces | None, index: int, margin: int) -> Bool[np.ndarray, " gaussian"]:
    """Return which Gaussians lie behind another layer of tissue in frame `index`.

    They must be `margin` samples inside its outline in the coarse depth maps, `surfaces`; a negative margin widens it.
    """
    if not (surfaces and np.isfinite(surfaces.step)):
        return np.zeros(len(rows), bool)
    relief, kernel = surfaces.relief(index), np.ones((2 * abs(margin) + 1,) * 2)
    depth = cv2.dilate(relief.depth, kernel) if margin > 0 else cv2.erode(relief.depth, kernel)
    relief = Relief(
        np.where(grow_mask(relief.edges, abs(margin)), depth, relief.depth), surfaces.tissue[index], relief.step
    )
    return relief.hides(*surfaces.cameras[index].project(rows[:, MEAN].numpy()))


@torch.no_grad()
def initialise_curves(
    scene: Scene,
    clip: DecodedClip,
    surfaces: Surfaces | None,
    timeline: Timeline,
    faded: Bool[np.ndarray, "frame gaussian"] | None,
) -> Curves:
    """Fit each Gaussian's curve to the colours along its path, by regularised least squares.

    The mean colour is written to `scene.rows`, and the curve holds the change from it. Colours are interpolated in time
    where the Gaussian is hidden. Its opacity fades out in the frames where `faded` is set.
    """
    options = TRAINING.curves
    # These samples would set the fit's peak memory as floats.
    samples = torch.empty(len(clip), len(scene), 3, dtype=torch.uint8)
    seen, gains = np.empty((len(clip), len(scene)), bool), torch.ones(len(clip), len(scene) if scene.light else 1, 1)

    def sample_frame(index: int) -> None:
        pixels = project_centres(rows := scene.rows_at(time := float(clip.times[index])), clip.camera(index))
        seen[index] = is_on_mask(shrink_mask(clip.tissue[index], 1), pixels) & ~find_occluded(rows, surfaces, index, -1)
        samples[index] = torch.from_numpy(sample_bilinear(clip.color[index], pixels))
        if scene.light:
            gains[index, :, 0] = scene.light.gains(rows, torch.from_numpy(scene.light.state_at(time)))

    list(map_in_parallel(sample_frame, range(len(clip))))
    basis, differences = timeline.matrix(clip.times).astype(np.float64), np.diff(np.eye(timeline.knots), axis=0)
    knots_from_frames = torch.tensor(
        np.linalg.solve(basis.T @ basis + options.smoothness_weight * differences.T @ differences, basis.T)
    ).float()
    frame_weights = torch.tensor((basis / basis.sum(0).clip(1e-9)).T).float()
    knots, base_colors = torch.zeros(timeline.knots, len(scene), APPEARANCE), scene.rows.detach()[:, COLOR]

    def fit_batch(first: int) -> None:
        batch = slice(first, first + options.batch_gaussians)
        gain, known = gains[:, batch] if scene.light else gains, seen[:, batch]
        colors, never_seen = samples[:, batch] / (255 * gain), torch.from_numpy(~known.any(0))
        interpolate_gaps(colors.numpy(), known, ~known)
        colors[:, never_seen] = base_colors[batch][never_seen]
        base_colors[batch] = colors.mean(0)
        knots[:, batch, COLOR] = torch.tensordot(knots_from_frames, colors.sub_(base_colors[batch]).mul_(gain), 1)
        if faded is not None:
            fading = frame_weights @ torch.from_numpy(faded[:, batch]).float()
            knots[:, batch, OPACITY] = -options.fade_logits * fading

    list(map_in_parallel(fit_batch, range(0, len(scene), options.batch_gaussians)))
    return Curves(timeline, knots)
