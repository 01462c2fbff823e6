"""Other tools' folders as they are issued: each key and folder is read, or is named."""

import gzip
import io
import json
import shutil
import struct
import tarfile

import cv2
import numpy as np
import pytest
import writers
from writers import matrix, save, truth

from endo4d.data.layouts import colmap_model
from endo4d.data.layouts.archive import NumberedFiles
from endo4d.data.layouts.options import LAYOUT_READING
from endo4d.data.options import ReadOptions
from endo4d.data.recording import read_clip
from endo4d.data.source import find_footage
from endo4d.errors import Endo4dError
from endo4d.estimate.depth.stereo import match_single_frame


def depth_error(clip, depth):
    known = truth().tissue[0] & (depth > 0)
    assert known.mean() > 0.5
    return np.median(np.abs(depth / truth().depth[0] - 1)[known])


@pytest.mark.parametrize(
    ("folder", "is_inverse", "has_points", "has_params"),
    [
        ("depths", True, True, True),
        ("depths", True, False, True),
        ("depths", True, False, False),
        ("depth", True, True, False),
        ("monodepth", True, False, False),
        ("depths", False, True, False),
        ("depth", False, False, True),
    ],
)
def test_inverse_depth_beside_a_colmap_model_is_a_prior(tmp_path, folder, is_inverse, has_points, has_params):
    writers.colmap_binary(tmp_path)
    shutil.rmtree(tmp_path / "depth")
    stored = 1e6 / truth().depth if is_inverse else 100 * truth().depth
    save(tmp_path / folder, "frame {}.png", stored.astype(np.uint16))
    if not has_points:
        (tmp_path / "sparse/0/points3D.bin").unlink()
    if has_params:
        (tmp_path / "sparse/0/depth_params.json").write_text('{"frame 0": {"scale": 1, "offset": 0}}')
    clip = read_clip(tmp_path, ReadOptions(frames=(0, 2)))
    assert (clip.depth_is_prior, clip.unit) == (is_inverse, "relative")
    assert any("inverse depth" in warning for warning in clip.warnings) == is_inverse
    assert depth_error(clip, clip.depth[0] * np.median(truth().depth[0] / clip.depth[0])) < 0.001


@pytest.fixture(scope="module")
def transforms(tmp_path_factory):
    """Writes the file anew, with keys added at its top and in each frame."""
    writers.nerfstudio(root := tmp_path_factory.mktemp("nerfstudio"))
    clean = json.loads((root / "transforms.json").read_text())

    def write(top={}, each={}, last={}, without=()):  # noqa: B006
        frames = [frame | each for frame in clean["frames"]]
        frames[0] |= last
        content = {key: value for key, value in clean.items() if key not in without} | top | {"frames": frames}
        (root / "transforms.json").write_text(json.dumps(content))
        return root

    return write


def found(root):
    warnings = []
    return find_footage(root, ReadOptions(), warnings), " ".join(warnings)


@pytest.mark.parametrize(
    "keys", [{"each": {"colmap_im_id": 0}}, {"top": {"applied_transform": np.eye(4)[:3].tolist()}}]
)
def test_nerfstudio_depth_from_colmap_is_relative(transforms, keys):
    clip = read_clip(root := transforms(**keys))
    assert clip.unit == "relative" and any("COLMAP" in warning for warning in clip.warnings)
    np.testing.assert_allclose(clip.world_from_camera, truth().world_from_camera, atol=1e-6)
    scaled = read_clip(root, ReadOptions(depth_scale=2))
    assert scaled.unit == "mm" and depth_error(scaled, scaled.depth[0] / 2) < 1e-6
    np.testing.assert_allclose(scaled.world_from_camera[:, :3, 3], 2 * clip.world_from_camera[:, :3, 3])


def test_nerfstudio_positions_lose_their_applied_scale(transforms):
    assert found(transforms({"applied_scale": 4}))[0].poses.mm_per_unit == 250


FISHEYE = {"k1": 0.1, "k2": -0.05, "k3": 0.02, "k4": 0.01}


@pytest.mark.parametrize("where", ["top", "each"])
@pytest.mark.parametrize(
    ("keys", "is_fisheye"),
    [
        ({"distortion_params": [0.1, -0.05, 0.02, 0, 0.003, -0.004]}, False),
        ({"k1": 0.1, "k2": -0.05, "k3": 0.02, "p1": 0.003, "p2": -0.004, "is_fisheye": False}, False),
        (FISHEYE | {"is_fisheye": True}, True),
        (FISHEYE | {"camera_model": "OPENCV_FISHEYE"}, True),
        ({"distortion_params": [*FISHEYE.values(), 0, 0], "camera_model": "opencv_fisheye"}, True),
    ],
)
def test_nerfstudio_lenses_project_as_opencv_does(transforms, where, keys, is_fisheye):
    footage, warnings = found(transforms(**{where: keys}))
    corner, still = np.linalg.solve(matrix(), [3, 2, 1]).reshape(1, 1, 3), np.zeros(3)
    if is_fisheye:
        wanted = cv2.fisheye.projectPoints(corner, still, still, matrix(), np.array([*FISHEYE.values()]))[0]
    else:
        wanted = cv2.projectPoints(corner, still, still, matrix(), np.array([0.1, -0.05, 0.003, -0.004, 0.02]))[0]
    np.testing.assert_allclose(footage.view.maps[0][2, 3], wanted.ravel(), atol=0.01)
    assert not warnings


def test_instant_ngp_gives_a_field_of_view_for_each_side(transforms):
    camera = found(transforms({"x_fov": 90, "camera_angle_y": np.pi / 2}, without=("fl_x", "fl_y")))[0].view.camera
    assert (camera.fx, camera.fy) == pytest.approx((80, 64))


@pytest.mark.parametrize(
    ("keys", "named"),
    [
        ({"top": {"k5": 0.1}}, "k5"),
        ({"top": {"K1": 0.1}}, "K1"),
        ({"top": {"FL_Y": 100}}, "FL_Y"),
        ({"top": {"fisheye_crop_radius": 60}}, "fisheye_crop_radius"),
        ({"each": {"dist_coeffs": [0.1, 0, 0, 0]}}, "dist_coeffs"),
        ({"each": {"depth_path": "depths/0.png"}}, "depth_path"),
        ({"top": {"k4": 0.1}}, "k4"),
        ({"top": {"is_fisheye": True, "p1": 0.01}}, "p1"),
        ({"last": {"k1": 0.2}}, "lenses differ by up to"),
    ],
)
def test_what_is_not_used_of_a_nerfstudio_lens_is_named(transforms, keys, named):
    assert named in found(transforms(**keys))[1]


def test_nerfstudio_keys_of_no_lens_pass(transforms):
    top = {"aabb_scale": 16, "ply_file_path": "a.ply", "train_filenames": ["a"] * 99, "k5": 0, "scale": 0.3}
    assert not found(transforms(top, {"sharpness": 30.5, "rotation": 0.01}))[1]


@pytest.mark.parametrize(
    ("keys", "cause"),
    [
        ({"each": {"camera_model": "EQUIRECTANGULAR"}}, "camera model EQUIRECTANGULAR"),
        ({"last": {"is_fisheye": True}}, "only some are fisheye"),
        ({"last": {"fl_x": 300}}, "intrinsics change"),
        ({"top": {"is_fisheye": True, "camera_model": "OPENCV"}}, "contradicts"),
        ({"top": {"distortion_params": [0.1, 0, 0.01, 0.01, 0]}}, "has 5 numbers"),
        ({"top": {"distortion_params": [0.1, 0, 0, 0, 0, 0], "k1": 0.2}}, "k1 is 0.2, but 0.1"),
    ],
)
def test_a_nerfstudio_lens_in_doubt_is_refused(transforms, keys, cause):
    with pytest.raises(Endo4dError, match=cause):
        found(transforms(**keys))


def test_stir_gives_millimetres_in_the_left_eye_s_own_pixels(tmp_path):
    shift, right = 4, matrix()
    right[0, 2] += shift
    for eye, frames in ("left", truth().color[:2]), ("right", np.roll(writers.right_eye()[:2], shift, 2)):
        (folder := tmp_path / eye / "seq00" / "frames").mkdir(parents=True)
        writers.write_video(folder / "100ms-180ms-visible.mp4", frames)
        save(folder.parent, "{}_icgstart.png", frames[:1], first=100)
    calibration = {"leftcameramat": matrix().tolist(), "rightcameramat": right.tolist(), "rotation": [0, 0, 0]}
    calibration |= {f"{eye}distortioncoeffs": [0] * 5 for eye in ("left", "right")}
    (tmp_path / "calib.json").write_text(json.dumps(calibration | {"translation": [-writers.BASELINE / 1000, 0, 0]}))
    for source in "", "left", "right/seq00", "left/seq00/frames", "left/seq00":
        clip = read_clip(tmp_path / source)
        np.testing.assert_array_equal(clip.color, truth().color[:2])
        assert (clip.unit, clip.baseline) == ("mm", pytest.approx(writers.BASELINE))
    assert depth_error(clip, match_single_frame(clip, 0)[0]) < 0.015

    shutil.copytree(tmp_path / "left/seq00", tmp_path / "left/seq01")
    with pytest.raises(Endo4dError, match=r"holds 2 .* such as .*seq00"):
        read_clip(tmp_path)
    with pytest.raises(Endo4dError, match="seq01/frames: is missing"):
        read_clip(tmp_path / "left/seq01")
    assert read_clip(tmp_path / "left/seq01", ReadOptions(stereo="none")).right is None


@pytest.mark.parametrize("inner", ["", "rectified08"])
def test_hamlyn_keeps_its_calibrations_beside_its_sequences(tmp_path, inner):
    root, calibration = tmp_path / "rectified08", tmp_path / "calibration" / "08"
    save(root / inner / "image01", "{:010}.png", truth().color[:2])
    save(root / inner / "image02", "{:010}.png", writers.right_eye()[:2])
    assert read_clip(root).provenance.focal_is_assumed
    calibration.mkdir(parents=True)
    np.savetxt(calibration / "intrinsics.txt", np.column_stack([matrix(), np.zeros(3)]))
    np.savetxt(calibration / "extrinsics.txt", np.column_stack([np.eye(3), [-writers.BASELINE, 0, 0]]))
    clip = read_clip(root)
    assert clip.unit == "mm" and depth_error(clip, match_single_frame(clip, 0)[0]) < 0.015
    save(root / inner / "depth01", "{:010}.png", np.rint(truth().depth[:2]).astype(np.uint16))
    clip = read_clip(root / inner)
    assert clip.unit == "mm" and clip.lens.cx == truth().lens.cx and depth_error(clip, clip.depth[0]) < 0.01


def packed(path, contents, mode="w:gz"):
    with tarfile.open(path, mode, **({"compresslevel": 1} if "gz" in mode else {})) as archive:
        for number, content in contents.items():
            (member := tarfile.TarInfo(f"points{number:06}.tiff")).size = len(content)
            archive.addfile(member, io.BytesIO(content))
    return path


def test_an_archive_is_not_decompressed_from_its_start_again(tmp_path, monkeypatch):
    monkeypatch.setitem(vars(LAYOUT_READING), "gzip_seek_spacing_bytes", 2**17)
    contents = {number: np.random.default_rng(number).bytes(2**19) for number in range(16)}
    files = NumberedFiles(path := packed(tmp_path / "a.tar.gz", contents))
    assert next(files.read(15))[1] == contents[15]
    with path.open("r+b") as file:  # whatever starts again now fails
        file.write(bytes(2**20))
    assert [content for _, content in files.read(9, 5, 12)] == [contents[9], contents[5], contents[12]]


@pytest.mark.parametrize("mode", ["w", "w:gz", "w:xz"])
def test_an_archive_is_read_in_any_order_and_its_faults_are_named(tmp_path, mode):
    contents = {number: np.random.default_rng(number).bytes(9000) for number in (2, 0, 1)}
    files = NumberedFiles(path := packed(tmp_path / "a.tar", contents, mode))
    assert [content for _, content in files.read(0, 2, 1)] == [contents[0], contents[2], contents[1]]
    with pytest.raises(Endo4dError, match="no file for frame 3"):
        list(files.read(3))
    for damaged in path.read_bytes()[:14000], gzip.compress(b"no archive"), b"\x1f\x8bno gzip":
        path.write_bytes(damaged)
        with pytest.raises(Endo4dError, match="truncated or unreadable"):
            list(NumberedFiles(path).read(0, 1, 2))


@pytest.mark.parametrize("write", [writers.colmap_binary, writers.colmap_text])
def test_too_many_sparse_points_are_refused_unread(tmp_path, monkeypatch, write):
    write(tmp_path)
    count = len(writers.sparse_points())
    monkeypatch.setattr(colmap_model, "MAX_SPARSE_POINTS", count)
    assert len(found(tmp_path)[0].points) == count
    monkeypatch.setattr(colmap_model, "MAX_SPARSE_POINTS", count - 1)
    monkeypatch.setattr(struct, "unpack_from", None)
    monkeypatch.setattr(colmap_model, "read_text", None)
    with pytest.raises(Endo4dError, match=f"points3D.*more than {count - 1} points"):
        found(tmp_path)
