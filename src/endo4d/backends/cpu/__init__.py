"""Numba kernels on an explicit SIMD type."""
