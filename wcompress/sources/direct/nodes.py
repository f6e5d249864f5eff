"""Makes nodes, and names them as OpenVINO's converter names those of a traced Torch module."""

from collections import Counter
from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np
import openvino as ov
import openvino.opset13 as opset
from openvino.utils.node_factory import NodeFactory

END = 2**63 - 1
HIDDEN = -65504.0  # the score of what attention must not see: the least f16
ACTIVATIONS = SILU, GELU, GELU_TANH = "silu", "gelu", "gelu_pytorch_tanh"
Port: TypeAlias = ov.Output


def constant(values: Any, kind: Any) -> Port:
    return ov.op.Constant(np.asarray(values, kind)).output(0)


def i64(values: Any) -> Port:
    return constant(values, np.int64)


def i32(values: Any) -> Port:
    return constant(values, np.int32)


def f32(values: Any, rank: int = 0) -> Port:
    return constant(np.array(values, np.float32, ndmin=rank), np.float32)


def given(name: str, shape: Sequence[int], kind: str = "i64") -> Port:
    """An input of the graph."""
    return opset.parameter(list(shape), getattr(ov.Type, kind), name=name).output(0)


def rank_of(port: Port) -> int:
    return len(port.get_partial_shape())


def width_of(port: Port, axis: int = -1) -> int:
    return int(port.get_partial_shape()[axis % rank_of(port)].get_length())


class Scope:
    """The nodes of one module. A node is named `module/function/Type`, with a number if that name is taken."""

    def __init__(self, path: str = "", outer: "Scope | None" = None) -> None:
        self.path = path
        self._factory: NodeFactory = outer._factory if outer else NodeFactory("opset13")
        self._taken: Counter[str] = outer._taken if outer else Counter()

    def __truediv__(self, child: str | int) -> "Scope":
        return Scope(f"{self.path}.{child}" if self.path else str(child), self)

    def node(self, function: str, kind: str, *inputs: Port, **attributes: Any) -> ov.Node:
        name = f"{function if '::' in function else f'aten::{function}'}/{kind}"
        name = f"__module.{self.path}/{name}" if self.path else name
        node = self._factory.create(kind, list(inputs), attributes)
        node.set_friendly_name(f"{name}_{self._taken[name]}" if self._taken[name] else name)
        self._taken[name] += 1
        return node

    def __call__(self, function: str, kind: str, *inputs: Port, **attributes: Any) -> Port:
        return self.node(function, kind, *inputs, **attributes).output(0)

    def add(self, one: Port, other: Port) -> Port:
        return self("add", "Add", one, other)

    def multiply(self, one: Port, other: Port) -> Port:
        return self("mul", "Multiply", one, other)

    def concat(self, parts: Sequence[Port], axis: int) -> Port:
        return self("cat", "Concat", *parts, axis=axis)

    def convert(self, source: Port, kind: str) -> Port:
        return self("to", "Convert", source, destination_type=kind)

    def reshape(self, source: Port, shape: Sequence[int] | Port, special_zero: bool = True) -> Port:
        sizes = i64(shape) if isinstance(shape, Sequence) else shape
        return self("view", "Reshape", source, sizes, special_zero=special_zero)

    def transpose(self, source: Port, *order: int) -> Port:
        return self("transpose", "Transpose", source, i32(order))

    def unsqueeze(self, source: Port, *axes: int) -> Port:
        for axis in axes:
            source = self("unsqueeze", "Unsqueeze", source, i64(axis))
        return source

    def slice(self, source: Port, start: int, stop: int, axis: int) -> Port:
        return self("slice", "Slice", source, i64([start]), i64([stop]), i64([1]), i64([axis]))

    def shape_of(self, source: Port, kind: str = "i64") -> Port:
        return self("size", "ShapeOf", source, output_type=kind)

    def pick(self, source: Port, places: int | Sequence[int]) -> Port:
        return self("select", "Gather", source, i64(places), i64(0))

    def expand(self, source: Port, shape: Port) -> Port:
        return self("expand", "Broadcast", source, shape, mode="bidirectional")

    def zeros(self, shape: Port) -> Port:
        return self("zeros", "Broadcast", f32(0), shape, mode="numpy")

    def range(self, start: Port, stop: Port) -> Port:
        return self("arange", "Range", start, stop, i32(1), output_type="i64")

    def split(self, source: Port, widths: Sequence[int]) -> list[Port]:
        return list(self.node("split", "VariadicSplit", source, i64(-1), i64(widths)).outputs())

    def sum(self, source: Port, axis: int, *, keep: bool = False) -> Port:
        return self("sum", "ReduceSum", source, i64([axis]), keep_dims=keep)

    def scaled(self, source: Port, factor: Any) -> Port:
        return self.multiply(source, f32(factor, rank_of(source)))

    def sigmoid(self, source: Port) -> Port:
        return self("sigmoid", "Sigmoid", source)

    def clamp(self, source: Port, least: float, most: float) -> Port:
        return self("clamp", "Clamp", source, min=least, max=most)

    def capped(self, source: Port, cap: float) -> Port:
        return self.scaled(self("tanh", "Tanh", self("div", "Divide", source, f32(cap, rank_of(source)))), cap)

    def activation(self, source: Port, name: str) -> Port:
        if name == SILU:
            return self("silu", "Swish", source)
        return self("gelu", "Gelu", source, approximation_mode="TANH" if name == GELU_TANH else "ERF")

    def over_its_rms(self, source: Port, epsilon: float) -> Port:
        squares = self("pow", "Power", source, f32(2, rank_of(source)))
        return self.over_root(source, self("mean", "ReduceMean", squares, i64([-1]), keep_dims=True), epsilon)

    def over_root(self, source: Port, square: Port, epsilon: float) -> Port:
        root = self("rsqrt", "Sqrt", self.add(square, f32(epsilon, rank_of(source))))
        return self.multiply(source, self("rsqrt", "Divide", f32(1, rank_of(source)), root))
