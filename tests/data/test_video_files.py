"""Open GOPs, files cut short, colour conventions and interleaved eyes."""

import json
from functools import cache

import av
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from writers import BASELINE, matrix, right_eye, save, truth, write_video

from endo4d.data import streams
from endo4d.data.options import ReadOptions
from endo4d.data.recording import read_clip
from endo4d.data.video import read_video
from endo4d.export import video as exported

OPEN_GOPS = {
    "libx264": {"x264-params": "open-gop=1:keyint=8:bframes=3:b-adapt=0:scenecut=0"},
    "libx265": {"x265-params": "open-gop=1:keyint=8:bframes=3:b-adapt=0:scenecut=0:log-level=none:pools=none"},
    "mpeg2video": {"g": "8", "bf": "2"},
}
REFRESH = {"x264-params": "intra-refresh=1:keyint=6:bframes=0"}


@cache
def panning(count=26):
    return np.stack([np.roll(truth().color[0], 2 * frame, 1)[:64, :96] for frame in range(count)])


def frames_of(path, **options):
    images = read_video(path, ReadOptions(**options), warnings := [])
    return np.stack([eyes[0] for eyes in images.read(range(len(images.positions)))]), warnings


@pytest.mark.parametrize("suffix", ["mp4", *(pytest.param(each, marks=pytest.mark.slow) for each in ("mkv", "ts"))])
@pytest.mark.parametrize(("codec", "options"), [*OPEN_GOPS.items(), ("libx264", REFRESH)])
def test_every_start_frame_of_an_open_gop(tmp_path, suffix, codec, options):
    whole, warnings = frames_of(path := write_video(tmp_path / f"a.{suffix}", panning(), codec=codec, options=options))
    images = read_video(path, ReadOptions(), warnings)
    assert len(whole) == len(panning()) and not warnings
    for start in range(len(whole) - 1):
        assert_array_equal([eyes[0] for eyes in images.read([start, start + 1])], whole[start : start + 2])


@pytest.mark.parametrize("suffix", ["mkv", "ts"])
@pytest.mark.parametrize("codec", ["libx264", "libx265"])
def test_a_copy_that_starts_at_an_open_gop(tmp_path, suffix, codec):
    path = write_video(tmp_path / f"a.{suffix}", panning(), codec=codec, options=OPEN_GOPS[codec])
    with av.open(str(path)) as source, av.open(str(tmp_path / f"b.{suffix}"), "w") as copy:
        stream, keys = copy.add_stream_from_template(source.streams.video[0]), 0
        for packet in source.demux():
            if (keys := keys + packet.is_keyframe) > 1 and packet.size:
                packet.stream = stream
                copy.mux(packet)
    frames, (warning,) = frames_of(tmp_path / f"b.{suffix}")
    assert_array_equal(frames, frames_of(path)[0][8:])
    assert "before its first key frame" in warning


@pytest.mark.parametrize(
    ("name", "codec", "muxing"),
    [
        ("a.mkv", "libx264", {}),
        ("a.mkv", "libx264", {"live": "1"}),
        ("a.webm", "libvpx", {}),
        ("a.ts", "libx264", {}),
        ("a.m2ts", "libx264", {}),
        ("a.mp4", "libx264", {"movflags": "faststart"}),
        ("a.mp4", "libx264", {"movflags": "frag_keyframe+empty_moov"}),
        ("a.avi", "mpeg4", {}),
        ("a.wmv", "wmv2", {}),
        ("a.mxf", "mpeg2video", {}),
        ("a.mpg", "mpeg2video", {}),
    ],
)
def test_a_file_cut_short_says_so_and_gives_whole_frames(tmp_path, name, codec, muxing):
    with av.open(str(path := tmp_path / name), "w", options=muxing) as container:
        stream = container.add_stream(
            codec, 25, {"g": "4"} | ({} if codec == "libvpx" else {"qmax": "4"}), width=96, height=64
        )
        for image in panning():
            container.mux(stream.encode(av.VideoFrame.from_ndarray(image, "rgb24")))
        container.mux(stream.encode())
    (whole, warnings), content = frames_of(path), path.read_bytes()
    assert len(whole) == len(panning()) and not warnings
    for share in 0.61, 0.7, 0.83:
        path.write_bytes(content[: int(len(content) * share) | 1])
        frames, (warning,) = frames_of(path)
        assert f"truncated; its first {len(frames)} frames" in warning and 0 < len(frames) < len(whole)
        assert_array_equal(frames, whole[: len(frames)])


def flat_video(path, signal, size, luma, *, bits=8, full=False, **tags):
    """One R'G'B' colour from 0 to 1, turned to Y'CbCr here by the weights of red and blue in `luma`."""
    (red, green, blue), (kr, kb) = signal, luma
    y = kr * red + (1 - kr - kb) * green + kb * blue
    cb, cr = (blue - y) / (2 - 2 * kb), (red - y) / (2 - 2 * kr)
    codes = np.array(
        [255 * y, 128 + 255 * cb, 128 + 255 * cr] if full else [16 + 219 * y, 128 + 224 * cb, 128 + 224 * cr]
    )
    with av.open(str(path), "w") as container:
        stream = container.add_stream("libx264", 25, {"qp": "0", "preset": "ultrafast"})
        encoder = stream.codec_context
        encoder.width, encoder.height, encoder.pix_fmt = *size, "yuv420p" if bits == 8 else "yuv420p10le"
        for name, value in (tags | ({"color_range": 2} if full else {})).items():
            setattr(encoder, name, value)
        frame, kind = av.VideoFrame(*size, encoder.pix_fmt), np.uint8 if bits == 8 else np.uint16
        for plane, code in zip(frame.planes, np.rint(codes * 2 ** (bits - 8)), strict=True):
            plane.update(np.full(plane.buffer_size // kind().itemsize, code, kind).tobytes())
        container.mux([*stream.encode(frame), *stream.encode()])
    return path


BT601, BT709, BT2020 = (0.299, 0.114), (0.2126, 0.0722), (0.2627, 0.0593)
RED = np.array([200, 60, 50])


@pytest.mark.parametrize(
    ("size", "luma", "how"),
    [
        ((1280, 720), BT709, {}),
        ((1280, 720), BT709, {"bits": 10}),
        ((1280, 720), BT709, {"full": True}),
        ((720, 576), BT601, {}),
        ((1280, 720), BT601, {"colorspace": 6}),
        ((64, 64), BT709, {"colorspace": 1}),
    ],
)
def test_colour_follows_the_tag_or_else_the_size(tmp_path, size, luma, how):
    path = flat_video(tmp_path / "a.mp4", RED / 255, size, luma, **how)
    assert_allclose(frames_of(path)[0][0, 9, 9], RED, atol=3)
    assert_allclose(next(streams._read_network_stream(str(path), []))[1][9, 9], RED, atol=3)


@pytest.mark.parametrize(("curve", "tag"), [("PQ", 16), ("HLG", 18)])
def test_hdr_is_converted_and_says_so(tmp_path, curve, tag):
    to_wide = np.array([[0.6274, 0.3293, 0.0433], [0.0691, 0.9195, 0.0114], [0.0164, 0.0880, 0.8956]])
    nits = 203 * to_wide @ ((RED / 255 + 0.055) / 1.055) ** 2.4
    if curve == "PQ":
        power = (nits / 10000) ** (2610 / 16384)
        signal = ((3424 / 4096 + 2413 / 128 * power) / (1 + 2392 / 128 * power)) ** (2523 / 32)
    else:
        scene = nits / 1000 * (np.dot([0.2627, 0.678, 0.0593], nits) / 1000) ** (-0.2 / 1.2)
        signal = [np.sqrt(3 * e) if e <= 1 / 12 else 0.17883277 * np.log(12 * e - 0.28466892) + 0.55991 for e in scene]
    tags = {"colorspace": 9, "color_primaries": 9, "color_trc": tag}
    frames, (warning,) = frames_of(path := flat_video(tmp_path / "a.mp4", signal, (64, 64), BT2020, bits=10, **tags))
    assert_allclose(frames[0, 9, 9], RED, atol=3)
    assert_array_equal(next(streams._read_network_stream(str(path), live := []))[1], frames[0])
    assert f"HDR ({curve})" in warning and live == [warning]


@pytest.mark.parametrize("shape", [(64, 64), (720, 1280)])
def test_our_own_videos_read_back(tmp_path, shape):
    exported.write_video(tmp_path / "a.mp4", [np.full((*shape, 3), RED, np.uint8)], 25)
    assert_allclose(frames_of(tmp_path / "a.mp4")[0][0, 9, 9], RED, atol=3)


def woven(even, odd):
    frames = np.array(even)
    frames[:, 1::2] = np.asarray(odd)[:, 1::2]
    return frames


def write_rig(folder, left=None, right=None, **more):
    lenses = {"M1": matrix() if left is None else left, "M2": matrix() if right is None else right, "R": np.eye(3)}
    rig = {name: value.tolist() for name, value in lenses.items()} | {"T": [-BASELINE, 0, 0]} | more
    (folder / "calibration.json").write_text(json.dumps(rig))


def test_interleaved_eyes_share_their_rows(tmp_path):
    ramp = np.broadcast_to(2 * np.arange(127, dtype=np.uint8)[None, :, None, None], (1, 127, 64, 3))
    clip = read_clip(write_video(tmp_path / "a.mp4", woven(ramp, ramp + 1)), ReadOptions(stereo="interleaved"))
    assert_array_equal(clip.color, ramp)
    assert_array_equal(clip.right[:, 1:-1], ramp[:, 1:-1] + 1)


def test_a_calibration_of_each_eyes_own_rows(tmp_path):
    write_video(tmp_path / "a.mp4", woven(truth().color, right_eye()))
    own = [np.array([[1, 0, 0], [0, 0.5, -row / 2], [0, 0, 1]]) @ matrix() for row in (0, 1)]
    write_rig(tmp_path, *own, image_width=160, image_height=64)
    clip = read_clip(tmp_path, ReadOptions(stereo="interleaved"))
    assert clip.lens.cy == truth().lens.cy and clip.lens.fy == truth().lens.fy and clip.baseline == BASELINE
    assert_array_equal(clip.color[:, ::2], truth().color[:, ::2])
    assert_array_equal(clip.right[:, 1::2], right_eye()[:, 1::2])


@pytest.mark.parametrize("as_video", [True, False])
def test_interleaving_is_found_only_with_a_stereo_calibration(tmp_path, as_video):
    drifting = [[np.roll(eye[0], frame, 0) for frame in (0, 0, 1, 1, 2, 2)] for eye in (truth().color, right_eye())]
    frames = woven(*drifting)
    write_video(tmp_path / "a.mp4", frames) if as_video else save(tmp_path, "{}.png", frames)
    clip = read_clip(tmp_path)
    assert clip.right is None and sum("--stereo interleaved" in warning for warning in clip.warnings) == 1
    write_rig(tmp_path)
    clip = read_clip(tmp_path)
    assert_array_equal(clip.right[:, 1::2], frames[:, 1::2])
    assert clip.unit == "mm" and not clip.warnings and "interleaved (found" in clip.about["pictures"]


@pytest.mark.parametrize(
    "shifts",
    [[2 * n for n in range(12)], [9 * n for n in range(12)], [0, 6] * 6, [0, 6, 0, 6, 12, 18] * 2, [0] * 12],
    ids=["pan", "fast pan", "frozen", "repeated frames", "still"],
)
def test_interlaced_video_of_one_eye_is_never_stereo(tmp_path, shifts):
    fields = [np.roll(truth().color[0], shift, 1) for shift in shifts]
    write_video(tmp_path / "a.mp4", woven(fields[::2], fields[1::2]))
    write_rig(tmp_path)
    assert read_clip(tmp_path).right is None
