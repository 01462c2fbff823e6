"""A bag's eyes, with their times and camera info. One pass finds the stamps; images are decoded on demand."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path
from typing import Any

import numpy as np
from jaxtyping import Int
from rosbags import rosbag1, rosbag2
from rosbags.typesys import Stores, get_typestore

from endo4d.data.bags.pictures import encoding_of, picture_of
from endo4d.data.bags.timing import Nanoseconds, frames_of
from endo4d.data.bags.topics import eye_topics, info_topic, is_rectified
from endo4d.data.calibration import ros_calibration
from endo4d.data.images import Eyes, Images, Indices, check_length
from endo4d.data.optics import Calibration
from endo4d.data.options import ReadOptions
from endo4d.data.recorders import Kind
from endo4d.errors import Endo4dError, first_line

_IMAGES = "sensor_msgs/msg/Image", "sensor_msgs/msg/CompressedImage"
_INFO = "sensor_msgs/msg/CameraInfo"
_STORAGE_SUFFIXES = {"mcap": ".mcap", "sqlite3": ".db3"}
_typestore = cache(get_typestore)


@dataclass(frozen=True, eq=False)
class _Bag:
    reader: rosbag1.Reader | rosbag2.Reader

    def topics(self, *types: str) -> list[str]:
        return sorted({each.topic for each in self.reader.connections if each.msgtype in types})

    def messages(self, topics: list[str], start: int | None = None) -> Iterator[tuple[str, int, Any]]:
        """Each one's topic, the time at which it was recorded, and its content."""
        # The three types are the same in every release, so the bag's own definitions are not needed.
        is_first = isinstance(self.reader, rosbag1.Reader)
        types = _typestore(Stores.ROS1_NOETIC if is_first else Stores.ROS2_HUMBLE)
        unpack = types.deserialize_ros1 if is_first else types.deserialize_cdr
        wanted = [
            each for each in self.reader.connections if each.topic in topics and each.msgtype in (*_IMAGES, _INFO)
        ]
        for connection, recorded, data in self.reader.messages(wanted, start):
            yield connection.topic, recorded, unpack(data, connection.msgtype)

    def chosen(self, topic: str, recorded: Nanoseconds, numbers: Int[np.ndarray, " n"]) -> Iterator[Any]:
        """The topic's messages with these rising numbers. `recorded` has the times of them all."""
        messages, following = iter(()), -np.inf  # type: Iterator[tuple[str, int, Any]], float
        for number in numbers:
            if number - following > 30:  # seeking is then cheaper than reading on
                messages = self.messages([topic], int(recorded[number]))
                following = int(recorded.searchsorted(recorded[number]))
            while following <= number:
                (_, time, message), following = next(messages), following + 1
            if time != recorded[number]:
                raise ValueError("its messages are out of order")
            yield message


def read_bag(
    path: Path, kind: Kind, options: ReadOptions, warnings: list[str]
) -> tuple[Images, Callable[[], Calibration] | None]:
    """Its images, and its calibration if it has one."""
    with _opened(path, kind) as bag:
        firsts = {topic: next(bag.messages([topic]), None) for topic in bag.topics(*_IMAGES)}
        encodings = {topic: encoding_of(first[2]) for topic, first in firsts.items() if first}
        eyes = eye_topics(path, encodings, options.topics)[: 1 if options.stereo == "none" else 2]
        infos = [info_topic(topic, bag.topics(_INFO)) for topic in eyes]
        stamps, recorded, cameras = _read_through(bag, eyes, infos)
        times, numbers = frames_of(path, stamps, recorded, warnings)
        positions = options.positions(len(times))
        check_length(path, len(positions))
        first = picture_of(path, next(bag.chosen(eyes[0], recorded[0], numbers[0][positions[:1]])))

    def read(indices: Indices) -> Iterator[Eyes]:
        with _opened(path, kind) as bag:
            wanted = [each[positions[list(indices)]] for each in numbers]
            for messages in zip(*map(bag.chosen, eyes, recorded, wanted), strict=True):
                pictures = tuple(picture_of(path, message) for message in messages)
                if any(picture.shape != first.shape for picture in pictures) and not options.skips_other_sizes:
                    remedy = "choose one part with --frames, or eyes of one size with --topics"
                    raise Endo4dError(path, "has images of more than one size", remedy)
                yield pictures

    about = f"{path.name}, {eyes[0]} ({encodings[eyes[0]]})" + "".join(f"; right eye: {topic}" for topic in eyes[1:])
    if unused := sorted(set(encodings) - set(eyes)):
        about += f"; not used: {', '.join(unused)}"
    size, seconds = (first.shape[1], first.shape[0]), (times[positions] - times[0]) / 1e9
    images = Images(path, range(len(times)), positions, size, read, about, len(eyes) == 2, seconds)
    if options.calibration and is_rectified(eyes[0]):
        warnings.append(f"{path}: {eyes[0]} is already rectified, so --calibration must be for the rectified images")
    return images, None if options.calibration else _calibration(path, eyes, cameras, warnings)


@contextmanager
def _opened(path: Path, kind: Kind) -> Iterator[_Bag]:
    if (suffix := _STORAGE_SUFFIXES.get(kind)) and path.suffix != suffix:
        raise Endo4dError(path, f"is stored as {kind}", f"if it is a ROS 2 bag, end its name in {suffix}")
    try:
        with rosbag1.Reader(path) if kind == "ros1" else rosbag2.Reader(path) as reader:
            yield _Bag(reader)
    except (Endo4dError, MemoryError, PermissionError):
        raise
    except Exception as error:  # on damaged bags, the storage and the decoders raise anything
        mend = {"ros1": "rosbag reindex", "mcap": "mcap recover"}.get(kind, "ros2 bag reindex")
        cause = f"is a ROS bag that is unfinished or damaged ({first_line(error).rstrip('.')})"
        raise Endo4dError(path, cause, f"mend it with `{mend}`, or copy it again") from error


def _read_through(
    bag: _Bag, eyes: list[str], infos: list[str | None]
) -> tuple[list[Nanoseconds], list[Nanoseconds], list[list[dict[str, Any]]]]:
    """For each eye: its stamps, its times of recording, and its first camera info with the first that differs."""
    times: dict[str, list[tuple[int, int]]] = {topic: [] for topic in eyes}
    cameras: dict[str | None, list[dict[str, Any]]] = {topic: [] for topic in infos}
    for topic, recorded, message in bag.messages([*eyes, *filter(None, infos)]):
        if topic in times:
            times[topic].append((message.header.stamp.sec * 10**9 + message.header.stamp.nanosec, recorded))
        elif len(known := cameras[topic]) < 2 and (camera := _camera(message)) and camera not in known:
            known.append(camera)
    columns = [np.array(times[topic], np.int64).T for topic in eyes]
    return [each[0] for each in columns], [each[1] for each in columns], [cameras[topic] for topic in infos]


def _camera(info: Any) -> dict[str, Any] | None:
    """In the keys of ROS's YAML files. None from a camera that was never calibrated."""
    names = {
        "camera_matrix": "k",
        "distortion_coefficients": "d",
        "rectification_matrix": "r",
        "projection_matrix": "p",
    }
    # ROS 1 spells them in capitals.
    values = {key: getattr(info, name if hasattr(info, name) else name.upper()).tolist() for key, name in names.items()}
    if not values["camera_matrix"][0]:
        return None
    values |= {f"roi_{name}": getattr(info.roi, name) for name in ("x_offset", "y_offset", "width", "height")}
    return values | {"image_width": info.width, "image_height": info.height, "distortion_model": info.distortion_model}


def _calibration(
    path: Path, eyes: list[str], cameras: list[list[dict[str, Any]]], warnings: list[str]
) -> Callable[[], Calibration] | None:
    if not cameras[0]:
        return None
    if not cameras[-1]:
        warnings.append(f"{path}: {eyes[-1]} has no camera info, so the baseline is unknown; give --calibration")
    if max(map(len, cameras)) > 1:
        warnings.append(
            f"{path}: its camera info changes part of the way, as with a zoom, and the first is used throughout; "
            "lengths after the change are wrong, so read that part with --frames and --calibration"
        )
    right = cameras[1][0] if len(cameras) == 2 and cameras[1] else None
    return partial(ros_calibration, path, cameras[0][0], right, rectified=is_rectified(eyes[0]))
