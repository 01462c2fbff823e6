"""The renderer on Triton kernels."""

from endo4d.render.triton.pipeline import render

__all__ = ["render"]
