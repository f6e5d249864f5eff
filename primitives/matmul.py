"""Large matrix products whose results only inform a choice, and so need no more than f16's precision.

With AVX2 they run in 16-bit integers, straight from f16, bf16 or integer codes; csrc/products/products.h has the
method. Elsewhere they go to NumPy's BLAS. Neither result depends on the number of threads.
"""

import math
from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import dataclass
from functools import cache, cached_property
from types import ModuleType
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from .arrays import FLOAT_TYPES
from .backends.native import instruction_sets
from .blas import one_blas_thread
from .extensions import load_extension
from .parallel import for_each, usable_cores
from .scales import Floats

GROUP_MULTIPLE = 16  # of the groups that `Codes` may have

_PANEL, _ALIGNMENT = 16, 64
_TASK_STEPS = 1 << 28  # multiplications, which take a few milliseconds
_MOST_TASK_VALUES = 1 << 19  # of the operand that a task packs for itself
_LEAST_PACKED = 1 << 17  # values that are worth a thread
_STRIP, _BLAS_STRIP = 96, 384  # rows of a symmetric sum
_SAMPLED_ROWS = 4
_MOST_MAGNIFIED = 100  # times the usual variance of the error
_TYPES = {np.dtype(name): index for index, name in enumerate(FLOAT_TYPES)}


@cache
def kernels() -> ModuleType | None:
    return load_extension("_products") if "avx2" in instruction_sets() else None


@dataclass(frozen=True, eq=False)
class Codes:
    """A matrix of 4-bit or 8-bit integers, which stand for `(code - zero_point) * scale`. It needs the `kernels`."""

    codes: NDArray[np.uint8]  # [rows, bytes], in the order of packing.py
    bits: int
    is_signed: bool
    scale: NDArray[Any]  # [rows, groups]
    zero_point: NDArray[Any]  # the same

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.codes), self.codes.shape[1] * 8 // self.bits

    def __getitem__(self, rows: slice) -> Floats:
        codes, module = np.ascontiguousarray(self.codes[rows]), kernels()
        values = np.empty((len(codes), self.shape[1]), np.float32)
        assert module is not None
        grid = (np.ascontiguousarray(each[rows], np.float32) for each in (self.scale, self.zero_point))
        module.decode(self.bits, self.is_signed, codes, *grid, values)
        return values


class Packed:
    """An operand, laid out once for any number of products."""

    def __init__(self, rows: NDArray[Any], in_floats: bool = False) -> None:
        self.source, self.shape, self._module = rows, rows.shape, kernels() if rows.size and not in_floats else None
        if self._module is None:
            self._data = rows.astype(np.float32, copy=False)
            return
        if rows.dtype not in _TYPES or rows.itemsize not in rows.strides:
            rows = np.ascontiguousarray(rows, np.float32)
        panels, size = math.ceil(len(rows) / _PANEL), self._module.panel_bytes(rows.shape[1])
        room = np.empty(panels * size + _ALIGNMENT, np.uint8)
        self._data = room[-room.ctypes.data % _ALIGNMENT :][: panels * size].reshape(panels, size)
        pack, kind, bits = self._module.pack, _TYPES[rows.dtype], rows.view(f"u{rows.itemsize}")
        runs = _runs(len(rows), len(rows) / min(usable_cores(), math.ceil(rows.size / _LEAST_PACKED)))
        for_each(lambda run: pack(bits[run], kind, self._rows(run)), runs, len(runs))

    def _rows(self, run: slice) -> NDArray[Any]:
        """A run must start on a panel."""
        return self._data[run] if self._module is None else self._data[run.start // _PANEL : -(-run.stop // _PANEL)]

    def write_product(self, rows: slice, right: "Packed", columns: slice, result: Floats, adds: bool) -> None:
        """Of those runs of rows of each."""
        if self._module is not None:
            self._module.multiply(self._rows(rows), right._rows(columns), self.shape[1], result, adds)
            return
        with np.errstate(all="ignore"):  # as quiet as the kernel; callers check their sums
            found = self._rows(rows) @ right._rows(columns).T
            result[:] = result + found if adds else found


Operand: TypeAlias = NDArray[Any] | Codes


def product(left: NDArray[Any] | Packed, right: Operand, total: Floats | None = None) -> Floats:
    """`left @ right.T`, added to `total` if that is given. Its rows must be contiguous.

    `right` is read a few rows at a time, and is never widened whole.
    """
    (height, depth), width = left.shape, right.shape[0]
    if depth != right.shape[1]:
        raise ValueError(f"Rows of {depth} values cannot be multiplied by rows of {right.shape[1]}.")
    if not height * width * depth:
        return np.zeros((height, width), np.float32) if total is None else total
    result = np.empty((height, width), np.float32) if total is None else total
    source = left.source if isinstance(left, Packed) else left
    in_floats = kernels() is None or _is_ill_scaled(source, right)
    packed = left if isinstance(left, Packed) and not in_floats else Packed(source, in_floats)

    def multiply(run: slice) -> None:
        own = Packed(right[run], in_floats)
        packed.write_product(slice(0, height), own, slice(0, own.shape[0]), result[:, run], total is not None)

    _spread(multiply, _runs(width, _BLAS_STRIP if in_floats else _task_rows(height, width, depth)), in_floats)
    return result


def _task_rows(height: int, width: int, depth: int) -> float:
    """Of the right operand, so that every core gets as many tasks, unless there is too little to share."""
    tasks, cores = max(height / _TASK_STEPS, 1 / _MOST_TASK_VALUES) * width * depth, usable_cores()
    return width / (math.ceil(tasks / cores) * cores if tasks > 1 / 8 else 1)


def _is_ill_scaled(left: Operand, right: Operand) -> bool:
    """Whether one is huge where the other is tiny. The rounding of those tiny values would then swamp the product."""
    samples = (each[:: -(-each.shape[0] // _SAMPLED_ROWS)].astype(np.float32) for each in (left, right))
    first, second = (np.einsum("ij,ij->j", each, each, dtype=np.float64) for each in samples)
    with np.errstate(all="ignore"):
        return bool(first.sum() * second.sum() > _MOST_MAGNIFIED * len(first) * (first * second).sum())


def add_square(total: Floats, rows: NDArray[Any] | Packed) -> None:
    """Adds `rows @ rows.T` to a symmetric matrix, in about half the time of `product`."""
    packed = rows if isinstance(rows, Packed) else Packed(rows)

    def add(strip: slice) -> None:
        packed.write_product(strip, packed, slice(0, strip.stop), total[strip, : strip.stop], adds=True)
        for block in _runs(strip.start, _BLAS_STRIP):  # within the cache
            total[block, strip] = total[strip, block].T

    _spread(add, _runs(len(total), _STRIP if kernels() else _BLAS_STRIP)[::-1], kernels() is None)


def _spread(work: Callable[[slice], None], runs: list[slice], in_floats: bool) -> None:
    with one_blas_thread() if in_floats else nullcontext():
        for_each(work, runs, usable_cores())


def _runs(count: int, about: float) -> list[slice]:
    """Of much the same length, each starting on a panel."""
    step = math.ceil(count / math.ceil(count / about) / _PANEL) * _PANEL if count else 1
    return [slice(start, min(start + step, count)) for start in range(0, count, step)]


class TokenSums:
    """Sums over `[tokens, channels]`, of each token's products with itself or with what goes with it."""

    def __init__(self, tokens: Floats) -> None:
        self._tokens = tokens

    @cached_property
    def _channels(self) -> Packed:
        return Packed(self._tokens.T)

    def add_square(self, total: Floats) -> None:
        add_square(total, self._channels)

    def add_product(self, total: Floats, others: Floats) -> None:
        product(self._channels, others.T, total)


Summing = Callable[[Floats], TokenSums]
