"""Runs the estimation stages in order, from a clip as read to one that can be fitted.

`fit` and `prepare` call `screen_source` and then `estimate_missing_inputs`. Held-out frames are dropped first, so every
estimate is made from training frames alone.
"""

from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from jaxtyping import Bool, Float, Int

from endo4d.data.clip import DecodedClip, is_held_out
from endo4d.data.options import ReadOptions
from endo4d.data.pose_lag import compensate_pose_lag
from endo4d.data.source import Source
from endo4d.errors import Endo4dError, NothingToFit, check_choice
from endo4d.estimate.clip_pass import track_clip
from endo4d.estimate.context import Context
from endo4d.estimate.depth.stage import ensure_depth
from endo4d.estimate.masks.stage import MASK_ESTIMATORS, NO_TOOLS, check_model_folders, has_tool_flags, mask_tools
from endo4d.estimate.poses.bundle import Poses
from endo4d.estimate.poses.interpolation import PoseInterpolation
from endo4d.estimate.poses.stage import POSE_ESTIMATORS, estimate_poses
from endo4d.estimate.screening.aperture import find_field_of_view
from endo4d.estimate.screening.checks import collect_depth_warnings
from endo4d.estimate.screening.repeats import exclude_repeats
from endo4d.estimate.screening.round_view import RoundView, find_round_view
from endo4d.estimate.supplied import SuppliedStages
from endo4d.estimate.tracks.supplied import attach_supplied_tracks
from endo4d.overrides import return_free_memory
from endo4d.progress import Progress, bind_stage

_PRIOR_WARNING = "there is no measured depth, so the shape is a guess and the scale is unknown: lengths are relative"
_PARALLAX_WARNING = "the camera's motion gives the shape, but the scale is unknown: lengths are relative"


@dataclass(frozen=True, eq=False)
class PreparedInputs:
    """A clip as read, together with its training frames and all that has been estimated for them so far."""

    whole: DecodedClip
    """Every frame, as read. A repeated frame has the time of the frame that it repeats."""
    training: DecodedClip
    """The training frames, to which the stages add masks, depth and poses."""
    circle: RoundView | None = None
    """The training frames' field of view, if it is round."""

    @property
    def trains(self) -> Bool[np.ndarray, " frame"]:
        """Which frames of `whole` are training frames."""
        return np.isin(self.whole.frames, self.training.frames)

    @property
    def world_from_camera(self) -> Poses:
        """The pose of every frame, interpolated for those that do not train."""
        return self.all_poses(self.training.world_from_camera)

    @property
    def all_poses(self) -> PoseInterpolation:
        """The function that extends the training frames' poses to every frame."""
        whole, training = self.whole, self.training
        trusted = whole.has_poses and not training.provenance.poses_are_steadied
        given = whole.world_from_camera if trusted else None
        return PoseInterpolation(whole.times, self.trains, given, float(np.median(training.distances)))

    def without_spare_images(self) -> "PreparedInputs":
        """Return these inputs with the images of `whole` emptied, so that they can no longer be `completed`.

        If any frame does not train, `training` holds a copy of the others, which would double the clip's memory.
        """
        images = {name: getattr(self.whole, name) for name in ("color", "tissue", "depth", "confidence", "right")}
        emptied = {name: frames[:0].copy() for name, frames in images.items() if frames is not None}
        return replace(self, whole=replace(self.whole, **emptied))

    def completed(self) -> DecodedClip:
        """Return every frame, with the estimates.

        A frame that does not train has no estimated depth or tracks. Unless the source has masks, it is masked wherever
        the training frame before or after it is.
        """
        whole, training, (before, after, _) = self.whole, self.training, self._bracket_frames()

        def only_training_frames(maps: np.ndarray | None) -> np.ndarray | None:
            return None if maps is None else maps[before] * (before == after)[:, None, None]

        tracks = None
        if training.tracks is not None:
            tracks = np.where((before == after)[:, None, None], training.tracks[before], np.float32(np.nan))
        view = training.field_of_view
        if whole.has_masks and self.circle is not None:
            view = view & np.stack([self.circle.at(time) for time in whole.times])
        as_given = whole.has_measured_depth
        return replace(
            training,
            color=whole.color,
            right=None if training.right is None else whole.right,
            baseline=whole.baseline,
            frames=whole.frames,
            seconds=whole.seconds,
            clock=whole.clock,
            tracks=tracks,
            deformation=None if training.deformation is None else training.deformation[before],
            world_from_camera=self.world_from_camera,
            tissue=whole.tissue & view if whole.has_masks else training.tissue[before] & training.tissue[after],
            depth=whole.depth if as_given else only_training_frames(training.depth),
            confidence=whole.confidence if as_given else only_training_frames(training.confidence),
        )

    def _bracket_frames(
        self,
    ) -> tuple[Int[np.ndarray, " frame"], Int[np.ndarray, " frame"], Float[np.ndarray, " frame"]]:
        """Return, for every frame, the training frames before and after it, and its fraction of the way between."""
        position = np.interp(self.whole.times, self.training.times, range(len(self.training)))
        return np.floor(position).astype(int), np.ceil(position).astype(int), position % 1


def screen_clip(source: str | Path, clip: DecodedClip, holdout: int) -> PreparedInputs:
    """Run the quick stages: drop repeated and held-out frames, find the field of view, and check the given depth.

    `inspect` runs these too.
    """
    clip = replace(
        clip, world_from_camera=compensate_pose_lag(clip.world_from_camera, clip.frames, clip.provenance.pose_lag)
    )
    whole, trains = exclude_repeats(clip, is_held_out(clip.frames, holdout))
    if not trains.any():
        raise NothingToFit(
            source, "every frame repeats one that is held out", "drop --holdout, or choose other --frames"
        )
    training = whole.select(trains)
    view = find_field_of_view(training.color)
    circle = find_round_view(training.color, training.times)
    is_corrected = training.is_prepared and training.has_masks  # the user may have edited those masks
    if circle is not None:
        circles = np.stack([circle.at(time) for time in training.times])
        view &= circles.any(0)
        if not is_corrected:
            training = replace(training, tissue=training.tissue & circles)
    if is_corrected:
        view, circle = view | training.tissue.any(0), None
    if not view.all():
        training = replace(training, tissue=training.tissue & view, aperture=view)
        training = training.with_notes(view=f"{view.mean():.0%} of the image; the rest is border or status bar")
    training = _drop_fully_masked_frames(source, training)
    return PreparedInputs(whole, training.with_notes(*collect_depth_warnings(training)), circle)


def check_estimators(options: ReadOptions, supplied: SuppliedStages | None = None) -> None:
    """Raise `Endo4dError` for an unknown estimator, or an option of a stage that the caller's function replaces."""
    check_choice("--tools", options.tools, [*MASK_ESTIMATORS, NO_TOOLS])
    check_model_folders(options)
    check_choice("--poses", options.poses, POSE_ESTIMATORS)
    if supplied and supplied.masks is not None and (options.tools or options.tool_points):
        raise Endo4dError("masks", "contradicts tools and tool_points", "give one of them")
    if supplied and supplied.depth is not None and options.depth_model:
        raise Endo4dError("depth", "contradicts depth_model", "give one of them")


def screen_source(name: str, source: Source, context: Context) -> PreparedInputs:
    """Run `screen_clip` on a source, leaving out the masks or depth that the caller's functions replace."""
    supplied = context.supplied
    clip = source.without(masks=supplied.masks is not None, depth=supplied.depth is not None)
    return screen_clip(name, clip, context.options.holdout)


def estimate_missing_inputs(
    source: str | Path, start: PreparedInputs, context: Context, progress: Progress, *, masks_covers: bool = False
) -> PreparedInputs:
    """Run the slow stages (tool masks, depth, tracks, poses), each only if the source lacks its result.

    With `masks_covers`, unmasked occluders that the tracker detects are masked too, before they can bias the poses.
    """
    training = add_tool_masks(source, start, context, progress).training
    if not training.is_part:  # no other window will need them
        context.networks.release()
    return_free_memory()
    training = ensure_depth(
        attach_supplied_tracks(training, context), context, bind_stage(progress, "Estimating depth")
    )
    return_free_memory()
    finds_occluders, done = masks_covers and training.tracks is None, bind_stage(progress, "Following the tissue")
    if finds_occluders and (occluders := track_clip(training, context, done).occluders) is not None:
        training = _mask_occluders(training, occluders)
    return_free_memory()
    return replace(start, training=_estimate_camera_path(source, start.whole, training, context, progress))


def add_tool_masks(source: str | Path, start: PreparedInputs, context: Context, progress: Progress) -> PreparedInputs:
    """Mask the tools in the training frames, unless the source has masks."""
    training, options = start.training, context.options
    if not training.has_masks:
        training = _drop_fully_masked_frames(
            source, mask_tools(training, context, bind_stage(progress, "Finding tools"))
        )
    elif options.tools != NO_TOOLS and has_tool_flags(options):
        training = training.with_notes(
            f"{source} has masks, so tools are not looked for; remove them to have that done"
        )
    return replace(start, training=training)


def _mask_occluders(training: DecodedClip, occluders: Bool[np.ndarray, "frame row col"]) -> DecodedClip:
    first, last = training.frames[occluders.any((1, 2))][[0, -1]]
    note = f"something without a mask passes over the tissue between frames {first} and {last}, and is now masked"
    return replace(training, tissue=training.tissue & ~occluders).with_notes(note)


def _estimate_camera_path(
    source: str | Path, whole: DecodedClip, training: DecodedClip, context: Context, progress: Progress
) -> DecodedClip:
    """Estimate the poses that a clip with depth lacks. This may correct a depth prior, but never measured depth."""
    keeps_depth = whole.is_prepared and whole.depth is not None and context.supplied.depth is None
    done = bind_stage(progress, "Following the camera")
    training = estimate_poses(source, training, context, done, keeps_depth=keeps_depth)
    if training.depth_is_prior:
        # A prepared clip may already carry either warning.
        other_warnings = tuple(text for text in training.warnings if text not in (_PRIOR_WARNING, _PARALLAX_WARNING))
        training = replace(training, warnings=other_warnings).with_notes(
            _PRIOR_WARNING if training.depth_is_guess else _PARALLAX_WARNING
        )
    return training


def _drop_fully_masked_frames(source: str | Path, clip: DecodedClip) -> DecodedClip:
    if not (keep := clip.tissue.any((1, 2))).any():
        raise NothingToFit(source, "every training frame is fully masked", "check the masks and --mask-white")
    return clip.select(np.asarray(keep))
