"""Weights are computed a few rows at a time, so that their float32 values stay in the processor's cache."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ...ir.computed import Computed
from ...system.pages import Span

_TILE_VALUES = 1 << 17
_ROW_MULTIPLE = 32  # some formats pack neighbouring rows into one word


def row_tiles(shape: tuple[int, ...]) -> Iterator[slice]:
    step = max(_TILE_VALUES // max(shape[-1], 1) // _ROW_MULTIPLE, 1) * _ROW_MULTIPLE
    return (slice(start, min(start + step, shape[0])) for start in range(0, shape[0], step))


def joined(tiles: Iterable[NDArray[Any]], shape: tuple[int, ...], dtype: np.dtype[Any]) -> NDArray[Any]:
    whole, start = np.zeros(shape, dtype), 0
    with np.errstate(over="ignore", invalid="ignore"):  # whoever rounds the weight names values that are not finite
        for tile in tiles:
            whole[start : start + len(tile)] = tile
            start += len(tile)
    return whole


@dataclass(frozen=True, eq=False)
class Tiled(Computed):
    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    spans: tuple[Span, ...]
    recipe: str
    rounded_as: str
    tiles: Callable[[], Iterable[NDArray[Any]]]  # all of its rows, in order

    def values(self) -> NDArray[Any]:
        return joined(self.tiles(), self.shape, self.dtype)
