"""The estimator for `--poses colmap`: poses and sparse points by structure from motion, for rigid scenes."""

from dataclasses import replace
from importlib.util import find_spec
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
from PIL import Image

from endo4d.data.clip import DecodedClip
from endo4d.errors import Endo4dError
from endo4d.estimate.context import Context
from endo4d.estimate.depth.alignment import scale_prior_to_poses
from endo4d.estimate.poses.interpolation import interpolate_poses
from endo4d.estimate.poses.options import POSES
from endo4d.imaging.points import is_on_mask, sample_bilinear
from endo4d.progress import StageProgress

_FLAG = "--poses colmap"


def require_colmap() -> None:
    """Raise `Endo4dError` unless pycolmap is installed."""
    if not find_spec("pycolmap"):
        raise Endo4dError(_FLAG, "pycolmap is not installed", "install endo4d's `colmap` extra")


def estimate_colmap_poses(clip: DecodedClip, context: Context, done: StageProgress) -> DecodedClip:
    """Estimate poses with COLMAP, as a `PoseEstimator`.

    Measured depth sets the scale. A depth prior is fitted to the sparse points.
    """
    require_colmap()
    done(0, 1)
    model = _reconstruct(clip)
    registered = sorted(
        (int(Path(image.name).stem), image) for image in (model.images.values() if model else ()) if image.has_pose
    )
    if len(registered) < max(POSES.min_colmap_registered_fraction * len(clip), 2):
        cause = f"COLMAP placed only {len(registered)} of {len(clip)} frames"
        raise Endo4dError(_FLAG, cause, "it needs a rigid, textured scene and a camera that travels; drop the flag")
    known = np.linalg.inv([np.vstack([image.cam_from_world().matrix(), (0, 0, 0, 1)]) for _, image in registered])
    points = np.array([point.xyz for point in model.points3D.values()])
    distance = float(np.median(np.linalg.norm(points - known[0, :3, 3], axis=1)))
    poses = interpolate_poses(clip.times, clip.times[[index for index, _ in registered]], known, distance)
    points = (points - poses[0, :3, 3]) @ poses[0, :3, :3]
    clip = replace(clip, world_from_camera=np.linalg.inv(poses[0]) @ poses, points=points)
    clip = clip.with_notes(poses=f"estimated by COLMAP, which placed {len(registered)} of {len(clip)} frames")
    done(1, 1)
    return scale_prior_to_poses(clip, context.flow) if clip.depth_is_prior else _scale_to_depth(clip)


def _reconstruct(clip: DecodedClip) -> Any:
    """Run COLMAP's incremental mapping with fixed intrinsics, and return its largest model, or None."""
    import pycolmap

    pycolmap.logging.minloglevel = int(pycolmap.logging.FATAL)
    pycolmap.set_random_seed(0)
    with TemporaryDirectory() as scratch:
        images, masks, database = (Path(scratch, name) for name in ("images", "masks", "features.db"))
        images.mkdir()
        masks.mkdir()
        for index, (color, tissue) in enumerate(zip(clip.color, clip.tissue, strict=True)):
            Image.fromarray(color).save(images / f"{index:06d}.png", compress_level=1)
            Image.fromarray(tissue.astype(np.uint8) * 255).save(masks / f"{index:06d}.png.png")
        # COLMAP's pixel centres are at 0.5.
        lens = f"{clip.lens.fx},{clip.lens.fy},{clip.lens.cx + 0.5},{clip.lens.cy + 0.5}"
        reading = pycolmap.ImageReaderOptions(camera_model="PINHOLE", camera_params=lens, mask_path=masks)
        features = pycolmap.FeatureExtractionOptions()
        features.sift.peak_threshold, features.sift.max_num_features = 0.002, 2000  # tissue has little contrast
        cpu = pycolmap.Device.cpu
        pycolmap.extract_features(
            database, images, camera_mode="SINGLE", reader_options=reading, extraction_options=features, device=cpu
        )
        pycolmap.match_sequential(database, pairing_options=pycolmap.SequentialPairingOptions(overlap=6), device=cpu)
        options = pycolmap.IncrementalPipelineOptions(ba_refine_focal_length=False, min_model_size=3, random_seed=0)
        options.mapper.abs_pose_refine_focal_length, options.mapper.init_min_tri_angle = False, 4
        models = pycolmap.incremental_mapping(database, images, Path(scratch, "models"), options)
    return max(models.values(), key=lambda model: model.num_reg_images(), default=None)


def _scale_to_depth(clip: DecodedClip) -> DecodedClip:
    """Scale the poses and points by the median ratio of the measured depth to COLMAP's."""
    assert clip.depth is not None and clip.points is not None
    ratios = []
    for index in clip.sample_indices(16):
        pixels, depth = clip.camera(index).project(clip.points)
        usable = is_on_mask(clip.tissue[index] & (clip.depth[index] > 0), pixels) & (depth > 0)
        ratios.append(sample_bilinear(clip.depth[index], pixels[usable]) / depth[usable])
    if not len(all_ratios := np.concatenate(ratios)):
        raise Endo4dError(_FLAG, "none of COLMAP's points lies on known depth", "drop the flag")
    poses, scale = clip.world_from_camera.copy(), float(np.median(all_ratios))
    poses[:, :3, 3] *= scale
    return replace(clip, world_from_camera=poses, points=clip.points * scale)
