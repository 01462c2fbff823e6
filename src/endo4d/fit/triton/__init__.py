"""The losses and optimisers on Triton kernels."""
