"""From what the user names to a `Clip`."""

import hashlib
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
from jaxtyping import Bool, Float32

from endo4d.clips.clip import Clip
from endo4d.clips.endonerf import pose_file, read_endonerf, write_endonerf
from endo4d.clips.numbering import by_frame_number, paired_files
from endo4d.clips.options import MaskWhite, ReadOptions
from endo4d.clips.pixels import read_depth_maps, read_tissue
from endo4d.errors import Endo4dError

if TYPE_CHECKING:
    from endo4d.clips.phantom import Phantom

__all__ = ["clip_digest", "phantom_of", "read_clip", "read_depths", "read_masks", "write_endonerf"]

PHANTOM = "phantom"
LAYOUT = "give a folder in the EndoNeRF layout (images/ and poses_bounds.npy, with optional masks/ and depth/)"


def read_clip(source: str | Path, options: ReadOptions = ReadOptions()) -> Clip:  # noqa: B008 (frozen)
    """Read a folder in the EndoNeRF layout, or make the built-in phantom."""
    if (phantom := phantom_of(source)) is not None:
        return _read_phantom(phantom, options)
    root = Path(source)
    try:
        _check_layout(root)
        return read_endonerf(root, options)
    except OSError as error:
        raise Endo4dError(error.filename or root, f"cannot be read ({error.strerror})", "check the path") from error
    except MemoryError as error:
        raise Endo4dError(root, "does not fit in memory", "choose fewer frames with --frames") from error


def phantom_of(source: str | Path) -> "Phantom | None":
    """The phantom, with its truth, if `source` names it. A real clip of that name comes first."""
    if str(source) != PHANTOM or Path(source, "images").exists():
        return None
    from endo4d.clips.phantom import Phantom  # reading a folder need not wait for this import

    return Phantom()


def clip_digest(clip: Clip) -> str:
    """SHA-256 of the decoded content, so that a moved, renamed or losslessly re-encoded copy matches."""
    lens = clip.lens
    digest = hashlib.sha256(f"{clip.color.shape} {clip.unit} {clip.depth is None} {clip.depth_is_prior}".encode())
    # Rounded, since the last bits of a pose depend on the linear algebra library. Adding 0 turns -0 into 0.
    cameras = np.round(np.append(clip.world_from_camera, (lens.fx, lens.fy, lens.cx, lens.cy)), 6) + 0.0
    for values in (clip.frames.astype(np.int64), cameras, clip.color, clip.tissue, clip.depth):
        if values is not None:
            digest.update(np.ascontiguousarray(values).data)
    return digest.hexdigest()


def read_masks(
    folder: str | Path,
    clip: Clip,
    mask_white: MaskWhite | None = None,
    *,
    source: str | Path,
    warnings: list[str] | None = None,
) -> Bool[np.ndarray, "frame row col"]:
    """Other masks for a clip read from `source`; True on tissue, like `Clip.tissue`. Appends to `warnings`."""
    paths = _files_for(Path(folder), clip, source, warnings)
    tissue = read_tissue(paths, clip.lens.width, clip.lens.height, mask_white)
    if not tissue.any():
        raise Endo4dError(folder, "every frame is fully masked", "check what white means, and set --mask-white")
    return tissue


def read_depths(
    folder: str | Path, clip: Clip, scale: float = 1.0, *, source: str | Path, warnings: list[str] | None = None
) -> Float32[np.ndarray, "frame row col"]:
    """Other depth for a clip read from `source`, times `scale`; 0 = unknown. Appends to `warnings`."""
    depth = read_depth_maps(_files_for(Path(folder), clip, source, warnings), clip.tissue, scale)
    if not depth.any():
        raise Endo4dError(folder, "has no known depth in any frame", "store positive depths, with 0 for unknown")
    return depth


def _read_phantom(phantom: "Phantom", options: ReadOptions) -> Clip:
    positions = options.positions(phantom.frames)
    clip = phantom.clip()
    if options != ReadOptions(frames=options.frames, holdout=options.holdout):
        note = f"{PHANTOM}: it is exact, so --depth-scale, --mask-white, --pose-axes and --focal are ignored"
        clip = replace(clip, warnings=(*clip.warnings, note))
    return clip.select(np.isin(clip.frames, positions))


def _files_for(folder: Path, clip: Clip, source: str | Path, warnings: list[str] | None) -> list[Path]:
    phantom = phantom_of(source)
    numbers = list(range(phantom.frames) if phantom else by_frame_number(Path(source) / "images", []))
    return paired_files(folder, numbers, clip.frames, [] if warnings is None else warnings)


def _check_layout(root: Path) -> None:
    if not root.exists():
        raise Endo4dError(root, "does not exist", f"{LAYOUT}, or the word {PHANTOM}")
    if not root.is_dir():
        raise Endo4dError(root, "is a file, and video and other single files are not read", LAYOUT)
    if not (root / "images").is_dir():
        nearby = (root.parent, *sorted(found.parent for found in root.glob("*/images")))
        meant = next((folder for folder in nearby if pose_file(folder) and (folder / "images").is_dir()), None)
        raise Endo4dError(root, "has no images/ folder", f"{LAYOUT}, such as {meant}" if meant else LAYOUT)
