"""A weight's scales and zero points, laid out for the methods that take one input's weights at a time."""

from dataclasses import dataclass, replace

import numpy as np

from ..primitives.engine import Engine
from ..primitives.formats import Format
from ..primitives.layout import Layout
from ..primitives.operands import widened
from ..primitives.quantized import Quantized
from .stats import Matrix


@dataclass(frozen=True)
class Grid:
    """Both arrays are `[groups, outputs]`. Every scale is one that the format can store."""

    format: Format
    layout: Layout  # of the weight as `[outputs, inputs]`
    scale: Matrix
    zero_point: Matrix  # zero if the format is symmetric

    @classmethod
    def of(cls, quantized: Quantized) -> "Grid":
        outputs = quantized.layout.shape[0]
        scale = transposed(quantized.scale.reshape(outputs, -1))
        zero_point = (
            np.zeros_like(scale) if quantized.zero_point is None else quantized.zero_point.reshape(outputs, -1).T
        )
        return cls(quantized.format, quantized.layout, scale, np.ascontiguousarray(zero_point, np.float32))

    def packed(self, engine: Engine, steps: Matrix) -> Quantized:
        """`steps` are the levels less the zero points, as `[groups, group size, outputs]`."""
        fmt, shape = self.format, self.layout.scale_shape
        zero_point = None if fmt.symmetric else self.zero_point.T.astype(np.uint8).reshape(shape)
        rows = transposed(steps.reshape(self.layout.reduction, -1))
        # With a scale of one, min/max's rounding only packs them.
        found = engine.on_the_host.compress(rows, replace(fmt, learned=False), self.layout, (np.float32(1), zero_point))
        return Quantized(found.codes, self.scale.T.reshape(shape), zero_point, fmt, self.layout)


def transposed(matrix: Matrix) -> Matrix:
    """A copy, with contiguous rows."""
    return widened(matrix.T, np.empty(matrix.shape[::-1], np.float32))
