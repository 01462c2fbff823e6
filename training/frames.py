"""The labelled frames that the tool finder is trained and scored on. README.md has their credit and terms."""

from dataclasses import dataclass
from pathlib import Path

import cv2
import numpy as np
from jaxtyping import UInt8

from endo4d.data.options import ReadOptions
from endo4d.data.phantom import Phantom
from endo4d.data.recording import Recording
from endo4d.imaging.sampling import grow_mask, resize

TISSUE, UNCLEAR, TOOL = 0, 128, 255
SIZE = 400, 320

WITH_TRUTH = "operation_1", "operation_2", "robot_tools_1", "robot_tools_2"
"""Recordings with EndoVis's masks."""
WITHOUT_TOOLS = (
    *(f"airway_{kind}_{number}" for kind in ("lung", "phantom") for number in range(3)),
    *("airway_path", "c3vd_video", "colon_fisheye", "fetoscopy", "no_tools", "surgt_stereo"),
)
_OUTLINE_GRID = 500, 400


@dataclass(frozen=True, eq=False)
class Labelled:
    """One frame at `REFINER_INPUT_SIZE`."""

    recording: str
    color: UInt8[np.ndarray, "row col 3"]
    labels: UInt8[np.ndarray, "row col"]


def read_frames(clips: Path) -> list[Labelled]:
    """Read them all from the folder that `benchmarks/shared_clips.py` has laid out."""
    labels: dict[str, dict[int, np.ndarray]] = {name: _read_masks(clips / name) for name in WITH_TRUTH}
    labels["bowel"] = dict(list(_read_masks(clips / "bowel").items())[::15])
    for each in labels["bowel"].values():
        each[:35, :60] = UNCLEAR  # a caption
    # EndoNeRF's masks are drawn wide of the tools.
    labels["pulling"] = {k: _blur_edge(each, 8) for k, each in list(_read_masks(clips / "pulling").items())[::8]}
    for line in Path(__file__).with_name("outlines.txt").read_text("utf-8").splitlines():
        if not line.startswith("#"):
            (name, frame), outlines = line.split(":")[0].split(), line.split(":")[1]
            labels.setdefault(name, {})[int(frame)] = _fill_outlines(outlines)
    frames = []
    for name in *labels, *WITHOUT_TOOLS:
        recording = Recording(clips / name, ReadOptions())
        spread = np.linspace(0, len(recording.frames) - 1, 8).round().astype(int).tolist()
        own = labels.get(name) or dict.fromkeys(spread, np.zeros(SIZE[::-1], np.uint8))
        colors = recording.colors(sorted(own), as_stored=True)
        frames += [Labelled(name, resize(color, *SIZE), own[k]) for k, color in zip(sorted(own), colors, strict=True)]
    for seed in range(100, 116):
        phantom = Phantom(*SIZE, frames=9, seed=seed, motion=("pull", "breathe", "incision", "lift")[seed % 4])
        view = phantom.view(seed % 9)
        frames.append(Labelled("phantom", view.color, np.where(view.tissue, TISSUE, TOOL).astype(np.uint8)))
    return frames


def _read_masks(clip: Path) -> dict[int, np.ndarray]:
    recording = Recording(clip, ReadOptions())
    masks = recording.sparse_masks(clip / "truth_masks", [])
    return {k: np.where(resize(np.float32(tissue), *SIZE) > 0.5, TISSUE, TOOL).astype(np.uint8) for k, tissue in masks}


def _blur_edge(labels: np.ndarray, pixels: int) -> np.ndarray:
    return np.where(grow_mask(labels == TISSUE, pixels) & (labels == TOOL), UNCLEAR, labels).astype(np.uint8)


def _fill_outlines(text: str) -> np.ndarray:
    labels = np.zeros(_OUTLINE_GRID[::-1], np.uint8)
    for outline in sorted(map(str.strip, text.split("|"))):  # those with a ? come last
        corners = np.array([corner.split(",") for corner in outline.lstrip("?").split()], np.int32)
        cv2.fillPoly(labels, [corners], UNCLEAR if outline.startswith("?") else TOOL)
    return cv2.resize(labels, SIZE, interpolation=cv2.INTER_NEAREST_EXACT)
