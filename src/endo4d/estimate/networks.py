"""Loading pretrained networks through `transformers`. Only weights are fetched; no footage is sent anywhere."""

import logging
from importlib.util import find_spec
from typing import Any

import cv2
import numpy as np
import torch
from jaxtyping import Float, UInt8

from endo4d.errors import Unavailable

INSTALL = "install the extra with `pip install 'endo4d[models]'`"
_MEAN, _DEVIATION = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)  # ImageNet's, which both networks were trained with


def load_network(kind: str, name: str, **changes: Any) -> Any:
    """`kind` is a class of `transformers`, `name` a folder or a name on the hub, and `changes` go into its config."""
    if not find_spec("transformers"):
        raise Unavailable("needs the `transformers` package", INSTALL)
    import transformers

    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    logging.getLogger("huggingface_hub").setLevel(logging.ERROR)
    try:
        network, loaded = getattr(transformers, kind).from_pretrained(
            name, use_safetensors=True, dtype=torch.float32, output_loading_info=True, **changes
        )
    except Exception as error:  # the hub client, safetensors and the config each raise their own kinds
        cause = f"cannot be loaded ({str(error).strip().splitlines()[0][:160]})"
        raise Unavailable(cause, "name a folder with its config.json and model.safetensors") from error
    if loaded["missing_keys"]:
        raise Unavailable(f"does not hold the weights of a {kind}", "name another model")
    return network.eval()


def network_input(color: UInt8[np.ndarray, "row col 3"], width: int, height: int) -> Float[torch.Tensor, "1 3 r c"]:
    shrinks = width < color.shape[1]
    resized = cv2.resize(color, (width, height), interpolation=cv2.INTER_AREA if shrinks else cv2.INTER_CUBIC)
    return ((torch.from_numpy(resized) / 255 - torch.tensor(_MEAN)) / torch.tensor(_DEVIATION)).permute(2, 0, 1)[None]
