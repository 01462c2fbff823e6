"""The detector of tools in key frames: a small trained head on DINOv2's frozen features."""

import logging
from importlib.resources import files
from pathlib import Path

import numpy as np
import torch
from jaxtyping import Float
from safetensors.torch import load
from torch import Tensor, nn

from endo4d.errors import Unavailable, first_line
from endo4d.estimate.masks.backbone import WIDTH, Backbone
from endo4d.estimate.masks.refiner import MAP_SIZE, Chances
from endo4d.imaging.legends import RgbImage
from endo4d.imaging.sampling import resize

BACKBONE, WEIGHTS = "facebook/dinov2-small", "model.safetensors"
LAYERS = 6, 8
"""Those of the backbone whose tokens the head reads. Its last four add nothing here, and are not run."""
CELLS = 4
"""The head tells apart this many cells across each patch."""
_REMEDY = f"give --tool-model a folder with the {WEIGHTS} of {BACKBONE}"


class Head(nn.Sequential):
    """From the backbone's tokens to a logit for each cell."""

    def __init__(self, layers: int = len(LAYERS), width: int = 64) -> None:
        super().__init__(
            nn.Dropout2d(0.2),
            nn.Conv2d(layers * WIDTH, width, 1),
            nn.GELU(),
            nn.Conv2d(width, width, 3, padding=1, padding_mode="replicate"),
            nn.GELU(),
            nn.Conv2d(width, CELLS**2, 3, padding=1, padding_mode="replicate"),
            nn.PixelShuffle(CELLS),
        )


class Detector:
    """Several threads may use it at once."""

    def __init__(self, folder: str | None, device: torch.device) -> None:
        """Load the backbone from `folder`, or else from the hub. Raises `Unavailable`."""
        self.backbone = Backbone(Path(folder, WEIGHTS) if folder else fetch_backbone(), device)
        weights = load(files(__package__).joinpath("weights", "head.safetensors").read_bytes())
        if not torch.allclose(weights.pop("class_token"), self.backbone.class_token.cpu(), atol=1e-3):
            raise Unavailable("has other weights than the tool finder was trained on", _REMEDY)
        with torch.device("meta"):  # random weights would use up the caller's random numbers
            self.head = Head().eval()
        self.head.load_state_dict({name: values.float().to(device) for name, values in weights.items()}, assign=True)

    @torch.inference_mode()
    def detect(self, color: RgbImage) -> Chances:
        """Return a rough map of the frame's tools."""
        return to_chances(self.head(self.backbone.features(color, LAYERS)[None])[0, 0])


def to_chances(logits: Float[Tensor, "row col"]) -> Chances:
    """Return the head's answer as the refiner takes it."""
    return np.asarray(resize(logits.sigmoid().cpu().numpy(), *MAP_SIZE), np.float32)


def fetch_backbone() -> Path:
    """Return the weights in the hub's cache. Only if they are not there is the network used, and that is said."""
    from huggingface_hub import hf_hub_download, try_to_load_from_cache

    if isinstance(cached := try_to_load_from_cache(BACKBONE, WEIGHTS), str):
        return Path(cached)
    logging.getLogger("huggingface_hub").setLevel(logging.ERROR)
    logging.getLogger("endo4d").warning(
        "Downloading %s (88 MB) from the Hugging Face hub, once, to find tools", BACKBONE
    )
    try:
        return Path(hf_hub_download(BACKBONE, WEIGHTS))
    except Exception as error:  # the hub's client and its transports each raise their own kinds
        raise Unavailable(f"cannot be downloaded ({first_line(error)})", _REMEDY) from error
