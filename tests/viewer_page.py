"""The viewer's page, used as a person would use it."""

import re
import shutil
import warnings
from contextlib import closing

import numpy as np
import pytest
from browser import chromium
from flat_run import HEIGHT, WIDTH, flat_run, stretched
from playwright.sync_api import expect

import endo4d
from endo4d.viewer.messages import ViewState

expect.set_options(timeout=40_000)
PHONE = {"viewport": {"width": 390, "height": 720}, "has_touch": True, "is_mobile": True}


@pytest.fixture(scope="module")
def browser():
    with chromium() as browser:
        yield browser


@pytest.fixture(scope="module")
def viewer():
    with endo4d.Viewer(port=0) as viewer:
        yield viewer


@pytest.fixture
def page(browser, request):
    with closing(browser.new_page(**getattr(request, "param", {"viewport": {"width": 981, "height": 720}}))) as page:
        faults = []
        page.on("pageerror", lambda error: faults.append(error))
        yield page
        assert not faults


@pytest.fixture
def visit(viewer, page):
    def visit(run, source=None):
        with warnings.catch_warnings(record=True, action="always") as warned:
            viewer.show(run, source)
        page.goto(viewer.url)
        expect(caption(page)).to_have_text("frame 0")
        settle(page)
        return [str(each.message) for each in warned]

    return visit


@pytest.fixture
def sheet(tiny_run, tmp_path):
    """A `flat_run` without a source, in a folder of its own."""
    like = endo4d.Run(shutil.copytree(tiny_run.folder, tmp_path / "sheet"))
    return lambda move=stretched, tissue=None, **record: flat_run(like, move, tissue, source="gone", **record)


def view_of(canvas, **changes):
    """What a page asks for at first, for tests without a browser."""
    switches = dict.fromkeys(["is_marked", "shows_tools", "shows_meshes", "shows_masks"], False)
    usual = {"type": "view", "frame": 0, "layer": "colour", "panes": ["model"], "reference": None, "what": "distance"}
    return ViewState(canvas=canvas, pose=np.eye(4).ravel().tolist(), **usual | switches | changes)


def settle(page):
    """Wait until the picture is the one that was asked for."""
    page.wait_for_function("() => viewer.waitingSince === null")


def caption(page):
    return page.locator("#captions .frame")


def number(page):
    return page.get_by_label("Frame", exact=True)


def press(page, name):
    page.get_by_role("button", name=name, exact=True).click()


def choose(page, label, option):
    page.get_by_role("combobox", name=label).select_option(option)


def go_to(page, frame):
    number(page).fill(str(frame))
    expect(caption(page)).to_have_text(f"frame {frame}")


def on_screen(page, pixel, size=(WIDTH, HEIGHT), pane="model"):
    """Where a pixel of a source of this size is in the window."""
    box = page.locator(f"#{pane}").bounding_box()
    scale, middle = (
        min(box["width"] / size[0], box["height"] / size[1]),
        (box["x"] + box["width"] / 2, box["y"] + box["height"] / 2),
    )
    return (middle + scale * (np.add(pixel, 0.5) - np.divide(size, 2))).tolist()


def click(page, x, y, name=None):
    page.mouse.click(*on_screen(page, (x, y)))
    if name:
        expect(page.get_by_text(re.compile(f"{name}: ((never )?seen|hidden|outside)"))).to_be_visible()


def drag(page, places):
    page.mouse.move(*places[0])
    page.mouse.down()
    for place in places[1:]:
        page.mouse.move(*place, steps=2)
    page.mouse.up()


def drag_finger(page, places):
    touch = page.context.new_cdp_session(page)
    for index, (x, y) in enumerate(places):
        touch.send(
            "Input.dispatchTouchEvent",
            {"type": "touchMove" if index else "touchStart", "touchPoints": [{"x": x, "y": y}]},
        )
    page.wait_for_timeout(300)  # lifted in motion, the finger flings, and Chromium may drop the tap after a fling
    touch.send("Input.dispatchTouchEvent", {"type": "touchEnd", "touchPoints": []})


def marker(page, name, pane="model"):
    """Where it is in the window, or None."""
    script = """([pane, name]) => [...document.querySelectorAll(`#${pane} .marker`)]
        .filter(each => each.dataset.name === name)
        .map(each => each.getBoundingClientRect()).map(({x, y}) => [x, y])[0]"""
    return page.evaluate(script, [pane, name])


def load(page, text, name="mine.csv"):
    page.locator("input[type=file]").set_input_files({"name": name, "mimeType": "text/csv", "buffer": text.encode()})


def download(page, button, name):
    with page.expect_download(lambda download: download.suggested_filename == name) as found:
        press(page, button)
    return found.value.path()


def figure(page, pattern):
    return float(re.search(pattern, page.locator("#reading").get_by_text(re.compile(pattern)).inner_text())[1])
