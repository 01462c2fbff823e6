"""Converts decoded video frames to sRGB, by their colour tags or, without tags, by the convention for their size.

HDR is tone-mapped. Both video files and network streams go through here.
"""

from functools import cache

import av
import cv2
import numpy as np
from av.video.reformatter import VideoReformatter
from jaxtyping import Float32, UInt8, UInt16

from endo4d.data.decoding_options import DECODING

# The codes of ITU-T H.273, which FFmpeg's tags follow.
_BT709, _UNTAGGED, _BT2020 = 1, 2, 9
_HDR_CURVES = {16: "PQ", 18: "HLG"}

_WHITE_NITS, _HLG_PEAK_NITS = 203, 1000  # ITU-R BT.2408
_MAX_LEVEL = 65535
_BT2020_LUMA = np.array([[0.2627, 0.6780, 0.0593]], np.float32)
_TO_BT709 = np.array([[1.6605, -0.5876, -0.0728], [-0.1246, 1.1329, -0.0083], [-0.0182, -0.1006, 1.1187]], np.float32)
_MAX_RELATIVE_LIGHT = 4.0  # the sRGB table's range, in multiples of white; the knee has reached 255 by then


class ColorConverter:
    """Converts frames to 8-bit sRGB. Reuse one for a whole video, since making it costs more than using it."""

    def __init__(self) -> None:
        self._reformatter = VideoReformatter()

    def __call__(self, frame: av.VideoFrame) -> UInt8[np.ndarray, "row col 3"]:
        if matrix := _guess_color_matrix(frame):
            frame.colorspace = matrix
        if curve := _HDR_CURVES.get(frame.color_trc):
            # Planar, since PyAV 17.0 gives wrong colours in rgb48. The array is RGB all the same.
            signal = self._reformatter.reformat(frame, format="gbrp16le").to_ndarray()
            return _tone_map(signal, curve, is_wide_gamut=frame.color_primaries in (_BT2020, _UNTAGGED))
        return self._reformatter.reformat(frame, format="rgb24", threads=1).to_ndarray()


def describe_color_conversion(subject: object, frame: av.VideoFrame, warnings: list[str]) -> str:
    """Return what `ColorConverter` will assume or change, as text to append to a video's description. Warn of HDR."""
    if curve := _HDR_CURVES.get(frame.color_trc):
        warnings.append(
            f"{subject}: it is HDR ({curve}), and is converted to sRGB with its highlights compressed; "
            "colours and image scores are those of the converted frames"
        )
        return f", HDR ({curve}) converted to sRGB"
    matrix = _guess_color_matrix(frame)
    return f", untagged colour read as {'BT.709' if matrix == _BT709 else 'BT.2020'}" if matrix else ""


def _guess_color_matrix(frame: av.VideoFrame) -> int | None:
    """Return the YCbCr matrix to assume, or None where FFmpeg is right: it follows a tag, and otherwise uses BT.601."""
    if frame.colorspace != _UNTAGGED or frame.format.is_rgb or len(frame.format.components) < 3:
        return None
    if frame.color_primaries == _BT2020 or frame.color_trc in _HDR_CURVES:
        return _BT2020
    return _BT709 if frame.width >= 1280 or frame.height > 576 else None


def _tone_map(
    signal: UInt16[np.ndarray, "row col 3"], curve: str, is_wide_gamut: bool
) -> UInt8[np.ndarray, "row col 3"]:
    """Map HDR to sRGB by one fixed curve, so that no frame influences another and tissue keeps its colour."""
    light = _make_linearising_table(curve)[signal]
    if curve == "HLG":  # it stores the scene's light, which a display raises to a power of 1.2
        light *= (cv2.transform(light, _BT2020_LUMA) ** 0.2)[..., None]
        light *= _HLG_PEAK_NITS / _WHITE_NITS
    if is_wide_gamut:
        light = cv2.transform(light, _TO_BT709)
    return _make_srgb_table()[
        (np.clip(light, 0, _MAX_RELATIVE_LIGHT) * (_MAX_LEVEL / _MAX_RELATIVE_LIGHT) + 0.5).astype(np.uint16)
    ]


@cache
def _make_linearising_table(curve: str) -> Float32[np.ndarray, " level"]:
    """Return each 16-bit level's linear light, by ITU-R BT.2100: relative to white for PQ, and to the peak for HLG."""
    signal = np.linspace(0, 1, _MAX_LEVEL + 1)
    if curve == "HLG":
        bright = (np.exp((signal - 0.55991073) / 0.17883277) + 0.28466892) / 12
        return np.where(signal <= 0.5, signal**2 / 3, bright).astype(np.float32)
    root = signal ** (1 / 78.84375)
    nits = 10000 * (np.maximum(root - 0.8359375, 0) / (18.8515625 - 18.6875 * root)) ** (1 / 0.1593017578125)
    return (nits / _WHITE_NITS).astype(np.float32)


@cache
def _make_srgb_table() -> UInt8[np.ndarray, " level"]:
    """Return the lookup table from linear light to 8-bit sRGB, with a soft knee for highlights."""
    options = DECODING.video
    light = np.linspace(0, _MAX_RELATIVE_LIGHT, _MAX_LEVEL + 1)
    light = np.where(
        light < options.hdr_knee_fraction,
        light,
        options.hdr_knee_fraction
        + (1 - options.hdr_knee_fraction)
        * np.tanh((light - options.hdr_knee_fraction) / (1 - options.hdr_knee_fraction)),
    )
    return np.rint(255 * np.where(light <= 0.0031308, 12.92 * light, 1.055 * light ** (1 / 2.4) - 0.055)).astype("u1")
