"""Settings of the whole process, which the command may change and the library may not."""

import atexit
import ctypes
import gc
import os
import platform

_M_TRIM_THRESHOLD, _M_MMAP_MAX, _M_ARENA_MAX = -1, -4, -8  # from glibc's malloc.h
_YOUNG_OBJECTS, _YOUNG_ROUNDS = 50_000, 100


def tune_process() -> None:
    """Tune the garbage collector and the allocator for speed.

    Imports make a million objects that never need collecting, and each frame frees arrays that the next needs again.
    """
    os.environ.setdefault("OMP_WAIT_POLICY", "passive")  # PyTorch's idle threads would spin on a core that others need
    gc.set_threshold(_YOUNG_OBJECTS, _YOUNG_ROUNDS)
    atexit.register(gc.freeze)  # Python would search them all for garbage on its way out
    if platform.libc_ver()[0] == "glibc":
        libc = ctypes.CDLL(None)
        # The system clears each page that it hands out, so memory goes back only where `return_free_memory` says.
        libc.mallopt(_M_TRIM_THRESHOLD, -1)
        libc.mallopt(_M_MMAP_MAX, 0)
        libc.mallopt(_M_ARENA_MAX, max((os.cpu_count() or 1) // 2, 1))  # no heap reuses what another has freed
