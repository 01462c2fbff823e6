"""A decoded video frame as sRGB, by its colour tags or, without them, by the convention for its size."""

from functools import cache

import av
import cv2
import numpy as np
from av.video.reformatter import VideoReformatter
from jaxtyping import Float32, UInt8, UInt16

# The codes of ITU-T H.273, which FFmpeg's tags follow.
_BT709, _UNTAGGED, _BT2020 = 1, 2, 9
_HDR = {16: "PQ", 18: "HLG"}

_WHITE_NITS, _HLG_PEAK_NITS = 203, 1000  # ITU-R BT.2408
_KNEE = 0.75  # of white; brighter light is compressed, so that highlights keep some detail
_LEVELS = 65535
_BT2020_LUMA = np.array([[0.2627, 0.6780, 0.0593]], np.float32)
_TO_BT709 = np.array([[1.6605, -0.5876, -0.0728], [-0.1246, 1.1329, -0.0083], [-0.0182, -0.1006, 1.1187]], np.float32)
_BRIGHTEST = 4.0  # of white; the knee has reached 255 by then


class ColorConverter:
    """One serves a whole video: making it costs more than using it."""

    def __init__(self) -> None:
        self._reformatter = VideoReformatter()

    def __call__(self, frame: av.VideoFrame) -> UInt8[np.ndarray, "row col 3"]:
        if matrix := _assumed_matrix(frame):
            frame.colorspace = matrix
        if curve := _HDR.get(frame.color_trc):
            # Planar, since PyAV 17.0 gives wrong colours in rgb48. The array is RGB all the same.
            signal = self._reformatter.reformat(frame, format="gbrp16le").to_ndarray()
            return _tone_mapped(signal, curve, is_wide=frame.color_primaries in (_BT2020, _UNTAGGED))
        return self._reformatter.reformat(frame, format="rgb24").to_ndarray()


def color_notes(subject: object, frame: av.VideoFrame, warnings: list[str]) -> str:
    """What `ColorConverter` will assume or change, to follow a video's description."""
    if curve := _HDR.get(frame.color_trc):
        warnings.append(
            f"{subject}: it is HDR ({curve}), and is converted to sRGB with its highlights compressed; "
            "colours and image scores are those of the converted frames"
        )
        return f", HDR ({curve}) converted to sRGB"
    matrix = _assumed_matrix(frame)
    return f", untagged colour read as {'BT.709' if matrix == _BT709 else 'BT.2020'}" if matrix else ""


def _assumed_matrix(frame: av.VideoFrame) -> int | None:
    """None where FFmpeg is right by itself: it follows a tag, and takes BT.601 without one."""
    if frame.colorspace != _UNTAGGED or frame.format.is_rgb or len(frame.format.components) < 3:
        return None
    if frame.color_primaries == _BT2020 or frame.color_trc in _HDR:
        return _BT2020
    return _BT709 if frame.width >= 1280 or frame.height > 576 else None


def _tone_mapped(signal: UInt16[np.ndarray, "row col 3"], curve: str, is_wide: bool) -> UInt8[np.ndarray, "row col 3"]:
    """One fixed curve, so that no frame sways another and tissue keeps its colour over time."""
    light = _linear(curve)[signal]
    if curve == "HLG":  # it stores the scene's light, which a display raises to a power of 1.2
        light *= (cv2.transform(light, _BT2020_LUMA) ** 0.2)[..., None]
        light *= _HLG_PEAK_NITS / _WHITE_NITS
    if is_wide:
        light = cv2.transform(light, _TO_BT709)
    return _srgb()[(np.clip(light, 0, _BRIGHTEST) * (_LEVELS / _BRIGHTEST) + 0.5).astype(np.uint16)]


@cache
def _linear(curve: str) -> Float32[np.ndarray, " level"]:
    """By ITU-R BT.2100. PQ in shares of white, and HLG in shares of its peak."""
    signal = np.linspace(0, 1, _LEVELS + 1)
    if curve == "HLG":
        bright = (np.exp((signal - 0.55991073) / 0.17883277) + 0.28466892) / 12
        return np.where(signal <= 0.5, signal**2 / 3, bright).astype(np.float32)
    root = signal ** (1 / 78.84375)
    nits = 10000 * (np.maximum(root - 0.8359375, 0) / (18.8515625 - 18.6875 * root)) ** (1 / 0.1593017578125)
    return (nits / _WHITE_NITS).astype(np.float32)


@cache
def _srgb() -> UInt8[np.ndarray, " level"]:
    light = np.linspace(0, _BRIGHTEST, _LEVELS + 1)
    light = np.where(light < _KNEE, light, _KNEE + (1 - _KNEE) * np.tanh((light - _KNEE) / (1 - _KNEE)))
    return np.rint(255 * np.where(light <= 0.0031308, 12.92 * light, 1.055 * light ** (1 / 2.4) - 0.055)).astype("u1")
