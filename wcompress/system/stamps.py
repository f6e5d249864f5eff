"""Notices that a file has been written to, replaced or removed since it was first seen."""

import os
from collections.abc import Iterable
from pathlib import Path

from ..primitives.errors import WcompressError


class SourceChanged(WcompressError):
    """All that was made from the file may be a mix of its two states."""


class Stamps:
    def __init__(self) -> None:
        self._seen: dict[Path, tuple[int, ...] | None] = {}

    def add(self, files: Iterable[Path]) -> None:
        """Call it before the files are read."""
        self._seen = {file: _stamp(file) for file in files} | self._seen

    def check(self) -> None:
        for file, stamp in self._seen.items():
            if _stamp(file) != stamp:
                raise SourceChanged(
                    f"{file} changed while it was being read. Wait until it is saved, or compress a copy of it."
                ) from None


def _stamp(file: Path) -> tuple[int, ...] | None:
    try:
        found = os.stat(file)
    except OSError:
        return None
    return found.st_ino, found.st_size, found.st_mtime_ns
