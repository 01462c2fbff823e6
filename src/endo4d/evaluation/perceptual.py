"""LPIPS (Zhang et al., 2018): the `lpips` package's heads, on the features of AlexNet or VGG-16.

That package is never imported. It needs torchvision, which does not load beside another build of PyTorch than its
own, and which would unpickle the weights.
"""

import logging
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path
from typing import Literal, NamedTuple

import torch
from jaxtyping import Float
from safetensors import safe_open
from torch import Tensor
from torch.nn.functional import conv2d, max_pool2d

from endo4d.errors import Unavailable, summarise_error
from endo4d.evaluation.scores import Color, Tissue

Variant = Literal["alex", "vgg"]

MIN_LPIPS_SIDE_PX = 32
"""A smaller image does not survive the networks' pooling."""
VGG_MODEL = "timm/vgg16.tv_in1k"
"""The Hugging Face copy of torchvision's weights, on which the heads were trained."""
_ALEXNET_FILE = "alexnet-owt-7be5be79.pth"
_INSTALL_REMEDY = "install the extra with `pip install 'endo4d[lpips]'`"
_MEAN, _STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)  # ImageNet's


class _Stage(NamedTuple):
    """The layers of the backbone between two of LPIPS's heads."""

    pool: int
    """The kernel size of the max-pooling that the stage begins with; 0 for none."""
    layers: tuple[int, ...]
    """The indices of the stage's convolutions in torchvision's `features`."""
    stride: int = 1
    padding: int = 1


_STAGES: dict[Variant, list[_Stage]] = {
    "alex": [_Stage(0, (0,), 4, 2), _Stage(3, (3,), 1, 2), _Stage(3, (6,)), _Stage(0, (8,)), _Stage(0, (10,))],
    "vgg": [_Stage(0, (0, 2)), _Stage(2, (5, 7)), *(_Stage(2, (k, k + 2, k + 4)) for k in (10, 17, 24))],
}


@dataclass(frozen=True, eq=False)
class Lpips:
    """The LPIPS distance between two images, with its weights loaded."""

    variant: Variant
    weights: dict[str, Tensor]
    """The weights of the convolutions and of the heads, by their names in the files."""

    @torch.no_grad()
    def __call__(self, image: Color, truth: Color, tissue: Tissue) -> float:
        """Return the distance. Pixels outside `tissue` are zeroed in both images, as the papers do."""
        pair, distance = [_standardise(each * tissue[..., None]) for each in (image, truth)], 0.0
        for index, stage in enumerate(_STAGES[self.variant]):
            pair = [self._run_stage(each, stage) for each in pair]
            features, true_features = (each / (each.norm(dim=1, keepdim=True) + 1e-10) for each in pair)
            head = self.weights[f"lin{index}.model.1.weight"].flatten()
            distance += float(features.sub_(true_features).square_().mean((0, 2, 3)) @ head)
        return distance

    def _run_stage(self, planes: Float[Tensor, "1 before r c"], stage: _Stage) -> Float[Tensor, "1 channel row col"]:
        planes = max_pool2d(planes, stage.pool, 2) if stage.pool else planes
        for layer in stage.layers:
            weight, bias = (self.weights[f"features.{layer}.{part}"] for part in ("weight", "bias"))
            planes = conv2d(planes, weight, bias, stage.stride, stage.padding).relu_()
        return planes


def load_lpips(*, with_vgg: bool = True) -> Lpips:
    """Load LPIPS with AlexNet, as in the papers, if its weights are in PyTorch's cache, and else with VGG.

    Raises `Unavailable` if a package or the weights are missing, or if only VGG is left and `with_vgg` is false.
    """
    if not ((package := find_spec("lpips")) and package.origin):
        raise Unavailable("it needs the `lpips` package", _INSTALL_REMEDY)
    alexnet = Path(torch.hub.get_dir(), "checkpoints", _ALEXNET_FILE)
    variant: Variant = "alex" if alexnet.exists() else "vgg"
    if variant == "vgg" and not with_vgg:
        raise Unavailable("VGG is too slow to run here", "`endo4d eval` scores it")
    heads = [f"lin{index}.model.1.weight" for index in range(len(_STAGES[variant]))]
    layers = [f"features.{k}.{part}" for stage in _STAGES[variant] for k in stage.layers for part in ("weight", "bias")]
    weights = _load_tensors(
        Path(package.origin).parent / "weights" / "v0.1" / f"{variant}.pth", heads, "install `lpips` again"
    )
    return Lpips(
        variant, weights | _load_tensors(alexnet if variant == "alex" else _fetch_vgg_weights(), layers, "delete it")
    )


def _fetch_vgg_weights() -> Path:
    """Return the path of VGG's weights in the Hugging Face cache, downloading them if necessary."""
    from huggingface_hub import hf_hub_download, try_to_load_from_cache

    if isinstance(cached := try_to_load_from_cache(VGG_MODEL, "model.safetensors"), str):
        return Path(cached)
    logging.getLogger("huggingface_hub").setLevel(logging.ERROR)
    try:
        return Path(hf_hub_download(VGG_MODEL, "model.safetensors"))
    except Exception as error:  # the hub's client and what it connects with each raise their own kinds
        cause = f"{VGG_MODEL} cannot be downloaded ({summarise_error(error).split('. ')[0]})"
        raise Unavailable(cause, "score once with access to the Hugging Face hub") from error


def _load_tensors(path: Path, names: list[str], remedy: str) -> dict[str, Tensor]:
    """Load the named tensors and nothing else, so that no file can run code."""
    try:
        if path.suffix == ".pth":
            stored = torch.load(path, "cpu", weights_only=True)
            return {name: stored[name] for name in names}
        with safe_open(path, "pt") as file:
            return {name: file.get_tensor(name) for name in names}
    except Exception as error:  # each format fails in its own ways
        raise Unavailable(f"{path} is damaged, or is not just the weights", remedy) from error


def _standardise(color: Color) -> Float[Tensor, "1 3 row col"]:
    """Standardise an image for the backbone. It stays channels-last in memory, which is quickest on a CPU."""
    return ((torch.from_numpy(color) / 255 - torch.tensor(_MEAN)) / torch.tensor(_STD))[None].permute(0, 3, 1, 2)
