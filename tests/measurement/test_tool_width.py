"""Tools as cylinders, and millimetres from a shaft of known width."""

import csv
import json
import shutil
from dataclasses import replace

import av
import cv2
import numpy as np
import pytest
from browser import canvas, until
from fits import fit_tiny
from hypothesis import given
from hypothesis import strategies as st
from rulers import score_phantom
from shaft_phantom import ShaftPhantom, write_video
from web_page import WebPage

import endo4d
from endo4d.api.run import fitted_of
from endo4d.data.phantom.recording import write_recording
from endo4d.data.phantom.tool import Capsule, draw_tool
from endo4d.geometry.camera import Camera
from endo4d.imaging.sampling import grow_mask
from endo4d.measurement.tools.choices import ToolChoices
from endo4d.measurement.tools.cylinders import link_outlines
from endo4d.measurement.tools.instruments import Instruments
from endo4d.measurement.tools.outlines import find_outlines
from endo4d.runs.ruler import DepthBasis

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
PHANTOM = ShaftPhantom(320, 256, 12, seed=201, width_mm=8)
LENS = Camera(320, 256, 280, 280, 159.5, 127.5)


def fit_video(phantom, folder):
    """With masks that are drawn too wide, as real ones are."""
    write_video(phantom, video := folder / "clip.mp4")
    flags = {"depth_model": "shading", "poses": "still", "report": False, "preset": "fast"}
    return endo4d.fit_clip(
        video, folder / "run", masks=lambda frame: ~grow_mask(~phantom.view(frame.position).tissue, 3), **flags
    )


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    return fit_video(PHANTOM, tmp_path_factory.mktemp("pulled"))


@pytest.fixture(scope="module")
def hovering_run(tmp_path_factory):
    return fit_video(replace(PHANTOM, motion="breathe"), tmp_path_factory.mktemp("hovering"))


@pytest.fixture(scope="module")
def pair():
    """Two pixels beside the tool's tip in frame 6, and the true millimetres between them."""
    pixels = PHANTOM.camera(6).project(PHANTOM.tips(6)[0])[0].round() + np.array([[-15, -25], [-25, 25]])
    return pixels, np.linalg.norm(np.subtract(*PHANTOM.positions(PHANTOM.material_at(pixels, 6), 6)))


def outlines_of(parts, seed=0):
    color = np.random.default_rng(seed).normal((170, 70, 70), 6, (256, 320, 3)).astype(np.float32)
    touched = draw_tool(parts, LENS, LENS, color, np.full((256, 320), 200, np.float32))
    return find_outlines(color.clip(0, 255).astype(np.uint8), grow_mask(touched, 4), np.ones_like(touched))


def towards(heading, rise):
    return np.array([np.cos(heading) * np.cos(rise), np.sin(heading) * np.cos(rise), -np.sin(rise)])


def rows_of(path):
    return list(csv.DictReader(path.read_text().splitlines()))


@given(st.floats(0, 6.28), st.floats(0.1, 0.7), st.floats(45, 80), st.sampled_from([5, 8, 10]))
def test_a_shaft_gives_its_axis_and_the_depth_of_its_tip(heading, rise, depth, width):
    end, axis = np.array([2, -3, depth]), towards(heading, rise)
    (tool,) = link_outlines({0: outlines_of([Capsule(end, axis, 45, width / 2, 0.2)])}, LENS)
    assert np.degrees(np.arccos(-tool.axes[0] @ axis)) < 6
    assert np.linalg.norm(np.cross(width * tool.middles[0] - end, axis)) < 0.05 * depth
    assert width * tool.tips[0, 2] == pytest.approx((end - axis * width / 2)[2], rel=0.08)


def test_a_bent_tool_and_bare_jaws_are_no_shaft():
    turns, bent, place = np.linspace(0, 2.2, 30), [], np.array([-5.0, -12, 60])
    for turn in turns:
        bent.append(Capsule(place := place + 2 * towards(turn - 0.6, 0), towards(turn - 0.6, 0), 2, 4, 0.2))
    links = [Capsule(np.array([4.0 * k, 0, 60]), towards(0, 0), 4, 4, (0.05, 0.9)[k % 2]) for k in range(12)]
    assert [link_outlines({0: outlines_of(parts)}, LENS) for parts in (bent, links)] == [[], []]


def test_the_port_steadies_a_noisy_shaft():
    port, random, outlines, true = np.array([90, 20, 5.0]), np.random.default_rng(1), {}, []
    for frame, angle in enumerate(np.linspace(0, 6, 14)):
        end = np.array([8 * np.cos(angle), 12 * np.sin(angle), 62])
        true.append((end - port) / np.linalg.norm(end - port))
        (outline,) = outlines_of([Capsule(end, -true[-1], 50, 4, 0.2)], frame)
        outlines[frame] = [replace(outline, edges=outline.edges + random.normal(0, 1, (2, 2, 2)), width_std=1.4)]
    alone = np.array([link_outlines({0: each}, LENS)[0].axes[0] for each in outlines.values()])
    (together,) = link_outlines(outlines, LENS)
    assert len(together.frames) >= 13
    assert np.linalg.norm(together.axes - np.array(true)[together.frames]) < 0.6 * np.linalg.norm(alone - true)


def test_lengths_near_a_contact_are_right_and_their_bars_grow_with_the_distance(run):
    near, far = score_phantom(PHANTOM, Instruments(fitted_of(run), ToolChoices.parse(8, None), None))
    true, ours, bars, _ = near
    assert np.median(np.abs(ours / true - 1)) < 0.08 and (np.abs(ours - true) <= bars).mean() > 0.85
    assert np.median(bars / true) < min(0.25, np.median(far[2] / far[0]))


def test_every_command_gives_the_same_millimetres(endo4d_command, run, pair, tmp_path):
    (points := tmp_path / "p.csv").write_text(
        "point,frame,x,y\n" + "".join(f"{k},6,{x},{y}\n" for k, (x, y) in enumerate(pair[0]))
    )
    endo4d_command(
        "measure",
        run.folder,
        "--points",
        points,
        "--what",
        "distance",
        "--tool-width",
        "8,0mm",
        "--out",
        tmp_path / "m.csv",
    )
    row, tracks = rows_of(tmp_path / "m.csv")[6], endo4d.track(run, points, tool_width={"right": 8})
    assert (row["unit"], tracks.unit) == ("approximate mm",) * 2 and "tool's width" in endo4d_command.err
    assert float(row["distance"]) == pytest.approx(np.linalg.norm(np.subtract(*tracks.positions[6])), rel=1e-4)
    assert float(row["distance"]) == pytest.approx(pair[1], rel=0.12)
    np.testing.assert_allclose(tracks.pixels, endo4d.track(run, points).pixels, atol=0.1)
    assert endo4d.measure(run, points, what="distance", tool_width=4).values[6, 0] == pytest.approx(
        float(row["distance"]) / 2, rel=1e-3
    )
    assert run.unit == "relative"


def test_the_tools_are_exported_where_they_are(endo4d_command, run, tmp_path):
    endo4d_command("export", run.folder, "--format", "tools", "--out", tmp_path / "no", fails="give --tool-width")
    endo4d_command("export", run.folder, "--format", "tools", "--tool-width", 8, "--out", tmp_path)
    rows = rows_of(tmp_path / "tools.csv")
    assert len(rows) == PHANTOM.frames
    for frame, row in enumerate(rows):
        camera = PHANTOM.camera(frame)
        found, errors = (np.array([float(row[axis + kind]) for axis in "XYZ"]) for kind in ("", "_error"))
        tip = (PHANTOM.tips(frame)[0] - camera.position) @ camera.rotation
        assert (np.abs(found - tip)[:2] < np.minimum(errors[:2], 1.5)).all() and errors[2] > 0.3 * found[2]
        assert found[2] * camera.fx / run.camera(0).fx == pytest.approx(
            tip[2], rel=0.05
        )  # depth goes with the focal length
        assert abs(float(row["distance"])) < min(float(row["distance_error"]), 4)


def test_a_tool_that_never_touches_gives_only_a_bound(hovering_run, pair, tmp_path):
    with pytest.warns(UserWarning, match="only lower bounds"):
        found = endo4d.measure(hovering_run, pair[0], 6, what="distance", tool_width=8)
    assert found.unit == "minimum mm" and 0.3 * pair[1] < found.values[6, 0] < pair[1]
    assert endo4d.evaluate(hovering_run, tool_width=8)["verdict"]["measuring"] == "no"
    with pytest.raises(endo4d.Endo4dError, match="no tool was seen to touch"):
        endo4d.export_as(hovering_run, "video", tmp_path, tool_width=8, draw_tools=True)
    assert endo4d.measure(hovering_run, pair[0], 6, what="distance", tool_width=8, contact=6).unit == "approximate mm"


def test_the_verdict_says_where_lengths_can_be_trusted(run):
    plain, ruled = (endo4d.evaluate(run, tool_width=width)["verdict"]["findings"] for width in (None, 8))
    assert any(each["measuring"] == "no" and "--tool-width" in each["remedy"] for each in plain)
    (scale,) = (each for each in ruled if each["key"] == "scale")
    assert scale["measuring"] == "with care" and 20 < scale["value"] < 400 and "touches the tissue" in scale["found"]
    assert "no" not in {each["measuring"] for each in ruled if each["key"] in ("shape", "focal")}


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ({"tool_width": 0.008}, "cannot be true"),
        ({"tool_width": "nan"}, "cannot be true"),
        ({"tool_width": "wide"}, "not a number"),
        ({"tool_width": [8, 5]}, "two widths"),
        ({"tool_width": "middle=8"}, "no side"),
        ({"tool_width": "left=8"}, "no straight shaft enters from the left"),
        ({"tool_width": ["right=8", "bottom-right=5"]}, "are one tool"),
        ({"tool_width": 8, "contact": 99}, "has no time 99"),
        ({"contact": 3}, "needs the tool's width"),
        ({"tool_width": 8, "known_length": ("0", "1", 5)}, "each set the scale"),
    ],
)
def test_what_cannot_be_true_is_refused(run, pair, flags, cause):
    with pytest.raises(endo4d.Endo4dError, match=cause):
        endo4d.measure(run, pair[0], 6, what="distance", **flags)


def test_a_clip_without_tools_or_without_its_source_says_so(run, pair, tmp_path):
    moved = shutil.copy(fitted_of(run).record.source, tmp_path / "clip.mp4")
    bare = fit_tiny(
        moved,
        tmp_path / "run",
        tools="none",
        depth_model="shading",
        depth_scale=None,
        pose_axes=None,
        steps=2,
        frames=(0, 3),
    )
    with pytest.raises(endo4d.Endo4dError, match="no tool is in view"):
        endo4d.track(bare, pair[0], 0, tool_width=8)
    record = shutil.copytree(run.folder, tmp_path / "copy") / "run.json"
    record.write_text(json.dumps(json.loads(record.read_text()) | {"source": str(tmp_path / "gone.mp4")}))
    with pytest.raises(endo4d.Endo4dError, match="give --source"):
        endo4d.track(endo4d.Run(record.parent), pair[0], 0, tool_width=8)
    assert endo4d.track(endo4d.Run(record.parent), pair[0], 0, tool_width=8, source=moved).unit == "approximate mm"


def test_a_known_length_can_lie_on_a_tool(run, pair):
    camera, jaws = PHANTOM.camera(6), PHANTOM._tool(6)[1:]
    ends = np.array([jaw.start + 4 * jaw.axis for jaw in jaws])
    pixels, length = np.vstack([pair[0], camera.project(ends)[0]]), np.linalg.norm(ends[0] - ends[1])
    with pytest.warns(UserWarning, match="is on a tool, which is taken to rest"):
        found = endo4d.measure(run, pixels, 6, what="distance", known_length=("2", "3", length), errors=True)
    assert abs(found.values[6, 0] - pair[1]) < min(found.errors["distance"][6, 0], 0.2 * pair[1])


def test_stereo_measures_the_width_and_doubts_a_calibration_that_disagrees(tmp_path):
    write_recording(replace(PHANTOM, frames=5), tmp_path / "clip")
    stereo = endo4d.fit_clip(tmp_path / "clip", tmp_path / "run", preset="fast", report=False, right_lead=0)
    row = rows_of(endo4d.export_as(stereo, "tools", tmp_path / "tools")[0])[2]
    assert abs(float(row["width"]) - 8) < min(float(row["width_error"]), 0.5) and row["unit"] == "mm"
    for width, trust in (8, "yes"), (5, "no"):
        findings = endo4d.evaluate(stereo, tool_width=width)["verdict"]["findings"]
        assert [each["measuring"] for each in findings if each["key"] == "tool_width"] == [trust]
    with pytest.warns(UserWarning, match="calibration is in doubt"):
        assert endo4d.track(stereo, [[50, 50]], 0, tool_width=5).unit == "mm"


def test_a_shot_without_a_contact_has_no_scale_to_speak_of():
    steps = DepthBasis.of(50, 0.35, [0, 0, 1]).of_windows(np.arange(3))
    assert np.linalg.norm(steps[1] - steps[0]) < 0.1 < 0.5 < np.linalg.norm(steps[2] - steps[1])


def test_the_video_draws_the_tool_where_it_was(run, tmp_path):
    frames = []
    for name in "plain", "drawn":
        (path,) = endo4d.export_as(
            run, "video", tmp_path / name, tool_width=8, draw_tools=name == "drawn", no_mark=True
        )
        with av.open(str(path)) as video:
            frames.append([frame.to_ndarray(format="rgb24") for frame in video.decode()][6])
    drawn, tool = cv2.absdiff(*frames).max(2) > 20, ~PHANTOM.view(6).tissue
    assert (drawn & tool).sum() > 0.75 * (drawn | tool).sum()
    assert cv2.absdiff(frames[0], run.render(6).color).mean() < 3


def test_the_page_measures_and_draws_as_the_library_does(run, pair, page, tmp_path):
    web = WebPage(page, endo4d.export_as(run, "web", tmp_path, tool_width=8, draw_tools=True)[0], "frame=6")
    pixels = [web.click(pixel, (PHANTOM.width, PHANTOM.height)) for pixel in pair[0]]
    found, table = endo4d.measure(run, pixels, 6, what="distance", tool_width=8, errors=True), web.table()
    np.testing.assert_allclose(table["distance"], found.values[:, 0], rtol=0.02)
    np.testing.assert_allclose(table["distance_error"], found.errors["distance"][:, 0], rtol=0.35)
    assert "approximate mm" in web.text("reading") and page.locator("#shafts polygon").count() == 3
    page.uncheck("#tools")
    until(lambda: not page.locator("#shafts polygon").count())


def test_the_viewer_switches_the_tools_and_the_mark(run, page):
    with endo4d.Viewer(port=0) as viewer:
        viewer.show(run, tool_width=8, draw_tools=True)
        page.goto(viewer.url)
        page.get_by_text("in approximate mm, from a tool's width").wait_for()
        for name in "Tools", "Mark never seen":
            before = until(lambda: (image := canvas(page)).std() > 30 and (image == canvas(page)).all() and [image])[0]
            page.get_by_label(name, exact=True).click()
            until(lambda: (cv2.absdiff(canvas(page), before).max(2) > 15).mean() > 0.002)  # noqa: B023
