"""Read the clip folder that `endo4d prepare` writes, and that users may edit. `prepared_writing.py` writes it."""

import math
from dataclasses import replace
from pathlib import Path

import numpy as np
from jaxtyping import Float32, Int
from pydantic import BaseModel, ConfigDict, Field

from endo4d.data import pixels
from endo4d.data.clip import DecodedClip, is_held_out
from endo4d.data.footage import (
    Footage,
    MapSeries,
    StoredPoses,
    choose_pinhole,
    open_depth_maps,
    open_masks,
    open_right_images,
)
from endo4d.data.images import open_image_files
from endo4d.data.legacy import upgrade_clip_record
from endo4d.data.numbering import find_numbered_images, guess_file_name, list_image_files
from endo4d.data.optics import Calibration, Lens, compute_assumed_focal
from endo4d.data.options import ReadOptions
from endo4d.data.provenance import LengthUnit, Parallax, Provenance, Unit
from endo4d.data.rigid import make_rigid_poses
from endo4d.data.text import read_json, validate_content
from endo4d.errors import Endo4dError, check_format_version
from endo4d.geometry.camera import Intrinsics, PoseRows
from endo4d.source_flags import FrameRange

FORMAT_VERSION = 4
"""The version of clip.json. `data/legacy.py` upgrades older ones."""
RECORD_FILE = "clip.json"
POINTS_FILE = "points.npy"
TRACKS_FILE = "tracks.npy"


class FrameLine(BaseModel):
    """One frame's line in clip.json."""

    model_config = ConfigDict(extra="forbid", allow_inf_nan=False)

    position: int = Field(ge=0, lt=10**8)
    """The frame's index in the source, which also numbers its files."""
    seconds: float | None = None
    world_from_camera: PoseRows | None = None


class ClipRecord(BaseModel):
    """The content of clip.json."""

    model_config = ConfigDict(extra="forbid", allow_inf_nan=False)

    clip_format_version: int = FORMAT_VERSION
    unit: Unit
    depth_is_prior: bool
    """Whether depth/ holds an estimate with no scale, instead of measured depth."""
    lens: Intrinsics
    focal_is_assumed: bool = False
    focal_error: float | None = Field(None, gt=0)
    """The focal length's relative standard deviation, if parallax or the rig has refined an assumed one."""
    parallax: Parallax | None = None
    """How well camera motion determined monocular depth. It is dropped without depth or poses, or with another lens.

    It covers only the frames with a map in deformation/, which holds the flow that a rigid scene leaves unexplained.
    """
    baseline: float | None = None
    """The distance between the eyes; negative if the eye in right/ lies to the left."""
    shared_motion_is_open: bool = False
    """Whether the poses were estimated, and may have taken the tissue's motion for the camera's, or the reverse."""
    tools_are_rough: bool = False
    """Whether the tool finder made the masks with its small network alone, without DINOv2."""
    rigid: bool = False
    holdout: int = 0
    keep: tuple[FrameRange, ...] = ()
    skip: tuple[FrameRange, ...] = ()
    estimated: list[str] = []
    """The parts that `prepare` estimated, from all frames but those that `holdout` held out."""
    about: dict[str, str] = {}
    warnings: list[str] = []
    frames: list[FrameLine] = Field(min_length=1)

    @property
    def length_unit(self) -> LengthUnit:
        """The unit in which lengths are reported, allowing for an assumed focal length."""
        return Provenance(focal_is_assumed=self.focal_is_assumed).length_unit(self.unit)


def matches(root: Path) -> bool:
    """Return whether the folder has a clip.json that endo4d wrote."""
    return (root / RECORD_FILE).is_file() and b'"clip_format_version"' in (root / RECORD_FILE).read_bytes()


def read(root: Path, options: ReadOptions, warnings: list[str]) -> Footage:
    """Read the clip. The record's focal error and parallax are dropped if a flag or an edit has made them invalid."""
    record = _read_record(root / RECORD_FILE)
    listed = {frame.position: frame for frame in record.frames}
    requested = options.positions(max(listed) + 1)
    positions = requested[np.isin(requested, list(listed))]
    if is_held_out(positions, options.holdout).all():
        raise Endo4dError(
            root, "has no such frames to train on", f"give --frames within {min(listed)}:{max(listed) + 1}"
        )
    frames = [listed[position] for position in positions]

    def find_files(name: str) -> list[Path]:
        if name != "images" and not list_image_files(root / name):
            return []
        files = find_numbered_images(root / name, warnings)
        if missing := [position for position in positions if position not in files]:
            cause = f"has no file for frame {missing[0]} ({guess_file_name(missing[0], files)})"
            raise Endo4dError(root / name, cause, f"add that file, or take the frame out of {RECORD_FILE}")
        return [files[position] for position in positions]

    images = open_image_files(find_files("images"), range(max(listed) + 1), positions, options)
    if all(frame.seconds is not None for frame in frames):
        images = replace(images, seconds=np.array([frame.seconds for frame in frames]))
        if (np.diff(np.array(images.seconds)) <= 0).any():
            raise Endo4dError(root / RECORD_FILE, "its seconds do not rise", "correct them, or remove them all")
    lens = record.lens
    calibration = Calibration(
        root / RECORD_FILE, Lens(lens.fx, lens.fy, lens.cx, lens.cy), size=(lens.width, lens.height)
    )
    view = choose_pinhole(images, lambda: calibration, options, warnings)
    # A flag or an edit may have replaced the assumed focal length.
    same_lens = math.isclose(view.camera.fx / view.camera.width, lens.fx / lens.width, rel_tol=1e-6)
    is_focal_unchanged = math.isclose(
        view.camera.fx, compute_assumed_focal(*images.size, lens.fy / lens.fx), rel_tol=1e-6
    )
    is_focal_unchanged |= bool(same_lens and record.focal_error and not record.depth_is_prior)
    view = replace(view, baseline=record.baseline, focal_is_assumed=record.focal_is_assumed and is_focal_unchanged)
    poses = None
    if all(frame.world_from_camera for frame in frames):
        matrices = np.array([frame.world_from_camera for frame in frames])
        matrices = make_rigid_poses(matrices, positions, root / RECORD_FILE)
        poses = StoredPoses(root / RECORD_FILE, matrices, are_estimated="poses" in record.estimated)
        poses = replace(poses, leave_motion_open=record.shared_motion_is_open)

    warnings += record.warnings
    if record.estimated and options.holdout not in (0, record.holdout):
        warnings.append(
            f"{root}: its {' and '.join(record.estimated)} were estimated with frames that are now held out, "
            f"so scores may be a little too good; prepare it with --holdout {options.holdout}"
        )
    depth, confidence = open_depth_maps(find_files("depth"), images.size), find_files("confidence")
    parallax = record.parallax if depth and poses and same_lens and record.depth_is_prior else None
    return Footage(
        "prepared clip",
        images,
        view,
        poses,
        open_masks(find_files("masks"), images.size, options.mask_white or "tool"),
        None if record.depth_is_prior else depth,
        mm_per_depth=1 if record.unit == "mm" else None,
        prior=depth if record.depth_is_prior else None,
        confidence=MapSeries.of_files(confidence, lambda path: pixels.read_color(path)[..., 0].copy())
        if confidence
        else None,
        right=None if options.stereo == "none" else open_right_images(find_files("right"), images.size),
        points=_read_points(root / POINTS_FILE),
        tracks=_read_tracks(root / TRACKS_FILE, positions),
        focal_error=record.focal_error if same_lens else None,
        parallax=parallax,
        deformation=_read_deformation(root / "deformation", positions, warnings) if parallax else None,
        tools_are_rough=record.tools_are_rough,
        rigid=record.rigid,
        keep=record.keep,
        skip=record.skip,
        prepared=True,
        about=record.about | {"format": f"prepared clip, from: {record.about.get('format', 'unknown')}"},
    )


def merge_into_one_window(clip: DecodedClip) -> DecodedClip:
    """Make frames of a long prepared clip, which may span several of its windows, consistent as one window.

    Parallax is kept only if every frame with tissue has a deformation map. A column of tracks that several points share
    in turn, with infinity between them, is split into one column for each point.
    """
    if (maps := clip.deformation) is not None and (lacking := np.isnan(maps).any((1, 2))).any():
        if clip.tissue[lacking].any():
            clip = replace(clip, deformation=None, provenance=replace(clip.provenance, parallax=None))
        else:
            clip = replace(clip, deformation=np.nan_to_num(maps))
    if clip.tracks is not None and (is_free := np.isposinf(clip.tracks[..., 0])).any():
        occupant = np.diff(is_free.astype(np.int8), axis=0, prepend=0).clip(0).cumsum(0)
        occupied = ((occupant == each) & ~is_free for each in range(occupant.max() + 1))
        separated = [np.where(rows[..., None], clip.tracks, np.float32(np.nan))[:, rows.any(0)] for rows in occupied]
        tracks = np.concatenate(separated, 1)
        tracks = tracks[:, np.isfinite(tracks[..., 0]).any(0)]
        clip = replace(clip, tracks=tracks if tracks.size else None)
    return clip


def _read_deformation(folder: Path, positions: Int[np.ndarray, " frame"], warnings: list[str]) -> MapSeries | None:
    """Return the deformation maps, with NaN for a frame that has none."""
    if not list_image_files(folder):
        return None
    files = find_numbered_images(folder, warnings)
    unknown = np.full_like(pixels.read_depth(next(iter(files.values()))), np.nan)
    paths = [files.get(position, folder) for position in positions]
    return MapSeries.of_files(paths, lambda path: unknown if path == folder else pixels.read_depth(path))


def _read_record(path: Path) -> ClipRecord:
    """Read and validate clip.json, filling in the fields that older versions lack."""
    content = read_json(path)
    if isinstance(content, dict):
        check_format_version(path, content.get("clip_format_version"), FORMAT_VERSION)
    record = validate_content(ClipRecord, content, path)
    upgrade_clip_record(record)
    return record


def _read_tracks(path: Path, positions: Int[np.ndarray, " frame"]) -> Float32[np.ndarray, "frame track 2"] | None:
    """Return the tracks' rows for these frames, or None if the clip has no tracks."""
    if not path.exists():
        return None
    try:
        stored = np.load(path, mmap_mode="r", allow_pickle=False)
        if stored.ndim != 3 or stored.shape[2] != 2 or len(stored) <= positions[-1]:
            raise ValueError(f"its shape is {stored.shape}")
        return stored[positions].astype(np.float32)
    except (ValueError, EOFError) as error:
        cause = f"is not an array of (frames, tracks, 2) that reaches frame {positions[-1]} ({error})"
        raise Endo4dError(path, cause, "write it again, or delete it") from error


def _read_points(path: Path) -> np.ndarray | None:
    try:
        return np.load(path, allow_pickle=False).astype(np.float64).reshape(-1, 3) if path.exists() else None
    except (ValueError, EOFError) as error:
        raise Endo4dError(path, f"is not an N x 3 array ({error})", "write it again, or delete it") from error
