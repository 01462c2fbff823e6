"""Compiling Triton kernels and running them, on a GPU or in Triton's interpreter."""

import inspect
from collections.abc import Callable
from typing import Any

import numpy as np
import triton

INTERPRETED: bool = triton.knobs.runtime.interpret
OPTIONS = {"enable_fp_fusion": True}  # no longer the default from Triton 3.10


def kernel(function: Callable[..., Any]) -> Any:
    """Compiled once for all values of its `int` arguments, since counts change during a fit."""
    counts = [name for name, about in inspect.signature(function).parameters.items() if about.annotation is int]
    return triton.jit(function, do_not_specialize=counts)


def block(on_gpu: int, interpreted: int) -> int:
    """The interpreter pays per operation, whatever its size, so it gets larger blocks."""
    return interpreted if INTERPRETED else on_gpu


def launch(compiled: Any, count: int, per_program: int, *args: Any, **options: Any) -> None:
    """As many programs as `count` items need, each given `per_program` after `args`."""
    if count:
        with np.errstate(all="ignore"):  # the interpreter computes masked lanes too
            compiled[(-(-count // per_program),)](*args, per_program, **OPTIONS, **options)
