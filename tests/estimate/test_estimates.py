"""What `prepare` estimates, against the phantom's truth and the real footage."""

from dataclasses import replace
from functools import cache

import cv2
import numpy as np
import pytest
import torch
import writers
from fits import fit_tiny

import endo4d
from endo4d.api.run import fitted_of
from endo4d.data.options import ReadOptions
from endo4d.data.phantom import Phantom
from endo4d.data.recording import read_clip
from endo4d.errors import Endo4dError, Unavailable
from endo4d.estimate.context import Context
from endo4d.estimate.depth.alignment import align_disparities
from endo4d.estimate.depth.stage import ensure_depth
from endo4d.estimate.depth.stereo import match_single_frame
from endo4d.estimate.flow.dis import DisFlow
from endo4d.estimate.masks.propagation import ToolPropagator
from endo4d.estimate.masks.refiner import PROBABILITY_MAP_SIZE
from endo4d.estimate.masks.sam import DEFAULT_SAM_MODEL, Sam
from endo4d.estimate.masks.stage import mask_tools
from endo4d.estimate.networks import Networks, to_network_input
from endo4d.estimate.poses.camera_path import estimate_path
from endo4d.estimate.poses.stage import estimate_poses
from endo4d.estimate.screening.aperture import find_field_of_view
from endo4d.estimate.screening.checks import collect_depth_warnings, collect_pose_warnings
from endo4d.estimate.stages import screen_clip


def quietly(done, total):
    pass


@cache
def pulled():
    return Phantom(frames=12, seed=5).clip()


def tools_in(clip, **options):
    bare = replace(clip, tissue=np.ones_like(clip.tissue))
    return ~mask_tools(bare, Context(ReadOptions(**options)), quietly).tissue


def overlap(one, other):
    return (one & other).sum() / (one | other).sum()


@pytest.fixture
def sam():
    try:
        Sam(Networks())
    except Unavailable as error:
        pytest.skip(f"SAM {error.args[0]}")


@pytest.mark.parametrize("kind", ["none", "borders", "circle", "bar", "circle and text"])
def test_the_field_of_view(kind):
    color, (rows, columns) = pulled().color.copy(), np.indices((256, 320))
    inside = {
        "none": rows >= 0,
        "borders": (columns >= 40) & (columns < 290) & (rows >= 9),
        "bar": rows < 236,
    }.get(kind, np.hypot(rows - 125, columns - 165) < 135)
    color[:, ~inside] = (50, 55, 70) if kind == "bar" else np.random.default_rng(0).integers(14, 19, (12, 1, 1))
    for frame in color if kind in ("bar", "circle and text") else ():
        cv2.putText(frame, "REC", (3, 251), cv2.FONT_HERSHEY_SIMPLEX, 0.4, (255, 255, 255))
    view = find_field_of_view(color)
    assert not (view & ~inside).any() and view.sum() >= (1 if kind == "none" else 0.94) * inside.sum()


def test_classical_masks_find_the_tool_and_nothing_else():
    assert overlap(tools_in(pulled()), ~pulled().tissue) > 0.85
    bare = np.stack([Phantom(frames=12, seed=5).view(frame, tool=False).color for frame in range(12)])
    assert not tools_in(replace(pulled(), color=bare)).any()


def test_a_point_on_tissue_takes_it_out_of_the_masks_and_leaves_the_tool(monkeypatch, tmp_path):
    """The finder is made to take a patch for a tool, which touches the real one."""
    clip, (rows, columns) = pulled(), np.indices((256, 320))
    y, x = np.argwhere(~clip.tissue[4] & (columns < 200)).mean(0).round()
    patch = np.hypot(rows - y, columns - x + 40) < 36
    found = [cv2.resize((~tissue | patch).astype(np.float32), PROBABILITY_MAP_SIZE) for tissue in clip.tissue]
    monkeypatch.setattr(ToolPropagator, "fill_between", lambda *_: found)
    monkeypatch.setattr("endo4d.estimate.masks.tools._detect_in_keys", lambda *_: {})
    (tmp_path / "points.csv").write_text(f"frame,x,y,on\n4,{x - 60},{y},0\n")
    wrong = patch & np.array([cv2.erode(each.view(np.uint8), np.ones((17, 17))) > 0 for each in clip.tissue])
    before, after = tools_in(clip), tools_in(clip, tool_points=str(tmp_path / "points.csv"))
    assert before[wrong].mean() > 0.99 and after[wrong].mean() < 0.5 and after[~clip.tissue].mean() > 0.97


def test_sam_is_refused_without_its_extra_only_if_asked_for():
    with pytest.raises(Endo4dError, match=r"endo4d\[models\]"):
        tools_in(pulled(), tools="sam")


@pytest.mark.slow
@pytest.mark.models
def test_sam_follows_a_tool_from_one_point(sam, tmp_path):
    y, x = np.unravel_index(
        cv2.distanceTransform((~pulled().tissue[4]).view(np.uint8), cv2.DIST_L2, 3)[:, :300].argmax(), (256, 300)
    )
    (tmp_path / "points.csv").write_text(f"Frame;X;Y\n4;{x},0;{y}\n")
    assert overlap(tools_in(pulled(), tool_points=str(tmp_path / "points.csv")), ~pulled().tissue) > 0.7


@pytest.mark.slow
@pytest.mark.models
def test_points_add_to_the_tools_that_are_found(sam, backbone, tmp_path):
    clip, gauze = pulled().select(np.arange(12) < 4), np.s_[:, 190:240, 30:90]
    clip = replace(clip, color=clip.color.copy())
    clip.color[gauze] = 235, 150, 140
    (tmp_path / "points.csv").write_text("frame,x,y\n0,60,215\n")
    alone, added = tools_in(clip), tools_in(clip, tool_points=str(tmp_path / "points.csv"))
    assert alone[gauze].mean() < 0.5 < 0.9 < added[gauze].mean() and added[alone].mean() > 0.99


@pytest.mark.slow
@pytest.mark.models
@pytest.mark.parametrize(("tools", "least"), [("learned", 0.8), ("sam", 0.85)])
def test_real_tools(real_data, backbone, request, tools, least):
    if tools == "sam":
        request.getfixturevalue("sam")
    clip = read_clip(real_data / "pulling", ReadOptions(frames=(20, 40)))
    assert overlap(tools_in(clip, tools=tools), ~clip.tissue) >= least
    assert (
        tools_in(read_clip(real_data / "endo3r_mono" / "rgb4.mp4", ReadOptions(frames=(0, 20))), tools=tools).mean()
        < 0.005
    )


@pytest.mark.parametrize("rows_off", [0, 4])
def test_stereo_gives_millimetres_and_drops_highlights(rows_off):
    phantom = Phantom(seed=1)
    left, right = phantom.view(0), phantom.view(0, writers.right_camera(phantom.camera(0))).color
    left.color[100:110, 60:70] = 255
    eyes = {"color": left.color[None], "right": np.roll(right, rows_off, 0)[None], "tissue": left.tissue[None]}
    depth, confidence = match_single_frame(
        replace(writers.truth(), lens=phantom.camera(0), baseline=writers.BASELINE, **eyes), 0
    )
    known, error = (depth > 0) & left.tissue, np.abs(depth - left.depth)
    assert known.mean() > 0.7 and np.median(error[known]) < 0.2 and not depth[100:110, 60:70].any()
    assert error[known & (confidence < 150)].mean() > error[known & (confidence > 200)].mean()


def test_swapped_eyes_are_not_taken_for_millimetres():
    clip = replace(writers.truth(), color=writers.right_eye(), right=writers.truth().color, depth=None, baseline=5.0)
    clip = ensure_depth(clip, Context(), quietly)
    assert clip.unit == "relative" and "left eye comes first" in clip.warnings[0]


def test_a_networks_frames_are_aligned():
    clip, random = pulled(), np.random.default_rng(0)
    gains, offsets = random.uniform(0.2, 5, (2, 12, 1, 1)).astype(np.float32)
    np.testing.assert_allclose(
        align_disparities(clip, gains * 60 / clip.depth + offsets, DisFlow()),
        align_disparities(clip, 1 / clip.depth, DisFlow()),
        atol=2e-3,
    )
    depth = align_disparities(clip, 1 / clip.depth, DisFlow())
    assert np.corrcoef(depth[clip.tissue], clip.depth[clip.tissue])[0, 1] > 0.93


@pytest.mark.models
def test_depth_anything_loads_from_a_folder_and_its_output_is_the_prior(tmp_path):
    """With random weights in a tiny model of the same class."""
    transformers = pytest.importorskip("transformers")
    torch.manual_seed(0)
    backbone = transformers.Dinov2Config(
        hidden_size=16,
        num_hidden_layers=4,
        num_attention_heads=1,
        out_indices=[1, 2, 3, 4],
        reshape_hidden_states=False,
    )
    config = transformers.DepthAnythingConfig(
        backbone_config=backbone,
        reassemble_hidden_size=16,
        neck_hidden_sizes=[8] * 4,
        fusion_hidden_size=8,
        head_hidden_size=4,
        initializer_range=0.1,
    )
    network = transformers.DepthAnythingForDepthEstimation(config).eval()
    network.head.conv3.bias.data.fill_(1)
    network.save_pretrained(tmp_path)
    bare = replace(pulled().select(np.arange(12) < 2), depth=None)
    clip = ensure_depth(bare, Context(ReadOptions(depth_model=str(tmp_path))), quietly)
    output = cv2.resize(
        network(to_network_input(bare.color[0], 448, 364)).predicted_depth[0].detach().numpy(),
        (320, 256),
        interpolation=cv2.INTER_AREA,
    )
    assert clip.depth_is_prior and np.corrcoef(1 / clip.depth[0][clip.tissue[0]], output[clip.tissue[0]])[0, 1] > 0.99
    (tmp_path / "model.safetensors").write_bytes(b"")
    with pytest.raises(Endo4dError, match="cannot be loaded"):
        ensure_depth(bare, Context(ReadOptions(depth_model=str(tmp_path))), quietly)


@pytest.mark.slow
@pytest.mark.parametrize("masked", [True, False])
@pytest.mark.parametrize("motion", ["pull", "breathe"])
def test_a_still_camera_is_exactly_still(motion, masked):
    clip = Phantom(160, 128, frames=20, seed=4, motion=motion).clip()
    assert estimate_path(
        clip if masked else replace(clip, tissue=np.ones_like(clip.tissue)), Context(), quietly
    ).is_still


def test_a_moving_camera_is_found_although_a_tool_sweeps_the_view():
    phantom, path = Phantom(frames=12, seed=4, motion="breathe"), Phantom(frames=12, camera_travel=20)
    views = [phantom.view(0, path.camera(frame), tool=False) for frame in range(12)]
    color, depth, sweeping = np.stack([v.color for v in views]), np.stack([v.depth for v in views]), phantom.clip()
    color[~sweeping.tissue], depth[~sweeping.tissue] = (
        sweeping.color[~sweeping.tissue],
        sweeping.depth[~sweeping.tissue],
    )
    found = estimate_path(
        replace(sweeping, color=color, depth=depth, tissue=np.ones(depth.shape, bool)), Context(), quietly
    )
    assert np.abs(found.world_from_camera[:, :3, 3] - [path.camera(frame).position for frame in range(12)]).max() < 0.5


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "still"), [("pulling", True), ("super_trial3/left.mp4", True), ("endo3r_mono/rgb4.mp4", False)]
)
def test_real_cameras(real_data, name, still):
    clip = ensure_depth(read_clip(real_data / name, ReadOptions(frames=(0, 70))), Context(), quietly)
    assert estimate_path(clip, Context(), quietly).is_still == still


@pytest.mark.slow
@pytest.mark.parametrize("tools", ["classical", "none"])
def test_a_heartbeat_is_not_the_cameras_motion(real_data, tools):
    context = Context(ReadOptions(frames=(0, 155), tools=tools))
    clip = screen_clip("heart", read_clip(real_data / "heart", context.options), 0).training
    clip = ensure_depth(mask_tools(clip, context, quietly), context, quietly)
    assert estimate_path(clip, context, quietly).is_still
    assert collect_pose_warnings(replace(clip, has_poses=True), context) == []


@pytest.mark.parametrize(
    ("travel", "moves", "warning"),
    [
        (0, False, ""),
        (5, False, "taken to be still"),
        (10, False, "taken to be still"),
        (12, True, "--poses still"),
        (30, True, ""),
    ],
)
def test_a_close_call_on_the_camera_is_warned_of(travel, moves, warning):
    clip = replace(Phantom(frames=12, camera_travel=travel).clip(), has_poses=False)
    clip = replace(clip, world_from_camera=np.tile(np.eye(4), (len(clip), 1, 1)))
    found = estimate_poses("phantom", clip, Context(), quietly)
    assert found.camera_moves == moves
    assert [warning in each for each in found.warnings] == [True] * bool(warning)


@pytest.mark.parametrize("travel", [0, 30])
def test_a_scope_stated_to_be_still_stays_so(travel):
    clip = replace(Phantom(frames=12, camera_travel=travel).clip(), has_poses=False)
    clip = replace(clip, world_from_camera=np.tile(np.eye(4), (len(clip), 1, 1)))
    found = estimate_poses("phantom", clip, Context(ReadOptions(poses="still")), quietly)
    assert not found.camera_moves
    assert any("as if the camera did" in each for each in found.warnings) == bool(travel)


def test_doubtful_depth_and_poses_are_named():
    clip, moving = pulled(), Phantom(frames=12, camera_travel=30).clip()
    assert (
        collect_depth_warnings(clip) + collect_pose_warnings(clip, Context()) + collect_pose_warnings(moving, Context())
        == []
    )
    assert "disparity" in collect_depth_warnings(replace(clip, depth=3000 / clip.depth))[0]
    assert "another unit" in collect_depth_warnings(replace(clip, depth=clip.depth / 1000))[0]
    assert "disagree" in collect_pose_warnings(replace(moving, world_from_camera=clip.world_from_camera), Context())[0]


@pytest.mark.models
def test_sam_still_has_what_its_input_size_is_set_through(sam):
    network = Networks().get("Sam2VideoModel", DEFAULT_SAM_MODEL)
    assert network.backbone_feature_sizes == [[256, 256], [128, 128], [64, 64]]
    assert (network.prompt_encoder.input_image_size, tuple(network.prompt_encoder.image_embedding_size)) == (
        1024,
        (64, 64),
    )


@pytest.mark.slow
@pytest.mark.models
@pytest.mark.filterwarnings("ignore::UserWarning")
def test_tool_points_act_in_every_window(sam, tmp_path):
    found = Phantom(160, 128, frames=20, seed=5).clip()
    found.color[~found.tissue] = 20, 170, 90  # no rule of colour takes this for a tool
    y, x = np.unravel_index(
        cv2.distanceTransform((~found.tissue[10]).view(np.uint8), cv2.DIST_L2, 3)[:, :150].argmax(), (128, 150)
    )
    (tmp_path / "points.csv").write_text(f"frame,x,y\n10,{x},{y}\n")
    clip = endo4d.Clip(found.color, camera=found.lens, depth=found.depth, world_from_camera=found.world_from_camera)
    options = {"steps": 1, "holdout": 0, "settings": {"windows.frames": 8, "windows.overlap": 4}}
    windows = fitted_of(fit_tiny(clip, tmp_path / "run", tool_points=tmp_path / "points.csv", **options)).windows
    for window, frame in (windows[0], 0), (windows[-1], 19):
        assert 10 not in window.frames and overlap(~window.masks.tissue(frame), ~found.tissue[frame]) > 0.6
    (tmp_path / "points.csv").write_text("frame,x,y\n99,5,5\n")
    with pytest.raises(Endo4dError, match="frame 99 is not among"):
        fit_tiny(clip, tmp_path / "other", tool_points=tmp_path / "points.csv", **options)
