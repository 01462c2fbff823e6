"""Display matrices, field pictures, odd tags, and packets that were lost."""

from fractions import Fraction
from functools import cache
from io import BytesIO

import av
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from writers import write_video

import endo4d
from data.test_video_time import faults_of, panned
from endo4d.data import streams
from endo4d.data.images import DAMAGED
from endo4d.data.options import ReadOptions
from endo4d.data.video import read_video

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
TS_PACKET = 188


def frames_of(images):
    return np.stack([eyes[0] for eyes in images.read(range(len(images.positions)))])


@pytest.mark.parametrize("mirrored", [False, True])
@pytest.mark.parametrize("turns", range(4))
def test_all_eight_display_matrices(tmp_path, turns, mirrored):
    stored = panned([0, 5])
    path = write_video(tmp_path / "a.mp4", stored, rotation=90 * turns, mirrored=mirrored)
    shown = np.rot90(stored, turns, (1, 2))[:, :, :: -1 if mirrored else 1]
    images = read_video(path, ReadOptions(), [])
    assert_array_equal(frames_of(images), shown)
    assert_array_equal(next(streams._read_network_stream(str(path), []))[1], shown[0])
    words = " and ".join([f"turned by {90 * turns} degrees"] * bool(turns) + ["mirrored"] * mirrored)
    assert images.size == shown.shape[2:0:-1] and images.about.split(", ")[2:] == [words] * bool(words)


def test_tags_in_another_encoding_do_not_matter(tmp_path):
    path = write_video(tmp_path / "a.avi", panned([0, 5]))
    content = path.read_bytes()
    assert b"Lavf" in content
    path.write_bytes(content.replace(b"Lavf", "Säle".encode("latin-1")))
    assert (
        len(frames_of(read_video(path, ReadOptions(), [])))
        == len(list(streams._read_network_stream(str(path), [])))
        == 2
    )


def flat_h264(as_fields):
    """Interlaced 32x32 frames of uncompressed macroblocks, which x264 cannot write. Frame n has the luma 40 + 10 n."""

    def golomb(value):
        return format(value + 1, "b").zfill(2 * (value + 1).bit_length() - 1)

    def aligned(bits):
        return bits + "0" * (-len(bits) % 8)

    def unit(header, bits):
        bits = aligned(bits + "1")
        return b"\0\0\0\1" + bytes([header]) + int(bits, 2).to_bytes(len(bits) // 8)

    def picture(frame, field):
        is_first = frame == 0 and field != 1
        bits = golomb(0) + golomb(7) + golomb(0) + f"{frame:08b}" + ("0" if field is None else f"1{field}")
        bits += golomb(0) * is_first + f"{2 * frame + (field or 0):08b}" + "0" * (1 + is_first) + golomb(0)
        for _ in range(4 if field is None else 2):
            bits = aligned(bits + golomb(25)) + f"{40 + 10 * frame:08b}" * 256 + f"{128:08b}" * 128
        return unit(0x09, "000") + parameters * is_first + unit(0x65 if is_first else 0x41, bits)

    sequence = (
        f"{77:08b}{0:08b}{30:08b}" + "".join(map(golomb, [0, 4, 0, 4, 2])) + "0" + golomb(1) + golomb(0) + "00100"
    )
    parameters = unit(0x67, sequence) + unit(0x68, "1100111000111000")
    for frame, is_split in enumerate(as_fields):
        for field in (0, 1) if is_split else (None,):
            yield picture(frame, field), 2 * frame + (field or 0)


@pytest.mark.parametrize("suffix", ["h264", "mp4", "ts"])
@pytest.mark.parametrize("as_fields", [[True] * 12, [True, False, False] * 4, [True] * 6 + [False] * 6])
def test_fields_in_packets_of_their_own_are_one_frame(tmp_path, suffix, as_fields):
    pictures, ticks = zip(*flat_h264(as_fields), strict=True)
    (bare := tmp_path / "a.h264").write_bytes(b"".join(pictures))
    if (path := bare.with_suffix(f".{suffix}")) != bare:
        with av.open(str(bare)) as source, av.open(str(path), "w") as copy:
            stream = copy.add_stream_from_template(source.streams.video[0])
            for packet, tick in zip((each for each in source.demux() if each.size), ticks, strict=True):
                packet.time_base, packet.pts, packet.dts, packet.duration = Fraction(1, 50), tick, tick, 1
                packet.stream = stream
                copy.mux(packet)
    images = read_video(path, ReadOptions(), [])
    assert_allclose(frames_of(images)[:, 9, 9, 1], (24 + 10 * np.arange(12)) * 255 / 219, atol=2)
    assert_allclose(images.seconds, np.arange(12) / 25)
    assert_array_equal(frames_of(read_video(path, ReadOptions(frames=(7, 9)), [])), frames_of(images)[7:9])


CODINGS = {
    "low delay": ("libx264", {"x264-params": "keyint=10:bframes=0:scenecut=0:qp=14"}),
    "open GOP": ("libx264", {"x264-params": "keyint=10:bframes=3:b-adapt=0:open-gop=1:scenecut=0:qp=14"}),
    "gradual refresh": ("libx264", {"x264-params": "keyint=8:bframes=0:intra-refresh=1:scenecut=0:qp=14"}),
    "HEVC": ("libx265", {"x265-params": "keyint=10:bframes=2:scenecut=0:qp=14:log-level=none:pools=none"}),
    "MPEG-2": ("mpeg2video", {"g": "10", "bf": "2", "qmax": "3"}),
}


@cache
def transport_stream(coding):
    """40 frames that pan by 2 px each, with enough noise that each takes several of the stream's packets."""
    noise = np.random.default_rng(0).normal(0, 3, (40, 96, 112, 1))
    with av.open(data := BytesIO(), "w", "mpegts") as container:
        stream = container.add_stream(CODINGS[coding][0], 25, CODINGS[coding][1] | {"threads": "1"})
        stream.codec_context.width, stream.codec_context.height = 112, 96
        for image in np.uint8(np.clip(panned(2 * np.arange(40)) + noise, 0, 255)):
            container.mux(stream.encode(av.VideoFrame.from_ndarray(image, "rgb24")))
        container.mux(stream.encode())
    return data.getvalue()


def lose_packets(path, coding, frame, offset=2, count=3):
    """Write the stream without `count` packets, from so many after the start of the `frame`-th that is stored."""
    content = transport_stream(coding)
    with av.open(BytesIO(content)) as container:
        start = [packet.pos for packet in container.demux() if packet.size][frame] + TS_PACKET * offset
    path.write_bytes(content[:start] + content[start + TS_PACKET * count :])
    return path


@pytest.mark.parametrize("coding", CODINGS)
def test_a_frame_is_either_damaged_or_exactly_right(tmp_path, coding, monkeypatch):
    monkeypatch.setattr(streams, "sleep", lambda seconds: None)
    whole = lose_packets(tmp_path / "whole.ts", coding, 0, count=0)
    right = {
        round(25 * time): image
        for time, image, is_damaged in streams._read_network_stream(str(whole), [])
        if not is_damaged
    }
    assert len(right) == 40
    for frame, offset, count in (7, 2, 3), (10, 2, 3), (12, 0, 3), (9, 0, 7), (10, 0, 23), (13, 1, 1):
        path = lose_packets(tmp_path / "lost.ts", coding, frame, offset, count)
        images = read_video(path, ReadOptions(), warnings := [])
        ticks, frames = min(right) + np.rint(25 * images.seconds), frames_of(images)
        of_file = zip(ticks, frames, map(images.fault_at, images.positions), strict=True)
        of_stream = [(round(25 * time), *rest) for time, *rest in streams._read_network_stream(str(path), []) if time]
        for read in of_file, of_stream:
            sound = {tick: image for tick, image, is_damaged in read if not is_damaged}
            assert 12 <= len(sound) < 40 and max(sound) == max(right) and not warnings
            assert [tick for tick, image in sound.items() if not np.array_equal(image, right[tick])] == []


def test_damage_is_a_gap_in_a_fit_also_where_only_the_decoder_sees_it(tmp_path):
    lost = lose_packets(tmp_path / "lost.ts", "low delay", 14)
    with av.open(str(lost)) as source, av.open(str(recorded := tmp_path / "recorded.mkv"), "w") as copy:
        stream = copy.add_stream_from_template(source.streams.video[0])
        for packet in (each for each in source.demux() if each.size):
            packet.stream = stream
            copy.mux(packet)
    assert faults_of(lost) == dict.fromkeys(range(13, 20), DAMAGED)
    assert faults_of(recorded) == dict.fromkeys(range(14, 20), DAMAGED)
    assert not faults_of(recorded, keep=((14, 20),))
    with pytest.raises(endo4d.Endo4dError, match=r"no frame can be used \(the video is damaged"):
        faults_of(recorded, frames=(15, 19))
