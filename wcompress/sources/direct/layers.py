"""The layers that hold a checkpoint's tensors, under the names that optimum's export gives them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np
import openvino as ov
import openvino.opset13 as opset
from numpy.typing import NDArray

from ...ir.editor import mark_decompression
from ...ir.links import Link
from ...ir.nodes import FLOAT_NAMES, JOINED, type_name
from ...primitives.layout import Shape
from ...system.pages import bytes_in
from ..checkpoint.tensors import NotUnderstood, StoredTensor, Tensor
from .ledger import Ledger
from .nodes import Port, Scope, f32, i32, i64, rank_of, width_of

_NARROW = ("float16", "bfloat16")
_TYPES = {long: getattr(ov.Type, short) for short, long in FLOAT_NAMES.items()}


@dataclass
class Layers:
    """The layers of one graph. Each matrix becomes an input of the model, and `links` says what takes its place."""

    ledger: Ledger
    float_type: str  # as Torch names it
    prefixes: Mapping[str, str] = field(default_factory=dict)  # of names in the graph, and the same in the checkpoint
    epsilon: float = 0.0  # of the norms
    offset_gains: bool = False  # an RMS norm's gain is stored less one
    links: dict[ov.Node, Link] = field(default_factory=dict)

    def function(self, name: str) -> str:
        """A function's name in optimum's export, which traces 16-bit layers through stand-ins."""
        return f"ov_ext::{name}" if self.float_type in _NARROW else name

    def tensor(self, scope: Scope, name: str, shape: Shape) -> Tensor:
        path = (scope / name).path
        prefix = max((each for each in self.prefixes if path.startswith(each)), key=len, default="")
        return self.ledger.take(self.prefixes.get(prefix, "") + path.removeprefix(prefix), shape)

    def values(self, scope: Scope, name: str, *shape: int) -> NDArray[np.float32]:
        """Of a small tensor, which the graph holds itself."""
        return self.tensor(scope, name, shape).values().astype(np.float32)

    def weight(self, scope: Scope, function: str, shape: Shape, name: str = "weight") -> Port:
        """As f32."""
        traced = f"_openvino_orig_{name}" if function.startswith("ov_ext::") else name
        linked = self._linked(self.tensor(scope, name, shape), f"self.{(scope / traced).path}")
        return _widened(scope, function, linked)

    def embedding(self, scope: Scope, rows: Port, shape: Shape, *, own_module: bool = False) -> tuple[Port, Port]:
        """Those rows, and the table."""
        function = "embedding" if own_module else self.function("embedding")
        table = self.weight(scope, function, shape)
        rows = scope(function, "Convert", rows, destination_type="i32")
        return scope(function, "Gather", table, rows, i32(0)), table

    def product(self, scope: Scope, source: Port, matrix: Port) -> Port:
        return scope(self.function("linear"), "MatMul", source, matrix, transpose_a=False, transpose_b=True)

    def linear(self, scope: Scope, source: Port, outputs: int, *, bias: bool = False, inputs: int = 0) -> Port:
        """`inputs` is for a source whose width only running the graph would tell."""
        function = self.function("linear")
        product = self.product(scope, source, self.weight(scope, function, (outputs, inputs or width_of(source))))
        if not bias:
            return product
        stored = self.tensor(scope, "bias", (outputs,))
        if stored.dtype == np.float32:
            return scope(function, "Add", product, f32(stored.values(), rank_of(product)))
        values = ov.Tensor(np.array(bytes_in(stored.values())), ov.Shape(stored.shape), _TYPES[stored.dtype.name])
        narrow = ov.op.Constant(values, shared_memory=False)
        narrow.set_friendly_name(f"self.{scope.path}.{'_openvino_orig_' if self.float_type in _NARROW else ''}bias")
        return scope(function, "Add", product, _widened(scope, function, narrow.output(0)))

    def convolution(
        self, scope: Scope, source: Port, shape: Shape, *, strides: Sequence[int], padding: int = 0, bias: bool = True
    ) -> Port:
        pads = [padding] * len(strides)
        window = {"strides": list(strides), "pads_begin": pads, "pads_end": pads, "dilations": [1] * len(strides)}
        kernel = self.weight(scope, "_convolution", shape)
        result = scope("_convolution", "Convolution", source, kernel, auto_pad="explicit", **window)
        return self._with_bias(scope, result, shape[0]) if bias else result

    def depthwise(self, scope: Scope, source: Port, channels: int, length: int, *, bias: bool) -> Port:
        """A convolution of each channel of [batch, channels, tokens] by itself, with no padding."""
        kernel = f32(self.values(scope, "weight", channels, 1, length)[:, None])
        kernel.get_node().set_friendly_name(f"__module.{scope.path.rpartition('.')[0]}/aten::_convolution/Reshape")
        window = {"strides": [1], "pads_begin": [0], "pads_end": [0], "dilations": [1]}
        result = scope("_convolution", "GroupConvolution", source, kernel, auto_pad="explicit", **window)
        return self._with_bias(scope, result, channels) if bias else result

    def norm(self, scope: Scope, source: Port, *, epsilon: float | None = None, offset: bool | None = None) -> Port:
        """An RMS norm."""
        normalized = scope.over_its_rms(source, epsilon or self.epsilon)
        gain = self.values(scope, "weight", width_of(source))
        if self.offset_gains if offset is None else offset:
            return scope.multiply(normalized, f32(gain + 1, rank_of(source)))
        return scope.multiply(f32(gain, rank_of(source)), normalized)

    def layer_norm(self, scope: Scope, source: Port, *, bias: bool = True) -> Port:
        rank, width = rank_of(source), width_of(source)
        settings = {"normalize_variance": True, "eps": self.epsilon, "eps_mode": "INSIDE_SQRT"}
        normalized = scope("layer_norm", "MVN", source, i32([-1]), **settings)
        scaled = scope("layer_norm", "Multiply", normalized, f32(self.values(scope, "weight", width), rank))
        return scope("layer_norm", "Add", scaled, f32(self.values(scope, "bias", width), rank)) if bias else scaled

    def stack(self, name: str, experts: Sequence[Scope], shape: Shape) -> Port:
        """The experts' matrices, which lie apart in the checkpoint, as one weight."""
        tensors = [self.tensor(expert, "weight", shape) for expert in experts]
        if len({tensor.dtype for tensor in tensors}) > 1:
            self.ledger.refuse(NotUnderstood(f"{experts[0].path} and the other experts differ in their float type"))
            tensors = tensors[:1] * len(tensors)
        slabs = [self._linked(tensor, f"self.{at.path}.weight") for tensor, at in zip(tensors, experts, strict=True)]
        stack = opset.reshape(opset.concat(slabs, 0, name=name + JOINED), i64([len(tensors), *shape]), False)
        stack = stack if type_name(stack) == "f32" else opset.convert(stack, "f32")
        stack.set_friendly_name(name)
        return stack.output(0)

    def _with_bias(self, scope: Scope, result: Port, channels: int) -> Port:
        bias = self.values(scope, "bias", channels).reshape(1, channels, *[1] * (rank_of(result) - 2))
        return scope("_convolution", "Add", result, f32(bias))

    def _linked(self, tensor: Tensor, name: str) -> Port:
        parameter = ov.op.Parameter(_TYPES[tensor.dtype.name], ov.Shape(tensor.shape))
        parameter.set_friendly_name(name)
        self.links[parameter] = tensor.span if isinstance(tensor, StoredTensor) else tensor
        return parameter.output(0)


def _widened(scope: Scope, function: str, weight: Port) -> Port:
    if type_name(weight) == "f32":
        return weight
    convert = scope.node(function, "Convert", weight, destination_type="f32")
    mark_decompression(convert)
    return convert.output(0)
