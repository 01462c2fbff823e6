"""Tissue that a moving camera has left keeps the colour that the frames showed."""

import numpy as np
import pytest
from fits import fit_tiny

import endo4d
from endo4d.data.phantom import Phantom
from endo4d.pipeline import fitting

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
FRAMES, STEP_PX, SIDE_PX, DEPTH_MM, FOCAL_PX = 9, 6, 72, 50, 100


def pan_over_wall(first_gain, last_gain):
    """A camera slides along a flat wall, while its exposure changes."""
    wall = Phantom(SIDE_PX + FRAMES * STEP_PX, SIDE_PX, frames=1, motion="lift", wetness=0).view(0).color
    views = np.stack([wall[:, frame * STEP_PX :][:, :SIDE_PX] for frame in range(FRAMES)])
    color = (views * np.geomspace(first_gain, last_gain, FRAMES)[:, None, None, None]).clip(0, 255).astype(np.uint8)
    poses = np.tile(np.eye(4), (FRAMES, 1, 1))
    poses[:, 0, 3] = np.arange(FRAMES) * STEP_PX * DEPTH_MM / FOCAL_PX
    depth = np.full(color.shape[:3], DEPTH_MM, np.float32)
    camera = endo4d.Camera(SIDE_PX, SIDE_PX, FOCAL_PX, FOCAL_PX, 35.5, 35.5)
    return endo4d.Clip(color, camera=camera, tissue=depth > 0, depth=depth, world_from_camera=poses, mm_per_unit=1)


def look_back(source, folder, monkeypatch):
    """The wall's start as frame 1 shows it, and as drawn at the last frame's time with the painting and without."""
    options = {"holdout": None, "depth_scale": None, "pose_axes": None}
    painted = fit_tiny(source, folder / "painted", **options)
    monkeypatch.setattr(fitting, "paint_out_of_view", lambda *arguments: None)
    plain = fit_tiny(source, folder / "plain", **options)
    assert np.abs(painted.render(8).color - plain.render(8).color.astype(float)).mean() < 1
    images = source.color[1], *(run.render(8, run.camera(1)).color for run in (painted, plain))
    return [image[4:-4, 2:12].astype(float) for image in images]


def test_tissue_left_behind_looks_as_it_was_seen_when_the_view_darkens(tmp_path, monkeypatch):
    seen, ours, plain = look_back(pan_over_wall(1, 0.35), tmp_path, monkeypatch)
    assert np.abs(ours - seen).mean() < 8 and np.abs(plain - seen).mean() > 40
    assert np.corrcoef(ours[..., 1].ravel(), seen[..., 1].ravel())[0, 1] > 0.8


def test_it_keeps_its_hue_when_the_light_would_wash_it_out(tmp_path, monkeypatch):
    images = look_back(pan_over_wall(0.6, 2.4), tmp_path, monkeypatch)
    seen, ours, plain = (np.mean(image[..., 1] / image[..., 0]) for image in images)
    assert abs(ours - seen) < 0.03 and abs(plain - seen) > 0.1
