"""The tool detector for keyframes: a small trained head on DINOv2's frozen features.

Its rough map is the prior from which the refiner outlines the tools.
"""

import logging
from importlib.resources import files
from pathlib import Path

import numpy as np
import torch
from jaxtyping import Float
from safetensors.torch import load
from torch import Tensor, nn

from endo4d.errors import Unavailable, summarise_error
from endo4d.estimate.masks.backbone import TOKEN_CHANNELS, Backbone, choose_matrix_type
from endo4d.estimate.masks.refiner import PROBABILITY_MAP_SIZE, ToolProbabilities
from endo4d.imaging.legends import RgbImage
from endo4d.imaging.sampling import resize

BACKBONE_MODEL, WEIGHTS_FILE = "facebook/dinov2-small", "model.safetensors"
FEATURE_LAYERS = 6, 8
"""The backbone's layers whose tokens the head reads. The last four add nothing here, and are not run."""
CELLS_PER_PATCH = 4
"""The head predicts this many cells along each side of a patch."""
_REMEDY = f"give --tool-model a folder with the {WEIGHTS_FILE} of {BACKBONE_MODEL}"


class Head(nn.Sequential):
    """The trained network that maps the backbone's tokens to a tool logit for each cell."""

    def __init__(self, layers: int = len(FEATURE_LAYERS), width: int = 64) -> None:
        super().__init__(
            nn.Dropout2d(0.2),
            nn.Conv2d(layers * TOKEN_CHANNELS, width, 1),
            nn.GELU(),
            nn.Conv2d(width, width, 3, padding=1, padding_mode="replicate"),
            nn.GELU(),
            nn.Conv2d(width, CELLS_PER_PATCH**2, 3, padding=1, padding_mode="replicate"),
            nn.PixelShuffle(CELLS_PER_PATCH),
        )


class Detector:
    """The backbone with its head. Several threads may use it at once."""

    def __init__(self, folder: str | None, device: torch.device) -> None:
        """Load the backbone from `folder`, or else from the hub. Raises `Unavailable`."""
        path = Path(folder, WEIGHTS_FILE) if folder else fetch_backbone()
        self.backbone = Backbone(path, device, max(FEATURE_LAYERS), choose_matrix_type(device))
        weights = load(files(__package__).joinpath("weights", "head.safetensors").read_bytes())
        if not torch.allclose(weights.pop("class_token"), self.backbone.class_token.cpu(), atol=1e-3):
            raise Unavailable("has other weights than the tool finder was trained on", _REMEDY)
        with torch.device("meta"):  # random weights would use up the caller's random numbers
            self.head = Head().eval()
        self.head.load_state_dict({name: values.float().to(device) for name, values in weights.items()}, assign=True)

    @torch.inference_mode()
    def detect(self, color: RgbImage) -> ToolProbabilities:
        """Return a rough map of the probability of a tool in the frame."""
        return logits_to_probabilities(self.head(self.backbone.features(color, FEATURE_LAYERS)[None])[0, 0])


def logits_to_probabilities(logits: Float[Tensor, "row col"]) -> ToolProbabilities:
    """Convert the head's logits to a probability map of the size that the refiner takes."""
    return np.asarray(resize(logits.sigmoid().cpu().numpy(), *PROBABILITY_MAP_SIZE), np.float32)


def fetch_backbone() -> Path:
    """Return the path of the backbone's weights in the Hugging Face cache, downloading them with a notice if absent."""
    from huggingface_hub import hf_hub_download, try_to_load_from_cache

    if isinstance(cached := try_to_load_from_cache(BACKBONE_MODEL, WEIGHTS_FILE), str):
        return Path(cached)
    logging.getLogger("huggingface_hub").setLevel(logging.ERROR)
    logging.getLogger("endo4d").warning(
        "Downloading %s (88 MB) from the Hugging Face hub, once, to find tools", BACKBONE_MODEL
    )
    try:
        return Path(hf_hub_download(BACKBONE_MODEL, WEIGHTS_FILE))
    except Exception as error:  # the hub's client and its transports each raise their own kinds
        raise Unavailable(f"cannot be downloaded ({summarise_error(error)})", _REMEDY) from error
