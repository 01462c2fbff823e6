"""When graphs are captured and replayed. Those with a `backend` need a GPU."""

import gc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch

from endo4d import Run
from endo4d.backends.interface import HOST
from endo4d.backends.replay import GraphReplay

ARRAYS = {"x": np.float32([1])}


@pytest.fixture
def calls(monkeypatch):
    """What was asked of CUDA."""
    noted = []

    class Noting:
        def __init__(self, device):
            pass

        def rehearse(self, work):
            noted.append("rehearse")
            return work()

        def capture(self, work):
            noted.append("capture")
            return lambda: noted.append("replay"), work()

        def send(self, packed, to):
            to.copy_(packed)

    monkeypatch.setattr("endo4d.backends.replay.Graphs", Noting)
    return noted


@pytest.fixture
def graphed(backend):
    if not backend.graphed:
        pytest.skip("it has no graphs")
    return backend


def test_keys_that_take_turns_keep_their_graphs_and_the_stalest_goes(calls):
    replay = GraphReplay(HOST, graphed=True, kept=2)
    for key in "abab":
        replay(key, ARRAYS, len)
    calls.clear()
    for key in "bacab":
        replay(key, ARRAYS, len)
    assert calls == ["replay", "replay", "rehearse", "replay", "rehearse"]


def test_a_thread_rehearses_before_it_captures_and_replays_anothers_graph(calls):
    replay = GraphReplay(HOST, graphed=True)
    with ThreadPoolExecutor(1) as second, ThreadPoolExecutor(1) as third:
        replay(0, ARRAYS, len)
        for thread in second, second, third:
            thread.submit(replay, 0, ARRAYS, len).result()
    assert calls == ["rehearse", "rehearse", "capture", "replay", "replay"]


def test_garbage_is_not_collected_during_a_capture(calls):
    replay = GraphReplay(HOST, graphed=True)
    assert [replay(0, ARRAYS, lambda feed: gc.isenabled()) for _ in range(2)] == [True, False]
    assert gc.isenabled()


def test_a_capture_outlives_an_older_graph_that_becomes_garbage(graphed):
    older, replay = [GraphReplay(graphed.device, graphed=True)], GraphReplay(graphed.device, graphed=True)
    for _ in range(2):
        older[0](0, ARRAYS, lambda feed: feed["x"] + 1)

    def work(feed):
        if torch.cuda.is_current_stream_capturing():
            cycle = [older.pop()]
            cycle.append(cycle)
            del cycle
            assert [[] for _ in range(100_000)]  # enough to start a collection
        return feed["x"] * 2

    assert [float(replay(0, {"x": np.float32([n])}, work)) for n in range(4)] == [0, 2, 4, 6]


def test_viewers_of_several_sizes_each_get_their_own_images(graphed, tiny_run):
    there = Run(tiny_run.folder, backend=graphed.name)

    def watch(run, width):
        return np.int16([run.render(time, run.camera(time).resized(width, 30)).color for time in run.frames])

    widths = [53, 40, 40, 24]
    with ThreadPoolExecutor(len(widths)) as pool:
        seen = list(pool.map(watch, [there] * len(widths), widths))
    for images, width in zip(seen, widths, strict=True):
        assert np.abs(images - watch(tiny_run, width)).max() <= 1
