"""The CPU back end: Numba kernels on an explicit 16-lane vector type.

A kernel takes `(part, parts, ...)` and runs once on each thread, without the GIL. Gradients are summed in an order that
does not depend on the number of threads. Kernels trust shapes, so their wrappers check them.

Each kernel compiles when it is first used. Numba caches the result beside the source, or in the user's cache where that
is read-only. It notices changes only in a kernel's own file, so delete the `__pycache__` folders after editing `simd/`
or a shared constant.
"""
