"""The CPU's kernels, compiled by Numba. Most are written on the explicit 16-lane vector type of `simd`."""
