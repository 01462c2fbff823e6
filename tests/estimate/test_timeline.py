"""How spoilt frames are judged, how the user overrules that, and what `inspect` says of a whole recording."""

import json
import re
from dataclasses import replace
from functools import cache

import cv2
import numpy as np
import pytest
from fits import fit_tiny
from hypothesis import given
from hypothesis import strategies as st
from locations import ROOT
from writers import write_video

import endo4d
from endo4d.data.options import ReadOptions, checked_reading
from endo4d.data.phantom import Phantom
from endo4d.data.provenance import Parallax
from endo4d.data.recording import Recording
from endo4d.estimate.screening import appearance
from endo4d.estimate.screening.continuity import merge_close_gaps
from endo4d.estimate.screening.survey import SKIPPED, Survey, survey
from endo4d.evaluation import inspection
from endo4d.evaluation.timeline import FitTimeline
from endo4d.pipeline import costs
from endo4d.pipeline.windows import split_into_windows
from endo4d.train.config import WindowConfig

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


@cache
def clip(seed=9):
    return Phantom(128, 102, frames=24, seed=seed).clip()


def blurred(color):
    return cv2.GaussianBlur(color.astype(np.float32), (0, 0), 12)


SPOILT = {
    "white smoke": (appearance.SMOKE, lambda color: 0.25 * color + 150),
    "dim smoke": (appearance.SMOKE, lambda color: 0.2 * color + 70),
    "blood": (appearance.BLOOD, lambda color: blurred(color) * (0.6, 0.1, 0.1) + (60, 5, 5)),
    "wall": (appearance.CONTACT, lambda color: 0.3 * blurred(color) + (150, 70, 60)),
    "glaring wall": (appearance.CONTACT, lambda color: 0.3 * blurred(color) + (240, 170, 150)),
    "dark": (appearance.COVERED, lambda color: color / 30),
    "dim": ("", lambda color: color / 3),
    "thin smoke": ("", lambda color: 0.85 * color + 28),
    "bleeding, in focus": ("", lambda color: color * (0.9, 0.25, 0.25)),
}


def spoilt(color, kind):
    return np.stack([SPOILT[kind][1](frame) for frame in color]).clip(0, 255).astype(np.uint8)


def judged(color):
    return appearance.classify_faults(
        np.array([appearance.measure_appearance(appearance.make_thumbnail(frame)) for frame in color])
    ).tolist()


def smoky():
    color = clip().color.copy()
    color[8:12] = spoilt(color[8:12], "white smoke")
    return color


def planned(color, **options):
    recording = Recording(endo4d.Clip(color), ReadOptions(**options))
    found = survey(recording, lambda done, total: None, screen=True, by_masks=False)
    windows, gaps = split_into_windows(recording.frames, found, WindowConfig())
    return [(each[0], each[-1]) for each in windows], [(gap.start, gap.stop, gap.reason) for gap in gaps]


@pytest.mark.parametrize("is_round", [False, True])
@pytest.mark.parametrize("clear", [6, 18])
@pytest.mark.parametrize("kind", SPOILT)
def test_each_fault_has_its_own_name_also_in_most_frames_and_in_a_round_view(kind, clear, is_round):
    color = np.concatenate([clip().color[:clear], spoilt(clip().color[clear:], kind)])
    if is_round:
        color *= (np.hypot(*(np.mgrid[:102, :128].T - (51, 64)).T) < 45)[..., None]
    assert judged(color) == [""] * clear + [SPOILT[kind][0]] * (24 - clear)


def test_pale_tissue_is_not_outside_the_body_once_it_bleeds():
    pale = (clip().color[..., :1] * np.array([1, 0.95, 0.8])).astype(np.uint8)
    assert not any(judged(np.concatenate([pale, spoilt(pale, "bleeding, in focus")])))


def test_smoke_that_thins_for_a_moment_is_one_gap_and_two_flashes_are_two():
    def closed(marks):
        return "".join(each or "." for each in merge_close_gaps(np.array([each.strip(".") for each in marks], object)))

    assert closed("..sss....ss.s..") == "..sssssssssss.."
    assert closed(".s.....s.") == ".s.....s."
    assert closed("sss..sss") == "sss..sss"


def test_a_slowly_changing_view_makes_no_more_windows_than_it_needs():
    """The view changes every 170 frames, which once made two windows of 85 each time."""
    motions = np.tile([[1, 0, 1.1 / 170], [0, 1, 0], [0, 0, 1]], (750, 1, 1))
    found = Survey(np.arange(750), np.full(750, "", object), np.zeros(750, bool), motions, "")
    windows, _ = split_into_windows(np.arange(750), found, WindowConfig())
    assert len(windows) == 5 and max(map(len, windows)) <= 160


def test_keep_and_skip_overrule_either_way():
    assert planned(smoky(), keep=((8, 12),)) == ([(0, 23)], [])
    assert planned(smoky(), keep=((None, 10),), skip=((12, 14), (20, None)))[1] == [
        (10, 12, appearance.SMOKE),
        (12, 14, SKIPPED),
        (20, 24, SKIPPED),
    ]
    assert planned(clip().color, holdout=8, skip=((9, 10),))[1] == [(9, 10, SKIPPED)]


def test_keeping_a_gap_hides_no_shot_change():
    color = np.concatenate([clip().color[:8], np.zeros_like(clip().color[:3]), clip(8).color[:8]])
    assert planned(color, keep=((8, 11),)) == ([(0, 10), (11, 18)], [])


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"keep": ((5, 5),)}, "5:5 is not a range"),
        ({"keep": ((2, 9),), "skip": ((8, None),)}, "2:9 overlaps --skip 8:"),
        ({"skip": ((30, 40),)}, "names no frame"),
        ({"skip": ((None, None),)}, "leaves no frame"),
        ({"sam_model": "weights", "tools": "classical"}, "contradicts"),
    ],
)
def test_flags_that_cannot_hold_are_refused(options, cause):
    with pytest.raises(endo4d.Endo4dError, match=cause):
        planned(clip().color, **options)


@given(st.lists(st.tuples(st.integers(0, 9), st.integers(10, 20)), min_size=1, max_size=3))
def test_ranges_are_taken_in_any_form(spans):
    for form in spans, np.array(spans), [range(*span) for span in spans], [slice(*span) for span in spans]:
        assert checked_reading("f", {"keep": form}) == {"keep": tuple(spans)}
    assert checked_reading("f", {"skip": spans[0]}) == {"skip": (spans[0],)}


@pytest.mark.slow
def test_inspect_lists_and_draws_the_whole_recording(endo4d, tmp_path):
    video = write_video(tmp_path / "a.mp4", np.concatenate([smoky(), clip(8).color[:12, ..., [0, 2, 1]]]))
    out = endo4d("inspect", video, "--out", tmp_path / "a.png", "--fps", 10)
    assert "0:00.0  window 1  frames 0 to 23, until a shot change" in out and "0:02.4  window 2  frames 24 to 35" in out
    assert "frames 8 to 11: smoke or fog (--keep 8:12 overrules this)" in out
    assert "roughly" in out and "relative, since one eye" in out
    bar = cv2.imread(str(tmp_path / "a.png"))[106, :, ::-1]
    assert np.flatnonzero((bar == (240, 150, 30)).all(1))[[0, -1]].tolist() == [8 * 1920 // 36, 12 * 1920 // 36 - 1]
    out = endo4d("inspect", video, "--out", tmp_path / "b.png", "--keep", "8:12", "--skip", "30:")
    assert "8 to 11: smoke or fog, but fitted by --keep" in out and "frames 30 to 35: left out by --skip\n" in out


@pytest.mark.parametrize(
    ("row", "preset", "frames", "size", "tools"),
    [
        ("two eyes alone", "fast", 63, (640, 512), "learned"),
        ("with its masks and depth", "fast", 63, (640, 512), "none"),
        ("`default`, the same", "default", 63, (640, 512), "none"),
        ("`heart`, 300 frames", "fast", 300, (360, 288), "learned"),
        ("100 frames of `robot_dissection`", "fast", 100, (763, 429), "learned"),
    ],
)
def test_the_guessed_fit_time_is_within_a_factor_of_two_of_the_measured_one(row, preset, frames, size, tools):
    table = (ROOT / "docs" / "results.md").read_text("utf-8").split("fit_times -->")[1]
    measured = float(next(line for line in table.splitlines() if row in line).split("|")[4])
    assert 0.5 < costs.estimate_fit_seconds(preset, [(frames, False)], size[0] * size[1], tools) / measured < 2


def test_a_moving_camera_lengthens_the_guessed_fit_time():
    times = []
    for step in 0, 0.006:
        motions = np.tile([[1, 0, step], [0, 1, 0], [0, 0, 1]], (150, 1, 1))
        found = Survey(np.arange(150), np.full(150, "", object), np.zeros(150, bool), motions, "")
        times.append(FitTimeline(np.arange(150), None, found, WindowConfig()).fit_time(640 * 512, "none"))
    still, moving = (int(re.search(r"(\d+) min with --preset default", words)[1]) for words in times)
    assert still < moving


def test_inspect_says_the_unit_and_why(tmp_path):
    whole = clip().select(np.arange(24) < 3)
    sources = {
        "mm, since the source gives": endo4d.Clip(whole.color, camera=whole.lens, depth=whole.depth, mm_per_unit=1),
        "approximate mm, since": endo4d.Clip(whole.color, depth=whole.depth, mm_per_unit=1),
        "relative, since the depth has no stated unit": endo4d.Clip(whole.color, camera=whole.lens, depth=whole.depth),
    }
    for number, (words, source) in enumerate(sources.items()):
        assert endo4d.inspect_source(source, tmp_path / f"{number}.png")["Lengths"].startswith(words)


def test_a_prepared_clips_parallax_is_reported_as_recorded():
    provenance = replace(clip().provenance, parallax=Parallax(0.83, 0.07))
    prepared = replace(clip(), depth_is_prior=True, is_prepared=True, provenance=provenance)
    assert "on 83% of the tissue, with a standard deviation of about 7%" in inspection._describe_shape(prepared, False)


def test_sams_folder_reaches_the_network_and_a_wrong_one_is_refused(tmp_path, monkeypatch):
    source = endo4d.Clip(clip().color[:3])
    with pytest.raises(endo4d.Endo4dError, match="has no config"):
        endo4d.prepare_clip(source, tmp_path / "clip", sam_model=tmp_path)
    (tmp_path / "config.json").write_text("{}")

    def load(kind, name):
        raise LookupError(name)

    monkeypatch.setattr("endo4d.estimate.networks._load", load)
    with pytest.raises(LookupError) as asked:
        endo4d.prepare_clip(source, tmp_path / "clip", sam_model=tmp_path, device="cpu")
    assert asked.value.args == (str(tmp_path),)


@pytest.mark.slow
def test_a_run_and_a_prepared_clip_keep_what_was_overruled(tmp_path):
    video, flags = write_video(tmp_path / "a.mp4", smoky()), {"keep": [(8, 12)], "skip": [(18, 21)], "tools": "none"}
    run = fit_tiny(video, tmp_path / "run", steps=4, holdout=0, depth_scale=None, **flags)
    assert run.gaps == [(18, 21, SKIPPED)]
    assert json.loads((run.folder / "run.json").read_text())["read_options"]["keep"] == [[8, 12]]
    assert endo4d.fit_clip(video, run.folder, resume=True, report=False, device="cpu", **flags).finished
    with pytest.raises(endo4d.Endo4dError, match="was started with keep"):
        endo4d.fit_clip(video, run.folder, resume=True, keep=[(8, 10)])
    prepared = endo4d.prepare_clip(video, tmp_path / "clip", depth_model="shading", **flags)
    timeline = endo4d.inspect_source(prepared, tmp_path / "a.png")["Timeline"]
    assert "fitted by --keep" in timeline and "18 to 20: left out by --skip" in timeline
