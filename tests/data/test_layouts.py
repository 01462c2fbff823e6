"""Every layout gives the phantom's own 3D points, and the real files read as their publishers describe them."""

import shutil

import cv2
import numpy as np
import pytest
import writers
from fits import fit_tiny
from writers import truth

from endo4d.api.run import fitted_of
from endo4d.data.options import ReadOptions
from endo4d.data.recording import open_source, read_clip
from endo4d.errors import Endo4dError
from endo4d.estimate.context import Context
from endo4d.estimate.depth.stage import ensure_depth
from endo4d.estimate.depth.stereo import match_single_frame
from endo4d.imaging.points import sample_bilinear
from endo4d.imaging.sampling import shrink_mask


def written(write, tmp_path):
    return read_clip(tmp_path / "clip", ReadOptions(**write(tmp_path / "clip") or {}))


@pytest.mark.parametrize("write", writers.WITH_POSES + writers.WITHOUT_POSES)
def test_every_layout_gives_the_same_points(write, tmp_path):
    clip, wanted = written(write, tmp_path), truth()
    assert (clip.unit, len(clip), clip.has_poses) == ("mm", len(wanted), write in writers.WITH_POSES)
    assert not [warning for warning in clip.warnings if "disagree" in warning]
    if clip.has_masks:
        np.testing.assert_array_equal(clip.tissue, wanted.tissue)
    limit = 0.3 if clip.depth is None or write is writers.hamlyn_rectified else 0.02
    for frame in 0, len(clip) - 1:
        depth = match_single_frame(clip, frame)[0] if clip.depth is None else clip.depth[frame]
        camera = clip.camera(frame) if clip.has_poses else clip.lens.moved_to(wanted.world_from_camera[frame])
        known, pixels = shrink_mask(wanted.tissue[frame], 3) & (depth > 0), clip.lens.pixel_grid()
        points = camera.unproject(pixels, depth) - wanted.camera(frame).unproject(pixels, wanted.depth[frame])
        assert known.mean() > 0.6 and np.median(np.linalg.norm(points, axis=2)[known]) < limit * (
            3 if clip.depth is None else 1
        )
        assert np.abs(clip.color[frame].astype(int) - wanted.color[frame])[known].mean() < (
            3 if write is writers.c3vd else 0.01
        )


def test_sparse_points_scale_the_prior_and_can_be_the_start(tmp_path):
    writers.colmap_binary(tmp_path / "clip")
    shutil.rmtree(tmp_path / "clip" / "depth")
    clip = ensure_depth(read_clip(tmp_path / "clip"), Context(), lambda done, total: None)
    assert np.median(np.abs(clip.depth / truth().depth - 1)[0][truth().tissue[0]]) < 0.015
    settings = {"start.method": "sparse", "density.start": 1}
    run = fit_tiny(tmp_path / "clip", tmp_path / "run", settings=settings, steps=2, depth_scale=None)
    assert (run.unit, len(fitted_of(run).windows[0].scene)) == ("relative", len(writers.sparse_points()))


@pytest.mark.parametrize("name", ["cameras.bin", "images.bin", "points3D.bin"])
def test_a_truncated_model_is_named(tmp_path, name):
    writers.colmap_binary(tmp_path)
    path = tmp_path / "sparse" / "0" / name
    path.write_bytes(path.read_bytes()[:40])
    with pytest.raises(Endo4dError, match=f"{name}: is truncated"):
        read_clip(tmp_path)


def test_real_rectification_matches_the_published_one(real_data):
    raw, done = (
        next(open_source(real_data / "scared_pairs" / name).colors([0])) for name in ("d1k1_raw", "d1k1_rectified")
    )
    assert cv2.PSNR(raw, done) > 50


def test_real_stereo_depth_is_within_a_millimetre(real_data):
    folder = real_data / "scared_pairs" / "d1k1_rectified"
    disparity = cv2.imread(str(folder / "left_disp_rect.png"), cv2.IMREAD_GRAYSCALE)
    depth = cv2.resize(match_single_frame(read_clip(folder), 0)[0], (1280, 1024), interpolation=cv2.INTER_NEAREST_EXACT)
    both = (disparity > 0) & (depth > 0)
    assert both.sum() >= 0.8 * (disparity > 0).sum()
    assert np.median(np.abs(depth[both] - 4641.61 / disparity[both])) <= 1


def test_real_c3vd_frames_agree_in_3d(real_data):
    clip = read_clip(real_data / "c3vd" / "cecum_t1_a", ReadOptions(frames=(2, 4)))
    points = clip.camera(1).unproject(clip.lens.pixel_grid(), clip.depth[1])[100:400:5, 100:500:5].reshape(-1, 3)
    pixels, depth = clip.camera(0).project(points)
    assert clip.unit == "mm" and np.median(np.abs(sample_bilinear(clip.depth[0], pixels) - depth)) < 0.05


@pytest.mark.parametrize(
    ("name", "stereo", "size"),
    [
        ("surgt_stereo", True, 1280),
        ("hamlyn_pairs/6", True, 640),
        ("super_trial3/left.mp4", False, 640),
        ("endo3r_mono/rgb4.mp4", False, 320),
    ],
)
def test_real_footage_is_recognised(real_data, name, stereo, size):
    clip = read_clip(real_data / name, ReadOptions(frames=(0, 2)))
    assert (clip.right is not None, (clip.source_lens or clip.lens).width, len(clip)) == (stereo, size, 2)
