"""Settling a source's camera by its own frames, once: the check of a stereo rig, and the pinhole's framing.

What is settled goes into the `ReadOptions` that a run saves, so the source reads the same, and at once, ever after.
"""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
from jaxtyping import Int

from endo4d.data.clip import is_held_out
from endo4d.data.footage import Footage
from endo4d.data.framing import LitArea
from endo4d.data.images import Eyes, Images
from endo4d.data.optics import Pinhole, rectified_view
from endo4d.data.options import ReadOptions, in_ranges
from endo4d.data.rig.check import check_rig
from endo4d.data.rig.matching import match_eyes
from endo4d.data.rig.options import RigCheckOptions
from endo4d.data.rig.readings import WORDS, apply_reading, crop_rig
from endo4d.errors import Endo4dError
from endo4d.progress import Done, quietly

RIG_CHECK = RigCheckOptions()


def settle_camera(
    footage: Footage,
    options: ReadOptions,
    warnings: list[str],
    done: Done = quietly,
    *,
    first_frames: int | None = None,
) -> tuple[Footage, ReadOptions]:
    """Return the footage with its final view, and the options that give that view again without reading a frame.

    With `first_frames`, only so many check the rig and the first alone sets the framing, as a live run needs.
    """
    view, lit = footage.view, LitArea()
    if options.rig and not view.rig:
        raise Endo4dError(
            "--rig", f"{footage.images.subject} has no two eyes with a stereo calibration", "drop the flag"
        )
    checks = bool(view.rig and not options.rig_check)
    frames_it = bool(view.eyes and not (options.framing or options.focal or footage.is_issued))
    chosen = _choose_moments(footage.images, options, first_frames, every_part=checks)

    def read_frames() -> Iterator[tuple[int, Eyes]]:
        for count, (index, eyes) in enumerate(zip(chosen, footage.images.read(chosen), strict=True), 1):
            position = int(footage.images.positions[index])
            if all(eye.shape[1::-1] == footage.images.size for eye in eyes) and not footage.images.fault_at(position):
                if count == 1 or not first_frames:
                    lit.add(eyes)
                yield position, eyes
            done(count, len(chosen))

    if checks:
        stated, found = _read_rig(view, options), match_eyes(read_frames(), RIG_CHECK)
        is_issued = footage.is_issued and not options.calibration
        verdict = check_rig(stated, found.moments, found.motions, RIG_CHECK, stated=options.rig, is_issued=is_issued)
        warnings += filter(None, [verdict.warning])
        outcome = "failed" if verdict.is_contradicted else "passed" if found.moments else "untested"
        options = replace(options, rig=options.rig or verdict.reading, rig_check=outcome)  # type: ignore[arg-type]
    elif frames_it:
        list(read_frames())
    if view.rig and not checks and options.rig_check == "failed":
        warnings.append(f"{view.rig.subject}: the footage contradicts it, so lengths are relative, not mm")

    if view.rig:
        subject, view = view.rig.subject, _read_rig(view, options)
        if options.rig not in (None, "as-given", "resized"):
            warnings[:] = [text for text in warnings if options.rig != "cropped" or "and scaled to" not in text]
            warnings.append(f"{subject}: {WORDS[options.rig]}; that is allowed for, and --rig overrides it")
    if options.rig_check == "failed":
        view = replace(view, baseline=None)
    if frames_it and view.eyes:
        camera = lit.frame(view)
        options = replace(options, framing=(camera.fx, camera.fy, camera.cx, camera.cy))
    if options.framing and view.eyes:
        fx, fy, cx, cy = options.framing
        view = replace(view, camera=replace(view.camera, fx=fx, fy=fy, cx=cx, cy=cy))
    guessed_focal = options.rig == "rectified" and view.focal_is_assumed
    focal_error = RIG_CHECK.rectified_focal_std if guessed_focal else footage.focal_error
    return replace(footage, view=view, focal_error=focal_error), options


def _read_rig(view: Pinhole, options: ReadOptions) -> Pinhole:
    assert view.rig
    if options.rig != "cropped":
        return apply_reading(view, options.rig)
    size = view.camera.width, view.camera.height
    return replace(rectified_view(crop_rig(view.rig, size), size), about=f"{view.about}, cropped", rig=view.rig)


def _choose_moments(
    images: Images, options: ReadOptions, first_frames: int | None, *, every_part: bool
) -> Int[np.ndarray, " moment"]:
    """Return indices of frames that lie evenly through those that may be learnt from."""
    usable = ~is_held_out(images.positions, options.holdout) & ~in_ranges(images.positions, options.skip)
    indices = np.flatnonzero(usable)[:first_frames]
    count = max(RIG_CHECK.min_moments, every_part * (len(indices) // RIG_CHECK.max_gap_frames + 2))
    return np.unique(indices[np.linspace(0, len(indices) - 1, count).round().astype(int)]) if len(indices) else indices
