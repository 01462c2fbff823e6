"""A model's geometry against the phantom's exact answers."""

import numpy as np
from jaxtyping import Int

from endo4d.backends.gaussians import DEPTH
from endo4d.data.phantom import Phantom
from endo4d.measurement.visible_surface import VisibleSurface, principal_strains, tangents
from endo4d.runs.fitted import FittedRun

_TRACKS_ACROSS = 24
_SHORTEST_MM, _LONGEST_MM = 5, 30


def phantom_errors(
    run: FittedRun, phantom: Phantom, frames: Int[np.ndarray, " scored"], times: Int[np.ndarray, " frame"]
) -> dict[str, float]:
    """Tracks start on a grid in the first of `frames` and run over `times`; views are scored on `frames`."""
    return _motion_errors(run, phantom, float(frames[0]), times) | _view_errors(run, phantom, frames)


def _motion_errors(
    run: FittedRun, phantom: Phantom, first: float, times: Int[np.ndarray, " frame"]
) -> dict[str, float]:
    visible, step = VisibleSurface(run, first), max(phantom.width // _TRACKS_ACROSS, 1)
    grid, view = np.s_[step // 2 :: step, step // 2 :: step], phantom.view(first)
    pixels = visible.camera.pixel_grid()[grid][(view.tissue & np.isfinite(view.material[..., 0]))[grid]]
    material = phantom.material_at(pixels, first)
    truth, paths = np.stack([phantom.positions(material, time) for time in times]), visible.material(pixels).at(times)
    seen = np.stack([phantom.seen(points, time) for points, time in zip(truth, times, strict=True)])
    hidden = ~seen & np.stack([phantom.in_view(points, time) for points, time in zip(truth, times, strict=True)])
    distance = np.linalg.norm(paths - truth, axis=2)

    apart = np.linalg.norm(truth[0, :, None] - truth[0], axis=2)
    one, other = (ends[::17] for ends in np.triu((apart > _SHORTEST_MM) & (apart < _LONGEST_MM)).nonzero())
    ours, theirs = (np.linalg.norm(points[:, one] - points[:, other], axis=2) for points in (paths, truth))
    rings = visible.material(visible.ring(pixels))
    strains = principal_strains(tangents(rings.at([first])), tangents(rings.at(times)))
    true_strains = np.stack([phantom.strain(material, time, first) for time in times])
    return {
        "track_error_seen_mm": float(distance[seen].mean()),
        **({"track_error_hidden_mm": float(distance[hidden].mean())} if hidden.any() else {}),
        "distance_error": float(np.abs(ours / theirs - 1)[seen[:, one] & seen[:, other]].mean()),
        "strain_error": float(np.abs(strains - true_strains)[seen].mean()),
    }


def _view_errors(run: FittedRun, phantom: Phantom, frames: Int[np.ndarray, " scored"]) -> dict[str, float]:
    depth_errors, psnrs = [], []
    for time in map(float, frames):
        side = phantom.second_camera(time)
        view, window = phantom.view(time, side, tool=False), run.window_at(time)
        image = window.scene.render(window.model_time(time), side).numpy()
        # Only tissue that the endoscope sees now can be asked for.
        points = side.unproject(side.pixel_grid(), view.depth)
        known = phantom.seen(points.reshape(-1, 3), time).reshape(view.depth.shape)
        depth_errors.append(np.sqrt(np.mean((image[DEPTH] - view.depth)[known] ** 2)))
        error = image[:DEPTH].transpose(1, 2, 0).clip(0, 1) - view.color / 255
        psnrs.append(-10 * np.log10(np.mean(error[known] ** 2)))
    return {"second_view_depth_rmse_mm": float(np.mean(depth_errors)), "second_view_psnr": float(np.mean(psnrs))}
