"""Finalises a source's camera from its own frames: checks a stereo calibration, and chooses the framing.

The framing is the intrinsics of the undistorted pinhole camera, chosen so that none of the lit picture is cropped.
`Recording` and the live feeds call this when they open a source. The outcome goes into the `ReadOptions` that a run
saves, so that the source later reads the same without another check.
"""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
from jaxtyping import Int

from endo4d.data.clip import is_held_out
from endo4d.data.footage import Footage
from endo4d.data.framing import LitArea
from endo4d.data.images import Eyes, Images
from endo4d.data.optics import Pinhole, make_rectified_pinhole
from endo4d.data.options import ReadOptions, in_ranges
from endo4d.data.rig.check import check_rig
from endo4d.data.rig.matching import match_eyes
from endo4d.data.rig.options import RIG_CHECK
from endo4d.data.rig.readings import READING_DESCRIPTIONS, apply_reading, crop_rig
from endo4d.errors import Endo4dError
from endo4d.progress import StageProgress, ignore_stage_progress


def finalise_camera(
    footage: Footage,
    options: ReadOptions,
    warnings: list[str],
    on_progress: StageProgress = ignore_stage_progress,
    *,
    first_frames: int | None = None,
) -> tuple[Footage, ReadOptions]:
    """Return the footage with its final camera, and options that reproduce that camera without reading a frame.

    With `first_frames`, as a live run needs, only that many frames check the rig, and the first alone sets the framing.
    `on_progress` receives how many of the sampled frames were read.
    """
    view, lit = footage.view, LitArea()
    if options.rig and not view.rig:
        raise Endo4dError(
            "--rig", f"{footage.images.subject} has no two eyes with a stereo calibration", "drop the flag"
        )
    needs_rig_check = bool(view.rig and not options.rig_check)
    needs_framing = bool(view.eyes and not (options.framing or options.focal or footage.has_standard_layout))
    chosen = _choose_sample_frames(footage.images, options, first_frames, sample_densely=needs_rig_check)

    def read_frames() -> Iterator[tuple[int, Eyes]]:
        for count, (index, eyes) in enumerate(zip(chosen, footage.images.read(chosen), strict=True), 1):
            position = int(footage.images.positions[index])
            if all(eye.shape[1::-1] == footage.images.size for eye in eyes) and not footage.images.fault_at(position):
                if count == 1 or not first_frames:
                    lit.add(eyes)
                yield position, eyes
            on_progress(count, len(chosen))

    if needs_rig_check:
        stated, matcher = _apply_rig_reading(view, options), match_eyes(read_frames(), RIG_CHECK)
        has_standard_layout = footage.has_standard_layout and not options.calibration
        verdict = check_rig(
            stated,
            matcher.samples,
            matcher.tracked,
            RIG_CHECK,
            stated=options.rig,
            has_standard_layout=has_standard_layout,
        )
        warnings += filter(None, [verdict.warning])
        outcome = "failed" if verdict.is_contradicted else "passed" if matcher.samples else "untested"
        options = replace(options, rig=options.rig or verdict.reading, rig_check=outcome)  # type: ignore[arg-type]
    elif needs_framing:
        list(read_frames())
    if view.rig and not needs_rig_check and options.rig_check == "failed":
        warnings.append(f"{view.rig.subject}: the footage contradicts it, so lengths are relative, not mm")

    if view.rig:
        subject, view = view.rig.subject, _apply_rig_reading(view, options)
        if options.rig not in (None, "as-given", "resized"):
            warnings[:] = [text for text in warnings if options.rig != "cropped" or "and scaled to" not in text]
            warnings.append(
                f"{subject}: {READING_DESCRIPTIONS[options.rig]}; that is allowed for, and --rig overrides it"
            )
    if options.rig_check == "failed":
        view = replace(view, baseline=None)
    if needs_framing and view.eyes:
        camera = lit.frame(view)
        options = replace(options, framing=(camera.fx, camera.fy, camera.cx, camera.cy))
    if options.framing and view.eyes:
        fx, fy, cx, cy = options.framing
        view = replace(view, camera=replace(view.camera, fx=fx, fy=fy, cx=cx, cy=cy))
    is_focal_guessed = options.rig == "rectified" and view.focal_is_assumed
    focal_error = RIG_CHECK.rectified_focal_std_fraction if is_focal_guessed else footage.focal_error
    return replace(footage, view=view, focal_error=focal_error), options


def _apply_rig_reading(view: Pinhole, options: ReadOptions) -> Pinhole:
    """Return the camera under `options.rig`, which says whether the frames are swapped, rectified or cropped."""
    assert view.rig
    if options.rig != "cropped":
        return apply_reading(view, options.rig)
    size = view.camera.width, view.camera.height
    return replace(make_rectified_pinhole(crop_rig(view.rig, size), size), about=f"{view.about}, cropped", rig=view.rig)


def _choose_sample_frames(
    images: Images, options: ReadOptions, first_frames: int | None, *, sample_densely: bool
) -> Int[np.ndarray, " sample"]:
    """Return evenly spaced indices among the frames that are neither held out nor skipped.

    With `sample_densely`, they are close enough for tissue to be followed from each to the next.
    """
    usable = ~is_held_out(images.positions, options.holdout) & ~in_ranges(images.positions, options.skip)
    indices = np.flatnonzero(usable)[:first_frames]
    count = max(
        RIG_CHECK.matching.min_samples, sample_densely * (len(indices) // RIG_CHECK.matching.max_gap_frames + 2)
    )
    return np.unique(indices[np.linspace(0, len(indices) - 1, count).round().astype(int)]) if len(indices) else indices
