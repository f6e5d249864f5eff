"""The rotary embedding's nodes."""

import numpy as np

from ..heads import rotated
from ..nodes import END, Port, Scope, f32, i32, i64, rank_of, width_of
from .rotary import LongRope, Rotary

_AXES = 3  # time, height and width. They are the last rows of a vision-language model's positions.


class Positions:
    """The layers share each table of cosines and sines."""

    def __init__(self, model: Scope, position_ids: Port) -> None:
        self._model = model
        self._ids = position_ids
        scope = model / "rotary_emb"
        self._row = scope.convert(scope.unsqueeze(position_ids, 1), "f32") if rank_of(position_ids) == 2 else None
        self._tables: dict[Rotary, list[Port]] = {}

    def turned(self, scope: Scope, heads: Port, rotary: Rotary, *, may_be_partial: bool = False) -> Port:
        if rotary not in self._tables:
            self._tables[rotary] = [scope.unsqueeze(table, 1) for table in self._cos_and_sin(rotary)]
        is_partial = rotary.width < width_of(heads)
        part = scope.slice(heads, 0, rotary.width, 3) if may_be_partial or is_partial else heads
        cos, sin = self._tables[rotary]
        turned = rotated(scope, part, cos, sin, rotary.width)
        return scope.concat([turned, scope.slice(heads, rotary.width, END, 3)], -1) if is_partial else turned

    def _cos_and_sin(self, rotary: Rotary) -> list[Port]:
        scope = self._model / ("rotary_emb_local" if rotary.is_local else "rotary_emb")
        twice = scope.concat([self._angles(scope, rotary)] * 2, -1)
        tables = [scope("cos", "Cos", twice), scope("sin", "Sin", twice)]
        return tables if rotary.gain == 1 else [scope.scaled(table, rotary.gain) for table in tables]

    def _angles(self, scope: Scope, rotary: Rotary) -> Port:
        """As [batch, tokens, frequencies]."""
        if isinstance(rotary.frequencies, LongRope):
            column = self._by_length(scope, rotary.frequencies)
        else:
            column = f32(rotary.frequencies[:, None], 3)
            column.get_node().set_friendly_name(f"__module.{scope.path}/aten::to/Convert")  # plans list it
        if self._row is not None:
            angles = scope("matmul", "MatMul", column, self._row, transpose_a=False, transpose_b=False)
            return scope.transpose(angles, 0, 2, 1)
        # The frequencies take turns among the axes, until an axis has had its share.
        places = np.arange(rotary.width // 2)
        axes = np.where(places // _AXES < np.take(rotary.sections, places % _AXES), places % _AXES, 0)
        rows = scope.pick(self._ids, (axes + width_of(self._ids, 0) - _AXES).tolist())
        return scope.multiply(scope.transpose(scope.convert(rows, "f32"), 1, 2, 0), scope.reshape(column, [1, 1, -1]))

    def _by_length(self, scope: Scope, rope: LongRope) -> Port:
        length = scope.add(scope("max", "ReduceMax", self._ids, i32([0, 1]), keep_dims=False), i64(1))
        is_long = scope("gt", "Greater", length, i64(rope.trained_length))
        factors = scope("where", "Select", is_long, f32(rope.long_factors), f32(rope.short_factors))
        periods = scope.multiply(factors, f32(rope.periods))
        return scope.unsqueeze(scope("reciprocal", "Power", periods, f32([-1])), 0, 2)
