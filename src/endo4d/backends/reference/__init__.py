"""Plain PyTorch implementations, which define what the fast kernels must compute."""
