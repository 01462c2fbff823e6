"""Reading the EndoNeRF layout, on a small textured slope that is rendered here in closed form."""

import shutil
import subprocess
import sys
from dataclasses import replace
from functools import cache, partial

import cv2
import numpy as np
import pytest
import tifffile
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image
from pydantic import TypeAdapter
from scipy.spatial.transform import Rotation

from endo4d.data import decode, phantom
from endo4d.data import images as images
from endo4d.data.clip import DecodedClip
from endo4d.data.layouts.endonerf import write_endonerf
from endo4d.data.options import ReadOptions
from endo4d.data.recording import open_source, read_clip
from endo4d.data.source import find_phantom, hash_clip
from endo4d.errors import Endo4dError
from endo4d.geometry.camera import Camera

WIDTH, HEIGHT, FOCAL, FRAMES = 80, 64, 70.0, 5
STILL = (0, 0, 0, 0, 0, 0)


@cache
def slope(step=STILL):
    """`step` is the camera's motion a frame: three lengths in mm, then a rotation vector."""
    lens = Camera(WIDTH, HEIGHT, FOCAL, FOCAL, (WIDTH - 1) / 2, (HEIGHT - 1) / 2)
    texture = cv2.GaussianBlur(np.random.default_rng(0).normal(size=(256, 256)).astype(np.float32), (0, 0), 2)
    normal = np.array([0.2, -0.3, 1])
    poses = np.tile(np.eye(4), (FRAMES, 1, 1))
    color = np.empty((FRAMES, HEIGHT, WIDTH, 3), np.uint8)
    depth, tissue = np.empty(color.shape[:3], np.float32), np.ones(color.shape[:3], bool)
    for frame, pose in enumerate(poses):
        pose[:3, 3] = frame * np.array(step[:3])
        pose[:3, :3] = Rotation.from_rotvec(frame * np.array(step[3:])).as_matrix()
        rays = lens.unproject(lens.pixel_grid(), np.ones((HEIGHT, WIDTH))) @ pose[:3, :3].T
        depth[frame] = (60 - pose[:3, 3] @ normal) / (rays @ normal)
        on_texture = (pose[:3, 3] + rays * depth[frame][..., None])[..., :2] * 1.5 + 128
        shade = cv2.remap(texture, on_texture.astype(np.float32), None, cv2.INTER_LINEAR)
        color[frame] = np.clip((1 + 2 * shade[..., None]) * (150, 70, 60), 0, 255)
        tissue[frame, :19, 3 * frame : 3 * frame + 21] = False
    color[~tissue] = 120
    return DecodedClip(color, tissue, depth, "mm", lens, poses, np.arange(FRAMES))


@pytest.fixture
def root(tmp_path):
    write_endonerf(slope(), tmp_path / "clip é 2")
    return tmp_path / "clip é 2"


@pytest.fixture(autouse=True)
def libraries_stay_quiet(capfd):
    yield
    assert capfd.readouterr().err == ""


def read(root, **options):
    return read_clip(root, ReadOptions(**options))


def refusal(root, **options):
    with pytest.raises(Endo4dError) as caught:
        read(root, **options)
    return str(caught.value)


def warned(clip, words):
    return any(words in warning for warning in clip.warnings)


def pillow(mode=None, **keywords):
    return lambda path, values: Image.fromarray(values).convert(mode).save(path, **keywords)


def opencv(path, values):
    cv2.imencode(path.suffix, values if values.ndim == 2 else values[..., ::-1])[1].tofile(path)


def three(values):
    return np.stack([values] * 3, axis=-1)


def rewrite(folder, frames, suffix=".png", save=opencv):
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir()
    for index, values in enumerate(frames):
        save(folder / f"{index:06}{suffix}", values)


def rename(folder, pattern, numbers):
    for path, number in zip(sorted(folder.iterdir()), numbers, strict=True):
        path.rename(folder / pattern.format(number))


def edit_poses(root, where, value):
    table = np.load(root / "poses_bounds.npy")
    table[where] = value
    np.save(root / "poses_bounds.npy", table)


def test_round_trip(root):
    clip = read(root, depth_scale=1)
    assert hash_clip(clip) == hash_clip(slope())
    assert (clip.color.dtype, clip.tissue.dtype, clip.depth.dtype) == (np.uint8, bool, np.float32)
    assert clip.warnings == ()


def test_digest_follows_every_part_of_the_content():
    clip = slope()
    changes = {
        "color": clip.color[::-1],
        "tissue": ~clip.tissue,
        "depth": None,
        "unit": "relative",
        "lens": replace(clip.lens, cx=3),
        "world_from_camera": clip.world_from_camera * 2,
        "frames": clip.frames + 1,
    }
    assert all(hash_clip(replace(clip, **{name: value})) != hash_clip(clip) for name, value in changes.items())


def test_writing_never_overwrites(root):
    with pytest.raises(Endo4dError, match="not an empty folder"):
        write_endonerf(slope(), root)


def test_frames_are_source_positions(root):
    assert list(read(root, frames=(2, 99)).frames) == [2, 3, 4]
    assert_array_equal(read(root, frames=(3, 4)).color, slope().color[3:4])
    assert "0:5" in refusal(root, frames=(5, None))
    assert "--holdout" in refusal(root, frames=(1, 2), holdout=8)


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("frames", (3, 3)),
        ("frames", (-1, None)),
        ("holdout", 1),
        ("holdout", -8),
        ("depth_scale", 0),
        ("depth_scale", np.nan),
        ("focal", np.inf),
        ("mask_white", "yes"),
        ("pose_axes", "colmap"),
    ],
)
def test_bad_options_name_their_flag(name, value):
    with pytest.raises(Endo4dError, match="--" + name.replace("_", "-")):
        ReadOptions(**{name: value})


def test_options_survive_json():
    options, adapter = ReadOptions((None, 4), 8, 0.5, "tissue", "llff", 500.0), TypeAdapter(ReadOptions)
    assert adapter.validate_json(adapter.dump_json(options)) == options


def test_what_is_not_footage_is_named(root):
    (root.parent / "surgery.mp4").write_bytes(b"")
    assert "not a video" in refusal(root.parent / "surgery.mp4")
    (root.parent / "surgery.mp4").unlink()
    assert "does not exist" in refusal(root.parent / "absent")
    assert refusal(root.parent).endswith(f"such as {root}")


def test_limits_apply_before_decoding(root, monkeypatch):
    monkeypatch.setattr(decode, "_image", None)
    monkeypatch.setattr(images, "MAX_CLIP_PIXELS", 3 * WIDTH * HEIGHT)
    assert "at most 3 with --frames" in refusal(root)
    Image.new("1", (8000, 5001)).save(root / "images/000000.png")
    assert "40 megapixels" in refusal(root)


@pytest.mark.parametrize(
    ("suffix", "save", "error"),
    [
        (".jpg", pillow(quality=98, subsampling=0), 2),
        (".png", pillow("RGBA"), 0),
        (".png", lambda path, values: Image.fromarray(values).quantize(method=Image.Quantize.MEDIANCUT).save(path), 1),
        (".png", lambda path, values: opencv(path, values * np.uint16(257)), 0),
        (".tif", opencv, 0),
        (".tiff", lambda path, values: tifffile.imwrite(path, values / np.float32(255), photometric="rgb"), 0),
        (".bmp", pillow(), 0),
    ],
)
def test_color_encodings(root, suffix, save, error):
    rewrite(root / "images", slope().color, suffix, save)
    assert np.abs(read(root).color.astype(int) - slope().color).mean() <= error


@pytest.mark.parametrize("gain", [np.uint8(1), np.uint16(257)])
def test_grey_images(root, gain):
    rewrite(root / "images", slope().color[..., 0] * gain)
    assert_array_equal(read(root).color, three(slope().color[..., 0]))


def dark_red_palette(path, tool):
    image = Image.fromarray(tool.astype(np.uint8))
    image.putpalette([0, 0, 0, 128, 0, 0])
    image.save(path)


@pytest.mark.parametrize(
    ("suffix", "save"),
    [
        (".png", pillow()),
        (".png", pillow("RGB")),
        (".png", pillow("RGBA")),
        (".jpg", pillow("L", quality=60)),
        (".png", dark_red_palette),
        (".png", lambda path, tool: opencv(path, tool.astype(np.uint8))),
        (".png", lambda path, tool: opencv(path, tool * np.uint16(65535))),
        (".png", lambda path, tool: opencv(path, tool * np.where(np.arange(WIDTH) < 15, 32, 255).astype(np.uint8))),
        (".png", lambda path, tool: pillow()(path, np.dstack([three(tool & False), tool]) * np.uint8(255))),
        (".npy", np.save),
        (".npy", lambda path, tool: np.save(path, 0.1 + 0.8 * tool)),
    ],
)
def test_mask_encodings(root, suffix, save):
    tool = ~slope().tissue
    tool[2] = False
    rewrite(root / "masks", tool, suffix, save)
    assert_array_equal(read(root).tissue, ~tool)


def test_mask_folders(root):
    rewrite(root / "gt_masks", np.zeros((FRAMES, HEIGHT, WIDTH), np.uint8))
    assert_array_equal(read(root).tissue, slope().tissue)
    shutil.rmtree(root / "gt_masks")
    (root / "masks").rename(root / "gt_masks")
    assert_array_equal(read(root).tissue, slope().tissue)
    shutil.rmtree(root / "gt_masks")
    assert read(root).tissue.all()
    assert not read(root).has_masks


def test_inverted_masks(root):
    rewrite(root / "masks", slope().tissue, save=pillow())
    assert warned(read(root), "--mask-white tissue")
    clip = read(root, mask_white="tissue")
    assert_array_equal(clip.tissue, slope().tissue)
    assert not warned(clip, "--mask-white")


def test_fully_masked_frames_are_fine_but_not_a_whole_clip(root):
    tool = np.ones((FRAMES, HEIGHT, WIDTH), bool)
    tool[1] = False
    rewrite(root / "masks", tool, save=pillow())
    assert read(root).tissue[1].all()
    assert refusal(root, holdout=8).startswith(f"{root / 'masks'}: every training frame is fully masked")


@pytest.mark.parametrize(
    ("suffix", "save", "scale", "error"),
    [
        (".png", lambda path, mm: opencv(path, np.rint(mm).astype(np.uint8)), 1, 0.5),
        (".png", lambda path, mm: opencv(path, np.rint(mm * 100).astype(np.uint16)), 0.01, 0.01),
        (".png", lambda path, mm: opencv(path, three(np.rint(mm * 100).astype(np.uint16))), 0.01, 0.01),
        (".tif", lambda path, mm: opencv(path, np.rint(mm * 100).astype(np.uint16)), 0.01, 0.01),
        (".tiff", opencv, 1, 0),
        (".tiff", lambda path, mm: tifffile.imwrite(path, three(mm), photometric="rgb"), 1, 0),
        (".npy", lambda path, mm: np.save(path, mm[None] / 1000.0), 1000, 1e-4),
        (".npy", lambda path, mm: np.save(path, cv2.resize(mm, (WIDTH // 2, HEIGHT // 2))), 1, 0.4),
    ],
)
def test_depth_encodings(root, suffix, save, scale, error):
    rewrite(root / "depth", slope().depth, suffix, save)
    assert_allclose(read(root, depth_scale=scale).depth, slope().depth, atol=error, rtol=0)


def test_resizing_depth_invents_no_values_at_holes(root):
    depth = np.full((FRAMES, HEIGHT // 2, WIDTH // 2), 60, np.uint8)
    depth[:, 5:9, 5:9], depth[:, 20:] = 0, 120
    rewrite(root / "depth", depth)
    assert set(np.unique(read(root).depth)) == {0, 60, 120}


def test_depth_of_another_kind_is_refused(root):
    rewrite(root / "depth", slope().color)
    assert "channels that differ" in refusal(root)
    rewrite(root / "depth", slope().depth[:, :40], ".tiff")
    assert "not the shape" in refusal(root)


def test_bad_depth_is_unknown_and_the_rest_untouched(root):
    depth = slope().depth.astype(np.float64)
    depth[:, 30, :8] = 0, -5, np.nan, np.inf, 1e300, 1e4, 1e-3, 65535
    depth[:, 31, :2] = 10, 400
    rewrite(root / "depth", depth, ".npy", np.save)
    depth[:, 30, :8] = 0
    assert_array_equal(read(root).depth, depth.astype(np.float32))


def test_saturated_depth_is_unknown(root):
    rewrite(root / "depth", np.where(slope().tissue, 30000, 65535).astype(np.uint16))
    assert_array_equal(read(root).depth > 0, slope().tissue)


def test_depth_known_only_in_held_out_frames_is_absent(root):
    rewrite(root / "depth", slope().depth * (np.arange(FRAMES) == 1)[:, None, None], ".tiff")
    assert read(root).depth is not None
    clip = read(root, holdout=8)
    assert clip.depth is None and warned(clip, "ignored")
    assert read_clip(root, ReadOptions(holdout=8, depth_scale=1)).unit == "relative"


def test_monodepth_is_a_prior(root, tmp_path):
    rewrite(root / "monodepth", np.rint(9000 / slope().depth).astype(np.uint8))
    assert not read(root).depth_is_prior
    shutil.rmtree(root / "depth")
    clip = read(root)
    assert clip.depth_is_prior and clip.unit == "relative"
    assert_allclose(clip.depth / slope().depth, 255 / 9000, rtol=0.01)
    assert refusal(root, depth_scale=1).startswith("--depth-scale")
    write_endonerf(clip, tmp_path / "copy")
    assert_allclose(read(tmp_path / "copy").depth, clip.depth, rtol=1e-6)


def test_depth_scale_sets_the_unit_of_depth_and_poses(tmp_path):
    moving = slope((1, 0, 0, 0, 0, 0))
    write_endonerf(moving, tmp_path)
    clip = read(tmp_path, pose_axes="opencv")
    assert clip.unit == "relative" and warned(clip, "--depth-scale")
    clip = read(tmp_path, pose_axes="opencv", depth_scale=2)
    assert clip.unit == "mm"
    assert_allclose(clip.depth, 2 * moving.depth)
    assert_allclose(clip.world_from_camera[:, :3, 3], 2 * moving.world_from_camera[:, :3, 3])


@pytest.mark.parametrize(
    ("where", "value", "words"),
    [
        ((2, 3), np.nan, "row 2 is not finite"),
        ((3, 0), 2, "row 3 is not rigid"),
        ((3, 0), -1, "row 3 is not rigid"),
        ((slice(None), 14), 0, "--focal"),
        ((2, 14), 99, "changes between frames"),
        ((slice(None), 4), HEIGHT + 12, "another shape"),
    ],
)
def test_bad_poses(root, where, value, words):
    edit_poses(root, where, value)
    assert "poses_bounds.npy" in refusal(root) and words in refusal(root)
    if "row" not in words:
        assert read(root, focal=50).lens.fx == 50


def test_bad_pose_files(root):
    path = root / "poses_bounds.npy"
    table, whole = np.load(path), path.read_bytes()
    for bad, words in (table[:4], "4 poses for 5 images"), (table[:, :12], "N x 17"), (table.astype(object), "plain"):
        np.save(path, bad)
        assert words in refusal(root)
    path.write_bytes(whole[:-50])
    assert "truncated" in refusal(root)
    path.unlink()
    assert not read(root).has_poses


@pytest.mark.parametrize(
    ("column", "expected"),
    [
        ((HEIGHT * 2, WIDTH * 2, FOCAL * 2), (FOCAL, 39.5, 31.5)),
        ((HEIGHT / 2, WIDTH / 2, FOCAL / 2), (FOCAL, 39.5, 31.5)),
        ((HEIGHT / 2, WIDTH / 2, FOCAL), (FOCAL, 40, 32)),
        ((29.2, 44.7, FOCAL), (FOCAL, 44.7, 29.2)),
    ],
)
def test_lens_column(root, column, expected):
    edit_poses(root, (slice(None), [4, 9, 14]), column)
    clip = read(root)
    assert (clip.lens.fx, clip.lens.cx, clip.lens.cy) == pytest.approx(expected)
    assert warned(clip, "--focal")


def stored_as(clip, axes):
    right, down, forward, position = np.moveaxis(clip.world_from_camera, -1, 0)
    columns = {"opencv": (right, down, forward), "llff": (down, right, -forward), "opengl": (right, -down, -forward)}
    return replace(clip, world_from_camera=np.stack([*columns[axes], position], axis=-1))


@pytest.mark.parametrize(
    ("axes", "step", "with_depth"),
    [
        ("opencv", (1, 0.5, 0.3, 0.004, -0.006, 0.01), True),
        ("llff", (1, 0.5, 0.3, 0.004, -0.006, 0.01), True),
        ("opengl", (0, 1, 0, 0, 0, 0), False),  # the same epipolar lines as OpenCV's axes
        ("llff", (0, 0, 0, 0.01, 0.01, 0.01), False),
    ],
)
def test_axes_are_found_from_the_images(tmp_path, axes, step, with_depth):
    truth = slope(step)
    write_endonerf(stored_as(truth if with_depth else replace(truth, depth=None), axes), tmp_path)
    found, told = read(tmp_path), read(tmp_path, pose_axes=axes)
    assert warned(found, f"in {axes} axes") and not warned(told, "--pose-axes")
    for clip in (found, told):
        assert_allclose(clip.world_from_camera, truth.world_from_camera, atol=1e-12)


def test_axes_are_found_though_the_tissue_moves(tmp_path):
    truth = phantom.Phantom(width=80, height=64, frames=9, camera_travel=4).clip()
    write_endonerf(stored_as(truth, "opengl"), tmp_path)
    clip = read(tmp_path)
    assert_allclose(clip.world_from_camera, truth.world_from_camera, atol=1e-12)
    assert not warned(clip, "share a unit")


def test_poses_that_the_images_do_not_show(root):
    edit_poses(root, (slice(None), 3), 3 * np.arange(FRAMES))
    assert warned(read(root), "do not confirm")


def test_poses_in_another_unit_than_depth(tmp_path):
    truth = slope((0.3, 1, 0, 0, 0, 0))
    write_endonerf(stored_as(replace(truth, depth=truth.depth * 1000), "llff"), tmp_path)
    clip = read(tmp_path)
    assert warned(clip, "in llff axes") and warned(clip, "share a unit")


def test_held_out_frames_sway_nothing(tmp_path):
    write_endonerf(stored_as(slope((0.3, 1, 0, 0, 0, 0)), "llff"), tmp_path)
    before = read(tmp_path, holdout=2)
    for frame in (1, 3):
        opencv(tmp_path / f"images/{frame:06}.png", slope().color[0, ::-1])
        opencv(tmp_path / f"masks/{frame:06}.png", slope().tissue[0] * np.uint8(255))
        opencv(tmp_path / f"depth/{frame:06}.tiff", slope().depth[0] * 1e5)
        edit_poses(tmp_path, (frame, [3, 14]), 1000)
    after, training = read(tmp_path, holdout=2), np.arange(FRAMES) % 2 == 0
    assert hash_clip(after.select(training)) == hash_clip(before.select(training))
    assert after.warnings == before.warnings


def test_other_masks_and_depth_follow_the_source_numbering(root):
    rename(root / "images", "f{}.png", range(1, 6))
    rename(root / "depth", "d{}.tiff", range(1, 6))
    source, warnings = open_source(root, ReadOptions(frames=(2, 4))), []
    assert_array_equal(list(source.tissue([0, 1], root / "masks", "tissue", warnings)), ~slope().tissue[2:4])
    assert_array_equal(source.depths(root / "depth"), slope().depth[2:4])
    assert len(warnings) == 1
    with pytest.raises(Endo4dError, match="absent: is not a folder"):
        source.tissue([0], root / "absent")


def test_a_damaged_byte_is_read_or_refused_by_name(root):
    paths = [root / name for name in ("images/000001.png", "masks/000001.png", "depth/000001.tiff", "poses_bounds.npy")]

    @given(st.sampled_from(paths), st.integers(0, 400), st.integers(0, 255))
    def check(path, offset, byte):
        whole = path.read_bytes()
        damaged = bytearray(whole)
        damaged[offset % len(whole)] = byte
        path.write_bytes(damaged)
        try:
            assert np.isfinite(read(root, pose_axes="opencv").depth).all()
        except Endo4dError as error:
            assert path.name in str(error)
        finally:
            path.write_bytes(whole)

    check()


def test_phantom_by_name(root, monkeypatch):
    monkeypatch.chdir(root.parent)
    monkeypatch.setattr(phantom, "Phantom", partial(phantom.Phantom, width=40, height=32, frames=6))
    clip = read("phantom", frames=(2, 5))
    assert list(clip.frames) == [2, 3, 4] and clip.unit == "mm"
    assert_array_equal(read("phantom").color[2:5], clip.color)
    write_endonerf(read("phantom"), "copy")
    assert_array_equal(open_source("phantom").depths("copy/depth")[2:5], clip.depth)
    root.rename("phantom")
    assert find_phantom("phantom") is None and len(read("phantom")) == FRAMES


def test_reading_does_not_import_torch():
    subprocess.run(
        [sys.executable, "-c", "import sys, endo4d.data.source; sys.exit('torch' in sys.modules)"], check=True
    )


def test_pulling(real_data):
    clip = read(real_data / "pulling", frames=(0, 8))
    assert clip.color.shape == (8, 500, 640, 3) and clip.depth is None and clip.unit == "relative"
    assert (clip.lens.fx, clip.lens.cx, clip.lens.cy) == pytest.approx((569.4682, 319.5, 249.5))
    assert_array_equal(clip.world_from_camera, np.tile(np.eye(4), (8, 1, 1)))
    assert not warned(clip, "--mask-white")
    assert warned(read(real_data / "pulling", frames=(0, 2), mask_white="tissue"), "--mask-white tool")
