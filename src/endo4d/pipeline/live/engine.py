"""The live loop, which `Live` and `run_live` drive a frame at a time.

Each frame is screened and tracked on the caller's thread. The model is brought up to date on a helper thread. A
fault is the reason why a frame cannot be used, and a shot is a stretch without a cut, which has a tracker of its own.
"""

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
from endo4d.data.lens import StoredEye, pinhole_to_stored, propagate_std_to_stored, stored_to_pinhole
from endo4d.data.provenance import EyeOffsets, LengthUnit
from endo4d.errors import Endo4dError
from endo4d.estimate.flow.step import FrameStep
from endo4d.estimate.live.estimator import FrameEstimates, LiveEstimator, LiveRig
from endo4d.estimate.live.shared_motion import MotionAmbiguity
from endo4d.estimate.live.steps import LiveImage, LiveScreener, estimate_step
from endo4d.estimate.live.tools import BackgroundDetector
from endo4d.estimate.masks.refiner import explain_fallback
from endo4d.estimate.tracks.path_uncertainty import perturb_by_focal_error
from endo4d.estimate.tracks.states import HIDDEN, STATES, STDS_PER_INTERVAL
from endo4d.imaging.legends import RgbImage
from endo4d.imaging.sampling import downsample
from endo4d.model.growing import ModelState
from endo4d.overrides import limit_blas_threads
from endo4d.pipeline.live.answer import LiveFrame, UserPoints
from endo4d.pipeline.live.options import LIVE_PIPELINE
from endo4d.pipeline.live.recorder import LiveRecorder
from endo4d.pipeline.live.startup import choose_rig, make_first_record, reduce_for_tracking
from endo4d.progress import Warn
from endo4d.runs.folder import check_free, clear_run, lock_folder
from endo4d.runs.record import Record
from endo4d.runs.replacing import choose_destination, commit_replacement, list_replacement_warnings
from endo4d.shared_options import SHARED

OTHER_SIZE, NOT_FOLLOWED, NO_DEPTH = (
    "the frame has another size",
    "it does not follow the last frame",
    "no tissue with depth",
)

MAX_LIVE_POINTS = 20_000


@dataclass(frozen=True, eq=False)
class LiveSnapshot:
    """What the viewer needs to display one live frame."""

    answer: LiveFrame
    color: RgbImage
    model: ModelState | None
    """The model's latest state, which may be a frame behind."""
    distance: float
    """The tissue's mean depth, in the run's unit."""
    eye: StoredEye | None
    """The mapping from the pinhole image, which `color` is, back to the frame as it is stored."""


@dataclass(frozen=True, eq=False)
class _Shot:
    """The unbroken view being tracked, with its tracker, its last usable frame and its count of usable frames."""

    follower: LiveEstimator
    last: LiveImage
    count: int


class LiveEngine:
    """Tracks the user's points through the frames of a feed. Call `step` and then `answer` for each frame."""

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
        """With `out`, a run is saved there. Without it, a model is built only if `models` is true.

        `takes_late_points` keeps the most recent frames, which `add_late_point` needs.
        """
        lens = feed.view.camera
        self._feed, self._out, self._warn, self._overwrite = feed, out, warn, overwrite
        self.folder = out and choose_destination(out, resume=False, overwrite=overwrite, resumable=False)
        """The folder that is written. An old run in `out` stays until this one has ended well."""
        self._size, self._lens = (lens.width, lens.height), reduce_for_tracking(lens)
        self._working_size = feed.options.working_size(*self._size)
        self._resources = ExitStack()
        by_clock = feed.positions is None
        self._recorder = LiveRecorder(self.folder, self._working_size, by_clock=by_clock) if models or out else None
        self._detector: BackgroundDetector | None = None
        if feed.options.tools != "classical":
            self._detector = BackgroundDetector(feed.options.tool_model, is_awaited=not by_clock)
            self._resources.callback(self._detector.close)
        self._helper, self._model_update = ThreadPoolExecutor(1), Future[None]()
        self._model_update.set_result(None)
        self._deferred_update: Callable[[], None] | None = None
        self._screen, self._points = LiveScreener(), UserPoints(self._size)
        self._waiting_points: list[tuple[float, list[str], Float[np.ndarray, "n 2"]]] = []
        self._rig: LiveRig | None = None
        self._record: Record | None = None
        self._shot: _Shot | None = None
        self._unmatched_frames, self._fault, self._pose, self._distance = 0, "", np.eye(4), 1.0
        if (feed.baseline or 0) < 0:  # with swapped eyes too, the world is the true left camera's
            self._pose[0, 3] = -(feed.baseline or 0)
        self._eye, self._left_open = feed.view.stored_eye, MotionAmbiguity()
        self._frame: FedFrame | None = None
        self._followed: FrameEstimates | None = None
        self._recent: deque[tuple[int, FrameEstimates, int]] = deque(
            maxlen=LIVE_PIPELINE.max_click_lag_frames * takes_late_points
        )
        """The shot's last usable frames, each with its position in the source and its number in the shot."""
        self._warned: set[str] = set()
        self.names: set[str] = set()
        """The names of all points, whether or not they have started."""

    @property
    def unit(self) -> LengthUnit:
        return self._record.provenance.length_unit(self._record.unit) if self._record else "relative"

    @property
    def position(self) -> int | None:
        """The last frame's position in the source."""
        return self._frame.position if self._frame else None

    def add_points(self, names: list[str], pixels: Float[np.ndarray, "n 2"], frames: Float[np.ndarray, " n"]) -> None:
        """Start each point in its frame: at once if that is the last frame, or else when it comes.

        The pixels are those of the frame as it is stored.
        """
        self.names.update(names)
        pixels = stored_to_pinhole(self._eye, self._feed.view.camera, pixels)
        for frame in np.unique(frames):
            self._waiting_points.append(
                (frame, [names[k] for k in np.flatnonzero(frames == frame)], pixels[frames == frame])
            )
        self._waiting_points.sort(key=lambda batch: batch[0])
        self._start_points()

    def add_late_point(self, name: str, pixel: Float[np.ndarray, "2"], frame: int) -> None:
        """Start a point in a frame that has passed, and follow it from there to the last one."""
        since = [(followed, count) for position, followed, count in self._recent if position >= frame]
        if all(position != frame for position, _, _ in self._recent):
            raise Endo4dError(f"Frame {frame}", "is too long ago, or of another view", "click again")
        if len(self.names) >= MAX_LIVE_POINTS:
            raise Endo4dError("The run", f"has its limit of {MAX_LIVE_POINTS:,} points", "clear some")
        self.names.add(name)
        pixels = stored_to_pinhole(self._eye, self._feed.view.camera, pixel[None])
        self._points.start([name], pixels, since[0][0], np.zeros((1, 3)), since[1:])

    def remove_points(self, names: set[str]) -> None:
        """Stop following these points. Their names are not used again."""
        self._points.keep(np.array([name not in names for name in self._points.names], bool))

    @limit_blas_threads()
    def step(self, frame: FedFrame) -> None:
        """Track the next frame, and queue it for the model."""
        if self._record is None:
            self._begin(frame)
        followed, is_new_shot = self._follow(frame)
        self._frame, self._followed = frame, followed
        if followed and self._shot:
            self._pose, self._left_open = followed.camera.world_from_camera, followed.ambiguity
            self._distance = float(followed.nodes.relief.depth[::8, ::8].mean())
            self._points.advance(followed, self._shot.count)
            if is_new_shot:
                self._recent.clear()
            self._recent.append((frame.position, followed, self._shot.count))
        else:
            self._points.hold()
            self._warn_once(f"some frames cannot be used, and points are not seen in them: {self._fault}")
        self._start_points()
        if self._points.lost.any():
            self._warn_once("some points are lost at times; see their states and errors")
        for message in self._feed.warnings:
            self._warn_once(message)
        if (recorder := self._recorder) and (record := self._record):
            fault = self._fault
            if followed:
                self._defer_update(lambda: recorder.add_frame(frame, followed, is_new_shot, record))
            else:
                self._defer_update(lambda: recorder.skip_frame(frame, fault, record))

    def answer(self) -> LiveFrame:
        """Return the result for the last frame. Its errors include those of the focal length and the camera's path."""
        assert self._frame and self._record
        points, camera, eye = self._points, self._feed.view.camera.moved_to(self._pose.copy()), self._eye
        spread, focal_std, ambiguity = points.spread(camera), self._record.focal_std, self._left_open
        shared_variance = (
            perturb_by_focal_error(camera, points.positions, focal_std) - points.positions
        ) ** 2 + ambiguity.drift
        position_errors = np.sqrt(spread.position_errors() ** 2 + STDS_PER_INTERVAL**2 * shared_variance)
        return LiveFrame(
            self._frame.position,
            self._frame.seconds,
            points.names[:],
            pinhole_to_stored(eye, camera, points.pixels.copy()),
            points.positions.copy(),
            STATES[points.states],
            propagate_std_to_stored(eye, camera, points.pixels, spread.pixel_errors()),
            position_errors + ambiguity.furthest(points.positions),
            camera,
            self.unit,
            self._fault,
            self._followed,
            spread,
            focal_std,
        )

    def shown(self, answer: LiveFrame) -> LiveSnapshot:
        """Return the last frame's result, with what the viewer needs to display it."""
        assert self._frame
        return LiveSnapshot(
            answer, self._frame.color, self._recorder.state if self._recorder else None, self._distance, self._eye
        )

    @property
    def warnings(self) -> list[str]:
        return self._record.warnings if self._record else []

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: type[BaseException] | None, *error: object) -> None:
        self.close(failed=kind is not None)

    def close(self, *, failed: bool = False) -> None:
        """Save what is not yet saved. A run that has `failed` does not replace an earlier one."""
        try:
            self._flush()
            if self._out and self.folder and self._record and not failed:
                commit_replacement(self._out, self.folder)
        finally:
            list(map(self._warn, list_replacement_warnings(self._out) if self._out else ()))

    def _flush(self) -> None:
        """Finish the model's last update, save the last window, and release the folder and the detector."""
        with self._resources:
            if not self._model_update.exception():
                self._submit_update()
            self._helper.shutdown()
            for message in self._feed.warnings:
                self._warn_once(message)
            if self._frame and (late := [name for _, names, _ in self._waiting_points for name in names]):
                self._warn(f"{_list_points(late)}: never started, since the run ended first")
            if self._recorder:
                self._recorder.close(None if self._model_update.exception() else self._record)
            self._model_update.result()

    def _begin(self, frame: FedFrame) -> None:
        """Make the run's first record, and lock and clear its folder."""
        record = make_first_record(self._feed, frame, self._working_size)
        if self.folder:
            self._resources.enter_context(lock_folder(self.folder))
            check_free(self.folder, resume=False, overwrite=self._overwrite, resumable=False)
            clear_run(self.folder)
            record.write(self.folder)
        self._record = record

    def _follow(self, frame: FedFrame) -> tuple[FrameEstimates | None, bool]:
        """Return the tracked frame, or None with `_fault` set if it is unusable, and whether it starts a new shot."""
        if frame.fault or frame.color.shape[1::-1] != self._size:
            self._fault = frame.fault or OTHER_SIZE
            return None, False
        reduced, shot = LiveImage.of(downsample(frame.color, self._lens.width, self._lens.height)), self._shot
        if fault := self._screen.fault(reduced) or self._feed.check_rig(frame):
            self._fault = fault
            return None, False
        step = estimate_step(shot.last, reduced) if shot else None
        if (
            shot
            and not step
            and shot.count >= LIVE_PIPELINE.settled_shot_frames
            and self._unmatched_frames < LIVE_PIPELINE.max_unmatched_frames
        ):
            self._fault, self._unmatched_frames = NOT_FOLLOWED, self._unmatched_frames + 1
            return None, False
        follower, followed = self._advance_tracker(frame, reduced.color, step)
        if not followed:
            self._fault = NO_DEPTH
            return None, False
        if shot and not step:
            self._points.lose()
            self._warn_once("the view changed to another; points, and the camera's path, do not carry across that")
        self._shot = _Shot(follower, reduced, shot.count + 1 if shot and step else 1)
        self._fault, self._unmatched_frames = "", 0
        if follower.camera_is_moving:
            self._warn_once(
                "the camera moves, and motion that all tissue in view shares is taken for the camera's; the errors of "
                "X, Y, Z allow for the other reading, and --poses still says that the scope is fixed"
            )
        if follower.shared_motion.is_held:
            self._warn_once(
                "all the tissue in view moves a little and comes back, which is from now on taken for breath"
            )
        if follower.shared_motion.is_ambiguous and self._record and not self._record.provenance.shared_motion_is_open:
            self._update_provenance(shared_motion_is_open=True)
        if follower.pose_was_unclear:
            self._warn_once(
                "at times the whole view moved, but not plainly with the camera; that is taken for the tissue's "
                "motion, and the errors of X, Y, Z allow for the other reading"
            )
        if self._record and follower.tools_are_rough != self._record.provenance.tools_are_rough:
            self._update_provenance(tools_are_rough=follower.tools_are_rough)
        if self._detector and self._detector.failure:
            self._warn_once(explain_fallback(self._detector.failure))
        if follower.has_right_eye and self._shot.count % LIVE_PIPELINE.settled_shot_frames == 1:
            self._record_right_eye(follower.right_eye())
        return followed, not step

    def _advance_tracker(
        self, frame: FedFrame, color: RgbImage, step: FrameStep | None
    ) -> tuple[LiveEstimator, FrameEstimates | None]:
        """Advance the shot's tracker or, if there is no `step` from the last frame, start a new tracker.

        The first frame that succeeds decides the source of depth. If its eyes do not match, depth is guessed instead.
        """
        if self._shot and step:
            return self._shot.follower, self._shot.follower.advance(frame, color, step, self._submit_update)
        rig = self._rig or choose_rig(self._feed, frame)
        followed = (follower := LiveEstimator(rig, self._helper, self._pose, self._detector)).advance(
            frame, color, None
        )
        if not (followed or self._rig) and "stereo" in rig.depth_from:
            rig = replace(rig, depth_from="guess", baseline=None)
            if followed := (follower := LiveEstimator(rig, self._helper, self._pose, self._detector)).advance(
                frame, color, None
            ):
                self._warn_once(
                    "the eyes do not match, so the right one is not used; check the calibration and their order"
                )
        if followed and not self._rig:
            self._rig, earlier_warnings = rig, self.warnings
            self._record = make_first_record(self._feed, frame, self._working_size, rig)
            rig_warnings, self._record.warnings = self._record.warnings, earlier_warnings
            list(map(self._warn_once, rig_warnings))
        return follower, followed

    def _update_provenance(self, **changes: Any) -> None:
        assert self._record
        self._record = self._record.model_copy(update={"provenance": replace(self._record.provenance, **changes)})

    def _record_right_eye(self, offsets: EyeOffsets) -> None:
        self._update_provenance(right_eye=offsets)
        if offsets.lead and self._feed.options.right_lead is None:
            self._warn_once(
                f"the right eye is {'ahead of' if offsets.lead > 0 else 'behind'} the left, which put depth wrong "
                "where tissue moved; that is allowed for from now on, and --right-lead sets the lead from the start"
            )

    def _start_points(self) -> None:
        """Start the waiting points whose frame has come."""
        while self._waiting_points and self._frame and self._waiting_points[0][0] <= self._frame.position:
            (frame, names, pixels), count = self._waiting_points.pop(0), len(self._points.names)
            guess = self._feed.view.camera.moved_to(self._pose).unproject(pixels, np.full(len(pixels), self._distance))
            self._points.start(names, pixels, self._followed, guess)
            if not self._followed:
                self._warn(f"{_list_points(names)}: picked in a frame that cannot be used, so never followed")
            elif frame != self._frame.position:
                self._warn(
                    f"{_list_points(names)}: frame {frame:g} was not seen, so frame {self._frame.position} is the start"
                )
            elif on_tools := [names[k] for k in np.flatnonzero(self._points.states[count:] == HIDDEN)]:
                self._warn(f"{_list_points(on_tools)}: on a tool where picked, so the tissue beneath is followed")

    def _warn_once(self, message: str) -> None:
        """Give a warning once, and add it to the run's record."""
        if message not in self._warned and self._record:
            self._warned.add(message)
            self._record = self._record.model_copy(update={"warnings": [*self._record.warnings, message]})
            self._warn(message)

    def _defer_update(self, work: Callable[[], None]) -> None:
        """Hold back this frame's update of the model, after submitting any that is still held back."""
        self._submit_update()
        self._deferred_update = work

    def _submit_update(self) -> None:
        """Submit the held-back update of the model to the helper thread.

        An update is held until the next frame, because that frame's tools must be found on the same thread first.
        """
        if work := self._deferred_update:
            self._model_update.result()
            self._deferred_update, self._model_update = None, self._helper.submit(work)


def _list_points(names: list[str]) -> str:
    more = f" and {len(names) - SHARED.max_names_in_warning} more" if len(names) > SHARED.max_names_in_warning else ""
    return f"point{'s' * (len(names) > 1)} {', '.join(names[: SHARED.max_names_in_warning])}{more}"
