"""Repeating device work as one CUDA graph, with the few numbers that change sent in one copy."""

from collections.abc import Callable, Hashable, Mapping
from dataclasses import replace
from functools import cache
from threading import Lock, get_ident
from typing import Any, Generic, TypeVar

import numpy as np
import torch
from torch import Tensor

Feed = dict[str, Tensor]
"""What the host worked out for one call, on the device."""
Result = TypeVar("Result")
SETTLE_EVERY = 10
"""Steps that a GPU may run ahead before the host waits for it."""
_ONE_CAPTURE = Lock()  # a capture begins by waiting for the whole device, which would break another
_ALIGNMENT = 16  # bytes; Triton would compile again for a pointer with less


def fed(arrays: Mapping[str, np.ndarray], device: torch.device) -> Feed:
    """The host's arrays as tensors on `device`."""
    return {name: torch.from_numpy(array).to(device) for name, array in arrays.items()}


@cache
def constant(values: tuple, device: torch.device, dtype: torch.dtype = torch.float32) -> Tensor:
    """Sent once and kept for good, since a graph can hold no copy from the host. Don't change it."""
    return torch.tensor(values, dtype=dtype).to(device)


def moved(holder: Any, device: torch.device) -> Any:
    """A dataclass of tensors, on `device`."""
    return replace(holder, **{name: tensor.to(device) for name, tensor in vars(holder).items() if tensor is not None})


class Graphs:
    """The calls that need CUDA itself. As PyTorch asks, work is rehearsed on the stream that will capture it."""

    def __init__(self, device: torch.device) -> None:
        self._stream = torch.cuda.Stream(device)

    def rehearse(self, work: Callable[[], Result]) -> Result:
        self._stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(self._stream):
            result = work()
        torch.cuda.current_stream().wait_stream(self._stream)
        return result

    def capture(self, work: Callable[[], Result]) -> tuple[Callable[[], None], Result]:
        """What runs the work, which has not run yet, and the tensors that it will fill."""
        graph = torch.cuda.CUDAGraph()
        with _ONE_CAPTURE, torch.cuda.graph(graph, stream=self._stream, capture_error_mode="thread_local"):
            result = work()
        return graph.replay, result

    def send(self, packed: Tensor, to: Tensor) -> None:
        to.copy_(packed.pin_memory(), non_blocking=True)


class Replay(Generic[Result]):
    """The first call with a key runs plainly, the second is captured, and later ones replay it.

    So under one key the work must not wait for the device or change anything on the host, every number that
    changes must come through its feed, and the tensors that it uses must stay the same objects. The next call may
    overwrite its result.
    """

    def __init__(self, device: torch.device, *, graphed: bool) -> None:
        self._device, self._graphs = device, Graphs(device) if graphed else None
        self.forget()

    def forget(self) -> None:
        """Call when a tensor that the work uses has been replaced."""
        self._key: Hashable = None
        self._captured: tuple[Callable[[], None], Result] | None = None

    def __call__(self, key: Hashable, arrays: Mapping[str, np.ndarray], work: Callable[[Feed], Result]) -> Result:
        if not self._graphs:
            return work(fed(arrays, self._device))
        # Each thread must rehearse, since it sets up cuBLAS for itself and a capture cannot.
        key = key, get_ident(), tuple((name, array.shape, array.dtype) for name, array in arrays.items())
        parts = [array.tobytes() + bytes(-array.nbytes % _ALIGNMENT) for array in arrays.values()]
        packed = torch.frombuffer(bytearray().join(parts), dtype=torch.uint8)
        if is_new := key != self._key:
            self._key, self._captured, self._bytes = (
                key,
                None,
                torch.empty(len(packed), dtype=torch.uint8, device=self._device),
            )
            self._feed = {
                name: part[: array.nbytes].view(torch.from_numpy(array).dtype).view(array.shape)
                for (name, array), part in zip(arrays.items(), self._bytes.split([*map(len, parts)]), strict=True)
            }
        self._graphs.send(packed, self._bytes)
        if is_new:
            return self._graphs.rehearse(lambda: work(self._feed))
        self._captured = self._captured or self._graphs.capture(lambda: work(self._feed))
        self._captured[0]()
        return self._captured[1]
