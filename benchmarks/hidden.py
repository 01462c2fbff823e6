"""How well tissue under a tool is drawn: a masked rod is pasted over a clip, and what it hides is the truth."""

from pathlib import Path

import numpy as np
from fitted import scratch
from occluders import paste_rod
from tables import markdown

import endo4d
from endo4d.data.options import ReadOptions
from endo4d.data.recording import read_clip
from endo4d.imaging.glare import find_glare_mask
from endo4d.imaging.sampling import grow_mask

_FRAMES, _START, _CROSSING, _BESIDE_PX = 40, 6, 28, 45


def score_under_rod(color: np.ndarray, tissue: np.ndarray, out: Path, **clip: object) -> list[float]:
    """Return the PSNR of held-out frames under the rod and beside it, and under it that of the last clear frame.

    The first two then follow again without highlights, whose place under a tool no other frame shows.
    """
    skin = np.full_like(color[0], 90)
    pasted, rods = map(np.stack, zip(*(paste_rod(c, skin, (k - _START) / _CROSSING) for k, c in enumerate(color))))  # noqa: B905
    source = endo4d.Clip(pasted, tissue=tissue & ~rods, **clip)
    run = endo4d.fit_clip(source, out, preset="fast", holdout=8, depth_model="shading", report=False)
    under, beside, held, matt_under, matt_beside = [], [], [], [], []
    for frame in run.held_out[rods[run.held_out].any((1, 2))]:
        errors = ((drawn := run.render(frame).color) - color[frame].astype(float)) ** 2
        hidden, near = rods[frame] & tissue.all(0), grow_mask(rods[frame], _BESIDE_PX) & ~rods[frame] & tissue.all(0)
        is_matt = ~find_glare_mask(drawn) & ~find_glare_mask(color[frame])
        under.append(errors[hidden])
        beside.append(errors[near])
        matt_under.append(errors[hidden & is_matt])
        matt_beside.append(errors[near & is_matt])
        last = frame - (~rods[frame::-1]).argmax(0)[hidden]
        held.append((color[last, *hidden.nonzero()] - color[frame][hidden].astype(float)) ** 2)
    groups = under, beside, held, matt_under, matt_beside
    return [float(10 * np.log10(255**2 / np.concatenate(each).mean())) for each in groups]


def under_tools(data: Path) -> str:
    rows = []
    for name in "pulling_full", "bowel", "heart":
        clip = read_clip(data / name, ReadOptions(frames=(0, _FRAMES)))
        scores = score_under_rod(clip.color, clip.tissue, scratch(), camera=clip.lens, depth=clip.depth)
        rows.append([f"`{name}`", *(f"{each:.1f}" for each in scores)])
    header = ["PSNR", "Under the rod", "Beside it", "Under it, by the last clear frame"]
    return markdown([*header, "Without highlights: under", "Beside"], rows)
