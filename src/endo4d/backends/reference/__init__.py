"""Plain PyTorch twins, which define what the fast kernels compute."""
