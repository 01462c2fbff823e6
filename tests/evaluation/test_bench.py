"""The scoreboard: clips beside their truth, other methods' tracks, and the labels of STIR and VL-SurgPT."""

import csv
import json

import cv2
import numpy as np
import pytest
from fits import SMALL_FIELD
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.transform import Rotation
from writers import save, write_video

import endo4d
from endo4d.data.phantom import Phantom
from endo4d.evaluation.bench.clips import find_clips
from endo4d.evaluation.camera_path import compute_path_error, read_positions

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
PHANTOM = Phantom(96, 80, frames=8, seed=3, camera_travel=3)
CLIP, STARTS = PHANTOM.clip(), np.array([[20.0, 16], [76, 18], [30, 30]])
TRUTH = np.stack([PHANTOM.camera(k).project(now)[0] for k, now in enumerate(PHANTOM.tracks(STARTS, 0))])
QUICK = {"steps": 30, "settings": SMALL_FIELD, "report": False, "device": "cpu", "tools": "classical"}


def write_tracks(path, pixels, frames=range(8), **columns):
    path.parent.mkdir(exist_ok=True)
    rows = [[k, frame, *pixels[frame, k], *columns.values()] for frame in frames for k in range(len(STARTS))]
    path.write_text("\n".join(",".join(map(str, row)) for row in [["point", "frame", "x", "y", *columns], *rows]))


def write_clip(folder):
    save(folder / "images", "{:03}.png", CLIP.color)
    write_tracks(folder / "truth_tracks.csv", TRUTH)
    return folder


@pytest.fixture(scope="module")
def board(tmp_path_factory):
    """A clip with every kind of truth, one with none, and one that is damaged."""
    clips = tmp_path_factory.mktemp("bench") / "clips"
    write_clip(full := clips / "=full")
    for name, suffix, maps in ("truth_masks", "png", np.uint8(~CLIP.tissue) * 255), ("truth_depth", "tiff", CLIP.depth):
        (full / name).mkdir()
        for frame in 0, 4:
            cv2.imwrite(str(full / name / f"{frame:06}.{suffix}"), maps[frame])
    np.savetxt(full / "truth_pose.txt", CLIP.world_from_camera.reshape(-1, 16))
    save(clips / "more" / "bare" / "images", "{:03}.png", CLIP.color)
    (clips / "damaged.mp4").write_text("no video")
    return clips, clips.parent / "out", endo4d.run_bench(clips, clips.parent / "out", **QUICK)


def test_each_clip_is_scored_as_eval_scores_it_and_beside_its_baselines(board):
    clips, out, (damaged, full, bare, pooled) = board
    scores = endo4d.evaluate(endo4d.Run(out / "=full"), truth_tracks=clips / "=full/truth_tracks.csv")
    assert (full["track_px"], full["average_jaccard"]) == pytest.approx(
        (scores["tracks"]["mean_px"], scores["tracks"]["average_jaccard_px"])
    )
    assert full["still_track_px"] == pytest.approx(np.linalg.norm(TRUTH[1:] - STARTS, axis=2).mean(), rel=1e-3)
    assert max(full["flow_track_px"], full["track_px"]) < full["still_track_px"] / 2
    assert full["mask_frames"] == 2 and full["mask_iou"] > 0.6 > full["all_tool_mask_iou"]
    walls = [np.abs(np.median(each := CLIP.depth[k][CLIP.tissue[k]]) / each - 1).mean() for k in (0, 4)]
    assert full["wall_depth_error"] == pytest.approx(np.mean(walls), rel=0.1)
    assert full["still_path_error"] == pytest.approx(np.sqrt(CLIP.world_from_camera[:, :3, 3].var(0).sum()))
    assert (damaged["status"], bare["name"], bare["track_px"], pooled["status"]) == (
        "failed",
        "more-bare",
        None,
        "1 of 3 failed",
    )
    assert (pooled["track_px"], pooled["frames"]) == (full["track_px"], 16)


def test_truth_never_reaches_the_fit(board):
    full, bare = (endo4d.Run(board[1] / name).render(3).color for name in ("=full", "more-bare"))
    assert np.array_equal(full, bare)


def test_the_table_and_the_page_keep_names_as_text_and_the_page_holds_no_path(board):
    rows, page = list(csv.DictReader((board[1] / "results.csv").open())), (board[1] / "index.html").read_text()
    assert [row["name"] for row in rows] == ["damaged.mp4", "'=full", "more-bare", "pooled"]
    assert page.count("data:image/webp") == 8 and "chained flow" in page and str(board[0]) not in page


def test_it_resumes_and_its_own_tracks_score_the_same_as_predictions(board, tmp_path, endo4d_command):
    clips, out, rows = board
    before = (out / "=full/model.safetensors").stat().st_mtime_ns
    endo4d_command("bench", clips, "--out", out, fails="already exists")
    assert endo4d.run_bench(clips, out, resume=True, report=False)[1]["track_px"] == rows[1]["track_px"]
    assert (out / "=full/model.safetensors").stat().st_mtime_ns == before
    again = endo4d.run_bench(clips, tmp_path, predictions=out / "tracks")[0]
    for column in "track_px", "accuracy", "average_jaccard", "inside_bars", "flow_track_px":
        assert again[column] == pytest.approx(rows[1][column], abs=1e-3)


def test_predictions_are_scored_with_no_fit_and_leaving_points_out_is_no_gain(tmp_path, endo4d_command):
    for name in "abc":
        write_clip(tmp_path / "clips" / name)
    write_tracks(tmp_path / "theirs/a.csv", np.add(TRUTH, (3, 4)), x_error=3.5, y_error=3.5)
    write_tracks(tmp_path / "theirs/B.CSV", TRUTH, frames=[0])
    a, b, c, pooled = endo4d.run_bench(tmp_path / "clips", tmp_path / "out", predictions=tmp_path / "theirs")
    assert (a["track_px"], a["accuracy"], a["inside_bars"], a["inside_bars_with_noise"]) == pytest.approx(
        (5, 0.6, 0.5, 1)
    )
    assert (b["track_px"], b["average_jaccard"]) == (pytest.approx(b["still_track_px"]), 0)
    assert "has no tracks for c" in c["error"] and pooled["track_px"] == pytest.approx((5 + b["track_px"]) / 2)
    assert {path.name for path in (tmp_path / "out").glob("[!.]*")} == {"results.csv", "index.html"}


def test_vl_surgpt_s_labels_are_read_as_they_are_issued(tmp_path):
    sequence = tmp_path / "clips/tissue_with_text/0/left/seq000"
    for part in "frames", "annotation":
        (sequence / part).mkdir(parents=True)
    write_video(sequence / "frames/00000000ms-00000320ms-visible.mp4", CLIP.color)
    labels = {"0": TRUTH[0].tolist(), "7": [*TRUTH[7, :2].tolist(), None]}
    (sequence / "annotation/labels.json").write_text(json.dumps(labels))
    write_tracks(tmp_path / "theirs/tissue_with_text-0-left-seq000.csv", np.add(TRUTH, (0, 1)))
    row = endo4d.run_bench(tmp_path / "clips", tmp_path / "out", predictions=tmp_path / "theirs")[0]
    assert (row["labels"], row["track_px"], row["average_jaccard"]) == pytest.approx((2, 1, 2 / 3))


def test_stir_s_spots_are_matched_to_the_nearest_and_its_result_file_is_written_and_read(tmp_path, monkeypatch):
    sequence = tmp_path / "clips/0/left/seq00"
    for part in "frames", "segmentation":
        (sequence / part).mkdir(parents=True)
    write_video(sequence / "frames/0ms-320ms-visible.mp4", CLIP.color)
    for name, spots in {"icgstartseg.png": TRUTH[0], "icgendseg.png": TRUTH[-1, ::-1]}.items():
        image = np.zeros((80, 96, 3), np.uint8)
        for spot in np.rint(spots).astype(int).tolist():
            cv2.circle(image, spot, 2, (255, 255, 255), -1)
        cv2.imwrite(str(sequence / "segmentation" / name), image)
    row = endo4d.run_bench(tmp_path / "clips", tmp_path / "out", stereo="none", **QUICK)[0]
    ends = json.loads((tmp_path / "out/positions_endo4d.json").read_text())[str(sequence)]
    apart = np.linalg.norm(np.array(ends)[:, None] - np.rint(TRUTH[-1]), axis=2).min(1)
    assert row["labels"] == 3 and row["track_px"] == pytest.approx(apart.mean()) and apart.max() < 2
    monkeypatch.chdir(tmp_path)
    again = endo4d.run_bench("clips", "again", predictions="out", stereo="none")[0]
    assert again["track_px"] == pytest.approx(row["track_px"])


def test_a_clip_s_own_parts_and_the_output_are_no_clips(tmp_path):
    for name in "pair/left.mp4", "pair/right.mp4", "pair/masks/0.png", "one/a.mp4", "one/depth/0.png", "out/x/demo.mp4":
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).touch()
    assert [clip.name for clip in find_clips(tmp_path, tmp_path / "out", [])] == ["one", "pair"]
    assert [clip.name for clip in find_clips(tmp_path / "one", tmp_path / "out", [])] == ["one"]


@given(st.integers(0, 99), st.floats(0.1, 9), st.sampled_from(["rows", "columns", "3x4", "quaternions"]))
def test_a_path_in_any_form_world_and_scale_has_no_error(tmp_path_factory, seed, scale, form):
    poses = np.tile(np.eye(4), (6, 1, 1))
    poses[:, :3, 3] = places = np.random.default_rng(seed).normal(size=(6, 3))
    table = {
        "rows": poses,
        "columns": poses.mT,
        "3x4": poses[:, :3],
        "quaternions": np.c_[range(6), places, poses[:, 3]],
    }
    np.savetxt(path := tmp_path_factory.getbasetemp() / "truth_pose.txt", table[form].reshape(6, -1), header="a title")
    truth, ours = (
        np.array(list(read_positions(path).values())),
        scale * Rotation.random(random_state=seed).apply(places) + 5,
    )
    assert compute_path_error(ours, truth, rescaled=True) < 1e-9 < compute_path_error(ours[::-1], truth, rescaled=True)
