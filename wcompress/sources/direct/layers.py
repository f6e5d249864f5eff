"""The layers that hold a checkpoint's tensors, under the names that optimum's export gives them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np
import openvino as ov
import openvino.opset13 as opset

from ...ir.computed import Computed
from ...ir.editor import mark_decompression
from ...ir.nodes import FLOAT_NAMES, JOINED, type_name
from ...system.pages import Span, bytes_in
from ..checkpoint.tensors import NotUnderstood, StoredTensor, Tensor
from .nodes import Port, Scope, f32, i32, i64

ACTIVATIONS = SILU, GELU, GELU_TANH = "silu", "gelu", "gelu_pytorch_tanh"
_NARROW = ("float16", "bfloat16")
_TYPES = {long: getattr(ov.Type, short) for short, long in FLOAT_NAMES.items()}


@dataclass
class Layers:
    """The layers of one graph. Each matrix becomes an input of the model, and `links` says what takes its place."""

    tensors: Mapping[str, Tensor]
    float_type: str  # as Torch names it
    activation_name: str
    epsilon: float
    offset_gains: bool
    links: dict[ov.Node, Span | Computed] = field(default_factory=dict)

    def function(self, name: str) -> str:
        """A function's name in optimum's export, which traces 16-bit layers through stand-ins."""
        return f"ov_ext::{name}" if self.float_type in _NARROW else name

    def embedding(self, scope: Scope, tokens: Port, *, own_module: bool) -> tuple[Port, Port]:
        """The embedded tokens, and the table."""
        is_plain = own_module or self.float_type not in _NARROW
        function, name = ("embedding", "weight") if is_plain else ("ov_ext::embedding", "_openvino_orig_weight")
        table = self._widened(scope, function, self._linked(f"{scope.path}.weight", f"self.{scope.path}.{name}"))
        rows = scope(function, "Convert", tokens, destination_type="i32")
        return scope(function, "Gather", table, rows, i32(0)), table

    def linear(self, scope: Scope, source: Port, matrix: Port | None = None) -> Port:
        function = self.function("linear")
        name = f"self.{scope.path}.{'_openvino_orig_' if self.float_type in _NARROW else ''}"
        if matrix is None:
            matrix = self._widened(scope, function, self._linked(f"{scope.path}.weight", f"{name}weight"))
        product = scope(function, "MatMul", source, matrix, transpose_a=False, transpose_b=True)
        if (bias := self.tensors.get(f"{scope.path}.bias")) is None:
            return product
        if bias.dtype == np.float32:
            return scope(function, "Add", product, f32(bias.values(), rank=3))
        values = ov.Tensor(np.array(bytes_in(bias.values())), ov.Shape(bias.shape), _TYPES[bias.dtype.name])
        narrow = ov.op.Constant(values, shared_memory=False)
        narrow.set_friendly_name(f"{name}bias")
        return scope(function, "Add", product, self._widened(scope, function, narrow.output(0)))

    def norm(self, scope: Scope, source: Port, rank: int = 3) -> Port:
        mean = scope("mean", "ReduceMean", scope("pow", "Power", source, f32(2, rank)), i64([-1]), keep_dims=True)
        root = scope("rsqrt", "Sqrt", scope.add(mean, f32(self.epsilon, rank)))
        normalized = scope.multiply(source, scope("rsqrt", "Divide", f32(1, rank), root))
        gain = self.tensors[f"{scope.path}.weight"].values().astype(np.float32)
        if self.offset_gains:
            return scope.multiply(normalized, f32(gain + 1, rank))
        return scope.multiply(f32(gain, rank), normalized)

    def activation(self, scope: Scope, source: Port) -> Port:
        if self.activation_name == SILU:
            return scope("silu", "Swish", source)
        return scope("gelu", "Gelu", source, approximation_mode="TANH" if self.activation_name == GELU_TANH else "ERF")

    def stack(self, name: str, tensors: Sequence[str]) -> Port:
        """The experts' matrices, which lie apart in the checkpoint, as one weight."""
        if len({self.tensors[tensor].dtype for tensor in tensors}) > 1:
            raise NotUnderstood(f"{tensors[0]} and the other experts' matrices differ in their float type")
        joined = opset.concat([self._linked(tensor, f"self.{tensor}") for tensor in tensors], 0, name=name + JOINED)
        stack = opset.reshape(joined, i64([len(tensors), *self.tensors[tensors[0]].shape]), False)
        stack = stack if type_name(stack) == "f32" else opset.convert(stack, "f32")
        stack.set_friendly_name(name)
        return stack.output(0)

    def _linked(self, tensor_name: str, name: str) -> Port:
        tensor = self.tensors[tensor_name]
        parameter = ov.op.Parameter(_TYPES[tensor.dtype.name], ov.Shape(tensor.shape))
        parameter.set_friendly_name(name)
        self.links[parameter] = tensor.span if isinstance(tensor, StoredTensor) else tensor
        return parameter.output(0)

    def _widened(self, scope: Scope, function: str, weight: Port) -> Port:
        if type_name(weight) == "f32":
            return weight
        convert = scope.node(function, "Convert", weight, destination_type="f32")
        mark_decompression(convert)
        return convert.output(0)
