"""`endo4d inspect`: describe what was read from a source, in words and as a contact sheet, without fitting it."""

from dataclasses import dataclass, replace

import cv2
import numpy as np
from jaxtyping import Bool, Float32, UInt8

from endo4d.data.clip import DecodedClip, is_held_out
from endo4d.data.options import ReadOptions
from endo4d.data.pixels import resize_depth, resize_tissue
from endo4d.data.provenance import EyeOffsets
from endo4d.data.recording import Recording
from endo4d.data.source import SourceSpec
from endo4d.estimate.context import Context
from endo4d.estimate.depth.options import DEPTH
from endo4d.estimate.depth.stage import attach_eye_offsets
from endo4d.estimate.depth.stereo import match_single_frame
from endo4d.estimate.masks.stage import NO_TOOLS, should_find_tools
from endo4d.estimate.screening.checks import collect_pose_warnings
from endo4d.estimate.screening.survey import survey
from endo4d.estimate.shape.stage import has_clear_camera_motion
from endo4d.estimate.stages import screen_clip
from endo4d.evaluation.options import EVALUATION
from endo4d.evaluation.timeline import FitTimeline
from endo4d.evaluation.timeline_sheet import draw_timeline_sheet
from endo4d.imaging.legends import add_color_bar, add_label, apply_colormap
from endo4d.imaging.sampling import limit_size, resize
from endo4d.progress import Progress, bind_stage, ignore_progress
from endo4d.runs.shape_evidence import describe_shape_evidence
from endo4d.train.config import WindowConfig

_TILE_SIDE_PX = 320
_SECTION_GAP_PX = 16
_MASK_TINT = np.array([0, 255, 120])


@dataclass(frozen=True, eq=False)
class Inspection:
    """What `endo4d inspect` shows about a source."""

    facts: dict[str, str]
    """A line of text under each heading, such as "Frames" or "Camera"."""
    warnings: tuple[str, ...]
    sheet: UInt8[np.ndarray, "row col 3"]
    """The timeline, and under it a column for each of a few frames: the image, its mask in green, and its depth."""


def inspect_recording(source: SourceSpec, options: ReadOptions, progress: Progress = ignore_progress) -> Inspection:
    """Survey a source and describe how it would be fitted. Of several windows, only the longest is decoded whole."""
    recording, config = Recording(source, options, bind_stage(progress, "Checking the calibration")), WindowConfig()
    is_long = len(recording.frames) > config.frames
    done = bind_stage(progress if is_long else ignore_progress, "Looking through the recording")
    surveyed = survey(recording, done, screen=True, by_masks=is_long, is_short=not is_long)
    timeline = FitTimeline(recording.frames, recording.seconds, surveyed, config)
    longest = int(np.argmax([len(window) for window in timeline.windows]))
    inputs = screen_clip(recording.name, recording.decode_part(timeline.windows[longest]).clip, options.holdout)
    clip, facts = inputs.training, timeline.facts()
    if clip.right is not None:
        clip = attach_eye_offsets(clip, Context(options))
    sampled = clip.select(np.isin(range(len(clip)), clip.sample_indices(EVALUATION.inspection.sample_frames)))
    # Checking a few frames is quick. But between them a heartbeat can pass for camera motion, so a warning is
    # confirmed on all the frames.
    if collect_pose_warnings(sampled, Context()):
        clip = clip.with_notes(*collect_pose_warnings(clip, Context()))
    facts["Fit time"] = timeline.fit_time(clip.lens.width * clip.lens.height, _choose_tool_finder(clip, options))
    if len(timeline.windows) > 1:
        facts["Looked into"] = f"window {longest + 1}, the longest; depth and lengths are of frames from all over"
        sampled = _sample_all_windows(recording, timeline)
    if clip.provenance.right_eye and clip.provenance.right_eye.lead:  # matching then needs the frames around
        sampled, shown = clip, clip.sample_indices(EVALUATION.inspection.sample_frames)
    else:
        shown = np.arange(len(sampled))
    depth = None if sampled.depth is None else sampled.depth[shown]
    if depth is None and sampled.right is not None and sampled.baseline:
        depth = np.stack([match_single_frame(sampled, index)[0] for index in shown])
    sampled = sampled.select(np.isin(range(len(sampled)), shown))
    known = np.empty(0) if depth is None else depth[(depth > 0) & sampled.tissue]
    depth_range = (np.percentile(known, 1), np.percentile(known, 99)) if len(known) else None
    known_fraction = len(known) / sampled.tissue.sum()
    is_measured = clip.has_measured_depth and known_fraction > 0
    is_measured |= clip.depth is None and bool(clip.baseline) and known_fraction >= DEPTH.min_matched_fraction
    facts |= _describe_source(inputs.whole, clip)
    facts |= {"Shape": _describe_shape(clip, is_measured), "Lengths": _describe_lengths(clip, is_measured, options)}
    if depth_range:
        unit = clip.length_unit if clip.unit == "mm" else "in a relative unit"
        facts["Depth"] = (
            f"{depth_range[0]:.4g} to {depth_range[1]:.4g} {unit}, "
            f"known on {known_fraction:.0%} of the tissue; {facts['Depth']}"
        )
    size = limit_size((_TILE_SIDE_PX * clip.lens.height, _TILE_SIDE_PX * clip.lens.width), _TILE_SIDE_PX)
    columns = [
        _draw_column(
            sampled.color[i],
            sampled.tissue[i],
            None if depth is None else depth[i],
            depth_range,
            size,
            f"frame {frame}",
            clip.length_unit,
        )
        for i, frame in enumerate(sampled.frames)
    ]
    close_up, width = np.hstack(columns), EVALUATION.inspection.sample_frames * _TILE_SIDE_PX
    close_up = np.pad(close_up, ((_SECTION_GAP_PX, 0), (0, width - close_up.shape[1]), (0, 0)))
    sheet = np.vstack([draw_timeline_sheet(recording, timeline, width, facts["Fit time"]), close_up])
    return Inspection(facts, clip.warnings, sheet)


def _sample_all_windows(recording: Recording, timeline: FitTimeline) -> DecodedClip:
    """Decode a few training frames, spread evenly over all the windows."""
    fitted = np.unique(np.concatenate(timeline.windows))
    training = fitted[~is_held_out(fitted, recording.options.holdout)]
    frames = training[
        np.unique(np.linspace(0, len(training) - 1, EVALUATION.inspection.sample_frames).round().astype(int))
    ]
    return screen_clip(recording.name, recording.decode_part(frames).clip, 0).training


def _choose_tool_finder(clip: DecodedClip, options: ReadOptions) -> str:
    """Return the name of the tool finder that a fit would use."""
    if clip.has_masks or not should_find_tools(clip, options):
        return NO_TOOLS
    return options.tools or "learned"


def _describe_source(whole: DecodedClip, clip: DecodedClip) -> dict[str, str]:
    """Describe the source. `whole` has all the window's frames, and `clip` only those that would train."""
    lens, about, seconds = clip.source_lens or clip.lens, clip.about, whole.seconds
    frames = f"{len(whole)}, at positions {whole.frames[0]} to {whole.frames[-1]}; {len(clip)} would train"
    if seconds is not None and len(seconds) > 1:
        frames += f"; {np.ptp(whole.frames) / np.ptp(seconds):.4g} a second"
    travel = np.linalg.norm(np.diff(clip.world_from_camera[:, :3, 3], axis=0), axis=1).sum()
    distance = f"{travel:.4g} mm" if clip.unit == "mm" else f"{travel:.4g}"
    motion = f"the camera travels {distance}" if travel else "the camera stays in place"
    size = f"{lens.width}x{lens.height}"
    if lens is not clip.lens:
        size += f", fitted at {clip.lens.width}x{clip.lens.height}"
    masks = "none" if clip.rigid else "none, so `fit` looks for tools"
    if clip.has_masks:
        masks = f"{1 - clip.tissue.mean():.1%} of pixels are masked; {about.get('masks', 'exact')}"
    depth = about.get("depth", "exact") + (" (a prior)" if clip.depth_is_prior else "")
    stereo = "matched between the eyes" if clip.right is not None else "none, so `fit` estimates it"
    intrinsics = ", ".join(f"{name} {getattr(lens, name):.6g}" for name in ("fx", "fy", "cx", "cy"))
    facts = {
        "Format": about.get("format"),
        "Images": about.get("pictures"),
        "Frames": frames,
        "Size": size,
        "Camera": f"{intrinsics}; {about.get('camera', 'exact')}",
        "Stereo": clip.baseline and f"baseline {abs(clip.baseline):.4g} mm",
        "Poses": f"{motion}; {about.get('poses', 'exact')}" if clip.has_poses else "none, so `fit` estimates them",
        "Field of view": about.get("view", "the whole image"),
        "Masks": masks,
        "Depth": stereo if clip.depth is None else depth,
        "Points": None if clip.points is None else f"{len(clip.points)} sparse points",
    }
    return {name: text for name, text in facts.items() if text}


def _describe_shape(clip: DecodedClip, is_measured: bool) -> str:
    """Say what evidence the fit's shape would rest on. Unmasked tools are not looked for, so the fit may differ."""
    provenance = replace(clip.provenance, right_eye=None if clip.right is None else EyeOffsets())
    if clip.depth is None:  # a prepared clip whose depth was deleted has lost its parallax too
        provenance = replace(provenance, parallax=None)
    words = f"comes from {describe_shape_evidence(provenance, not is_measured)}"
    if is_measured or provenance.parallax or (clip.is_prepared and clip.depth is not None):
        return words
    if clip.right is not None and not clip.baseline:
        return f"{words}: the two eyes have no calibration"
    if clip.camera_moves or not clip.has_poses:
        unposed = replace(clip, has_poses=False, world_from_camera=np.tile(np.eye(4), (len(clip), 1, 1)))
        if has_clear_camera_motion(unposed, Context().flow):
            return "the camera moves, so it can come from parallax and the light's fall-off; `fit` says how well"
    return f"{words}: the camera is still, or the tissue's motion hides its parallax"


def _describe_lengths(clip: DecodedClip, is_measured: bool, options: ReadOptions) -> str:
    """Say which unit the fit's lengths would have, and why."""
    if is_measured and clip.unit == "mm":
        if clip.depth is None:
            why = f"the calibration puts the eyes {abs(clip.baseline or 0):.4g} mm apart"
        else:
            why = f"{'--depth-scale' if options.depth_scale else 'the source'} gives the depth's unit"
        caveat = "" if clip.length_unit == "mm" else ", but the focal length is assumed; give --calibration or --focal"
        return f"{clip.length_unit}, since {why}{caveat}"
    if is_measured:
        why = "the depth has no stated unit, or there is too little of it; --depth-scale gives a unit"
    elif clip.right is None or clip.depth is not None:
        why = "one eye without measured depth shows no scale; `measure --tool-width` or `--known-length` can set one"
    elif clip.baseline:
        why = "the eyes hardly match; check the calibration, and that the left eye comes first"
    else:
        why = "the two eyes have no calibration; give --calibration for mm"
    return f"relative, since {why}"


def _draw_column(
    color: UInt8[np.ndarray, "r c 3"],
    tissue: Bool[np.ndarray, "r c"],
    depth: Float32[np.ndarray, "r c"] | None,
    depth_range: tuple[float, float] | None,
    size: tuple[int, int],
    label: str,
    unit: str,
) -> UInt8[np.ndarray, "row col 3"]:
    """Draw one frame's column of the contact sheet: the image, its mask and, if known, its depth."""
    color = resize(color, *size)
    masked = np.where(resize_tissue(tissue, size)[..., None], color, (color + _MASK_TINT) // 2).astype(np.uint8)
    rows = [add_label(color, label), add_label(masked, "green: masked")]
    if depth is not None and depth_range:
        depth = resize_depth(depth, *size)
        tinted = cv2.addWeighted(apply_colormap(depth, *depth_range), 0.75, color, 0.25, 0) * (depth > 0)[..., None]
        rows.append(add_color_bar(add_label(tinted, "black: unknown"), *depth_range, f"depth, {unit}"))
    return np.vstack(rows)
