"""Scored pixels that the fit never learnt from, such as a status bar that only the training masks hide."""

from collections.abc import Sequence
from functools import reduce
from typing import NamedTuple, TypedDict

import numpy as np

from endo4d.data.pixels import resize_tissue
from endo4d.evaluation.scores import Color, Scores, Tissue, image_scores, mean_scores
from endo4d.runs.window import Window

_TELLING_SHARE, _TELLING_DB = 0.01, 0.1  # a few pixels by a tool's edge are in most clips, and change nothing


class Untrained(TypedDict):
    """`eval`'s key `untrained`."""

    share: float
    """Of the scored pixels."""
    error_share: float
    """Of the squared error."""
    without: Scores | None
    """`image_scores` with these pixels masked too; None if that leaves nothing."""


class FrameSplit(NamedTuple):
    share: float
    error_share: float
    without: Scores


def ever_trained(window: Window) -> Tissue:
    """At the source's size: the pixels that are tissue in any training frame."""
    masks, lens = window.masks, window.record.lens
    return resize_tissue(reduce(np.logical_or, map(masks.tissue, masks.times)), (lens.width, lens.height))


def split_frame(image: Color, truth: Color, tissue: Tissue, trained: Tissue, scores: Scores) -> FrameSplit:
    """`scores` are the frame's own, on all of `tissue`."""
    if not (untrained := tissue & ~trained).any():
        return FrameSplit(0.0, 0.0, scores)
    error, rest = np.square(image.astype(np.int32) - truth).sum(2), tissue & trained
    return FrameSplit(
        untrained.sum() / tissue.sum(),
        error[untrained].sum() / max(error[tissue].sum(), 1),
        image_scores(image, truth, rest) if rest.any() else {},
    )


def untrained_of(frames: Sequence[FrameSplit]) -> Untrained:
    """Means over the frames, as the scores are."""
    shares, error_shares, without = zip(*frames, strict=True)
    return Untrained(
        share=float(np.mean(shares)), error_share=float(np.mean(error_shares)), without=mean_scores(without) or None
    )


def untrained_warning(untrained: Untrained, psnr_tissue: float, *, other_masks: bool) -> str | None:
    """None if they are too few to matter."""
    without = untrained["without"]
    if without and untrained["share"] < _TELLING_SHARE and without["psnr_tissue"] - psnr_tissue < _TELLING_DB:
        return None
    found = f"{100 * untrained['share']:.3g}% of the scored pixels never trained, as every training frame masks them"
    if without:
        found += (
            f": they hold {untrained['error_share']:.0%} of the squared error, and PSNR on tissue is "
            f"{psnr_tissue:.2f} dB with them and {without['psnr_tissue']:.2f} without"
        )
    return f"{found}; to compare like with like, fit and score with the same masks" if other_masks else found
