"""Which file an array is mapped from, and giving its pages back, so that a model never has to fit in memory."""

import mmap
import os
import sys
from bisect import bisect_right
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.lib.array_utils import byte_bounds
from numpy.typing import NDArray

from ..primitives.errors import WcompressError
from .mappings.linux import written_paths
from .mappings.mapping import Mapping

if sys.platform == "win32":
    from .mappings.windows import give_back, mappings
elif sys.platform == "darwin":
    from .mappings.macos import mappings
    from .mappings.posix import give_back
else:
    from .mappings.linux import mappings
    from .mappings.posix import advise, give_back

_RUN = 1 << 24
_HUGE_PAGE = 1 << 21


class Span(NamedTuple):
    path: str
    offset: int
    size: int


class MappedFiles:
    """The files that the process has mapped now."""

    def __init__(self) -> None:
        self._mappings = mappings()

    def _holding(self, start: int, end: int) -> Mapping | None:
        index = bisect_right(self._mappings, start, key=lambda mapping: mapping.start) - 1
        return self._mappings[index] if index >= 0 and end <= self._mappings[index].end else None

    def release(self, array: NDArray[Any]) -> None:
        """Only in a read-only mapping does dropping a page lose nothing: elsewhere it may be zeroed."""
        start, end = byte_bounds(array)
        if (mapping := self._holding(start, end)) and mapping.is_read_only:
            # Reading maps the pages around it too, which would add up over thousands of experts.
            margin = _HUGE_PAGE if end - start >= _HUGE_PAGE // 2 else 0
            first = max(mapping.start, start - start % mmap.PAGESIZE - margin)
            give_back(first, min(mapping.end, end + margin) - first)

    def paths(self) -> list[str]:
        return sorted({mapping.path for mapping in self._mappings})

    def span_of(self, array: NDArray[Any]) -> Span | None:
        """Where the array was mapped from. A private mapping may have been written to since."""
        start, end = byte_bounds(array)
        mapping = self._holding(start, end)
        if mapping is None or mapping.offset is None or not os.path.isfile(mapping.path):
            return None
        return Span(mapping.path, mapping.offset + start - mapping.start, end - start)

    def is_intact(self, array: NDArray[Any], span: Span) -> bool:
        """Whether the array still has the bytes of its `span`. Unless the system knows, they are compared."""
        if self._written is not None and span.path not in self._written:
            return True
        stored, held = cut_out(mapped(span.path), span), bytes_in(array)
        return all(np.array_equal(stored[at : at + _RUN], held[at : at + _RUN]) for at in range(0, span.size, _RUN))

    @cached_property
    def _written(self) -> set[str] | None:
        return written_paths() if sys.platform == "linux" else None


def release_read_only(array: NDArray[Any]) -> None:
    """Gives back the pages of an array that is known to lie in a read-only mapping of a file."""
    start, end = byte_bounds(array)
    first = start - start % mmap.PAGESIZE
    give_back(first, end - first)


def prefer_huge_pages(array: NDArray[Any]) -> None:
    """For a large buffer that is about to be filled, as NumPy asks for its own. Each small page would be a fault."""
    start, end = byte_bounds(array)
    first, last = start + -start % _HUGE_PAGE, end - end % _HUGE_PAGE
    if sys.platform == "linux" and first < last:
        advise(first, last - first, mmap.MADV_HUGEPAGE)


def mapped(path: str | Path) -> NDArray[np.uint8]:
    return np.asarray(np.memmap(path, np.uint8, "r"))


def cut_out(whole: NDArray[np.uint8], span: Span) -> NDArray[np.uint8]:
    if span.offset + span.size > len(whole):
        raise WcompressError(f"{span.path} is cut short, or has changed while it was in use.")
    return whole[span.offset : span.offset + span.size]


def bytes_in(array: NDArray[Any]) -> NDArray[np.uint8]:
    return np.ascontiguousarray(array).reshape(-1).view(np.uint8)
