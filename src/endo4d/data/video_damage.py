"""Decoding packets, and telling which pictures lost or corrupt data has spoilt.

A decoder hides what it lacks behind pieces of other pictures, and predicts the following ones from the result. They
look like tissue, but parts of them are in the wrong place.
"""

import math
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import av
from av.video.frame import PictureType

_KEYS_TO_REFRESH = 2  # a gradual refresh starts at one key packet, and has covered the picture by the next


class DecodedPicture(NamedTuple):
    frame: av.VideoFrame
    is_damaged: bool


def decode_pictures(
    stream: av.VideoStream, packets: Iterable[av.Packet], *, skips_errors: bool = False
) -> Iterator[DecodedPicture]:
    """Decode to the end, in the order of display. Damage lasts until a picture that depends on no earlier one.

    With `skips_errors`, a packet that the decoder rejects counts as damage, and raises nothing.
    """
    waiting: list[av.VideoFrame] = []
    keys_to_go, is_spoilt = 0, False
    for frame, is_corrupt, starts_refresh in _decode(stream, packets, skips_errors):
        # A B-frame is predicted from the next picture of another type too, so its verdict waits for that one.
        is_spoilt = is_spoilt or is_corrupt or keys_to_go > 0
        if is_corrupt:
            keys_to_go = _KEYS_TO_REFRESH
        elif starts_refresh:
            keys_to_go = 0 if frame.pict_type == PictureType.I else max(keys_to_go - 1, 0)
        if frame.pict_type == PictureType.B:
            waiting.append(frame)
        else:
            yield from (DecodedPicture(each, is_spoilt) for each in waiting)
            yield DecodedPicture(frame, keys_to_go > 0)
            waiting, is_spoilt = [], False
    yield from (DecodedPicture(each, is_spoilt) for each in waiting)


def _decode(
    stream: av.VideoStream, packets: Iterable[av.Packet], skips_errors: bool
) -> Iterator[tuple[av.VideoFrame, bool, bool]]:
    """Yield each frame, whether its own data was corrupt, and whether it is a key frame."""
    # Frames leave the decoder late and in another order, so their packets are remembered by their stamps.
    corrupt: list[float] = []
    keys: set[int] = set()

    def judge(frames: list[av.VideoFrame]) -> Iterator[tuple[av.VideoFrame, bool, bool]]:
        for frame in frames:
            later = [stamp for stamp in corrupt if frame.pts is not None and stamp > frame.pts]
            is_corrupt, corrupt[:] = frame.is_corrupt or len(later) < len(corrupt), later
            is_key = frame.key_frame or frame.pts in keys
            keys.discard(frame.pts)
            yield frame, is_corrupt, is_key

    follows_corrupt = False
    for packet in (each for each in packets if each.size):
        # FFmpeg's parsers may set the flag one packet early.
        is_corrupt, follows_corrupt = packet.is_corrupt or follows_corrupt, packet.is_corrupt
        if packet.is_keyframe and packet.pts is not None:
            keys.add(packet.pts)
        try:
            frames = stream.decode(packet)
        except av.InvalidDataError:
            if not skips_errors:
                raise
            frames, is_corrupt = [], True
        if is_corrupt:
            corrupt.append(-math.inf if packet.pts is None else packet.pts)
        yield from judge(frames)
    yield from judge(stream.decode(None))
