"""Depth Anything, which gives one image's inverse depth up to a gain and an offset."""

import numpy as np
import torch
from jaxtyping import Float32, UInt8

from endo4d.data.clip import DecodedClip
from endo4d.estimate.context import Context
from endo4d.estimate.depth.alignment import aligned
from endo4d.estimate.depth.protocol import FoundDepth
from endo4d.estimate.networks import Networks, network_input
from endo4d.imaging.sampling import resize
from endo4d.progress import Done

MODEL = "depth-anything/Depth-Anything-V2-Small-hf"
_SHORT_SIDE = 364  # it was trained at 518; this halves the time, and a prior needs no fine detail


class DepthNetwork:
    def __init__(self, networks: Networks, name: str = MODEL) -> None:
        self._network, self._device = networks.get("DepthAnythingForDepthEstimation", name), networks.device

    @torch.inference_mode()
    def disparity(self, color: UInt8[np.ndarray, "row col 3"]) -> Float32[np.ndarray, "row col"]:
        config, (height, width) = self._network.config, color.shape[:2]
        patches = _SHORT_SIDE / min(height, width) / config.patch_size
        size = (config.patch_size * round(side * patches) for side in (width, height))
        predicted = self._network(network_input(color, *size).to(self._device)).predicted_depth[0]
        output = resize(predicted.cpu().numpy(), width, height)
        return 1 / np.maximum(output, 1e-6) if config.depth_estimation_type == "metric" else output


def network_estimate(clip: DecodedClip, context: Context, done: Done) -> FoundDepth:
    """A `DepthEstimator`, with the model that `--depth-model` names."""
    name = context.options.depth_model or MODEL
    network, disparities = DepthNetwork(context.networks, name), np.empty(clip.tissue.shape, np.float32)
    for index, color in enumerate(clip.color):
        disparities[index] = network.disparity(color)
        done(index + 1, len(clip))
    return FoundDepth(aligned(clip, disparities, context.flow), False, f"guessed by {name}")
