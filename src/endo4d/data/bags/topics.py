"""Chooses which of a bag's topics are the left and right eyes and their camera info, by name, for `reading.py`."""

import re
from collections.abc import Collection, Mapping
from pathlib import Path

from endo4d.data.bags.pictures import is_grey, is_picture
from endo4d.errors import Endo4dError

_NON_CAMERA_WORDS = re.compile(
    r"depth\w*|disp(arity)?|masks?|masked|seg(ment\w*)?|semantic|labels?|conf(idence)?|overlay\w*|debug|annot\w*"
    r"|flow|normals?|n?ir|infra\w*|thermal|viz|vis|visuali\w*|render\w*"
)
_VARIANT_WORDS = {"image", "img", "raw", "rect", "rectified", "color", "colour", "rgb", "mono", "gray", "compressed"}
"""Words that only tell apart variants of one camera's images."""
_SIDES = {"left": 0, "l": 0, "right": 1, "r": 1}
_REMEDY = "name the eyes with --topics LEFT,RIGHT, or one with --topics"


def choose_eye_topics(bag: Path, encodings: Mapping[str, str], named: str | None) -> list[str]:
    """Return the left eye's image topic, and the right's if there is one.

    `encodings` maps every image topic to its encoding, and `named` is the value of `--topics`.
    """
    listed = ", ".join(f"{topic} ({encoding[:40]})" for topic, encoding in sorted(encodings.items())) or "none"
    if named is not None:
        known = {topic.strip("/"): topic for topic, encoding in encodings.items() if is_picture(encoding)}
        names = [name.strip("/") for name in named.replace(",", " ").split()]
        if len(names) not in (1, 2) or len(set(names)) < len(names) or not set(names) <= set(known):
            cause = f"{named!r} is not one or two topics of colour or grey images in {bag.name}"
            raise Endo4dError("--topics", cause, f"choose from its image topics: {listed}")
        return [known[name] for name in names]
    views = [
        topic
        for topic, encoding in sorted(encodings.items())
        if is_picture(encoding) and not any(map(_NON_CAMERA_WORDS.fullmatch, _split_words(topic)))
    ]
    if not views:
        raise Endo4dError(bag, f"holds no camera's images that can be read; its image topics: {listed}", _REMEDY)
    if (
        len({tuple(word for word in _split_words(topic) if word not in {*_VARIANT_WORDS, *_SIDES}) for topic in views})
        > 1
    ):
        raise Endo4dError(bag, f"does not say which of its image topics are the eyes: {listed}", _REMEDY)
    views.sort(key=lambda topic: (is_grey(encodings[topic]), is_rectified(topic), "compressed" in _split_words(topic)))
    lefts, rights = ([topic for topic in views if _find_side(topic) == side] for side in (0, 1))
    pairs = [[left, right] for left in lefts for right in rights if is_rectified(left) == is_rectified(right)]
    if lefts and rights and not pairs:
        raise Endo4dError(bag, f"has one eye rectified and the other not: {listed}", _REMEDY)
    return pairs[0] if pairs else (lefts or views)[:1]


def is_rectified(topic: str) -> bool:
    """Return whether a topic is rectified by ROS's naming convention, as `image_rect_color` is."""
    return bool({"rect", "rectified"} & set(_split_words(topic)))


def find_info_topic(image: str, infos: Collection[str]) -> str | None:
    """Return the `camera_info` topic beside an image topic, or else the only one named for the same camera."""
    beside = image.removesuffix("/compressed").rpartition("/")[0] + "/camera_info"
    if beside in infos or beside[1:] in infos:
        return beside if beside in infos else beside[1:]

    def get_camera_words(topic: str) -> list[str]:
        return [word for word in _split_words(topic) if word not in {*_VARIANT_WORDS, "camera", "info"}]

    matching = [
        info
        for info in infos
        if get_camera_words(info) == get_camera_words(image) and is_rectified(info) <= is_rectified(image)
    ]
    return matching[0] if len(matching) == 1 else None


def _split_words(topic: str) -> list[str]:
    return re.findall(r"[a-z]+|\d+", re.sub(r"(?<=[a-z])(?=[A-Z])", "_", topic).lower())


def _find_side(topic: str) -> int | None:
    """Return 0 for left or 1 for right, by the last word that names a side: /left_arm/right/image is the right eye."""
    return next((_SIDES[word] for word in reversed(_split_words(topic)) if word in _SIDES), None)
