"""Encodes the strain map that the web page can lay over the tissue.

Strain is computed as `measure` does, on small rings of tissue all over a window, and averaged onto the nodes.
"""

import numpy as np
from jaxtyping import Float, Real
from scipy.sparse import csr_array

from endo4d.backends.gaussians import MEAN
from endo4d.estimate.tracks.states import SEEN
from endo4d.export.web.coding import Coded, PageSeries
from endo4d.export.web.gaussians import PageGaussians
from endo4d.export.web.options import WEB_PAGE
from endo4d.geometry.nearest import build_tree
from endo4d.imaging.points import is_on_mask
from endo4d.measurement.evidence import Visibility
from endo4d.measurement.lengths import compute_strain_columns
from endo4d.measurement.material import Material
from endo4d.measurement.options import MEASUREMENT
from endo4d.measurement.uncertainty import Uncertainty
from endo4d.measurement.visible_surface import VisibleSurface


def encode_strains(
    keyframes: list[VisibleSurface],
    times: list[float],
    gaussians: PageGaussians,
    visibility: Visibility,
    uncertainty: Uncertainty,
) -> tuple[Coded, Float[np.ndarray, " some"]]:
    """Return the coded layer, and the strains that exceed their error on tissue that the reference frame shows.

    The layer has the larger principal strain, its error, and whether the reference frame shows the tissue. `times` are
    the frames, followed by the reference frame.
    """
    options = WEB_PAGE.strain
    middle, window = (len(times) - 1) // 2, keyframes[0].window
    means = window.scene.rows_at(window.model_time(times[middle]))[:, MEAN].numpy()[gaussians.order]

    def average_at_nodes(
        rings: Float[np.ndarray, "time piece ring 3"], values: Real[np.ndarray, "row piece"]
    ) -> np.ndarray:
        """Give each Gaussian its nearest ring's values, and return each node's weighted mean over its Gaussians."""
        indices, nearest = np.arange(len(means)), build_tree(rings[middle].mean(1)).query(np.nan_to_num(means))[1]
        weights = abs(gaussians.blend).T @ csr_array(
            (np.ones(len(indices)), (indices, nearest)), (len(indices), rings.shape[1])
        )
        return (weights @ np.nan_to_num(values.T).clip(max=options.max_strain)).T / (weights.sum(1) + 1e-12)

    rings = _sample_rings(keyframes, options.samples_across).at(times)
    seen = visibility.state(rings[-1:].mean(2), times[-1]) == SEEN
    strain, seen_fraction = np.split(
        average_at_nodes(rings, np.vstack([compute_strain_columns(rings)["strain_max"], seen])), [-1]
    )
    errors = np.zeros_like(strain)
    if uncertainty.is_known:
        rings = (coarse := _sample_rings(keyframes, MEASUREMENT.maps.error_samples)).at(times)
        errors = average_at_nodes(
            rings, uncertainty.errors(coarse, times, rings, compute_strain_columns, draws=16)["strain_max"]
        )
    values = PageSeries(np.stack([strain, errors], -1), [options.strain_step, options.error_step]).encode()
    coded = {"values": values, "seenAtReference": PageSeries(seen_fraction[..., None], options.seen_step).encode()}
    return coded, strain[(seen_fraction > 0.5) & (np.abs(strain) > errors)]


def _sample_rings(keyframes: list[VisibleSurface], samples_across: int) -> Material:
    """Return rings of tissue on a grid in each keyframe, wherever the earlier keyframes left tissue without any."""
    centres: list[Material] = []
    rings = []
    for visible in keyframes:
        camera, pixels = visible.camera, visible.grid(samples_across).reshape(-1, 2)
        surface, is_uncovered = visible.surface(pixels), is_on_mask(visible.drawn(), pixels)
        if centres:
            spacing = camera.project(surface)[1] / camera.fx * max(camera.width, camera.height) / samples_across
            is_uncovered &= build_tree(Material.joined(centres).at([visible.frame])[0]).query(surface)[0] > spacing
        else:
            is_uncovered[0] = True  # even a model that draws nothing has one
        if is_uncovered.any():
            centres.append(visible.material(pixels[is_uncovered]))
            rings.append(visible.material(visible.ring(pixels[is_uncovered])))
    return Material.joined(rings)
