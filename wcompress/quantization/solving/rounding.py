"""Rounds a weight with care, a few rows at a time. Rows are independent, so any thread or machine may take them."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ...algorithms.hessian import Hessian
from ...algorithms.layer import LayerSolver, Method, Rounded
from ...algorithms.rotation import Rotated
from ...algorithms.sensitivity import row_blocks
from ...algorithms.stats import Matrix, Stats
from ...core.weight import WeightInfo
from ...primitives.engine import Engine
from ...primitives.formats import Scheme
from ...primitives.packing import pack
from ...primitives.quantized import Quantized
from ..calibration.matrices import in_weight_layout

_PIECE_VALUES = 1 << 22
_LEAST_ROWS = 512  # each piece is tried on a few rows first, and under GPTQ reads the whole Hessian
_PACKED_TOGETHER = 8


@dataclass(frozen=True)
class Rounding:
    """A `Task`: one weight, or a run of its rows."""

    rows: NDArray[Any]  # `[outputs, inputs]`, as they are stored
    scheme: Scheme
    method: Method
    rotated: Rotated | None
    factors: Matrix | None
    stats: Stats | None  # of these rows alone
    hessian: Hessian | None

    @property
    def count(self) -> int:
        return self.rows.size

    @property
    def pieces(self) -> int:
        if self.method.adapter_rank:
            return 1
        if self.stats and self.stats.outputs:
            return len(row_blocks(len(self.rows)))
        least = _LEAST_ROWS if self.hessian else max(_LEAST_ROWS, _PIECE_VALUES // self.rows.shape[1])
        return math.ceil(len(self.rows) / least)

    def solve(self, engine: Engine, piece: int) -> Rounded:
        rows = slice(*(len(self.rows) * edge // self.pieces for edge in (piece, piece + 1)))
        weight = self.rows[rows] if self.rotated is None else self.rotated.weight(self.rows, rows)
        stats = self.stats and self.stats.of_weight(0, rows)
        return LayerSolver(engine, self.method, stats, self.hessian).round(weight, self.scheme, self.factors)


def assembled(weight: WeightInfo, pieces: Sequence[Quantized], out: NDArray[np.uint8] | None = None) -> Quantized:
    """All of a weight's rows, in the weight's own layout. The codes may be put in `out`."""
    fmt = pieces[0].format
    layout = weight.layout(Scheme(fmt, pieces[0].layout.group_size))

    def whole(arrays: Sequence[Any]) -> NDArray[Any]:
        return in_weight_layout(weight, np.concatenate(arrays))

    if weight.axes[-1] == len(weight.shape) - 1 and weight.reduction % _PACKED_TOGETHER == 0:
        codes = np.concatenate([piece.codes for piece in pieces], out=out)
    else:
        codes = pack(whole([piece.unpack() for piece in pieces]), fmt)
    zero_point = None if fmt.symmetric else whole([piece.zero_point for piece in pieces]).reshape(layout.scale_shape)
    return Quantized(
        codes, whole([piece.scale for piece in pieces]).reshape(layout.scale_shape), zero_point, fmt, layout
    )
