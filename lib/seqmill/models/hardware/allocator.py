"""Has the C library reuse the memory of tensors on the CPU."""

import ctypes
import platform

# The numbers of two settings in glibc's malloc.h.
M_TRIM_THRESHOLD, M_MMAP_THRESHOLD = -1, -3


def reuse_freed_memory() -> None:
    """By default glibc returns large blocks to the system, and every training step then pays a
    page fault for each 4 KB of its activations. This keeps up to 1 GB of freed memory instead."""
    if platform.libc_ver()[0] == "glibc":
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(M_MMAP_THRESHOLD, 32 * 2**20)  # The most that glibc allows.
        mallopt(M_TRIM_THRESHOLD, 2**30)
