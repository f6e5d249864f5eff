"""Matrices as they are stored, in floats of any width or as integer codes, and their values in f32."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from .arrays import FLOAT_TYPES
from .parallel import for_each, usable_cores
from .scales import Floats
from .units import kernels

GROUP_MULTIPLE = 16  # of the groups that `Codes` may have

_RUN_MULTIPLE = 32  # rows, which two of a unit's panels hold
_LEAST_SHARED = 1 << 17  # values that are worth a thread
_STRIP = 64
_TYPES = {np.dtype(name): index for index, name in enumerate(FLOAT_TYPES)}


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

    def __getitem__(self, rows: slice) -> "Codes":
        return replace(self, codes=self.codes[rows], scale=self.scale[rows], zero_point=self.zero_point[rows])

    def arguments(self) -> tuple[Any, ...]:
        """As the kernels take it."""
        grid = (np.ascontiguousarray(each, np.float32) for each in (self.scale, self.zero_point))
        return self.bits, self.is_signed, np.ascontiguousarray(self.codes), *grid


Operand: TypeAlias = NDArray[Any] | Codes


def widened(matrix: Operand, out: Floats | None = None) -> Floats:
    """In f32 with contiguous rows, which may be the matrix itself. NumPy takes many times as long for f16 or a turn."""
    if out is None and isinstance(matrix, np.ndarray) and matrix.dtype == np.float32 and matrix.flags.c_contiguous:
        return matrix
    values, module = np.empty(matrix.shape, np.float32) if out is None else out, kernels()
    if isinstance(matrix, Codes):
        assert module is not None
        by_rows(lambda run: module.decode(*matrix[run].arguments(), values[run]), matrix.shape)
    elif module is not None and _is_readable(matrix):
        by_rows(lambda run: module.widen(*arguments_of(matrix[run]), values[run]), matrix.shape)
    elif matrix.strides[1] == matrix.itemsize:
        values[:] = matrix
    else:  # in strips, since a whole transposition misses the cache at every value
        for start in range(0, matrix.shape[1], _STRIP):
            values[:, start : start + _STRIP] = matrix[:, start : start + _STRIP]
    return values


def _is_readable(matrix: NDArray[Any]) -> bool:
    return matrix.dtype in _TYPES and matrix.itemsize in matrix.strides


def arguments_of(matrix: NDArray[Any]) -> tuple[NDArray[Any], int]:
    """As the kernels take it: the values' bits, and their type."""
    matrix = matrix if _is_readable(matrix) else np.ascontiguousarray(matrix, np.float32)
    return matrix.view(f"u{matrix.itemsize}"), _TYPES[matrix.dtype]


def by_rows(work: Callable[[slice], object], shape: tuple[int, ...]) -> None:
    """Over one run of a matrix's rows for each core, unless there is too little to share."""
    if cores := min(usable_cores(), math.ceil(math.prod(shape) / _LEAST_SHARED)):
        for_each(work, even_runs(shape[0], shape[0] / cores), cores)


def even_runs(count: int, about: float) -> list[slice]:
    """Of much the same length, each starting on a panel."""
    step = math.ceil(count / math.ceil(count / about) / _RUN_MULTIPLE) * _RUN_MULTIPLE if count else 1
    return runs(0, count, step)


def runs(start: int, stop: int, size: int) -> list[slice]:
    return [slice(at, min(at + size, stop)) for at in range(start, stop, size)]
