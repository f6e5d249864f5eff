"""The attention masks. They keep the tracer's detours, since paged attention and the NPU read windows from them."""

from collections.abc import Mapping
from functools import reduce

import numpy as np

from ..nodes import HIDDEN, Port, Scope, constant, f32, i32, i64


class Masks:
    """The masks of every block, sized by the cache of the first that has attention."""

    def __init__(self, scope: Scope, attention_mask: Port | None, input_shape: Port, past: Port) -> None:
        self._scope = scope
        batch, new = scope.pick(input_shape, 0), scope.pick(input_shape, 1)
        total = scope.add(past, new)
        new_list = self._listed(new)
        self.total_length = scope.add(self._listed(past), new_list)
        self._keys = scope.unsqueeze(scope.range(i32(0), total), 0, 1, 2)
        offsets = scope.range(i32(0), scope("size", "Squeeze", new_list, i32(0)))
        self.places = scope.range(past, total)  # of the new tokens
        self._queries = scope.unsqueeze(scope.add(offsets, scope.pick(self.places, 0)), 0, 1, 3)
        self._is_earlier = scope("le", "LessEqual", self._keys, self._queries)
        self._is_text = attention_mask and self._without_padding(attention_mask, batch)
        sizes = [self._listed(batch), i64([1]), new_list, scope("unsqueeze", "Unsqueeze", total, i32(0))]
        self._shape = scope.concat(sizes, 0)
        self._made: dict[int | None, Port] = {}

    def of(self, window: int | None) -> Port:
        if window not in self._made:
            scope = self._scope
            is_seen = self._is_earlier
            if window is not None:
                is_near = scope("gt", "Greater", self._keys, scope("sub", "Add", self._queries, i64([[[[-window]]]])))
                is_seen = self._all(is_near, is_seen)
            is_seen = scope.expand(self._all(is_seen, self._is_text) if self._is_text else is_seen, self._shape)
            self._made[window] = scope("where", "Select", is_seen, f32(0), f32(HIDDEN))
        return self._made[window]

    def _all(self, *conditions: Port) -> Port:
        true = constant(True, np.bool_)
        return reduce(lambda both, one: self._scope("__and__", "BitwiseAnd", both, one), conditions, true)

    def _listed(self, size: Port) -> Port:
        return self._scope.reshape(size, [1], special_zero=False)

    def _without_padding(self, attention_mask: Port, batch: Port) -> Port:
        """attention_mask[row, key], as a gather from the flattened mask."""
        scope = self._scope
        given = scope.convert(attention_mask, "boolean")
        shape = scope.shape_of(given, "i32")
        count = scope("index", "ReduceProd", shape, i32(0), keep_dims=True)
        flat = scope.reshape(given, scope.concat([count, i32([-1])], 0))
        rows = scope.convert(scope.unsqueeze(scope.range(i32(0), batch), 1, 2, 3), "i32")
        row_length = scope.node("index", "Split", shape, i32(0), num_splits=2).output(1)
        places = scope.add(scope.convert(self._keys, "i32"), scope.multiply(rows, row_length))
        found = scope.reshape(scope("index", "Gather", flat, places, i32(0)), [-1], special_zero=False)
        return scope.reshape(found, scope.shape_of(places, "i32"), special_zero=False)


class PictureMasks(Masks):
    """The tokens of one picture see each other both ways."""

    def __init__(
        self, scope: Scope, inputs: Mapping[str, Port], input_shape: Port, past: Port, *, in_full_attention: bool
    ) -> None:
        super().__init__(scope, inputs["attention_mask"], input_shape, past)
        self._in_full_attention = in_full_attention
        length = scope.pick(scope.shape_of(inputs["attention_mask"]), 1)
        new = scope.pick(input_shape, 1)
        self._rows = scope.unsqueeze(scope.add(scope.range(i32(0), new), scope("sub", "Subtract", length, new)), 1)
        self._columns = scope.unsqueeze(scope.range(i32(0), length), 0)
        self._is_beside = self._of_one_picture(inputs["token_type_ids"], length)
        is_earlier = scope.unsqueeze(scope("le", "LessEqual", self._columns, self._rows), 0, 1)
        is_text = scope.unsqueeze(scope.convert(inputs["attention_mask"], "boolean"), 1, 2)
        self._causal = scope("where", "Select", self._all(is_earlier, is_text), f32(0), f32(HIDDEN))

    def of(self, window: int | None) -> Port:
        if window not in self._made:
            scope, mask, is_beside = self._scope, self._causal, self._is_beside
            if window is not None:
                distances = scope("sub", "Subtract", self._rows, self._columns)
                is_far = scope.unsqueeze(scope("ge", "GreaterEqual", distances, i64([[window]])), 0, 1)
                mask = scope("masked_fill", "Select", is_far, f32(HIDDEN), mask)
                is_beside = self._all(is_beside, scope("not", "LogicalNot", is_far))
            if window is not None or self._in_full_attention:
                mask = scope("masked_fill", "Select", is_beside, f32(0), mask)
            self._made[window] = mask
        return self._made[window]

    def _of_one_picture(self, types: Port, length: Port) -> Port:
        """For each query and key. The types are those of the last tokens, and 1 and 2 mark pictures and videos."""
        scope = self._scope
        missing = scope("sub", "Subtract", self._listed(length), scope.pick(scope.shape_of(types), [1]))
        types = scope(
            "pad", "Pad", types, scope.concat([i64([0]), missing], 0), i64([0, 0]), i64(0), pad_mode="constant"
        )
        is_seen = self._all(scope("ge", "GreaterEqual", types, i64(1)), scope("le", "LessEqual", types, i64(2)))
        others = scope("cumsum", "CumSum", scope.convert(scope("not", "LogicalNot", is_seen), "i32"), i64(1))
        pictures = scope("where", "Select", is_seen, others, i32(-1))  # each has its number of other tokens before it
        of_keys, of_queries = scope.unsqueeze(pictures, 1), scope("select", "Gather", pictures, self._rows, i64(1))
        is_same = self._all(scope("eq", "Equal", of_queries, of_keys), scope("ge", "GreaterEqual", of_keys, i32(0)))
        return scope.unsqueeze(is_same, 1)
