"""The field and the deformation on Triton kernels."""
