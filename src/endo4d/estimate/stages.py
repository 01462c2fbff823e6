"""From a clip as read to one that can be fitted. Every estimate is made from training frames alone."""

from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from jaxtyping import Bool, Float, Int

from endo4d.data.clip import DecodedClip, is_held_out
from endo4d.data.options import ReadOptions
from endo4d.errors import NothingToFit
from endo4d.estimate.depth.alignment import through_the_bundle
from endo4d.estimate.depth.stage import with_depth
from endo4d.estimate.masks.stage import with_tools_masked
from endo4d.estimate.poses.between import poses_at
from endo4d.estimate.poses.bundle import Poses
from endo4d.estimate.poses.camera_path import estimate_path, without_jitter
from endo4d.estimate.poses.colmap import with_colmaps_poses
from endo4d.estimate.screening.aperture import field_of_view
from endo4d.estimate.screening.checks import depth_warnings, pose_warnings
from endo4d.estimate.screening.repeats import without_repeats
from endo4d.progress import Done, Progress, stage

_STEADIED = "; their jitter is removed"
_PRIOR_WARNING = "there is no measured depth, so the shape is a guess and the scale is unknown: lengths are relative"


@dataclass(frozen=True, eq=False)
class Prepared:
    whole: DecodedClip
    """Every frame, as read, with each repeat at its original's time."""
    training: DecodedClip
    """The frames that train, with every part."""

    @property
    def trains(self) -> Bool[np.ndarray, " frame"]:
        return np.isin(self.whole.frames, self.training.frames)

    @property
    def world_from_camera(self) -> Poses:
        return self.all_poses(self.training.world_from_camera)

    def all_poses(self, trained: Poses) -> Poses:
        """Of every frame. One that does not train takes its neighbours' pose or, if it was given one, their change."""
        whole, times, distance = self.whole, self.training.times, float(np.median(self.training.distances()))
        if not whole.has_poses or self.training.about.get("poses", "").endswith(_STEADIED):
            return poses_at(whole.times, times, trained, distance)
        if np.array_equal(trained, given := whole.world_from_camera[self.trains]):
            return whole.world_from_camera
        return whole.world_from_camera @ poses_at(whole.times, times, np.linalg.inv(given) @ trained, distance)

    def completed(self) -> DecodedClip:
        """Every frame. One that does not train takes its neighbours' masks, and has no estimated depth."""
        whole, training, (before, after, _) = self.whole, self.training, self._places()

        def of_own_time(maps: np.ndarray | None) -> np.ndarray | None:
            return None if maps is None else maps[before] * (before == after)[:, None, None]

        view = True if training.aperture is None else training.aperture
        as_given = whole.has_measured_depth
        return replace(
            training,
            color=whole.color,
            frames=whole.frames,
            seconds=whole.seconds,
            clock=whole.clock,
            world_from_camera=self.world_from_camera,
            tissue=whole.tissue & view if whole.has_masks else training.tissue[before] & training.tissue[after],
            depth=whole.depth if as_given else of_own_time(training.depth),
            confidence=whole.confidence if as_given else of_own_time(training.confidence),
        )

    def _places(self) -> tuple[Int[np.ndarray, " frame"], Int[np.ndarray, " frame"], Float[np.ndarray, " frame"]]:
        """For every frame, the training frames on either side, and how far it lies from one to the other."""
        place = np.interp(self.whole.times, self.training.times, range(len(self.training)))
        return np.floor(place).astype(int), np.ceil(place).astype(int), place % 1


def screened(source: str | Path, clip: DecodedClip, holdout: int) -> Prepared:
    """The quick stages, which `inspect` runs too: repeats, the field of view, and checks of what was given."""
    whole, trains = without_repeats(clip, is_held_out(clip.frames, holdout))
    if not trains.any():
        raise NothingToFit(
            source, "every frame repeats one that is held out", "drop --holdout, or choose other --frames"
        )
    training = whole.select(trains)
    view = field_of_view(training.color)
    if training.is_prepared:  # its masks may have been corrected by hand
        view |= training.tissue.any(0)
    if not view.all():
        training = replace(training, tissue=training.tissue & view, aperture=view)
        training = training.noting(view=f"{view.mean():.0%} of the picture; the rest is border or status bar")
    training = _with_tissue(source, training)
    return Prepared(whole, training.noting(*depth_warnings(training), *pose_warnings(training)))


def prepared(source: str | Path, start: Prepared, options: ReadOptions, report: Progress) -> Prepared:
    """The slow stages, each only if the source lacks its part."""
    training = start.training
    if not training.has_masks:
        training = _with_tissue(source, with_tools_masked(training, options, stage(report, "Finding tools")))
    elif options.tools not in (None, "none") or options.tool_points:
        training = training.noting(f"{source} has masks, so tools are not looked for; remove them to have that done")
    training = with_depth(training, options, stage(report, "Estimating depth"))
    done = stage(report, "Following the camera")
    if not training.has_poses:
        training = (with_colmaps_poses if options.poses == "colmap" else _with_poses)(training, done)
    elif options.poses:
        training = training.noting(f"{source} has poses, so --poses is ignored; remove them to have them estimated")
    elif training.camera_moves and (steady := without_jitter(training, done)) is not None:
        about = training.about.get("poses", "given") + _STEADIED
        training = replace(training, world_from_camera=steady).noting(
            "the given poses jitter, and the pictures do not, so the path is corrected", poses=about
        )
    return replace(start, training=training.noting(*[_PRIOR_WARNING] * training.depth_is_prior))


def _with_tissue(source: str | Path, clip: DecodedClip) -> DecodedClip:
    if not (keep := clip.tissue.any((1, 2))).any():
        raise NothingToFit(source, "every training frame is fully masked", "check the masks and --mask-white")
    return clip if keep.all() else clip.select(np.asarray(keep))


def _with_poses(clip: DecodedClip, done: Done) -> DecodedClip:
    path = estimate_path(clip, done)
    if path.lost:
        cause = (
            f"the camera is lost at {len(path.lost)} frames, first at {clip.frames[path.lost[0]]}, and held still there"
        )
        clip = clip.noting(f"{cause}")
    if not path.bundle:
        return clip.noting(poses="estimated: the camera is still")
    if clip.depth_is_prior and clip.depth is not None:
        clip = replace(clip, depth=through_the_bundle(clip.depth, path.bundle))
    return replace(clip, world_from_camera=path.world_from_camera).noting(poses="estimated from flow and depth")
