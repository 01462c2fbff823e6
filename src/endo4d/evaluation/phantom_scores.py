"""Score a run of the synthetic phantom against its exact tracks, lengths, strain and second view."""

import numpy as np
from jaxtyping import Int

from endo4d.backends.gaussians import DEPTH
from endo4d.data.phantom import Phantom
from endo4d.evaluation.options import EVALUATION
from endo4d.measurement.visible_surface import VisibleSurface, compute_principal_strains, fit_tangents
from endo4d.runs.fitted import FittedRun


def score_against_phantom(
    run: FittedRun, phantom: Phantom, frames: Int[np.ndarray, " scored"], times: Int[np.ndarray, " frame"]
) -> dict[str, float]:
    """Score tracks that start in the first of `frames` and run over `times`, and second views of `frames`."""
    return _score_motion(run, phantom, float(frames[0]), times) | _score_second_view(run, phantom, frames)


def _score_motion(run: FittedRun, phantom: Phantom, first: float, times: Int[np.ndarray, " frame"]) -> dict[str, float]:
    """Return the mean errors of a grid's 3D tracks, of distances between its points, and of its principal strains."""
    options = EVALUATION.truth
    visible, step = VisibleSurface(run, first), max(phantom.width // options.phantom_grid_columns, 1)
    grid, view = np.s_[step // 2 :: step, step // 2 :: step], phantom.view(first)
    pixels = visible.camera.pixel_grid()[grid][(view.tissue & np.isfinite(view.material[..., 0]))[grid]]
    material = phantom.material_at(pixels, first)
    truth, paths = np.stack([phantom.positions(material, time) for time in times]), visible.material(pixels).at(times)
    seen = np.stack([phantom.seen(points, time) for points, time in zip(truth, times, strict=True)])
    hidden = ~seen & np.stack([phantom.in_view(points, time) for points, time in zip(truth, times, strict=True)])
    distance = np.linalg.norm(paths - truth, axis=2)

    separations = np.linalg.norm(truth[0, :, None] - truth[0], axis=2)
    one, other = (
        ends[::17]  # a sample of the pairs
        for ends in np.triu((separations > options.min_length_mm) & (separations < options.max_length_mm)).nonzero()
    )
    lengths, true_lengths = (np.linalg.norm(points[:, one] - points[:, other], axis=2) for points in (paths, truth))
    rings = visible.material(visible.ring(pixels))
    strains = compute_principal_strains(fit_tangents(rings.at([first])), fit_tangents(rings.at(times)))
    true_strains = np.stack([phantom.strain(material, time, first) for time in times])
    return {
        "track_error_seen_mm": float(distance[seen].mean()),
        **({"track_error_hidden_mm": float(distance[hidden].mean())} if hidden.any() else {}),
        "distance_error": float(np.abs(lengths / true_lengths - 1)[seen[:, one] & seen[:, other]].mean()),
        "strain_error": float(np.abs(strains - true_strains)[seen].mean()),
    }


def _score_second_view(run: FittedRun, phantom: Phantom, frames: Int[np.ndarray, " scored"]) -> dict[str, float]:
    """Return the depth error and the PSNR from the phantom's second camera, which the fit never saw."""
    depth_errors, psnrs = [], []
    for time in map(float, frames):
        side = phantom.second_camera(time)
        view, window = phantom.view(time, side, tool=False), run.window_at(time)
        image = window.scene.render(window.model_time(time), side).numpy()
        # Only tissue that the endoscope sees in this frame is scored.
        points = side.unproject(side.pixel_grid(), view.depth)
        known = phantom.seen(points.reshape(-1, 3), time).reshape(view.depth.shape)
        depth_errors.append(np.sqrt(np.mean((image[DEPTH] - view.depth)[known] ** 2)))
        error = image[:DEPTH].transpose(1, 2, 0).clip(0, 1) - view.color / 255
        psnrs.append(-10 * np.log10(np.mean(error[known] ** 2)))
    return {"second_view_depth_rmse_mm": float(np.mean(depth_errors)), "second_view_psnr": float(np.mean(psnrs))}
