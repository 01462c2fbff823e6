"""Tables of moving cameras and long recordings."""

from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise

import cv2
import numpy as np
import tifffile
from fitted import fitted, fitted_clip, scratch
from paths import path_error
from tables import markdown

import endo4d
from endo4d.api.run import fitted_of
from endo4d.data.phantom import Phantom
from endo4d.estimate.context import Context
from endo4d.estimate.poses.camera_path import estimate_path
from endo4d.measurement.visible_surface import VisibleSurface

LONG = Phantom(160, 128, frames=100, seed=11, camera_travel=100)
"""It is played on past its last frame, so that a longer recording does not move more slowly."""


def camera_path() -> str:
    rows = []
    for seed, motion in (10, "pull"), (11, "pull"), (12, "breathe"):
        clip = Phantom(frames=63, seed=seed, motion=motion, camera_travel=100).clip()
        path = estimate_path(clip, Context(), lambda done, total: None)
        errors = [
            path_error(poses, clip.world_from_camera)
            for poses in (path.bundle.world_from_camera, path.world_from_camera)
        ]
        rows.append([f"{motion}, seed {seed}", *(f"{error:.2f}" for error in errors)])
    phantom = Phantom(frames=63, seed=10, camera_travel=100)
    given, withheld = fitted_clip(phantom.clip(), "default"), _without_poses(phantom, phantom.frames, "default")
    error = path_error(_poses(endo4d.Run(withheld["run"])), phantom.clip().world_from_camera)
    return markdown(["Path error, mm", "Bundle adjustment alone", "With the pivot"], rows) + (
        f"\n\nOn the first, `default` scores {withheld['psnr_tissue']:.2f} dB on tissue with the poses withheld, and "
        f"{given['psnr_tissue']:.2f} with the true ones. Its path is then {error:.2f} mm off."
    )


def length() -> str:
    rows, runs = [], {count: _without_poses(LONG, count, "fast") for count in (300, 3000)}
    for count, scores in runs.items():
        truth = np.stack([LONG.camera(frame).world_from_camera for frame in range(count)])
        error = path_error(_poses(endo4d.Run(scores["run"])), truth)
        rows.append(
            [
                f"{count:,}",
                *"{windows} {psnr_tissue:.2f} {seconds:.0f} {memory_gb:.2f} {size_mb:.1f}".format_map(scores).split(),
                f"{error:.1f}",
            ]
        )
    header = ["Frames", "Windows", "Tissue PSNR", "Fit, s", "Memory, GB", "Saved, MB", "Path error, mm"]
    time, memory = (runs[3000][key] / runs[300][key] for key in ("seconds", "memory_gb"))
    ratios = f"Ten times the frames take {time:.1f} times the time and {memory:.2f} times the memory."
    return f"{markdown(header, rows)}\n\n{ratios} {_seams(runs[3000])}"


def _seams(scores: dict) -> str:
    run, near, jumps = endo4d.Run(scores["run"]), [], []
    psnr = {row["frame"]: row["psnr_tissue"] for row in scores["per_frame"]}
    grid = np.mgrid[30:140:20, 24:110:20].reshape(2, -1).T
    for seam in fitted_of(run).seams:
        near += [frame for frame in psnr if abs(frame - seam.frame) <= 4]
        frames, material = range(seam.frame - 1, seam.frame + 2), LONG.material_at(grid, seam.frame - 8)
        ours = VisibleSurface(fitted_of(run), seam.frame - 8).material(grid).at(frames)
        errors = [
            _from(run.camera(f), now) - _from(LONG.camera(f), LONG.positions(material, f))
            for f, now in zip(frames, ours, strict=True)
        ]
        jumps.append(np.max([np.linalg.norm(after - before, axis=1) for before, after in pairwise(errors)], 0))
    at, elsewhere = (
        np.mean([psnr[frame] for frame in near]),
        np.mean([psnr[frame] for frame in psnr.keys() - set(near)]),
    )
    return (
        f"Held-out frames within four of the {len(jumps)} seams score {at:.2f} dB, and the others {elsewhere:.2f}. "
        f"Across a seam, a track's error from the endoscope changes by {np.mean(jumps):.2f} mm a frame on average, "
        f"and by {np.percentile(jumps, 99):.2f} at the 99th percentile."
    )


def _from(camera: endo4d.Camera, points: np.ndarray) -> np.ndarray:
    return (points - camera.position) @ camera.rotation


def _poses(run: endo4d.Run) -> np.ndarray:
    return np.stack([run.camera(frame).world_from_camera for frame in run.frames])


def _without_poses(phantom: Phantom, count: int, preset: str) -> dict:
    folder = scratch()
    for part in "images", "masks", "depth":
        (folder / part).mkdir()

    def write(frame: int) -> None:
        view = phantom.view(frame)
        cv2.imwrite(str(folder / f"images/{frame:06d}.png"), view.color[..., ::-1])
        cv2.imwrite(str(folder / f"masks/{frame:06d}.png"), 255 * (~view.tissue).astype(np.uint8))
        tifffile.imwrite(folder / f"depth/{frame:06d}.tiff", view.depth)

    write(0)
    with ThreadPoolExecutor(2) as pool:
        list(pool.map(write, range(1, count)))
    return fitted(folder, preset, flags=f"--holdout 8 --focal {phantom.camera(0).fx}")
