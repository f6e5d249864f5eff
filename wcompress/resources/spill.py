"""Activations that stay in memory up to an allowance, and go to disk past it."""

import weakref
from collections.abc import Hashable, Iterator, Mapping, MutableMapping
from itertools import count
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..system.pages import bytes_in

_LEAST_BYTES = 1 << 12  # a file takes a block anyway
_RESERVED = 0.75  # of the allowance, for arrays that do not wait
_numbers = count()


class _OnDisk:
    def __init__(self, path: Path, array: NDArray[Any]) -> None:
        self._path, self._dtype, self._shape = path, array.dtype, array.shape
        weakref.finalize(self, path.unlink, missing_ok=True)
        path.write_bytes(bytes_in(array).data)

    def read(self) -> NDArray[Any]:
        return np.fromfile(self._path, self._dtype).reshape(self._shape)


class Spill:
    def __init__(self, folder: Path, allowance: float) -> None:
        self._folder, self._room, self._reserved = folder, allowance, _RESERVED * allowance

    def hold(self, array: NDArray[Any], waits: bool = False) -> NDArray[Any] | _OnDisk:
        """An array that `waits` long for one reading must not crowd out those that every step writes anew."""
        if array.nbytes > max(self._room - (self._reserved if waits else 0), _LEAST_BYTES):
            return _OnDisk(self._folder / f"{next(_numbers)}.spill", array)
        self._room -= array.nbytes
        weakref.finalize(array, self._give_back, array.nbytes)
        return array

    def _give_back(self, size: int) -> None:
        self._room += size


class Activations(MutableMapping[Hashable, NDArray[Any]]):
    """Those of one batch."""

    def __init__(self, spill: Spill | None, first: Mapping[Hashable, NDArray[Any]], wait: bool = False) -> None:
        self._spill, self._wait = spill, wait
        self._held: dict[Hashable, NDArray[Any] | _OnDisk] = dict(first)

    def __getitem__(self, key: Hashable) -> NDArray[Any]:
        held = self._held[key]
        return held.read() if isinstance(held, _OnDisk) else held

    def __setitem__(self, key: Hashable, array: NDArray[Any]) -> None:
        self._held[key] = self._spill.hold(array, self._wait) if self._spill else array

    def __delitem__(self, key: Hashable) -> None:
        del self._held[key]

    def __contains__(self, key: object) -> bool:
        return key in self._held

    def __iter__(self) -> Iterator[Hashable]:
        return iter(self._held)

    def __len__(self) -> int:
        return len(self._held)
