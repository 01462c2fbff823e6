"""The page's strain layer: `measure`'s strain at pieces of tissue all over a window, handed to the Gaussians' nodes."""

import numpy as np
from jaxtyping import Float, Real
from scipy.sparse import csr_array

from endo4d.backends.gaussians import MEAN
from endo4d.estimate.tracks.states import SEEN
from endo4d.export.web.coding import Coded, PageSeries
from endo4d.export.web.gaussians import PageGaussians
from endo4d.geometry.nearest import build_tree
from endo4d.imaging.sampling import lands_on
from endo4d.measurement.evidence import Visibility
from endo4d.measurement.lengths import strain_columns
from endo4d.measurement.material import Material
from endo4d.measurement.uncertainty import Uncertainty
from endo4d.measurement.visible_surface import VisibleSurface

_STRAIN_SIDE, _ERROR_SIDE = 48, 20  # pieces along the image's longer side
_STRAIN_STEP, _ERROR_STEP, _SHARE_STEP = 0.05, 0.15, 0.7
_MOST_STRAIN = 1.0  # tissue that a fold uncovers reads far higher


def coded_strains(
    keys: list[VisibleSurface],
    times: list[float],
    gaussians: PageGaussians,
    visibility: Visibility,
    uncertainty: Uncertainty,
) -> tuple[Coded, Float[np.ndarray, " some"]]:
    """The larger principal strain, its error, and whether the reference frame shows the tissue.

    The second result is that tissue's strain, where it is above its error.
    `times` are the frames, and last the reference.
    """
    middle, window = (len(times) - 1) // 2, keys[0].window
    means = window.scene.rows_at(window.model_time(times[middle]))[:, MEAN].numpy()[gaussians.order]

    def at_nodes(rings: Float[np.ndarray, "time piece ring 3"], values: Real[np.ndarray, "row piece"]) -> np.ndarray:
        """Each Gaussian takes its nearest piece, and each node the mean of its Gaussians."""
        each, nearest = np.arange(len(means)), build_tree(rings[middle].mean(1)).query(np.nan_to_num(means))[1]
        weights = abs(gaussians.blend).T @ csr_array((np.ones(len(each)), (each, nearest)), (len(each), rings.shape[1]))
        return (weights @ np.nan_to_num(values.T).clip(max=_MOST_STRAIN)).T / (weights.sum(1) + 1e-12)

    rings = _rings(keys, _STRAIN_SIDE).at(times)
    seen = visibility.state(rings[-1:].mean(2), times[-1]) == SEEN
    strain, shown = np.split(at_nodes(rings, np.vstack([strain_columns(rings)["strain_max"], seen])), [-1])
    errors = np.zeros_like(strain)
    if uncertainty.is_known:
        rings = (few := _rings(keys, _ERROR_SIDE)).at(times)
        errors = at_nodes(rings, uncertainty.errors(few, times, rings, strain_columns, draws=16)["strain_max"])
    values = PageSeries(np.stack([strain, errors], -1), [_STRAIN_STEP, _ERROR_STEP]).coded()
    coded = {"values": values, "seenAtReference": PageSeries(shown[..., None], _SHARE_STEP).coded()}
    return coded, strain[(shown > 0.5) & (np.abs(strain) > errors)]


def _rings(keys: list[VisibleSurface], side: int) -> Material:
    """On a grid in each key frame, wherever the earlier ones left tissue bare."""
    centres: list[Material] = []
    rings = []
    for visible in keys:
        camera, pixels = visible.camera, visible.grid(side).reshape(-1, 2)
        surface, bare = visible.surface(pixels), lands_on(visible.drawn(), pixels)
        if centres:
            spacing = camera.project(surface)[1] / camera.fx * max(camera.width, camera.height) / side
            bare &= build_tree(Material.joined(centres).at([visible.frame])[0]).query(surface)[0] > spacing
        else:
            bare[0] = True  # even a model that draws nothing has one
        if bare.any():
            centres.append(visible.material(pixels[bare]))
            rings.append(visible.material(visible.ring(pixels[bare])))
    return Material.joined(rings)
