"""Advice on pages, for Linux and macOS."""

import ctypes
import mmap
import sys

assert sys.platform != "win32"

advise = ctypes.CDLL(None).madvise
advise.argtypes = (ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int)


def give_back(start: int, size: int) -> None:
    advise(start, size, mmap.MADV_DONTNEED)
