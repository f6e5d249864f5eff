"""GPTQ (Frantar et al.): rounds one input's weights at a time, and makes up for the error in those still to come.

It is written in the LDL form of QuIP (Chee et al.), which needs one Cholesky factor and no inverse. The grid is fixed
beforehand, so the stored layout is the ordinary one. Weights here are `[inputs, outputs]`.
"""

from dataclasses import replace

import numpy as np

from ..primitives.engine import Engine
from ..primitives.matmul import product
from ..primitives.operands import runs
from ..primitives.scales import nearest_stored
from ..primitives.sweep import Sweep
from .grid import Grid
from .hessian import Hessian, Span
from .stats import Matrix


def gptq(engine: Engine, weights: Matrix, hessian: Hessian, grid: Grid, *, descends: bool) -> tuple[Grid, Matrix]:
    """The grid, which descent refits, and the levels less their zero points as `[groups, group size, outputs]`."""
    order, back = hessian.order, np.argsort(hessian.order)
    wanted, groups = weights[order], (order // (len(order) // len(grid.scale))).astype(np.int32)
    steps, errors = np.empty_like(wanted), np.zeros_like(wanted)
    grid = replace(grid, scale=grid.scale.copy())

    def sweep(span: Span, gains: Matrix) -> None:
        own = span.inputs
        pulls = product(span.rows, errors[: span.rows.shape[1]].T)
        passing, levels = (span.corner, gains, pulls), (grid.scale, grid.zero_point)
        engine.sweep(Sweep(grid.format, groups[own], *passing, *levels, wanted[own], errors[own], steps[own]))

    def descend() -> None:
        """Coordinate descent: each input again, now that all the others are known."""
        for span in hessian.matrix_spans():
            sweep(span, np.reciprocal(span.corner.diagonal()))

    for span in hessian.feedback_spans():
        sweep(span, np.ones(len(span.corner), np.float32))
    if descends:
        descend()
    if descends and grid.format.scale_type == "f16":  # the others are too coarse
        _refit(grid, hessian, steps, errors)
        descend()
    return grid, steps[back].reshape(len(grid.scale), -1, steps.shape[1])


def _refit(grid: Grid, hessian: Hessian, steps: Matrix, errors: Matrix) -> None:
    """For fixed steps, each group's best scale in turn, given the errors of all the others. It works in place."""
    size = len(steps) // len(grid.scale)
    for span in hessian.group_spans(len(grid.scale)):
        pulls, levels = product(span.rows, errors.T), steps[span.places]
        for group, columns, own in zip(span.groups, span.columns, runs(0, len(levels), size), strict=True):
            current = grid.scale[group]
            reach = product(columns, levels[own].T)  # what a unit of scale takes off the pulls
            pull, energy = (np.einsum("jn,jn->n", levels[own], each) for each in (pulls[own], reach[:size]))
            better = nearest_stored(
                current + np.divide(pull, energy, out=np.zeros_like(pull), where=energy > 0), grid.format
            )
            pulls[own.stop :] -= reach[size:] * (better - current)
            levels[own] *= better - current
            current[:] = better
        errors[span.places] -= levels
