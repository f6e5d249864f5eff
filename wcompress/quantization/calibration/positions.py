"""Moves some calibration windows to later positions, in a model that has learned a vector for each position.

Windows are short. What is fitted to the first positions alone does harm at the others.
"""

from collections.abc import Iterator, Sequence

import numpy as np
import openvino as ov

from ...data.media import Feeds
from ...ir.nodes import readers_of
from ...runtime.runner import inputs_of

_POSITIONS = "position_ids"
_ON_THE_WAY = ("Add", "Convert", "Reshape", "Slice", "StridedSlice", "Unsqueeze")
_MOVED_SHARE = 0.3
_SINKS = 4  # the first tokens keep their places, since attention relies on them
_RESERVED_ROWS = 2  # some tables begin with rows for padding


def with_positions_spread(model: ov.Model, batches: Sequence[Feeds]) -> list[Feeds]:
    port, rng = inputs_of(model).get(_POSITIONS), np.random.default_rng(0)
    rows = None if port is None else min(_table_sizes(port), default=None)

    def spread(positions: np.ndarray, limit: int) -> np.ndarray:
        *_, count, length = positions.shape
        offsets = rng.integers(0, max(limit - length, 0) + 1, (count, 1)) * (rng.random((count, 1)) < _MOVED_SHARE)
        return np.asarray(positions + offsets * (np.arange(length) >= _SINKS), positions.dtype)

    if rows is None:
        return list(batches)
    return [feeds | {_POSITIONS: spread(feeds[_POSITIONS], rows - _RESERVED_ROWS)} for feeds in batches]


def _table_sizes(positions: ov.Output) -> Iterator[int]:
    """The rows of each table that is looked up by them."""
    for port in readers_of(positions):
        node = port.get_node()
        if node.get_type_name() in _ON_THE_WAY and not node.get_element_type().is_real():
            yield from _table_sizes(node.output(0))
        elif node.get_type_name() == "Gather" and port.get_index() == 1:
            shape = node.get_input_partial_shape(0)
            if shape.is_static and len(shape) == 2:
                yield shape[0].get_length()
