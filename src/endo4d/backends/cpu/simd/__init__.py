"""The building blocks of the CPU kernels: a 16-lane vector type, its maths, and a thread pool."""
