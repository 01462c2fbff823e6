"""Encodes images as H.264 video that browsers play, and gives frames their times in seconds."""

from collections.abc import Iterable
from fractions import Fraction
from pathlib import Path

import av
import numpy as np
from jaxtyping import Float, UInt8

from endo4d.files import write_atomically
from endo4d.runs.fitted import FittedRun
from endo4d.shared_options import SHARED

_BT601 = 6  # FFmpeg's code for the colour space


def frames_to_seconds(run: FittedRun, frames: list[float], fps: float | None = None) -> Float[np.ndarray, " frame"]:
    """Return the frames' times: by `fps` if given, or else by the run's timestamps, or else at the default rate."""
    if fps or run.seconds is None:
        return np.array(frames) / (fps or SHARED.usual_fps)
    return np.interp(frames, run.frames, run.seconds)


def write_video(path: Path, images: Iterable[UInt8[np.ndarray, "row col 3"]], fps: float) -> None:
    """Write an MP4 file. Odd sides are padded by a pixel."""
    with (
        write_atomically(path) as partial,
        av.open(str(partial), "w", "mp4", options={"movflags": "faststart"}) as container,
    ):
        stream = container.add_stream(
            "h264", Fraction(fps).limit_denominator(1001), {"crf": "18", "preset": "veryfast"}
        )
        for index, image in enumerate(images):
            even = np.pad(image, [(0, side % 2) for side in image.shape[:2]] + [(0, 0)], "edge")  # 4:2:0 needs it
            if index == 0:
                encoder = stream.codec_context
                encoder.height, encoder.width = even.shape[:2]
                encoder.pix_fmt = "yuv420p"
                encoder.colorspace = _BT601  # as the conversion from RGB uses; untagged, players guess by size
            container.mux(stream.encode(av.VideoFrame.from_ndarray(even, "rgb24")))
        container.mux(stream.encode())
