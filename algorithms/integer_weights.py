"""Rounds the weights of a layer whose input is in 8 bits too. A kernel is `[groups, outputs, inputs, taps]`.

Processors without VNNI add two neighbouring products in 16 bits, which saturate. No two such weights add up to more
than 128 here, so that cannot happen with any input. It costs about half a bit, where 7-bit weights cost a whole one.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ..primitives.engine import Engine
from ..primitives.formats import FORMATS
from ..primitives.layout import Layout
from ..primitives.matmul import add_square
from ..primitives.scales import nearest_stored
from .activation_grid import ActivationGrid
from .gptq import gptq
from .grid import Grid, transposed
from .hessian import Hessian
from .stats import Matrix

FORMAT = FORMATS["int8_sym"]
MOST_PAIR = 128  # times 255 is within 16 bits
_ROOM = 1.5  # levels, since both of a pair may be rounded up
_SHRINK = 0.02


class Patches(NamedTuple):
    """What a kernel covers, at a sample of its positions."""

    mean: Matrix  # `[channels, taps]`, where one tap may stand for all
    rounded_mean: Matrix  # of the tensor that the layer gets
    hessians: Sequence[tuple[slice, Hessian | None]]  # of runs of that tensor's columns, about their mean

    @classmethod
    def of(cls, values: Matrix, grid: ActivationGrid, most_columns: int | None) -> "Patches":
        """From `[positions, taps, channels]`. GPTQ takes at most so many columns together, or is left out."""
        codes = grid.codes(values)
        mean, hessians = codes.mean(0, dtype=float).astype(np.float32), []
        if most_columns is not None:
            columns = np.ascontiguousarray((codes - mean).transpose(0, 2, 1)).reshape(len(codes), -1)
            edges = np.linspace(0, columns.shape[1], -(-columns.shape[1] // most_columns) + 1).astype(int)
            for run in map(slice, edges, edges[1:]):
                total = np.eye(run.stop - run.start, dtype=np.float32)
                add_square(total, columns[:, run].T)
                hessians.append((run, Hessian.of(total, len(codes), _SHRINK)))
        return cls(values.mean(0, dtype=float).T.astype(np.float32), mean.T * np.float32(grid.unit), hessians)


class IntegerWeights(NamedTuple):
    codes: NDArray[np.int8]  # `[rows, columns]`
    scale: Matrix  # for each row
    bias: Matrix  # to add to the layer's own: it makes up for the shift, and for the mean of both roundings


def integer_weights(engine: Engine, kernel: Matrix, grid: ActivationGrid, patches: Patches) -> IntegerWeights:
    groups, _, inputs, taps = kernel.shape
    balanced = (kernel * grid.factors.reshape(groups, 1, inputs, 1)).reshape(-1, inputs, taps)
    scale = nearest_stored(_least_scale(balanced), FORMAT)
    rows = balanced.reshape(len(balanced), -1)
    codes = np.rint(rows / scale[:, None])
    for run, hessian in patches.hessians if groups == 1 else ():
        if hessian is not None:
            own = Grid(FORMAT, Layout(rows[:, run].shape, (1,)), scale[None], np.zeros_like(scale)[None])
            codes[:, run] = transposed(gptq(engine, transposed(rows[:, run]), hessian, own, descends=False)[1][0])
    _keep_within_pairs(codes.reshape(balanced.shape))

    def output(weights: Matrix, mean: Matrix) -> Matrix:
        mean = np.broadcast_to(mean, (len(mean), taps))
        return np.asarray(weights.reshape(groups, -1, inputs * taps) @ mean.reshape(groups, -1, 1)).ravel()

    bias = output(kernel, patches.mean) - scale * output(codes, patches.rounded_mean)
    return IntegerWeights(codes.astype(np.int8), scale, bias)


def _least_scale(rows: Matrix) -> Matrix:
    """With an odd number of inputs, a kernel may pair any two weights. One input alone is never paired."""
    largest = np.abs(rows).max((1, 2))
    if rows.shape[1] == 1:
        return np.asarray(largest / 127)
    pairs = 2 * largest if rows.shape[1] % 2 else np.abs(rows[:, 0::2] + rows[:, 1::2]).max((1, 2))
    return np.asarray(np.maximum(largest / 127, pairs / (MOST_PAIR - _ROOM)))


def _keep_within_pairs(codes: Matrix) -> None:
    """GPTQ may have pushed a few beyond."""
    limit = MOST_PAIR // 2 if codes.shape[1] % 2 and codes.shape[1] > 1 else 127
    np.clip(codes, -limit, limit, out=codes)
    if codes.shape[1] % 2 == 0:
        first, second = codes[:, 0::2], codes[:, 1::2]
        np.clip(second, -MOST_PAIR - first, MOST_PAIR - first, out=second)
