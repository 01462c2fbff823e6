"""Train the detector's head, and write it: python fit_head.py CLIPS OUT.safetensors.

First it trains one head for each of `FOLDS`, without those recordings, and writes it beside OUT for `score.py`.
"""

import sys
from collections.abc import Collection
from pathlib import Path

import numpy as np
import torch
from augment import Augmenter
from fit_refiner import segmentation_loss, targets
from frames import read_frames
from safetensors.torch import save_file
from torch import Tensor

from endo4d.estimate.masks.backbone import PATCH_GRID, PATCH_SIDE_PX, Backbone
from endo4d.estimate.masks.detector import CELLS_PER_PATCH, FEATURE_LAYERS, Head, fetch_backbone

FOLDS = (
    ("operation_1", "robot_tools_1", "airway_lung_1", "airway_lung_2", "no_tools"),
    ("operation_2", "robot_tools_2", "airway_phantom_2", "colon_fisheye"),
)
"""Together they are what the refiner never saw."""
_PICTURES, _PASSES, _BATCH = 3000, 6, 8
Example = tuple[Tensor, np.ndarray, set[str]]
"""A picture's features, its labels, and the recordings that it shows something of."""


def fit_head(examples: list[Example], left_out: Collection[str], passes: int = _PASSES) -> Head:
    """Return a head that has seen nothing of the recordings that are `left_out`."""
    torch.manual_seed(0)
    examples = [each for each in examples if each[2].isdisjoint(left_out)]
    head = Head().to(memory_format=torch.channels_last)
    wanted = [
        targets(labels[None], (CELLS_PER_PATCH * PATCH_GRID[0], CELLS_PER_PATCH * PATCH_GRID[1]))
        for _, labels, _ in examples
    ]
    batches = [batch for _ in range(passes) for batch in torch.randperm(len(examples)).split(_BATCH)]
    optimiser = torch.optim.AdamW(head.parameters(), weight_decay=0.2)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, 2e-3, total_steps=len(batches), pct_start=0.1)
    for batch in batches:
        features = torch.stack([examples[index][0].permute(1, 2, 0) for index in batch]).float().permute(0, 3, 1, 2)
        tools, known = (torch.cat([wanted[index][part] for index in batch]) for part in (0, 1))
        optimiser.zero_grad()
        segmentation_loss(head(features)[:, 0], tools, known).backward()
        optimiser.step()
        schedule.step()
    return head.eval()


def fold_path(out: Path, fold: int) -> Path:
    """Return where the head of a fold is written."""
    return out.with_stem(f"{out.stem}-fold-{fold}")


def write_heads(examples: list[Example], backbone: Backbone, out: Path) -> None:
    """Write each fold's head, and then the one that has seen everything."""
    for path, left_out in [*((fold_path(out, index), fold) for index, fold in enumerate(FOLDS)), (out, ())]:
        weights = {name: each.half().contiguous() for name, each in fit_head(examples, left_out).state_dict().items()}
        save_file(weights | {"class_token": backbone.class_token}, path)


def main(clips: str, out: str) -> None:
    backbone = Backbone(fetch_backbone(), torch.device("cpu"), max(FEATURE_LAYERS))
    augmenter = Augmenter(read_frames(Path(clips)), (PATCH_SIDE_PX * PATCH_GRID[0], PATCH_SIDE_PX * PATCH_GRID[1]), 2)
    drawn = (augmenter.draw() for _ in range(_PICTURES))
    examples = [(backbone.features(color, FEATURE_LAYERS).half(), labels, used) for color, labels, used in drawn]
    write_heads(examples, backbone, Path(out))


if __name__ == "__main__":
    main(*sys.argv[1:])
