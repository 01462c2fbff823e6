"""What the CPU kernels are written with: a 16-lane vector type, its maths, and a thread pool."""
