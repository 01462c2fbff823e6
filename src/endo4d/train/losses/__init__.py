"""The losses that are not kernels."""
