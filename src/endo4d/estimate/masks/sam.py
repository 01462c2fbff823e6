"""SAM 2.1, which outlines what a prompt points at."""

from dataclasses import dataclass

import cv2
import numpy as np
import torch
from jaxtyping import Bool, Float, UInt8

from endo4d.estimate.masks.tool_features import Mask
from endo4d.estimate.networks import load_network, network_input
from endo4d.imaging.sampling import resize

MODEL = "facebook/sam2.1-hiera-tiny"
_SIDE = 512  # half of what it was trained at: a quarter of the time, and tools are large
_ON, _OFF, _TOP_LEFT, _BOTTOM_RIGHT = 1, 0, 2, 3  # its labels for points


@dataclass(frozen=True, eq=False)
class Prompt:
    points: Float[np.ndarray, "point 2"]
    """(x, y) in the pixels of the masks."""
    labels: list[int]

    @classmethod
    def of_points(cls, points: Float[np.ndarray, "point 2"], on: Bool[np.ndarray, " point"]) -> "Prompt":
        return cls(points, np.where(on, _ON, _OFF).tolist())

    @classmethod
    def within(cls, region: Mask, count: int) -> "Prompt":
        """Points deep inside the region, and far from each other."""
        depth = cv2.distanceTransform(np.pad(region, 1).view(np.uint8), cv2.DIST_L2, 3)[1:-1, 1:-1]
        inner = np.argwhere(depth > 0.4 * depth.max())[:, ::-1]
        points = [np.array(np.unravel_index(depth.argmax(), depth.shape)[::-1])]
        while len(points) < count:
            points.append(inner[np.min([np.linalg.norm(inner - point, axis=1) for point in points], 0).argmax()])
        return cls(np.array(points, float), [_ON] * count)

    def boxed(self, region: Mask) -> "Prompt":
        pixels = np.argwhere(region)[:, ::-1]
        return Prompt(np.vstack([pixels.min(0), pixels.max(0), self.points]), [_TOP_LEFT, _BOTTOM_RIGHT, *self.labels])


class Sam:
    def __init__(self, name: str = MODEL) -> None:
        self._network = network = load_network("Sam2VideoModel", name)
        network.backbone_feature_sizes = [[_SIDE // stride] * 2 for stride in (4, 8, 16)]
        network.prompt_encoder.image_embedding_size = (_SIDE // 16,) * 2
        network.prompt_encoder.input_image_size = _SIDE

    @torch.inference_mode()
    def outlines(
        self, color: UInt8[np.ndarray, "r c 3"], prompts: list[Prompt], size: tuple[int, int]
    ) -> list[list[tuple[float, Mask]]]:
        """For each prompt, SAM's three readings at `size`, each with the overlap that it expects with the truth."""
        network, answers = self._network, []
        *fine, coarse = network.get_image_embeddings(network_input(color, _SIDE, _SIDE))
        for prompt in prompts:
            points = torch.tensor((prompt.points + 0.5) / size * _SIDE - 0.5).float()[None, None]
            sparse, dense = network.prompt_encoder(points, torch.tensor([[prompt.labels]]), None, None)
            logits, scores, *_ = network.mask_decoder(
                image_embeddings=coarse,
                image_positional_embeddings=network.get_image_wide_positional_embeddings(),
                sparse_prompt_embeddings=sparse,
                dense_prompt_embeddings=dense,
                multimask_output=True,
                high_resolution_features=fine,
            )
            masks = (resize(each, *size) > 0 for each in logits[0, 0].numpy())
            answers.append(list(zip(scores[0, 0].tolist(), masks, strict=True)))
        return answers
