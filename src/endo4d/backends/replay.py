"""Repeating device work as one CUDA graph, with the few numbers that change sent in one copy."""

import gc
from collections.abc import Callable, Hashable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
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
_ONE_CAPTURE = Lock()  # emptying PyTorch's cache waits for the whole device, which would break a capture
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


@contextmanager
def _uncollected() -> Iterator[None]:
    """A collection could free an older graph, which CUDA refuses during a capture."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


class Graphs:
    """The calls that need CUDA itself. As PyTorch asks, work is rehearsed on the stream that will capture it."""

    def __init__(self, device: torch.device) -> None:
        self._stream = torch.cuda.Stream(device)
        self._latest: torch.cuda.CUDAGraph | None = None  # keeps the pool of memory alive

    def rehearse(self, work: Callable[[], Result]) -> Result:
        self._stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(self._stream):
            result = work()
        torch.cuda.current_stream().wait_stream(self._stream)
        return result

    def capture(self, work: Callable[[], Result]) -> tuple[Callable[[], None], Result]:
        """What runs the work, which has not run yet, and the tensors that it will fill.

        The graphs take turns, so they share their memory. `torch.cuda.graph` would hand all of it back to the driver
        each time, and ask for it again.
        """
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.stream(self._stream):
            if not self._latest:
                torch.cuda.empty_cache()  # the pools of finished fits, which a capture could not reclaim
            graph.capture_begin(self._latest.pool() if self._latest else None, capture_error_mode="thread_local")
            try:
                result = work()
            finally:
                graph.capture_end()
        self._latest = graph
        return graph.replay, result

    def send(self, packed: Tensor, to: Tensor) -> None:
        to.copy_(packed.pin_memory(), non_blocking=True)


@dataclass
class _Slot(Generic[Result]):
    """What belongs to one key."""

    packed: Tensor
    feed: Feed
    """Views of `packed`."""
    rehearsed_by: set[int] = field(default_factory=set)
    captured: tuple[Callable[[], None], Result] | None = None


class Replay(Generic[Result]):
    """The first call with a key runs plainly, the second is captured, and later ones replay it.

    So under one key the work must not wait for the device or change anything on the host, every number that
    changes must come through its feed, and the tensors that it uses must stay the same objects. The next call may
    overwrite its result. It keeps the graphs of the `kept` latest keys.
    """

    def __init__(self, device: torch.device, *, graphed: bool, kept: int = 1) -> None:
        self._device, self._graphs, self._kept = device, Graphs(device) if graphed else None, kept
        self._slots: dict[Hashable, _Slot[Result]] = {}

    def forget(self) -> None:
        """Call when a tensor that the work uses has been replaced."""
        self._slots.clear()

    def __call__(self, key: Hashable, arrays: Mapping[str, np.ndarray], work: Callable[[Feed], Result]) -> Result:
        if not self._graphs:
            return work(fed(arrays, self._device))
        key = key, tuple((name, array.shape, array.dtype) for name, array in arrays.items())
        parts = [array.tobytes() + bytes(-array.nbytes % _ALIGNMENT) for array in arrays.values()]
        slot = self._slots.pop(key) if key in self._slots else self._new_slot(arrays, [*map(len, parts)])
        self._slots[key] = slot  # the latest comes last
        if len(self._slots) > self._kept:
            del self._slots[next(iter(self._slots))]
        self._graphs.send(torch.frombuffer(bytearray().join(parts), dtype=torch.uint8), slot.packed)
        if not slot.captured:
            # Only a thread that has rehearsed may capture, since each sets up cuBLAS for itself. Any may replay.
            if get_ident() not in slot.rehearsed_by:
                slot.rehearsed_by.add(get_ident())
                return self._graphs.rehearse(lambda: work(slot.feed))
            with _ONE_CAPTURE, _uncollected():
                slot.captured = self._graphs.capture(lambda: work(slot.feed))
        slot.captured[0]()
        return slot.captured[1]

    def _new_slot(self, arrays: Mapping[str, np.ndarray], sizes: list[int]) -> _Slot[Result]:
        packed = torch.empty(sum(sizes), dtype=torch.uint8, device=self._device)
        feed = {
            name: part[: array.nbytes].view(torch.from_numpy(array).dtype).view(array.shape)
            for (name, array), part in zip(arrays.items(), packed.split(sizes), strict=True)
        }
        return _Slot(packed, feed)
