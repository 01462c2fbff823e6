"""Replay repeated GPU work, such as a training step, as one CUDA graph whose few changing inputs go in one copy."""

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

DeviceInputs = dict[str, Tensor]
"""The small arrays that the host computed for one call, by name, as tensors on the device."""
Result = TypeVar("Result")
_CAPTURE_LOCK = Lock()  # emptying PyTorch's cache waits for the whole device, which would break a capture
_ALIGNMENT = 16  # bytes; Triton would compile again for a pointer with less


def upload_inputs(arrays: Mapping[str, np.ndarray], device: torch.device) -> DeviceInputs:
    """Return the host's arrays as tensors on `device`."""
    return {name: torch.from_numpy(array).to(device) for name, array in arrays.items()}


@cache
def get_device_constant(values: tuple, device: torch.device, dtype: torch.dtype = torch.float32) -> Tensor:
    """Return a cached tensor of `values`, since a graph cannot capture a copy from the host. Do not modify it."""
    return torch.tensor(values, dtype=dtype).to(device)


def move_to_device(instance: Any, device: torch.device) -> Any:
    """Return a copy of a dataclass of tensors, with each tensor on `device`."""
    return replace(
        instance, **{name: tensor.to(device) for name, tensor in vars(instance).items() if tensor is not None}
    )


@contextmanager
def _pause_garbage_collection() -> Iterator[None]:
    """Disable the collector, which could free an older graph; CUDA refuses that during a capture."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


class Graphs:
    """The calls that need CUDA itself: warming up, capturing and copying inputs."""

    def __init__(self, device: torch.device) -> None:
        self._stream = torch.cuda.Stream(device)
        self._latest: torch.cuda.CUDAGraph | None = None  # keeps the pool of memory alive

    def rehearse(self, work: Callable[[], Result]) -> Result:
        """Run `work` as a warm-up on the stream that will capture it, as PyTorch asks."""
        self._stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(self._stream):
            result = work()
        torch.cuda.current_stream().wait_stream(self._stream)
        return result

    def capture(self, work: Callable[[], Result]) -> tuple[Callable[[], None], Result]:
        """Capture `work` without running it. Return a function that replays it, and the tensors that a replay fills.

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
        """Copy the host's `packed` bytes into the device tensor `to`, without waiting."""
        to.copy_(packed.pin_memory(), non_blocking=True)


@dataclass
class _Slot(Generic[Result]):
    """The input buffer and the captured graph of one key."""

    packed: Tensor
    inputs: DeviceInputs
    """The named inputs, as views of the bytes in `packed`."""
    warmed_up_threads: set[int] = field(default_factory=set)
    captured: tuple[Callable[[], None], Result] | None = None


class GraphReplay(Generic[Result]):
    """A cache of CUDA graphs. The first call with a key warms up, the second is captured, and later ones replay.

    So under one key the work must not wait for the device or change anything on the host, every number that changes
    must come through its inputs, and the tensors that it uses must stay the same objects. The next call may overwrite
    its result. The graphs of the `kept` latest keys are kept. Unless `graphed`, the work is simply called.
    """

    def __init__(self, device: torch.device, *, graphed: bool, kept: int = 1) -> None:
        self._device, self._graphs, self._max_graphs = device, Graphs(device) if graphed else None, kept
        self._slots: dict[Hashable, _Slot[Result]] = {}

    def forget(self) -> None:
        """Drop all graphs. Call this when a tensor that the work uses has been replaced."""
        self._slots.clear()

    def __call__(
        self, key: Hashable, arrays: Mapping[str, np.ndarray], work: Callable[[DeviceInputs], Result]
    ) -> Result:
        """Send `arrays` to the device and return the result of `work` on them, replayed if `key` has a graph."""
        if not self._graphs:
            return work(upload_inputs(arrays, self._device))
        key = key, tuple((name, array.shape, array.dtype) for name, array in arrays.items())
        parts = [array.tobytes() + bytes(-array.nbytes % _ALIGNMENT) for array in arrays.values()]
        slot = self._slots.pop(key) if key in self._slots else self._new_slot(arrays, [*map(len, parts)])
        self._slots[key] = slot  # the latest comes last
        if len(self._slots) > self._max_graphs:
            del self._slots[next(iter(self._slots))]
        self._graphs.send(torch.frombuffer(bytearray().join(parts), dtype=torch.uint8), slot.packed)
        if not slot.captured:
            # Only a thread that has warmed up may capture, since each sets up cuBLAS for itself. Any may replay.
            if get_ident() not in slot.warmed_up_threads:
                slot.warmed_up_threads.add(get_ident())
                return self._graphs.rehearse(lambda: work(slot.inputs))
            with _CAPTURE_LOCK, _pause_garbage_collection():
                slot.captured = self._graphs.capture(lambda: work(slot.inputs))
        slot.captured[0]()
        return slot.captured[1]

    def _new_slot(self, arrays: Mapping[str, np.ndarray], sizes: list[int]) -> _Slot[Result]:
        packed = torch.empty(sum(sizes), dtype=torch.uint8, device=self._device)
        inputs = {
            name: part[: array.nbytes].view(torch.from_numpy(array).dtype).view(array.shape)
            for (name, array), part in zip(arrays.items(), packed.split(sizes), strict=True)
        }
        return _Slot(packed, inputs)
