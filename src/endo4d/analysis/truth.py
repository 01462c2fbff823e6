"""A model's geometry against the phantom's exact answers."""

import numpy as np
from jaxtyping import Int

from endo4d.analysis.tracking import track_pixels
from endo4d.clips.phantom import Phantom
from endo4d.render.interface import DEPTH
from endo4d.scene.scene import Scene

_TRACKS_ACROSS = 24


def phantom_errors(
    scene: Scene, phantom: Phantom, frames: Int[np.ndarray, " scored"], times: Int[np.ndarray, " frame"]
) -> dict[str, float]:
    """Tracks start on a grid in the first of `frames` and run over `times`; views are scored on `frames`."""
    first = float(frames[0])
    camera, step = phantom.camera(first), max(phantom.width // _TRACKS_ACROSS, 1)
    grid = np.s_[step // 2 :: step, step // 2 :: step]
    pixels = camera.pixel_grid()[grid][phantom.view(first).tissue[grid]]
    truth = phantom.tracks(pixels, first)[times]
    distance = np.linalg.norm(track_pixels(scene, camera, first, pixels, times) - truth, axis=2)
    seen = np.stack([phantom.seen(points, time) for points, time in zip(truth, times, strict=True)])

    depth_errors, psnrs = [], []
    for time in map(float, frames):
        side = phantom.second_camera(time)
        view, picture = phantom.view(time, side, tool=False), scene.render(time, side).numpy()
        # Only tissue that the endoscope sees now can be asked for.
        known = phantom.seen(phantom.positions(view.material.reshape(-1, 2), time), time).reshape(view.depth.shape)
        depth_errors.append(np.sqrt(np.mean((picture[DEPTH] - view.depth)[known] ** 2)))
        error = picture[:DEPTH].transpose(1, 2, 0).clip(0, 1) - view.color / 255
        psnrs.append(-10 * np.log10(np.mean(error[known] ** 2)))
    return {
        "track_error_seen_mm": float(distance[seen].mean()),
        **({} if seen.all() else {"track_error_hidden_mm": float(distance[~seen].mean())}),
        "second_view_depth_rmse_mm": float(np.mean(depth_errors)),
        "second_view_psnr": float(np.mean(psnrs)),
    }
