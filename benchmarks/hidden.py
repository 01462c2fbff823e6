"""How well tissue is drawn while the endoscope does not show it: under a pasted rod, and outside the view."""

from itertools import product
from pathlib import Path

import numpy as np
from fitted import scratch
from occluders import paste_rod
from shared_clips import link_clips
from tables import markdown

import endo4d
from endo4d.api.run import fitted_of
from endo4d.data.options import ReadOptions
from endo4d.data.recording import read_clip
from endo4d.imaging.sampling import grow_mask

_FRAMES, _START, _CROSSING, _BESIDE_PX = 40, 6, 28, 45


def score_under_rod(
    color: np.ndarray, tissue: np.ndarray, out: Path, *, hides: bool = True, **clip: object
) -> list[float]:
    """Return the PSNR of held-out frames under the rod and beside it, and under it that of the last clear frame.

    Unless it `hides` them, the same pixels are scored on a fit without the rod, which shows how hard they are anyway.
    """
    skin = np.full_like(color[0], 90)
    pasted, rods = map(np.stack, zip(*(paste_rod(c, skin, (k - _START) / _CROSSING) for k, c in enumerate(color))))  # noqa: B905
    source = endo4d.Clip(pasted if hides else color, tissue=tissue & ~(rods & hides), **clip)
    run = endo4d.fit_clip(source, out, preset="fast", holdout=8, depth_model="shading", report=False)
    under, beside, held = [], [], []
    for frame in run.held_out[rods[run.held_out].any((1, 2))]:
        errors = (run.render(frame).color - color[frame].astype(float)) ** 2
        hidden, near = rods[frame] & tissue.all(0), grow_mask(rods[frame], _BESIDE_PX) & ~rods[frame] & tissue.all(0)
        under.append(errors[hidden])
        beside.append(errors[near])
        last = frame - (~rods[frame::-1]).argmax(0)[hidden]
        held.append((color[last, *hidden.nonzero()] - color[frame][hidden].astype(float)) ** 2)
    return [float(10 * np.log10(255**2 / np.concatenate(each).mean())) for each in (under, beside, held)]


def under_tools(data: Path) -> str:
    rows = []
    for name in "pulling_full", "bowel", "heart":
        clip = read_clip(data / name, ReadOptions(frames=(0, _FRAMES)))
        hidden, clear = (
            score_under_rod(clip.color, clip.tissue, scratch(), hides=hides, camera=clip.lens, depth=clip.depth)
            for hides in (True, False)
        )
        rows.append([f"`{name}`", *(f"{each:.1f}" for each in [*hidden, *clear[:2]])])
    header = ["PSNR", "Under the rod", "Beside it", "Under it, by the last clear frame"]
    return markdown([*header, "The same pixels with no rod: under", "Beside"], rows)


def out_of_view(data: Path) -> str:
    """Return the PSNR of tissue outside one frame's view, drawn at that time, against a held-out frame that has it."""
    link_clips(data, clips := scratch())
    rows, reading = [], {"frames": (0, 125), "size": 320}
    for name in "airway_lung_1", "colon_fisheye", "liver":
        run = endo4d.fit_clip(
            clips / name, scratch(), preset="fast", holdout=8, depth_model="shading", report=False, **reading
        )
        clip, errors = read_clip(clips / name, ReadOptions(**reading)), []
        for now, then in product(run.held_out, repeat=2):
            camera, view = run.camera(then).resized(clip.lens.width, clip.lens.height), run.camera(now)
            drawn, window = run.render(now, camera), fitted_of(run).window_at(then)
            outside = ~view.contains(*view.project(camera.unproject(camera.pixel_grid(), drawn.depth.clip(1e-9))))
            outside &= (drawn.coverage > 0.5) & window.masks.tissue(window.model_time(then))
            present, truth = (clip.color[clip.frames.searchsorted(frame)].astype(float) for frame in (now, then))
            flat = present[window.masks.aperture].mean(0)
            errors.append(np.square([drawn.color[outside] - truth[outside], flat - truth[outside]]).mean(2))
        rows.append([f"`{name}`", *(f"{10 * np.log10(255**2 / each):.1f}" for each in np.hstack(errors).mean(1))])
    return markdown(["PSNR", "Outside the view", "By the view's mean colour"], rows)
