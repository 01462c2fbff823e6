"""Decodes video packets, and flags the pictures that lost or corrupt data has damaged, for files and streams.

A decoder conceals missing data with pieces of other pictures, and predicts the following ones from the result. Such
pictures look like tissue, but parts of them are in the wrong place.
"""

import math
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import av
from av.video.frame import PictureType

from endo4d.data.decoding_options import DECODING


class DecodedPicture(NamedTuple):
    """A decoded frame, and whether it depends on lost or corrupt data."""

    frame: av.VideoFrame
    is_damaged: bool


def decode_pictures(
    stream: av.VideoStream, packets: Iterable[av.Packet], *, skips_errors: bool = False
) -> Iterator[DecodedPicture]:
    """Yield every picture in display order. Damage lasts until an I keyframe, or a completed gradual refresh.

    With `skips_errors`, a packet that the decoder rejects counts as damage, and raises nothing.
    """
    pending_b_frames: list[av.VideoFrame] = []
    keyframes_until_clean, is_pending_damaged = 0, False
    for frame, is_corrupt, starts_refresh in _decode_with_flags(stream, packets, skips_errors):
        # A B-frame is predicted from the next picture of another type too, so its verdict waits for that one.
        is_pending_damaged = is_pending_damaged or is_corrupt or keyframes_until_clean > 0
        if is_corrupt:
            keyframes_until_clean = DECODING.video.keyframes_to_refresh
        elif starts_refresh:
            keyframes_until_clean = 0 if frame.pict_type == PictureType.I else max(keyframes_until_clean - 1, 0)
        if frame.pict_type == PictureType.B:
            pending_b_frames.append(frame)
        else:
            yield from (DecodedPicture(each, is_pending_damaged) for each in pending_b_frames)
            yield DecodedPicture(frame, keyframes_until_clean > 0)
            pending_b_frames, is_pending_damaged = [], False
    yield from (DecodedPicture(each, is_pending_damaged) for each in pending_b_frames)


def _decode_with_flags(
    stream: av.VideoStream, packets: Iterable[av.Packet], skips_errors: bool
) -> Iterator[tuple[av.VideoFrame, bool, bool]]:
    """Yield each frame, whether its own data was corrupt, and whether it is a keyframe."""
    # Frames leave the decoder late and reordered, so their packets' flags are remembered by timestamp.
    corrupt_stamps: list[float] = []
    keyframe_stamps: set[int] = set()

    def flag_frames(frames: list[av.VideoFrame]) -> Iterator[tuple[av.VideoFrame, bool, bool]]:
        for frame in frames:
            later = [stamp for stamp in corrupt_stamps if frame.pts is not None and stamp > frame.pts]
            is_corrupt, corrupt_stamps[:] = frame.is_corrupt or len(later) < len(corrupt_stamps), later
            is_keyframe = frame.key_frame or frame.pts in keyframe_stamps
            keyframe_stamps.discard(frame.pts)
            yield frame, is_corrupt, is_keyframe

    follows_corrupt = False
    for packet in (each for each in packets if each.size):
        # FFmpeg's parsers may set the flag one packet early.
        is_corrupt, follows_corrupt = packet.is_corrupt or follows_corrupt, packet.is_corrupt
        if packet.is_keyframe and packet.pts is not None:
            keyframe_stamps.add(packet.pts)
        try:
            frames = stream.decode(packet)
        except av.InvalidDataError:
            if not skips_errors:
                raise
            frames, is_corrupt = [], True
        if is_corrupt:
            corrupt_stamps.append(-math.inf if packet.pts is None else packet.pts)
        yield from flag_frames(frames)
    yield from flag_frames(stream.decode(None))
