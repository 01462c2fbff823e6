"""What Triton kernels and CUDA graphs need, whatever they compute."""
