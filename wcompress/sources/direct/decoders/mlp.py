"""The dense gated MLP, a feed-forward part."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from ..fields import Fields
from ..layers import Layers
from ..nodes import Port, Scope, i32, i64, width_of
from .parts import Context

_UNPACK = "prim::ListUnpack"
MATRICES = ("gate_proj", "up_proj", "down_proj")


@dataclass(frozen=True)
class Mlp:
    blocks: Sequence[int]
    inner: int
    activation: str
    module: str = "mlp"
    matrices: tuple[str, ...] = MATRICES  # with two, the first holds both gate and up
    bias: bool = False

    def output(self, context: Context, block: Scope, index: int, source: Port) -> Port:
        layers, scope = context.layers, block / self.module
        if len(self.matrices) == 2:
            both = self._linear(layers, scope, 0, source, 2 * self.inner)
            halves = context.once(_halves_of, scope, both, key=self.inner)
            gate, up = scope.node(_UNPACK, "VariadicSplit", both, i64(-1), halves).outputs()
            gated = scope.multiply(up, (scope / "activation_fn").activation(gate, self.activation))
        else:
            gate = (scope / "act_fn").activation(self._linear(layers, scope, 0, source, self.inner), self.activation)
            gated = scope.multiply(gate, self._linear(layers, scope, 1, source, self.inner))
        return layers.linear(scope / self.matrices[-1], gated, width_of(source), bias=self.bias, inputs=self.inner)

    def _linear(self, layers: Layers, scope: Scope, place: int, source: Port, outputs: int) -> Port:
        return layers.linear(scope / self.matrices[place], source, outputs, bias=self.bias)


def activation_of(fields: Fields) -> str:
    return fields.activation("hidden_activation" if fields.has("hidden_activation") else "hidden_act")


def mlp(
    fields: Fields,
    blocks: Sequence[int],
    *,
    module: str = "mlp",
    matrices: tuple[str, ...] = MATRICES,
    inner: str = "intermediate_size",
) -> Mlp:
    return Mlp(blocks, fields.size(inner), activation_of(fields), module, matrices, fields.optional_flag("mlp_bias"))


def lfm2_mlp(fields: Fields, blocks: Sequence[int]) -> Mlp:
    """Its config may give the width of an MLP that has no gate, from which the real one follows."""
    inner = fields.size("block_ff_dim", fields.size("intermediate_size"))
    multiplier, multiple = fields.optional_number("block_ffn_dim_multiplier"), fields.size("block_multiple_of")
    if fields.flag("block_auto_adjust_ff_dim"):
        inner = 2 * inner // 3
        inner = math.ceil(int(multiplier * inner) / multiple) * multiple if multiplier else inner
    return Mlp(blocks, inner, "silu", "feed_forward", ("w1", "w3", "w2"))


def _halves_of(scope: Scope, source: Port) -> Port:
    """The widths that Torch's chunk gives, of which the first is rounded up."""
    width = scope(_UNPACK, "Gather", scope.shape_of(source, "i32"), i64(-1), i32([0]))
    is_odd = scope(_UNPACK, "Greater", scope(_UNPACK, "Mod", width, i32(2)), i32([0]))
    first = scope.add(scope(_UNPACK, "Divide", width, i32(2)), scope.convert(is_odd, "i32"))
    return scope.concat([first, i32([-1])], 0)
