"""Passes rounding errors between a weight's rows, as GPTQ does between its columns (after YAQA, Tseng et al.).

The loss is `tr(E^T G E H)`, where G is the second moment of the gradients at the layer's output. Rows are rounded a
block at a time, and each block is first moved to where it makes up best for those before it.
"""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from ..primitives.matmul import product
from .grid import Grid, transposed
from .hessian import Hessian, inverse_of_unit_lower
from .sensitivity import OutputMoment
from .stats import Matrix

_SHRINK = 0.6  # far more than for inputs, since the gradients come from few tokens
_BLOCKS, _MULTIPLE = 8, 32  # the sweep takes so many rows at a time


def output_hessian(moment: OutputMoment) -> Hessian | None:
    (whole,) = moment.blocks
    level = float(whole.diagonal().mean(dtype=float))
    return Hessian.of(whole / np.float32(level), moment.tokens, shrink=_SHRINK) if level > 0 else None


def two_sided(rows: Matrix, across: Hessian, rounded: Callable[[Matrix], tuple[Grid, Matrix]]) -> tuple[Grid, Matrix]:
    """The grid and steps of all the rows, as `rounded` gives them for a block."""
    wanted, size = rows[across.order], -(-len(rows) // (_BLOCKS * _MULTIPLE)) * _MULTIPLE
    errors, grids, steps = np.empty_like(wanted), [], []
    for start in range(0, len(rows), size):
        block = slice(start, start + size)
        feedback = across.feedback[block]
        passed = inverse_of_unit_lower(feedback[:, block]) @ feedback[:, :start]
        pull = product(passed, errors[:start].T, rough=True)
        grid, own = rounded(np.asarray(wanted[block] + pull, np.float32))
        errors[block] = wanted[block] - transposed((own * grid.scale[:, None]).reshape(rows.shape[1], -1))
        grids.append(grid)
        steps.append(own)
    back = np.argsort(across.order)

    def whole(blocks: list[Matrix]) -> Matrix:
        return np.concatenate(blocks, -1).take(back, -1)

    layout = replace(grids[0].layout, shape=rows.shape)
    grid = Grid(grids[0].format, layout, whole([g.scale for g in grids]), whole([g.zero_point for g in grids]))
    return grid, whole(steps)
