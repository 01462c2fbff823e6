"""Inpaint the colour curves of tissue for the times when a tool hides it. This runs once, when a fit ends.

Tissue that other frames show clearly takes its colour from those, scaled to the present illumination. Tissue that only
ever shows beside a tool keeps its fine texture, but not the tool's shadow. The rest copies texture from nearby.
"""

from itertools import product

import cv2
import numpy as np
import torch
from jaxtyping import Bool, Float, Float32

from endo4d.backends.gaussians import COLOR
from endo4d.backends.rows import project_centres
from endo4d.backends.threads import map_in_parallel
from endo4d.data.clip import DecodedClip
from endo4d.imaging.blurring import gaussian_blur
from endo4d.imaging.gaps import interpolate_gaps
from endo4d.imaging.glare import find_glare_mask
from endo4d.imaging.inpainting import inpaint_smoothly
from endo4d.imaging.points import is_on_mask, rescale_pixels, sample_bilinear, splat_points
from endo4d.imaging.sampling import limit_size, shrink_mask
from endo4d.model.scene import Scene
from endo4d.train.options import TRAINING

Colors = Float32[np.ndarray, "n 3"]


@torch.no_grad()
def paint_hidden_tissue(scene: Scene, clip: DecodedClip) -> None:
    """Set each Gaussian's colour knots, in place, for the times when it lies under a tool."""
    assert scene.curves
    options, size = TRAINING.hidden_tissue, (clip.lens.width, clip.lens.height)

    def classify_frame(index: int) -> tuple[np.ndarray, ...]:
        tissue, pixels = (
            clip.tissue[index],
            project_centres(scene.rows_at(float(clip.times[index])), clip.camera(index)),
        )
        masks = (
            shrink_mask(~tissue, options.visible_margin_px),
            tissue,
            shrink_mask(tissue, options.halo_fraction * max(size)),
        )
        return np.fmin(np.fmax(pixels, -1), np.array(size, np.float32)).astype(np.float16), *(
            is_on_mask(m, pixels) for m in masks
        )

    pixels, *states = map(np.stack, zip(*map_in_parallel(classify_frame, range(len(clip))), strict=True))
    basis = scene.curves.timeline.matrix(clip.times)
    # For each knot and Gaussian: well inside a tool, on tissue, and on tissue clear of the tool's blur and shadow.
    hidden, seen, clean = (basis.T @ each.astype(np.float32) > 0.9 * basis.sum(0)[:, None] for each in states)
    if not len(ever_hidden := np.flatnonzero(hidden.any(0))):
        return
    frames, scene_knots = basis.argmax(0), scene.curves.knots.numpy()
    offsets, base_colors = scene_knots[..., COLOR], scene.rows.detach().numpy()[:, COLOR]
    sampled = np.s_[:: len(scene) // options.max_sampled_gaussians + 1]

    def interpolate(knot: int, values: Colors, known: np.ndarray, targets: np.ndarray, side: int) -> Colors:
        """Interpolate the `known` values of the sampled Gaussians to the pixels of the Gaussians `targets`."""
        grid, knot_pixels = limit_size(size[::-1], side), pixels[frames[knot]]
        total, weight = splat_points(
            values, known * np.float32(1), rescale_pixels(knot_pixels[sampled].astype(np.float32), size, grid), grid
        )
        image = inpaint_smoothly(
            gaussian_blur(total, 0.8) / (gaussian_blur(weight, 0.8)[..., None] + np.float32(1e-9)), weight > 0
        )
        return sample_bilinear(image, rescale_pixels(knot_pixels[targets].astype(np.float32), size, grid))

    knots, hidden_base = range(len(frames)), base_colors[ever_hidden]
    mean_colors = _normalised_mean_colors(base_colors[sampled] + offsets[:, sampled], clean[:, sampled])

    def estimate_gain(knot: int) -> Colors:
        """Return the illumination at each ever-hidden Gaussian at this knot, relative to its mean illumination."""
        both = np.hstack([base_colors[sampled] + offsets[knot, sampled], mean_colors])
        current, typical = np.hsplit(
            interpolate(knot, both, clean[knot, sampled], ever_hidden, options.light_grid_side).clip(0), 2
        )
        return (current + np.float32(options.dark_offset)) / (typical + np.float32(options.dark_offset))

    # Tissue that is clean at some time: interpolate its colour in time, with the illumination divided out.
    gains = np.stack(list(map_in_parallel(estimate_gain, knots)))

    def interpolate_in_time(first: int) -> None:
        batch = np.s_[first : first + options.batch_gaussians]
        chosen, base, gain = ever_hidden[batch], hidden_base[batch], gains[:, batch]
        sources, wanted, own = clean[:, chosen], hidden[:, chosen], scene_knots.take(chosen, 1)
        values = (base + own[..., COLOR]) / gain
        # A highlight would stand still under the tool, so it counts only if no diffuse colour is known.
        excess = np.minimum.reduce(list(np.moveaxis(values - _mean_where(values, sources), 2, 0)))
        diffuse = sources & (excess < options.max_detail)
        interpolate_gaps(values, np.where(diffuse.any(0), diffuse, sources), wanted)
        np.copyto(own[..., COLOR], values * gain - base, where=(wanted & sources.any(0))[..., None])
        scene_knots[:, chosen] = own

    list(map_in_parallel(interpolate_in_time, range(0, len(ever_hidden), options.batch_gaussians)))

    # Tissue that is never clean: inpaint low-frequency colour from its surroundings, and add fine texture.
    is_ever_clean = clean.any(0)
    if not len(never_clean := ever_hidden[~is_ever_clean[ever_hidden]]) or not is_ever_clean[sampled].any():
        return
    colors = [base_colors[sampled] + offsets[k, sampled] for k in knots]
    detail_knots = np.s_[:: len(knots) // options.detail_knots + 1]
    surroundings = np.stack(
        [interpolate(k, colors[k], seen[k, sampled], never_clean, options.color_grid_side) for k in knots[detail_knots]]
    )
    detail = _mean_where(
        base_colors[never_clean] + offsets[detail_knots, never_clean] - surroundings, seen[detail_knots, never_clean]
    )
    never_seen, middle = ~states[1][:, never_clean].any(0), len(clip) // 2
    detail[never_seen] = _copy_nearby_texture(clip, middle, pixels[middle, never_clean[never_seen]].astype(np.float32))
    detail = detail.clip(-options.max_detail, options.max_detail)

    def inpaint_knot(knot: int) -> None:
        is_hidden = hidden[knot, never_clean]
        known = is_ever_clean[sampled] & (clean[knot, sampled] | hidden[knot, sampled])
        if known.any():
            low_frequency = interpolate(knot, colors[knot], known, never_clean[is_hidden], options.color_grid_side)
            offsets[knot, never_clean[is_hidden]] = (
                low_frequency + detail[is_hidden] - base_colors[never_clean[is_hidden]]
            )

    list(map_in_parallel(inpaint_knot, knots))


def _normalised_mean_colors(colors: Float32[np.ndarray, "knot n 3"], clean: Bool[np.ndarray, "knot n"]) -> Colors:
    """Return each Gaussian's mean colour at a common exposure. A plain mean would depend on when a tool covered it."""
    options = TRAINING.hidden_tissue
    means, total = _mean_where(colors, clean), np.einsum("kn,knc->kc", clean.astype(np.float32), colors)
    for _ in range(3):
        exposures = (total + options.dark_offset) / (clean.astype(np.float32) @ means + options.dark_offset)
        means = _mean_where(colors / exposures.clip(options.dark_offset)[:, None], clean)
    return means


def _mean_where(values: Float32[np.ndarray, "knot n 3"], where: Bool[np.ndarray, "knot n"]) -> Colors:
    return np.einsum("kn,knc->nc", where.astype(np.float32), values) / np.maximum(where.sum(0), 1)[:, None].astype("f4")


def _copy_nearby_texture(clip: DecodedClip, index: int, pixels: Float[np.ndarray, "n 2"]) -> Colors:
    """Return the high-pass texture of diffuse tissue near each pixel.

    Neighbouring pixels copy from the same offset, so vessels stay continuous.
    """
    options = TRAINING.hidden_tissue
    image, side = clip.color[index], max(clip.tissue.shape[1:])
    usable = shrink_mask(clip.tissue[index], options.halo_fraction * side) & shrink_mask(
        ~find_glare_mask(image), side / 64
    )
    values = cv2.blur(image, (2, 2)) * np.float32(1 / 255)
    texture = values - gaussian_blur(values, side / options.color_grid_side)
    copied, is_missing = np.zeros((len(pixels), 3), np.float32), np.ones(len(pixels), bool)
    for distance, angle in product(options.donor_distance_fractions, np.arange(8) * 3 * np.pi / 4):
        donors = pixels + distance * side * np.array([np.cos(angle), np.sin(angle)])
        taken = is_missing & is_on_mask(usable, donors)
        copied[taken], is_missing = sample_bilinear(texture, donors[taken]), is_missing & ~taken
    return copied
