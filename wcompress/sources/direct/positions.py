"""The rotary embedding's nodes."""

from .nodes import END, Port, Scope, f32, i32, i64
from .rotary import LongRope, Rotary


class Positions:
    """The layers share each table of cosines and sines."""

    def __init__(self, model: Scope, position_ids: Port) -> None:
        self._model = model
        self._ids = position_ids
        scope = model / "rotary_emb"
        self._row = scope.convert(scope.unsqueeze(position_ids, 1), "f32")
        self._tables: dict[Rotary, list[Port]] = {}

    def turned(self, scope: Scope, heads: Port, rotary: Rotary, *, may_be_partial: bool) -> Port:
        if rotary not in self._tables:
            self._tables[rotary] = [scope.unsqueeze(table, 1) for table in self._cos_and_sin(rotary)]
        cos, sin = self._tables[rotary]
        half = rotary.width // 2
        part = scope.slice(heads, 0, rotary.width, 3) if may_be_partial else heads
        minus_one = scope("neg", "Convert", i32(-1), destination_type="f32")
        negated = scope("neg", "Multiply", scope.slice(part, half, END, 3), minus_one)
        swapped = scope.concat([negated, scope.slice(part, 0, half, 3)], -1)
        turned = scope.add(scope.multiply(part, cos), scope.multiply(swapped, sin))
        if rotary.width == heads.get_partial_shape()[3].get_length():
            return turned
        return scope.concat([turned, scope.slice(heads, rotary.width, END, 3)], -1)

    def _cos_and_sin(self, rotary: Rotary) -> list[Port]:
        scope = self._model / ("rotary_emb_local" if rotary.is_local else "rotary_emb")
        if isinstance(rotary.frequencies, LongRope):
            column = self._by_length(scope, rotary.frequencies)
        else:
            column = f32(rotary.frequencies[:, None], 3)
            column.get_node().set_friendly_name(f"__module.{scope.path}/aten::to/Convert")  # plans list it
        angles = scope("matmul", "MatMul", column, self._row, transpose_a=False, transpose_b=False)
        twice = scope.concat([scope.transpose(angles, 0, 2, 1)] * 2, -1)
        tables = [scope("cos", "Cos", twice), scope("sin", "Sin", twice)]
        return tables if rotary.gain == 1 else [scope.multiply(table, f32(rotary.gain, 3)) for table in tables]

    def _by_length(self, scope: Scope, rope: LongRope) -> Port:
        length = scope.add(scope("max", "ReduceMax", self._ids, i32([0, 1]), keep_dims=False), i64(1))
        is_long = scope("gt", "Greater", length, i64(rope.trained_length))
        factors = scope("where", "Select", is_long, f32(rope.long_factors), f32(rope.short_factors))
        periods = scope.multiply(factors, f32(rope.periods))
        return scope.unsqueeze(scope("reciprocal", "Power", periods, f32([-1])), 0, 2)
