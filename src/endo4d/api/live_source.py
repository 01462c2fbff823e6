"""The public `run_live`, which feeds a file, a device or a stream to the live engine and saves the run as it grows."""

import signal
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path
from threading import Event, current_thread, main_thread
from time import perf_counter
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike

from endo4d.api.monitor import note, progress, warn
from endo4d.backends.threads import limit_opencv_threads, prefetch_items
from endo4d.data.clip import is_held_out
from endo4d.data.decode import disable_batch_decoding
from endo4d.data.feed import Feed, open_file_feed
from endo4d.data.footprint import Footprint
from endo4d.data.options import ReadOptions, checked_reading
from endo4d.data.provenance import UNIT_WORDS
from endo4d.data.source import SourceSpec
from endo4d.data.streams import is_stream, open_stream_feed
from endo4d.errors import Endo4dError
from endo4d.export.guard import check_run_folder
from endo4d.export.igtl import IgtlSender
from endo4d.export.track_file import GrowingTracks
from endo4d.measurement.points import Points
from endo4d.pipeline.live.engine import MAX_LIVE_POINTS, LiveEngine
from endo4d.pipeline.live.pacing import FrameTimer, LiveSummary
from endo4d.pipeline.live.startup import check_live_options, load_kernels
from endo4d.runs.companions import LIVE_FILES, TRACKS, seal_live
from endo4d.runs.folder import check_free

if TYPE_CHECKING:
    from endo4d.api.viewing import Viewer
    from endo4d.viewer.live import LiveDisplay


def run_live(
    source: SourceSpec | int,
    out: str | Path,
    *,
    points: str | Path | ArrayLike | None = None,
    errors: bool = False,
    send: str | None = None,
    send_depth: bool = False,
    viewer: "Viewer | None" = None,
    overwrite: bool = False,
    **reading: Any,
) -> LiveSummary:
    """Follow points and keep a model while a source's frames arrive.

    This is `endo4d live`: each flag is the keyword of the same name. `points` may also be (x, y) in the first frame.
    Ctrl-C, SIGTERM or SIGHUP ends it after the frame in hand, and it then returns as usual.
    Open the result with `Run(out)`.
    """
    out, options = Path(out), ReadOptions(**checked_reading("run_live", reading))
    check_live_options(options)
    check_free(out, resume=False, overwrite=overwrite, resumable=False)
    check_run_folder(out, Footprint.of([source], options, points), LIVE_FILES, warn, overwrite=overwrite)
    if send_depth and not send:
        raise Endo4dError("--send-depth", "needs --send", "give the receiver's address too")
    wanted = _points(points, (options.frames or (0, 0))[0] or 0)
    with ExitStack() as stack:
        sender = stack.enter_context(closing(IgtlSender(send, depth=send_depth))) if send else None
        stage = None
        if viewer:
            from endo4d.api.viewing import server_of

            stage = server_of(viewer).go_live(
                out, dict(zip(wanted.names, wanted.groups, strict=True)) if wanted else {}
            )
        stack.enter_context(limit_opencv_threads())
        if is_stream(source):
            load_kernels()  # first, or frames would pile up meanwhile
            feed = open_stream_feed(source, options)  # type: ignore[arg-type]
        else:
            feed = open_file_feed(str(source) if isinstance(source, int) else source, options)
        if wanted:
            _check_points(wanted, feed)
        load_kernels()
        stop = stack.enter_context(_stopped_by_signal())  # first, so that it lasts until all is saved
        engine = stack.enter_context(LiveEngine(feed, out, warn, overwrite=overwrite, takes_late_points=bool(stage)))
        if wanted:
            engine.add_points(wanted.names, wanted.pixels, wanted.frames)
        summary = _follow(feed, engine, (engine.folder or out) / TRACKS, errors, sender, stage, stop)
    if summary.frames:
        seal_live(out, *LIVE_FILES)
    if not summary.frames and not summary.interrupted:
        raise Endo4dError(feed.name, "ended before the first frame that was asked for", "check --frames")
    _report(summary, out, feed, sender)
    return summary


def _follow(
    feed: Feed,
    engine: LiveEngine,
    path: Path,
    errors: bool,
    sender: IgtlSender | None,
    stage: "LiveDisplay | None",
    stop: Event,
) -> LiveSummary:
    assert feed.frames
    pace, unusable, tracks, positions = FrameTimer(), 0, None, feed.positions
    with ExitStack() as stack:
        frames = prefetch_items(feed.frames, initializer=disable_batch_decoding) if positions else feed.frames
        for frame in stack.enter_context(closing(frames)):
            if stop.is_set():
                break
            if is_held_out(np.array([frame.position]), feed.options.holdout)[0]:
                continue
            started = perf_counter()
            if stage:
                stage.hand_requests_to(engine)
            engine.step(frame)
            answer = engine.answer()
            tracks = tracks or stack.enter_context(
                closing(GrowingTracks(path, errors, [feed.name, feed.options.calibration]))
            )
            tracks.add(answer, engine.warnings)
            if sender:
                sender.send(answer)
            pace.add(frame.waited + perf_counter() - started)
            unusable += bool(answer.fault)
            if stage:
                stage.show(engine.shown(answer), pace.rate, feed.dropped)
            if positions:
                progress("Following", frame.position - positions.start + 1, len(positions), None)
    return LiveSummary(pace.frames, feed.dropped, unusable, pace.rate, pace.latencies(), engine.unit, stop.is_set())


@contextmanager
def _stopped_by_signal() -> Iterator[Event]:
    """Let the frame end on Ctrl-C, a polite kill or a hang-up, so that the run and its tracks agree.

    A second Ctrl-C or kill does not wait. A hang-up always does, since a terminal that closes can send two.
    """
    stop, hang_up = Event(), getattr(signal, "SIGHUP", None)
    numbers = [signal.SIGINT, signal.SIGTERM] if current_thread() is main_thread() else []
    if numbers and hang_up and signal.getsignal(hang_up) == signal.SIG_DFL:  # under nohup it stays ignored
        numbers.append(hang_up)

    def ask_to_stop(number: int, frame: object) -> None:
        if stop.is_set() and number != hang_up:
            raise KeyboardInterrupt
        stop.set()

    before = {number: signal.signal(number, ask_to_stop) for number in numbers}
    try:
        yield stop
    finally:
        for number, handler in before.items():
            signal.signal(number, signal.SIG_DFL if handler is None else handler)


def _points(points: str | Path | ArrayLike | None, first: int) -> Points | None:
    if points is None:
        return None
    if not isinstance(points, str | Path):
        return Points.from_array(points, first, None)
    return Points.read(Path(points), MAX_LIVE_POINTS)


def _check_points(points: Points, feed: Feed) -> None:
    if len(points.names) > MAX_LIVE_POINTS:
        raise Endo4dError(
            points.subject, f"has {len(points.names):,} points, and the limit is {MAX_LIVE_POINTS:,}", "follow fewer"
        )
    points.check_within(feed.view.camera.width, feed.view.camera.height)
    first = feed.positions.start if feed.positions else (feed.options.frames or (0, 0))[0] or 0
    if (wrong := (points.frames < first) | (points.frames % 1 != 0)).any():
        cause = (
            f"point {points.names[wrong.argmax()]} is in frame {points.frames[wrong.argmax()]:g}, which will not come"
        )
        raise Endo4dError(points.subject, cause, f"give a whole frame, from {first} on")


def _report(summary: LiveSummary, out: Path, feed: Feed, sender: IgtlSender | None) -> None:
    counts = f"{summary.frames} frames"
    counts += "" if feed.positions else f", and dropped {summary.dropped},"
    pace = f"{summary.frames_per_second:.1f} FPS, 95% within {summary.latency_ms[95]:.0f} ms"
    note(f"{'Stopped after' if summary.interrupted else 'Followed'} {counts} at {pace}")
    if summary.unusable:
        warn(f"{summary.unusable} of the frames could not be used, and points are not seen in them")
    if sender and sender.unsent:
        warn(f"{sender.unsent} of the frames were not sent, because the receiver was slow or away")
    if summary.frames:
        note(f"Wrote {out} and {out / TRACKS}; lengths are {UNIT_WORDS[summary.unit]}")
