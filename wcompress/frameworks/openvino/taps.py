"""The activations that weights multiply."""

import math
from collections import defaultdict
from collections.abc import Container, Mapping, Sequence
from dataclasses import dataclass

import openvino as ov

from ...core.weight import WeightInfo
from ...ir.nodes import constant_behind, key_of, readers_of
from .discover import Anchor
from .uses import Use


@dataclass(frozen=True, eq=False)
class Tap:
    source: ov.Output
    axis: int  # the one that is summed over: -1 or -2
    uses: dict[WeightInfo, Use]
    exclusive: bool  # these MatMuls are their weights' only consumers
    experts: int
    lookups: tuple[ov.Node, ...] = ()  # of a tied head's rows, if they are all else that reads it

    @property
    def ports(self) -> list[ov.Input]:
        return [use.consumer.input(1 - use.port) for use in self.uses.values()]

    @property
    def width(self) -> int:
        return next(iter(self.uses)).reduction


def taps_of(model: ov.Model, anchors: Mapping[WeightInfo, Anchor]) -> list[Tap]:
    """In order of execution. Weights inside If and Loop have none."""
    position = {node.get_instance_id(): index for index, node in enumerate(model.get_ordered_ops())}
    shared: dict[tuple[object, ...], dict[WeightInfo, Use]] = defaultdict(dict)
    taps = {}
    for weight, anchor in anchors.items():
        readers = [use for use in anchor.uses if use.consumer.get_type_name() != "ShapeOf"]
        products = [use for use in readers if use.consumer.get_type_name() == "MatMul"]
        products = [use for use in products if use.consumer.get_instance_id() in position]
        if not products or weight.axes[0] < len(weight.shape) - 2:
            continue
        use = max(products, key=lambda use: position[use.consumer.get_instance_id()])
        source = use.consumer.input_value(1 - use.port)
        if source.get_partial_shape().rank.is_dynamic or constant_behind(source) is not None:
            continue
        transposed = use.consumer.get_attributes()["transpose_a" if use.port else "transpose_b"]
        axis = -1 if transposed != bool(use.port) or len(source.get_partial_shape()) == 1 else -2
        experts, exclusive = math.prod(weight.shape[:-2]), len(readers) == 1
        key = (key_of(source), axis, experts, exclusive or weight)
        shared[key][weight] = use
        taps[key] = Tap(source, axis, shared[key], exclusive, experts, _lookups(weight, use, readers, position))
    return sorted(taps.values(), key=lambda tap: position[tap.source.get_node().get_instance_id()])


def _lookups(weight: WeightInfo, head: Use, readers: Sequence[Use], outer: Container[int]) -> tuple[ov.Node, ...]:
    """Each gives whole rows to other nodes, so a Multiply behind it can undo any scaling of the columns."""
    lookups = [use for use in readers if use is not head]

    def gives_rows(use: Use) -> bool:
        node = use.consumer
        is_plain = node.get_type_name() == "Gather" and node.get_instance_id() in outer and not use.order
        is_inner = all(port.get_node().get_type_name() != "Result" for port in readers_of(node.output(0)))
        return is_plain and is_inner and (use.shape, use.axes) == (weight.shape, (1,))

    is_tied = len(weight.shape) == 2 and (head.shape, head.axes) == (weight.shape, (1,)) and weight.axes == (1,)
    return tuple(use.consumer for use in lookups) if is_tied and all(map(gives_rows, lookups)) else ()


@dataclass(frozen=True)
class Junction:
    """Where a MatMul's output is added to the residual stream."""

    add: ov.Node
    stream: ov.Output  # before the addition
    biases: tuple[ov.Input, ...]  # constants added on the way


def junction_after(matmul: ov.Node) -> Junction | None:
    output, biases = matmul.output(0), list[ov.Input]()
    width = width_of(output)
    while len(ports := readers_of(output)) == 1:
        node = ports[0].get_node()
        if (
            node.get_type_name() not in ("Add", "Reshape", "Convert")
            or width is None
            or width_of(node.output(0)) != width
        ):
            return None
        if node.get_type_name() == "Add":
            other = node.input(1 - ports[0].get_index())
            if constant_behind(other.get_source_output()) is None:
                return Junction(node, other.get_source_output(), tuple(biases))
            biases.append(other)
        output = node.output(0)
    return None


def width_of(output: ov.Output) -> int | None:
    shape = output.get_partial_shape()
    last = shape[len(shape) - 1] if shape.rank.is_static and len(shape) else None
    return last.get_length() if last is not None and last.is_static else None
