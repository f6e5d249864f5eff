"""Any weight as an `[outputs, inputs]` matrix, and back."""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ...algorithms.stats import Matrix
from ...core.target import Target
from ...core.weight import WeightInfo
from ...primitives.arrays import NUMPY
from ...primitives.operands import widened


def _sides(weight: WeightInfo) -> tuple[int, int]:
    """The sizes before and after the reduction axes."""
    return math.prod(weight.shape[: weight.axes[0]]), math.prod(weight.shape[weight.axes[-1] + 1 :])


def as_rows(weight: WeightInfo, values: NDArray[Any]) -> NDArray[Any]:
    """A view, where the weight's layout allows."""
    _, after = _sides(weight)
    return values.reshape(-1, weight.reduction, after).transpose(0, 2, 1).reshape(-1, weight.reduction)


def rows_of(target: Target, weight: WeightInfo) -> NDArray[Any]:
    """In the weight's own type."""
    return as_rows(weight, NUMPY.adopt(target.read(weight)))


class Block(NamedTuple):
    rows: NDArray[Any]
    expert: int
    place: slice  # among that expert's rows


def blocks_of(target: Target, weight: WeightInfo, experts: int, run: range | None = None) -> list[Block]:
    """The rows in order, as views of where they are stored. No block spans two experts, which count from the `run`."""
    after, slabs = _sides(weight)[1], target.slabs(weight, run)
    if any(math.prod(slab.shape) % (weight.reduction * after) for slab in slabs):
        slabs = [target.read(weight)]
    cubes = (NUMPY.adopt(slab).reshape(-1, weight.reduction, after) for slab in slabs)
    sheets = (sheet for cube in cubes for sheet in ([cube[:, :, 0]] if after == 1 else cube.transpose(0, 2, 1)))
    blocks, passed, height = [], 0, weight.count // weight.reduction // experts
    for sheet in sheets:
        for rows in np.split(sheet, range(-passed % height or height, len(sheet), height)):
            expert, start = divmod(passed, height)
            blocks.append(Block(rows, expert, slice(start, start + len(rows))))
            passed += len(rows)
    return blocks


def matrix_of(target: Target, weight: WeightInfo, experts: range | None = None) -> Matrix:
    """The pages of a run of experts are given back at once, since a whole stack is too large to hold."""
    if experts is None:
        return widened(rows_of(target, weight))
    rows = np.concatenate(
        [block.rows for block in blocks_of(target, weight, weight.shape[0], experts)], dtype=np.float32
    )
    target.release(weight, experts)
    return rows


def in_weight_layout(weight: WeightInfo, rows: NDArray[Any]) -> NDArray[Any]:
    """The reverse of `as_rows`, as `[before, columns, after]`."""
    before, after = _sides(weight)
    return np.ascontiguousarray(rows.reshape(before, after, -1).transpose(0, 2, 1))
