"""Tunes the C allocator of a process that this package owns. The Python interface never does."""

import ctypes
import platform

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3  # from malloc.h


def reuse_freed_memory() -> None:
    """Make glibc keep freed memory for later tensors.

    By default it returns each large block to the system, which must clear the pages again. On a
    CPU, that takes a sixth of a training step.
    """
    if platform.libc_ver()[0] == "glibc":
        libc = ctypes.CDLL(None)
        libc.mallopt(_M_TRIM_THRESHOLD, 2**30)
        for size in (2**25, 2**27):  # older releases refuse the second
            libc.mallopt(_M_MMAP_THRESHOLD, size)
