"""`endo4d prepare`: estimates what a source lacks, and writes it all as a clip folder.

A long source is estimated in the windows that `fit` would make of it, which `joining.py` then joins.
"""

import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np

from endo4d.data.clip import DecodedClip
from endo4d.data.images import check_window_size
from endo4d.data.layouts import prepared_writing as writing
from endo4d.data.layouts.prepared import RECORD_FILE, TRACKS_FILE, ClipRecord
from endo4d.data.recording import Recording
from endo4d.data.source import Source, SourceSpec
from endo4d.errors import NothingToFit
from endo4d.estimate.context import Context
from endo4d.estimate.screening.survey import survey
from endo4d.estimate.shape.stage import FoundFocal, apply_focal
from endo4d.estimate.stages import PreparedInputs, check_estimators, estimate_missing_inputs, screen_source
from endo4d.imaging.points import is_on_mask, sample_bilinear
from endo4d.overrides import limit_blas_threads
from endo4d.pipeline.focal import estimate_recording_focal
from endo4d.pipeline.handover import hand_over_tools
from endo4d.pipeline.joining import ClipPart, join_parts
from endo4d.pipeline.options import PIPELINE
from endo4d.pipeline.planning import detect_pose_axes, make_list_warning
from endo4d.pipeline.scratch import check_empty, fill_atomically
from endo4d.pipeline.windows import Frames, describe_gap, split_into_windows
from endo4d.progress import Progress, Warn, bind_stage, ignore_progress
from endo4d.runs.record import Gap
from endo4d.runs.seams import ScaleEvidence
from endo4d.train.config import WindowConfig

_WINDOWS = WindowConfig()


@limit_blas_threads()
def prepare_folder(source: SourceSpec, out: Path, context: Context, progress: Progress, warn: Warn) -> ClipRecord:
    """Write the source as a clip in `out`, and return its record.

    An existing clip is never replaced, since its owner may have corrected it.
    """
    check_empty(out, RECORD_FILE)
    check_estimators(context.options, context.supplied)
    recording = Recording(source, context.options, bind_stage(progress, "Checking the calibration"))
    context = replace(context, options=recording.options)
    check_window_size(recording.name, min(len(recording.frames), _WINDOWS.frames), recording.working_size)
    with fill_atomically(out, RECORD_FILE) as folder:
        if len(recording.frames) > _WINDOWS.frames or recording.keep or recording.skip:
            record = _prepare_in_windows(recording, folder, context, progress)
        else:
            opened = recording.decode_part(recording.frames)
            inputs = _estimate_inputs(recording.name, opened, context, None, progress)
            record = _write_clip_files(inputs, inputs.completed(), opened, folder, context, progress)
        record.keep, record.skip = recording.keep, recording.skip
        list(map(warn, record.warnings))
        writing.write_record(record, folder)
    return record


def _prepare_in_windows(recording: Recording, folder: Path, context: Context, progress: Progress) -> ClipRecord:
    """Prepare each window in a folder of its own, and join them. A window that cannot be prepared becomes a gap."""
    survey_done = bind_stage(progress, "Looking through the recording")
    surveyed = survey(recording, survey_done, screen=_WINDOWS.screen, by_masks=context.supplied.masks is None)
    windows, gaps = split_into_windows(recording.frames, surveyed, _WINDOWS)
    if recording.pose_axes_are_open:
        context = replace(context, options=replace(context.options, pose_axes=detect_pose_axes(recording, windows)))
        recording = Recording(recording.source, context.options)
    focal = estimate_recording_focal(recording, windows, context, bind_stage(progress, "Finding the focal length"))
    tool_prompts = hand_over_tools(recording, windows, context, progress) or [[] for _ in windows]
    parts, failures, done = (
        list[ClipPart](),
        list[NothingToFit](),
        bind_stage(progress, f"Preparing {len(windows)} windows"),
    )
    for index, (frames, prompts) in enumerate(zip(windows, tool_prompts, strict=True)):
        done(index, len(windows))
        try:
            window_context = replace(context, tool_prompts=prompts)  # a copy also drops the cached flow
            parts.append(_prepare_window(recording, frames, folder / "parts" / str(index), window_context, focal))
        except NothingToFit as error:
            failures = failures or [error]
            gaps.append(Gap(start=frames[0], stop=frames[-1] + 1, reason=error.cause))
            error.__traceback__ = None  # the traceback would keep the window's frames alive
    done(len(windows), len(windows))
    if not parts:
        raise failures[0]
    record = join_parts(parts, recording, folder, bind_stage(progress, "Joining the windows"))
    shutil.rmtree(folder / "parts")
    gaps.sort(key=lambda gap: gap.start)
    record.warnings += make_list_warning("not prepared, and masked whole", list(map(describe_gap, gaps)))
    return record


def _prepare_window(
    recording: Recording, frames: Frames, folder: Path, context: Context, focal: FoundFocal | None
) -> ClipPart:
    """Estimate one window's inputs, and write them in `folder`."""
    opened = recording.decode_part(frames)
    inputs = _estimate_inputs(recording.name, opened, context, focal, ignore_progress)
    whole, training, clip = inputs.whole, inputs.training, inputs.completed()
    folder.mkdir(parents=True)
    if clip.tracks is not None:
        np.save(folder / TRACKS_FILE, writing.rescale_tracks_to_source(clip))
    # Another window may need the right eye that this one could not use.
    record = _write_clip_files(
        inputs, replace(clip, right=whole.right, tracks=None), opened, folder, context, ignore_progress
    )
    scale_is_known = whole.has_poses and training.camera_moves
    return ClipPart(
        folder,
        record.model_copy(update={"frames": []}),
        frames,
        clip.world_from_camera,
        ScaleEvidence.of(
            training.frames,
            training.distances,
            clip.world_from_camera,
            is_prior=clip.depth_is_prior,
            is_known=scale_is_known,
        ),
        poses_were_given=whole.has_poses,
        uses_right_eye=clip.right is not None,
    )


def _estimate_inputs(
    name: str, opened: Source, context: Context, focal: FoundFocal | None, progress: Progress
) -> PreparedInputs:
    """Screen the frames, and estimate the masks, depth and poses that they lack."""
    screened = screen_source(name, opened, context)
    if focal:
        screened = replace(screened, training=apply_focal(screened.training, focal))
    inputs = estimate_missing_inputs(name, screened, context, progress, masks_covers=not screened.training.has_masks)
    if context.supplied.flow is not None and inputs.training.tracks is None:
        inputs = replace(inputs, training=_chain_flow_into_tracks(inputs.training, context, progress))
    return inputs


def _write_clip_files(
    inputs: PreparedInputs, clip: DecodedClip, opened: Source, folder: Path, context: Context, progress: Progress
) -> ClipRecord:
    """Write the clip's files, and return its record, which the caller writes."""
    original, done = inputs.whole, bind_stage(progress, "Writing the clip")
    given = {
        "masks": original.has_masks,
        "poses": original.has_poses,
        "depth": original.has_measured_depth or bool(original.baseline),
    }
    given["tracks"] = inputs.training.tracks is None
    writing.write_files(clip, opened.colors(range(len(clip))), folder, lambda count: done(count, len(clip)))
    return writing.make_clip_record(
        clip, context.options.holdout, [part for part, is_given in given.items() if not is_given]
    )


def _chain_flow_into_tracks(clip: DecodedClip, context: Context, progress: Progress) -> DecodedClip:
    """Return the clip with point tracks chained from the caller's flow, which is itself too large to store."""
    size, done = (clip.lens.width, clip.lens.height), bind_stage(progress, "Following the tissue")
    step = max(round(max(size) / PIPELINE.flow_tracks_across), 2)
    grid = clip.lens.pixel_grid()[step // 2 :: step, step // 2 :: step].reshape(-1, 2)
    firsts = range(0, max(len(clip) - 1, 1), PIPELINE.flow_track_frames)
    tracks = np.full((len(clip), len(firsts), len(grid), 2), np.nan, np.float32)
    for batch, first in enumerate(firsts):
        pixels = grid
        for index in range(first, min(first + PIPELINE.flow_track_frames + 1, len(clip))):
            pixels = (
                pixels + sample_bilinear(context.flow.between(clip, index - 1, index), pixels)
                if index > first
                else pixels
            )
            tracks[index, batch] = pixels = np.where(
                is_on_mask(clip.tissue[index], pixels)[:, None], pixels, np.float32(np.nan)
            )
            done(index + 1, len(clip))
    tracks = tracks[:, np.isfinite(tracks[..., 0]).any(0)]
    return replace(clip, tracks=tracks).with_notes(tracks="chained from the caller's flow")
