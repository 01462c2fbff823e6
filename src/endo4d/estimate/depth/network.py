"""A monocular depth prior from Depth Anything, which predicts inverse depth up to a gain and an offset.

The depth stage uses it for clips with neither depth nor stereo.
"""

import numpy as np
import torch
from jaxtyping import Float32, UInt8

from endo4d.data.clip import DecodedClip
from endo4d.estimate.context import Context
from endo4d.estimate.depth.alignment import align_disparities
from endo4d.estimate.depth.options import DEPTH
from endo4d.estimate.depth.protocol import FoundDepth
from endo4d.estimate.networks import Networks, to_network_input
from endo4d.imaging.sampling import resize
from endo4d.progress import StageProgress

DEFAULT_DEPTH_MODEL = "depth-anything/Depth-Anything-V2-Small-hf"


class DepthNetwork:
    """A Depth Anything model from `transformers`, run on one image at a time."""

    def __init__(self, networks: Networks, name: str = DEFAULT_DEPTH_MODEL) -> None:
        self._network, self._device = networks.get("DepthAnythingForDepthEstimation", name), networks.device

    @torch.inference_mode()
    def predict_disparity(self, color: UInt8[np.ndarray, "row col 3"]) -> Float32[np.ndarray, "row col"]:
        """Predict inverse depth at the image's own size, up to a gain and an offset."""
        config, (height, width) = self._network.config, color.shape[:2]
        patches = DEPTH.network_short_side_px / min(height, width) / config.patch_size
        size = (config.patch_size * round(side * patches) for side in (width, height))
        predicted = self._network(to_network_input(color, *size).to(self._device)).predicted_depth[0]
        output = resize(predicted.cpu().numpy(), width, height)
        return 1 / np.maximum(output, 1e-6) if config.depth_estimation_type == "metric" else output


def estimate_depth_by_network(clip: DecodedClip, context: Context, done: StageProgress) -> FoundDepth:
    """Estimate a prior with the model that `--depth-model` names, aligned between frames. A `DepthEstimator`."""
    name = context.options.depth_model or DEFAULT_DEPTH_MODEL
    network, disparities = DepthNetwork(context.networks, name), np.empty(clip.tissue.shape, np.float32)
    for index, color in enumerate(clip.color):
        disparities[index] = network.predict_disparity(color)
        done(index + 1, len(clip))
    return FoundDepth(align_disparities(clip, disparities, context.flow), False, f"guessed by {name}")
