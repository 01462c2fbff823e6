"""How near any method can come to the airways' labels: python airways.py CLIPS, the folder of `shared_clips.py`.

Neither row is a tracker. Both use the labels, so they are bounds.
"""

import csv
import sys
from pathlib import Path

import numpy as np
import torch
from tables import markdown
from torch.nn import functional

from endo4d.backends.interface import HOST
from endo4d.data.options import ReadOptions
from endo4d.data.recording import Recording
from endo4d.estimate.masks import backbone
from endo4d.estimate.masks.detector import fetch_backbone

_PATCHES, _CELLS, _LAYER = 32, 60, 8  # the best of ten choices, by these labels


def read_pairs(clip: Path) -> np.ndarray:
    """Return the pixels of each point that both ends show, as (end, point, 2)."""
    points: dict[str, list[tuple[float, float]]] = {}
    for row in csv.DictReader((clip / "truth_tracks.csv").read_text("utf-8").splitlines()):
        if row["visible"] == "1":
            points.setdefault(row["point"], []).append((float(row["x"]), float(row["y"])))
    return np.array([ends for ends in points.values() if len(ends) == 2]).swapaxes(0, 1)


def predict_from_others(starts: np.ndarray, ends: np.ndarray) -> np.ndarray:
    """Move each point by the similarity that best fits the other labels."""
    before, after, found = starts @ (1, 1j), ends @ (1, 1j), []
    for others in ~np.eye(len(starts), dtype=bool):
        found.append(np.polyval(np.polyfit(before[others], after[others], 1), before[~others][0]))
    return np.column_stack([np.real(found), np.imag(found)])


def match_features(network: backbone.Backbone, clip: Path, starts: np.ndarray) -> np.ndarray:
    """Search the whole last frame for each point's DINOv2 features, with no regard for its neighbours."""
    recording, maps = Recording(clip, ReadOptions()), []
    for color in recording.colors([0, len(recording.frames) - 1], as_stored=True):
        features = network.features(color, [_LAYER])
        finer = functional.interpolate((features - features.mean((1, 2), keepdim=True))[None], _CELLS, mode="bicubic")
        maps.append(functional.normalize(finer[0], dim=0))
    cell = len(color) / _CELLS
    cells = ((starts + 0.5) // cell).astype(int)
    best = (maps[0][:, cells[:, 1], cells[:, 0]].T @ maps[1].flatten(1)).argmax(1).numpy()
    return starts + cell * (np.column_stack([best % _CELLS, best // _CELLS]) - cells)


def main(clips: str) -> None:
    backbone.GRID = _PATCHES, _PATCHES  # type: ignore[misc]
    network, errors = backbone.Backbone(fetch_backbone(), HOST), []
    for clip in sorted(Path(clips).glob("airway_*_[0-9]")):
        starts, ends = read_pairs(clip)
        guesses = predict_from_others(starts, ends), match_features(network, clip, starts)
        errors.append(np.linalg.norm(np.array(guesses) - ends, axis=2))
    names = "The other labels of its clip, by a similarity", "DINOv2's features, each point on its own"
    rows = [[name, f"{np.median(each):.1f}"] for name, each in zip(names, np.hstack(errors), strict=True)]
    print(markdown(["A label predicted by", "Median, px"], rows))


if __name__ == "__main__":
    with torch.inference_mode():
        main(*sys.argv[1:])
