"""Compiling kernels. They release the GIL."""

from collections.abc import Callable
from typing import Any

import numba
from numba.core.codegen import JITCodeLibrary
from numba.core.compiler import Compiler

_OPTIONS = {"nogil": True, "error_model": "numpy", "fastmath": {"contract"}, "no_cfunc_wrapper": True}


def kernel(function: Callable[..., Any]) -> Any:
    """Compile on first use. Numba caches beside the source or, where that is read-only, in the user's cache."""
    try:
        return numba.njit(cache=True, **_OPTIONS)(function)
    except RuntimeError:  # no folder is writable
        return numba.njit(**_OPTIONS)(function)


class _HelperLibrary(JITCodeLibrary):
    """Code that is only linked into kernels. Numba would make machine code of it too, in vain."""

    def _finalize_final_module(self) -> None:
        self._finalized = True


class _HelperCompiler(Compiler):
    def define_pipelines(self) -> list[Any]:
        state = self.state
        state.library = _HelperLibrary(state.targetctx.codegen(), state.func_id.func_qualname)
        state.flags.no_compile = True
        return super().define_pipelines()

    def compile_extra(self, func: Callable[..., Any]) -> Any:
        found = super().compile_extra(func)
        found = found._replace(entry_point=object().__dir__)  # Numba files each helper under a built-in of its own
        self.state.targetctx.insert_user_function(found.entry_point, found.fndesc, [found.library])
        return found


def inline(function: Callable[..., Any]) -> Any:
    """A helper that only kernels call."""
    return numba.njit(forceinline=True, no_cpython_wrapper=True, pipeline_class=_HelperCompiler, **_OPTIONS)(function)
