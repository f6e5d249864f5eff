"""The reference backend: the formulas on NumPy arrays."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..arithmetic import Value, apply
from ..formats import Format
from ..search import Found, Search, in_tiles, search
from ..sweep import Sweep, sweep_in_numpy
from ..tables import levels_of
from .base import Backend, Job, tile_shape

_SEARCHED_VALUES = 1 << 13  # at a time, so that all their candidates stay in the cache


class NumpyOps:
    def min(self, groups: Value) -> Value:
        return groups.min(axis=1, keepdims=True)

    def max(self, groups: Value) -> Value:
        return groups.max(axis=1, keepdims=True)

    def abs(self, x: Value) -> Value:
        return np.abs(x)

    def select(self, condition: Value, then: Value, otherwise: Value) -> Value:
        return np.where(condition, np.float32(then), np.float32(otherwise))

    def clamp(self, x: Value, low: float, high: float) -> Value:
        return np.clip(x, low, high)

    def round(self, x: Value) -> Value:
        return np.rint(x)

    def divide(self, x: Value, y: Value) -> Value:
        return x / y

    def binade(self, x: Value) -> tuple[Value, Value]:
        power = np.ldexp(np.float32(0.5), np.frexp(x)[1])
        return power, 1 / power

    def outermost(self, fmt: Format) -> Value:
        return np.abs(levels_of(fmt).values).max()

    def across(self, reduce: str, x: Value, axis: int) -> Value:
        return getattr(x, reduce)(axis=axis, keepdims=True)

    def between(self, x: Value, low: Value, high: Value) -> Value:
        return np.minimum(np.maximum(x, low), high)

    def level(self, steps: Value, fmt: Format) -> Value:
        return levels_of(fmt).nearest(steps)

    def code(self, steps: Value, fmt: Format) -> Value:
        return levels_of(fmt).codes.take(levels_of(fmt).index(steps))

    def constant(self, values: Value) -> Value:
        return values


def search_tile(tile: Search) -> list[NDArray[Any]]:
    rows = len(tile.values)
    columns = np.zeros((1, *tile.factors.shape, max(2, rows)), np.float32)  # NumPy would sum a lone column in pairs
    columns[0, ..., :rows] = tile.values.transpose(1, 2, 0)
    with np.errstate(all="ignore"):
        found = search(NumpyOps(), columns * tile.factors[..., None], tile.importance[..., None], tile.format)
    return [each[0].transpose(2, 0, 1) for each in found if each is not None]


class NumpyBackend(Backend):
    name = "numpy"

    def __init__(self, tile_values: int = 1 << 16) -> None:
        self._tile_values = tile_values

    def run(self, job: Job) -> bool:
        _, size, inner = job.groups.shape
        for tile in job.tiles(tile_shape(size, inner, self._tile_values)):
            if not self.arrays.all_finite(tile.groups):
                return False
            with np.errstate(all="ignore"):  # a quotient that overflows is clamped
                groups = tile.groups.astype(np.float32, copy=False)
                tile.store(*apply(NumpyOps(), job.primitive, groups, tile.scale, tile.zero_point))
        return True

    def search(self, job: Search) -> Found:
        rows = max(2, _SEARCHED_VALUES // job.values.shape[2])
        groups = max(1, rows // len(job.values))
        return in_tiles(job, search_tile, (rows, groups), 1)

    def sweep(self, job: Sweep) -> bool:
        sweep_in_numpy(job)
        return True
