"""ROS bags, written by `rosbags` itself."""

import sys
import tracemalloc
from functools import cache

import cv2
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from writers import BASELINE, matrix, right_eye, truth

from endo4d.data.feed import open_file_feed
from endo4d.data.options import ReadOptions
from endo4d.data.recording import Recording, read_clip
from endo4d.errors import Endo4dError

pytest.importorskip("rosbags")
from rosbags import rosbag1, rosbag2
from rosbags.typesys import Stores, get_typestore

from endo4d.data.bags.topics import choose_eye_topics

START, PERIOD = 1_700_000_000 * 10**9, 40_000_000
store_of = cache(get_typestore)


def raw(values, encoding, padding=0, height=None, big=False):
    rows = np.pad(np.ascontiguousarray(values).reshape(len(values), -1).view(np.uint8), [(0, 0), (0, padding)])
    sizes = {"height": height or len(values), "width": values.shape[1], "step": rows.shape[1]}
    return "Image", sizes | {"encoding": encoding, "is_bigendian": int(big), "data": rows.ravel()}


def packed(values, name="png", suffix=".png"):
    return "CompressedImage", {"format": name, "data": cv2.imencode(suffix, values)[1].ravel()}


def info(eye, distortion=0.0, zoom=1):
    lens = matrix() * [[zoom], [zoom], [1]]
    shift = [-eye * lens[0, 0] * BASELINE / 1000, 0, 0]
    values = {"k": lens, "d": np.array([distortion, 0, 0, 0, 0]), "r": np.eye(3), "p": np.c_[lens, shift]}
    sizes = {"width": 160, "height": 128, "binning_x": 0, "binning_y": 0, "distortion_model": "plumb_bob"}
    return "CameraInfo", sizes | {name: value.ravel() for name, value in values.items()}


def write_bag(path, topics):
    """`topics` maps names to {frame: message}; a frame may be a fraction. `path` ends in .bag, mcap or sqlite3."""
    first = path.suffix == ".bag"
    store = store_of(Stores.ROS1_NOETIC if first else Stores.ROS2_HUMBLE)
    plugin = rosbag2.StoragePlugin.MCAP if path.name == "mcap" else rosbag2.StoragePlugin.SQLITE3
    with rosbag1.Writer(path) if first else rosbag2.Writer(path, version=9, storage_plugin=plugin) as writer:
        for order, (topic, messages) in enumerate(topics.items()):
            kind = f"sensor_msgs/msg/{next(iter(messages.values()))[0]}"
            connection = writer.add_connection(topic, kind, typestore=store)
            for frame, (_, values) in messages.items():
                values, time = dict(values), START + round(frame * PERIOD)
                stamp = store.types["builtin_interfaces/msg/Time"](*divmod(values.pop("stamp", time), 10**9))
                header = store.types["std_msgs/msg/Header"](*[0] * first, stamp, "camera")
                if "k" in values:
                    values = {name.upper() if first and len(name) == 1 else name: v for name, v in values.items()}
                    values["roi"] = store.types["sensor_msgs/msg/RegionOfInterest"](0, 0, 0, 0, False)
                message = store.types[kind](header=header, **values)
                data = (store.serialize_ros1 if first else store.serialize_cdr)(message, kind)
                writer.write(connection, time + order * PERIOD * 7 // 10, data)  # each topic arrives later
    return path


def eye(frames, times=None):
    return {time: raw(image, "rgb8") for time, image in zip(times or range(len(frames)), frames, strict=True)}


def stereo_topics():
    return {
        "/scope/right/image_raw/compressed": {n: packed(image[..., ::-1]) for n, image in enumerate(right_eye())},
        "/scope/left/image_raw": eye(truth().color),
        "/scope/left/camera_info": {0: info(0)},
        "/scope/right/camera_info": {0: info(1)},
        "/scope/depth/image_raw": {0: raw(np.ones((128, 160), np.uint16), "16UC1")},
        "/scope/left/tool_mask": {0: raw(np.ones((128, 160), np.uint8), "mono8")},
    }


@pytest.mark.parametrize("name", ["a.bag", "sqlite3", "mcap"])
def test_a_stereo_bag_has_its_eyes_times_and_millimetres(tmp_path, name):
    path = write_bag(tmp_path / name, stereo_topics())
    for source in path, tmp_path if path.is_file() else next(path.glob(f"{name}*")):
        clip = read_clip(source)
        assert_array_equal([clip.color, clip.right], [truth().color, right_eye()])
        assert_allclose([clip.baseline, clip.lens.fx, clip.lens.cx], [BASELINE, truth().lens.fx, truth().lens.cx])
        assert_allclose(clip.seconds, np.arange(6) * 0.04)
        assert clip.unit == "mm" and not clip.warnings
    assert_array_equal(read_clip(path, ReadOptions(frames=(3, 5))).right, right_eye()[3:5])
    assert_array_equal([frame.right for frame in open_file_feed(path, ReadOptions()).frames], right_eye())


def test_eyes_pair_by_their_stamps_when_frames_are_dropped(tmp_path):
    left, right = [0, 1, 3, 4, 5], [1, 2, 3, 5]
    topics = {"/left/image": eye(truth().color[left], left)}
    topics["/right/image"] = eye(right_eye()[right], [frame + 0.02 for frame in right])
    clip = read_clip(write_bag(tmp_path / "a.bag", topics))
    assert_array_equal([clip.color, clip.right], [truth().color[1::2], right_eye()[1::2]])
    assert_allclose(clip.seconds, [0, 0.08, 0.16])
    assert "3 of its 9 images are left out" in clip.warnings[0]


def test_doubtful_stamps_are_warned_of(tmp_path):
    late = {"/left/image": eye(truth().color), "/right/image": eye(right_eye(), [n + 0.3 for n in range(6)])}
    assert "12 ms apart" in read_clip(write_bag(tmp_path / "a.bag", late)).warnings[0]
    unstamped = {n: (kind, values | {"stamp": 0}) for n, (kind, values) in eye(truth().color).items()}
    clip = read_clip(write_bag(tmp_path / "b.bag", {"/image": unstamped}))
    assert "do not rise" in clip.warnings[0] and clip.seconds[-1] == 0.2


def test_rectified_images_are_not_undistorted_again_and_a_zoom_is_warned_of(tmp_path):
    topics = {"/a/image_rect_color": eye(truth().color), "/a/camera_info": {0: info(0, -0.2), 3: info(0, -0.2, 2)}}
    clip = read_clip(write_bag(tmp_path / "a.bag", topics))
    assert_array_equal(clip.color, truth().color)
    assert "changes part of the way" in clip.warnings[0]


def test_encodings(tmp_path):
    rgb = np.full((16, 24, 3), (200, 60, 50), np.uint8)
    bgr, (y, u, v) = rgb[..., ::-1], (103, 103, 191)

    def mosaic(pattern):
        return np.tile(rgb[0, 0][["rgb".index(letter) for letter in pattern]].reshape(2, 2), (8, 12))

    def planar(chroma):
        return np.r_[np.full((16, 24), y), np.tile(chroma, (8, 12))].astype(np.uint8)

    messages = [
        raw(rgb, "rgb8", padding=8),
        raw(bgr, "bgr8"),
        raw(np.dstack([bgr, bgr[..., 0]]), "bgra8"),
        raw((rgb.astype(int) * 256 + 9).astype(">u2"), "rgb16", big=True),
        raw(np.tile(np.uint8([[u, y], [v, y]]), (16, 12, 1)), "yuv422"),
        raw(np.tile(np.uint8([[y, u], [y, v]]), (16, 12, 1)), "yuv422_yuy2"),
        raw(planar([u, v]), "nv12", height=16),
        raw(planar([v, u]), "nv21", height=16),
        *(raw(mosaic(pattern), f"bayer_{pattern}8") for pattern in ("rggb", "bggr", "gbrg", "grbg")),
        packed(bgr, "jpeg", ".jpg"),
        packed(bgr, "rgb8; jpeg compressed bgr8", ".jpg"),
        packed(mosaic("grbg"), "bayer_grbg8; png compressed "),
        raw(rgb[..., 0].astype(np.uint16) * 257, "mono16"),
    ]
    path = write_bag(tmp_path / "a.bag", {f"/t{n}": {0: message} for n, message in enumerate(messages)})
    for n, (_, values) in enumerate(messages):
        expected = 200 if values.get("encoding") == "mono16" else rgb
        assert_allclose(read_clip(path, ReadOptions(topics=f"t{n}")).color[0], expected, atol=2, err_msg=str(n))


@pytest.mark.parametrize(
    ("topics", "expected"),
    [
        ({"/c/color/image_raw": "rgb8", "/c/aligned/image_raw": "16uc1", "/c/infra1/image_raw": "mono8"}, [0]),
        ({"/left/image": "bgr8", "/right/image": "32fc1", "/right/disparity": "mono8"}, [0]),
        ({"/left/image": "bgr8", "/right/image/compressed": "16uc1; compresseddepth png"}, [0]),
        ({"/s/right/image_raw": "bgr8", "/s/left/image_rect": "bgr8", "/s/left/image_raw": "bgr8"}, [2, 0]),
        ({"/camLeft/image": "bgr8", "/camRight/image": "bgr8"}, [0, 1]),
        ({"/cam0/image_raw": "bgr8", "/cam1/image_raw": "bgr8"}, None),
        ({"/left/image": "bgr8", "/right/edges": "bgr8"}, None),
        ({"/left/image_rect": "bgr8", "/right/image_raw": "bgr8"}, None),
        ({"/depth/image": "mono16"}, None),
    ],
)
def test_which_topics_are_the_eyes(tmp_path, topics, expected):
    if expected:
        assert choose_eye_topics(tmp_path, topics, None) == [list(topics)[n] for n in expected]
    else:
        with pytest.raises(Endo4dError, match="--topics"):
            choose_eye_topics(tmp_path, topics, None)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["a.bag", "sqlite3", "mcap"])
def test_a_long_bag_is_read_in_parts(tmp_path, name):
    path = write_bag(
        tmp_path / name, {"/image": {n: raw(np.full((256, 512), n, np.uint8), "mono8") for n in range(250)}}
    )
    Recording(path, ReadOptions(stereo="none"))  # imports what it needs
    tracemalloc.start()
    clip = Recording(path, ReadOptions(stereo="none")).decode_part(np.array([5, 7, 240])).clip
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert clip.color[:, 0, 0, 0].tolist() == [5, 7, 240] and peak < path_bytes(path) / 2


def path_bytes(path):
    return sum(file.stat().st_size for file in (path.iterdir() if path.is_dir() else [path]))


def test_no_bag_falls_through_to_ffmpeg(tmp_path, monkeypatch):
    path = write_bag(tmp_path / "a.bag", {"/image": {n: packed(truth().color[n], "jpeg", ".jpg") for n in range(6)}})
    (tmp_path / "cut.bag.active").write_bytes(path.read_bytes()[: path.stat().st_size // 2])
    with pytest.raises(Endo4dError, match="rosbag reindex"):
        read_clip(tmp_path / "cut.bag.active")
    monkeypatch.setitem(sys.modules, "rosbags", None)
    with pytest.raises(Endo4dError, match=r"endo4d\[ros\]"):
        read_clip(path.rename(tmp_path / "a.mjpeg"))
