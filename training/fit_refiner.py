"""Train the refiner, and write it as ONNX: python fit_refiner.py CLIPS OUT.onnx [PICTURES].

It takes a frame and a rough map of its tools, and returns their outline. It never sees `LEFT_OUT`, which score it.
"""

import sys
from pathlib import Path

import cv2
import numpy as np
import torch
from augment import Augmenter, Random, smooth_noise
from frames import TOOL, UNCLEAR, WITH_TRUTH, read_frames
from torch import Tensor, nn
from torch.nn import functional

from endo4d.estimate.masks.refiner import REFINER_INPUT_SIZE
from endo4d.imaging.sampling import warp

LEFT_OUT = *WITH_TRUTH, "airway_lung_1", "airway_lung_2", "airway_phantom_2", "colon_fisheye", "no_tools"
_BATCH = 8


def _conv(given: int, made: int, stride: int = 1, dilation: int = 1) -> nn.Module:
    conv = nn.Conv2d(given, made, 3, stride, dilation, dilation, bias=False)
    return nn.Sequential(conv, nn.BatchNorm2d(made), nn.ReLU(inplace=True))


class Network(nn.Module):
    """A small U-Net, from (colour, prior) to logits at half the size."""

    def __init__(self) -> None:
        super().__init__()
        self.down = nn.ModuleList(
            [
                _conv(4, 16, 2),
                nn.Sequential(_conv(16, 24, 2), _conv(24, 24)),
                nn.Sequential(_conv(24, 48, 2), _conv(48, 48)),
                nn.Sequential(_conv(48, 64, 2), _conv(64, 64, dilation=2), _conv(64, 48, dilation=3)),
            ]
        )
        self.up = nn.ModuleList([_conv(48, 24), _conv(24, 16), nn.Conv2d(16, 1, 3, padding=1)])

    def forward(self, values: Tensor) -> Tensor:
        levels = [values := layer(values) for layer in self.down]
        for layer, level in zip(self.up, levels[-2::-1], strict=True):
            values = layer(functional.interpolate(values, scale_factor=2.0) + level)
        return values


def spoil(tools: np.ndarray, random: Random) -> np.ndarray:
    """Return a prior from -1 to 1 as the backbone or a carried mask gives it: shifted, blurred and partly wrong."""
    if random.random() < 0.25:
        return np.zeros(tools.shape, np.float32)
    small = cv2.resize(tools.astype(np.float32), None, fx=0.5, fy=0.5, interpolation=cv2.INTER_AREA)
    size, reach = (small.shape[1], small.shape[0]), np.exp(random.uniform(-1.5, 1.5))
    shift = np.dstack([smooth_noise(size, 4, random) + 0.5 * smooth_noise(size, 12, random) for _ in "xy"])
    small = cv2.GaussianBlur(warp(small, shift * np.float32(reach)), (0, 0), random.uniform(0.5, 2.2))
    if random.random() < 0.3:
        small *= (1 - (2 * (smooth_noise(size, 7, random) - 0.9)).clip(0, 1) * random.uniform(0.4, 1)).astype(
            np.float32
        )
    if random.random() < 0.3:
        small = np.maximum(small, (2 * (smooth_noise(size, 9, random) - 1.5)).clip(0, 1) * random.uniform(0.3, 0.9))
    return cv2.resize(2 * small ** float(np.exp(random.normal(0, 0.35))) - 1, REFINER_INPUT_SIZE).astype(np.float32)


def segmentation_loss(logits: Tensor, tools: Tensor, known: Tensor) -> Tensor:
    """Return cross-entropy plus a soft IoU of each picture, which keeps small tools from being given up."""
    chances = logits.sigmoid() * known
    both, either = (chances * tools).sum((1, 2)), (chances + tools * known - chances * tools).sum((1, 2))
    slack = 0.005 * tools[0].numel()
    return (
        functional.binary_cross_entropy_with_logits(logits, tools, known)
        + 0.4 * (1 - (both + slack) / (either + slack)).mean()
    )


def targets(labels: np.ndarray, size: tuple[int, int]) -> tuple[Tensor, Tensor]:
    """Return the share of each cell that is tool, and the share that is known."""
    stacked = torch.from_numpy(np.stack([labels == TOOL, labels != UNCLEAR], 1)).float()
    return functional.interpolate(stacked, size[::-1], mode="area").unbind(1)


def main(clips: str, out: str, pictures: str = "64000") -> None:
    torch.manual_seed(0)
    frames = [each for each in read_frames(Path(clips)) if each.recording not in LEFT_OUT]
    augmenter, random, steps = (
        Augmenter(frames, REFINER_INPUT_SIZE, 0),
        np.random.default_rng(1),
        int(pictures) // _BATCH,
    )
    network, losses = Network().to(memory_format=torch.channels_last), []
    optimiser = torch.optim.AdamW(network.parameters(), weight_decay=0.05)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, 5e-3, total_steps=steps, pct_start=0.08)
    for step in range(steps):
        colors, labels, _ = zip(*(augmenter.draw() for _ in range(_BATCH)), strict=True)
        priors = np.stack([spoil(each == TOOL, random) for each in labels])
        inputs = np.concatenate([np.stack(colors) / np.float32(127.5) - 1, priors[..., None]], 3)
        logits = network(torch.from_numpy(inputs).permute(0, 3, 1, 2))[:, 0]
        loss = segmentation_loss(logits, *targets(np.stack(labels), logits.shape[:0:-1]))
        optimiser.zero_grad()
        loss.backward()
        optimiser.step()
        schedule.step()
        losses.append(loss.item())
        if step % 250 == 0 or step == steps - 1:
            print(f"Step {step} of {steps}: loss {np.mean(losses[-250:]):.3f}", flush=True)
            torch.onnx.export(
                network, (torch.zeros(1, 4, *REFINER_INPUT_SIZE[::-1]),), out, opset_version=13, dynamo=False
            )


if __name__ == "__main__":
    main(*sys.argv[1:])
