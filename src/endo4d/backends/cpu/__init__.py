"""The CPU back end: Numba kernels on an explicit 16-lane vector type.

A kernel takes `(part, parts, ...)` and runs once on each thread, without the GIL. Gradients are summed in an order that
does not depend on the number of threads.
"""
