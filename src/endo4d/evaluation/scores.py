"""Image scores, by the published protocol and on tissue alone."""

from collections.abc import Sequence

import cv2
import numpy as np
from jaxtyping import Bool, Float, UInt8

Color = UInt8[np.ndarray, "row col 3"]
Tissue = Bool[np.ndarray, "row col"]
Scores = dict[str, float]

_BEST_PSNR = 100.0  # for identical images, so that means and JSON stay finite


def psnr(mean_squared_error: float) -> float:
    """Of values in [0, 1]."""
    return float(-10 * np.log10(max(mean_squared_error, 10 ** (-_BEST_PSNR / 10))))


def ssim_map(x: Float[np.ndarray, "row col 3"], y: Float[np.ndarray, "row col 3"]) -> Float[np.ndarray, "row col 3"]:
    """Window 11, sigma 1.5, zeros outside the image, as the papers' code has it."""

    def blur(image: np.ndarray) -> np.ndarray:
        return cv2.GaussianBlur(image, (11, 11), 1.5, borderType=cv2.BORDER_CONSTANT)

    mean_x, mean_y = blur(x), blur(y)
    squares, product = mean_x**2 + mean_y**2, mean_x * mean_y
    structure = (2 * (blur(x * y) - product) + 0.03**2) / (blur(x * x + y * y) - squares + 0.03**2)
    return (2 * product + 0.01**2) / (squares + 0.01**2) * structure


def image_scores(image: Color, truth: Color, tissue: Tissue) -> Scores:
    """The published kind zeroes masked pixels in both images and counts them as perfect."""
    x, y = (each * (tissue[..., None] / np.float32(255)) for each in (image, truth))
    error, ssim = (cv2.transform(each, np.full((1, 3), 1 / 3)).astype(float) for each in ((x - y) ** 2, ssim_map(x, y)))
    return {
        "psnr": psnr(error.mean()),
        "ssim": float(ssim.mean()),
        "psnr_tissue": psnr(error[tissue].mean()),
        "ssim_tissue": float(ssim[tissue].mean()),
    }


def mean_scores(rows: Sequence[Scores]) -> Scores:
    """Of each score, over the rows that have it."""
    return {key: float(np.mean([row[key] for row in rows if key in row])) for key in max(rows, key=len, default=())}
