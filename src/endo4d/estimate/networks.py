"""Loads and caches the pretrained networks for tool masks and depth. Only weights are fetched; no footage is sent."""

import logging
from collections.abc import Callable
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Any

import cv2
import numpy as np
import torch
from jaxtyping import Float, UInt8

from endo4d.backends.choice import BACKENDS
from endo4d.backends.cuda import gpu_is_there
from endo4d.backends.interface import HOST, Device
from endo4d.errors import Unavailable, summarise_error

if TYPE_CHECKING:
    from endo4d.estimate.masks.detector import Detector

INSTALL = "install the extra with `pip install 'endo4d[models]'`"
SAM_NETWORK = "Sam2VideoModel"
_IMAGENET_MEAN, _IMAGENET_STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)  # the networks were trained with these


def choose_network_device(device: Device | None, backend: str | None) -> torch.device:
    """Return the GPU, unless there is none or the user asks for the CPU."""
    on_cpu = device == "cpu" or (backend and BACKENDS[backend].runs_on == "cpu") or not gpu_is_there()
    return HOST if on_cpu else torch.device("cuda")


class Networks:
    """A cache of networks on one device. Failures are cached too, since each may have waited for the hub."""

    def __init__(self, device: torch.device = HOST) -> None:
        self.device = device
        self._loaded: dict[tuple[str, str], Any] = {}

    def get(self, kind: str, name: str) -> Any:
        """Return a network of the `transformers` class `kind`, from a folder or hub `name`. Raises `Unavailable`."""
        return self._load_once((kind, name), lambda: _load(kind, name).to(self.device))

    def detector(self, folder: str | None) -> "Detector":
        """Return the tool detector, with its backbone from `folder` or else the hub. Raises `Unavailable`."""
        from endo4d.estimate.masks.detector import Detector

        return self._load_once(("detector", folder or ""), lambda: Detector(folder, self.device))

    def release(self) -> None:
        """Free every loaded network."""
        self._loaded.clear()

    def _load_once(self, key: tuple[str, str], load: Callable[[], Any]) -> Any:
        # A raised error holds on to its callers' variables, whole clips among them, so only copies are kept or raised.
        if key not in self._loaded:
            try:
                self._loaded[key] = load()
            except Unavailable as error:
                self._loaded[key] = Unavailable(error.cause, error.remedy)
        if isinstance(found := self._loaded[key], Unavailable):
            raise Unavailable(found.cause, found.remedy)
        return found


def _load(kind: str, name: str) -> Any:
    if not find_spec("transformers"):
        raise Unavailable("needs the `transformers` package", INSTALL)
    try:
        return _from_pretrained(kind, name)
    except Unavailable:
        raise
    except Exception as error:  # the hub client, safetensors and the config each raise their own kinds
        flag = "--sam-model" if kind == SAM_NETWORK else "--depth-model"
        remedy = f"give {flag} a folder with its config.json and model.safetensors"
        is_offline = type(error).__name__ == "LocalEntryNotFoundError"  # its own message fills three lines
        reason = "it could not be downloaded" if is_offline else summarise_error(error)
        raise Unavailable(f"cannot be loaded ({reason})", remedy) from error


def _from_pretrained(kind: str, name: str) -> Any:
    logging.getLogger("huggingface_hub").setLevel(logging.ERROR)
    if not Path(name).is_dir():  # try the hub first, since `transformers` takes seconds to import
        from huggingface_hub import hf_hub_download

        hf_hub_download(name, "config.json")
    import transformers

    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    network, loaded = getattr(transformers, kind).from_pretrained(
        name, use_safetensors=True, dtype=torch.float32, output_loading_info=True
    )
    if loaded["missing_keys"]:
        raise Unavailable(f"does not hold the weights of a {kind}", "name another model")
    return network.eval()


def to_network_input(color: UInt8[np.ndarray, "row col 3"], width: int, height: int) -> Float[torch.Tensor, "1 3 r c"]:
    """Resize and normalise an RGB image, and return it as a batch of one."""
    shrinks = width < color.shape[1]
    resized = cv2.resize(color, (width, height), interpolation=cv2.INTER_AREA if shrinks else cv2.INTER_CUBIC)
    return ((torch.from_numpy(resized) / 255 - torch.tensor(_IMAGENET_MEAN)) / torch.tensor(_IMAGENET_STD)).permute(
        2, 0, 1
    )[None]
