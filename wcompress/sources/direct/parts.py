"""The interface between the graph builder and a block's parts: a mixer, across tokens, and a feed-forward part."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any, Protocol, TypeVar, cast

import openvino as ov
import openvino.opset13 as opset
from openvino.op.util import Variable, VariableInfo

from ...primitives.layout import Shape
from .fields import Fields
from .layers import Layers
from .nodes import Port, Scope, i64

T = TypeVar("T")
Shapes = Iterator[tuple[str, Shape]]
_BY_TOKEN = ("input_ids", "attention_mask", "position_ids")


class Context:
    """What the parts of one graph share while it is built."""

    stream_shape: Port  # of the first block's input, since a later one's can make a loop of the CPU's fused attention

    def __init__(self, layers: Layers) -> None:
        self.layers = layers
        self.root = Scope()
        self.model = self.root / "model"
        self.inputs = {name: opset.parameter([-1, -1], ov.Type.i64, name=name).output(0) for name in _BY_TOKEN}
        self.inputs["beam_idx"] = opset.parameter([-1], ov.Type.i32, name="beam_idx").output(0)
        self.sinks: list[ov.Node] = []
        self._batch = self.root.pick(self.root.shape_of(self.inputs["input_ids"]), [0])
        self._made: dict[Callable[..., Any], Any] = {}

    def once(self, make: Callable[..., T], *arguments: Any) -> T:
        """What `make` gave for the arguments of the first block that asked."""
        if make not in self._made:
            self._made[make] = make(*arguments)
        return cast(T, self._made[make])

    def read_state(self, name: str, shape: Sequence[int]) -> tuple[Variable, Port]:
        """A new state of `shape` for each beam, and what it holds. It starts as zeros, and an axis of -1 as empty."""
        info = VariableInfo()
        info.variable_id = name
        info.data_type = ov.Type.f32
        info.data_shape = ov.PartialShape([-1, *shape])
        variable = Variable(info)
        initial = self.root.zeros(self.root.concat([self._batch, *(i64([max(size, 0)]) for size in shape)], 0))
        stored = opset.read_value(initial, variable).output(0)
        return variable, self.root("cache", "Gather", stored, self.inputs["beam_idx"], i64(0))

    def write_state(self, variable: Variable, present: Port) -> None:
        self.sinks.append(opset.assign(present.get_node(), variable))  # so its node must have just one output


class Part(Protocol):
    blocks: Sequence[int]  # the indices of those that have this part

    def shapes(self) -> Shapes:
        """Its tensors in one block, by their names within the block."""

    def output(self, context: Context, block: Scope, index: int, source: Port) -> Port:
        """What it adds to the residual stream in one block. That and the source are [batch, tokens, width]."""


PartReader = Callable[[Fields, Sequence[int]], Part]  # is given the config, and the blocks that are still free


def linear_shapes(name: str, outputs: int, inputs: int, *, bias: bool = False) -> Shapes:
    yield f"{name}.weight", (outputs, inputs)
    if bias:
        yield f"{name}.bias", (outputs,)
