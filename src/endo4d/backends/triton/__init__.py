"""Triton kernels. Only `backend` can be imported without Triton."""
