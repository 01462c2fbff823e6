"""Read the SurgT layout: a stacked stereo video, calibration.yaml and info.yaml."""

from functools import partial
from pathlib import Path

import yaml

from endo4d.data.calibration import parse_yaml, read_calibration
from endo4d.data.footage import Footage, choose_pinhole
from endo4d.data.layouts.plain import find_single_video, find_videos, open_video
from endo4d.data.numbering import find_child
from endo4d.data.options import ReadOptions
from endo4d.data.stacking import split_stacked_stereo
from endo4d.data.text import read_text
from endo4d.errors import Endo4dError
from endo4d.source_flags import Stacking

_STACKINGS: dict[str, Stacking] = {"vertical": "top-bottom", "horizontal": "side-by-side"}


def matches(root: Path) -> bool:
    """Return whether the folder has a video and both YAML files."""
    return bool(find_child(root, "info.yaml") and find_child(root, "calibration.yaml") and find_videos(root))


def read(root: Path, options: ReadOptions, warnings: list[str]) -> Footage:
    """Read the video, splitting the eyes as info.yaml says unless `--stereo` overrides it."""
    path = find_child(root, "info.yaml") or root
    try:
        info = {key.lower(): value for key, value in parse_yaml(read_text(path, 1_000_000)).items()}
        stacking = options.stereo or _STACKINGS[info["video_stack"].lower()]
    except (yaml.YAMLError, ValueError, KeyError, AttributeError, RecursionError) as error:
        remedy = "write `video_stack: vertical` or `horizontal` in it"
        raise Endo4dError(path, "does not say how the eyes are stacked", remedy) from error
    video = next(
        (each for each in find_videos(root) if each.name == info.get("name_video")), None
    ) or find_single_video(root)
    images = split_stacked_stereo(open_video(video, options, warnings), options, stacking)
    calibration = partial(read_calibration, find_child(root, "calibration.yaml") or root)
    return Footage("SurgT", images, choose_pinhole(images, calibration, options, warnings))
