"""The renderer on Numba SIMD kernels."""

from endo4d.render.cpu.pipeline import render

__all__ = ["render"]
