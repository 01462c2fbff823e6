"""A recording's windows and gaps in order, as `fit` would plan them, and in words."""

from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate, groupby

import numpy as np
from jaxtyping import Float

from endo4d.estimate.screening.survey import Survey
from endo4d.pipeline import costs
from endo4d.pipeline.windows import Frames, motions_of, share_gone, split, with_remedy
from endo4d.runs.record import Gap
from endo4d.train.config import WindowConfig

_MOVES = 0.3  # of the view, which leaves the image; tissue that beats or is pulled can seem to take a quarter


@dataclass(frozen=True, eq=False)
class FitTimeline:
    frames: Frames
    seconds: Float[np.ndarray, " frame"] | None
    found: Survey
    config: WindowConfig

    @cached_property
    def _split(self) -> tuple[list[Frames], list[Gap]]:
        return split(self.frames, self.found, self.config)

    @property
    def windows(self) -> list[Frames]:
        return self._split[0]

    @property
    def gaps(self) -> list[Gap]:
        return self._split[1]

    @property
    def shot_changes(self) -> Frames:
        """The first frame after each."""
        return self.frames[self.found.indices[self.found.shot_changes]]

    @cached_property
    def _view_changes(self) -> list[float]:
        """For each window, the most of its first view that is ever gone."""
        motions = motions_of(self.frames, self.found)
        steps = (motions[self.frames.searchsorted(window[1:])] for window in self.windows)
        return [max(map(share_gone, accumulate(each, lambda since, step: step @ since)), default=0) for each in steps]

    def clock(self, frame: int) -> str:
        """Minutes and seconds in the source; empty without a frame rate."""
        if self.seconds is None:
            return ""
        minutes, seconds = divmod(round(float(self.seconds[self.frames.searchsorted(frame)]), 1), 60)
        return f"{minutes:.0f}:{seconds:04.1f}"

    def facts(self) -> dict[str, str]:
        frames = self.frames
        whole = f"{_counted(len(frames), 'frame')}, at positions {frames[0]} to {frames[-1]}"
        if self.seconds is not None:
            whole += f" ({self.clock(frames[0])} to {self.clock(frames[-1])})"
        facts = {"Recording": f"{whole}, fitted in {_counted(len(self.windows), 'window')}", "Timeline": self._lines()}
        if self.gaps:
            lost = len(frames) - len(np.unique(np.concatenate(self.windows)))
            facts["Not fitted"] = (
                f"{_counted(lost, 'frame')} ({lost / len(frames):.0%}), in {_counted(len(self.gaps), 'gap')}"
            )
        return facts | {"To overrule": "--keep A:B fits frames that look unusable, and --skip A:B leaves frames out"}

    def fit_time(self, pixels: int, tools: str) -> str:
        """`pixels` and `tools` are as for `costs.fit_seconds`."""
        windows = [(len(each), gone > _MOVES) for each, gone in zip(self.windows, self._view_changes, strict=True)]
        times = (
            f"{_roughly(costs.fit_seconds(preset, windows, pixels, tools))} with --preset {preset}"
            for preset in costs.FRAME_SECONDS
        )
        return f"roughly {', or '.join(times)}, on {costs.HARDWARE}; it may be half or twice that"

    def _lines(self) -> str:
        rows = [
            (window[0], f"window {number}", f"frames {window[0]} to {window[-1]}{self._why_it_ends(number - 1)}")
            for number, window in enumerate(self.windows, 1)
        ]
        rows += [(gap.start, "gap", with_remedy(gap)) for gap in self.gaps]
        rows += [(gap.start, "kept", f"{gap}, but fitted by --keep") for gap in self._overruled()]
        width = max(len(name) for _, name, _ in rows)
        return "\n".join(
            "  ".join(filter(None, [self.clock(frame), name.ljust(width), words]))
            for frame, name, words in sorted(rows, key=lambda row: row[0])
        )

    def _why_it_ends(self, index: int) -> str:
        if index + 1 == len(self.windows):
            return ""
        if self.windows[index + 1][0] > self.windows[index][-1]:
            return ", until a shot change: tracks and the camera's path do not carry on"
        if self._view_changes[index] > self.config.new_view:
            return ", until the view has changed"
        return f", since a window holds up to {self.config.frames} frames"

    def _overruled(self) -> list[Gap]:
        if self.found.overruled is None:
            return []
        marked = zip(self.found.overruled, self.frames[self.found.indices], strict=True)
        runs = ((fault, [frame for _, frame in run]) for fault, run in groupby(marked, lambda each: each[0]))
        return [Gap(start=frames[0], stop=frames[-1] + 1, reason=fault) for fault, frames in runs if fault]


def _counted(count: int, noun: str) -> str:
    return f"{count} {noun}{'s' * (count != 1)}"


def _roughly(seconds: float) -> str:
    if seconds < 55:
        return f"{round(seconds, -1):.0f} s"
    if seconds < 5400:
        return f"{seconds / 60 if seconds < 900 else 5 * round(seconds / 300):.0f} min"
    return f"{seconds / 3600:.0f} h"
