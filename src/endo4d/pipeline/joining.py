"""Joins windows that `preparing.py` estimated apart into one clip folder, with one world frame and one scale.

The files are joined a frame at a time, so memory does not grow with the recording.
"""

from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path

import numpy as np
from jaxtyping import Float, Float32

from endo4d.data.layouts import prepared_writing as writing
from endo4d.data.layouts.prepared import POINTS_FILE, ClipRecord
from endo4d.data.recording import Recording
from endo4d.estimate.poses.bundle import Poses
from endo4d.geometry.similarity import Similarity
from endo4d.pipeline.windows import Frames
from endo4d.progress import StageProgress
from endo4d.runs.seams import ScaleEvidence, match_scales, merge_abouts, merge_parallax


@dataclass(eq=False)
class ClipPart:
    """One prepared window, whose images and maps are on disk."""

    folder: Path
    record: ClipRecord
    """The window's record, with an empty list of frames."""
    frames: Frames
    world_from_camera: Poses
    evidence: ScaleEvidence
    """What the window knows of its scale, for matching that to its neighbours'."""
    poses_were_given: bool
    uses_right_eye: bool

    def pose(self, frame: int) -> Float[np.ndarray, "4 4"]:
        """Return the world-from-camera pose of one of the window's frames."""
        return self.world_from_camera[self.frames.searchsorted(frame)]

    def holds(self, frame: int) -> bool:
        """Return whether the frame is one of the window's."""
        return frame in self.frames


def join_parts(parts: list[ClipPart], recording: Recording, folder: Path, done: StageProgress) -> ClipRecord:
    """Move the parts' files into `folder`, and return the joined clip's record.

    A frame that no part holds is masked whole.
    """
    template = next((part.record for part in parts if not part.record.depth_is_prior), parts[0].record)
    # A clip has one kind of depth, and a guess must not pass for a measurement.
    keeps_depth = [
        (part.record.unit, part.record.depth_is_prior) == (template.unit, template.depth_is_prior) for part in parts
    ]
    # (has its depth dropped, has parallax): at a seam, the part that ranks higher takes all the shared frames.
    depth_ranks = [(not kept, part.record.parallax is not None) for part, kept in zip(parts, keeps_depth, strict=True)]
    seams = [
        _choose_seam(*pair, *pair_ranks)
        for pair, pair_ranks in zip(pairwise(parts), pairwise(depth_ranks), strict=True)
    ]
    scales = match_scales([part.evidence for part in parts], [_find_shared_frames(*pair) for pair in pairwise(parts)])
    placements = _place_parts(parts, scales, [joint_frame for _, joint_frame in seams])
    owners = np.searchsorted([start for start, _ in seams], recording.frames, "right")

    kinds = {path.name for part, kept in zip(parts, keeps_depth, strict=True) if kept for path in part.folder.iterdir()}
    kinds -= set() if any(part.uses_right_eye for part in parts) else {"right"}
    blanks = writing.BlankFrames([part.folder for part in parts], folder, kinds)

    def depth_at(frame: int, owner: int) -> Float32[np.ndarray, "row col"]:
        """Return a frame's scaled depth, cross-faded with a neighbour's of the same kind, as a run's windows are."""
        depth = writing.read_stored_depth(parts[owner].folder, frame) * np.float32(scales[owner])
        for other in owner - 1, owner + 1:
            if 0 <= other < len(parts) and depth_ranks[other] == depth_ranks[owner] and parts[other].holds(frame):
                shared = np.intersect1d(parts[owner].frames, parts[other].frames)
                progress = (shared.searchsorted(frame) + 0.5) / len(shared)
                other_depth = writing.read_stored_depth(parts[other].folder, frame) * np.float32(scales[other])
                weight = np.float32(progress if other > owner else 1 - progress)
                depth = np.where((depth > 0) & (other_depth > 0), depth + weight * (other_depth - depth), depth)
        return depth

    poses, pose, left_out = [], placements[0].transform_poses(parts[0].world_from_camera[0]), []
    for index, (frame, owner) in enumerate(zip(recording.frames.tolist(), owners.tolist(), strict=True)):
        if (part := parts[owner]).holds(frame):
            pose, moved = placements[owner].transform_poses(part.pose(frame)), set(kinds)
            if not keeps_depth[owner]:
                moved -= {"depth", "confidence", "deformation"}
            elif template.depth_is_prior:
                writing.write_map(folder, "depth", frame, depth_at(frame, owner))
                moved -= {"depth"}
            writing.move_frame(part.folder, folder, frame, moved)
            blanks.complete(frame)
        else:
            left_out.append(index)
        poses.append(pose)
        done(index + 1, len(recording.frames))
    for index, color in zip(left_out, recording.colors(left_out) if left_out else (), strict=True):
        writing.write_map(folder, "images", int(recording.frames[index]), color)
        blanks.complete(int(recording.frames[index]))
    _join_points(parts, placements, folder)
    writing.join_tracks([(part.frames, part.folder) for part in parts], folder)
    frames = writing.make_frame_lines(recording.frames, recording.seconds, np.array(poses))
    return template.model_copy(update=_merge_records(parts, keeps_depth) | {"frames": frames})


def _find_shared_frames(before: ClipPart, after: ClipPart) -> Frames:
    """Return the frames that both parts train on, or failing that, all the frames that they share."""
    trained = np.intersect1d(before.evidence.trained, after.evidence.trained)
    # Of a frozen image only one frame trains, so the overlap may have none that does.
    return trained if len(trained) else np.intersect1d(before.frames, after.frames)


def _choose_seam(
    before: ClipPart, after: ClipPart, rank: tuple[bool, bool], next_rank: tuple[bool, bool]
) -> tuple[int, int | None]:
    """Return the first frame that belongs to `after`, and the frame, if any, at which the two cameras must agree.

    The seam is normally in the middle of the shared frames. But `fit` will make the same windows, and judges each as a
    whole. So a part whose depth is dropped, or else one that has parallax, takes all the frames that it shares with a
    neighbour of another kind.
    """
    if not len(trained := _find_shared_frames(before, after)):
        return int(after.frames[0]), None
    if rank > next_rank:
        return int(before.frames[-1]) + 1, int(trained[-1])
    if rank < next_rank:
        return int(after.frames[0]), int(trained[0])
    return (middle := int(trained[len(trained) // 2])), middle


def _place_parts(parts: list[ClipPart], scales: list[float], joint_frames: list[int | None]) -> list[Similarity]:
    """Return the similarity that takes each part into the clip's world.

    Given poses keep their own world. Across a shot change, the path goes on from the last pose.
    """
    if parts[0].poses_were_given:
        return [Similarity()] * len(parts)
    placements = [Similarity(scale=scales[0])]
    for (before, after), scale, frame in zip(pairwise(parts), scales[1:], joint_frames, strict=True):
        last, first = (before.frames[-1], after.frames[0]) if frame is None else (frame, frame)
        placements.append(
            Similarity.from_pose_pair(after.pose(first), placements[-1].transform_poses(before.pose(last)), scale)
        )
    return placements


def _join_points(parts: list[ClipPart], placements: list[Similarity], folder: Path) -> None:
    """Write the parts' 3D points as one file. With given poses all parts hold the same points, so one is enough."""
    pairs = list(zip(parts, placements, strict=True))[: 1 if parts[0].poses_were_given else None]
    paths = [(part.folder / POINTS_FILE, placement) for part, placement in pairs]
    if points := [placement.transform_points(np.load(path)) for path, placement in paths if path.exists()]:
        np.save(folder / POINTS_FILE, np.concatenate(points))


def _merge_records(parts: list[ClipPart], keeps_depth: list[bool]) -> dict[str, object]:
    """Return the fields of the clip's record that combine those of all its parts."""
    records = [part.record for part, kept in zip(parts, keeps_depth, strict=True) if kept]
    warnings = list(dict.fromkeys(text for part in parts for text in part.record.warnings))
    if dropped := [part.frames[0] for part, kept in zip(parts, keeps_depth, strict=True) if not kept]:
        warnings.append(
            f"{len(dropped)} of {len(parts)} windows lack the others' measured depth, first that from frame "
            f"{dropped[0]}; their depth is left unknown, for `fit` to estimate"
        )
    parallaxes = [record.parallax for record in records if record.parallax]
    return {
        "parallax": merge_parallax(parallaxes) if parallaxes else None,
        "shared_motion_is_open": any(part.record.shared_motion_is_open for part in parts),
        "tools_are_rough": any(part.record.tools_are_rough for part in parts),
        "estimated": list(dict.fromkeys(name for part in parts for name in part.record.estimated)),
        "about": merge_abouts([record.about for record in records]),
        "warnings": warnings,
    }
