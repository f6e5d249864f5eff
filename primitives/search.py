"""The search for each group's scale and zero point, written once over operations that NumPy and OpenVINO supply.

Every candidate rounds the group. Its scale is then refitted to those codes by least squares, weighting each input by
its importance, and the candidate that leaves the least error wins. The first candidate is min/max, so no group ends
worse than that. Values are float32 and shaped `[candidates, groups, group size, rows]`, so that every sum runs down
a column in one order on all backends. Factors are shortened until their products with integer levels are exact, so a
fused multiply-add gives the same sums.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache
from itertools import product
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from .arithmetic import Ops, Value
from .formats import Format
from .packing import pack
from .parallel import for_each
from .scales import F16_LEAST, Floats, largest_scale, scale_bits
from .tables import levels_of

CANDIDATES = 16  # the lanes of the widest vectors
_ZERO_POINT_SHIFT = 0.5  # from the centre of the range, in steps
_HUGE = 3e38
_FLOAT_BITS, _FACTOR_BITS, _PULL_BITS = 24, 12, 16

Found = tuple[NDArray[np.uint8], Floats, NDArray[np.uint8] | None]  # packed codes, scales and zero points


class SearchOps(Ops, Protocol):
    def across(self, reduce: str, x: Value, axis: int) -> Value:
        """The "min", "max" or "sum" along an axis, which is kept."""

    def between(self, x: Value, low: Value, high: Value) -> Value: ...

    def constant(self, values: Floats) -> Value: ...


@dataclass(frozen=True, eq=False)
class Search:
    format: Format
    values: NDArray[Any]  # [rows, groups, group size], in their stored type
    factors: Floats  # [groups, group size], by which they are multiplied first
    importance: Floats  # like the factors, above zero, and `shortened_importance`


@lru_cache(32)
def candidates_of(fmt: Format) -> Floats:
    """Three rows: the multiple of min/max's scale, its sign, and the zero point of a range that is centred on zero."""
    first, last, count = fmt.stretches
    stretches, odd = np.append(1, np.linspace(first, last, count)), np.append(False, np.arange(count) % 2 == 1)
    signs, centres = np.ones(1 + count), np.zeros(1 + count)
    if fmt.table is not None:
        levels = levels_of(fmt).values
        signs[odd] = 1 if np.array_equal(levels, -levels[::-1]) else -1
    elif fmt.symmetric:  # with the other sign, the largest value lies at the end that has one level fewer
        signs[odd], stretches[odd] = -1, stretches[odd] * -fmt.lowest / fmt.highest
    else:
        centres += fmt.highest / 2
        centres[1:] += np.where(odd[1:], _ZERO_POINT_SHIFT, -_ZERO_POINT_SHIFT)
    return np.array([stretches, signs, centres], np.float32)


def splitter_of(fmt: Format) -> float:
    """For as many bits as a stored scale has."""
    return _splitter(scale_bits(fmt))


def _splitter(bits: int) -> float:
    return 2.0 ** (_FLOAT_BITS - bits) + 1


def shortened_importance(importance: Floats, fmt: Format) -> Floats:
    """To the bits that the square of a level leaves."""
    return (importance.view(np.int32) & -(1 << 2 * fmt.bits)).view(np.float32)


def _product(ops: SearchOps, x: Value, y: Value) -> Value:
    """The clamp changes no value. It keeps compilers from fusing the product into a sum."""
    return ops.clamp(x * y, -_HUGE, _HUGE)


def _shortened(ops: SearchOps, x: Value, bits: int) -> Value:
    """Rounded to so many significant bits, by Veltkamp's splitting."""
    shifted = _product(ops, x, _splitter(bits))
    return shifted - ops.clamp(shifted - x, -_HUGE, _HUGE)  # a GPU's compiler may otherwise cancel it


def _storable(ops: SearchOps, size: Value, fmt: Format) -> Value:
    size = _shortened(ops, ops.clamp(size, F16_LEAST, largest_scale(fmt)), scale_bits(fmt))
    return ops.round(size * (1 / F16_LEAST)) * F16_LEAST


def _nearest(ops: SearchOps, steps: Value, zero_point: Value | None, fmt: Format) -> Value:
    if zero_point is None:
        return ops.round(ops.clamp(steps, fmt.lowest, fmt.highest))
    return ops.round(ops.between(steps, zero_point * -1.0, zero_point * -1.0 + float(fmt.highest)))


def search(ops: SearchOps, x: Value, importance: Value, fmt: Format) -> tuple[Value, Value, Value | None]:
    """The codes, the scales and any zero points."""
    stretches, signs, centres = (ops.constant(row.reshape(-1, 1, 1, 1)) for row in candidates_of(fmt))
    below, above = (ops.clamp(end, 0.0, _HUGE) for end in (ops.across("min", x, 2) * -1.0, ops.across("max", x, 2)))
    span = ops.select(below >= above, below, above) if fmt.symmetric else above + below
    sizes, zero_points = _storable(ops, ops.divide(span, float(fmt.steps)) * stretches, fmt), None
    if not fmt.symmetric:
        zero_points = ops.round(ops.clamp(ops.divide((below - above) * 0.5, sizes) + centres, 0.0, fmt.highest))
    elif fmt.table is None:
        signs = signs * ops.select(below < above, -1.0, 1.0)

    steps = _shortened(ops, x, _FACTOR_BITS) * _shortened(ops, ops.divide(signs, sizes), _FACTOR_BITS)
    levels = _nearest(ops, steps, zero_points, fmt) if fmt.table is None else ops.level(steps, fmt)
    pulls = _shortened(ops, _product(ops, x, importance), _PULL_BITS)
    matched, energy = ops.across("sum", levels * pulls, 2), ops.across("sum", levels * levels * importance, 2)
    scales = _storable(ops, ops.divide(matched, ops.clamp(energy, 2.0**-100, _HUGE)) * signs, fmt) * signs
    gains = scales * (matched + matched - _product(ops, scales, energy))  # what each takes off the error

    places = ops.constant(np.arange(candidates_of(fmt).shape[1], dtype=np.float32).reshape(-1, 1, 1, 1))
    best = ops.across("min", ops.select(gains >= ops.across("max", gains, 0), places, float(CANDIDATES)), 0)
    is_best = ops.abs(places - best) < 0.5
    scale = ops.across("sum", ops.select(is_best, scales, 0.0), 0)
    steps = x * ops.divide(1.0, scale)
    if zero_points is None:
        return _nearest(ops, steps, None, fmt) if fmt.table is None else ops.code(steps, fmt), scale, None
    zero_point = ops.across("sum", ops.select(is_best, zero_points, 0.0), 0)
    return _nearest(ops, steps, zero_point, fmt) + zero_point, scale, zero_point


def in_tiles(job: Search, run: Callable[[Search], list[NDArray[Any]]], shape: tuple[int, int], threads: int) -> Found:
    """`run` gives the codes, scales and any zero points of at most `shape` rows and groups, with the rows first."""
    rows, groups, _ = job.values.shape
    found: list[NDArray[Any]] = [
        np.empty(job.values.shape, np.int16),
        *(np.empty((rows, groups, 1), np.float32) for _ in range(2)),
    ]

    def run_tile(corner: tuple[int, int]) -> None:
        some, own = (slice(start, start + size) for start, size in zip(corner, shape, strict=True))
        tile = Search(job.format, job.values[some, own], job.factors[own], job.importance[own])
        for whole, part in zip(found, run(tile), strict=False):
            whole[some, own] = part[: len(tile.values), : len(tile.factors)]

    for_each(run_tile, list(product(range(0, rows, shape[0]), range(0, groups, shape[1]))), threads)
    return pack(found[0], job.format), found[1], None if job.format.symmetric else found[2].astype(np.uint8)
