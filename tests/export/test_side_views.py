"""`render --orbit` and `--maps depth`, on a sheet whose shape is known."""

import json

import numpy as np
import pytest
import tifffile
from flat_run import DEPTH, FOCAL, HEIGHT, WIDTH, flat_run, sliding
from locations import FIXTURES
from PIL import Image

from endo4d import Run, render_frames, render_map
from endo4d.api.run import fitted_of
from endo4d.export import side_view
from endo4d.export.side_view import SideView
from endo4d.imaging.legends import add_color_bar, apply_colormap


def receding(points, share):
    return points * (1 + 0.4 * share)


@pytest.mark.parametrize("degrees", [25, -40])
def test_an_orbit_sees_the_sheet_at_that_angle(tiny_run, tmp_path, degrees):
    render_frames(flat_run(tiny_run, sliding), tmp_path, time=[0], orbit=degrees)
    depth, columns = tifffile.imread(tmp_path / "depth/000000.tiff"), np.arange(40, 90)
    # From the right, the sheet's right side is nearer.
    wanted = DEPTH / (1 + np.tan(np.radians(degrees)) * (columns - 63.5) / FOCAL)
    assert depth[HEIGHT // 2, columns] == pytest.approx(wanted, rel=0.015)  # nearer splats count for more


def test_the_view_holds_still_while_the_tissue_recedes_and_the_eyes_stay_a_pair(tiny_run):
    side = SideView(fitted_of(flat_run(tiny_run, receding, baseline=4.0)), 30)
    left, right = side.camera(0), side.camera(0, "right")
    assert side.camera(10).world_from_camera == pytest.approx(left.world_from_camera)
    assert left.position == pytest.approx(60 * np.array([0.5, 0, 1 - np.sqrt(0.75)]), abs=0.01)
    assert (right.position - left.position) @ left.rotation == pytest.approx([4, 0, 0])


def test_the_view_does_not_jump_between_windows(monkeypatch):
    run = fitted_of(Run(FIXTURES / "run-v3/windows"))
    monkeypatch.setattr(side_view, "measure_tissue_distance", lambda run, frame: 50 + 30 * run.window_index(frame))
    side, times = SideView(run, 90), np.linspace(run.frames[0], run.frames[-1], 200)
    aside = [(side.camera(t).position - run.camera(t).position) @ run.camera(t).rotation[:, 0] for t in times]
    assert (aside[0], aside[-1]) == pytest.approx((50, 80)) and np.abs(np.diff(aside)).max() < 1


def test_the_command_orbits_a_moving_endoscope(endo4d, tiny_run, tmp_path):
    (camera := tmp_path / "camera.json").write_text('{"width": 106}')
    for name, flags in {"none": [0], "left": [-20, "--camera", camera]}.items():
        endo4d("render", tiny_run.folder, "--out", tmp_path / name, "--time", 9, "--orbit", *flags)
    own, left = (tifffile.imread(tmp_path / name / "depth/000009.tiff") for name in ("none", "left"))
    assert own == pytest.approx(tiny_run.render(9).depth, abs=1e-3)
    assert left.shape == (82, 106) and left[40, 80] / left[40, 34] > 1.1 * own[20, 40] / own[20, 17]

    render = "render", tiny_run.folder, "--out", tmp_path / "refused", "--orbit"
    for degrees in "nan", "inf", 200:
        endo4d(*render, degrees, fails="from -180 to 180")
    camera.write_text(json.dumps({"world_from_camera": np.eye(4).tolist()}))
    endo4d(*render, 10, "--camera", camera, fails="and so does --orbit")
    assert not (tmp_path / "refused").exists()


def test_depth_maps_share_one_scale_and_name_their_unit(tiny_run, tmp_path):
    render_frames(flat_run(tiny_run, receding), tmp_path, time=[0, 5, 10], maps=["depth"])
    legend = add_color_bar(np.zeros((0, WIDTH, 3), np.uint8), 50, 70, "depth, mm")
    for frame, depth in (0, 50), (5, 60), (10, 70):
        image = np.array(Image.open(tmp_path / f"depth/{frame:06}.png"))
        assert np.abs(image[40:50, 60:70] - apply_colormap(np.full((1, 1), depth), 50, 70).astype(int)).max() <= 3
        np.testing.assert_array_equal(image[HEIGHT:], legend)


def test_a_depth_map_leaves_the_tiff_as_it_was(endo4d, tiny_run, tmp_path):
    render = "render", tiny_run.folder, "--time", 4, "--orbit", 50, "--out"
    endo4d(*render, tmp_path / "plain")
    endo4d(*render, tmp_path / "mapped", "--maps", "depth")
    plain, mapped = (tmp_path / name / "depth/000004.tiff" for name in ("plain", "mapped"))
    empty, image = tifffile.imread(mapped) == 0, np.array(Image.open(mapped.with_suffix(".png")))
    assert plain.read_bytes() == mapped.read_bytes() and not plain.with_suffix(".png").exists()
    assert empty.any() and np.array_equal(~image[: len(empty)].any(2), empty)
    camera = SideView(fitted_of(tiny_run), 50).camera(4)
    np.testing.assert_array_equal(
        render_map(tiny_run, "depth", 4, camera), np.where(empty, np.nan, tifffile.imread(plain))
    )
