"""Colour the tissue that a moving camera has left out of its view. This runs once, when a fit ends.

No pixel trains a Gaussian out there, and the model of the light is extrapolated, so views from elsewhere would show
glaring walls with flecks of false colour. Past the view's edge, a Gaussian fades instead to its usual colour: the mean
of what the frames showed of it.
"""

import numpy as np
import torch
from jaxtyping import Float, Float16, Float32

from endo4d.backends.gaussians import COLOR, MEAN, OPACITY
from endo4d.backends.rows import project_centres
from endo4d.backends.threads import map_in_parallel
from endo4d.data.clip import DecodedClip
from endo4d.geometry.nearest import build_tree
from endo4d.imaging.blurring import average_points
from endo4d.imaging.sampling import limit_size, rescale_pixels, sample_bilinear
from endo4d.model.motion import build_blend_matrix
from endo4d.model.scene import Scene
from endo4d.train.options import TRAINING

_ANGLES = np.arange(8) * np.pi / 4  # an octagon fits both a rectangular view and a round one
_OUTWARD = np.column_stack([np.cos(_ANGLES), np.sin(_ANGLES)]).astype(np.float32)


@torch.no_grad()
def paint_out_of_view(scene: Scene, clip: DecodedClip) -> None:
    """Set each Gaussian's colour knots, in place, for the times when it lies outside the endoscope's view."""
    assert scene.curves and scene.light
    (start, end), light, view = TRAINING.out_of_view.fade_fractions, scene.light, _FieldOfView(clip)

    def examine_frame(index: int) -> Float16[np.ndarray, "2 gaussian"]:
        """Return how far each Gaussian has faded to its usual colour, from 0 to 1, and the light's gain on it."""
        rows = scene.rows_at(time := float(clip.times[index]))
        fades = (view.measure_excess(project_centres(rows, clip.camera(index))) - start) / (end - start)
        gains = light.gains(rows, torch.from_numpy(light.state_at(time)))
        return torch.stack([torch.from_numpy(fades.clip(0, 1)), gains]).half().numpy()

    per_frame = np.stack(list(map_in_parallel(examine_frame, range(len(clip)))))
    usual, base = _find_usual_colors(scene, clip, view), scene.rows.detach().numpy()[:, COLOR]
    for knot, weights in zip(scene.curves.knots.numpy(), scene.curves.timeline.matrix(clip.times).T, strict=True):
        fades, gains = per_frame[weights >= min(weights.max(), 1e-6)].astype(np.float32).transpose(1, 0, 2)
        faded = np.flatnonzero(fade := fades.min(0))
        offsets = usual[faded] - gains.mean(0)[faded, None] * base[faded]
        knot[faded, COLOR] += fade[faded, None] * (offsets - knot[faded, COLOR])


class _FieldOfView:
    """The octagon round the pixels that the endoscope shows."""

    def __init__(self, clip: DecodedClip) -> None:
        shown = np.ones(clip.tissue.shape[1:], bool) if clip.aperture is None else clip.aperture
        self._reach_px = (_OUTWARD @ np.array(shown.nonzero()[::-1], np.float32)).max(1, keepdims=True)
        self._side_px = max(shown.shape)

    def measure_excess(self, pixels: Float[np.ndarray, "n 2"]) -> Float32[np.ndarray, " n"]:
        """Return how far outside each pixel lies, as a fraction of the image's longer side; 1 behind the camera."""
        return np.nan_to_num((_OUTWARD @ pixels.T - self._reach_px).max(0) / self._side_px, nan=1)


def _find_usual_colors(scene: Scene, clip: DecodedClip, view: _FieldOfView) -> Float32[np.ndarray, "gaussian 3"]:
    """Return each Gaussian's mean colour in the frames that show it.

    Only the fine pattern is its own. Its broad colour is shared with its neighbours in space, which may have been seen
    at other times and in another light, and would otherwise make flecks.
    """
    options, size = TRAINING.out_of_view, (clip.lens.width, clip.lens.height)
    grid = limit_size(size[::-1], options.grid_side)

    def split_colors(index: int) -> Float32[np.ndarray, "7 gaussian"]:
        """Return each Gaussian's weight in a frame, and its broad colour and fine pattern, both times that weight."""
        pixels = project_centres(rows := scene.rows_at(float(clip.times[index])), clip.camera(index))
        colors, excess = rows.numpy()[:, COLOR].T.copy().clip(0, 1), view.measure_excess(pixels)
        is_clear = (excess < -options.edge_fraction) & (colors.min(0) < options.washed_out_level)
        is_shown = (excess < 0) & (rows.numpy()[:, OPACITY] > 0)
        weights = is_shown * np.maximum(is_clear, np.float32(options.doubtful_weight))
        pixels = rescale_pixels(pixels, size, grid)
        broad = sample_bilinear(average_points(colors.T, weights, pixels, grid, 1)[0], pixels).T
        return np.vstack([weights, broad * weights, (colors - broad) * weights])

    sums = sum(map_in_parallel(split_colors, clip.sample_indices(options.sampled_frames)), np.zeros((7, 1), "f4")).T
    places = scene.shape_at(float(clip.times[len(clip) // 2]))[:, MEAN]
    pooled = np.float32(1e-6) * sums[:, :4].mean(0)  # for a patch that no sampled frame shows
    for stride, weight in options.pools:
        centres = places[::stride]
        nearest = build_tree(centres).query(places, range(1, min(options.shared_pools, len(centres)) + 1))[1]
        blend = build_blend_matrix(nearest, np.full(nearest.shape, 1 / nearest.shape[1], np.float32), len(centres))
        pooled = pooled + weight / stride * (blend @ (blend.T @ sums[:, :4]))
    return pooled[:, 1:] / pooled[:, :1].clip(1e-30) + sums[:, 4:] / sums[:, :1].clip(1e-30)
