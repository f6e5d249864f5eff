"""The interface between the graph builder and a block's parts: a mixer, across tokens, and a feed-forward part."""

from collections import Counter
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any, Protocol, TypeVar, cast

import openvino as ov
import openvino.opset13 as opset
from openvino.op.util import Variable, VariableInfo

from ..fields import Fields
from ..layers import Layers
from ..nodes import Port, Scope, given, i64

T = TypeVar("T")
# optimum's names for states, by which the NPU's compiler and GenAI find them.
BY_BLOCK = "past_key_values.{block}.{kind}present.{block}.{kind}"
BY_KIND = "cache_params.past.{kind}.{count}cache_params.present.{kind}.{count}"


class Context:
    """What the parts of one graph share while it is built."""

    stream: Port  # as it is before the norm of the part that is being built
    stream_shape: Port  # of the first block's input, since a later one's can make a loop of the CPU's fused attention
    embedded: Port  # the stream before the first block
    pictures_in_full = False  # a picture's tokens see each other in full attention too, and not only within a window

    def __init__(self, layers: Layers, body: str, inputs: Mapping[str, Port], state_name: str | None) -> None:
        """`body` is the module that holds the blocks. With no `state_name`, nothing is kept from call to call."""
        self.layers = layers
        self.root = Scope()
        self.model = Scope(body, self.root)
        self.has_state = state_name is not None
        self.inputs = {**inputs, **({"beam_idx": given("beam_idx", [-1], "i32")} if self.has_state else {})}
        self.sinks: list[ov.Node] = []
        self._state_name, self._state_counts = state_name or "", Counter[str]()
        self._batch = self.root.pick(self.root.shape_of(inputs.get("input_ids") or inputs["inputs_embeds"]), [0])
        self._made: dict[Hashable, Any] = {}

    def once(self, make: Callable[..., T], *arguments: Any, key: Hashable = None) -> T:
        """What `make` gave for the arguments of the first block that asked with this `key`."""
        if (make, key) not in self._made:
            self._made[make, key] = make(*arguments)
        return cast(T, self._made[make, key])

    def read_state(self, block: int, kind: str, shape: Sequence[int]) -> tuple[Variable, Port]:
        """A new state of `shape` for each beam, and what it holds. It starts as zeros, and an axis of -1 as empty."""
        name = self._state_name.format(block=block, kind=kind, count=self._state_counts[kind])
        self._state_counts[kind] += 1
        variable = variable_of(name, ov.PartialShape([-1, *shape]))
        initial = self.root.zeros(self.root.concat([self._batch, *(i64([max(size, 0)]) for size in shape)], 0))
        stored = opset.read_value(initial, variable).output(0)
        return variable, self.root("cache", "Gather", stored, self.inputs["beam_idx"], i64(0))

    def write_state(self, variable: Variable, present: Port) -> None:
        self.sinks.append(opset.assign(present.get_node(), variable))  # so its node must have just one output


def variable_of(name: str, shape: ov.PartialShape) -> Variable:
    info = VariableInfo()
    info.variable_id = name
    info.data_type = ov.Type.f32
    info.data_shape = shape
    return Variable(info)


class Part(Protocol):
    @property
    def blocks(self) -> Sequence[int]:
        """The indices of those that have this part."""

    def output(self, context: Context, block: Scope, index: int, source: Port) -> Port:
        """What it adds to the residual stream in one block. That and the source are [batch, tokens, width]."""


PartReader = Callable[[Fields, Sequence[int]], Part]  # is given the config, and the blocks that are still free
