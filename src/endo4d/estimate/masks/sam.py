"""Segment Anything (SAM 2.1), which outlines the tools that the user or the detector points at."""

import numpy as np
import torch
from jaxtyping import UInt8

from endo4d.estimate.masks.options import TOOLS
from endo4d.estimate.masks.prompts import Prompt
from endo4d.estimate.masks.shapes import Mask
from endo4d.estimate.networks import SAM_NETWORK, Networks, to_network_input
from endo4d.imaging.sampling import resize

DEFAULT_SAM_MODEL = "facebook/sam2.1-hiera-tiny"


class Sam:
    """A SAM model from `transformers`, run at a reduced input size."""

    def __init__(self, networks: Networks, name: str = DEFAULT_SAM_MODEL) -> None:
        self._network = network = networks.get(SAM_NETWORK, name)
        self._device = networks.device
        # `transformers` offers no input size at run time. pyproject.toml bounds its version, and a test checks these.
        network.backbone_feature_sizes = [[TOOLS.sam_input_side_px // stride] * 2 for stride in (4, 8, 16)]
        network.prompt_encoder.image_embedding_size = (TOOLS.sam_input_side_px // 16,) * 2
        network.prompt_encoder.input_image_size = TOOLS.sam_input_side_px

    @torch.inference_mode()
    def segment(
        self, color: UInt8[np.ndarray, "r c 3"], prompts: list[Prompt], size: tuple[int, int]
    ) -> list[list[tuple[float, Mask]]]:
        """Return SAM's three candidate masks at `size` for each prompt, each as (predicted IoU, mask)."""
        network, answers = self._network, []
        *fine, coarse = network.get_image_embeddings(
            to_network_input(color, TOOLS.sam_input_side_px, TOOLS.sam_input_side_px).to(self._device)
        )
        for prompt in prompts:
            points = torch.tensor((prompt.points + 0.5) / size * TOOLS.sam_input_side_px - 0.5).float()[None, None]
            labels = torch.tensor([[prompt.labels]])
            sparse, dense = network.prompt_encoder(points.to(self._device), labels.to(self._device), None, None)
            logits, scores, *_ = network.mask_decoder(
                image_embeddings=coarse,
                image_positional_embeddings=network.get_image_wide_positional_embeddings(),
                sparse_prompt_embeddings=sparse,
                dense_prompt_embeddings=dense,
                multimask_output=True,
                high_resolution_features=fine,
            )
            masks = (resize(each, *size) > 0 for each in logits[0, 0].cpu().numpy())
            answers.append(list(zip(scores[0, 0].tolist(), masks, strict=True)))
        return answers
