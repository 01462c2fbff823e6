"""One frame in, one answer out. The model catches up on another thread."""

from collections import deque
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self

import numpy as np
from jaxtyping import Float

from endo4d.data.feed import FedFrame, Feed
from endo4d.data.lens import StoredEye, stored_errors, to_pinhole, to_stored
from endo4d.data.provenance import EyeOffsets, LengthUnit
from endo4d.errors import Endo4dError
from endo4d.estimate.flow.step import FrameStep
from endo4d.estimate.live.follower import Followed, Follower, Rig
from endo4d.estimate.live.shared_motion import OpenMotion
from endo4d.estimate.live.steps import Glimpse, Screen, step_to
from endo4d.estimate.live.tools import BackgroundDetector
from endo4d.estimate.masks.refiner import explain_fallback
from endo4d.estimate.tracks.spread import with_other_focal
from endo4d.estimate.tracks.states import HIDDEN, INTERVAL, STATES
from endo4d.imaging.legends import RgbImage
from endo4d.imaging.sampling import reduced
from endo4d.model.growing import ModelState
from endo4d.overrides import one_blas_thread
from endo4d.pipeline.live.answer import LiveFrame, UserPoints
from endo4d.pipeline.live.keeper import Keeper
from endo4d.pipeline.live.setting import first_record, rig_of, tracking_lens
from endo4d.progress import Warn
from endo4d.runs.folder import check_free, clear, locked
from endo4d.runs.record import Record
from endo4d.runs.replacing import destination, take_over, unreplaced

OTHER_SIZE, NOT_FOLLOWED, NO_DEPTH = (
    "the frame has another size",
    "it does not follow the last frame",
    "no tissue with depth",
)

MAX_LIVE_POINTS = 20_000

_PATIENCE, _SETTLED = 8, 4  # frames in which the view may come back, for a stretch of at least so many
_NAMED = 5
_LATE_FRAMES = 64  # by which a click may lag behind the tracking


@dataclass(frozen=True, eq=False)
class Shown:
    """For a viewer."""

    answer: LiveFrame
    color: RgbImage
    model: ModelState | None
    """It may be a frame behind."""
    distance: float
    """Of the tissue."""
    eye: StoredEye | None
    """`color` is the pinhole's image, and this leads back to the stored one."""


@dataclass(frozen=True, eq=False)
class _Stretch:
    follower: Follower
    last: Glimpse
    count: int


class LiveEngine:
    def __init__(
        self,
        feed: Feed,
        out: Path | None,
        warn: Warn,
        *,
        overwrite: bool = False,
        models: bool = True,
        takes_late_points: bool = False,
    ) -> None:
        """With `out` it saves a run. Without one, it builds a model only if it `models`."""
        lens = feed.view.camera
        self._feed, self._out, self._warn, self._overwrite = feed, out, warn, overwrite
        self.folder = out and destination(out, resume=False, overwrite=overwrite, resumable=False)
        """Where it writes. An old run in `out` stays until this one has ended well."""
        self._size, self._lens = (lens.width, lens.height), tracking_lens(lens)
        self._working_size = feed.options.working_size(*self._size)
        self._held = ExitStack()
        by_clock = feed.positions is None
        self._keeper = Keeper(self.folder, self._working_size, by_clock=by_clock) if models or out else None
        self._detector: BackgroundDetector | None = None
        if feed.options.tools != "classical":
            self._detector = BackgroundDetector(feed.options.tool_model, is_awaited=not by_clock)
            self._held.callback(self._detector.close)
        self._helper, self._keeping = ThreadPoolExecutor(1), Future[None]()
        self._keeping.set_result(None)
        self._to_keep: Callable[[], None] | None = None
        self._screen, self._points = Screen(), UserPoints(self._size)
        self._waiting: list[tuple[float, list[str], Float[np.ndarray, "n 2"]]] = []
        self._rig: Rig | None = None
        self._record: Record | None = None
        self._stretch: _Stretch | None = None
        self._misses, self._fault, self._pose, self._distance = 0, "", np.eye(4), 1.0
        if (feed.baseline or 0) < 0:  # with swapped eyes too, the world is the true left camera's
            self._pose[0, 3] = -(feed.baseline or 0)
        self._eye, self._left_open = feed.view.stored_eye, OpenMotion()
        self._frame: FedFrame | None = None
        self._followed: Followed | None = None
        self._recent: deque[tuple[int, Followed, int]] = deque(maxlen=_LATE_FRAMES * takes_late_points)
        """The stretch's last usable frames, each with its position and its count."""
        self._said: set[str] = set()
        self.names: set[str] = set()
        """Of all points, started or not."""

    @property
    def unit(self) -> LengthUnit:
        return self._record.provenance.length_unit(self._record.unit) if self._record else "relative"

    @property
    def position(self) -> int | None:
        """Of the last frame."""
        return self._frame.position if self._frame else None

    def add_points(self, names: list[str], pixels: Float[np.ndarray, "n 2"], frames: Float[np.ndarray, " n"]) -> None:
        """Start each in its frame: at once if that is the last one, or else when it comes. Pixels are as stored."""
        self.names.update(names)
        pixels = to_pinhole(self._eye, self._feed.view.camera, pixels)
        for frame in np.unique(frames):
            self._waiting.append((frame, [names[k] for k in np.flatnonzero(frames == frame)], pixels[frames == frame]))
        self._waiting.sort(key=lambda batch: batch[0])
        self._start_points()

    def add_late_point(self, name: str, pixel: Float[np.ndarray, "2"], frame: int) -> None:
        """Start a point in a frame that has passed, and follow it from there to the last one."""
        since = [(followed, count) for position, followed, count in self._recent if position >= frame]
        if all(position != frame for position, _, _ in self._recent):
            raise Endo4dError(f"Frame {frame}", "is too long ago, or of another view", "click again")
        if len(self.names) >= MAX_LIVE_POINTS:
            raise Endo4dError("The run", f"has its limit of {MAX_LIVE_POINTS:,} points", "clear some")
        self.names.add(name)
        pixels = to_pinhole(self._eye, self._feed.view.camera, pixel[None])
        self._points.start([name], pixels, since[0][0], np.zeros((1, 3)), since[1:])

    def remove_points(self, names: set[str]) -> None:
        """Stop following these points. Their names are not used again."""
        self._points.keep(np.array([name not in names for name in self._points.names], bool))

    @one_blas_thread()
    def step(self, frame: FedFrame) -> None:
        if self._record is None:
            self._begin(frame)
        followed, is_new = self._follow(frame)
        self._frame, self._followed = frame, followed
        if followed and self._stretch:
            self._pose, self._left_open = followed.camera.world_from_camera, followed.left_open
            self._distance = float(followed.nodes.relief.depth[::8, ::8].mean())
            self._points.advance(followed, self._stretch.count)
            if is_new:
                self._recent.clear()
            self._recent.append((frame.position, followed, self._stretch.count))
        else:
            self._points.hold()
            self._note(f"some frames cannot be used, and points are not seen in them: {self._fault}")
        self._start_points()
        if self._points.lost.any():
            self._note("some points are lost at times; see their states and errors")
        for message in self._feed.warnings:
            self._note(message)
        if (keeper := self._keeper) and (record := self._record):
            fault = self._fault
            if followed:
                self._keep_later(lambda: keeper.keep(frame, followed, is_new, record))
            else:
                self._keep_later(lambda: keeper.skip(frame, fault, record))

    def answer(self) -> LiveFrame:
        """For the last frame."""
        assert self._frame and self._record
        points, camera, eye = self._points, self._feed.view.camera.moved_to(self._pose.copy()), self._eye
        spread, focal_std, left_open = points.spread(camera), self._record.focal_std, self._left_open
        shared = (with_other_focal(camera, points.positions, focal_std) - points.positions) ** 2 + left_open.drift
        position_errors = np.sqrt(spread.position_errors() ** 2 + INTERVAL**2 * shared)
        return LiveFrame(
            self._frame.position,
            self._frame.seconds,
            points.names[:],
            to_stored(eye, camera, points.pixels.copy()),
            points.positions.copy(),
            STATES[points.states],
            stored_errors(eye, camera, points.pixels, spread.pixel_errors()),
            position_errors + left_open.furthest(points.positions),
            camera,
            self.unit,
            self._fault,
            self._followed,
            spread,
            focal_std,
        )

    def shown(self, answer: LiveFrame) -> Shown:
        assert self._frame
        return Shown(answer, self._frame.color, self._keeper.state if self._keeper else None, self._distance, self._eye)

    @property
    def warnings(self) -> list[str]:
        return self._record.warnings if self._record else []

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: type[BaseException] | None, *error: object) -> None:
        self.close(failed=kind is not None)

    def close(self, *, failed: bool = False) -> None:
        """Saves what is not yet saved. A run that `failed` replaces no other."""
        try:
            self._save_the_rest()
            if self._out and self.folder and self._record and not failed:
                take_over(self._out, self.folder)
        finally:
            list(map(self._warn, unreplaced(self._out) if self._out else ()))

    def _save_the_rest(self) -> None:
        with self._held:
            if not self._keeping.exception():
                self._catch_up()
            self._helper.shutdown()
            for message in self._feed.warnings:
                self._note(message)
            if self._frame and (late := [name for _, names, _ in self._waiting for name in names]):
                self._warn(f"{_named(late)}: never started, since the run ended first")
            if self._keeper:
                self._keeper.close(None if self._keeping.exception() else self._record)
            self._keeping.result()

    def _begin(self, frame: FedFrame) -> None:
        record = first_record(self._feed, frame, self._working_size)
        if self.folder:
            self._held.enter_context(locked(self.folder))
            check_free(self.folder, resume=False, overwrite=self._overwrite, resumable=False)
            clear(self.folder)
            record.write(self.folder)
        self._record = record

    def _follow(self, frame: FedFrame) -> tuple[Followed | None, bool]:
        """Also whether the frame starts a stretch. It sets the fault."""
        if frame.fault or frame.color.shape[1::-1] != self._size:
            self._fault = frame.fault or OTHER_SIZE
            return None, False
        glimpse, stretch = Glimpse.of(reduced(frame.color, self._lens.width, self._lens.height)), self._stretch
        if fault := self._screen.fault(glimpse) or self._feed.check_rig(frame):
            self._fault = fault
            return None, False
        step = step_to(stretch.last, glimpse) if stretch else None
        if stretch and not step and stretch.count >= _SETTLED and self._misses < _PATIENCE:
            self._fault, self._misses = NOT_FOLLOWED, self._misses + 1
            return None, False
        follower, followed = self._advanced(frame, glimpse.color, step)
        if not followed:
            self._fault = NO_DEPTH
            return None, False
        if stretch and not step:
            self._points.lose()
            self._note("the view changed to another; points, and the camera's path, do not carry across that")
        self._stretch = _Stretch(follower, glimpse, stretch.count + 1 if stretch and step else 1)
        self._fault, self._misses = "", 0
        if follower.camera_is_moving:
            self._note(
                "the camera moves, and motion that all tissue in view shares is taken for the camera's; the errors of "
                "X, Y, Z allow for the other reading, and --poses still says that the scope is fixed"
            )
        if follower.shared_motion.is_held:
            self._note("all the tissue in view moves a little and comes back, which is from now on taken for breath")
        if follower.shared_motion.is_open and self._record and not self._record.provenance.shared_motion_is_open:
            self._update_provenance(shared_motion_is_open=True)
        if follower.pose_was_unclear:
            self._note(
                "at times the whole view moved, but not plainly with the camera; that is taken for the tissue's "
                "motion, and the errors of X, Y, Z allow for the other reading"
            )
        if self._record and follower.tools_are_rough != self._record.provenance.tools_are_rough:
            self._update_provenance(tools_are_rough=follower.tools_are_rough)
        if self._detector and self._detector.failure:
            self._note(explain_fallback(self._detector.failure))
        if follower.has_right_eye and self._stretch.count % _SETTLED == 1:
            self._record_right_eye(follower.right_eye())
        return followed, not step

    def _advanced(self, frame: FedFrame, color: RgbImage, step: FrameStep | None) -> tuple[Follower, Followed | None]:
        if self._stretch and step:
            return self._stretch.follower, self._stretch.follower.advance(frame, color, step, self._catch_up)
        rig = self._rig or rig_of(self._feed, frame)
        followed = (follower := Follower(rig, self._helper, self._pose, self._detector)).advance(frame, color, None)
        if not (followed or self._rig) and "stereo" in rig.depth_from:
            rig = replace(rig, depth_from="guess", baseline=None)
            if followed := (follower := Follower(rig, self._helper, self._pose, self._detector)).advance(
                frame, color, None
            ):
                self._note("the eyes do not match, so the right one is not used; check the calibration and their order")
        if followed and not self._rig:
            self._rig, said = rig, self.warnings
            self._record = first_record(self._feed, frame, self._working_size, rig)
            own, self._record.warnings = self._record.warnings, said
            list(map(self._note, own))
        return follower, followed

    def _update_provenance(self, **changes: Any) -> None:
        assert self._record
        self._record = self._record.model_copy(update={"provenance": replace(self._record.provenance, **changes)})

    def _record_right_eye(self, offsets: EyeOffsets) -> None:
        self._update_provenance(right_eye=offsets)
        if offsets.lead and self._feed.options.right_lead is None:
            self._note(
                f"the right eye is {'ahead of' if offsets.lead > 0 else 'behind'} the left, which put depth wrong "
                "where tissue moved; that is allowed for from now on, and --right-lead sets the lead from the start"
            )

    def _start_points(self) -> None:
        while self._waiting and self._frame and self._waiting[0][0] <= self._frame.position:
            (frame, names, pixels), count = self._waiting.pop(0), len(self._points.names)
            guess = self._feed.view.camera.moved_to(self._pose).unproject(pixels, np.full(len(pixels), self._distance))
            self._points.start(names, pixels, self._followed, guess)
            if not self._followed:
                self._warn(f"{_named(names)}: picked in a frame that cannot be used, so never followed")
            elif frame != self._frame.position:
                self._warn(
                    f"{_named(names)}: frame {frame:g} was not seen, so frame {self._frame.position} is the start"
                )
            elif on_tools := [names[k] for k in np.flatnonzero(self._points.states[count:] == HIDDEN)]:
                self._warn(f"{_named(on_tools)}: on a tool where picked, so the tissue beneath is followed")

    def _note(self, message: str) -> None:
        """Once, and for the run's record too."""
        if message not in self._said and self._record:
            self._said.add(message)
            self._record = self._record.model_copy(update={"warnings": [*self._record.warnings, message]})
            self._warn(message)

    def _keep_later(self, work: Callable[[], None]) -> None:
        self._catch_up()
        self._to_keep = work

    def _catch_up(self) -> None:
        """Hands the last frame to the model. It waits for the next, whose tools must be found first."""
        if work := self._to_keep:
            self._keeping.result()
            self._to_keep, self._keeping = None, self._helper.submit(work)


def _named(names: list[str]) -> str:
    more = f" and {len(names) - _NAMED} more" if len(names) > _NAMED else ""
    return f"point{'s' * (len(names) > 1)} {', '.join(names[:_NAMED])}{more}"
