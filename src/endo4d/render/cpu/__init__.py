"""The renderer on Numba SIMD kernels."""

from endo4d.render.cpu.pipeline import draw, render

__all__ = ["draw", "render"]
