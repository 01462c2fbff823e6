"""PSNR and SSIM of a render, both by the protocol of the published papers and on tissue alone."""

from collections.abc import Sequence

import cv2
import numpy as np
from jaxtyping import Bool, UInt8

from endo4d.backends.cpu.compare import sum_error_and_ssim

Color = UInt8[np.ndarray, "row col 3"]
Tissue = Bool[np.ndarray, "row col"]
"""A mask that is true on the pixels to score."""
Scores = dict[str, float]

_MAX_PSNR_DB = 100.0  # for identical images, so that means and JSON stay finite


def compute_psnr(mean_squared_error: float) -> float:
    """Return the PSNR in dB, given the mean squared error of values in [0, 1]."""
    return float(-10 * np.log10(max(mean_squared_error, 10 ** (-_MAX_PSNR_DB / 10))))


def score_image(image: Color, truth: Color, tissue: Tissue) -> Scores:
    """Return `psnr` and `ssim` as the papers compute them, and `psnr_tissue` and `ssim_tissue` on tissue alone.

    The papers zero the masked pixels in both images, which counts them as perfect. SSIM has a window of 11, a sigma of
    1.5 and zeros outside the image, as in the papers' code.
    """
    counted = cv2.cvtColor(tissue.astype(np.uint8), cv2.COLOR_GRAY2RGB).view(bool)
    rows = (np.ascontiguousarray(each).reshape(len(tissue), -1) for each in (image, truth, counted))
    (error, ssim, ssim_tissue), tissue_values = sum_error_and_ssim(*rows).sum(1), 3 * np.count_nonzero(tissue)
    return {
        "psnr": compute_psnr(error / image.size),
        "ssim": float(ssim / image.size),
        "psnr_tissue": compute_psnr(error / tissue_values),
        "ssim_tissue": float(ssim_tissue / tissue_values),
    }


def average_scores(rows: Sequence[Scores]) -> Scores:
    """Return the mean of each score in the fullest row, over the rows that have that score."""
    return {key: float(np.mean([row[key] for row in rows if key in row])) for key in max(rows, key=len, default=())}
