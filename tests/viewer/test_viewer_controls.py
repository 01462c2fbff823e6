"""What a user of the viewer does and must not be misled by, in one browser and on one server."""

import csv
import re
import shutil
import subprocess
import sys
import time
import warnings
from contextlib import closing
from functools import partial
from threading import Event, Thread
from typing import get_args

import numpy as np
import pytest
import viewer_page
from browser import CHROMIUM, canvas, until
from fits import SMALL_FIELD
from flat_run import DEPTH, FRAMES, HEIGHT, WIDTH, sliding, stretched
from locations import FIXTURES
from playwright.sync_api import expect
from scipy.ndimage import median_filter
from viewer_page import caption, choose, click, download, figure, go_to, load, number, press

import endo4d
from endo4d.api.run import fitted_of
from endo4d.api.viewing import server_of
from endo4d.data.provenance import Provenance
from endo4d.pipeline.planning import Request
from endo4d.pipeline.running import fit_run
from endo4d.viewer.messages import Layer
from endo4d.viewer.run_display import RunDisplay
from endo4d.viewer.server import ViewerServer

pytestmark = [pytest.mark.slow, pytest.mark.skipif(not CHROMIUM, reason="there is no Chromium")]
WITH_A_GAP = FIXTURES / "run-v5/windows"  # in frame 13 of 16


browser, viewer, page, visit, sheet = (
    getattr(viewer_page, name) for name in ("browser", "viewer", "page", "visit", "sheet")
)


def colour_scale(page):
    return [float(each) for each in page.locator("#captions .scale").inner_text().split()]


def hatching(image):
    """Where it is greyer than any colour of the scale, and stands out from the pixels beside it."""
    level = image.mean(2)
    return (np.ptp(image, axis=2) < 80) & (np.abs(level - median_filter(level, (1, 21))) > 30)


def plotted(page, style):
    """How far along the plot's frames each piece of a line starts and ends."""
    paths = {each: page.locator(f"#distance-0-{each} > path") for each in ("solid", "dashed")}
    pieces = {
        each: [
            [float(x) for x in re.findall(r"([-\d.]+) [-\d.]+", piece)]
            for piece in path.get_attribute("d").split("M")[1:]
        ]
        for each, path in paths.items()
    }
    every = [x for line in pieces.values() for piece in line for x in piece]
    return [((np.array(piece)[[0, -1]] - min(every)) / np.ptp(every)).round(2).tolist() for piece in pieces[style]]


def test_the_frame_number_is_the_picture_s(visit, page, sheet, monkeypatch):
    drawn, picture = [], RunDisplay.picture

    def slowly(stage, view_state, trails):
        time.sleep(0.05)
        drawn.append(view_state.frame)
        return picture(stage, view_state, trails)

    def agree():
        time.sleep(0.5)
        return float(number(page).input_value()) == drawn[-1] == float(caption(page).inner_text().split()[1])

    monkeypatch.setattr(RunDisplay, "picture", slowly)
    visit(sheet())
    for stop in partial(press, page, "Pause"), page.get_by_role("slider").click:
        for _ in range(2):
            before = len(drawn)
            press(page, "Play")
            until(lambda before=before: len(drawn) > before + 3)
            stop()
            expect(page.locator("#play")).to_have_text("Play")
            until(agree, 10)
    assert drawn[-1] == pytest.approx(5, abs=0.3)


def test_arrow_keys_step_frames_and_do_not_orbit(visit, page, sheet):
    visit(sheet(lambda points, share: points))
    before = canvas(page)[:-40]
    for frame, focus in enumerate([page.locator("body"), page.get_by_role("slider"), page.get_by_label("Layer")], 1):
        focus.press("ArrowRight", delay=300)
        expect(caption(page)).to_have_text(f"frame {frame}")
    page.keyboard.press("ArrowLeft", delay=300)
    expect(number(page)).to_have_value("2")
    assert np.abs(canvas(page)[:-40].astype(int) - before).max() < 10


def test_the_plot_is_dashed_where_a_point_is_hidden(visit, page, sheet):
    tissue = np.ones((FRAMES, HEIGHT, WIDTH), bool)
    tissue[[0, 1, 5, 6], :, :50] = False
    visit(sheet(tissue=tissue))
    go_to(page, 3)
    click(page, 30, 40, "A"), click(page, 90, 40, "B")
    expect(page.locator("#plot svg")).to_be_visible()
    assert plotted(page, "solid") == [[0.2, 0.4], [0.7, 1]] and plotted(page, "dashed") == [[0, 0.2], [0.4, 0.7]]
    expect(page.get_by_text("choose another Reference")).to_be_visible()
    assert "--reference" not in page.locator("body").inner_text()
    go_to(page, 5)
    expect(page.get_by_text(re.compile(r"A to B: [\d.]+ mm \(filled in"))).to_be_visible()


def test_a_gap_is_marked_on_the_slider_in_every_layer_and_in_the_plot(visit, page):
    visit(endo4d.Run(WITH_A_GAP))
    expect(page.get_by_text("Not fitted: frame 13: the lens is covered")).to_be_visible()
    marks = page.locator("#gaps").evaluate("gaps => gaps.style.background")
    assert "81.25%" in marks and "87.5%" in marks
    load(page, "point,frame,x,y\nA,2,4,4\nB,2,8,3\n")
    expect(page.locator("#plot svg")).to_be_visible()
    assert not any(start <= 13 / 15 <= end for start, end in plotted(page, "solid"))
    go_to(page, 13)
    expect(page.get_by_text("nothing is measured in it")).to_be_visible()
    for layer in get_args(Layer)[1:]:
        choose(page, "Layer", layer)
        expect(page.locator("#model .label")).to_have_text(f"Model, {layer}")
        expect(page.locator("#alert")).to_contain_text("Not fitted: the lens is covered")
        assert (canvas(page).min(2) > 110).mean() > 0.03


def test_depth_is_hatched_has_a_legend_and_keeps_its_contrast(visit, page, sheet):
    tissue = np.ones((FRAMES, HEIGHT, WIDTH), bool)
    tissue[:, :, :40] = False
    visit(sheet(lambda points, share: points + 0.2 * points[:, [0]] * (0, 0, 1), tissue))
    choose(page, "Layer", "depth")
    expect(page.locator("#captions")).to_contain_text(re.compile("depth, mm.*hatched: filled in"))
    stripes = hatching(canvas(page))[250:450]
    assert stripes[:, 20:180].mean() > 0.03 and stripes[:, 260:600].mean() < 0.001
    low, high = colour_scale(page)
    assert low < DEPTH < high
    page.mouse.move(320, 360)
    until(lambda: page.mouse.wheel(0, -300) or colour_scale(page)[1] < low)
    until(lambda: np.ptp(canvas(page)[300:400, 20:-20, 1].mean(0)) > 150)


def test_an_assumed_focal_length_makes_every_length_approximate(visit, page, sheet):
    visit(sheet(provenance=Provenance(focal_is_assumed=True)))
    click(page, 30, 40, "A"), click(page, 90, 40, "B")
    choose(page, "Layer", "depth")
    for words in "depth, approximate mm", "distance (approximate", "Lengths are in approximate mm":
        expect(page.get_by_text(words)).to_be_visible()
    assert not re.search(r"(?<!approximate)[\s(]mm", page.locator("body").inner_text())


@pytest.mark.parametrize("spoilt", ["before", "while viewing"])
def test_an_unreadable_source_leaves_the_model(visit, viewer, page, tiny_run, tiny_source, tmp_path, spoilt):
    def spoil():
        sorted((source / "images").iterdir())[3].write_bytes(b"no image")

    source = shutil.copytree(tiny_source, tmp_path / "clip")
    run = endo4d.Run(shutil.copytree(tiny_run.folder, tmp_path / "run"))
    if spoilt == "before":
        spoil()
        assert "the model is shown alone" in visit(run, source)[0]
    else:
        viewer.show(run, source)
        spoil()
        visit(run, source)
    expect(page.get_by_text("the model is shown alone")).to_be_visible()
    expect(page.get_by_role("option", name="Model and video")).to_be_disabled()
    go_to(page, 4)
    assert canvas(page)[300:400, 200:440, 0].mean() > 60


@pytest.mark.parametrize("size", [(700, 420), (360, 640)])
def test_a_small_window_cuts_off_no_label(visit, page, sheet, size):
    page.set_viewport_size(dict(zip(["width", "height"], size, strict=True)))
    visit(sheet(provenance=Provenance(focal_is_assumed=True)))
    choose(page, "Layer", "displacement")
    expect(page.get_by_text("displacement, approximate mm, since frame 0")).to_be_visible()
    are_clear = """labels => labels.map(label => {
        const box = label.getBoundingClientRect();
        return [box.left + 1, box.right - 1].every(x => label.contains(document.elementFromPoint(x, box.bottom - 3)));
    })"""
    # Each new image replaces the labels, so they are read all at once.
    until(lambda: page.locator("#captions > *").evaluate_all(are_clear) == [True] * 4, 10)


def test_the_reference_frame_is_chosen_in_the_page(visit, page, sheet):
    visit(sheet(sliding))
    choose(page, "Layer", "displacement")
    expect(page.get_by_text("mm, since frame 0")).to_be_visible()
    assert colour_scale(page)[1] == pytest.approx(10, abs=0.1)
    page.get_by_label("Reference").fill("4")
    expect(page.get_by_text("mm, since frame 4")).to_be_visible()
    assert colour_scale(page)[1] == pytest.approx(6, abs=0.1)
    go_to(page, 7)
    press(page, "This frame")
    go_to(page, 8)
    click(page, 30, 40, "A"), click(page, 90, 40, "B")
    expect(page.get_by_text(re.compile("A to B.*since frame 7"))).to_be_visible()
    page.get_by_label("Reference").fill("99")
    expect(page.get_by_text("The run has no frame 99")).to_be_visible()
    press(page, "Shot's first")
    expect(page.get_by_label("Reference")).to_have_value("0")


def test_a_drawn_region_is_saved_as_measure_reads_it(visit, page, sheet):
    visit(run := sheet())
    choose(page, "Measure", "region")
    for name, corner in zip("ABCD", [(40, 30), (80, 30), (80, 60), (40, 60)], strict=True):
        click(page, *corner, name)
    go_to(page, 10)
    until(lambda: figure(page, r"region 1: ([\d.]+) mm²") == pytest.approx(20 * 15 * 1.2 * 0.9, rel=0.02))
    assert figure(page, r"mean strain of ([\d.]+)%") == pytest.approx(20, abs=0.5)
    rows = list(csv.DictReader(download(page, "Download CSV", "region.csv").read_text().splitlines()))
    with warnings.catch_warnings(action="ignore"):
        found = endo4d.measure(run, download(page, "Save points", "points.csv"), what="region")
    assert [float(row["area"]) for row in rows] == pytest.approx(found.columns["area"][:, 0], rel=1e-5)
    go_to(page, 0)
    click(page, 100, 45, "E")
    expect(page.get_by_text("crosses itself")).to_be_visible()
    press(page, "Undo")
    expect(page.get_by_text("region 1: ")).to_be_visible()


def test_point_files_are_loaded_and_a_bad_one_loses_nothing(visit, page, sheet):
    visit(run := sheet())
    load(page, 'My pins\n\nLabel;X;Y;Frame\n<b>é, "1";30,5;40;0\n=2+2;90,5;40;0\n')
    assert figure(page, r'<b>é, "1" to =2\+2: ([\d.]+) mm') == pytest.approx(30, rel=0.002)
    for text, cause in [("A,0,999,1", "mine.csv: point A at (999, 1) is off"), ("A,0,x,1", "mine.csv: line 2")]:
        load(page, "point,frame,x,y\n" + text)
        expect(page.get_by_text(cause)).to_be_visible()
    with warnings.catch_warnings(action="ignore"):
        tracks = endo4d.track(run, download(page, "Save points", "points.csv"))
    assert tracks.names == ['<b>é, "1"', "=2+2"]
    assert tracks.pixels[0] == pytest.approx(np.array([[30.5, 40], [90.5, 40]]), abs=0.01)


def test_tissue_off_the_image_is_saved_in_a_frame_that_shows_it(visit, page, sheet):
    visit(sheet(lambda points, share: points + np.array([0, 10 * share, 0])))
    click(page, 60, -5, "A")
    (row,) = csv.DictReader(download(page, "Save points", "points.csv").read_text().splitlines())
    assert [float(row[key]) for key in ("frame", "x", "y")] == pytest.approx([3, 60, 1], abs=0.7)
    click(page, 60, HEIGHT + 5)
    expect(page.get_by_text("not in the endoscope's view in any frame")).to_be_visible()


def test_points_follow_the_model_as_it_is_fitted(visit, viewer, page, sheet):
    visit(sheet(lambda points, share: points))
    click(page, 30, 40, "A"), click(page, 90, 40, "B")
    go_to(page, 10)
    until(lambda: figure(page, r"A to B: ([\d.]+) mm") == pytest.approx(30, rel=0.02))
    server_of(viewer).show(fitted_of(sheet(stretched)), is_fitting=True)
    until(lambda: figure(page, r"A to B: ([\d.]+) mm") == pytest.approx(36, rel=0.02), 15)


def test_a_watched_fit_is_replaced_by_the_finished_model(page, tiny_source, tmp_path):
    def watch(*step):
        until(lambda: server.watch(tmp_path, tiny_source, *step) or step[2] != 20 or picked.is_set())

    picked, options = Event(), {"settings": SMALL_FIELD | {"steps": 40}, "reading": {"pose_axes": "opencv"}}
    request = Request(tiny_source, tmp_path, preset=None, **options)
    with closing(ViewerServer(port=0)) as server:
        page.goto(server.url)
        (fit := Thread(target=fit_run, args=[request], kwargs={"watch": watch})).start()
        try:
            expect(page.get_by_text("step 20 of 40")).to_be_visible()
            load(page, "point,frame,x,y\nA,0,10,10\nB,0,40,30\n")
            expect(page.get_by_text("is unfinished, so")).to_be_visible()
        finally:
            picked.set()
            fit.join()
        expect(page.get_by_text("Fitting")).to_be_hidden()
        expect(page.get_by_text(re.compile(r"A to B: [\d.]+ ±"))).to_be_visible()


def test_a_fit_without_a_terminal_leaves_the_finished_model_and_a_word(page, tiny_source, tmp_path):
    command = [sys.executable, "-m", "endo4d", "fit", tiny_source, "--out", tmp_path / "run", "--view", "--port", "0"]
    command += ["--steps", "200", "--pose-axes", "opencv", "--no-report"]
    with subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, text=True) as fit:
        page.goto(fit.stdout.readline().split()[-1])
        assert fit.wait(180) == 0
    expect(page.get_by_text("The viewer has closed. To open it again: endo4d view")).to_be_visible()
    expect(page.get_by_text(re.compile(r"run\. Lengths are [^.]*\.$"))).to_be_visible()
    assert canvas(page)[330:390, 100:200, 0].mean() > 60
