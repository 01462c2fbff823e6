"""Image scores, by the published protocol and on tissue alone."""

from collections.abc import Sequence

import cv2
import numpy as np
from jaxtyping import Bool, UInt8

from endo4d.backends.cpu.compare import compared

Color = UInt8[np.ndarray, "row col 3"]
Tissue = Bool[np.ndarray, "row col"]
Scores = dict[str, float]

_BEST_PSNR = 100.0  # for identical images, so that means and JSON stay finite


def psnr(mean_squared_error: float) -> float:
    """Of values in [0, 1]."""
    return float(-10 * np.log10(max(mean_squared_error, 10 ** (-_BEST_PSNR / 10))))


def image_scores(image: Color, truth: Color, tissue: Tissue) -> Scores:
    """The published kind zeroes masked pixels in both images and counts them as perfect.

    SSIM has a window of 11, a sigma of 1.5 and zeros outside the image, as in the papers' code.
    """
    counted = cv2.cvtColor(tissue.astype(np.uint8), cv2.COLOR_GRAY2RGB).view(bool)
    rows = (np.ascontiguousarray(each).reshape(len(tissue), -1) for each in (image, truth, counted))
    (error, ssim, ssim_tissue), on_tissue = compared(*rows).sum(1), 3 * np.count_nonzero(tissue)
    return {
        "psnr": psnr(error / image.size),
        "ssim": float(ssim / image.size),
        "psnr_tissue": psnr(error / on_tissue),
        "ssim_tissue": float(ssim_tissue / on_tissue),
    }


def mean_scores(rows: Sequence[Scores]) -> Scores:
    """Of each score, over the rows that have it."""
    return {key: float(np.mean([row[key] for row in rows if key in row])) for key in max(rows, key=len, default=())}
