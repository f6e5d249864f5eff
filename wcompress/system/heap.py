"""Giving freed memory back to the system.

glibc keeps the holes that freed arrays leave between live ones, and they count towards the process's peak.
"""

import ctypes
import sys

_LARGE = 16 << 20  # bytes; around smaller work, touching the pages again would cost more than they are worth

_trim = getattr(ctypes.CDLL(None), "malloc_trim", None) if sys.platform == "linux" else None


def release_free_memory() -> None:
    if _trim:
        _trim(0)


def make_room(size: int, on_the_host: bool = True) -> None:
    """Call before work on `size` bytes."""
    if size >= _LARGE and on_the_host:
        release_free_memory()
