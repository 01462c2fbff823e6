"""Correcting tracks and masks, and drawing by hand, with a mouse and with a finger. The commands give the same."""

import csv
import re
from threading import Event

import numpy as np
import pytest
import viewer_page
from browser import CHROMIUM, canvas, until
from fits import fit_tiny
from flat_run import sliding
from playwright.sync_api import expect
from viewer_page import (
    PHONE,
    caption,
    choose,
    click,
    download,
    drag,
    drag_finger,
    figure,
    go_to,
    marker,
    on_screen,
    press,
    settle,
)
from writers import save

import endo4d
from endo4d.estimate.masks.prompts import read_clicked_frames
from endo4d.measurement.maps import Maps
from endo4d.viewer import measure_panel

pytestmark = [
    pytest.mark.skipif(not CHROMIUM, reason="there is no Chromium"),
    pytest.mark.filterwarnings("ignore::UserWarning"),
]
browser, viewer, page, visit, sheet = (
    getattr(viewer_page, name) for name in ("browser", "viewer", "page", "visit", "sheet")
)


def rows_of(path):
    return list(csv.DictReader(path.read_text("utf-8").splitlines()))


def is_at(page, name, pixel):
    return (place := marker(page, name)) and np.abs(np.subtract(place, on_screen(page, pixel))).max() < 3


@pytest.mark.parametrize("page", [PHONE], indirect=True)
def test_a_finger_places_and_drags_points_and_uses_every_list(visit, page, sheet):
    visit(sheet())
    for name, pixel in ("A", (30, 40)), ("B", (90, 40)):
        page.touchscreen.tap(*on_screen(page, pixel))
        until(lambda name=name, pixel=pixel: is_at(page, name, pixel))
    assert figure(page, r"A to B: ([\d.]+) mm") == pytest.approx(30, rel=0.02)
    expect(page.locator("#reading")).to_be_in_viewport(ratio=1)
    expect(page.locator("#caveat")).to_contain_text("This is unchecked")
    expect(page.locator("#caveat")).to_be_in_viewport(ratio=1)
    drag_finger(page, [on_screen(page, (x, 40)) for x in (90, 80, 70)])
    until(lambda: figure(page, r"A to B: ([\d.]+) mm") == pytest.approx(20, rel=0.03))
    for label, option in ("Layer", "depth"), ("Speed", "0.5"), ("Measure", "length"):
        (control := page.get_by_role("combobox", name=label)).scroll_into_view_if_needed()
        box = control.bounding_box()
        middle = [box["x"] + box["width"] / 2, box["y"] + box["height"] / 2]
        # The phone's own picker opens for a list that is on top, and large enough to hit.
        assert (
            page.evaluate("([x, y]) => document.elementFromPoint(x, y).tagName", middle) == "SELECT"
            and box["height"] >= 40
        )
        choose(page, label, option)
    expect(page.locator("#captions")).to_contain_text("depth, mm")
    assert figure(page, r"line: ([\d.]+) mm") == pytest.approx(20, rel=0.03)
    before = marker(page, "A")
    drag_finger(page, [on_screen(page, (x, 80)) for x in (40, 70, 100)])
    until(lambda: np.abs(np.subtract(marker(page, "A"), before)).max() > 3)
    assert page.locator("#model .marker").count() == 2 and page.evaluate("document.documentElement.scrollWidth") == 390


@pytest.mark.slow
def test_a_dragged_point_mends_its_track_and_can_be_undone_or_removed(visit, page, sheet):
    visit(run := sheet(sliding))
    click(page, 30, 40, "A"), click(page, 90, 40, "B")
    go_to(page, 10)
    until(lambda: is_at(page, "A", (50, 40)))
    drag(page, [on_screen(page, pixel) for pixel in [(50, 40), (55, 40), (60, 40)]])
    until(lambda: figure(page, r"A to B: ([\d.]+) mm") == pytest.approx(25, rel=0.02))
    saved, shown = download(page, "Save points", "points.csv"), rows_of(download(page, "Download CSV", "distance.csv"))
    found = endo4d.measure(run, saved, what="distance").values[:, 0]
    assert [float(row["distance"]) for row in shown] == pytest.approx(found, rel=1e-5)
    assert found[[0, 5, 10]] == pytest.approx([30, 27.5, 25], rel=0.02)
    press(page, "Undo")
    until(lambda: is_at(page, "A", (50, 40)))
    click(page, 50, 40)
    press(page, "Remove A")
    until(lambda: not marker(page, "A") and marker(page, "B"))
    press(page, "Clear")
    until(lambda: not marker(page, "B"))
    press(page, "Undo")
    until(lambda: marker(page, "B"))
    page.locator("input[type=file]").set_input_files(saved)
    until(lambda: is_at(page, "A", (60, 40)))


@pytest.mark.slow
def test_lines_and_regions_are_drawn_by_hand(visit, page, sheet):
    visit(run := sheet())
    arc = [
        on_screen(page, (64 + 30 * np.cos(angle), 48 + 30 * np.sin(angle))) for angle in np.radians(range(0, 381, 5))
    ]
    for kind, stroke, what, wanted in ("line", arc[:37], "length", 15 * np.pi), ("region", arc, "area", 225 * np.pi):
        choose(page, "Pointer", kind)
        drag(page, stroke)
        shown = figure(page, rf"{kind} 1: ([\d.]+) mm")
        found = endo4d.measure(run, download(page, "Save points", "points.csv"), what=what)
        assert shown == pytest.approx(found.values[0, 0], rel=1e-3) and shown == pytest.approx(wanted, rel=0.03)
        press(page, "Undo")
        expect(page.locator(".marker")).to_have_count(0)
    drag(page, [on_screen(page, pixel) for pixel in [(20, 20), (100, 70), (100, 20), (20, 70), (60, 10), (60, 90)]])
    expect(page.locator("#refusal")).to_contain_text("crosses itself")
    go_to(page, 1)
    expect(page.locator("#refusal")).to_be_empty()


@pytest.mark.slow
def test_a_mended_pair_a_line_and_a_region_are_measured_together_and_outlast_a_reload(visit, page, sheet):
    visit(run := sheet(sliding))
    click(page, 30, 10, "A"), click(page, 90, 10, "B")
    go_to(page, 5)
    until(lambda: is_at(page, "A", (40, 10)))
    drag(page, [on_screen(page, (x, 10)) for x in (40, 45, 50)])
    box = [(40, 40), (80, 40), (80, 80), (40, 80), (40, 42)]
    for kind, stroke in ("line", [(20, 25), (60, 25)]), ("region", box):
        choose(page, "Pointer", kind)
        drag(page, [on_screen(page, pixel) for pixel in stroke])
        expect(page.locator("#reading")).to_contain_text(kind)
    page.reload()
    go_to(page, 5)
    for name, what, wanted in ("A to B", "distance", 25), ("line 2", "length", 20), ("region 3", "area", 400):
        shown = figure(page, rf"{name}: ([\d.]+) mm")
        found = endo4d.measure(run, download(page, "Save points", "points.csv"), what=what)
        assert shown == pytest.approx(found.values[5, found.names.index(name)], rel=1e-3)
        assert shown == pytest.approx(wanted, rel=0.05)
    assert "the unnamed group, line 2: left out" in found.warnings[0]


@pytest.mark.slow
def test_wrong_masks_are_clicked_and_saved_as_tool_points(visit, page, tiny_run, tiny_clip, tmp_path):
    visit(tiny_run)
    expect(page.get_by_role("option", name="missed tool (not with given masks)")).to_be_disabled()
    save(tmp_path / "clip", "{}.png", tiny_clip.color)
    flags = {"depth_model": "shading", "tools": "classical", "poses": "still", "depth_scale": None, "pose_axes": None}
    visit(fit_tiny(tmp_path / "clip", tmp_path / "run", **flags))
    plain = canvas(page, "#source")
    go_to(page, 3)
    for kind, pixel in ("tool", (10, 12)), ("tissue", (40, 30)), ("tissue", (25, 20)):
        choose(page, "Pointer", kind)
        expect(page.locator("#captions")).to_contain_text("masked")
        count = page.locator("#source .marker").count()
        page.mouse.click(*on_screen(page, pixel, (53, 41), "source"))
        expect(page.locator("#source .marker")).to_have_count(count + 1)
    assert (canvas(page, "#source")[..., 2] > 150).mean() > (plain[..., 2] > 150).mean() + 0.005
    page.wait_for_timeout(600)
    page.mouse.click(*marker(page, "tissue 2", "source"))
    press(page, "Remove tissue 2")
    expect(page.locator("#source .marker")).to_have_count(2)
    saved = download(page, "Save tool points", "tool-points.csv")
    rows = np.array([[float(row[key]) for key in ("frame", "x", "y", "on")] for row in rows_of(saved)])
    assert rows == pytest.approx(np.array([[3, 10, 12, 1], [3, 40, 30, 0]]), abs=0.6)
    assert read_clicked_frames(saved, tiny_run.frames).tolist() == [3]
    go_to(page, 4)
    expect(page.locator(".marker")).to_have_count(0)


@pytest.mark.slow
def test_a_double_click_is_one_point_whose_marker_lies_over_its_trail(visit, page, sheet):
    visit(sheet(sliding))
    page.mouse.dblclick(*on_screen(page, (30, 40)))
    click(page, 90, 70, "B")
    assert figure(page, r"A to B: ([\d.]+) mm") == pytest.approx(np.hypot(30, 15), rel=0.02)
    go_to(page, 5)
    until(lambda: is_at(page, "A", (40, 40)))
    x, y = np.rint(marker(page, "A")).astype(int)
    along = canvas(page)[y, x : x + 20].astype(int)
    assert along[6].min() > 180 and along[7:10].max(1).min() < 60 and along[15, 1] > 200


@pytest.mark.slow
def test_slow_work_shows_itself_and_holds_up_nothing_else(visit, viewer, browser, page, sheet, monkeypatch):
    def held(work):
        return lambda *args, **options: done.wait(120) and work(*args, **options)

    done = Event()
    monkeypatch.setattr(Maps, "values", held(Maps.values))
    monkeypatch.setattr(measure_panel, "measure_tracked", held(measure_panel.measure_tracked))
    try:
        visit(sheet())
        choose(page, "Layer", "strain")
        expect(page.get_by_text("Drawing strain…")).to_be_visible()
        expect(page.locator("#model .label")).to_have_text("Model, colour")
        expect(page.locator("#model canvas")).to_have_css("opacity", "0.25")
        (other := browser.new_page()).goto(viewer.url)
        expect(caption(other)).to_have_text("frame 0")
        choose(other, "Measure", "region")
        settle(other)
        for name, corner in zip("ABC", [(40, 30), (80, 30), (80, 60)], strict=True):
            click(other, *corner, name)
        go_to(other, 7)
        expect(other.get_by_text("Measuring…")).to_be_visible()
    finally:
        done.set()
    expect(other.get_by_text(re.compile("region 1: "))).to_be_visible()
    expect(page.locator("#model .label")).to_have_text("Model, strain")
    expect(page.get_by_text("Drawing strain…")).to_be_hidden()
    other.close()
