"""Opens a ROS bag as `Images`, with the calibration from its camera info.

`layouts/plain.py` calls this when the user's input is a bag. One pass over the bag collects the timestamps, and the
images are decoded on demand. Every list by eye starts with the left.
"""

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

from endo4d.data.bags.options import BAGS
from endo4d.data.bags.pictures import decode_image_message, get_encoding
from endo4d.data.bags.timing import Nanoseconds, assemble_frames
from endo4d.data.bags.topics import choose_eye_topics, find_info_topic, is_rectified
from endo4d.data.calibration.ros import read_camera_info
from endo4d.data.images import Eyes, Images, Indices, check_frame_count
from endo4d.data.optics import Calibration
from endo4d.data.options import ReadOptions
from endo4d.data.recorders import Kind
from endo4d.errors import Endo4dError, summarise_error

_IMAGE_TYPES = "sensor_msgs/msg/Image", "sensor_msgs/msg/CompressedImage"
_CAMERA_INFO_TYPE = "sensor_msgs/msg/CameraInfo"
_STORAGE_SUFFIXES = {"mcap": ".mcap", "sqlite3": ".db3"}
_typestore = cache(get_typestore)


@dataclass(frozen=True, eq=False)
class _Bag:
    """An open ROS 1 or ROS 2 bag."""

    reader: rosbag1.Reader | rosbag2.Reader

    def list_topics(self, *types: str) -> list[str]:
        return sorted({each.topic for each in self.reader.connections if each.msgtype in types})

    def read_messages(self, topics: list[str], start: int | None = None) -> Iterator[tuple[str, int, Any]]:
        """Yield each message's topic, the time at which it was recorded in nanoseconds, and its content."""
        # Images and camera infos are the same in every ROS release, so the bag's own definitions are not needed.
        is_ros1 = isinstance(self.reader, rosbag1.Reader)
        types = _typestore(Stores.ROS1_NOETIC if is_ros1 else Stores.ROS2_HUMBLE)
        deserialize = types.deserialize_ros1 if is_ros1 else types.deserialize_cdr
        wanted = [
            each
            for each in self.reader.connections
            if each.topic in topics and each.msgtype in (*_IMAGE_TYPES, _CAMERA_INFO_TYPE)
        ]
        for connection, recorded, data in self.reader.messages(wanted, start):
            yield connection.topic, recorded, deserialize(data, connection.msgtype)

    def read_numbered(self, topic: str, recorded: Nanoseconds, numbers: Int[np.ndarray, " n"]) -> Iterator[Any]:
        """Yield the topic's messages at these increasing indices. `recorded` has the times of all its messages."""
        messages, next_number = iter(()), -np.inf  # type: Iterator[tuple[str, int, Any]], float
        for number in numbers:
            if number - next_number > BAGS.max_skipped_messages:
                messages = self.read_messages([topic], int(recorded[number]))
                next_number = int(recorded.searchsorted(recorded[number]))
            while next_number <= number:
                (_, time, message), next_number = next(messages), next_number + 1
            if time != recorded[number]:
                raise ValueError("its messages are out of order")
            yield message


def read_bag(
    path: Path, kind: Kind, options: ReadOptions, warnings: list[str]
) -> tuple[Images, Callable[[], Calibration] | None]:
    """Return the bag's images, and a function that reads its calibration if it has one and the user gave none."""
    with _open_bag(path, kind) as bag:
        first_messages = {topic: next(bag.read_messages([topic]), None) for topic in bag.list_topics(*_IMAGE_TYPES)}
        encodings = {topic: get_encoding(first[2]) for topic, first in first_messages.items() if first}
        image_topics = choose_eye_topics(path, encodings, options.topics)[: 1 if options.stereo == "none" else 2]
        info_topics = [find_info_topic(topic, bag.list_topics(_CAMERA_INFO_TYPE)) for topic in image_topics]
        stamps, recorded, cameras = _scan_bag(bag, image_topics, info_topics)
        times, message_indices = assemble_frames(path, stamps, recorded, warnings)  # indexed by eye, then by frame
        positions = options.positions(len(times))  # the frames that the user asked for
        check_frame_count(path, len(positions))
        first = decode_image_message(
            path, next(bag.read_numbered(image_topics[0], recorded[0], message_indices[0][positions[:1]]))
        )

    def read(indices: Indices) -> Iterator[Eyes]:
        with _open_bag(path, kind) as bag:
            wanted = [each[positions[list(indices)]] for each in message_indices]
            for messages in zip(*map(bag.read_numbered, image_topics, recorded, wanted), strict=True):
                pictures = tuple(decode_image_message(path, message) for message in messages)
                if any(picture.shape != first.shape for picture in pictures) and not options.skips_other_sizes:
                    remedy = "choose one part with --frames, or eyes of one size with --topics"
                    raise Endo4dError(path, "has images of more than one size", remedy)
                yield pictures

    about = f"{path.name}, {image_topics[0]} ({encodings[image_topics[0]]})" + "".join(
        f"; right eye: {topic}" for topic in image_topics[1:]
    )
    if unused := sorted(set(encodings) - set(image_topics)):
        about += f"; not used: {', '.join(unused)}"
    size, seconds = (first.shape[1], first.shape[0]), (times[positions] - times[0]) / 1e9
    images = Images(path, range(len(times)), positions, size, read, about, len(image_topics) == 2, seconds)
    if options.calibration and is_rectified(image_topics[0]):
        warnings.append(
            f"{path}: {image_topics[0]} is already rectified, so --calibration must be for the rectified images"
        )
    return images, None if options.calibration else _make_calibration_reader(path, image_topics, cameras, warnings)


@contextmanager
def _open_bag(path: Path, kind: Kind) -> Iterator[_Bag]:
    """Open a bag whose storage format is `kind`, and report any failure to read it as a damaged bag."""
    if (suffix := _STORAGE_SUFFIXES.get(kind)) and path.suffix != suffix:
        raise Endo4dError(path, f"is stored as {kind}", f"if it is a ROS 2 bag, end its name in {suffix}")
    try:
        with rosbag1.Reader(path) if kind == "ros1" else rosbag2.Reader(path) as reader:
            yield _Bag(reader)
    except (Endo4dError, MemoryError, PermissionError):
        raise
    except Exception as error:  # on damaged bags, the storage and the decoders raise anything
        repair_command = {"ros1": "rosbag reindex", "mcap": "mcap recover"}.get(kind, "ros2 bag reindex")
        cause = f"is a ROS bag that is unfinished or damaged ({summarise_error(error).rstrip('.')})"
        raise Endo4dError(path, cause, f"mend it with `{repair_command}`, or copy it again") from error


def _scan_bag(
    bag: _Bag, eyes: list[str], infos: list[str | None]
) -> tuple[list[Nanoseconds], list[Nanoseconds], list[list[dict[str, Any]]]]:
    """Return each eye's header stamps, its times of recording, and its first two distinct camera infos."""
    times: dict[str, list[tuple[int, int]]] = {topic: [] for topic in eyes}
    cameras: dict[str | None, list[dict[str, Any]]] = {topic: [] for topic in infos}
    for topic, recorded, message in bag.read_messages([*eyes, *filter(None, infos)]):
        if topic in times:
            times[topic].append((message.header.stamp.sec * 10**9 + message.header.stamp.nanosec, recorded))
        elif len(known := cameras[topic]) < 2 and (camera := _parse_camera_info(message)) and camera not in known:
            known.append(camera)
    columns = [np.array(times[topic], np.int64).T for topic in eyes]
    return [each[0] for each in columns], [each[1] for each in columns], [cameras[topic] for topic in infos]


def _parse_camera_info(info: Any) -> dict[str, Any] | None:
    """Return a camera info under the keys of ROS's YAML files, or None if the camera was never calibrated."""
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


def _make_calibration_reader(
    path: Path, eyes: list[str], cameras: list[list[dict[str, Any]]], warnings: list[str]
) -> Callable[[], Calibration] | None:
    """Return a function that builds the calibration from each eye's first camera info; None if the left has none."""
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
    return partial(read_camera_info, path, cameras[0][0], right, rectified=is_rectified(eyes[0]))
