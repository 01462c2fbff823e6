"""Colour the tissue that a moving camera has left out of its view. This runs once, when a fit ends.

No pixel trains a Gaussian out there, and the model of the light is extrapolated, so views from elsewhere would show
glaring walls with flecks of false colour. Past the image's edge, a Gaussian fades instead to its usual colour, which is
the mean of what the frames showed of it. The light may brighten that, but never changes its hue.
"""

import numpy as np
import torch
from jaxtyping import Float16, Float32
from scipy.ndimage import binary_dilation

from endo4d.backends.gaussians import COLOR, MEAN, OPACITY
from endo4d.backends.rows import project_centres
from endo4d.backends.threads import map_in_parallel
from endo4d.data.clip import DecodedClip
from endo4d.geometry.nearest import build_tree
from endo4d.imaging.blurring import average_points
from endo4d.imaging.points import is_on_mask, rescale_pixels, sample_bilinear
from endo4d.imaging.sampling import limit_size, shrink_mask
from endo4d.model.motion import build_blend_matrix
from endo4d.model.scene import Scene
from endo4d.train.options import TRAINING


@torch.no_grad()
def paint_out_of_view(scene: Scene, clip: DecodedClip) -> None:
    """Set each Gaussian's colour knots, in place, for the times when it lies outside the endoscope's image."""
    assert scene.curves and scene.light
    options, light, size = TRAINING.out_of_view, scene.light, np.array([[clip.lens.width], [clip.lens.height]], "f4")
    start, end = options.fade_fractions

    def examine_frame(index: int) -> Float16[np.ndarray, "2 gaussian"]:
        """Return how far each Gaussian has faded to its usual colour, from 0 to 1, and the light's gain on it."""
        rows = scene.rows_at(time := float(clip.times[index]))
        excess = (np.abs(project_centres(rows, clip.camera(index)).T.copy() - size / 2) - size / 2).max(0) / size.max()
        fades = np.nan_to_num((excess - start) / (end - start), nan=1).clip(0, 1)  # NaN is behind the camera
        gains = light.gains(rows, torch.from_numpy(light.state_at(time)))
        return torch.stack([torch.from_numpy(fades), gains]).half().numpy()

    fades, gains = np.stack(list(map_in_parallel(examine_frame, range(len(clip)))), 1)
    (usual, usual_gains), base = _find_usual_colors(scene, clip, gains), scene.rows.detach().numpy()[:, COLOR]
    max_factors = 1 / usual.max(1).clip(1e-3)
    for knot, weights in zip(scene.curves.knots.numpy(), scene.curves.timeline.matrix(clip.times).T, strict=True):
        # A knot also acts at the times up to the next frame on either side, whose view may be another.
        near = binary_dilation(weights >= min(weights.max(), 1e-6))
        faded = np.flatnonzero(fade := fades[near].astype(np.float32).min(0))
        gain = gains[weights.argmax(), faded].astype(np.float32)
        # Dimming would turn washed-out patches grey, and clipping would change the hue.
        factors = (gain / usual_gains[faded]).clip(1, max_factors[faded])
        offsets = factors[:, None] * usual[faded] - gain[:, None] * base[faded]
        knot[faded, COLOR] += fade[faded, None] * (offsets - knot[faded, COLOR])


def _find_usual_colors(
    scene: Scene, clip: DecodedClip, gains: Float16[np.ndarray, "frame gaussian"]
) -> tuple[Float32[np.ndarray, "gaussian 3"], Float32[np.ndarray, " gaussian"]]:
    """Return each Gaussian's mean colour in the frames that show it, and the light's mean gain in those.

    Only the fine pattern is its own. Its broad colour is shared with its neighbours in space, which may have been seen
    at other times and in another light, and would otherwise make flecks.
    """
    options, size = TRAINING.out_of_view, (clip.lens.width, clip.lens.height)
    grid = limit_size(size[::-1], options.grid_side)
    view = np.pad(clip.field_of_view, 1)
    inner = shrink_mask(view, options.edge_fraction * max(size))

    def split_colors(index: int) -> Float32[np.ndarray, "8 gaussian"]:
        """Return each Gaussian's weight in a frame, and that times its gain, its broad colour and its fine pattern."""
        pixels = project_centres(rows := scene.rows_at(float(clip.times[index])), clip.camera(index))
        colors = rows.numpy()[:, COLOR].T.copy().clip(0, 1)
        is_clear = is_on_mask(inner, pixels + 1) & (colors.min(0) < options.washed_out_level)
        is_shown = is_on_mask(view, pixels + 1) & (rows.numpy()[:, OPACITY] > 0)
        weights = is_shown * np.maximum(is_clear, np.float32(options.doubtful_weight))
        pixels = rescale_pixels(pixels, size, grid)
        broad = sample_bilinear(average_points(colors.T, weights, pixels, grid, 1)[0], pixels).T
        return np.vstack([np.ones_like(weights), gains[index], broad, colors - broad]) * weights

    sums = sum(map_in_parallel(split_colors, clip.sample_indices(options.sampled_frames)), np.zeros((8, 1), "f4")).T
    places = scene.shape_at(float(clip.times[len(clip) // 2]))[:, MEAN]
    pooled = np.float32(1e-6) * sums[:, :5].mean(0) + np.float32(1e-20)  # for a patch that no sampled frame shows
    for stride, weight in options.pools:
        centres = places[::stride]
        nearest = build_tree(centres).query(places, range(1, min(options.shared_pools, len(centres)) + 1))[1]
        blend = build_blend_matrix(nearest, np.full(nearest.shape, 1 / nearest.shape[1], np.float32), len(centres))
        pooled = pooled + weight / stride * (blend @ (blend.T @ sums[:, :5]))
    pattern = sums[:, 5:] / (sums[:, :1] + options.doubtful_weight)  # one doubtful frame gives only half of it
    return pooled[:, 2:] / pooled[:, :1] + pattern, pooled[:, 1] / pooled[:, 0]
