"""The attention masks. They keep the tracer's detours, since paged attention and the NPU read windows from them."""

from functools import reduce

import numpy as np

from .nodes import Port, Scope, constant, f32, i32, i64

_HIDDEN = -65504.0  # the least f16


class Masks:
    """The masks of every block, sized by the cache of the first that has attention."""

    def __init__(self, scope: Scope, attention_mask: Port, input_shape: Port, first_cache: Port) -> None:
        self._scope = scope
        batch, new = scope.pick(input_shape, 0), scope.pick(input_shape, 1)
        past = scope.pick(scope.shape_of(first_cache), 2)
        total = scope.add(past, new)
        new_list = self._listed(new)
        self.total_length = scope.add(self._listed(past), new_list)
        self._keys = scope.unsqueeze(self._range(i32(0), total), 0, 1, 2)
        offsets = self._range(i32(0), scope("size", "Squeeze", new_list, i32(0)))
        self._queries = scope.unsqueeze(scope.add(offsets, scope.pick(self._range(past, total), 0)), 0, 1, 3)
        self._is_earlier = scope("le", "LessEqual", self._keys, self._queries)
        self._is_text = self._without_padding(attention_mask, batch)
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
            is_seen = scope.expand(self._all(is_seen, self._is_text), self._shape)
            self._made[window] = scope("where", "Select", is_seen, f32(0), f32(_HIDDEN))
        return self._made[window]

    def _all(self, *conditions: Port) -> Port:
        true = constant(True, np.bool_)
        return reduce(lambda both, one: self._scope("__and__", "BitwiseAnd", both, one), conditions, true)

    def _listed(self, size: Port) -> Port:
        return self._scope.reshape(size, [1], special_zero=False)

    def _range(self, start: Port, stop: Port) -> Port:
        return self._scope("arange", "Range", start, stop, i32(1), output_type="i64")

    def _without_padding(self, attention_mask: Port, batch: Port) -> Port:
        """attention_mask[row, key], as a gather from the flattened mask."""
        scope = self._scope
        given = scope.convert(attention_mask, "boolean")
        shape = scope.shape_of(given, "i32")
        count = scope("index", "ReduceProd", shape, i32(0), keep_dims=True)
        flat = scope.reshape(given, scope.concat([count, i32([-1])], 0))
        rows = scope.convert(scope.unsqueeze(self._range(i32(0), batch), 1, 2, 3), "i32")
        row_length = scope.node("index", "Split", shape, i32(0), num_splits=2).output(1)
        places = scope.add(scope.convert(self._keys, "i32"), scope.multiply(rows, row_length))
        found = scope.reshape(scope("index", "Gather", flat, places, i32(0)), [-1], special_zero=False)
        return scope.reshape(found, scope.shape_of(places, "i32"), special_zero=False)
