"""Rounding to formats whose codes stand for the entries of a table: small floats, NF4 and codebooks."""

from dataclasses import replace
from functools import lru_cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .errors import WcompressError
from .formats import STORED_TYPES, Format, Table
from .scales import Floats

_LEARNING_VALUES = 1 << 17
_LLOYD_STEPS = 30
_LARGEST_ENTRY = {"f16": 1.0, "f8e4m3": 3.75, "i8": 127.0}


class Levels:
    """A table's distinct values in rising order."""

    def __init__(self, table: Table) -> None:
        self.values, first = np.unique(np.array(table, np.float32), return_index=True)
        self.codes = first.astype(np.uint8)
        self.bounds = np.append((self.values[1:] + self.values[:-1]) / 2, np.float32(np.inf))
        # A float's top 16 bits nearly settle its level, and looking that up is several times as fast as a search.
        ends = np.arange(1 << 16, dtype=np.uint32) << 16 | np.array([[0], [0xFFFF]], np.uint32)
        with np.errstate(invalid="ignore"):
            found = np.searchsorted(self.bounds[:-1], ends.view(np.float32))
        self.guesses = found.min(0).astype(np.uint8)
        self._corrections = int(np.ptp(found, axis=0)[np.isfinite(ends.view(np.float32)).all(0)].max())

    def index(self, steps: NDArray[Any]) -> NDArray[np.uint8]:
        """Of the level nearest to each float32 value. A tie goes to the lower one."""
        index: NDArray[np.uint8] = self.guesses.take(steps.view(np.uint32) >> 16)
        for _ in range(self._corrections):
            index += steps > self.bounds.take(index)
        return index

    def nearest(self, steps: Floats) -> Floats:
        return self.values.take(self.index(steps))


@lru_cache(16)
def _levels(table: Table) -> Levels:
    return Levels(table)


def levels_of(fmt: Format) -> Levels:
    if not fmt.table:
        raise WcompressError(f"The mode {fmt.name} needs a table. Give it as advanced_parameters.codebook.")
    return _levels(fmt.table)


def with_table(fmt: Format, values: NDArray[Any]) -> Format:
    """A codebook format with these entries, rounded to the type that stores them."""
    assert fmt.table_type is not None
    stored = (np.rint(values) if fmt.table_type == "i8" else values).astype(STORED_TYPES[fmt.table_type])
    bits = 4 if len(values) <= 16 else 8
    return replace(fmt, bits=bits, storage=f"u{bits}", table=tuple(stored.astype(np.float32).tolist()))


def learn_table(fmt: Format, groups: NDArray[Any], importance: Floats | None = None) -> Format:
    """The table that suits these `[outer, group, inner]` values best, by weighted k-means (Lloyd) on a sample.

    `importance` is `[outer, group]`. The result is never worse on that sample than the table that it starts from.
    """
    stride = max(1, groups.size // _LEARNING_VALUES)
    picked = np.s_[::stride] if len(groups) >= groups.shape[2] else np.s_[:, :, ::stride]
    sample = np.nan_to_num(groups[picked].astype(np.float64))
    size = np.abs(sample).max(1, keepdims=True)
    weights = np.broadcast_to(size**2 * (1 if importance is None else importance[..., None][picked]), sample.shape)
    values = (sample / np.where(size > 0, size, 1)).ravel()
    order = np.argsort(values)
    values, weights = values[order], weights.ravel()[order]
    mass, moment = (np.append(0, np.cumsum(terms)) for terms in (weights, weights * values))

    def cells(levels: NDArray[Any]) -> tuple[NDArray[Any], NDArray[Any]]:
        edges = [0, *np.searchsorted(values, (levels[1:] + levels[:-1]) / 2), len(values)]
        return np.diff(mass[edges]), np.diff(moment[edges])

    def error(candidate: Format) -> float:
        levels = np.array(candidate.table) / candidate.steps
        masses, moments = cells(levels)
        return float((masses * levels**2 - 2 * moments * levels).sum())

    levels = np.array(fmt.table) / fmt.steps
    for _ in range(_LLOYD_STEPS):
        masses, moments = cells(levels)
        levels = np.sort(np.divide(moments, masses, out=levels, where=masses > 1e-12 * mass[-1]))
        levels[0 if -levels[0] > levels[-1] else -1] = np.copysign(1, levels[0] + levels[-1])  # the scale's anchor
    # A coarse type holds some multiples of the levels better than others.
    multiples = _LARGEST_ENTRY[fmt.table_type or ""] * np.linspace(1, 8 / 15, 8)
    return min([fmt, *(with_table(fmt, levels * multiple) for multiple in multiples)], key=error)
