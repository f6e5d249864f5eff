"""Gives back the pages of a mapped .bin once a weight has been read, so that a model never has to fit in memory."""

import ctypes
import mmap
import sys
from bisect import bisect_right
from pathlib import Path
from typing import Any

from numpy.typing import NDArray


class MappedFiles:
    """The process's read-only file mappings. Only there does dropping a page lose nothing: elsewhere it is zeroed."""

    def __init__(self) -> None:
        self._spans: list[tuple[int, int]] = []
        maps = Path("/proc/self/maps")
        if sys.platform != "linux" or not maps.exists():
            return
        self._madvise = ctypes.CDLL(None).madvise
        self._madvise.argtypes = (ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int)
        for line in maps.read_bytes().splitlines():
            span, permissions, _, _, inode = line.split(maxsplit=5)[:5]
            if permissions == b"r--s" and inode != b"0":
                start, end = span.split(b"-")
                self._spans.append((int(start, 16), int(end, 16)))

    def release(self, array: NDArray[Any]) -> None:
        start = array.__array_interface__["data"][0]
        index = bisect_right(self._spans, start, key=lambda span: span[0]) - 1
        if index >= 0 and start + array.nbytes <= self._spans[index][1]:
            slack = start % mmap.PAGESIZE
            self._madvise(start - slack, array.nbytes + slack, mmap.MADV_DONTNEED)
