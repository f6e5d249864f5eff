"""GPTQ (Frantar et al.): rounds one input's weights at a time, and makes up for the error in those still to come.

It is written in the LDL form of QuIP (Chee et al.), which needs one Cholesky factor and no inverse. The grid is fixed
beforehand, so the stored layout is the ordinary one. Weights here are `[inputs, outputs]`.
"""

import math
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from ..primitives.engine import Engine
from ..primitives.matmul import product
from ..primitives.scales import nearest_stored
from ..primitives.sweep import MAX_SWEPT, Sweep
from .grid import Grid
from .stats import Matrix

_SHRINK = 0.1  # of the diagonal, added to it: weak correlations seen in one text overstate those in the next
_DAMPING = 0.01
_COMMON_FACTORS, _INPUTS_FOR_A_FACTOR = 16, 32
_POWER_STEPS, _LEAST_UNEXPLAINED = 4, 0.05
_BLOCK = MAX_SWEPT
_PANEL, _SMALL = 256, 2048


@dataclass(frozen=True)
class Hessian:
    """A regularized Hessian, in the order in which inputs are rounded."""

    order: NDArray[np.intp]
    matrix: Matrix
    feedback: Matrix  # strictly lower: how much of each earlier input's error an input takes on
    importance: Matrix  # in the inputs' own order: what an error costs once the later inputs have made up for it

    @classmethod
    def of(cls, hessian: Matrix, tokens: int, shrink: float = _SHRINK) -> "Hessian | None":
        """None if no damping makes it positive definite."""
        diagonal = hessian.diagonal().astype(np.float64)
        order = np.argsort(-diagonal, kind="stable")
        damped = np.empty_like(hessian)
        for start in range(0, len(order), _PANEL):
            damped[start : start + _PANEL] = hessian[order[start : start + _PANEL]].take(order, 1)
        # The fewer tokens there are for each input, the more of the correlations are noise.
        extra = (shrink + len(order) / tokens) * diagonal[order] * _unexplained(damped)
        extra += _DAMPING * np.median(diagonal) + 1e-8 * diagonal.max()
        for strength in (1, 10, 100):
            np.fill_diagonal(damped, diagonal[order] + strength * extra)
            try:
                feedback = _factored_from_the_end(damped)
            except np.linalg.LinAlgError:
                continue
            pivots = feedback.diagonal().copy()
            feedback /= pivots[:, None]
            np.fill_diagonal(feedback, 0)
            return cls(order, damped, feedback, (pivots**2)[np.argsort(order)])
        return None

    def balance(self, factors: Matrix) -> None:
        """Makes it that of the inputs divided by `factors`, in place: it may be the largest thing in memory."""
        own = factors[self.order]
        for start in range(0, len(own), _PANEL):
            rows = slice(start, start + _PANEL)
            self.matrix[rows] /= np.outer(own[rows], own)
            self.feedback[rows] *= own[rows, None] / own
        self.importance[:] /= factors * factors

    @cached_property
    def by_input(self) -> Matrix:
        back = np.argsort(self.order)
        return self.matrix.take(back, 0).take(back, 1)

    def solve(self, values: Matrix) -> Matrix:
        """`hessian^-1 @ values`, both in the inputs' own order, by substitution through the factors."""
        solved, pivots = np.ascontiguousarray(values[self.order], np.float32), self.importance[self.order, None]
        blocks = [slice(start, start + _BLOCK) for start in range(0, len(solved), _BLOCK)]
        for block, inverse in zip(blocks[::-1], self._block_inverses[::-1], strict=True):
            solved[block] = inverse.T @ solved[block]
            product(self.feedback[block, : block.start].T, -solved[block].T, solved[: block.start])
        solved /= pivots
        for block, inverse in zip(blocks, self._block_inverses, strict=True):
            solved[block] = inverse @ solved[block]
            product(self.feedback[block.stop :, block], -solved[block].T, solved[block.stop :])
        return solved[np.argsort(self.order)]

    @cached_property
    def _block_inverses(self) -> list[Matrix]:
        blocks = (self.feedback[at : at + _BLOCK, at : at + _BLOCK] for at in range(0, len(self.order), _BLOCK))
        return [np.linalg.inv(block + np.eye(len(block), dtype=np.float32)) for block in blocks]


def _unexplained(hessian: Matrix) -> Matrix:
    """The share of each input's energy that the few strongest common factors leave. Those hold in any text."""
    sizes = np.sqrt(np.maximum(hessian.diagonal(), 1e-30))[:, None]
    count = min(_COMMON_FACTORS, math.ceil(len(hessian) / _INPUTS_FOR_A_FACTOR))
    pulled = np.random.default_rng(0).standard_normal((len(hessian), count), np.float32)
    for _ in range(_POWER_STEPS):
        basis = np.linalg.qr(pulled)[0]
        pulled = hessian @ (basis / sizes) / sizes
    return np.asarray(np.clip(1 - np.einsum("jk,jk->j", pulled, basis), _LEAST_UNEXPLAINED, 1), np.float32)


def _factored_from_the_end(matrix: Matrix) -> Matrix:
    """The lower triangular L with `L.T @ L == matrix`. NumPy's Cholesky would take seven times the memory."""
    lower = np.zeros_like(matrix)
    height = _PANEL if len(matrix) > _SMALL else _PANEL // 4  # NumPy's own routines are slow on the corners
    for stop in range(len(matrix), 0, -height):
        block = slice(max(0, stop - height), stop)
        rest = matrix[block, :stop] - lower[stop:, block].T @ lower[stop:, :stop]
        corner = np.linalg.cholesky(rest[:, block][::-1, ::-1].astype(np.float64))[::-1, ::-1].T
        lower[block, : block.start] = np.linalg.inv(corner.T).astype(np.float32) @ rest[:, : block.start]
        lower[block, block] = corner
    return lower


def gptq(engine: Engine, weights: Matrix, hessian: Hessian, grid: Grid, *, descends: bool) -> tuple[Grid, Matrix]:
    """The grid, which descent refits, and the levels less their zero points as `[groups, group size, outputs]`."""
    order, back = hessian.order, np.argsort(hessian.order)
    wanted, groups = weights[order], order // (len(order) // len(grid.scale))
    steps, errors = np.empty_like(wanted), np.zeros_like(wanted)
    blocks = [slice(start, start + _BLOCK) for start in range(0, len(order), _BLOCK)]
    grid = replace(grid, scale=grid.scale.copy())

    def sweep(block: slice, feedback: Matrix, pull: Matrix) -> None:
        levels = grid.scale[groups[block]], grid.zero_point[groups[block]]
        engine.sweep(
            Sweep(grid.format, feedback, wanted[block] + pull, *levels, wanted[block], errors[block], steps[block])
        )

    def descend() -> None:
        """Coordinate descent: each input again, now that all the others are known."""
        for block in blocks:
            diagonal = hessian.matrix.diagonal()[block, None]
            sweep(
                block,
                hessian.matrix[block, block] / diagonal,
                hessian.matrix[block] @ errors / diagonal - errors[block],
            )

    for block in blocks:
        feedback = hessian.feedback[block]
        sweep(block, feedback[:, block], feedback[:, : block.start] @ errors[: block.start])
    if descends:
        descend()
    if descends and grid.format.scale_type == "f16":  # the others are too coarse
        _refit(grid, back.reshape(len(grid.scale), -1), hessian.matrix, steps, errors)
        descend()
    return grid, steps[back].reshape(len(grid.scale), -1, steps.shape[1])


def _refit(grid: Grid, places: NDArray[np.intp], hessian: Matrix, steps: Matrix, errors: Matrix) -> None:
    """For fixed steps, each group's best scale in turn, given the errors of all the others. It works in place."""
    for rows, current in zip(places, grid.scale, strict=True):
        own, strip = steps[rows], hessian[rows]
        pull, energy = (np.einsum("jn,jn->n", own, x) for x in (strip @ errors, strip[:, rows] @ own))
        better = nearest_stored(
            current + np.divide(pull, energy, out=np.zeros_like(pull), where=energy > 0), grid.format
        )
        errors[rows] -= own * (better - current)
        current[:] = better
