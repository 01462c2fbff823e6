"""`endo4d prepare`: a source as a clip folder. A long one goes through in the windows that `fit` would make of it."""

import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np

from endo4d.data.clip import DecodedClip
from endo4d.data.images import check_window
from endo4d.data.layouts import prepared_writing as writing
from endo4d.data.layouts.prepared import RECORD, TRACKS, ClipRecord
from endo4d.data.recording import Recording
from endo4d.data.source import Named, Source
from endo4d.errors import NothingToFit
from endo4d.estimate.context import Context
from endo4d.estimate.screening.survey import survey
from endo4d.estimate.shape.stage import FoundFocal, with_focal
from endo4d.estimate.stages import Prepared, check_estimators, prepared, screened_for
from endo4d.imaging.sampling import lands_on, sample
from endo4d.overrides import one_blas_thread
from endo4d.pipeline.focal import recordings_focal
from endo4d.pipeline.handover import hand_over_tools
from endo4d.pipeline.joining import ClipPart, join_parts
from endo4d.pipeline.planning import listed, one_pose_axes
from endo4d.pipeline.scratch import check_empty, filling
from endo4d.pipeline.windows import Frames, split, with_remedy
from endo4d.progress import Progress, Warn, silently, stage
from endo4d.runs.record import Gap
from endo4d.runs.seams import ScaleEvidence
from endo4d.train.config import WindowConfig

_WINDOWS = WindowConfig()
_TRACKS_ACROSS, _TRACK_FRAMES = 46, 20  # a new grid of points takes over so often, since tools and motion thin them out


@one_blas_thread()
def prepare_folder(source: Named, out: Path, context: Context, progress: Progress, warn: Warn) -> ClipRecord:
    """A clip is never replaced, since its owner may have corrected it."""
    check_empty(out, RECORD)
    check_estimators(context.options, context.supplied)
    recording = Recording(source, context.options, stage(progress, "Checking the calibration"))
    context = replace(context, options=recording.options)
    check_window(recording.name, min(len(recording.frames), _WINDOWS.frames), recording.working_size)
    with filling(out, RECORD) as folder:
        if len(recording.frames) > _WINDOWS.frames or recording.keep or recording.skip:
            record = _in_parts(recording, folder, context, progress)
        else:
            opened = recording.part(recording.frames)
            inputs = _estimated(recording.name, opened, context, None, progress)
            record = _write(inputs, inputs.completed(), opened, folder, context, progress)
        record.keep, record.skip = recording.keep, recording.skip
        list(map(warn, record.warnings))
        writing.write_record(record, folder)
    return record


def _in_parts(recording: Recording, folder: Path, context: Context, progress: Progress) -> ClipRecord:
    looked = stage(progress, "Looking through the recording")
    found = survey(recording, looked, screen=_WINDOWS.screen, by_masks=context.supplied.masks is None)
    windows, gaps = split(recording.frames, found, _WINDOWS)
    if recording.pose_axes_are_open:
        context = replace(context, options=replace(context.options, pose_axes=one_pose_axes(recording, windows)))
        recording = Recording(recording.source, context.options)
    focal = recordings_focal(recording, windows, context, stage(progress, "Finding the focal length"))
    handed = hand_over_tools(recording, windows, context, progress) or [[] for _ in windows]
    parts, failures, done = list[ClipPart](), list[NothingToFit](), stage(progress, f"Preparing {len(windows)} windows")
    for index, (frames, prompts) in enumerate(zip(windows, handed, strict=True)):
        done(index, len(windows))
        try:
            own = replace(context, tool_prompts=prompts)  # with no flow kept from the last
            parts.append(_part(recording, frames, folder / "parts" / str(index), own, focal))
        except NothingToFit as error:
            failures = failures or [error]
            gaps.append(Gap(start=frames[0], stop=frames[-1] + 1, reason=error.cause))
            error.__traceback__ = None  # which holds the window's frames
    done(len(windows), len(windows))
    if not parts:
        raise failures[0]
    record = join_parts(parts, recording, folder, stage(progress, "Joining the windows"))
    shutil.rmtree(folder / "parts")
    gaps.sort(key=lambda gap: gap.start)
    record.warnings += listed("not prepared, and masked whole", list(map(with_remedy, gaps)))
    return record


def _part(recording: Recording, frames: Frames, folder: Path, context: Context, focal: FoundFocal | None) -> ClipPart:
    opened = recording.part(frames)
    inputs = _estimated(recording.name, opened, context, focal, silently)
    whole, training, clip = inputs.whole, inputs.training, inputs.completed()
    folder.mkdir(parents=True)
    if clip.tracks is not None:
        np.save(folder / TRACKS, writing.tracks_as_stored(clip))
    # Another window may need the right eye that this one could not use.
    record = _write(inputs, replace(clip, right=whole.right, tracks=None), opened, folder, context, silently)
    is_known = whole.has_poses and training.camera_moves
    return ClipPart(
        folder,
        record.model_copy(update={"frames": []}),
        frames,
        clip.world_from_camera,
        ScaleEvidence.of(
            training.frames, training.distances, clip.world_from_camera, is_prior=clip.depth_is_prior, is_known=is_known
        ),
        poses_were_given=whole.has_poses,
        uses_right_eye=clip.right is not None,
    )


def _estimated(name: str, opened: Source, context: Context, focal: FoundFocal | None, progress: Progress) -> Prepared:
    start = screened_for(name, opened, context)
    if focal:
        start = replace(start, training=with_focal(start.training, focal))
    inputs = prepared(name, start, context, progress, masks_covers=not start.training.has_masks)
    if context.supplied.flow is not None and inputs.training.tracks is None:
        inputs = replace(inputs, training=_with_tracks_of_flow(inputs.training, context, progress))
    return inputs


def _write(
    inputs: Prepared, clip: DecodedClip, opened: Source, folder: Path, context: Context, progress: Progress
) -> ClipRecord:
    """The files of `clip`, but for the record."""
    read, done = inputs.whole, stage(progress, "Writing the clip")
    given = {"masks": read.has_masks, "poses": read.has_poses, "depth": read.has_measured_depth or bool(read.baseline)}
    given["tracks"] = inputs.training.tracks is None
    writing.write_files(clip, opened.colors(range(len(clip))), folder, lambda count: done(count, len(clip)))
    return writing.record_of(clip, context.options.holdout, [part for part, there in given.items() if not there])


def _with_tracks_of_flow(clip: DecodedClip, context: Context, progress: Progress) -> DecodedClip:
    """The caller's flow would be too large to keep, so the fit gets points that it has carried."""
    size, done = (clip.lens.width, clip.lens.height), stage(progress, "Following the tissue")
    step = max(round(max(size) / _TRACKS_ACROSS), 2)
    grid = clip.lens.pixel_grid()[step // 2 :: step, step // 2 :: step].reshape(-1, 2)
    firsts = range(0, max(len(clip) - 1, 1), _TRACK_FRAMES)
    tracks = np.full((len(clip), len(firsts), len(grid), 2), np.nan, np.float32)
    for batch, first in enumerate(firsts):
        now = grid
        for index in range(first, min(first + _TRACK_FRAMES + 1, len(clip))):
            now = now + sample(context.flow.between(clip, index - 1, index), now) if index > first else now
            tracks[index, batch] = now = np.where(lands_on(clip.tissue[index], now)[:, None], now, np.float32(np.nan))
            done(index + 1, len(clip))
    tracks = tracks[:, np.isfinite(tracks[..., 0]).any(0)]
    return replace(clip, tracks=tracks).noting(tracks="chained from the caller's flow")
