"""The GPU's kernels, written in Triton. Only `backend` can be imported without Triton."""
