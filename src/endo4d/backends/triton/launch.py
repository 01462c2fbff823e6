"""Compile Triton kernels and run them, on a GPU or in Triton's interpreter."""

import inspect
from collections.abc import Callable
from typing import Any

import numpy as np
import triton

INTERPRETED: bool = triton.knobs.runtime.interpret
OPTIONS = {"enable_fp_fusion": True}  # no longer the default from Triton 3.10


def kernel(function: Callable[..., Any]) -> Any:
    """Compile a kernel once for all values of its `int` arguments, since counts change during a fit."""
    counts = [name for name, parameter in inspect.signature(function).parameters.items() if parameter.annotation is int]
    return triton.jit(function, do_not_specialize=counts)


def pick_block_size(on_gpu: int, interpreted: int) -> int:
    """Return the block size for this mode. The interpreter pays per operation of any size, so it gets larger blocks."""
    return interpreted if INTERPRETED else on_gpu


def launch(compiled: Any, count: int, per_program: int, *args: Any, **options: Any) -> None:
    """Run enough programs of a kernel for `count` items. `per_program` is passed to the kernel after `args`."""
    if count:
        with np.errstate(all="ignore"):  # the interpreter computes masked lanes too
            compiled[(-(-count // per_program),)](*args, per_program, **OPTIONS, **options)
