"""Score the whole tool finder on recordings that it never saw: python score.py CLIPS HEAD.safetensors.

Each recording is given the head of the fold that left it out, which `fit_head.py` wrote beside HEAD.
"""

import sys
from dataclasses import replace
from pathlib import Path
from time import perf_counter

import numpy as np
from fit_head import FOLDS, fold_path
from safetensors.torch import load_file

from endo4d.data.options import ReadOptions
from endo4d.data.recording import Recording
from endo4d.estimate.context import Context
from endo4d.estimate.masks.shapes import compute_margin_px
from endo4d.estimate.masks.stage import mask_tools
from endo4d.estimate.networks import Networks
from endo4d.estimate.stages import screen_clip
from endo4d.imaging.sampling import grow_mask
from endo4d.progress import ignore_stage_progress


def score(clip: Path, networks: Networks) -> list[str]:
    """Return the cells of a row: for the finder and for the small network alone, a score and the time."""
    recording, cells = Recording(clip, ReadOptions()), [f"`{clip.name}`"]
    bare = screen_clip(clip, recording.decode_part(recording.frames).clip, 0).training
    truth = dict(recording.sparse_masks(clip / "truth_masks", [])) if (clip / "truth_masks").exists() else {}
    for tools in "learned", "classical":
        started = perf_counter()
        found = mask_tools(bare, Context(replace(ReadOptions(), tools=tools), networks=networks), ignore_stage_progress)
        seconds, masked, overlaps = perf_counter() - started, bare.tissue & ~found.tissue, []
        for frame, ours, view in zip(bare.frames, masked, bare.tissue, strict=True):
            if frame in truth:
                ours, theirs = ~grow_mask(view & ~ours, compute_margin_px(*ours.shape)) & view, ~truth[frame] & view
                overlaps.append((ours & theirs).sum() / max((ours | theirs).sum(), 1))
        result = f"IoU {np.mean(overlaps):.2f}" if truth else f"{masked.sum() / bare.tissue.sum():.2%} masked"
        cells += [result, f"{1000 * seconds / len(bare):.0f}"]
    return cells


def main(clips: str, head: str) -> None:
    networks = Networks()
    print("| Left out | Tool finder | ms a frame | Small network alone | ms a frame |\n" + "| --- " * 5 + "|")
    for index, fold in enumerate(FOLDS):
        networks.detector(None).head.load_state_dict(load_file(fold_path(Path(head), index)), strict=False)
        for name in fold:
            print("| " + " | ".join(score(Path(clips, name), networks)) + " |", flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
