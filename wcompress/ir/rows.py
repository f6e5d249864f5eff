"""Cuts a matrix into runs of rows that share its memory, whether it is float or a decompression pattern."""

import math
from collections.abc import Callable
from itertools import compress

import numpy as np
import openvino as ov
from openvino.op import Constant
from openvino.utils.node_factory import NodeFactory

from .nodes import bytes_of, producers, reachable

_ROW_BY_ROW = ("Convert", "Subtract", "Multiply", "Gather", "Reshape")
_WHOLE_BYTES = 64  # so many rows end on a byte, at any width

_create = NodeFactory("opset13").factory.create


def in_rows(matrix: ov.Output, count: int) -> list[ov.Output] | None:
    """About `count` new outputs, or None unless each row is computed from the same row of its constants.

    The caller keeps those constants alive.
    """
    if len(matrix.get_partial_shape()) != 2 or (part := cutter_of(matrix, _WHOLE_BYTES)) is None:
        return None
    rows = matrix.shape[0]
    step = math.ceil(rows / count / _WHOLE_BYTES) * _WHOLE_BYTES
    return [part(range(start, min(start + step, rows))) for start in range(0, rows, step)]


def cutter_of(matrix: ov.Output, multiple: int = 1) -> Callable[[range], ov.Output] | None:
    """What gives a run of its first axis, which must start at such a `multiple`. It may be a stack of matrices."""
    if matrix.get_partial_shape().is_dynamic:
        return None
    rows = matrix.shape[0]

    def has_rows(node: ov.Node) -> bool:
        shape = node.get_output_partial_shape(0)
        return bool(shape.is_static and len(shape) > 1 and shape.to_shape()[0] == rows)

    nodes = reachable([matrix.get_node()], lambda node: filter(has_rows, producers(node)))
    if not all(_keeps_rows(node, [has_rows(source) for source in producers(node)]) for node in nodes.values()):
        return None
    constants = (node for node in nodes.values() if node.get_type_name() == "Constant")
    if any(multiple * _bits_of_a_row(constant) % 8 for constant in constants):
        return None

    def part(output: ov.Output, start: int, stop: int) -> ov.Output:
        node = output.get_node()
        if node.get_instance_id() not in nodes:
            return output
        shape = [stop - start, *tuple(node.shape)[1:]]
        if node.get_type_name() == "Constant":
            return _rows_of(node, start, shape)
        inputs = [part(source, start, stop) for source in node.input_values()]
        if node.get_type_name() == "Reshape":
            inputs[1] = Constant(np.array(shape, np.int64), shared_memory=False).output(0)
        new = _create(node.get_type_name(), inputs, node.get_attributes())
        for key, value in node.get_rt_info().items():  # such as the mark that keeps a weight compressed
            new.set_rt_info(value, key)
        return new.output(0)

    return lambda run: part(matrix, run.start, run.stop)


def _bits_of_a_row(constant: ov.Node) -> int:
    return int(math.prod(tuple(constant.shape)[1:]) * constant.get_element_type().bitwidth)


def _keeps_rows(node: ov.Node, sources_have_rows: list[bool]) -> bool:
    kind = node.get_type_name()
    if kind == "Gather":  # from a codebook
        return len(node.input(0).get_partial_shape()) == 1 and sources_have_rows[1]
    if kind in ("Subtract", "Multiply"):  # one of a lower rank would be broadcast along other axes
        ranks = {len(port.get_partial_shape()) for port in compress(node.inputs(), sources_have_rows)}
        return ranks == {len(node.shape)}
    return kind == "Constant" or (kind in _ROW_BY_ROW and sources_have_rows[0])


def _rows_of(constant: ov.Node, start: int, shape: list[int]) -> ov.Output:
    kind, row_bits = constant.get_element_type(), _bits_of_a_row(constant)
    data = bytes_of(constant)[start * row_bits // 8 : math.ceil((start + shape[0]) * row_bits / 8)]
    return Constant(ov.Tensor(data, ov.Shape(shape), kind), shared_memory=True).output(0)
