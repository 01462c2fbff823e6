"""Measure the scored pixels that the fit never trained on, such as a status bar that only the training masks hide.

They lower the image scores through no fault of the model, so `scoring.py` reports them separately.
"""

from collections.abc import Sequence
from functools import reduce
from typing import NamedTuple, TypedDict

import cv2
import numpy as np

from endo4d.data.pixels import resize_tissue
from endo4d.evaluation.options import EVALUATION
from endo4d.evaluation.scores import Color, Scores, Tissue, average_scores, score_image
from endo4d.runs.window import Window


class Untrained(TypedDict):
    """The value of `eval`'s key `untrained`."""

    share: float
    """The fraction of the scored pixels that never trained."""
    error_share: float
    """Their fraction of the squared error."""
    without: Scores | None
    """The image scores with these pixels masked too; None if that leaves nothing."""


class FrameSplit(NamedTuple):
    """The figures of `Untrained` for one frame."""

    share: float
    error_share: float
    without: Scores


def find_trained_pixels(window: Window) -> Tissue:
    """Return the pixels that are tissue in any training frame, at the source's size."""
    masks, lens = window.masks, window.record.lens
    return resize_tissue(reduce(np.logical_or, map(masks.tissue, masks.times)), (lens.width, lens.height))


def split_frame_error(image: Color, truth: Color, tissue: Tissue, trained: Tissue, scores: Scores) -> FrameSplit:
    """Split a frame's error between trained and untrained pixels. `scores` are the frame's, on all of `tissue`."""
    if not (untrained := tissue & ~trained).any():
        return FrameSplit(0.0, 0.0, scores)
    rest = tissue & trained
    error, total = (cv2.norm(image, truth, cv2.NORM_L2SQR, mask.view(np.uint8)) for mask in (untrained, tissue))
    return FrameSplit(
        untrained.sum() / tissue.sum(),
        error / max(total, 1),
        score_image(image, truth, rest) if rest.any() else {},
    )


def average_untrained(frames: Sequence[FrameSplit]) -> Untrained:
    """Average the frames' figures, as the image scores are averaged."""
    fractions, error_fractions, without = zip(*frames, strict=True)
    return Untrained(
        share=float(np.mean(fractions)),
        error_share=float(np.mean(error_fractions)),
        without=average_scores(without) or None,
    )


def describe_untrained(untrained: Untrained, psnr_tissue: float, *, other_masks: bool) -> str | None:
    """Return a warning about the untrained pixels, or None if they are too few to matter."""
    without = untrained["without"]
    if (
        without
        and untrained["share"] < EVALUATION.scoring.min_untrained_fraction
        and without["psnr_tissue"] - psnr_tissue < EVALUATION.scoring.min_untrained_effect_db
    ):
        return None
    message = f"{100 * untrained['share']:.3g}% of the scored pixels never trained, as every training frame masks them"
    if without:
        message += (
            f": they hold {untrained['error_share']:.0%} of the squared error, and PSNR on tissue is "
            f"{psnr_tissue:.2f} dB with them and {without['psnr_tissue']:.2f} without"
        )
    return f"{message}; to compare like with like, fit and score with the same masks" if other_masks else message
