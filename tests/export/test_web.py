"""The exported page, in Chromium and in Firefox, against the run that it came from."""

import json
import re

import cv2
import numpy as np
import pytest
from browser import CHROMIUM, chromium, until
from firefox import FIREFOX, Firefox, firefox
from fits import fit_tiny
from locations import FIXTURES
from pipeline import test_live, test_recordings
from train import test_highlights
from viewer_page import drag_finger
from web_page import WebPage, psnr

import endo4d
from endo4d.api.run import fitted_of
from endo4d.export.marked import draw_marked
from endo4d.export.side_view import SideView
from endo4d.imaging.sampling import shrink_mask
from endo4d.measurement.maps import EVIDENCE_COLORS, Maps
from export import test_cutaway

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
PHONE = {"viewport": {"width": 360, "height": 740}, "has_touch": True, "is_mobile": True, "device_scale_factor": 3}
windowed, broken, followed = test_recordings.run, test_recordings.broken, test_live.followed
lifted, cleanly_lifted, tube = test_highlights.lifted, test_highlights.cleanly_lifted, test_cutaway.tube


@pytest.fixture(scope="module", params=["Chromium", pytest.param("Firefox", marks=pytest.mark.slow)])
def browser(request):
    is_installed, start = (CHROMIUM, chromium) if request.param == "Chromium" else (FIREFOX, firefox)
    if not is_installed:
        pytest.skip(f"there is no {request.param}")
    with start() as started:
        yield started


@pytest.fixture
def opened(browser, tmp_path):
    """Exports a run, and opens its page offline."""

    def export(run, screen=None, no_mark=True, **options):
        (path,) = endo4d.export_as(run, "web", tmp_path / "web", overwrite=True, no_mark=no_mark, **options)
        assert list(path.parent.glob("[!.]*")) == [path]
        pages.append(WebPage(browser.new_context(offline=True, **screen or {}).new_page(), path))
        pages[-1].path = path
        return pages[-1]

    pages = []
    yield export
    for page in pages:
        assert not page.errors and all(url.startswith((page.path.as_uri(), "data:")) for url in page.requests)
        page.page.context.close()


def size_of(run):
    camera = run.camera(run.frames[0])
    return np.array([camera.width, camera.height])


def worst_psnr(page, run, frames):
    views = [(frame, degrees) for frame in frames for degrees in (0, 20, -20)]
    wanted = [run.render(frame, SideView(fitted_of(run), degrees).camera(frame)).color for frame, degrees in views]
    return min(psnr(page.go(f"frame={f}&orbit={d}"), image) for (f, d), image in zip(views, wanted, strict=True))


def measured(page, run, frame, shares, tap=False, **options):
    """The page's table for two clicks, and `measure`'s."""
    page.page.evaluate("player.choose([])")
    page.go(f"frame={frame}")
    pixels = [page.click(share * size_of(run), size_of(run), tap) for share in np.array(shares)]
    return page.table(), endo4d.measure(run, pixels, frame, what="distance", **options)


def test_it_opens_with_what_was_never_seen_greyed_as_in_a_video(opened, blocked_run):
    page, run = opened(blocked_run, no_mark=False), fitted_of(blocked_run)
    marked, plain = run.draw(0, run.camera(0), Maps(run).visibility.never_seen), blocked_run.render(0).color
    assert psnr(page.image(), marked) > 35 > psnr(page.image(), plain) and "never seen" in page.text("legend")
    page.page.uncheck("#mark")
    assert psnr(page.go("frame=0"), plain) > 35


@pytest.mark.slow
@pytest.mark.parametrize("name", ["lifted", "cleanly_lifted"])
def test_it_puts_out_shreds_and_greys_the_gap_as_a_video_does(opened, request, name):
    lifted = request.getfixturevalue(name)
    page, run = opened(lifted), fitted_of(lifted)
    assert worst_psnr(page, lifted, [1]) > 35
    page.page.click("#mark")
    page.go("frame=1&orbit=30")
    marked = draw_marked(run, Maps(run).visibility, 1, camera := SideView(run, 30).camera(1))
    gap = cv2.erode(((run.draw(1, camera).max(2) == 0) & (marked.max(2) > 60)).astype(np.uint8), None) > 0
    backdrop = cv2.resize(page.image("backdrop"), size_of(lifted))
    assert gap.sum() > 30 and np.median(np.abs(backdrop[gap] - marked[gap].astype(int))) < 15
    solid = shrink_mask(run.draw(1, camera).max(2) > 0, 4)
    assert psnr(page.image()[solid], marked[solid]) > 30


def test_it_sees_through_the_passed_wall_of_a_tube_as_a_video_does(opened, tube):
    camera, image = SideView(fitted_of(tube), -60).camera(11), opened(tube).go("frame=11&orbit=-60")
    uncut = tube.camera(11).moved_to(camera.world_from_camera)
    assert psnr(image, tube.render(11, camera).color) > 30 > psnr(image, tube.render(11, uncut).color) + 5


def test_it_plays_and_measures_on_a_phone(browser, opened, tiny_run):
    if isinstance(browser, Firefox):
        pytest.skip("only Chromium stands in for a phone")
    page = opened(tiny_run, PHONE)
    assert page.path.stat().st_size < fitted_of(tiny_run).megabytes * 1e6 + 1e6
    assert worst_psnr(page, tiny_run, [0, 9]) > 35
    table, wanted = measured(page, tiny_run, 4, [(0.2, 0.3), (0.45, 0.8)], tap=True, errors=True)
    assert np.abs(table["distance"] - wanted.values[:, 0]).max() < 0.05 and set(table["unit"]) == {"mm"}
    assert re.match(r"A to B: [\d.]+ ± [\d.]+ mm \(seen", page.text("reading"))
    assert page.page.evaluate("document.documentElement.scrollWidth") <= 360
    page.page.tap("#play")
    until(lambda: page.text("number") != "frame 4")
    page.page.tap("#play")
    page.drawn()
    home = page.image()
    assert psnr(home, tiny_run.render(int(page.text("number").split()[1])).color) > 35
    top = page.page.locator("#canvas").bounding_box()["y"]
    drag_finger(page.page, [(x, top + 100) for x in (100, 130, 160)])
    page.drawn()
    assert psnr(page.image(), home) < 25 and page.text("reading").startswith("A to B")
    page.page.get_by_text("Endoscope's view").tap()
    until(lambda: psnr(page.image(), home) > 50)


@pytest.mark.slow
def test_layers_distances_and_errors_are_the_runs(opened, truth_run):
    page, random = opened(truth_run), np.random.default_rng(0)
    assert worst_psnr(page, truth_run, [1, 13, 24]) > 35
    pairs = [measured(page, truth_run, f, random.uniform(0.1, 0.9, (2, 2)), errors=True) for f in (0, 0, 9, 12, 20, 24)]
    assert np.median([np.abs(table["distance"] - wanted.values[:, 0]).max() for table, wanted in pairs]) < 0.04
    assert (
        0.8 < np.median([table["distance_error"] / wanted.errors["distance"][:, 0] for table, wanted in pairs]) < 1.25
    )
    assert (
        np.mean([np.char.partition(t["evidence"].astype(str), ";")[:, 0] == m.evidence[:, 0] for t, m in pairs]) > 0.9
    )
    evidence = endo4d.render_map(truth_run, "evidence", 20)
    assert len(np.unique(evidence)) > 1
    assert (page.go("frame=20&layer=evidence") == EVIDENCE_COLORS[evidence.astype(int)]).all(2).mean() > 0.95
    palette = cv2.applyColorMap(np.arange(256, dtype=np.uint8), cv2.COLORMAP_VIRIDIS)[:, 0, ::-1]
    maps = Maps(fitted_of(truth_run))
    depth, strain = maps.values("depth", 20), maps.values("strain", 20)[..., 0]
    grey = (page.go("frame=20&layer=strain") == 110).all(2)
    assert (grey == (np.abs(strain) <= maps.strain_errors(20)))[evidence == 0].mean() > 0.9
    page.path.write_bytes(page.path.read_bytes().replace(b'"hasErrors":true', b'"hasErrors":false'))  # none is grey
    page.page.reload()
    page.drawn()
    for layer, wanted, tolerance in ("depth", depth, 0.02), ("strain", 100 * strain, 0.06):
        apart = np.abs(page.go(f"frame=20&layer={layer}")[:, :, None].astype(int) - palette).sum(3)
        low, high = map(float, re.search(r": (\S+)\s+(\S+)", page.text("legend")).groups())
        off = low + apart.argmin(2) / 255 * (high - low) - wanted.clip(low, high)
        assert np.median(np.abs(off[apart.min(2) == 0])) < tolerance * (high - low)
    stripes = np.isin(page.go("frame=20&layer=depth"), [30, 190]).all(2)
    assert stripes[evidence > 0].mean() > 0.1 and stripes[evidence == 0].mean() < 0.01
    assert "depth, mm" in page.text("legend")


@pytest.mark.slow
@pytest.mark.parametrize("frames", ["all", "held-out"])
def test_it_crosses_seams(opened, windowed, frames):
    run = windowed
    page, shown = opened(run, frames=frames), run.frames if frames == "all" else run.held_out
    seam = fitted_of(run).seams[0].frame
    assert worst_psnr(page, run, shown[np.abs(shown - seam).argsort()[:2]]) > 35
    for frame in 9, 41:
        table, wanted = measured(page, run, frame, [(0.4, 0.3), (0.6, 0.7)])
        assert np.abs(table["distance"] - wanted.values[shown, 0]).max() < 0.1


@pytest.mark.slow
def test_gaps_other_shots_and_guesses_are_marked(opened, broken):
    page = opened(broken)
    table, wanted = measured(page, broken, 2, [(0.3, 0.3), (0.7, 0.6)])
    assert np.flatnonzero(np.isnan(table["distance"])).tolist() == [*range(8, 12), *range(24, 36)]
    assert table["distance"] == pytest.approx(wanted.values[:, 0], rel=0.01, nan_ok=True)
    assert "not mm" in page.text("reading") and "depth is a guess" in page.page.inner_text("aside")
    for layer in "colour", "depth", "strain", "evidence":
        assert np.isin(page.go(f"frame=9&layer={layer}"), [30, 190]).all(2).mean() > 0.1 and "smoke" in page.text(
            "status"
        )
    page.go("frame=30&layer=strain")
    assert "since frame 24" in page.text("legend") and "another shot" in page.text("reading")


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["paper", "static", "live", "imported", "one frame", "run-v1"])
def test_every_kind_of_run_plays(opened, kind, tiny_source, tiny_run, tmp_path, request):
    if kind == "live":
        made = request.getfixturevalue("followed")[0]
    elif kind == "imported":
        made = endo4d.import_ply(endo4d.export_as(tiny_run, "ply", tmp_path, frames=[3])[0], tmp_path / "run")
    elif kind in ("paper", "static"):
        made = fit_tiny(tiny_source, tmp_path / "run", preset=kind)
    else:
        made = tiny_run if kind == "one frame" else endo4d.Run(FIXTURES / kind / "default")
    frames = made.frames[-1:] if kind == "one frame" else made.frames
    page = opened(made, frames=frames)
    assert worst_psnr(page, made, frames[-1:]) > 35
    table, wanted = measured(page, made, frames[0], [(0.3, 0.3), (0.4, 0.7)])
    assert np.abs(table["distance"] - wanted.values[-len(frames) :, 0]).max() < (0.5 if kind == "imported" else 0.1)
    assert ("error not known" in page.text("reading")) == (kind in ("paper", "static", "imported", "run-v1"))
    assert all(page.go(f"layer={layer}").any() for layer in ("depth", "evidence"))
    page.go("layer=strain")


@pytest.mark.slow
def test_points_of_a_file_are_exact_and_their_names_stay_text(opened, tiny_run, tmp_path):
    name = "</script><img src=x onerror=alert(1)>"
    (points := tmp_path / "points.csv").write_text(f"point,frame,x,y\n{name},0,10,12\nb,5,30,30\n")
    page, wanted = opened(tiny_run, points=points, view="beside"), endo4d.measure(tiny_run, points, what="distance")
    assert page.text("reading").startswith(f"{name} to b: ") and page.page.locator("img").count() == 1
    assert np.abs(page.table()["distance"] - wanted.values[:, 0]).max() < 1e-3
    assert page.page.evaluate("document.getElementById('source').naturalWidth") == size_of(tiny_run)[0]


IS_ON_SCREEN = """id => {
    const {left, top, right, bottom} = document.getElementById(id).getBoundingClientRect();
    return left >= 0 && top >= -1 && right <= innerWidth + 1 && bottom <= innerHeight + 1 && bottom > top;
}"""


@pytest.mark.parametrize("size", [(1280, 720), pytest.param((390, 720), marks=pytest.mark.slow)])
def test_it_explains_itself_and_no_reading_stands_without_its_caveat(opened, tiny_source, tmp_path, size):
    run = fit_tiny(tiny_source, tmp_path / "run", steps=3)
    with pytest.warns(UserWarning, match='the verdict for measuring is "no"'):
        page = opened(run, {"viewport": dict(zip(["width", "height"], size, strict=True))}, view="beside")
    assert re.search("made from endoscope video.*instruments are removed", page.page.inner_text("header"), re.S)
    assert page.text("measuring") == "Trust it for measuring? No" and page.page.evaluate(IS_ON_SCREEN, "measuring")
    assert [page.page.inner_text(f"#{pane} .label") for pane in ("picture", "video")] == ["Model", "Video"]
    table, _ = measured(page, run, 4, [(0.2, 0.3), (0.45, 0.8)])
    assert page.text("caveat").startswith("Do not rely on this: ") and set(table["trust"]) == {"no"}
    for part in "panes", "chart":
        page.page.evaluate("id => document.getElementById(id).scrollIntoView({block: 'nearest'})", part)
        assert all(page.page.evaluate(IS_ON_SCREEN, each) for each in (part, "reading", "caveat"))


@pytest.mark.slow
def test_more_clicks_keep_the_measurement_and_the_table_names_its_points(opened, tiny_run):
    page, size = opened(tiny_run), size_of(tiny_run)
    page.go("frame=4")
    pixels = [page.click(pixel, size) for pixel in [(10, 12), (24, 32), (40, 8)]]
    assert page.text("reading").startswith("A to B: ")
    page.go("frame=6")
    pixels.append(page.click((51, 1), size))
    assert re.match("C to D: .*A to B: ", page.text("reading"), re.S)
    table, box = page.table(), page.page.locator("#canvas").bounding_box()
    rows = [(end, row) for row in (0, -1) for end in ("from", "to")]
    assert [(table[end][row], table[f"{end}_frame"][row]) for end, row in rows] == [
        ("A", 4),
        ("B", 4),
        ("C", 4),
        ("D", 6),
    ]
    assert np.abs([[table[f"{end}_{axis}"][row] for axis in "xy"] for end, row in rows] - np.array(pixels)).max() < 0.1
    name = page.page.locator(".marker:last-child span").bounding_box()
    assert name["x"] + name["width"] <= box["x"] + box["width"] and name["y"] >= box["y"]
    page.page.click("#undo")
    until(lambda: "C to D" not in page.text("reading") and "A to B" in page.text("reading"))


@pytest.mark.slow
def test_nothing_fails_in_silence(opened, tiny_run):
    page = opened(tiny_run)
    for address in "frame=99", "frame=x", "orbit=999", "layer=blood", "zoom=2":
        page.go(address)
        assert f'"{address}" is left out' in page.text("status")
    page.go("Layer=Depth&orbit=80")
    assert not page.text("status") and "depth, mm" in page.text("legend")
    box = page.page.locator("#canvas").bounding_box()
    page.page.mouse.click(round(box["x"] + 5), round(box["y"] + 5))
    until(lambda: "no tissue there" in page.text("status"))
    page.page.click("#layers label:nth-child(4)")
    page.page.keyboard.press("ArrowRight")
    until(lambda: page.text("number") == "frame 1")
    assert "seen at another time" in page.text("legend") and not page.text("status")
    page.page.evaluate("player.stage.painter.gl.getExtension('WEBGL_lose_context').loseContext()")
    until(lambda: "reload the page" in page.text("status"))
    page.page.keyboard.press("ArrowRight")
    page.page.wait_for_timeout(500)
    assert "reload the page" in page.text("status")
    page.errors.clear()


def test_it_names_no_file_holds_no_footage_and_replaces_nothing(endo4d_command, tiny_run, tmp_path, monkeypatch):
    command = "export", tiny_run.folder, "--format", "web", "--out", tmp_path, "--frames", "2:5"
    endo4d_command(*command)
    text = (tmp_path / "index.html").read_text("utf-8")
    assert tiny_run.folder.parents[1].name not in text and "data:image" not in text
    assert [each["number"] for each in json.loads(re.search('id="run">(.*?)</script', text)[1])["frames"]] == [2, 3, 4]
    endo4d_command(*command, fails="--overwrite")
    endo4d_command(*command, "--overwrite", "--view", "orbit", fails="does not apply")
    monkeypatch.setattr("endo4d.export.web.page.MAX_FRAMES", 2)
    endo4d_command(*command, "--overwrite", fails="such as --frames 2:4")
    assert (tmp_path / "index.html").read_text("utf-8") == text
