"""Rounds an `[outputs, inputs]` weight to the nearest levels, and judges the result by the layer's output."""

from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..primitives.engine import Engine
from ..primitives.formats import Scheme
from ..primitives.layout import Layout
from ..primitives.matmul import Packed, product
from ..primitives.operands import GROUP_MULTIPLE, Codes, widened
from ..primitives.quantized import Quantized
from ..primitives.scales import nearest_stored
from ..primitives.units import kernels
from .stats import LEAST_HELD_OUT, Matrix, Stats

TRIAL_ROWS = 64  # of each weight: enough to tell whether a step helps


class Judge:
    """A balanced weight's output error on the held-out tokens; with none, under the inputs' importance."""

    def __init__(
        self,
        width: int,
        factors: Matrix | None,
        stats: Stats | None,
        outputs: Matrix | None = None,
        pivots: Matrix | None = None,
    ) -> None:
        """`outputs` is a Hessian over the rows, for errors in all of them.

        With GPTQ's `pivots`, it judges a rounding to the nearest levels as if GPTQ had passed the errors on.
        """
        self._outputs = outputs
        self.factors: Matrix = np.ones(width, np.float32) if factors is None else factors
        self.importance: Matrix = np.square(1 / self.factors)
        if stats is not None:
            self.importance *= relative(stats.energy if pivots is None else pivots)
        self.inputs: Matrix | None = None
        if stats is not None and pivots is None and stats.held_out.tokens >= LEAST_HELD_OUT:
            self.inputs = stats.held_out.inputs[: stats.held_out.tokens] / self.factors

    @cached_property
    def _packed(self) -> Packed:
        assert self.inputs is not None
        return Packed(self.inputs, rough=True)

    def size(self, error: Matrix, shortfall: Matrix | None = None) -> float:
        """`shortfall` is what the layers before have left out of the output, for the held-out tokens."""
        if self.inputs is None:
            weighted = error if self._outputs is None else self._outputs @ error
            return float(self.importance @ np.einsum("nj,nj->j", error, weighted))
        missed = product(self._packed, error)
        if shortfall is not None:
            missed += shortfall[: len(missed)]
        weighted = missed if self._outputs is None else product(missed, self._outputs, rough=True)
        return float(np.einsum("tn,tn->t", missed, weighted).sum(dtype=np.float64))


def relative(energy: NDArray[Any]) -> Matrix:
    """Never quite zero, so that inputs which calibration did not reach are still rounded with care."""
    return np.asarray(np.maximum(energy, 1e-3 * np.median(energy) + 1e-12 * energy.max()) / energy.mean(), np.float32)


def nearest(engine: Engine, rows: Matrix, scheme: Scheme, importance: Matrix | None) -> Quantized:
    """On the grids that the search finds for this `importance`, or with None on those of min/max."""
    if importance is not None:
        return engine.search(rows, scheme.format, scheme.group_size, importance, np.ones_like(importance))
    fmt, layout = replace(scheme.format, learned=False), Layout(rows.shape, (1,), scheme.group_size)
    fitted = engine.on_the_host.compress(rows, fmt, layout)
    given = nearest_stored(fitted.scale, fmt), fitted.zero_point
    return replace(engine.on_the_host.compress(rows, fmt, layout, given), format=scheme.format)


def values_of(rows: Quantized) -> Matrix:
    """What `decompress` gives for an `[outputs, inputs]` matrix, in one pass where the kernel takes the format."""
    fmt, (height, width) = rows.format, rows.layout.shape
    if not kernels() or fmt.table or fmt.bits not in (4, 8) or (rows.layout.group_size or width) % GROUP_MULTIPLE:
        return np.asarray(rows.decompress())
    scale = rows.scale.reshape(height, -1)
    zero_point = np.zeros_like(scale) if rows.zero_point is None else rows.zero_point.reshape(height, -1)
    return widened(Codes(rows.codes.reshape(height, -1), fmt.bits, fmt.lowest < 0, scale, zero_point))


def trial_rows(weight: NDArray[Any], count: int = TRIAL_ROWS) -> NDArray[Any]:
    return weight[:: max(1, len(weight) // count)]


class Trial:
    """A few rows of a weight, for estimating what a scheme would do to the whole."""

    def __init__(self, engine: Engine, rows: NDArray[Any], judge: Judge) -> None:
        self._engine, self._judge = engine.on_the_host, judge
        self._rows: Matrix = widened(rows) * judge.factors

    def error(self, scheme: Scheme, searches: bool) -> float:
        """The sum of squares of their output's error."""
        rounded = nearest(self._engine, self._rows, scheme, self._judge.importance if searches else None)
        return self._judge.size(self._rows - values_of(rounded))

    def variances(self, scheme: Scheme) -> Matrix:
        """Of min/max's error in each column, as it is before balancing."""
        error = (self._rows - values_of(nearest(self._engine, self._rows, scheme, None))) / self._judge.factors
        return np.asarray(np.square(error).mean(0))

    @cached_property
    def energy(self) -> float:
        return self._judge.size(self._rows)

    def relative_error(self, scheme: Scheme, searches: bool) -> float:
        return self.error(scheme, searches) / self.energy if self.energy else 0.0
