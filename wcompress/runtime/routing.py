"""Has each expert run only on the tokens that are routed to it.

A graph gives every token to every expert, and weighs those not chosen by zero. The plugins undo that for a whole model.
Here it is undone in a graph that is to be cut up, so that neither all the experts nor all those copies are ever held.
"""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import openvino as ov
import openvino.opset13 as opset

from ..ir.nodes import constant_behind, producers, reachable, readers_of, type_name
from .hosted import Hosted
from .stacks import RoutedProduct, stack_of

_RESHAPING = ("Transpose", "Reshape", "Unsqueeze")
_BY_ROW = ("Add", "Multiply", "Minimum", "Clamp", "Swish", "Sigmoid", "Gelu", "Relu", "Slice", "VariadicSplit")


class _Mixture(NamedTuple):
    table: ov.Node  # scatters each token's shares among all the experts
    shares: ov.Output  # that table, with the experts first
    copies: ov.Node  # the tokens, once for each expert
    inner: list[ov.Node]  # from those to the experts' outputs, in order
    total: ov.Node


def route(model: ov.Model, least_values: int = 0) -> dict[int, Hosted]:
    """Changes the mixtures that have a stack of so many values. Returns the new node for each product's instance id."""
    routed: dict[int, Hosted] = {}
    for mixture in list(_mixtures(model)):
        products = [node for node in mixture.inner if node.get_type_name() == "MatMul"]
        works = [_work(node, mixture.copies) for node in products]
        if products and all(works) and max(math.prod(node.input_value(1).shape) for node in products) >= least_values:
            pairs = zip(products, works, strict=True)
            routed |= _rewritten(mixture, {node.get_instance_id(): work for node, work in pairs if work})
    return routed


def _mixtures(model: ov.Model) -> Iterator[_Mixture]:
    nodes = model.get_ordered_ops()
    tables = [node for node in nodes if node.get_type_name() == "ScatterElementsUpdate"]
    position = {node.get_instance_id(): index for index, node in enumerate(nodes)} if tables else {}
    for table in tables:
        port = _only_reader(table)
        while port and port.get_node().get_type_name() in _RESHAPING:
            port = _only_reader(port.get_node())
        if not port or port.get_node().get_type_name() != "Multiply" or not (end := _only_reader(port.get_node())):
            continue
        total, outputs = end.get_node(), port.get_node().input_value(1 - port.get_index()).get_node()
        sums_experts = total.get_type_name() == "ReduceSum" and not np.any(constant_behind(total.input_value(1)) != 0)
        if not sums_experts or total.get_attributes()["keep_dims"] or type_name(total) != "f32":
            continue
        last = outputs.input_value(0).get_node() if outputs.get_type_name() == "Reshape" else outputs
        found = sorted(reachable([last], _row_sources).values(), key=lambda node: position[node.get_instance_id()])
        copies, *inner = found
        is_tiled = copies.get_type_name() == "Reshape" and producers(copies)[0].get_type_name() == "Tile"
        if is_tiled and all(node.get_type_name() in ("MatMul", *_BY_ROW) for node in inner):
            yield _Mixture(table, port.get_source_output(), copies, inner, total)


def _only_reader(node: ov.Node) -> ov.Input | None:
    readers = readers_of(node.output(0))
    return readers[0] if len(readers) == 1 else None


def _row_sources(node: ov.Node) -> list[ov.Node]:
    """Of the inputs that have a row for each token."""
    if node.get_type_name() not in ("MatMul", *_BY_ROW):
        return []
    sources = (each for each in node.input_values() if each.get_element_type().is_real())
    return [each.get_node() for each in sources if each.get_partial_shape().is_dynamic]


def _work(product: ov.Node, copies: ov.Node) -> RoutedProduct | None:
    weight, attributes = product.input_value(1), product.get_attributes()
    if attributes["transpose_a"] or weight.get_partial_shape().is_dynamic or len(weight.shape) != 3:
        return None
    experts, *sides = weight.shape
    outputs, inputs = sides if attributes["transpose_b"] else sides[::-1]
    of_tokens = producers(product)[0].get_instance_id() == copies.get_instance_id()
    stack = stack_of(weight, attributes["transpose_b"])
    return RoutedProduct(stack, (experts, outputs, inputs), of_tokens) if stack else None


def _rewritten(mixture: _Mixture, works: dict[int, RoutedProduct]) -> dict[int, Hosted]:
    """What had the shape [experts, tokens, width] gets [1, slots, width]."""
    chosen, kept = mixture.table.input_value(1), mixture.table.input_value(2)
    _replace(mixture.copies.output(0), opset.unsqueeze(producers(mixture.copies)[0].input_value(0), 0))
    routed, outputs = {}, mixture.inner[-1]
    for node in mixture.inner:
        if work := works.get(node.get_instance_id()):
            inputs = node.input_value(0), chosen, opset.constant(np.float32(0)).output(0)
            outputs = routed[node.get_instance_id()] = Hosted(inputs, work, [ov.PartialShape([1, -1, work.shape[1]])])
            _replace(node.output(0), outputs)
            continue
        for port in node.inputs():
            shape = port.get_partial_shape()
            if shape.is_static and len(shape) == 3 and shape[0].get_length() > 1:  # a bias for each expert
                picked = opset.gather(port.get_source_output(), chosen, 0)
                port.replace_source_output(opset.reshape(picked, [1, -1, shape[2].get_length()], False).output(0))
        node.validate_and_infer_types()
        outputs = node
    width = [outputs.get_output_partial_shape(0)[2].get_length()]
    by_token = opset.reshape(outputs, opset.concat([opset.shape_of(chosen), opset.constant(width)], 0), False)
    total = opset.reduce_sum(opset.multiply(by_token, opset.unsqueeze(kept, 2)), [1])
    if len(mixture.total.get_output_partial_shape(0)) > 2:
        rows = opset.slice(opset.shape_of(mixture.shares), [1], [-1], [1])
        total = opset.reshape(total, opset.concat([rows, opset.constant(width)], 0), False)
    _replace(mixture.total.output(0), total)
    return routed


def _replace(old: ov.Output, new: ov.Node) -> None:
    for port in old.get_target_inputs():
        port.replace_source_output(new.output(0))
