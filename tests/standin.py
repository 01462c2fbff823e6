"""A fake GPU with real values, on which whole commands run. It changes PyTorch for good, so it needs its own process.

Its tensors live on a device of their own and refuse to mix with the CPU's or become arrays. Triton's kernels run in
the interpreter. Its graphs replay the recorded operations with their recorded numbers, and refuse what CUDA's refuse.
`FakeTensorMode` cannot do this job: in a CPU build of PyTorch it can neither index nor differentiate a CUDA tensor.
"""

from collections import Counter
from contextlib import ExitStack, contextmanager
from functools import partial
from unittest.mock import patch

import torch
from torch.utils._python_dispatch import TorchDispatchMode, _disable_current_modes
from torch.utils._pytree import tree_leaves, tree_map_only
from torch.utils.backend_registration import _setup_privateuseone_for_python_backend
from triton.runtime.interpreter import GridExecutor

_setup_privateuseone_for_python_backend("standin")
DEVICE, aten = torch.device("standin", 0), torch.ops.aten
COPIES = aten._to_copy.default, aten.copy_.default
WAITS = aten._local_scalar_dense, aten.nonzero, aten._unique2, aten.repeat_interleave, aten.masked_select, aten.equal
INDEXING = aten.index, aten.index_put, aten.index_put_, aten._index_put_impl_

counts = Counter()
"""Of "waits" for the device, "launches" from the host, "captures", "replays", and what the last graph "holds"."""
tapes = []


class OnDevice(torch.Tensor):
    __torch_function__ = torch._C._disabled_torch_function_impl

    @staticmethod
    def __new__(cls, value):
        layout = {"strides": value.stride(), "storage_offset": value.storage_offset(), "dtype": value.dtype}
        tensor = torch.Tensor._make_wrapper_subclass(cls, value.shape, device=DEVICE, **layout)
        tensor.value = value
        return tensor

    @classmethod
    def __torch_dispatch__(cls, operation, types, args=(), kwargs=None):
        return dispatch(operation, args, kwargs or {})


class Factories(TorchDispatchMode):
    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        return dispatch(operation, args, kwargs or {})


def tensors_in(tree):
    return [leaf for leaf in tree_leaves(tree) if isinstance(leaf, torch.Tensor)]


def values_of(tree):
    return tree_map_only(OnDevice, lambda tensor: tensor.value, tree)


def dispatch(operation, args, kwargs):
    tensors, target = tensors_in((args, kwargs)), kwargs.get("device")
    reads_device = any(isinstance(tensor, OnDevice) for tensor in tensors)
    if not reads_device and target != DEVICE:
        return operation(*args, **kwargs)
    strays = [tensor for tensor in tensors if not isinstance(tensor, OnDevice) and tensor.dim()]
    assert operation in COPIES or not strays, f"{operation} mixes the device's tensors with the CPU's"
    masks = operation.overloadpacket in INDEXING and any(t.dtype == torch.bool for t in tensors_in(args[1]))
    crosses = operation in COPIES and (strays or target not in (None, DEVICE))
    if crosses or masks or operation.overloadpacket in WAITS:
        assert not tapes, f"{operation} waits for the device inside a graph"
        counts["waits"] += 1
    inner_args, inner_kwargs = values_of((args, kwargs | ({"device": torch.device("cpu")} if target else {})))
    if operation is aten._to_copy.default:
        inner_kwargs.pop("non_blocking", None)
    call, changes = partial(operation, *inner_args, **inner_kwargs), operation._schema.is_mutable
    if changes:
        run(call)
        return kwargs.get("out", args[0]) if operation._schema.returns else None
    result = call()
    if "empty" in operation.__name__:
        result.fill_(torch.nan if result.is_floating_point() else 1)  # what is never written shows
    elif not operation.is_view and operation is not aten._unsafe_view.default:
        counts["launches"] += not tapes
        if tapes:
            tapes[-1].append(lambda: [a.copy_(b) for a, b in zip(*map(tensors_in, (result, call())), strict=True)])
    return result if target not in (None, DEVICE) else tree_map_only(torch.Tensor, OnDevice, result)


def run(call):
    counts["launches"] += not tapes
    tapes[-1].append(call) if tapes else call()


def run_kernel(interpret, executor, *args, **options):
    tensors = tensors_in(args)
    assert all(isinstance(tensor, OnDevice) for tensor in tensors), f"{executor.fn.__name__} was given a CPU tensor"
    assert all(tensor.is_contiguous() for tensor in tensors), f"{executor.fn.__name__} was given a strided tensor"
    assert all(type(arg) in (OnDevice, int, float) for arg in args), "the launcher takes no NumPy numbers"
    with _disable_current_modes():
        run(partial(interpret, executor, *values_of(args), **options))


class Graphs:
    def __init__(self, device):
        assert device == DEVICE

    def rehearse(self, work):
        return work()

    def capture(self, work):
        tapes.append([])
        try:
            result = work()
        finally:
            tape = tapes.pop()
        counts["captures"] += 1
        counts["holds"] = len(tape)

        def replay():
            counts.update(["replays", "launches"])
            with _disable_current_modes(), torch.no_grad():
                for call in tape:
                    call()

        return replay, result

    def send(self, packed, to):
        run(partial(to.value.copy_, packed))


@contextmanager
def pretending():
    interpret = GridExecutor.__call__
    with ExitStack() as stack:
        for name, value in {"gpu_is_there": lambda: True, "_started_gpu": lambda: DEVICE}.items():
            stack.enter_context(patch(f"endo4d.backends.cuda.{name}", value))
        stack.enter_context(patch("endo4d.backends.replay.Graphs", Graphs))
        stack.enter_context(patch.object(GridExecutor, "__call__", lambda *a, **k: run_kernel(interpret, *a, **k)))
        stack.enter_context(Factories())
        yield counts
