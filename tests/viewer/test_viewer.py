"""The viewer, in a real browser."""

import csv
import re
import shutil
import socket
from contextlib import closing
from http.client import HTTPConnection
from threading import Thread

import cv2
import numpy as np
import pytest
from browser import canvas, until
from conftest import TRUTH
from fits import SMALL_FIELD, model_of
from locations import FIXTURES
from playwright.sync_api import expect
from viewer_page import on_screen
from websockets.exceptions import InvalidStatus
from websockets.sync.client import connect

from endo4d import Run
from endo4d.api.run import fitted_of
from endo4d.pipeline.planning import Request
from endo4d.pipeline.running import fit_run
from endo4d.viewer.server import ViewerServer

expect.set_options(timeout=40_000)


@pytest.fixture
def viewer():
    with closing(ViewerServer(port=0)) as viewer:
        yield viewer


def panes(page):
    """The model and the source, each as 160x128 pixels."""
    images = canvas(page, "#model"), canvas(page, "#source")
    top = round((len(images[0]) - 0.8 * images[0].shape[1]) / 2)
    return [cv2.resize(image[top:-top], (160, 128), interpolation=cv2.INTER_AREA) for image in images]


def alike(one, other):
    return np.abs(one.astype(int) - other)[20:].mean() < 3.5


def scrub(page, frame):
    (number := page.get_by_label("Frame", exact=True)).fill(str(frame))
    number.press("Enter")


def click(page, x, y, pane="model"):
    page.mouse.click(*on_screen(page, (x, y), (160, 128), pane))


@pytest.mark.slow
def test_a_whole_visit(viewer, page, truth_run):
    asked, faults = [], []
    page.on("request", lambda request: asked.append(request.url))
    page.on("pageerror", lambda error: faults.append(error))
    assert viewer.show(fitted_of(truth_run)) == []
    page.goto(viewer.url)
    expect(page.get_by_text("Lengths are in mm")).to_be_visible()
    until(lambda: alike(panes(page)[0], truth_run.render(0).color))
    assert alike(panes(page)[1], TRUTH.view(0).color) and not alike(*panes(page))

    scrub(page, 12)
    until(lambda: alike(panes(page)[0], truth_run.render(12).color))
    assert alike(panes(page)[1], TRUTH.view(12).color)

    page.mouse.move(150, 200)
    page.mouse.down()
    page.mouse.move(190, 205, steps=3)
    page.mouse.up()
    until(lambda: not alike(panes(page)[0], truth_run.render(12).color))
    assert panes(page)[0][54:74, 70:90].max(2).min() > 20  # the orbit keeps the tissue in the middle
    page.get_by_role("button", name="Endoscope's view").click()
    until(lambda: alike(panes(page)[0], truth_run.render(12).color))

    click(page, 30, 40)
    expect(page.get_by_text("A: seen")).to_be_visible()
    until(lambda: np.abs(panes(page)[0][40, 30] - np.array([0, 255, 255])).max() < 60)
    click(page, 70, 100, "source")
    reading = page.get_by_text(re.compile(r"A to B: [\d.]+ ± [\d.]+ mm"))
    truth = np.linalg.norm(np.diff(TRUTH.tracks(np.array([[30, 40], [70, 100]]), 12), axis=1)[:, 0], axis=1)
    assert float(re.search(r"B: ([\d.]+) ±", reading.inner_text())[1]) == pytest.approx(truth[12], rel=0.03)
    expect(page.get_by_text("distance (mm)")).to_be_visible()
    with page.expect_download(lambda download: download.suggested_filename == "distance.csv") as download:
        page.get_by_role("button", name="Download CSV").click()
    rows = csv.DictReader(download.value.path().read_text().splitlines())
    assert [float(row["distance"]) for row in rows] == pytest.approx(truth, rel=0.03)
    page.get_by_role("button", name="Clear").click()
    until(lambda: alike(shown := panes(page)[0], truth_run.render(12).color) and shown[40, 30, 0] > 40)

    for layer in "depth", "normal", "displacement", "strain", "evidence":
        before = panes(page)[0]
        page.get_by_label("Layer").select_option(layer)
        expect(page.locator("#model .label")).to_have_text(f"Model, {layer}")
        until(lambda before=before: not alike(panes(page)[0], before))
    green = np.abs(panes(page)[0] - np.array([0, 158, 115])).max(2) < 50
    assert np.mean((green == TRUTH.view(12).tissue)[:110]) > 0.95

    page.get_by_role("button", name="Play").click()
    expect(page.get_by_label("Frame", exact=True)).not_to_have_value("12")
    assert page.evaluate("viewer.shown") > 10
    assert all(url.startswith((viewer.url, "blob:", "data:")) for url in asked) and not faults


@pytest.mark.slow
def test_a_fit_is_shown_live_and_not_changed_by_it(viewer, page, tiny_source, tmp_path):
    options = {"preset": None, "settings": SMALL_FIELD | {"steps": 40}, "reading": {"pose_axes": "opencv"}}

    def watch(folder, scene, step, steps):
        def taken():
            viewer.watch(tmp_path / "live", tiny_source, folder, scene, step, steps)
            return step != 20 or seen

        until(taken)

    seen, fit = (
        [],
        Thread(target=fit_run, args=[Request(tiny_source, tmp_path / "live", **options)], kwargs={"watch": watch}),
    )
    page.goto(viewer.url)
    expect(page.get_by_text("Waiting for the fit")).to_be_visible()
    fit.start()
    try:
        expect(page.get_by_text("step 20 of 40")).to_be_visible()
        until(lambda: panes(page)[0][..., 0].mean() > 100)
    finally:
        seen.append(True)
        fit.join()
    fit_run(Request(tiny_source, tmp_path / "unwatched", **options))
    assert model_of(tmp_path / "live") == model_of(tmp_path / "unwatched")


@pytest.mark.slow
def test_windows_appear_as_they_are_finished(viewer, page, tmp_path):
    folder = shutil.copytree(FIXTURES / "run-v2/windows", tmp_path / "run")
    later = (folder / "windows/000001").rename(tmp_path / "later")
    viewer.show(fitted_of(Run(folder)))
    viewer.follow(folder, None)
    page.goto(viewer.url)
    expect(page.get_by_text("unfinished")).to_be_visible()
    later.rename(folder / "windows/000001")
    expect(page.get_by_text("unfinished")).not_to_be_visible()
    expect(page.get_by_text("Lengths are in mm")).to_be_visible()


def test_only_this_machine_s_pages_reach_it(viewer):
    assert viewer.is_local and viewer.url.startswith("http://127.0.0.1:")
    port = int(viewer.url.rpartition(":")[2])
    with socket.create_connection(("127.0.0.1", port)) as own, pytest.raises(InvalidStatus, match="403"):
        connect(f"ws://127.0.0.1:{port}", sock=own, origin="http://127.0.0.1.example")


@pytest.fixture
def open_viewer():
    """It listens on every address, and is reached here over loopback."""
    with closing(ViewerServer("0.0.0.0", 0)) as viewer:
        yield viewer


def test_any_other_address_needs_the_token(open_viewer):
    port, token = re.fullmatch(r"http://0\.0\.0\.0:(\d+)/([\w-]{32})/", open_viewer.url).groups()

    def status(path):
        with closing(HTTPConnection("127.0.0.1", int(port))) as connection:
            connection.request("GET", path)
            return connection.getresponse().status

    assert status(f"/{token}/") == status(f"/{token}") == 200
    for path in "/", "/index.html", f"/{token[:-1]}/", f"/?{token}":
        assert status(path) == 403
        with socket.create_connection(("127.0.0.1", port)) as own, pytest.raises(InvalidStatus, match="403"):
            connect(f"ws://127.0.0.1:{port}{path}", sock=own)


@pytest.mark.slow
def test_the_page_takes_its_token_to_the_websocket(open_viewer, page, tiny_run):
    open_viewer.show(fitted_of(tiny_run))
    page.goto(open_viewer.url.replace("0.0.0.0", "127.0.0.1"))
    expect(page.get_by_text("Lengths are in mm")).to_be_visible()
    page.reload()
    expect(page.get_by_text("Lengths are in mm")).to_be_visible()


def test_a_busy_port_gives_way_to_the_next(viewer):
    port = int(viewer.url.rpartition(":")[2])
    with closing(ViewerServer(port=port)) as other:
        assert port < int(other.url.rpartition(":")[2]) < port + 100


def test_a_bad_port_is_named(endo4d, tiny_run):
    endo4d("view", tiny_run.folder, "--port", 70000, fails="--port")
