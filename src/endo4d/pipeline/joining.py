"""Joining windows that were prepared apart into one clip, with one world and one scale, a frame at a time."""

from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path

import numpy as np
from jaxtyping import Float, Float32

from endo4d.data.layouts import prepared_writing as writing
from endo4d.data.layouts.prepared import POINTS, ClipRecord
from endo4d.data.recording import Recording
from endo4d.estimate.poses.bundle import Poses
from endo4d.geometry.similarity import Similarity
from endo4d.pipeline.windows import Frames
from endo4d.progress import Done
from endo4d.runs.seams import ScaleEvidence, in_words, matched_scales, weakest_of


@dataclass(eq=False)
class ClipPart:
    """One window, with its images on disk."""

    folder: Path
    record: ClipRecord
    """Without its frames."""
    frames: Frames
    world_from_camera: Poses
    evidence: ScaleEvidence
    poses_were_given: bool
    uses_right_eye: bool

    def pose(self, frame: int) -> Float[np.ndarray, "4 4"]:
        return self.world_from_camera[self.frames.searchsorted(frame)]

    def holds(self, frame: int) -> bool:
        return frame in self.frames


def join_parts(parts: list[ClipPart], recording: Recording, folder: Path, done: Done) -> ClipRecord:
    """Moves their files into `folder`. A frame that none of them holds is masked whole."""
    model = next((part.record for part in parts if not part.record.depth_is_prior), parts[0].record)
    # A clip has one kind of depth, and a guess must not pass for a measurement.
    keeps = [(part.record.unit, part.record.depth_is_prior) == (model.unit, model.depth_is_prior) for part in parts]
    claims = [(not kept, part.record.parallax is not None) for part, kept in zip(parts, keeps, strict=True)]
    seams = [_seam(*pair, *pair_claims) for pair, pair_claims in zip(pairwise(parts), pairwise(claims), strict=True)]
    scales = matched_scales([part.evidence for part in parts], [_shared(*pair) for pair in pairwise(parts)])
    placements = _placements(parts, scales, [meeting for _, meeting in seams])
    owners = np.searchsorted([start for start, _ in seams], recording.frames, "right")

    kinds = {path.name for part, kept in zip(parts, keeps, strict=True) if kept for path in part.folder.iterdir()}
    kinds -= set() if any(part.uses_right_eye for part in parts) else {"right"}
    blanks = writing.BlankFrames([part.folder for part in parts], folder, kinds)

    def depth_at(frame: int, owner: int) -> Float32[np.ndarray, "row col"]:
        """Two estimates of one kind fade into each other, as the windows of a run do."""
        depth = writing.stored_depth(parts[owner].folder, frame) * np.float32(scales[owner])
        for other in owner - 1, owner + 1:
            if 0 <= other < len(parts) and claims[other] == claims[owner] and parts[other].holds(frame):
                shared = np.intersect1d(parts[owner].frames, parts[other].frames)
                later = (shared.searchsorted(frame) + 0.5) / len(shared)
                theirs = writing.stored_depth(parts[other].folder, frame) * np.float32(scales[other])
                share = np.float32(later if other > owner else 1 - later)
                depth = np.where((depth > 0) & (theirs > 0), depth + share * (theirs - depth), depth)
        return depth

    poses, pose, left_out = [], placements[0].of_poses(parts[0].world_from_camera[0]), []
    for index, (frame, owner) in enumerate(zip(recording.frames.tolist(), owners.tolist(), strict=True)):
        if (part := parts[owner]).holds(frame):
            pose, moved = placements[owner].of_poses(part.pose(frame)), set(kinds)
            if not keeps[owner]:
                moved -= {"depth", "confidence", "deformation"}
            elif model.depth_is_prior:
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
    frames = writing.frame_lines(recording.frames, recording.seconds, np.array(poses))
    return model.model_copy(update=_summary(parts, keeps) | {"frames": frames})


def _shared(before: ClipPart, after: ClipPart) -> Frames:
    trained = np.intersect1d(before.evidence.trained, after.evidence.trained)
    return trained if len(trained) else np.intersect1d(before.frames, after.frames)  # a frozen image trains once


def _seam(
    before: ClipPart, after: ClipPart, claim: tuple[bool, bool], next_claim: tuple[bool, bool]
) -> tuple[int, int | None]:
    """The first frame that belongs to `after`, and the frame at which their cameras are to agree.

    `fit` will make the same windows, and judges each as a whole. So one that is left without depth, or else one that
    has parallax, takes all that it shares with a neighbour of another kind.
    """
    if not len(trained := _shared(before, after)):
        return int(after.frames[0]), None
    if claim > next_claim:
        return int(before.frames[-1]) + 1, int(trained[-1])
    if claim < next_claim:
        return int(after.frames[0]), int(trained[0])
    return (middle := int(trained[len(trained) // 2])), middle


def _placements(parts: list[ClipPart], scales: list[float], meetings: list[int | None]) -> list[Similarity]:
    """Given poses keep their own world. Across a shot change, the path goes on from the last pose."""
    if parts[0].poses_were_given:
        return [Similarity()] * len(parts)
    placements = [Similarity(scale=scales[0])]
    for (before, after), scale, frame in zip(pairwise(parts), scales[1:], meetings, strict=True):
        last, first = (before.frames[-1], after.frames[0]) if frame is None else (frame, frame)
        placements.append(Similarity.taking(after.pose(first), placements[-1].of_poses(before.pose(last)), scale))
    return placements


def _join_points(parts: list[ClipPart], placements: list[Similarity], folder: Path) -> None:
    """The source's own are in every part."""
    pairs = list(zip(parts, placements, strict=True))[: 1 if parts[0].poses_were_given else None]
    paths = [(part.folder / POINTS, placement) for part, placement in pairs]
    if points := [placement.of_points(np.load(path)) for path, placement in paths if path.exists()]:
        np.save(folder / POINTS, np.concatenate(points))


def _summary(parts: list[ClipPart], keeps: list[bool]) -> dict[str, object]:
    records = [part.record for part, kept in zip(parts, keeps, strict=True) if kept]
    warnings = list(dict.fromkeys(text for part in parts for text in part.record.warnings))
    if dropped := [part.frames[0] for part, kept in zip(parts, keeps, strict=True) if not kept]:
        warnings.append(
            f"{len(dropped)} of {len(parts)} windows lack the others' measured depth, first that from frame "
            f"{dropped[0]}; their depth is left unknown, for `fit` to estimate"
        )
    shown = [record.parallax for record in records if record.parallax]
    return {
        "parallax": weakest_of(shown) if shown else None,
        "shared_motion_is_open": any(part.record.shared_motion_is_open for part in parts),
        "tools_are_rough": any(part.record.tools_are_rough for part in parts),
        "estimated": list(dict.fromkeys(name for part in parts for name in part.record.estimated)),
        "about": in_words([record.about for record in records]),
        "warnings": warnings,
    }
