"""Nodes that make a runtime fail where it would otherwise answer wrongly.

Each guard is a few constants that come to zero, which is added to a constant of the model. A runtime folds them away
as it compiles, so they cost nothing.
"""

import math
from collections.abc import Iterable
from typing import Any

import numpy as np
import openvino as ov
import openvino.opset13 as opset
from numpy.typing import NDArray

from .editor import Editor
from .nodes import FLOAT_NAMES, producers, reachable, type_name

PREFIX = "wcompress_guard"
BIT_ORDER, ADAPTERS = f"{PREFIX}/bit_order", f"{PREFIX}/adapters"
_ADVICE = "convert the adapter with 'wcompress adapter'"
_COUNTED = f"{BIT_ORDER}/counted"
_OTHER_ORDER = "this OpenVINO reads 3-bit weights in another order, so compress the model again with it"
_CODES = [1, 2, 3, 4, 5, 6, 7, 0]
_MOST_VALUES = 1 << 16


def has_guard(model: ov.Model, name: str) -> bool:
    return any(node.get_friendly_name() == name for node in model.get_ops())


def is_of_a_guard(node: ov.Node) -> bool:
    return bool(node.get_friendly_name().startswith(PREFIX))


def guard_bit_order(editor: Editor, model: ov.Model) -> None:
    if not has_guard(model, BIT_ORDER):
        _attach(editor, model, _zero_in_this_bit_order(), BIT_ORDER)


def bit_order_constants() -> list[NDArray[Any]]:
    """What that guard adds to the weights' file."""
    nodes = reachable([_zero_in_this_bit_order()], producers).values()
    return [node.data.copy() for node in nodes if node.get_type_name() == "Constant"]


def _zero_in_this_bit_order() -> ov.Node:
    """A runtime that reads u3 in another order finds fewer matches, and cannot give them their shape."""
    nodes = _Named(BIT_ORDER)
    codes = nodes(opset.convert(nodes(ov.op.Constant(ov.Type.u3, ov.Shape([8]), _CODES)), "i32"))
    are_equal = nodes(opset.convert(nodes(opset.equal(codes, nodes.whole(_CODES))), "i32"))
    counted = opset.multiply(are_equal, nodes.whole([1]), name=_COUNTED)
    matches = opset.non_zero(counted, "i32", name=f"{BIT_ORDER}/{_OTHER_ORDER}")
    places = nodes(opset.reshape(matches, nodes.whole([8]), False))
    return nodes(opset.reduce_min(places, nodes.whole([0]), False))


def is_refusal_of_the_bit_order(error: Exception) -> bool:
    return _OTHER_ORDER in str(error)


def with_bit_order_unchecked(xml: bytes) -> bytes:
    """Every code then counts as a match, so the model can be read. It must be repacked before it is run."""
    return xml.replace(f'name="{_COUNTED}" type="Multiply"'.encode(), f'name="{_COUNTED}" type="Add"'.encode())


def remove_guard(editor: Editor, model: ov.Model, name: str) -> None:
    for node in model.get_ordered_ops():
        if node.get_friendly_name() == name:
            source = node.input_value(0)
            source.get_tensor().add_names(node.output(0).get_names())
            for port in node.output(0).get_target_inputs():
                editor.move(port, source)


def guard_adapters(editor: Editor, model: ov.Model, layers: Iterable[str]) -> None:
    """GenAI adds an adapter to each MatMul whose name holds a layer's. This one holds them all, and cannot take one."""
    if has_guard(model, ADAPTERS) or not (names := " ".join(layers)):
        return
    nodes = _Named(ADAPTERS)
    zeros = opset.constant(np.zeros((3, 1), np.int32), name=f"{ADAPTERS}/{_ADVICE}")
    product = opset.matmul(zeros, zeros, True, False, name=f"{ADAPTERS} {names} ")
    _attach(editor, model, nodes(opset.reduce_min(product, nodes.whole([0, 1]), False)), ADAPTERS)


class _Named:
    """A node without a name is numbered by how many the process has made, and the file would differ between runs."""

    def __init__(self, guard: str) -> None:
        self._guard, self._count = guard, 0

    def __call__(self, node: ov.Node) -> ov.Node:
        self._count += 1
        node.set_friendly_name(f"{self._guard}/{self._count}")
        return node

    def whole(self, values: list[int]) -> ov.Node:
        return self(opset.constant(np.array(values, np.int32)))


def _attach(editor: Editor, model: ov.Model, zero: ov.Node, name: str) -> None:
    port = _last_small_constant(model) or model.get_results()[0].input(0)
    source = port.get_source_output()
    added = opset.add(source, opset.convert(zero, source.get_element_type(), name=f"{name}/zero"), name=name)
    if port.get_node().get_type_name() == "Result":
        added.output(0).get_tensor().set_names(source.get_names())
    editor.move(port, added.output(0))


def _last_small_constant(model: ov.Model) -> ov.Input | None:
    """A gain or a bias that is applied to what varies. The last lies outside the blocks, which then stay alike."""
    fixed, found = set[int](), None
    for node in model.get_ordered_ops():
        are_fixed = [source.get_instance_id() in fixed for source in producers(node)]
        if node.get_type_name() not in ("Parameter", "ReadValue") and all(are_fixed):
            fixed.add(node.get_instance_id())
        elif node.get_type_name() in ("Add", "Multiply") and any(are_fixed) and type_name(node) in FLOAT_NAMES:
            port = node.input(are_fixed.index(True))
            if port.get_partial_shape().is_static and math.prod(port.get_shape()) <= _MOST_VALUES:
                found = port
    return found
