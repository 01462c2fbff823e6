"""Tables of what is made from raw footage. The paths are within DATA."""

from dataclasses import replace
from pathlib import Path
from time import perf_counter

import cv2
import numpy as np
from fitted import fitted
from tables import markdown

from endo4d.data.clip import DecodedClip
from endo4d.data.options import ReadOptions
from endo4d.data.pixels import resize_depth
from endo4d.data.recording import read_clip
from endo4d.estimate.context import Context
from endo4d.estimate.depth.shading import shading_depth
from endo4d.estimate.depth.stereo import matched_depth
from endo4d.estimate.masks.shapes import distance_to, parts
from endo4d.estimate.masks.stage import with_tools_masked

PULLING, SUPER, C3VD = "pulling", "super_trial3/left.mp4", "c3vd/cecum_t1_a"
STEREO, PAIR, NO_TOOLS = "surgt_stereo", "scared_pairs/d1k1_rectified", "endo3r_mono/rgb4.mp4"
RAW = "--holdout 8 --depth-model shading"
BOWEL = "bowel"
_FOCAL_BASELINE = 4641.61  # of the pair's true disparity


def raw_footage(data: Path) -> str:
    rows = []
    for name in C3VD, SUPER:
        scores = fitted(data / name, "fast", flags="" if name == C3VD else RAW)
        psnrs = [f"{each['psnr_tissue']:.2f}" for each in (scores, scores["flow_blend"], scores["neighbour_blend"])]
        depth = f"{scores['depth']['rmse']:.2f}" if scores["depth"] else ""
        rows.append([f"`{name}`", f"{1 - scores['tissue_share']:.0%}", *psnrs, depth, f"{scores['seconds']:.0f}"])
    header = ["", "Masked", "Tissue PSNR", "Flow blend", "Neighbour blend", "RMSE from input depth, mm", "Whole fit, s"]
    return markdown(header, rows)


def stages(data: Path) -> str:
    rows, bare = [], read_clip(data / NO_TOOLS)
    clips = {name: read_clip(data / name) for name in (PULLING, BOWEL)}
    finders: dict[str, str] = {"sam": "SAM 2.1", "classical": "colour and motion"}
    for finder, name in finders.items():
        rows += [[f"Tools by {name}, `{each}`", _tool_scores(clip, finder)] for each, clip in clips.items()]
        rows.append([f"Tools by {name}, `rgb4`", f"{_tools(bare, finder).mean():.1%} masked; it has none"])
    return markdown(["Stage", "Result"], [*rows, ["Stereo depth", _stereo(data)], ["Shading prior", _prior(data)]])


def _tools(clip: DecodedClip, finder: str) -> np.ndarray:
    bare = replace(clip, tissue=np.ones_like(clip.tissue))
    return ~with_tools_masked(bare, Context(ReadOptions(tools=finder)), lambda done, total: None).tissue


def _tool_scores(clip: DecodedClip, finder: str) -> str:
    started, tools = perf_counter(), _tools(clip, finder)
    seconds, truth = perf_counter() - started, ~clip.tissue
    tips = np.stack([_tips(frame) for frame in truth])
    return (
        f"IoU {(tools & truth).sum() / (tools | truth).sum():.2f}; misses {1 - tools[truth].mean():.1%} of the tools"
        f" and {1 - tools[tips].mean():.0%} of their tips; masks {tools[~truth].mean():.1%} of tissue; {seconds:.0f} s"
    )


def _tips(tools: np.ndarray) -> np.ndarray:
    """The quarter of each tool's length that is farthest from where it enters the image."""
    edge, tips = np.pad(np.zeros_like(tools[4:-4, 4:-4]), 4, constant_values=True), np.zeros_like(tools)
    for part in parts(tools):
        if (part & edge).any():
            reach = distance_to(part & edge)
            tips |= part & (reach > 0.75 * reach[part].max())
    return tips


def _stereo(data: Path) -> str:
    disparity = cv2.imread(str(data / PAIR / "left_disp_rect.png"), cv2.IMREAD_GRAYSCALE)
    depth = resize_depth(matched_depth(read_clip(data / PAIR), 0)[0], *disparity.shape[::-1])
    both = (disparity > 0) & (depth > 0)
    error = np.median(np.abs(depth[both] - _FOCAL_BASELINE / disparity[both]))
    return f"Median error {error:.2f} mm over {both.sum() / (disparity > 0).sum():.0%} of SCARED d1k1's known pixels"


def _prior(data: Path) -> str:
    clip, errors = read_clip(data / C3VD), []
    for color, tissue, truth in zip(clip.color, clip.tissue, clip.depth, strict=True):
        guess, truth = shading_depth(color, tissue, clip.lens)[truth > 0], truth[truth > 0]
        guesses = guess * np.median(truth) / np.median(guess), np.median(truth)
        errors.append([np.mean(np.abs(each / truth - 1)) for each in guesses])
    return "Mean error {:.0%} of C3VD's true depth, scaled by medians; a flat wall has {:.0%}".format(
        *np.mean(errors, 0)
    )
