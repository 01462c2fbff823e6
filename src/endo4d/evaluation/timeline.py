"""Describe the windows and gaps into which `fit` would split a recording, for `endo4d inspect`."""

from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate, groupby

import numpy as np
from jaxtyping import Float

from endo4d.estimate.screening.survey import Survey
from endo4d.evaluation.options import EVALUATION
from endo4d.pipeline import costs
from endo4d.pipeline.windows import Frames, describe_gap, get_frame_motions, measure_view_change, split_into_windows
from endo4d.runs.record import Gap
from endo4d.train.config import WindowConfig


@dataclass(frozen=True, eq=False)
class FitTimeline:
    """The plan of a fit, and its description in words."""

    frames: Frames
    seconds: Float[np.ndarray, " frame"] | None
    survey: Survey
    """The survey of the recording: its unusable frames, shot changes and motion."""
    config: WindowConfig

    @cached_property
    def _split(self) -> tuple[list[Frames], list[Gap]]:
        return split_into_windows(self.frames, self.survey, self.config)

    @property
    def windows(self) -> list[Frames]:
        """The frames of each window."""
        return self._split[0]

    @property
    def gaps(self) -> list[Gap]:
        """The stretches of frames that would not be fitted."""
        return self._split[1]

    @property
    def shot_changes(self) -> Frames:
        """The first frame after each shot change."""
        return self.frames[self.survey.indices[self.survey.shot_changes]]

    @cached_property
    def _view_changes(self) -> list[float]:
        """For each window, the largest fraction of its first view that is ever out of the image."""
        motions = get_frame_motions(self.frames, self.survey)
        steps = (motions[self.frames.searchsorted(window[1:])] for window in self.windows)
        return [
            max(map(measure_view_change, accumulate(each, lambda since, step: step @ since)), default=0)
            for each in steps
        ]

    def clock(self, frame: int) -> str:
        """Return the frame's time in the source as minutes and seconds, or "" without a frame rate."""
        if self.seconds is None:
            return ""
        minutes, seconds = divmod(round(float(self.seconds[self.frames.searchsorted(frame)]), 1), 60)
        return f"{minutes:.0f}:{seconds:04.1f}"

    def facts(self) -> dict[str, str]:
        """Return the lines that describe the recording, its windows and its gaps, by heading."""
        frames = self.frames
        whole = f"{_format_count(len(frames), 'frame')}, at positions {frames[0]} to {frames[-1]}"
        if self.seconds is not None:
            whole += f" ({self.clock(frames[0])} to {self.clock(frames[-1])})"
        facts = {
            "Recording": f"{whole}, fitted in {_format_count(len(self.windows), 'window')}",
            "Timeline": self._format_lines(),
        }
        if self.gaps:
            unfitted = len(frames) - len(np.unique(np.concatenate(self.windows)))
            facts["Not fitted"] = (
                f"{_format_count(unfitted, 'frame')} ({unfitted / len(frames):.0%}), "
                f"in {_format_count(len(self.gaps), 'gap')}"
            )
        return facts | {"To overrule": "--keep A:B fits frames that look unusable, and --skip A:B leaves frames out"}

    def fit_time(self, pixels: int, tools: str) -> str:
        """Estimate each preset's time, in words, for frames of this many `pixels` and the tool finder named `tools`."""
        windows = [
            (len(each), gone > EVALUATION.inspection.min_moving_view_fraction)
            for each, gone in zip(self.windows, self._view_changes, strict=True)
        ]
        times = (
            f"{_format_duration(costs.estimate_fit_seconds(preset, windows, pixels, tools))} with --preset {preset}"
            for preset in costs.FRAME_SECONDS
        )
        return f"roughly {', or '.join(times)}, on {costs.HARDWARE}; it may be half or twice that"

    def _format_lines(self) -> str:
        """Return a line for each window, gap and overruled gap, in order of time."""
        rows = [
            (window[0], f"window {number}", f"frames {window[0]} to {window[-1]}{self._explain_window_end(number - 1)}")
            for number, window in enumerate(self.windows, 1)
        ]
        rows += [(gap.start, "gap", describe_gap(gap)) for gap in self.gaps]
        rows += [(gap.start, "kept", f"{gap}, but fitted by --keep") for gap in self._find_overruled_gaps()]
        width = max(len(name) for _, name, _ in rows)
        return "\n".join(
            "  ".join(filter(None, [self.clock(frame), name.ljust(width), words]))
            for frame, name, words in sorted(rows, key=lambda row: row[0])
        )

    def _explain_window_end(self, index: int) -> str:
        if index + 1 == len(self.windows):
            return ""
        if self.windows[index + 1][0] > self.windows[index][-1]:
            return ", until a shot change: tracks and the camera's path do not carry on"
        if self._view_changes[index] > self.config.new_view:
            return ", until the view has changed"
        return f", since a window holds up to {self.config.frames} frames"

    def _find_overruled_gaps(self) -> list[Gap]:
        """Return the stretches that look unusable, but that `--keep` has fitted all the same."""
        if self.survey.overruled is None:
            return []
        marked = zip(self.survey.overruled, self.frames[self.survey.indices], strict=True)
        runs = ((fault, [frame for _, frame in run]) for fault, run in groupby(marked, lambda each: each[0]))
        return [Gap(start=frames[0], stop=frames[-1] + 1, reason=fault) for fault, frames in runs if fault]


def _format_count(count: int, noun: str) -> str:
    return f"{count} {noun}{'s' * (count != 1)}"


def _format_duration(seconds: float) -> str:
    if seconds < 55:
        return f"{round(seconds, -1):.0f} s"
    if seconds < 5400:
        return f"{seconds / 60 if seconds < 900 else 5 * round(seconds / 300):.0f} min"
    return f"{seconds / 3600:.0f} h"
