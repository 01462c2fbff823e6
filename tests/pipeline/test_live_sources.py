"""Streams, devices, signals, OpenIGTLink and the live viewer. Every server is one of these tests', on loopback."""

import csv
import json
import os
import re
import signal
import socket
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager, suppress
from dataclasses import replace
from io import BytesIO
from itertools import chain, cycle, islice
from threading import Event, Thread

import av
import cv2
import numpy as np
import pytest
from browser import canvas, until
from data.test_video_codings import lose_packets
from hypothesis import given
from hypothesis import strategies as st
from live_scene import PHANTOM, frames, side_by_side, write_source
from playwright.sync_api import expect
from viewer_page import caption, marker, on_screen, press, settle
from writers import rig, save, storage, write_video

import endo4d
from endo4d.api import live_source
from endo4d.api.run import fitted_of
from endo4d.data import streams
from endo4d.data.decoding_options import DECODING
from endo4d.data.options import ReadOptions
from endo4d.export.igtl import IgtlSender
from endo4d.imaging.points import is_on_mask
from endo4d.measurement.tracking import TrackedPoints
from endo4d.viewer.marks import Marks, to_points
from pipeline.test_live import ON_TISSUE

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    return write_source(tmp_path_factory.mktemp("source"))


def to_and_fro(count):
    images = side_by_side()
    return islice(cycle(chain(images, images[-2:0:-1])), count)


def transport_stream(count):
    with av.open(data := BytesIO(), "w", "mpegts") as container:
        stream = container.add_stream("h264", 25, {"crf": "14", "tune": "zerolatency"})
        stream.codec_context.height, stream.codec_context.width = side_by_side()[0].shape[:2]
        for image in to_and_fro(count):
            container.mux(stream.encode(av.VideoFrame.from_ndarray(image, "rgb24")))
        container.mux(stream.encode())
    return data.getvalue()


@contextmanager
def serving(handle):
    """Yields a port, whose first connection `handle` gets."""
    with socket.create_server(("127.0.0.1", 0)) as server, ThreadPoolExecutor(1) as pool:
        server.settimeout(60)

        def serve():
            with server.accept()[0] as connection, suppress(ConnectionError):
                handle(connection)

        served = pool.submit(serve)
        yield server.getsockname()[1]
        served.result()


def rows_of(run):
    return list(csv.DictReader((run / "tracks.csv").open()))


def test_a_stream_drops_frames_rather_than_lag_and_survives_a_lost_signal(source, tmp_path, monkeypatch):
    monkeypatch.setitem(vars(DECODING.live), "silence_timeout_s", 1.0)
    data, over = transport_stream(60), Event()
    with serving(lambda connection: (connection.sendall(data), over.wait(60))) as port:
        with pytest.warns(UserWarning, match="signal was lost"):
            url, path = f"tcp://127.0.0.1:{port}/secret?secret=1", source.with_name("rig.yaml")
            summary = endo4d.run_live(url, tmp_path, points=[[60, 40]], calibration=path)
        over.set()
    run, rows = endo4d.Run(tmp_path), rows_of(tmp_path)
    assert summary.dropped > 0 and summary.frames + summary.dropped >= 58 and len(rows) == summary.frames
    assert (run.unit, run.frames[-1]) == ("mm", int(rows[-1]["frame"]))
    assert "secret" not in (tmp_path / "run.json").read_text()
    assert endo4d.evaluate(run)["psnr"] is None


def test_a_named_pipe_is_a_stream(tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe")
    Thread(target=pipe.write_bytes, args=[transport_stream(12)], daemon=True).start()
    summary = endo4d.run_live(pipe, tmp_path / "run")
    assert summary.frames + summary.dropped == 12 and endo4d.Run(tmp_path / "run").frames[-1] == 11


class Device:
    """What OpenCV offers of a capture device, at 10 FPS."""

    def __init__(self, name, images, sizes=((640, 480),)):
        self.name, self._images, self.is_held = name, iter(images), True
        self._sizes, self._asked, self.size = sizes, {}, (640, 480)

    def set(self, which, value):
        """As with V4L2, a size is taken once both sides are given, and then the nearest that the device has."""
        self._asked[which] = value
        if len(self._asked) == 2:
            asked = self._asked.pop(cv2.CAP_PROP_FRAME_WIDTH), self._asked.pop(cv2.CAP_PROP_FRAME_HEIGHT)
            self.size = min(self._sizes, key=lambda size: np.abs(np.subtract(size, asked)).sum())

    def get(self, which):
        return float(self.size[which == cv2.CAP_PROP_FRAME_HEIGHT])

    def isOpened(self):
        return self.name == 7

    def read(self):
        time.sleep(0.1)
        return (True, image[..., ::-1].copy()) if (image := next(self._images, None)) is not None else (False, None)

    def release(self):
        self.is_held = False


def test_a_device_may_change_its_size(endo4d_command, source, tmp_path, monkeypatch):
    images, opened = side_by_side(), []
    images[8:12] = [image[:90, :200] for image in images[8:12]]
    monkeypatch.setattr(cv2, "VideoCapture", lambda name: opened.append(Device(name, images)) or opened[-1])
    flags = "--calibration", source.with_name("rig.yaml"), "--points", source.with_name("points.csv")
    endo4d_command("live", 8, "--out", tmp_path, *flags, fails="cannot be opened")
    assert "and dropped" in endo4d_command("live", 7, "--out", tmp_path, "--frames", ":20", *flags)
    states = {int(row["frame"]): row["state"] for row in rows_of(tmp_path) if row["point"] == "early"}
    assert {state for frame, state in states.items() if 8 <= frame < 12} == {"hidden"} and states[19] == "seen"
    assert not any(device.is_held for device in opened)
    assert (
        np.abs(endo4d.Run(tmp_path).render(0).color - np.int16(frames()[0][0].color))[frames()[0][0].tissue].mean() < 4
    )


@pytest.mark.parametrize(
    ("calibrated", "stereo", "opened"),
    [
        (None, "none", (1920, 1080)),
        ((720, 576), "none", (720, 576)),
        ((640, 480), "side-by-side", (1280, 480)),
        ((960, 540), "none", (1920, 1080)),
    ],
)
def test_a_device_opens_at_the_calibrations_size_or_else_its_own(calibrated, stereo, opened, tmp_path, monkeypatch):
    sizes = (640, 480), (720, 576), (1280, 480), (1920, 1080)
    device = Device(7, [], sizes)
    device.read = lambda: (True, np.zeros((*device.size[::-1], 3), np.uint8))
    monkeypatch.setattr(cv2, "VideoCapture", lambda name: device)
    path = calibrated and str(
        storage(tmp_path / "rig.yaml", **rig(), image_width=calibrated[0], image_height=calibrated[1])
    )
    with closing(streams._read_capture_device("7", ReadOptions(calibration=path, stereo=stereo))) as arrivals:
        assert next(arrivals)[1].shape[1::-1] == opened


@pytest.mark.parametrize(("coding", "lost"), [("low delay", 10), ("low delay", 14), ("open GOP", 13), ("HEVC", 13)])
def test_after_a_lost_packet_points_are_right_or_hidden(coding, lost, tmp_path):
    points = np.array([[98.0, 30], [100, 48], [96, 66]])
    with pytest.warns(UserWarning, match="the video is damaged"):
        endo4d.run_live(lose_packets(tmp_path / "a.ts", coding, lost), tmp_path / "run", points=points, tools="none")
    seen = [row for row in rows_of(tmp_path / "run") if row["state"] == "seen"]
    assert not any(int(row["frame"]) == 15 for row in seen) and sum(row["frame"] == "39" for row in seen) == 3
    for row in seen:
        start = float(row["x"]) + 2 * int(row["frame"]), float(row["y"])
        assert np.linalg.norm(points - start, axis=1).min() < 1


def test_a_streams_damaged_frames_are_not_seen(tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe")
    content = lose_packets(tmp_path / "a.ts", "low delay", 34).read_bytes()
    Thread(target=pipe.write_bytes, args=[content], daemon=True).start()
    with pytest.warns(UserWarning, match="the video is damaged"):
        endo4d.run_live(pipe, tmp_path / "run", points=[[100, 48]], stereo="none", tools="none")
    assert [(row["frame"], row["state"]) for row in rows_of(tmp_path / "run")][-1] == ("39", "hidden")


@pytest.mark.parametrize(
    "url",
    [
        "rtsp://SECRET:SECRET@{}/stream",
        "rtsp://{}/user=admin&password=SECRET&channel=1",
        "RTMP://{}/live/SECRET",
        "http://{}/video?token=SECRET#SECRET",
        "tcp://{}/SECRET@SECRET",
        "ftp://{}/SECRET",
    ],
)
def test_no_secret_in_a_url_is_printed_or_logged(endo4d_command, url, tmp_path, caplog):
    caplog.set_level(1)
    av.logging.set_level(av.logging.DEBUG)
    try:
        with socket.socket() as held:
            held.bind(("127.0.0.1", 0))
            url = url.format(f"127.0.0.1:{held.getsockname()[1]}")
            printed = endo4d_command("live", url, "--out", tmp_path, fails=url.partition("//")[0])
    finally:
        av.logging.set_level(None)
    assert "secret" not in (printed + endo4d_command.err + caplog.text).lower()


@given(
    *[st.text("aZ9/?#@:&=;%[ ", max_size=5)] * 2, st.sampled_from(["rtsp://user:{}@host:554/a", "rtsp://host:554/{}"])
)
def test_a_secret_may_hold_any_character(before, after, url):
    assert streams.redact_url(url.format(f"{before}SECRET{after}")) in ("rtsp://host:554", "rtsp://...")


def test_a_protocol_that_pyav_lacks_is_named(endo4d_command, tmp_path, monkeypatch):
    def refuse(*arguments, **options):
        raise av.ProtocolNotFoundError(0, "Protocol not found")

    monkeypatch.setattr(av, "open", refuse)
    endo4d_command("live", "srt://127.0.0.1:0?passphrase=SECRET", "--out", tmp_path, fails="built without srt")
    assert "SECRET" not in endo4d_command.err


def test_a_folder_may_change_its_size_and_its_frames_are_not_dropped(tmp_path):
    images = [view.color[: 100 if frame == 4 else None] for frame, (view, _) in enumerate(frames()[:9])]
    save(tmp_path / "frames", "{:03}.png", images)
    summary = endo4d.run_live(tmp_path / "frames", tmp_path / "run")
    assert (summary.frames, summary.dropped, summary.unusable) == (9, 0, 1)
    assert endo4d.Run(tmp_path / "run").gaps == [(4, 5, "the frame has another size")]


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["ftp://127.0.0.1/video"], "no kind of stream"),
        (["phantom", "--send", "localhost:18944"], "is not an address"),
        (["phantom", "--send-depth"], "needs --send"),
        (["phantom", "--depth-model", "large"], "cannot run live"),
    ],
)
def test_bad_sources_and_flags_are_named(endo4d_command, arguments, cause, tmp_path):
    endo4d_command("live", *arguments, "--out", tmp_path / "run", fails=cause)
    assert not (tmp_path / "run").exists()


def test_a_port_that_nothing_listens_on_is_named(endo4d_command, tmp_path):
    with socket.socket() as held:
        held.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{held.getsockname()[1]}"
        endo4d_command("live", f"tcp://{address}", "--out", tmp_path, fails="gives no video")
        endo4d_command("live", "phantom", "--out", tmp_path, "--send", f"igtl://{address}", fails="does not answer")


@pytest.mark.slow
@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL])
def test_a_stopped_run_opens(number, source, tmp_path):
    video, run = write_video(tmp_path / "long.mkv", list(to_and_fro(400))), tmp_path / "run"
    flags = "--out", run, "--points", source.with_name("points.csv"), "--calibration", source.with_name("rig.yaml")
    with subprocess.Popen([sys.executable, "-m", "endo4d", "live", video, *flags], stderr=subprocess.PIPE) as process:
        until(lambda: (run / "tracks.csv").exists() and (run / "tracks.csv").read_text().count("\n") > 60, 120)
        process.send_signal(number)
        assert b"Traceback" not in process.communicate()[1]
    last, saved = rows_of(run)[-1], endo4d.Run(run)
    assert last["point"] == "late" and last["state"] and int(last["frame"]) < 399
    assert 0 <= int(last["frame"]) - saved.frames[-1] <= (0 if number == signal.SIGINT else 72)
    assert endo4d.track(saved, [[60, 40]], 0).state[-1] == "seen"


def messages_in(data):
    import pyigtl

    while data:
        header = pyigtl.MessageBase.parse_header(data[:58])
        message = pyigtl.MessageBase.create_message(header["message_type"])
        message.unpack(header, data[58 : 58 + header["body_size"]])
        yield message
        data = data[58 + header["body_size"] :]


def test_a_receiver_gets_points_pose_and_depth(source, tmp_path):
    received = []
    with serving(lambda connection: received.append(connection.makefile("rb").read())) as port:
        flags = {"points": source.with_name("points.csv"), "calibration": source.with_name("rig.yaml")}
        endo4d.run_live(source, tmp_path, send=f"igtl://127.0.0.1:{port}", send_depth=True, frames=(0, 10), **flags)
    last, rows = {message.device_name: message for message in messages_in(received[0])}, rows_of(tmp_path)[-2:]
    assert json.loads(last["endo4d_status"].string) == {"frame": 9, "unit": "mm", "fault": ""}
    points = last["endo4d_points"]
    assert (points.names, points.groups) == (["early", "late"], [row["state"] for row in rows])
    np.testing.assert_allclose(points.positions, [[float(row[axis]) for axis in "XYZ"] for row in rows], atol=1e-4)
    np.testing.assert_allclose(last["endo4d_camera"].matrix, np.eye(4))
    assert np.median(np.abs(last["endo4d_depth"].image[0] - frames()[9][0].depth[::2, ::2])) < 1


def test_a_receiver_that_does_not_read_holds_nothing_up():
    answer, over = endo4d.Live().step(frames()[0][0].color), Event()
    with (
        serving(lambda _: over.wait(60)) as port,
        closing(IgtlSender(f"igtl://127.0.0.1:{port}", depth=True)) as sender,
    ):
        until(lambda: [sender.send(answer) for _ in range(50)] and sender.unsent > 200)
        over.set()


@pytest.mark.slow
def test_the_viewer_follows_clicks_and_turns_the_model(page, source, tmp_path, monkeypatch):
    still, over = side_by_side()[3], Event()
    images = iter(lambda: None if over.is_set() else id(still), None)
    monkeypatch.setattr(cv2, "VideoCapture", lambda name: Device(name, (still for _ in images)))
    monkeypatch.setitem(vars(DECODING.live), "silence_timeout_s", 2.0)
    with endo4d.Viewer(port=0) as viewer, ThreadPoolExecutor(1) as pool:
        page.goto(viewer.url)
        running = pool.submit(endo4d.run_live, 7, tmp_path, viewer=viewer, calibration=source.with_name("rig.yaml"))
        try:
            expect(page.get_by_text("Lengths are in mm")).to_be_visible(timeout=60_000)
            until(lambda: canvas(page)[..., 0].mean() > 60)
            for number, pixel in enumerate(pixels := np.array([[50, 40], [70, 120]]), 1):
                page.mouse.click(*on_screen(page, pixel, (192, 160), "source"))
                expect(page.get_by_text(f"click {number}: seen")).to_be_visible(timeout=40_000)
            said = re.search(r"click 1 to click 2: ([\d.]+) ± [\d.]+ mm", page.inner_text("#reading"))
            assert float(said[1]) == pytest.approx(np.linalg.norm(np.subtract(*PHANTOM.tracks(pixels, 3)[3])), rel=0.04)
            before = canvas(page).astype(int)
            page.mouse.move(300, 300), page.mouse.down(), page.mouse.move(350, 300, steps=5), page.mouse.up()
            until(lambda: np.abs(canvas(page) - before).mean() > 15 and canvas(page)[..., 0].mean() > 30)
        finally:
            over.set()
        assert running.result().frames > 5
        assert {row["point"] for row in rows_of(tmp_path)} == {"click 1", "click 2"}
        viewer.show(endo4d.Run(tmp_path))
        expect(page.get_by_role("button", name="Play")).to_be_visible()
        expect(page.get_by_text(re.compile(r"^click 1 to click 2: "))).to_be_visible()


def test_a_live_click_lands_on_the_tissue_that_was_on_the_screen(page, source, tmp_path, monkeypatch):
    """The tissue moves on for eight frames between the press and the release."""

    def paced(feed):
        for frame in feed.frames:
            until(lambda frame=frame: frame.position <= allowed)
            yield frame

    def run_to(frame):
        nonlocal allowed
        allowed = frame
        expect(caption(page)).to_have_text(f"frame {frame}")

    allowed, opened, ends = -1, live_source.open_file_feed, PHANTOM.tracks(ON_TISSUE, 2)
    monkeypatch.setattr(live_source, "open_file_feed", lambda *args: replace(feed := opened(*args), frames=paced(feed)))
    paths = np.array([PHANTOM.camera(frame).project(now)[0] for frame, now in enumerate(ends)])
    travel = np.linalg.norm(paths[11] - paths[2], axis=1) * (
        is_on_mask(frames()[11][0].tissue, paths[11]) & is_on_mask(frames()[2][0].tissue, paths[2])
    )
    path = paths[:, travel.argmax()]
    with endo4d.Viewer(port=0) as viewer, ThreadPoolExecutor(1) as pool:
        page.goto(viewer.url)
        running = pool.submit(
            endo4d.run_live, source, tmp_path, viewer=viewer, calibration=source.with_name("rig.yaml")
        )
        try:
            run_to(2), settle(page)
            page.mouse.move(*on_screen(page, path[2], (192, 160), "source")), page.mouse.down()
            run_to(10)
            (
                page.mouse.up(),
                page.mouse.click(*on_screen(page, (30, 30), (192, 160), "source")),
                page.wait_for_timeout(500),
            )
            run_to(12)
            press(page, "Undo"), page.wait_for_timeout(500)
            run_to(14)
        finally:
            allowed = np.inf
        running.result()
    first, second = ([row for row in rows_of(tmp_path) if row["point"] == f"click {number}"] for number in (1, 2))
    start = np.array([float(first[0][axis]) for axis in "xy"])
    assert first[0]["frame"] == "11" and np.linalg.norm(start - path[11]) < 1 and travel.max() > 4
    assert [row["frame"] for row in second] == ["11", "12"] and int(first[-1]["frame"]) > 14
    expect(page.get_by_text(f"To open it again: endo4d view {tmp_path}")).to_be_visible()
    assert marker(page, "click 1", "source")
    (marks := Marks()).load(
        "tracks.csv", (tmp_path / "tracks.csv").read_bytes(), run := fitted_of(endo4d.Run(tmp_path))
    )
    assert TrackedPoints(run, to_points(marks.now.rows)).tracks().pixels[11, 0] == pytest.approx(start, abs=0.01)
