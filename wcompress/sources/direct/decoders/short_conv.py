"""LFM2's mixer: a short convolution between two gates."""

from collections.abc import Sequence

from ..fields import Fields
from ..nodes import Port, Scope, i64, width_of
from .parts import Context
from .recurrences import convolved, without_padding
from .windows import recurrent_blocks


class ShortConvolution:
    def __init__(self, fields: Fields, blocks: Sequence[int]) -> None:
        listed = fields.items("full_attn_idxs")
        self.blocks = recurrent_blocks(fields, blocks, blocks if listed is None else listed)
        self._kernel = fields.size("conv_L_cache", most=64)
        self._bias = fields.flag("conv_bias")

    def output(self, context: Context, block: Scope, index: int, source: Port) -> Port:
        layers, scope, width = context.layers, block / "conv", width_of(source)
        projected = layers.linear(
            scope / "in_proj", without_padding(context, scope, source), 3 * width, bias=self._bias
        )
        channels = scope.transpose(projected, 0, 2, 1)
        before, after, values = scope.node("chunk", "VariadicSplit", channels, i64(1), i64([width] * 3)).outputs()
        mixed = convolved(context, scope / "conv", index, scope.multiply(before, values), self._kernel, bias=self._bias)
        gated = scope.transpose(scope.multiply(after, mixed), 0, 2, 1)
        return layers.linear(scope / "out_proj", gated, width, bias=self._bias)
