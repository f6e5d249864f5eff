"""The dense gated MLP, a feed-forward part."""

from collections.abc import Sequence

from .fields import Fields
from .nodes import Port, Scope, i32, i64
from .parts import Context, Shapes, linear_shapes

_UNPACK = "prim::ListUnpack"


class Mlp:
    def __init__(self, fields: Fields, blocks: Sequence[int], *, fused: bool = False) -> None:
        self.blocks = blocks
        self._fused = fused  # one matrix for gate and up
        self._width = fields.size("hidden_size")
        self._inner = fields.size("intermediate_size")
        self._bias = fields.optional_flag("mlp_bias")

    def shapes(self) -> Shapes:
        for name, count in ({"gate_up": 2} if self._fused else {"gate": 1, "up": 1}).items():
            yield from linear_shapes(f"mlp.{name}_proj", count * self._inner, self._width, bias=self._bias)
        yield from linear_shapes("mlp.down_proj", self._width, self._inner, bias=self._bias)

    def output(self, context: Context, block: Scope, index: int, source: Port) -> Port:
        layers = context.layers
        scope = block / "mlp"
        if self._fused:
            both = layers.linear(scope / "gate_up_proj", source)
            halves = context.once(_halves_of, scope, both)
            gate, up = scope.node(_UNPACK, "VariadicSplit", both, i64(-1), halves).outputs()
            gated = scope.multiply(up, layers.activation(scope / "activation_fn", gate))
        else:
            gate = layers.activation(scope / "act_fn", layers.linear(scope / "gate_proj", source))
            gated = scope.multiply(gate, layers.linear(scope / "up_proj", source))
        return layers.linear(scope / "down_proj", gated)


def _halves_of(scope: Scope, source: Port) -> Port:
    """The widths that Torch's chunk gives, of which the first is rounded up."""
    width = scope(_UNPACK, "Gather", scope.shape_of(source, "i32"), i64(-1), i32([0]))
    is_odd = scope(_UNPACK, "Greater", scope(_UNPACK, "Mod", width, i32(2)), i32([0]))
    first = scope.add(scope(_UNPACK, "Divide", width, i32(2)), scope.convert(is_odd, "i32"))
    return scope.concat([first, i32([-1])], 0)
