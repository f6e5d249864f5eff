"""Makes LongRoPE (Ding et al., 2024) choose its factors for each request, and join them without a break.

An export takes the long factors for a whole call once any position in it is past the trained length. A server puts
strangers' requests into one call, and gives a long prompt in chunks, whose first keys then have the short factors.

Here a token takes the long factors if it is past the trained length, or if its whole prompt is in this call and is that
long. Its angle is then `trained * short + (position - trained) * long`. That differs from `position * long` by a
constant, which cancels in attention, and it meets the short angles at the trained length.
"""

from typing import Any

import numpy as np
import openvino as ov
import openvino.opset13 as opset
from numpy.typing import NDArray

from .nodes import constant_behind, consumers, producers, reachable

_PASSING = ("Convert", "Unsqueeze", "Reshape", "Broadcast")
_ARITHMETIC = {"Multiply": np.multiply, "Divide": np.divide, "Power": np.power}
_PREFIX = "longrope"


def choose_factors_by_request(model: ov.Model) -> None:
    """A model without that pattern stays as it is."""
    for port in (port for port in model.inputs if "position_ids" in port.get_names() and len(port.partial_shape) == 2):
        before = {node.get_instance_id() for node in model.get_ops()}
        for test in _tests_of_the_length(port.get_node()):
            _rewrite(test, port)
        added = (node for node in model.get_ordered_ops() if node.get_instance_id() not in before)
        for index, node in enumerate(added):  # OpenVINO's own names count the nodes of the whole process
            if node.get_friendly_name() == node.get_name():
                node.set_friendly_name(f"{_PREFIX}/{node.get_type_name()}_{index}")


def _tests_of_the_length(positions: ov.Node) -> list[ov.Node]:
    """Each is `max(positions) + 1 > trained`."""

    def readers(nodes: list[ov.Node], kind: str) -> list[ov.Node]:
        found = reachable(nodes, lambda node: [each for each in consumers(node) if each.get_type_name() == "Convert"])
        return [reader for node in found.values() for reader in consumers(node) if reader.get_type_name() == kind]

    lengths = [node for node in readers(readers([positions], "ReduceMax"), "Add") if _second(node) == 1]
    return [node for node in readers(lengths, "Greater") if _second(node) is not None]


def _second(node: ov.Node) -> float | None:
    values = constant_behind(node.input_value(1))
    return None if values is None or values.size != 1 else float(values.item())


def _rewrite(test: ov.Node, positions: ov.Output) -> None:
    choices = [node for node in consumers(test) if node.get_type_name() == "Select"]
    gains = [node for node in choices if node.get_output_partial_shape(0).rank == ov.Dimension(0)]
    tables = [_frequencies(node) for node in choices if node not in gains]
    if not tables or None in tables:
        return
    trained = int(_second(test) or 0)
    places = opset.convert(positions, "i32")
    is_long = _is_long(places, trained)
    at_short = opset.select(is_long, _whole(trained), places)
    steps = [opset.unsqueeze(each, _whole(1)) for each in (at_short, opset.subtract(places, at_short))]
    for product, short, long in filter(None, tables):
        column = opset.constant(
            np.stack([short, long], axis=-1)[None], name=f"{product.get_friendly_name()}/frequencies"
        )
        product.input(0).replace_source_output(column.output(0))
        product.input(1).replace_source_output(opset.convert(opset.concat(steps, 1), "f32").output(0))
        product.validate_and_infer_types()
    for gain in gains:
        gain.input(0).replace_source_output(opset.unsqueeze(is_long, _whole(2)).output(0))
        gain.validate_and_infer_types()


def _whole(value: int | list[int]) -> ov.Node:
    return opset.constant(np.array(value, np.int32))


def _is_long(places: ov.Node, trained: int) -> ov.Node:
    """With paged attention the requests lie one after another, so a token finds its own prompt by its position."""
    flat = opset.reshape(places, _whole([-1]), False)
    count = opset.squeeze(opset.shape_of(flat, "i32"), _whole(0))
    starts = opset.subtract(opset.range(_whole(0), count, _whole(1), "i32"), flat)
    ends = opset.add(starts, _whole(trained))
    is_inside = opset.logical_and(opset.greater_equal(starts, _whole(0)), opset.less(ends, count))

    def has_position(indices: ov.Node, position: int) -> ov.Node:
        found = opset.gather(flat, opset.select(is_inside, indices, _whole(0)), _whole(0))
        return opset.equal(found, _whole(position))

    is_whole = opset.logical_and(is_inside, opset.logical_and(has_position(starts, 0), has_position(ends, trained)))
    is_long = opset.logical_or(is_whole, opset.greater_equal(flat, _whole(trained)))
    return opset.reshape(is_long, opset.shape_of(places, "i32"), False)


def _frequencies(choice: ov.Node) -> tuple[ov.Node, NDArray[np.float32], NDArray[np.float32]] | None:
    """The product of frequencies and positions that the choice leads to, and the short and the long frequencies."""
    long, short = (constant_behind(choice.input_value(place)) for place in (1, 2))
    if long is None or short is None:
        return None
    node, both = choice, np.stack([short, long]).astype(np.float32)
    while len(readers := [each for each in consumers(node) if each.get_type_name() != "ShapeOf"]) == 1:
        previous, node = node, readers[0]
        if (kind := node.get_type_name()) == "MatMul":
            return (node, both[0], both[1]) if producers(node)[0] == previous else None
        if kind in _ARITHMETIC:
            operands: list[Any] = [
                both if each == previous else constant_behind(each.output(0)) for each in producers(node)
            ]
            if any(operand is None for operand in operands):
                return None
            both = _ARITHMETIC[kind](*(operand.astype(np.float32) for operand in operands))
        elif kind not in _PASSING:
            return None
    return None
