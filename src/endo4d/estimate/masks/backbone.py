"""DINOv2-small (Oquab et al. 2023), whose frozen features the tool detector reads.

It is a plain vision transformer, so it is run here from its weights alone, and `transformers` is not needed.
"""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch
from jaxtyping import Float, UInt8
from llvmlite.binding import get_host_cpu_features
from safetensors import SafetensorError
from safetensors.torch import load_file
from torch import Tensor
from torch.nn import functional

from endo4d.errors import Unavailable, summarise_error
from endo4d.estimate.networks import to_network_input

PATCH_SIDE_PX, TOKEN_CHANNELS, _ATTENTION_HEADS = 14, 384, 6
PATCH_GRID = 23, 18
"""The number of patches across and down, to which every frame is resized."""


class Backbone:
    """The DINOv2-small encoder, for inference on one image at a time."""

    def __init__(self, path: Path, device: torch.device, layers: int, dtype: torch.dtype = torch.float32) -> None:
        """Load the first `layers` from the safetensors file at `path`. Raises `Unavailable` if it is not DINOv2-small.

        The linear layers multiply in `dtype`, and all else is computed in single precision.
        """
        self._device, self._dtype = device, dtype
        used = ("embeddings.", *(f"encoder.layer.{layer}." for layer in range(layers)))
        try:
            # One weight that is not a copy would keep the whole file in memory.
            self._weights = {
                name: values.to(device, dtype if values.ndim == 2 else torch.float32, copy=True)
                for name, values in load_file(path).items()
                if name.startswith(used)
            }
            position_embeddings = self._weights["embeddings.position_embeddings"][0]
            side = round((len(position_embeddings) - 1) ** 0.5)
            grid = functional.interpolate(
                position_embeddings[1:].T.reshape(1, TOKEN_CHANNELS, side, side), PATCH_GRID[::-1], mode="bicubic"
            )
            self.class_token = self._weights["embeddings.cls_token"][0]
            self._position_embeddings, self._class_input = (
                grid[0].flatten(1).T,
                self.class_token + position_embeddings[:1],
            )
        except (OSError, SafetensorError, KeyError, RuntimeError) as error:
            cause = f"cannot be read from {path} ({summarise_error(error)})"
            raise Unavailable(
                cause, "give --tool-model a folder with facebook/dinov2-small's model.safetensors"
            ) from error

    @torch.inference_mode()
    def features(self, color: UInt8[np.ndarray, "r c 3"], layers: Sequence[int]) -> Float[Tensor, "channel row col"]:
        """Return the normalised patch tokens after each of `layers`, counted from 1. Later layers are not run."""
        image = to_network_input(color, PATCH_SIDE_PX * PATCH_GRID[0], PATCH_SIDE_PX * PATCH_GRID[1]).to(self._device)
        patches = functional.conv2d(
            image, *self._get_weight_and_bias("embeddings.patch_embeddings.projection"), stride=PATCH_SIDE_PX
        )
        tokens, kept = torch.cat([self._class_input, patches[0].flatten(1).T + self._position_embeddings]), []
        for layer in range(max(layers)):
            tokens = self._run_block(tokens, f"encoder.layer.{layer}.")
            if layer + 1 in layers:
                kept.append(functional.layer_norm(tokens[1:], [TOKEN_CHANNELS]))
        return torch.cat(kept, 1).T.reshape(-1, *PATCH_GRID[::-1])

    def _run_block(self, tokens: Float[Tensor, "token width"], block: str) -> Float[Tensor, "token width"]:
        """Apply the transformer block whose weights' names start with `block`."""

        def linear(values: Tensor, name: str) -> Tensor:
            weight, bias = self._get_weight_and_bias(block + name)
            return _multiply(values.to(self._dtype), weight.T).float().add_(bias)

        normed = functional.layer_norm(tokens, [TOKEN_CHANNELS], *self._get_weight_and_bias(block + "norm1"), eps=1e-6)
        query, key, value = (
            linear(normed, f"attention.attention.{part}").view(len(tokens), _ATTENTION_HEADS, -1).transpose(0, 1)
            for part in ("query", "key", "value")
        )
        attention = _multiply(query / query.shape[-1] ** 0.5, key.mT).softmax(-1)
        attended = _multiply(attention, value).transpose(0, 1).reshape(tokens.shape)
        tokens = tokens + linear(attended, "attention.output.dense") * self._weights[block + "layer_scale1.lambda1"]
        normed = functional.layer_norm(tokens, [TOKEN_CHANNELS], *self._get_weight_and_bias(block + "norm2"), eps=1e-6)
        hidden = functional.gelu(linear(normed, "mlp.fc1"))
        return tokens + linear(hidden, "mlp.fc2") * self._weights[block + "layer_scale2.lambda1"]

    def _get_weight_and_bias(self, name: str) -> tuple[Tensor, Tensor]:
        return self._weights[f"{name}.weight"], self._weights[f"{name}.bias"]


def _multiply(first: Float[Tensor, "*n i j"], second: Float[Tensor, "*n j k"]) -> Float[Tensor, "*n i k"]:
    """Return the matrix product. On AMD's processors, NumPy's BLAS is over twice as quick as PyTorch's."""
    suits_numpy = first.is_cpu and first.dtype == torch.float32
    return torch.from_numpy(first.numpy() @ second.numpy()) if suits_numpy else first @ second


def choose_matrix_type(device: torch.device) -> torch.dtype:
    """Return bfloat16 for a CPU that has instructions for it, on which the backbone then takes half the time."""
    return torch.bfloat16 if device.type == "cpu" and get_host_cpu_features().get("avx512bf16") else torch.float32
