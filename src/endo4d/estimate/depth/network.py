"""Depth Anything, which gives one picture's inverse depth up to a gain and an offset."""

import numpy as np
import torch
from jaxtyping import Float32, UInt8

from endo4d.estimate.networks import load_network, network_input
from endo4d.imaging.sampling import resize

MODEL = "depth-anything/Depth-Anything-V2-Small-hf"
_SHORT_SIDE = 364  # it was trained at 518; this halves the time, and a prior needs no fine detail


class DepthNetwork:
    def __init__(self, name: str = MODEL) -> None:
        self._network = load_network("DepthAnythingForDepthEstimation", name)

    @torch.inference_mode()
    def disparity(self, color: UInt8[np.ndarray, "row col 3"]) -> Float32[np.ndarray, "row col"]:
        config, (height, width) = self._network.config, color.shape[:2]
        patches = _SHORT_SIDE / min(height, width) / config.patch_size
        size = (config.patch_size * round(side * patches) for side in (width, height))
        output = resize(self._network(network_input(color, *size)).predicted_depth[0].numpy(), width, height)
        return 1 / np.maximum(output, 1e-6) if config.depth_estimation_type == "metric" else output
