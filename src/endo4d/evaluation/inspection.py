"""`endo4d inspect`: what was read from a source, in words and as a contact sheet."""

from dataclasses import dataclass, replace

import cv2
import numpy as np
from jaxtyping import Bool, Float32, UInt8

from endo4d.data.clip import DecodedClip
from endo4d.data.options import ReadOptions
from endo4d.data.pixels import resize_depth, resize_tissue
from endo4d.data.recording import Recording
from endo4d.data.source import Named
from endo4d.estimate.context import Context
from endo4d.estimate.depth.shading import shading_estimate
from endo4d.estimate.depth.stereo import matched_depth
from endo4d.estimate.screening.survey import survey
from endo4d.estimate.shape.stage import camera_plainly_moves
from endo4d.estimate.stages import screened
from endo4d.imaging.legends import colored, labelled, with_color_bar
from endo4d.imaging.sampling import resize, size_within
from endo4d.pipeline.windows import split
from endo4d.progress import Progress, quietly, silently, stage
from endo4d.train.config import WindowConfig

_SHOWN, _SIDE = 6, 320
_MASK_TINT = np.array([0, 255, 120])


@dataclass(frozen=True, eq=False)
class Inspection:
    facts: dict[str, str]
    warnings: tuple[str, ...]
    sheet: UInt8[np.ndarray, "row col 3"]
    """A column for each of a few frames: the image, its mask in green, and its depth."""


def inspect_recording(source: Named, options: ReadOptions, progress: Progress = silently) -> Inspection:
    """Of a recording with several windows, the facts and the sheet are the first one's."""
    recording, config = Recording(source, options), WindowConfig()
    is_long = len(recording.frames) > config.frames
    done = stage(progress if is_long else silently, "Looking through the recording")
    windows, gaps = split(
        recording.frames, survey(recording, done, screen=True, by_masks=is_long, is_short=not is_long), config
    )
    inputs = screened(recording.name, recording.part(windows[0]).clip, options.holdout)
    clip, shown = inputs.training, inputs.training.spread(_SHOWN)
    depths = [matched_depth(clip, i)[0] for i in shown] if clip.right is not None and clip.baseline else None
    depths = depths if clip.depth is None else list(clip.depth[shown])
    maps = depths or np.zeros_like(clip.tissue[shown], np.float32)
    known = np.concatenate([d[(d > 0) & tissue] for d, tissue in zip(maps, clip.tissue[shown], strict=True)])
    span = (np.percentile(known, 1), np.percentile(known, 99)) if len(known) else None
    facts = _facts(inputs.whole, clip) | {"Shape": _shape_evidence(clip)}
    if len(windows) > 1 or gaps:
        whole = f"{len(recording.frames)} frames, at positions {recording.frames[0]} to {recording.frames[-1]}"
        split_up = {"Recording": f"{whole}, fitted in {len(windows)} windows; what follows is of the first"}
        facts = split_up | ({"Not fitted": "; ".join(map(str, gaps))} if gaps else {}) | facts
    if span:
        share = len(known) / clip.tissue[shown].sum()
        unit = clip.length_unit if clip.unit == "mm" else "in a relative unit"
        facts["Depth"] = f"{span[0]:.4g} to {span[1]:.4g} {unit}, known on {share:.0%} of the tissue; {facts['Depth']}"
    size = size_within((_SIDE * clip.lens.height, _SIDE * clip.lens.width), _SIDE)
    columns = [
        _column(
            clip.color[i],
            clip.tissue[i],
            depths[n] if depths else None,
            span,
            size,
            f"frame {clip.frames[i]}",
            clip.length_unit,
        )
        for n, i in enumerate(shown)
    ]
    return Inspection(facts, clip.warnings, np.hstack(columns))


def _facts(whole: DecodedClip, clip: DecodedClip) -> dict[str, str]:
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
        "Stereo": clip.baseline and f"baseline {clip.baseline:.4g} mm",
        "Poses": f"{motion}; {about.get('poses', 'exact')}" if clip.has_poses else "none, so `fit` estimates them",
        "Field of view": about.get("view", "the whole image"),
        "Masks": masks,
        "Depth": stereo if clip.depth is None else depth,
        "Points": None if clip.points is None else f"{len(clip.points)} sparse points",
    }
    return {name: text for name, text in facts.items() if text}


def _shape_evidence(clip: DecodedClip) -> str:
    """Tools that have no masks are not looked for, so the fit may judge otherwise."""
    if clip.right is not None and not (clip.has_measured_depth or clip.baseline):
        return "rests on the two eyes, but without a calibration it counts as a guess"
    if clip.has_measured_depth or clip.right is not None:
        return "rests on the depth that was given" if clip.has_measured_depth else "rests on the two eyes"
    context = Context()
    if clip.camera_moves or not clip.has_poses:
        guessed = replace(clip, depth=shading_estimate(clip, context, quietly).depth, has_poses=False)
        guessed = replace(guessed, world_from_camera=np.tile(np.eye(4), (len(clip), 1, 1)))
        if camera_plainly_moves(guessed, context.flow):
            return "the camera moves, so it can rest on parallax and the light's fall-off; `fit` says how well"
    return "a guess from single images: the camera is still, or the tissue's motion hides its parallax"


def _column(
    color: UInt8[np.ndarray, "r c 3"],
    tissue: Bool[np.ndarray, "r c"],
    depth: Float32[np.ndarray, "r c"] | None,
    span: tuple[float, float] | None,
    size: tuple[int, int],
    label: str,
    unit: str,
) -> UInt8[np.ndarray, "row col 3"]:
    color = resize(color, *size)
    masked = np.where(resize_tissue(tissue, size)[..., None], color, (color + _MASK_TINT) // 2).astype(np.uint8)
    rows = [labelled(color, label), labelled(masked, "green: masked")]
    if depth is not None and span:
        depth = resize_depth(depth, *size)
        tinted = cv2.addWeighted(colored(depth, *span), 0.75, color, 0.25, 0) * (depth > 0)[..., None]
        rows.append(with_color_bar(labelled(tinted, "black: unknown"), *span, f"depth, {unit}"))
    return np.vstack(rows)
