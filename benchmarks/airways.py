"""How near any method can come to the airways' labels: python airways.py CLIPS, the folder of `shared_clips.py`.

No row is a tracker. All use the labels, so they are bounds.
"""

import csv
import sys
from itertools import pairwise, product
from pathlib import Path
from unittest.mock import patch

import numpy as np
import torch
from tables import markdown
from torch.nn import functional

from endo4d.backends.interface import HOST
from endo4d.data.options import ReadOptions
from endo4d.data.recording import Recording
from endo4d.estimate.masks import backbone
from endo4d.estimate.masks.detector import fetch_backbone
from endo4d.imaging import broad
from endo4d.imaging.optical_flow import compute_optical_flow
from endo4d.imaging.points import rescale_pixels, sample_bilinear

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


def chain_shapes(clip: Path, starts: np.ndarray, ends: np.ndarray) -> np.ndarray:
    """Chain the flow of broad shapes with each of several settings, and return the ends that lie nearest the labels."""
    recording, tried = Recording(clip, ReadOptions()), []
    colors = list(recording.colors(range(len(recording.frames)), as_stored=True))
    for side, shading in product((56, 64, 80, 96, 120), (0.05, 0.08, 0.12, 0.2)):
        with patch.object(broad, "BROAD", broad.BroadOptions(side, shading * side)):
            images = [broad.to_broad(color) for color in colors]
        pixels = rescale_pixels(starts, colors[0].shape[1::-1], (side, side))
        for pair in pairwise(images):
            pixels += sample_bilinear(compute_optical_flow(*pair, "broad"), pixels)
        tried.append(rescale_pixels(pixels, (side, side), colors[0].shape[1::-1]))
    return min(tried, key=lambda found: np.median(np.linalg.norm(found - ends, axis=1)))


def main(clips: str) -> None:
    backbone.PATCH_GRID = _PATCHES, _PATCHES  # type: ignore[misc]
    network, errors = backbone.Backbone(fetch_backbone(), HOST, _LAYER), []
    for clip in sorted(Path(clips).glob("airway_*_[0-9]")):
        starts, ends = read_pairs(clip)
        guesses = (
            predict_from_others(starts, ends),
            match_features(network, clip, starts),
            chain_shapes(clip, starts, ends),
        )
        errors.append(np.linalg.norm(np.array(guesses) - ends, axis=2))
    names = (
        "The other labels of its clip, by a similarity",
        "DINOv2's features, each point on its own",
        "Broad shapes, with the best of 20 settings for each clip",
    )
    rows = [[name, f"{np.median(each):.1f}"] for name, each in zip(names, np.hstack(errors), strict=True)]
    print(markdown(["A label predicted by", "Median, px"], rows))


if __name__ == "__main__":
    with torch.inference_mode():
        main(*sys.argv[1:])
