"""SAM 2.1, which outlines what a prompt points at."""

import numpy as np
import torch
from jaxtyping import UInt8

from endo4d.estimate.masks.prompts import Prompt
from endo4d.estimate.masks.shapes import Mask
from endo4d.estimate.networks import SAM_NETWORK, Networks, network_input
from endo4d.imaging.sampling import resize

MODEL = "facebook/sam2.1-hiera-tiny"
_SIDE = 512  # half of what it was trained at: a quarter of the time, and tools are large


class Sam:
    def __init__(self, networks: Networks, name: str = MODEL) -> None:
        self._network = network = networks.get(SAM_NETWORK, name)
        self._device = networks.device
        # `transformers` offers no input size at run time. pyproject.toml bounds its version, and a test checks these.
        network.backbone_feature_sizes = [[_SIDE // stride] * 2 for stride in (4, 8, 16)]
        network.prompt_encoder.image_embedding_size = (_SIDE // 16,) * 2
        network.prompt_encoder.input_image_size = _SIDE

    @torch.inference_mode()
    def outlines(
        self, color: UInt8[np.ndarray, "r c 3"], prompts: list[Prompt], size: tuple[int, int]
    ) -> list[list[tuple[float, Mask]]]:
        """For each prompt, SAM's three readings at `size`, each with the overlap that it expects with the truth."""
        network, answers = self._network, []
        *fine, coarse = network.get_image_embeddings(network_input(color, _SIDE, _SIDE).to(self._device))
        for prompt in prompts:
            points = torch.tensor((prompt.points + 0.5) / size * _SIDE - 0.5).float()[None, None]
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
