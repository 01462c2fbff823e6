"""Find a run's instruments in its source video, and derive their poses and the run's scale.

This runs on demand, for `--tool-width` and the tools export, and never during a fit.
"""

from collections.abc import Iterable, Iterator
from functools import cached_property

import cv2
import numpy as np
from jaxtyping import UInt8

from endo4d.backends.threads import map_in_parallel
from endo4d.data.recording import Recording
from endo4d.data.source import SourceSpec
from endo4d.errors import Endo4dError
from endo4d.geometry.camera import Camera
from endo4d.geometry.timeline import pick_evenly
from endo4d.imaging.legends import RgbImage
from endo4d.imaging.sampling import downsample, limit_size
from endo4d.measurement.tools.choices import ToolChoices
from endo4d.measurement.tools.contacts import SampledFlow
from endo4d.measurement.tools.cylinders import Tool, link_outlines
from endo4d.measurement.tools.options import INSTRUMENTS
from endo4d.measurement.tools.outlines import Outline, find_outlines
from endo4d.measurement.tools.poses import ToolPose, compute_tool_poses
from endo4d.measurement.tools.scaling import fit_ruler
from endo4d.measurement.tools.stereo_width import measure_width
from endo4d.runs.fitted import FittedRun
from endo4d.runs.reopening import reopen_source
from endo4d.runs.ruler import WidthCheck


class Instruments:
    """The instruments of a run that has not been rescaled. Outlines are in pixels of the run's working size."""

    def __init__(self, run: FittedRun, choices: ToolChoices, source: SourceSpec | None) -> None:
        self.run, self._choices, self._source = run, choices, source
        self._lens = Camera(**run.record.lens.model_dump()).resized(*run.record.working_size)
        self._outlines: dict[int, list[Outline]] = {}
        self._greys: dict[int, UInt8[np.ndarray, "row col"]] = {}
        self._subject = "--tool-width" if choices.widths else run.folder

    @cached_property
    def _recording(self) -> Recording:
        if not (recording := reopen_source(self.run, self._source)):
            cause = "is gone or has no frames, and the tools' edges are measured in them"
            raise Endo4dError(self.run.record.source, cause, "give --source")
        return recording

    @cached_property
    def scaled_run(self) -> FittedRun:
        """The run in millimetres. If it has a scale already, the given widths only check that scale."""
        run, choices = self.run, self._choices
        if not choices.widths or (run.has_scale and not self.is_stereo):
            return run
        if not run.has_scale and not all(window.has_table for window in run.windows):
            cause = "needs a finished run with a table of motion"
            raise Endo4dError("--tool-width", cause, "fit it anew with --preset default or fast")
        given = choices.widths_of(self.sampled_tools)
        if not run.has_scale:
            return run.with_ruler(fit_ruler(run, given, choices.contacts, SampledFlow(run, self._greys)))
        if not (measured := {tool: found for tool in given if (found := self._measure_width(tool))}):
            raise Endo4dError("--tool-width", "the two eyes show no shaft clearly enough to check it", "drop it")
        return run.with_width_checks([WidthCheck(tool.name, given[tool], *found) for tool, found in measured.items()])

    @cached_property
    def sampled_tools(self) -> list[Tool]:
        """The tools in the frames that are sampled for the scale."""
        return self.follow(self._sampled_frames)

    @property
    def is_stereo(self) -> bool:
        """Whether the run is calibrated stereo, which can measure a shaft's width."""
        return self.run.has_scale and bool(self.run.record.baseline)

    def follow(self, frames: Iterable[float]) -> list[Tool]:
        """Return the tools in these frames. Only training frames are used, since others have no masks of their own."""
        run = self.run
        trained = np.intersect1d(list(frames), run.record.trained).astype(int).tolist()
        masked = [
            frame for frame in trained if self._get_tool_mask(frame).mean() > INSTRUMENTS.sampling.min_mask_fraction
        ]
        if not masked:
            remedy = "fit frames that show one; `endo4d inspect` and the report show the masks"
            raise Endo4dError(self._subject, "no tool is in view, or none was masked", remedy)
        new = [frame for frame in masked if frame not in self._outlines]
        found = map_in_parallel(
            self._find_outlines, zip(new, self._recording.colors(run.frames.searchsorted(new)), strict=True)
        )
        self._outlines.update(zip(new, found, strict=True))
        if not (tools := link_outlines({frame: self._outlines[frame] for frame in masked}, self._lens)):
            cause = "no tool shows a straight shaft: it is bent or hidden, or only its jaws are in view"
            remedy = "fit frames that show both its edges for the length of its width, or use --known-length"
            raise Endo4dError(self._subject, cause, remedy)
        return tools

    def place(self, frames: Iterable[float]) -> list[ToolPose]:
        """Return the tools' poses in these frames, in the world of `scaled_run`."""
        if not (self.is_stereo or self._choices.widths):
            raise Endo4dError(self.run.folder, "has no two calibrated eyes to measure a tool", "give --tool-width MM")
        frames = set(frames)
        tools = self.follow([*frames, *self._sampled_frames])  # the sampled frames fix the tools' names and ports
        return [pose for pose in compute_tool_poses(self.scaled_run, self.widths_of(tools)) if pose.frame in frames]

    def widths_of(self, tools: list[Tool]) -> dict[Tool, tuple[float, float]]:
        """Return each tool's width in millimetres and its standard deviation: as stereo measures it, or as given."""
        if self.is_stereo:
            widths = {tool: found for tool in tools if (found := self._measure_width(tool))}
        else:
            widths = {tool: (width, 0.0) for tool, width in self._choices.widths_of(tools).items()}
        if not widths:
            cause = "the two eyes show no shaft clearly enough to measure its width"
            raise Endo4dError(self.run.folder, cause, "fit the left eye alone, and give --tool-width MM")
        return widths

    @cached_property
    def _sampled_frames(self) -> list[float]:
        options = INSTRUMENTS.sampling
        run, named = self.run, [self.run.checked_time(frame) for _, frame in self._choices.contacts]
        windows = {*pick_evenly(np.arange(len(run.windows)), options.max_windows), *map(run.window_index, named)}
        count = max(options.total_frames // len(windows), options.min_frames_per_window)
        return [
            *named,
            *np.hstack([pick_evenly(np.array(run.windows[index].record.trained), count) for index in windows]),
        ]

    def _get_tool_mask(self, frame: int) -> np.ndarray:
        window = self.run.window_at(frame)
        return ~window.masks.tissue(window.model_time(frame)) & window.masks.aperture

    def _find_outlines(self, job: tuple[int, RgbImage]) -> list[Outline]:
        frame, color = job
        image = downsample(color, *self.run.record.working_size)
        if frame in self._sampled_frames:
            self._greys[frame] = downsample(
                cv2.cvtColor(image, cv2.COLOR_RGB2GRAY), *limit_size(image.shape, INSTRUMENTS.contacts.flow_side_px)
            )
        return find_outlines(image, self._get_tool_mask(frame), self.run.window_at(frame).masks.aperture)

    def _measure_width(self, tool: Tool) -> tuple[float, float] | None:
        return measure_width(tool, self._read_stereo_pairs(tool), self._lens, self.run.record.baseline or 0)

    def _read_stereo_pairs(self, tool: Tool) -> Iterator[tuple[int, RgbImage, RgbImage]]:
        """Yield indices into a sample of the tool's frames, each with the rectified left and right images."""
        from endo4d.estimate.depth.right_eye import align_right_rows  # a monocular run need not import this

        run, pairs = self.run, {}
        for index in pick_evenly(np.arange(len(tool.frames)), INSTRUMENTS.stereo.max_frames).tolist():
            frame = int(tool.frames[index])
            if (offsets := run.window_at(frame).record.provenance.right_eye) and frame - round(
                offsets.lead
            ) in run.frames:
                pairs[index] = frame, frame - round(offsets.lead), offsets
        needed = np.unique([pair[:2] for pair in pairs.values()])
        if pairs and (clip := self._recording.decode_part(needed).clip).right is not None:
            for index, (left, right, offsets) in pairs.items():
                yield (
                    index,
                    clip.color[needed.searchsorted(left)],
                    align_right_rows(clip.right[needed.searchsorted(right)], offsets),
                )
