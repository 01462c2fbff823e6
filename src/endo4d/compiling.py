"""The decorators that compile CPU kernels and their helpers with Numba. Kernels release the GIL.

Each kernel compiles when it is first used. Numba caches the result beside the source, or in the user's cache where that
is read-only. It notices changes only in a kernel's own file, so delete the `__pycache__` folders after editing a shared
helper or constant. Kernels trust shapes, so their wrappers check them.
"""

from collections.abc import Callable
from typing import Any

import numba
import numpy as np
from numba.core.codegen import JITCodeLibrary
from numba.core.compiler import Compiler
from numpy.typing import ArrayLike, DTypeLike

_OPTIONS = {"nogil": True, "error_model": "numpy", "fastmath": {"contract"}, "no_cfunc_wrapper": True}


def kernel(function: Callable[..., Any]) -> Any:
    """Compile a kernel on first use, cached beside the source or, if that is read-only, in the user's cache."""
    try:
        return numba.njit(cache=True, **_OPTIONS)(function)
    except RuntimeError:  # no folder is writable
        return numba.njit(**_OPTIONS)(function)


def to_plain_array(values: ArrayLike, dtype: DTypeLike) -> np.ndarray:
    """Return the values as a contiguous, writable array. Numba would compile a kernel anew for any other layout."""
    return np.require(values, dtype, ("C", "W"))


class _HelperLibrary(JITCodeLibrary):
    """A library that is only linked into kernels, and so skips the machine code that Numba would generate for it."""

    def _finalize_final_module(self) -> None:
        self._finalized = True


class _HelperCompiler(Compiler):
    """A Numba pipeline that compiles a helper into a `_HelperLibrary`."""

    def define_pipelines(self) -> list[Any]:
        state = self.state
        state.library = _HelperLibrary(state.targetctx.codegen(), state.func_id.func_qualname)
        state.flags.no_compile = True
        return super().define_pipelines()

    def compile_extra(self, func: Callable[..., Any]) -> Any:
        result = super().compile_extra(func)
        result = result._replace(entry_point=object().__dir__)  # Numba files each helper under a built-in of its own
        self.state.targetctx.insert_user_function(result.entry_point, result.fndesc, [result.library])
        return result


def inline(function: Callable[..., Any]) -> Any:
    """Compile a helper that is always inlined. Only kernels and other helpers can call it, not Python."""
    return numba.njit(forceinline=True, no_cpython_wrapper=True, pipeline_class=_HelperCompiler, **_OPTIONS)(function)
