"""Large matrix products whose results only inform a choice, and so need no more than f16's precision.

A `rough` product may have bf16's. They run on the fastest unit that is precise enough, straight from f16, bf16 or
integer codes, and where there is none on NumPy's BLAS. No result depends on the number of threads.
"""

import math
from collections.abc import Callable
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .blas import one_blas_thread
from .operands import Codes, Operand, arguments_of, by_rows, even_runs, runs, widened
from .parallel import for_each, usable_cores
from .scales import Floats
from .units import ROUGH_UNIT, kernels, unit_for

_PANEL, _ALIGNMENT = 16, 64
_TASK_ROWS = 288  # of the right operand. Each task reads all of the left one.
_LEAST_TASK_STEPS = 1 << 25  # multiplications that are worth a thread
_BLAS_STRIP = 384
_MIRRORED = 128  # rows at a time
_SAMPLED_ROWS = 4
_MOST_MAGNIFIED = 100  # times the usual variance of the error


class Packed:
    """A left operand, laid out once for any number of products."""

    def __init__(self, rows: NDArray[Any], rough: bool = False, in_floats: bool = False) -> None:
        self.source, self.shape, self._module = rows, rows.shape, kernels()
        self.unit = unit_for(rough) if rows.size and not in_floats else None
        if self.unit is None or self._module is None:
            self._data: NDArray[Any] = _floats_of(rows)
            return
        panels, size = math.ceil(len(rows) / _PANEL), self._module.panel_bytes(self.unit, rows.shape[1])
        room = np.empty(panels * size + _ALIGNMENT, np.uint8)
        self._data = room[-room.ctypes.data % _ALIGNMENT :][: panels * size].reshape(panels, size)
        pack, (bits, kind) = self._module.pack, arguments_of(rows)
        by_rows(lambda run: pack(self.unit, bits[run], kind, self._panels(run)), rows.shape)

    def without_source(self) -> "Packed":
        """To save memory, where it will meet only operands whose columns are of much the same size."""
        self.source = np.empty((0, self.shape[1]), np.float32)
        return self

    def _panels(self, run: slice) -> NDArray[Any]:
        """A run must start on a panel."""
        return self._data[run.start // _PANEL : -(-run.stop // _PANEL)]

    def write_product(self, rows: slice, right: Operand, result: Floats, adds: bool) -> None:
        """Of that run of its rows."""
        if self.unit is None or self._module is None:
            with np.errstate(all="ignore"):  # as quiet as the kernel; callers check their sums
                found = self._data[rows] @ _floats_of(right).T
                result[:] = result + found if adds else found
        elif isinstance(right, Codes):
            self._module.multiply_codes(self.unit, self._panels(rows), *right.arguments(), result, adds)
        else:
            self._module.multiply(self.unit, self._panels(rows), *arguments_of(right), result, adds)

    def spread(self, work: Callable[[slice], None], width: int) -> None:
        """Over runs of a right operand's rows: as many for every core, unless there is too little to share."""
        if self.unit is None:
            with one_blas_thread():
                for_each(work, even_runs(width, _BLAS_STRIP), usable_cores())
            return
        cores = min(usable_cores(), math.ceil(math.prod(self.shape) * width / _LEAST_TASK_STEPS))
        tasks = math.ceil(width / _TASK_ROWS / cores) * cores
        for_each(work, even_runs(width, width / tasks), cores)


def _floats_of(matrix: Operand) -> Floats:
    """BLAS reads f32 in either order."""
    return matrix if isinstance(matrix, np.ndarray) and matrix.dtype == np.float32 else widened(matrix)


def product(left: NDArray[Any] | Packed, right: Operand, total: Floats | None = None, rough: bool = False) -> Floats:
    """`left @ right.T`, added to `total` if that is given. Its rows must be contiguous.

    `right` is read a few rows at a time, and is never widened whole. A packed operand says itself if it is `rough`.
    """
    (height, depth), width = left.shape, right.shape[0]
    if depth != right.shape[1]:
        raise ValueError(f"Rows of {depth} values cannot be multiplied by rows of {right.shape[1]}.")
    if not height * width * depth:
        return np.zeros((height, width), np.float32) if total is None else total
    result = np.empty((height, width), np.float32) if total is None else total
    packed = left if isinstance(left, Packed) else Packed(left, rough)
    if packed.unit not in (None, ROUGH_UNIT) and packed.source.size and _is_ill_scaled(packed.source, right):
        packed = Packed(packed.source, in_floats=True)
    rows, adds = slice(0, height), total is not None
    packed.spread(lambda run: packed.write_product(rows, right[run], result[:, run], adds), width)
    return result


def _is_ill_scaled(left: Operand, right: Operand) -> bool:
    """Whether one is huge where the other is tiny. The rounding of those tiny values would then swamp the product."""
    samples = (_floats_of(each[:: -(-each.shape[0] // _SAMPLED_ROWS)]) for each in (left, right))
    first, second = (np.einsum("ij,ij->j", each, each, dtype=np.float64) for each in samples)
    with np.errstate(all="ignore"):
        return bool(first.sum() * second.sum() > _MOST_MAGNIFIED * len(first) * (first * second).sum())


def add_square(total: Floats, rows: NDArray[Any] | Packed, mirrors: bool = True) -> None:
    """Adds `rows @ rows.T` to a symmetric matrix, in about half the time of `product`.

    Until a call `mirrors`, only the part on and below the diagonal is right.
    """
    packed = rows if isinstance(rows, Packed) else Packed(rows)

    def add(strip: slice) -> None:
        below = slice(strip.start, len(total))
        packed.write_product(below, packed.source[strip], total[below, strip], adds=True)

    def mirror(strip: slice) -> None:
        corner = total[strip, strip]
        corner[:] = np.where(np.tri(len(corner), dtype=bool), corner, corner.T)
        widened(total[strip.stop :, strip].T, total[strip, strip.stop :])

    if packed.source.size:
        packed.spread(add, len(total))
    if mirrors:
        for_each(mirror, runs(0, len(total), _MIRRORED), usable_cores())


class TokenSums:
    """Sums over `[tokens, channels]`, of each token's products with itself or with what goes with it."""

    def __init__(self, tokens: Floats, rough: bool = False) -> None:
        self._tokens, self._rough = tokens, rough

    @cached_property
    def _channels(self) -> Packed:
        return Packed(self._tokens.T, self._rough)

    def add_square(self, total: Floats, mirrors: bool = True) -> None:
        add_square(total, self._channels, mirrors)

    def add_product(self, total: Floats, others: Floats) -> None:
        product(self._channels, others.T, total)


Summing = Callable[[Floats], TokenSums]
