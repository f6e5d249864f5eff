"""A layer's input Hessian, damped, factored and laid out for GPTQ.

Its products are all with errors and corrections, beside which those of bf16 are nothing.
"""

import math
import threading
from collections.abc import Callable, Hashable
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, TypeVar, cast

import numpy as np
from numpy.typing import NDArray

from ..primitives.matmul import Packed, product
from ..primitives.operands import runs, widened
from ..primitives.parallel import for_each, usable_cores
from ..primitives.sweep import MAX_SWEPT
from .stats import Matrix

T = TypeVar("T")

_SHRINK = 0.1  # of the diagonal, added to it: weak correlations seen in one text overstate those in the next
_DAMPING = 0.01
_COMMON_FACTORS, _INPUTS_FOR_A_FACTOR = 16, 32
_POWER_STEPS, _LEAST_UNEXPLAINED = 4, 0.05
_PANEL, _SMALL = 256, 2048
_LAYING_OUT = threading.Lock()


class Span(NamedTuple):
    """Some inputs, with their rows of a matrix, and the part of those rows that lies among them."""

    inputs: slice
    rows: Packed
    corner: Matrix


class GroupSpan(NamedTuple):
    """Some whole groups, with their inputs' places and rows."""

    groups: range
    places: NDArray[np.intp]
    rows: Packed
    columns: list[Packed]  # for each group, its own of those rows that are its own or later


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
        panels = runs(0, len(order), _PANEL)
        for_each(lambda rows: hessian[order[rows]].take(order, 1, damped[rows], "clip"), panels, usable_cores())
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
        inverse = 1 / own

        def balance_rows(rows: slice) -> None:
            self.matrix[rows] *= inverse[rows, None] * inverse
            self.feedback[rows, : rows.stop] *= own[rows, None] * inverse[: rows.stop]

        for_each(balance_rows, runs(0, len(own), _PANEL // 8), usable_cores())
        self.importance[:] /= factors * factors
        self._laid_out.clear()

    @cached_property
    def by_input(self) -> Matrix:
        back = np.argsort(self.order)
        return self.matrix.take(back, 0).take(back, 1)

    def solve(self, values: Matrix) -> Matrix:
        """`hessian^-1 @ values`, both in the inputs' own order, by substitution through the factors."""
        solved, pivots = widened(values[self.order]), self.importance[self.order, None]
        spans, inverses = self.feedback_spans(), self._once("inverses", self._inverses)
        for span, inverse in zip(spans[::-1], inverses[::-1], strict=True):
            own, later = span.inputs, slice(span.inputs.stop, None)
            passed = product(self.feedback[later, own].T, solved[later].T, rough=True)
            solved[own] = product(inverse.T, (solved[own] - passed).T, rough=True)
        solved /= pivots
        for span, inverse in zip(spans, inverses, strict=True):
            passed = product(span.rows, solved[: span.inputs.start].T)
            solved[span.inputs] = product(inverse, (solved[span.inputs] - passed).T, rough=True)
        return solved[np.argsort(self.order)]

    def _inverses(self) -> list[Matrix]:
        return [inverse_of_unit_lower(self.feedback[span, span]) for span in self._spans]

    def feedback_spans(self) -> list[Span]:
        """Their rows end at their corners."""
        return self._once("feedback", lambda: [_span_of(self.feedback, own, own.start) for own in self._spans])

    def matrix_spans(self) -> list[Span]:
        return self._once("matrix", lambda: [_span_of(self.matrix, own, len(self.order)) for own in self._spans])

    def group_spans(self, groups: int) -> list[GroupSpan]:
        size = len(self.order) // groups

        def span_of(run: slice) -> GroupSpan:
            places = np.argsort(self.order)[run.start * size : run.stop * size]
            rows = self.matrix[places]
            corner = rows.take(places, 1)
            columns = [Packed(corner[own.start :, own], rough=True) for own in runs(0, len(places), size)]
            return GroupSpan(range(run.start, run.stop), places, Packed(rows, rough=True).without_source(), columns)

        return self._once(groups, lambda: list(map(span_of, runs(0, groups, max(1, MAX_SWEPT // size)))))

    @property
    def _spans(self) -> list[slice]:
        return runs(0, len(self.order), MAX_SWEPT)

    @cached_property
    def _laid_out(self) -> dict[Hashable, object]:
        return {}

    def _once(self, key: Hashable, make: Callable[[], T]) -> T:
        """Every thread that rounds some rows asks for the same."""
        with _LAYING_OUT:
            if key not in self._laid_out:
                self._laid_out[key] = make()
            return cast(T, self._laid_out[key])


def _span_of(matrix: Matrix, inputs: slice, width: int) -> Span:
    return Span(inputs, Packed(matrix[inputs, :width], rough=True), np.ascontiguousarray(matrix[inputs, inputs]))


def inverse_of_unit_lower(strictly_lower: Matrix) -> Matrix:
    """Of the identity plus that. It goes by halves, since NumPy's inverse knows nothing of triangles."""
    if (half := len(strictly_lower) // 2) < 32:
        return np.linalg.inv(strictly_lower + np.eye(len(strictly_lower), dtype=np.float32))
    inverse = np.zeros(strictly_lower.shape, np.float32)
    inverse[:half, :half] = inverse_of_unit_lower(strictly_lower[:half, :half])
    inverse[half:, half:] = inverse_of_unit_lower(strictly_lower[half:, half:])
    inverse[half:, :half] = -inverse[half:, half:] @ strictly_lower[half:, :half] @ inverse[:half, :half]
    return inverse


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
